//! Runs StableHLO modules that come with their expected results.
//!
//! A module may check itself, through `check.*` custom calls on an actual and an expected value. Or
//! a safetensors file of the same name holds its arguments `in0`, `in1` and so on, its results
//! `out0`, `out1` and so on, and an `f64` named `tolerance`. On several devices, `in0@2` is
//! the piece of device 2.

mod compare;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use greenroom::program::Op;
use greenroom::sim::{SimOptions, Simulator};
use greenroom::stablehlo::Options;
use greenroom::{Arg, Buffer, Client, ClientOptions, Error, Executable, Platform, Program, Result};

use self::compare::Rule;
use crate::Outcome;

/// Compiles the module in a file, runs it, and checks its results. The simulator must find nothing.
pub fn check(path: &Path, platform: Platform, seed: u64) -> Result<Outcome> {
    let bytecode = std::fs::read(path).map_err(|error| Error::invalid(format!("cannot read it: {error}")))?;
    let mut options = Options::default();
    // The expected values come from a CPU.
    options.tf32 = false;
    let compiled = greenroom::stablehlo::compile_with(&bytecode, &options)?;
    let devices = compiled.interface().replicas * compiled.interface().partitions;

    let mut options = SimOptions::seeded(seed);
    options.devices = devices;
    let simulator = (platform == Platform::Sim).then(|| Simulator::new(options)).transpose()?;
    let client = match &simulator {
        Some(simulator) => Client::new(Arc::new(simulator.clone()), ClientOptions::default())?,
        None => Client::new(
            Arc::new(greenroom::cuda::CudaBackend::new(Default::default())?),
            ClientOptions::default(),
        )?,
    };
    if client.device(devices - 1).is_err() {
        return Ok(Outcome::Skipped(format!("{devices} devices")));
    }
    let (machine, recording) = (Machine { client, devices }, path.with_extension("safetensors"));
    match recording.exists() {
        true => machine.against_recording(compiled.into(), &recording)?,
        false => machine.against_itself(compiled.program())?,
    }
    machine.client.shutdown()?;
    simulator.map_or(Ok(()), |simulator| simulator.finish()).map(|()| Outcome::Passed)
}

struct Machine {
    client: Client,
    devices: usize,
}

impl Machine {
    /// Each device's results, for each device's arguments.
    fn run(&self, executable: &Executable, mut arguments: Vec<Vec<Arg<'_>>>) -> Result<Vec<Vec<Buffer>>> {
        let group = (self.devices > 1)
            .then(|| self.client.group("module", &Vec::from_iter(0..self.devices)))
            .transpose()?;
        let executions = match &group {
            Some(group) => executable.execute_replicas(group, arguments)?,
            None => vec![executable.call(arguments.remove(0)).run()?],
        };
        executions.into_iter().map(|execution| execution.done.wait().map(|()| execution.outputs)).collect()
    }

    /// Replaces each check by copies of its two values into further outputs, and compares those.
    fn against_itself(&self, program: &Program) -> Result<()> {
        let mut rules = Vec::new();
        let observed = program.transform(|p, step| {
            let Op::CustomCall(call) = &step.op else { return Ok(()) };
            let (Some(rule), &[(actual, _), (expected, _)]) = (Rule::named(call.name()), call.arguments())
            else {
                return Ok(());
            };
            rules.push(rule);
            let copies = [actual, expected].map(|array| (array, p.new_output(p.shape(array))));
            *step = p.record(|p| copies.into_iter().for_each(|(from, to)| p.copy(from, to)));
            Ok(())
        })?;
        if rules.is_empty() {
            return Err(Error::invalid("it checks nothing, and no safetensors file lies beside it"));
        }
        for outputs in
            self.run(&self.client.load(observed)?, (0..self.devices).map(|_| Vec::new()).collect())?
        {
            let pairs = outputs[program.outputs().len()..].chunks(2);
            rules.iter().zip(pairs).try_for_each(|(rule, pair)| rule.check(&pair[0], &pair[1]))?;
        }
        Ok(())
    }

    /// Runs without donating, which must leave the arguments as they were, and then donating them all.
    fn against_recording(&self, program: Program, recording: &Path) -> Result<()> {
        let load = |device| greenroom::io::safetensors::load(&self.client.device(device)?, recording);
        let tensors = (0..self.devices).map(load).collect::<Result<Vec<BTreeMap<_, _>>>>()?;
        let tensor = |name: String, device: usize| {
            let found = tensors[device].get(&format!("{name}@{device}")).or(tensors[device].get(&name));
            found.ok_or_else(|| Error::invalid(format!("the recording has no {name}")))
        };
        let tolerance =
            tensor("tolerance".into(), 0)?.to_vec::<f64>().wait()?.first().copied().unwrap_or(0.0);
        if tensor(format!("out{}", program.outputs().len()), 0).is_ok() {
            return Err(Error::invalid("the recording has more results than the module"));
        }
        let (count, executable) = (program.parameters().len(), self.client.load(program)?);
        for (donates, when) in [(false, ""), (true, ", after donating")] {
            let argument = |position, device| {
                tensor(format!("in{position}"), device)
                    .map(|buffer| if donates { buffer.donate() } else { buffer.into() })
            };
            let arguments = (0..self.devices)
                .map(|device| (0..count).map(|position| argument(position, device)).collect());
            for (device, outputs) in
                self.run(&executable, arguments.collect::<Result<_>>()?)?.into_iter().enumerate()
            {
                for (position, actual) in outputs.iter().enumerate() {
                    let verdict =
                        Rule::Relative(tolerance).check(actual, tensor(format!("out{position}"), device)?);
                    verdict.map_err(|error| {
                        error.context(format_args!("result {position} of device {device}{when}"))
                    })?;
                }
            }
        }
        Ok(())
    }
}
