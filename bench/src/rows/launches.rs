//! The cost of a call, on kernels that take next to no time.

use std::time::Duration;

use anyhow::{Result, ensure};
use greenroom::Param::{In, InOut, Out, Scalar};
use greenroom::{Buffer, Device, Grid, Kernel, Module, Program, Shape};
use greenroom_cuda::cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg, sys};
use greenroom_cuda::cudarc::nvrtc::Ptx;

use super::{Gpu, KERNELS, kernel};
use crate::measure::{Measurement, alone, compare, time_of, timed};

pub const THREADS: usize = 32;
const CALLS: usize = 10_000;
pub const CHAIN: usize = 100;
const CHAIN_CALLS: usize = 500;

/// Adds 1 to its argument in place.
pub fn increment_program() -> Result<Program> {
    let mut p = Program::builder("increment");
    let x = p.input(Shape::of::<u32>([THREADS]));
    // SAFETY: each thread updates its own element.
    unsafe { p.launch(&kernel("increment", [InOut])?, Grid::new(1, THREADS), (x,)) };
    p.output(x);
    Ok(p.build()?)
}

/// Gives a new buffer that is its argument plus `steps`, by way of that many kernels.
pub fn chain_program(steps: usize) -> Result<Program> {
    chain_of(&kernel("successor", [In, Out])?, Grid::new(1, THREADS), steps)
}

fn chain_of(successor: &Kernel, grid: Grid, steps: usize) -> Result<Program> {
    let shape = Shape::of::<u32>([THREADS])?;
    let mut p = Program::builder("chain");
    let mut x = p.input(&shape);
    for _ in 0..steps {
        let y = p.temporary(&shape);
        // SAFETY: each thread reads and writes its own element, after waiting if it starts early.
        unsafe { p.launch(successor, grid, (x, y)) };
        x = y;
    }
    p.output(x);
    Ok(p.build()?)
}

pub fn check_count(values: &[u32], expected: usize) -> Result<()> {
    ensure!(values == [expected as u32; THREADS], "expected {expected} everywhere, but got {values:?}");
    Ok(())
}

/// Feeds `calls` calls each with the result of the one before, which must come to `total`.
fn our_round(
    device: &Device,
    calls: usize,
    total: usize,
    call: impl Fn(Buffer) -> Result<Buffer>,
) -> Result<Duration> {
    let x = device.upload(&[0u32; THREADS], [THREADS])?;
    x.ready().wait()?;
    let (time, x) = timed(|| {
        let x = (0..calls).try_fold(x, |x, _| call(x))?;
        x.ready().wait()?;
        Ok(x)
    })?;
    check_count(&x.to_vec().wait()?, total).map(|()| time)
}

/// Times `work`, which leaves `total` in the first of two buffers.
fn driver_round(
    gpu: &Gpu,
    total: usize,
    work: impl FnOnce([u64; 2]) -> Result<Duration>,
) -> Result<Duration> {
    let stream = &gpu.driver.stream;
    let buffers = [stream.alloc_zeros::<u32>(THREADS)?, stream.alloc_zeros(THREADS)?];
    gpu.driver.synchronize()?;
    let time = work(buffers.each_ref().map(|buffer| gpu.driver.address(buffer)))?;
    check_count(&stream.clone_dtoh(&buffers[0])?, total).map(|()| time)
}

/// Our side of the rows whose every call donates the last result.
pub fn our_in_place(gpu: &Gpu, calls: usize, waits: bool) -> Result<impl Fn() -> Result<Duration>> {
    let step = gpu.client.load(increment_program()?)?;
    let call = move |x: Buffer| {
        let [y] = step.execute((x.donate(),))?;
        if waits {
            y.ready().wait()?;
        }
        Ok(y)
    };
    Ok(move || our_round(&gpu.device, calls, calls, &call))
}

fn in_place(gpu: &Gpu, waits: bool) -> Result<Measurement> {
    let (driver, increment) = (&gpu.driver, gpu.driver.kernel(KERNELS, "increment")?);
    // SAFETY: the buffer has an element for each thread.
    let launch = |x| unsafe { driver.launch(&increment, THREADS as u32, [x]) };
    let launches = |launch: &dyn Fn() -> Result<()>| {
        for _ in 0..CALLS {
            launch()?;
            if waits {
                driver.synchronize()?;
            }
        }
        driver.synchronize()
    };
    let baseline = || driver_round(gpu, CALLS, |[x, _]| time_of(|| launches(&|| launch(x))));
    // What is left of our time above this is the runtime's own.
    let floor = || {
        driver_round(gpu, CALLS, |[x, _]| {
            let graph = driver.capture(|| launch(x))?;
            // SAFETY: the kernel and the buffer outlive the round.
            time_of(|| launches(&|| unsafe { graph.launch(driver) }))
        })
    };
    let measurement = compare(CALLS, our_in_place(gpu, CALLS, waits)?, baseline)?;
    Ok(measurement.noting(format!("with a bare graph launch, {:.2} µs", alone(CALLS, floor)?.ours)))
}

pub fn execute(gpu: &Gpu) -> Result<Measurement> {
    in_place(gpu, false)
}

pub fn execute_wait(gpu: &Gpu) -> Result<Measurement> {
    in_place(gpu, true)
}

/// A server asks about each result once, just after submitting it. The driver's events are made beforehand.
pub fn execute_asked(gpu: &Gpu) -> Result<Measurement> {
    let (driver, increment) = (&gpu.driver, gpu.driver.kernel(KERNELS, "increment")?);
    let step = gpu.client.load(increment_program()?)?;
    let call = |x: Buffer| {
        let [y] = step.execute((x.donate(),))?;
        y.ready().query().transpose()?;
        Ok(y)
    };
    let events = (0..64).map(|_| driver.stream.context().new_event(None)).collect::<Result<Vec<_>, _>>()?;
    let launches = |[x, _]: [u64; 2]| {
        time_of(|| {
            for event in events.iter().cycle().take(CALLS) {
                // SAFETY: the buffer has an element for each thread, and the event and the stream are live.
                unsafe {
                    driver.launch(&increment, THREADS as u32, [x])?;
                    sys::cuEventRecord(event.cu_event(), driver.stream.cu_stream()).result()?;
                    std::hint::black_box(sys::cuEventQuery(event.cu_event()));
                }
            }
            driver.synchronize()
        })
    };
    compare(CALLS, || our_round(&gpu.device, CALLS, CALLS, call), || driver_round(gpu, CALLS, launches))
}

/// The number of elements, and with it the grid, changes on each call.
pub fn launch_direct(gpu: &Gpu) -> Result<Measurement> {
    const MOST: usize = 4 * THREADS;
    let sizes = || (0..CALLS).map(|call| 1 + call * 37 % MOST);
    let check = |counts: Vec<u32>| {
        let expected = (0..MOST).map(|at| sizes().filter(|&n| n > at).count() as u32);
        ensure!(counts.iter().copied().eq(expected), "the counts are wrong: {counts:?}");
        Ok(())
    };
    let increment = kernel("increment_first", [InOut, Scalar])?;
    let ours = || {
        let mut x = gpu.device.zeros(Shape::of::<u32>([MOST]))?;
        x.ready().wait()?;
        let time = time_of(|| {
            for n in sizes() {
                // SAFETY: the buffer has at least `n` elements.
                [x] = unsafe {
                    gpu.device.launch(&increment, Grid::cover(n, THREADS as u32), (x.donate(), n))
                }?;
            }
            Ok(x.ready().wait()?)
        })?;
        check(x.to_vec().wait()?).map(|()| time)
    };

    let context = CudaContext::new(0)?;
    let (stream, module) = (context.new_stream()?, context.load_module(Ptx::from_src(KERNELS))?);
    let increment = module.load_function("increment_first")?;
    let baseline = || {
        let mut x = stream.alloc_zeros::<u32>(MOST)?;
        stream.synchronize()?;
        let time = time_of(|| {
            for n in sizes().map(|n| n as u32) {
                let (grid_dim, block_dim) = ((n.div_ceil(THREADS as u32), 1, 1), (THREADS as u32, 1, 1));
                let grid = LaunchConfig { grid_dim, block_dim, shared_mem_bytes: 0 };
                // SAFETY: as above.
                unsafe { stream.launch_builder(&increment).arg(&mut x).arg(&n).launch(grid) }?;
            }
            Ok(stream.synchronize()?)
        })?;
        check(stream.clone_dtoh(&x)?).map(|()| time)
    };
    compare(CALLS, ours, baseline)
}

/// Our side of the rows whose every call reads the last result and gives a new one.
pub fn our_chain(
    gpu: &Gpu,
    chain: Program,
    steps: usize,
    calls: usize,
) -> Result<impl Fn() -> Result<Duration>> {
    let chain = gpu.client.load(chain)?;
    let call = move |x: Buffer| {
        let [y] = chain.execute((&x,))?;
        Ok(y)
    };
    Ok(move || our_round(&gpu.device, calls, steps * calls, &call))
}

/// Launches an even number of kernels that go back and forth between two buffers.
fn driver_chain(gpu: &Gpu, steps: usize) -> Result<impl Fn([u64; 2]) -> Result<()>> {
    let successor = gpu.driver.kernel(KERNELS, "successor")?;
    // SAFETY: both buffers have an element for each thread.
    let launch = move |arguments| unsafe { gpu.driver.launch(&successor, THREADS as u32, arguments) };
    Ok(move |[x, y]: [u64; 2]| (0..steps / 2).try_for_each(|_| launch([x, y]).and_then(|()| launch([y, x]))))
}

pub fn execute_fresh(gpu: &Gpu) -> Result<Measurement> {
    let chain = driver_chain(gpu, CALLS)?;
    let launches = |buffers| time_of(|| chain(buffers).and_then(|()| gpu.driver.synchronize()));
    compare(CALLS, our_chain(gpu, chain_program(1)?, 1, CALLS)?, || driver_round(gpu, CALLS, launches))
}

/// The chain of `graph_100`, whose kernels start early on a device that can do that.
pub fn fastest_chain(gpu: &Gpu) -> Result<Program> {
    if !gpu.device.description().capabilities.early_starts {
        return chain_program(CHAIN);
    }
    let successor =
        Module::from_ptx(include_str!("../../kernels/early.ptx"))?.kernel("successor", [In, Out])?;
    chain_of(&successor, Grid::new(1, THREADS).start_early(), CHAIN)
}

pub fn graph_100(gpu: &Gpu) -> Result<Measurement> {
    against_driver_graph(gpu, fastest_chain(gpu)?)
}

pub fn graph_100_plain(gpu: &Gpu) -> Result<Measurement> {
    against_driver_graph(gpu, chain_program(CHAIN)?)
}

/// Our input and output move at each call. The driver's graph never changes, and has plain edges.
fn against_driver_graph(gpu: &Gpu, ours: Program) -> Result<Measurement> {
    let (chain, driver) = (driver_chain(gpu, CHAIN)?, &gpu.driver);
    let launches = |buffers| {
        let graph = driver.capture(|| chain(buffers))?;
        let run = |calls| {
            // SAFETY: the kernel and the buffers outlive the round.
            (0..calls).try_for_each(|_| unsafe { graph.launch(driver) }).and_then(|()| driver.synchronize())
        };
        // The first launch uploads the graph.
        run(1)?;
        time_of(|| run(CHAIN_CALLS))
    };
    let baseline = || driver_round(gpu, CHAIN * (CHAIN_CALLS + 1), launches);
    compare(CHAIN_CALLS, our_chain(gpu, ours, CHAIN, CHAIN_CALLS)?, baseline)
}
