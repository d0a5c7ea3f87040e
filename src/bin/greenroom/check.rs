//! `greenroom check`: any CUDA program, on the simulator.

use std::ffi::OsString;
use std::path::PathBuf;

use greenroom::{Config, Error, Result};

use crate::Options;

pub const HELP: &str = "\
Exit status:
  1  an error was found
  2  the command cannot be checked: it needs a call, a library or an instruction that greenroom lacks
  Otherwise it is the command's own.";

#[derive(clap::Args)]
pub struct Check {
    /// How many devices each process sees [default: GREENROOM_SIM_DEVICES, or else 1]
    #[arg(long, value_name = "N")]
    devices: Option<usize>,
    /// Make calls fail, as in `device_allocation:3,lost_device@1:5%` [default: GREENROOM_FAULTS]
    #[arg(long, value_name = "SPEC")]
    faults: Option<String>,
    /// Write the findings as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the findings as SARIF, for code scanning
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,
    /// How many warp instructions may run with no block finishing, before a kernel counts as endless [default: 2^30]
    #[arg(long, value_name = "N")]
    budget: Option<u64>,
    /// The program to run, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Check {
    #[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
    pub fn run(self, _: &Options, _: Config) -> Result<u8> {
        Err(Error::invalid("`check` needs Linux on x86-64"))
    }

    /// Gives the exit status.
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    pub fn run(self, options: &Options, mut config: Config) -> Result<u8> {
        use greenroom::faults::Faults;
        use greenroom::sim::{Simulator, raw};
        use greenroom_check::Report;
        use greenroom_check::protocol::Settings;

        if options.backend == Some(greenroom::Platform::Cuda) {
            return Err(Error::invalid("`check` always runs on the simulator"));
        }
        config.simulator.devices = self.devices.unwrap_or(config.simulator.devices);
        Simulator::new(config.simulator.clone()).map_err(|error| error.context("--devices"))?;
        let faults = self.faults.or_else(|| std::env::var("GREENROOM_FAULTS").ok()).unwrap_or_default();
        let trial = Faults::default();
        let verdict =
            trial.inject_listed(&faults).and_then(|()| trial.check_devices(config.simulator.devices));
        verdict.map_err(|error| error.context("--faults"))?;
        let outputs = [config.trace.clone(), self.json, self.sarif, options.lines.coverage.clone()];
        check_outputs(&Vec::from_iter(outputs.iter().flatten()), &self.command)?;

        let settings = Settings {
            seed: config.simulator.seed,
            devices: config.simulator.devices,
            gpu: format!("{:?}", config.simulator.profile),
            counts_lines: config.simulator.line_counts.is_some(),
            faults,
            allow: options.allow.clone(),
            deny: options.deny.clone(),
            budget: self.budget,
            traces: config.trace.is_some(),
            has_colour: raw::wants_colour(),
            ..Settings::default()
        };
        let (library, seeds) = (greenroom_check_embed::library!(), options.seeds.get());
        let report = greenroom_check::Check { command: &self.command, settings, seeds, library }.run();
        let report = report.map_err(|error| Error::invalid(error.to_string()))?;
        let counts = config.simulator.line_counts.unwrap_or_default();
        report
            .lines()
            .iter()
            .for_each(|(file, line, numbers)| _ = counts.coverage().add_row(file, *line, numbers));
        let counted = options.lines.report(&counts);
        crate::say(&report.summary());
        let forms = [Report::to_trace, Report::to_json, Report::to_sarif];
        for (path, form) in outputs.iter().zip(forms).filter_map(|(path, form)| Some((path.as_ref()?, form)))
        {
            std::fs::write(path, format!("{}\n", form(&report)))
                .map_err(|error| cannot_write(path, error))?;
        }
        counted.map(|()| report.status())
    }
}

/// Refuses files that cannot be written, or that would replace each other or one that the command names.
fn check_outputs(outputs: &[&PathBuf], command: &[OsString]) -> Result<()> {
    let named = Vec::from_iter(command.iter().map(PathBuf::from).filter(|path| path.is_file()));
    for (index, output) in outputs.iter().enumerate() {
        greenroom::io::check_keeps(output, "the command's file", &named)?;
        let opened = std::fs::File::options().append(true).create(true).open(output);
        opened.map_err(|error| cannot_write(output, error))?;
        greenroom::io::check_keeps(output, "the output", &outputs[..index])?;
    }
    Ok(())
}

fn cannot_write(path: &std::path::Path, error: std::io::Error) -> Error {
    Error::invalid(format!("cannot write {}: {error}", path.display()))
}
