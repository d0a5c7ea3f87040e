//! The options of `PJRT_Client_Create`, which override the environment.

use std::time::Duration;

use greenroom::faults::Faults;
use greenroom::{Config, Error, Platform, Result};

use crate::abi::{NamedValue, Value};
use crate::shape::unsigned;

pub(super) fn config(options: &[NamedValue]) -> Result<Config> {
    let (mut config, mut faults, mut is_quiet) = (Config::from_env()?, None, false);
    for option in options {
        let (name, value) = option.read()?;
        let applied = match name.as_str() {
            "faults" => text(value).map(|list| faults = Some(list)),
            "quiet" => number(value).map(|flag| is_quiet = flag != 0),
            _ => apply(&mut config, &name, value),
        };
        applied.map_err(|error| error.context(format_args!("the option {name:?}")))?;
    }
    config.simulator.on_warning(|warning| crate::error::without_rust(warning).report());
    if is_quiet {
        // Only a fallback to the simulator warns.
        config.platform = Some(config.chosen_platform());
    }
    // On a GPU the wrapper costs time on every call, so it is there only if faults were mentioned.
    if faults.is_some() || (config.faults.is_none() && config.chosen_platform() == Platform::Sim) {
        let listed = config
            .faults
            .insert(Faults::new(config.simulator.seed))
            .inject_listed(&faults.unwrap_or_default());
        listed.map_err(|error| error.context("the option \"faults\""))?;
    }
    Ok(config)
}

fn apply(config: &mut Config, name: &str, value: Value) -> Result<()> {
    let cluster = &mut config.client.cluster;
    match name {
        "backend" => config.platform = Some(text(value)?.parse()?),
        "seed" => config.simulator.seed = number(value)? as u64,
        "sim_devices" => config.simulator.devices = number(value)?,
        "trace" => config.trace = Some(text(value)?.into()),
        "memory_limit" => config.client.memory_limit = Some(number(value)?),
        "visible_devices" => config.client.visible_devices = Some(numbers(value)?),
        "collective_timeout" => cluster.collective_timeout = Duration::from_secs(number(value)? as u64),
        "node_id" => cluster.node_id = number(value)?,
        "local_id" => cluster.local_id = Some(number(value)?),
        "num_nodes" => cluster.node_count = Some(number(value)?),
        "partition_index" => cluster.partition = Some(number(value)?),
        "mock_topology" => cluster.mock_topology = Some(text(value)?.parse()?),
        "python_path" => {
            std::env::split_paths(&text(value)?).for_each(greenroom::cuda::search_python_packages)
        }
        _ => return Err(Error::invalid("there is no such option")),
    }
    Ok(())
}

fn text(value: Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text),
        other => Err(Error::invalid(format!("it takes a string, not {other:?}"))),
    }
}

/// JAX gives the options of its own configuration as strings, so numbers may come as those.
fn numbers(value: Value) -> Result<Vec<usize>> {
    let parse =
        |text: &str| text.trim().parse().map_err(|_| Error::invalid(format!("{text:?} is not a count")));
    match value {
        Value::String(list) => list.split(',').map(parse).collect(),
        Value::Integer(number) => Ok(vec![unsigned("it", number)?]),
        Value::Integers(list) => list.into_iter().map(|number| unsigned("it", number)).collect(),
        Value::Float(number) => Err(Error::invalid(format!("{number} is not a count"))),
    }
}

fn number(value: Value) -> Result<usize> {
    match numbers(value)?[..] {
        [number] => Ok(number),
        _ => Err(Error::invalid("it takes one number")),
    }
}
