//! `greenroom inspect`.

use std::path::PathBuf;

use greenroom::program::{Body, Lowering, Parameter, Storage};
use greenroom::{Access, Array, Config, Program, Result};
use serde_json::{Value, json};

use crate::run::read_program;

#[derive(clap::Args)]
pub struct Inspect {
    /// A stored program, StableHLO bytecode, an HLO protobuf, or a .ptx file
    program: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print the steps and their dependencies, for Graphviz
    #[arg(long, conflicts_with = "json")]
    dot: bool,
}

impl Inspect {
    pub fn describe(&self, config: &Config) -> Result<String> {
        if self.program.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("ptx")) {
            if self.dot {
                return Err(greenroom::Error::invalid("--dot is for a program, and this is PTX"));
            }
            return crate::kernels::describe(&self.program, self.json);
        }
        let program = read_program(&self.program)?;
        if self.dot {
            return Ok(program.to_dot());
        }
        let device = crate::job::describe_device(config)?;
        // A program that this device cannot run is still worth reading.
        let lowering = program.lowering(&device);
        if self.json {
            return Ok(format!("{:#}", as_json(&program, &device.kind, &lowering)?));
        }
        Ok(match lowering {
            Ok(lowering) => format!("{program}\nlowered for {}\n{lowering}", device.kind),
            Err(error) => format!("{program}\nit cannot run on {}: {}", device.kind, error.message()),
        })
    }
}

fn as_json(program: &Program, device: &str, lowering: &Result<Lowering>) -> Result<Value> {
    let array = |array: Array| {
        let info = program.array(array)?;
        let mut entry =
            json!({ "id": array.to_string(), "name": info.name.as_deref(), "shape": info.shape.to_string() });
        if !info.sizes.is_empty() {
            let sizes = info.sizes.iter();
            entry["sizes"] = sizes
                .map(|it| json!({ "dim": it.dim, "scalar": it.scalar.to_string(), "factor": it.factor }))
                .collect();
        }
        Ok(entry)
    };
    let parameters = program.parameters().iter().map(|&parameter| match parameter {
        Parameter::Buffer(buffer) => array(buffer),
        Parameter::Scalar(scalar) => program.scalar(scalar).map(|info| {
            let range = info.range.as_ref().map(|range| [range.start(), range.end()]);
            let type_name = info.element_type.name();
            json!({ "id": scalar.to_string(), "name": info.name.as_deref(), "type": type_name, "range": range })
        }),
        other => Ok(json!({ "id": format!("{other:?}") })),
    });
    let outputs = program.outputs().iter().map(|output| {
        let mut entry = array(output.array)?;
        entry["aliases_input"] = (program.array(output.array)?.storage == Storage::Input).into();
        Ok(entry)
    });
    let lowering = match lowering {
        Err(error) => json!({ "device": device, "error": error.message() }),
        Ok(lowering) => json!({
            "device": device,
            "graphs": lowering.graphs,
            "commands": lowering.commands,
            "early_starts": lowering.early_starts,
            "edges": lowering.edges,
            "temporary_bytes": lowering.temporary_bytes,
            "decisions": Value::from_iter(lowering.decisions.iter().map(|decision| {
                let strategy = decision.strategy;
                json!({ "step": decision.step, "strategy": strategy.code(), "description": strategy.to_string() })
            })),
        }),
    };
    let mut steps = Vec::new();
    list_steps(program, program.body(), None, &mut steps)?;
    Ok(json!({
        "name": program.name(),
        "parameters": parameters.collect::<Result<Value>>()?,
        "outputs": outputs.collect::<Result<Value>>()?,
        "steps": steps,
        "lowering": lowering,
    }))
}

fn access_code(access: Access) -> &'static str {
    match access {
        Access::Read => "read",
        Access::Write => "write",
        Access::ReadWrite => "read-write",
    }
}

/// A flat list, because JSON readers limit nesting. `place` is the parent, and which of its bodies this is.
fn list_steps(
    program: &Program,
    body: &Body,
    place: Option<(usize, usize)>,
    steps: &mut Vec<Value>,
) -> Result<()> {
    for step in &body.steps {
        let (number, uses) = (steps.len(), program.uses(step)?);
        let uses = uses
            .iter()
            .map(|(array, access)| json!({ "id": array.to_string(), "access": access_code(*access) }));
        let (parent, arm) = place.unzip();
        steps.push(json!({ "step": number, "parent": parent, "body": arm, "op": step.op.code(), "description": step.op.title(), "uses": Value::from_iter(uses) }));
        for (arm, inner) in step.op.bodies().iter().enumerate() {
            list_steps(program, inner, Some((number, arm)), steps)?;
        }
    }
    Ok(())
}
