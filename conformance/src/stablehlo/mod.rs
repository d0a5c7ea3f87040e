//! Runs StableHLO modules that come with their expected results.
//!
//! A module may check itself, through `check.*` custom calls on an actual and an expected value. Or
//! a safetensors file of the same name holds its arguments `in0`, `in1` and so on, its results
//! `out0`, `out1` and so on, and an `f64` named `tolerance`.

mod compare;

use std::collections::BTreeMap;
use std::path::Path;

use greenroom::program::Op;
use greenroom::stablehlo::Options;
use greenroom::{Buffer, Client, ClientOptions, Error, Program, Result};

use self::compare::Rule;
use crate::Instance;

/// Compiles the module in a file, runs it on a backend, and checks its results and the backend's verdict.
pub fn check(path: &Path, backend: Instance) -> Result<()> {
    let bytecode = std::fs::read(path).map_err(|error| Error::invalid(format!("cannot read it: {error}")))?;
    let mut options = Options::default();
    // The expected values come from a CPU.
    options.tf32 = false;
    let program = greenroom::stablehlo::compile_with(&bytecode, &options)?.into();
    let (client, recording) = (Client::new(backend.backend, ClientOptions::default())?, path.with_extension("safetensors"));
    match recording.exists() {
        true => against_recording(&client, program, &greenroom::io::safetensors::load(&client.device(0)?, recording)?)?,
        false => against_itself(&client, &program)?,
    }
    client.shutdown()?;
    (backend.verdict)()
}

/// Replaces each check by copies of its two values into further outputs, and compares those.
fn against_itself(client: &Client, program: &Program) -> Result<()> {
    let mut rules = Vec::new();
    let observed = program.transform(|p, step| {
        let Op::CustomCall(call) = &step.op else { return Ok(()) };
        let (Some(rule), &[(actual, _), (expected, _)]) = (Rule::named(call.name()), call.arguments()) else { return Ok(()) };
        rules.push(rule);
        let copies = [actual, expected].map(|array| (array, p.new_output(p.shape(array))));
        *step = p.record(|p| copies.into_iter().for_each(|(from, to)| p.copy(from, to)));
        Ok(())
    })?;
    if rules.is_empty() {
        return Err(Error::invalid("it checks nothing, and no safetensors file lies beside it"));
    }
    let execution = client.load(observed)?.call(()).run()?;
    execution.done.wait()?;
    let pairs = execution.outputs[program.outputs().len()..].chunks(2);
    rules.into_iter().zip(pairs).try_for_each(|(rule, pair)| rule.check(&pair[0], &pair[1]))
}

/// Runs without donating, which must leave the arguments as they were, and then donating them all.
fn against_recording(client: &Client, program: Program, tensors: &BTreeMap<String, Buffer>) -> Result<()> {
    let tensor = |name: String| tensors.get(&name).ok_or_else(|| Error::invalid(format!("the recording has no {name}")));
    let arguments = (0..program.parameters().len()).map(|position| tensor(format!("in{position}"))).collect::<Result<Vec<_>>>()?;
    let tolerance = tensor("tolerance".into())?.to_vec::<f64>().wait()?.first().copied().unwrap_or(0.0);
    if tensor(format!("out{}", program.outputs().len())).is_ok() {
        return Err(Error::invalid("the recording has more results than the module"));
    }
    let executable = client.load(program)?;
    for donates in [false, true] {
        let arguments = arguments.iter().map(|&buffer| if donates { buffer.donate() } else { buffer.into() });
        let execution = executable.call(arguments.collect::<Vec<_>>()).run()?;
        execution.done.wait()?;
        for (position, actual) in execution.outputs.iter().enumerate() {
            let verdict = Rule::Relative(tolerance).check(actual, tensor(format!("out{position}"))?);
            verdict.map_err(|error| error.context(format_args!("result {position}{}", if donates { ", after donating" } else { "" })))?;
        }
    }
    Ok(())
}
