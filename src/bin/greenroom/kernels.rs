//! `greenroom inspect`, for PTX.

use std::collections::BTreeSet;
use std::path::Path;

use greenroom::backend::Image;
use greenroom::sim::raw::demangled;
use greenroom::{Error, Result};
use greenroom_ptx::{KernelError, Module, Outline};
use serde_json::{Value, json};

use crate::parse_file;

pub fn describe(path: &Path, as_json: bool) -> Result<String> {
    let module = parse_file(path, greenroom::Module::MAX_BYTES, |bytes| {
        // This reads the text as `launch` does.
        let module = greenroom::Module::from_ptx(bytes)?;
        let Image::Ptx(text) = module.image() else { return Err(Error::invalid("it is not PTX")) };
        Module::parse(text).map_err(|error| Error::invalid(error.to_string()))
    })?;
    if as_json {
        return Ok(format!(
            "{:#}",
            json!({ "kernels": Value::from_iter(module.outlines().map(|it| to_json(&it))) })
        ));
    }
    let kernels = Vec::from_iter(module.outlines());
    let running = kernels.iter().filter(|it| it.refusals.is_empty()).count();
    Ok(format!(
        "{}the simulator runs {running} of {} kernels",
        String::from_iter(kernels.iter().map(to_text)),
        kernels.len()
    ))
}

/// The first use of each thing that is refused, with its line.
fn refusals(kernel: &Outline) -> impl Iterator<Item = (String, Option<u32>)> {
    let mut seen = BTreeSet::new();
    let all = kernel.refusals.iter().map(|error| match error {
        KernelError::Unsupported { feature, line, .. } => (feature.clone(), Some(*line)),
        other => (other.to_string(), None),
    });
    all.filter(move |(what, _)| seen.insert(what.clone()))
}

fn to_text(kernel: &Outline) -> String {
    let (name, readable) = (&kernel.name, demangled(kernel.name.clone()));
    let heading =
        if *name == readable { format!("{name}\n") } else { format!("{readable}\n  entry {name}\n") };
    let params =
        kernel.params.iter().map(|(name, ty, bytes)| format!("  .{ty:<4} {bytes:>4} bytes  {name}\n"));
    let refused = refusals(kernel).map(|(what, line)| {
        format!(
            "  cannot run: {what}{}\n",
            line.map(|line| format!(" (PTX line {line})")).unwrap_or_default()
        )
    });
    [heading].into_iter().chain(params).chain(refused).chain(["\n".into()]).collect()
}

fn to_json(kernel: &Outline) -> Value {
    let params =
        kernel.params.iter().map(|(name, ty, bytes)| json!({ "name": name, "type": ty, "bytes": bytes }));
    let refused = refusals(kernel).map(|(what, line)| json!({ "what": what, "line": line }));
    json!({ "name": kernel.name, "parameters": Value::from_iter(params), "unsupported": Value::from_iter(refused) })
}
