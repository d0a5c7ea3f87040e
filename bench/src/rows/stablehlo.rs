//! Steps that JAX exported, beside JAX itself: their time, their peak memory and the time to compile them.

use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use greenroom::stablehlo::{Options, compile_with};
use greenroom::{Buffer, Executable};

use super::Gpu;
use crate::measure::{Measurement, compare, time_of, timed};
use crate::peer::Peer;

const CALLS: usize = 100;
/// As in the peer's script.
const CHECKED_STEPS: usize = 3;

pub struct Model {
    name: &'static str,
    /// How far a result may be from JAX's, as a fraction of the largest.
    tolerance: f32,
    /// One run gives every figure, because JAX takes long to start.
    figures: OnceLock<Result<[Measurement; 3], String>>,
}

pub static MLP: Model = Model { name: "mlp", tolerance: 0.002, figures: OnceLock::new() };
pub static DECODE: Model = Model { name: "decode", tolerance: 0.03, figures: OnceLock::new() };

#[derive(Clone, Copy)]
pub enum Figure {
    Step,
    Memory,
    Compile,
}

impl Model {
    pub fn figure(&self, figure: Figure) -> Result<Measurement> {
        let figures = self.figures.get_or_init(|| self.measure().map_err(|error| format!("{error:#}")));
        Ok(figures.as_ref().map_err(|error| anyhow!("{error}"))?[figure as usize].clone())
    }

    fn measure(&self) -> Result<[Measurement; 3]> {
        let folder = tempfile::tempdir()?;
        let arguments = [self.name.into(), folder.path().display().to_string(), CALLS.to_string()];
        let jax = Peer::start(include_str!("../../peers/stablehlo_jax.py"), &arguments);
        let mut jax = jax.context("JAX for CUDA and safetensors are needed")?;
        // A client of its own, whose peak is this model's.
        let Gpu { client, device, .. } = Gpu::open()?;
        let mut tensors = greenroom::io::safetensors::load(&device, folder.path().join("step.safetensors"))?;
        let expected = tensors.remove("expected").context("no result was saved")?.to_vec::<f32>().wait()?;
        let mut arguments: Vec<_> =
            (0..).map_while(|position| tensors.remove(&format!("in{position}"))).collect();
        device.synchronize()?;

        let (bytecode, mut options) = (std::fs::read(folder.path().join("step.mlirbc"))?, Options::default());
        options.cache_folder = None;
        let (compiling, compiled) = timed(|| Ok(compile_with(&bytecode, &options)?))?;
        let (loading, step) = timed(|| Ok(client.load(compiled.into())?))?;
        let found = run(&step, &mut arguments, CHECKED_STEPS)?.to_vec::<f32>().wait()?;
        let most = self.tolerance * expected.iter().fold(0.0, |largest, value| value.abs().max(largest));
        let agree =
            found.len() == expected.len() && found.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= most);
        ensure!(agree, "the results are not JAX's");

        let ours = || time_of(|| Ok(run(&step, &mut arguments, CALLS)?.ready().wait()?));
        let note = format!("against {}; {} commands", jax.name, step.lowering(&device)?.commands);
        let time = compare(CALLS, ours, || jax.round())?.noting(note);
        let peak = device.memory().stats()?.peak_bytes_in_use as f64 / f64::from(1 << 20);
        let memory = Measurement { ours: peak, baseline: Some(jax.number("memory")?), note: String::new() };
        let (ours, note) = (
            (compiling + loading).as_secs_f64() * 1e6,
            format!("{loading:.2?} of it to load; measured once"),
        );
        Ok([time, memory, Measurement { ours, baseline: Some(jax.number("compile")? * 1e6), note }])
    }
}

/// Each result but the last is the next value of the argument in its place. Gives the last.
fn run(step: &Executable, arguments: &mut [Buffer], calls: usize) -> Result<Buffer> {
    let (state, mut last) = (step.program().outputs().len() - 1, None);
    for _ in 0..calls {
        let args = arguments
            .iter()
            .enumerate()
            .map(|(at, buffer)| if at < state { buffer.donate() } else { buffer.into() });
        let mut outputs = step.call(args.collect::<Vec<_>>()).run()?.outputs;
        last = outputs.pop();
        arguments.iter_mut().zip(outputs).for_each(|(argument, next)| *argument = next);
    }
    last.context("nothing ran")
}
