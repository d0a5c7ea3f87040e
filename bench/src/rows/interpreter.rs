//! The speed of kernels on the simulator, beside Numba's CUDA simulator.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use greenroom::program::KernelArg;
use greenroom::sim::{Checks, SimOptions, Simulator};
use greenroom::{Client, ClientOptions, Executable, Grid, Module, Param, Program, Shape};
use greenroom_ptx as ptx;

use crate::measure::{Measurement, alone, compare, timed};
use crate::peer::Peer;

const KERNELS: &str = include_str!("../../kernels/throughput.ptx");
const PRODUCTS: &str = include_str!("../../kernels/products.ptx");
const THREADS: usize = 256;
const TILE: usize = 16;

/// A launch whose parameters are a factor if it has one, its inputs, its result and a size.
struct Workload {
    ptx: &'static str,
    name: &'static str,
    blocks: [u32; 3],
    threads: [u32; 3],
    factor: Option<f32>,
    inputs: Vec<Vec<f32>>,
    /// What the result holds before, and after.
    start: Vec<f32>,
    expected: Vec<f32>,
    size: i32,
}

/// Saxpy and a reduction over `len` elements, and a product of matrices with `side` rows.
fn workloads(len: usize, side: usize) -> [Workload; 3] {
    // Small integers, so that sums are exact in any order.
    let numbers = |len, period| Vec::from_iter((0..len).map(|i| (i * 7 % period) as f32 - 3.0));
    let new = |name, inputs, expected: Vec<f32>| Workload {
        ptx: KERNELS,
        name,
        blocks: [(len / THREADS) as u32, 1, 1],
        threads: [THREADS as u32, 1, 1],
        factor: None,
        inputs,
        start: vec![1.0; expected.len()],
        expected,
        size: len as i32,
    };
    let (x, a, b) = (numbers(len, 11), numbers(side * side, 11), numbers(side * side, 13));
    let element = |at: usize| (0..side).map(|k| a[at / side * side + k] * b[k * side + at % side]).sum();
    let (product, square) = ((0..side * side).map(element).collect(), |n| [n as u32, n as u32, 1]);
    [
        Workload {
            factor: Some(2.0),
            ..new("saxpy", vec![x.clone()], x.iter().map(|x| 2.0 * x + 1.0).collect())
        },
        new("reduce", vec![x.clone()], x.chunks(THREADS).map(|chunk| chunk.iter().sum()).collect()),
        Workload {
            blocks: square(side / TILE),
            threads: square(TILE),
            size: side as i32,
            ..new("matmul", vec![a, b], product)
        },
    ]
}

/// One product of matrices with `side` rows: in `f32` without tensor cores, in `f16`, and in tf32.
fn products(side: usize) -> [Workload; 3] {
    let [a, b] =
        [11, 13].map(|period| Vec::from_iter((0..side * side).map(|i| (i * 7 % period) as f32 - 3.0)));
    let dot = |x: &[f32], y: &[f32]| x.iter().zip(y).map(|(x, y)| x * y).sum::<f32>();
    let expected = Vec::from_iter(a.chunks(side).flat_map(|x| b.chunks(side).map(move |y| dot(x, y))));
    let pair = |it: &[f32]| {
        f32::from_bits(
            it.iter()
                .rev()
                .fold(0, |bits, &it| bits << 16 | u32::from(greenroom::f16::from_f32(it).to_bits())),
        )
    };
    ["plain", "f16", "tf32"].map(|name| Workload {
        ptx: PRODUCTS,
        name,
        blocks: [side as u32 / 128, side as u32 / 128, 1],
        threads: [THREADS as u32, 1, 1],
        factor: None,
        inputs: [&a, &b]
            .map(|it| if name == "f16" { it.chunks(2).map(pair).collect() } else { it.clone() })
            .into(),
        start: vec![0.0; side * side],
        expected: expected.clone(),
        size: side as i32,
    })
}

impl Workload {
    fn arrays(&self) -> impl Iterator<Item = &Vec<f32>> {
        self.inputs.iter().chain([&self.start])
    }

    /// The PTX instructions that its threads execute, which only the interpreter itself tells.
    fn instructions(&self) -> Result<usize> {
        let module = ptx::Module::parse(self.ptx)?;
        let (kernel, base) = (module.kernel(self.name)?, 1 << 56);
        let bytes: Vec<u8> = self.arrays().flatten().flat_map(|value| value.to_le_bytes()).collect();
        let mut memory = ptx::Memory::new(bytes.len());
        memory.write(0, &bytes);
        let window = ptx::Window {
            address: base,
            len: bytes.len() as u64,
            access: ptx::Access::ReadWrite,
            argument: 0,
        };

        let addresses =
            self.arrays().scan(base, |next, it| Some(std::mem::replace(next, *next + 4 * it.len() as u64)));
        let values =
            self.factor.iter().map(|it| it.to_bits().into()).chain(addresses).chain([self.size as u64]);
        let mut params = vec![0; kernel.param_bytes()];
        for (param, value) in kernel.params().iter().zip(values) {
            params[param.offset..][..param.size].copy_from_slice(&value.to_le_bytes()[..param.size]);
        }
        let launch = ptx::Launch::new(self.blocks, self.threads, &params);
        let stats =
            ptx::launch(&kernel, &mut module.instantiate(), &launch, &mut [(base, &mut memory)], &[window])?;
        Ok(stats.thread_instructions as usize)
    }

    fn load(&self, client: &Client) -> Result<Executable> {
        let mut p = Program::builder(self.name);
        let arrays: Vec<_> = self.arrays().map(|it| p.input(Shape::of::<f32>([it.len()]))).collect();
        let (result, inputs) = (arrays[self.inputs.len()], &arrays[..self.inputs.len()]);
        let (params, args): (Vec<_>, Vec<KernelArg>) =
            (self.factor.iter().map(|&it| (Param::Scalar, it.into())))
                .chain(inputs.iter().map(|&it| (Param::In, it.into())))
                .chain([(Param::InOut, result.into()), (Param::Scalar, self.size.into())])
                .unzip();
        let kernel = Module::from_ptx(self.ptx)?.kernel(self.name, params)?;
        // SAFETY: the grid covers the arrays, whose size the kernel is told.
        unsafe { p.launch(&kernel, Grid::new(self.blocks, self.threads), args) };
        p.output(result);
        Ok(client.load(p.build()?)?)
    }

    fn run(&self, client: &Client, program: &Executable) -> Result<Duration> {
        let (device, mut buffers) = (client.device(0)?, Vec::new());
        for array in self.arrays() {
            buffers.push(device.upload(array, [array.len()])?);
            buffers[buffers.len() - 1].ready().wait()?;
        }
        let (time, result) = timed(|| {
            let [result] = program.execute(Vec::from_iter(buffers.iter().map(|buffer| buffer.donate())))?;
            result.ready().wait()?;
            Ok(result)
        })?;
        ensure!(result.to_vec::<f32>().wait()? == self.expected, "{} is wrong", self.name);
        Ok(time)
    }
}

fn simulated(checks: Checks, threads: NonZeroUsize) -> Result<Client> {
    let mut options = SimOptions::default();
    (options.checks, options.threads) = (checks, threads);
    Ok(Client::new(Arc::new(Simulator::new(options)?), ClientOptions::default())?)
}

/// A product on tensor cores, against the same one without them. Both have every check, and one core.
pub fn sim_mma() -> Result<Measurement> {
    let (client, [plain, f16, tf32]) = (simulated(Checks::ALL, NonZeroUsize::MIN)?, products(1024));
    let run = |workload: &Workload| workload.run(&client, &workload.load(&client)?);
    let measurement = compare(1, || run(&f16), || run(&plain))?;
    let note = format!("in tf32 {:.2}", run(&tf32)?.as_secs_f64() / run(&plain)?.as_secs_f64());
    Ok(measurement.noting(note))
}

/// Large grids on `cores` cores, against one.
pub fn sim_cores(cores: usize) -> Result<Measurement> {
    let ([saxpy, reduce, matmul], [_, f16, _]) = (workloads(1 << 22, 512), products(1024));
    let (all, mut times) = ([saxpy, reduce, matmul, f16], [[Duration::ZERO; 4]; 2]);
    let run = |threads: usize, times: &mut [Duration; 4]| {
        let client = simulated(Checks::ALL, threads.try_into()?)?;
        all.iter().zip(times).try_fold(Duration::ZERO, |total, (workload, sum)| {
            let time = workload.run(&client, &workload.load(&client)?)?;
            *sum += time;
            Ok(total + time)
        })
    };
    let [many, one] = &mut times;
    let measurement = compare(1, || run(cores, many), || run(1, one))?;
    let each =
        (0..all.len()).map(|nth| format!("{} {:.1}", all[nth].name, one[nth].div_duration_f64(many[nth])));
    Ok(measurement.noting(format!("speed-ups: {}", Vec::from_iter(each).join(", "))))
}

/// The time on one core for a million thread instructions, of which each kernel runs a third.
pub fn sim_kernel(checks: Checks) -> Result<Measurement> {
    let client = simulated(checks, NonZeroUsize::MIN)?;
    let mut kernels = Vec::new();
    for workload in workloads(1 << 19, 128) {
        kernels.push((workload.load(&client)?, workload.instructions()? as f64 / 1e6, workload, Vec::new()));
    }
    let ours = || {
        let mut total = Duration::ZERO;
        for (program, millions, workload, times) in &mut kernels {
            times.push(workload.run(&client, program)?.div_f64(*millions));
            total += times[times.len() - 1];
        }
        Ok(total / kernels.len() as u32)
    };

    // Numba would take an hour over those, so it runs one block of each.
    let counts: Result<Vec<_>> = workloads(THREADS, TILE).iter().map(Workload::instructions).collect();
    let (measurement, peer) = match Peer::start(include_str!("../../peers/sim_kernel_numba.py"), &counts?) {
        Ok(mut numba) => (compare(1, ours, || numba.round())?, format!("against {}", numba.name)),
        Err(error) => (alone(1, ours)?, format!("the baseline needs Numba: {error}")),
    };
    let rates = kernels.iter_mut().map(|(_, _, workload, times)| {
        times.sort();
        format!("{} {:.0}", workload.name, times[times.len() / 2].as_secs_f64().recip())
    });
    let note = format!(
        "{:.0} million a second: {}; {peer}",
        1e6 / measurement.ours,
        Vec::from_iter(rates).join(", ")
    );
    Ok(measurement.noting(note))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_workloads_run_and_their_instructions_grow_with_their_blocks() -> Result<()> {
        let client = crate::rows::cpu::simulated()?;
        for (one, many) in workloads(THREADS, TILE).iter().zip(workloads(4 * THREADS, 2 * TILE)) {
            many.run(&client, &many.load(&client)?)?;
            assert!(one.instructions()? > 10 * THREADS && many.instructions()? >= 4 * one.instructions()?);
        }
        products(128).iter().try_for_each(|it| it.run(&client, &it.load(&client)?).map(drop))
    }
}
