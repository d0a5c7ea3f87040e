//! `greenroom devices`.

use greenroom::{Config, Device, Result};
use serde_json::{Value, json};

#[derive(clap::Args)]
pub struct Devices {
    /// Print a JSON list, with the limits and capabilities too
    #[arg(long)]
    json: bool,
}

impl Devices {
    pub fn describe(&self, config: &Config) -> Result<String> {
        let client = config.build()?;
        let devices = client.devices();
        if self.json {
            return Ok(format!("{:#}", Value::from_iter(devices.iter().map(as_json))));
        }
        let lines: String = devices.iter().map(as_line).collect();
        Ok(format!("backend {} {}\n{lines}", client.platform_name(), client.platform_version()))
    }
}

fn compute_capability(device: &Device) -> String {
    let (major, minor) = device.description().compute_capability;
    format!("{major}.{minor}")
}

fn as_line(device: &Device) -> String {
    let about = device.description();
    let gibibytes = about.memory_bytes as f64 / f64::from(1 << 30);
    let (index, capability) = (device.index(), compute_capability(device));
    format!(
        "{index}: {}, compute capability {capability}, {} cores, {gibibytes:.1} GiB\n",
        about.kind, about.core_count
    )
}

fn as_json(device: &Device) -> Value {
    let (about, client) = (device.description(), device.client());
    json!({
        "index": device.index(),
        "backend": client.platform_name(),
        "backend_version": client.platform_version(),
        "kind": about.kind,
        "vendor": about.vendor,
        "compute_capability": compute_capability(device),
        "cores": about.core_count,
        "memory_bytes": about.memory_bytes,
        "conditional_nodes": about.capabilities.conditional_nodes,
        "limits": {
            "grid": about.limits.grid,
            "block": about.limits.block,
            "threads_per_block": about.limits.threads_per_block,
            "shared_bytes_per_block": about.limits.shared_bytes_per_block,
            "parameter_bytes": about.limits.parameter_bytes,
        },
    })
}
