//! The `greenroom` command.

mod argument;
mod check;
mod compile;
mod devices;
mod findings;
mod inspect;
mod job;
mod kernels;
mod launch;
mod lines;
mod progress;
mod run;
mod signature;

use std::error::Error as _;
use std::fs::File;
use std::io::{self, Read, Write};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use greenroom::sim::{Finding, GpuProfile};
use greenroom::{Config, Error, ErrorKind, Platform, Result};

use crate::findings::Reporter;

const EXIT_CODES: &str = "\
Exit status:
  0  all went well, or there were only warnings
  1  the simulator found an error, results differ between seeds, or the device failed
  2  the input is bad, or the backend is not available";

/// Runs GPU kernels and stored programs, on CUDA or on a simulator that checks them.
#[derive(Parser)]
#[command(name = "greenroom", version, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// Run any CUDA program on the simulator, unchanged, and report its races and bad accesses
    #[command(after_help = check::HELP)]
    Check(check::Check),
    /// List the backend's devices
    Devices(devices::Devices),
    /// Run one kernel on arrays in .npy files
    #[command(after_help = [argument::HELP, launch::HELP, EXIT_CODES].join("\n\n"))]
    Launch(launch::Launch),
    /// Compile CUDA C to PTX, or StableHLO bytecode to a compiled module. Both then run without NVRTC
    Compile(compile::Compile),
    /// Run a stored program, a compiled module or StableHLO bytecode on arrays in .npy files
    #[command(after_help = [argument::HELP, run::HELP, EXIT_CODES].join("\n\n"))]
    Run(run::Run),
    /// Show a stored program, a compiled module or StableHLO bytecode, and how the backend would run it; or PTX's kernels
    Inspect(inspect::Inspect),
}

#[derive(clap::Args)]
#[command(next_help_heading = "Backend options")]
struct Options {
    /// `sim` or `cuda` [default: GREENROOM_BACKEND, or else cuda where a driver is installed]
    #[arg(long, global = true, value_name = "sim|cuda")]
    backend: Option<Platform>,
    /// The GPU that the simulator stands in for [default: GREENROOM_SIM_GPU, or else h100]
    #[arg(long, global = true, value_name = "a100|l4|h100|b200|rtx5090", value_parser = parse_gpu)]
    gpu: Option<GpuProfile>,
    /// The simulator's seed, which picks the order of blocks, warps and queues [default: GREENROOM_SEED, or else 0]
    #[arg(long, global = true, value_name = "N")]
    seed: Option<u64>,
    /// Run under this many seeds, counting up from --seed, and compare the results
    #[arg(long, global = true, value_name = "COUNT", default_value = "1")]
    seeds: NonZeroU64,
    /// Write a trace of the last run, which opens in Perfetto [default: GREENROOM_TRACE]
    #[arg(long, global = true, value_name = "FILE.json")]
    trace: Option<PathBuf>,
    /// Go on past the findings with this code, or those in a file or at a line [adds to GREENROOM_ALLOW]
    #[arg(long, global = true, value_name = "CODE[@FILE[:LINE]]")]
    allow: Vec<String>,
    /// Make errors of the warnings with this code, such as `unwritten` [adds to GREENROOM_DENY]
    #[arg(long, global = true, value_name = "CODE[@FILE[:LINE]]")]
    deny: Vec<String>,
    #[command(flatten)]
    lines: lines::Lines,
}

fn parse_gpu(name: &str) -> Result<GpuProfile, String> {
    name.parse().map_err(|error: Error| error.message().into())
}

/// An error, with the exit status that it deserves.
struct Failure {
    error: Error,
    status: u8,
    /// The simulator's seed that led to it.
    seed: Option<u64>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let on_device = matches!(error.kind(), ErrorKind::Finding | ErrorKind::DeviceFault);
        Self { error, status: if on_device { 1 } else { 2 }, seed: None }
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let reporter = Reporter::new(match &cli.command {
        Command::Launch(launch) => Some(&launch.file),
        Command::Run(run) => Some(&run.program),
        _ => None,
    });
    let Failure { error, status, seed } = match dispatch(cli, reporter.clone()) {
        Ok(status) => return ExitCode::from(status),
        Err(failure) => failure,
    };
    if let Some(finding) = error.find_cause::<Finding>() {
        reporter.report(finding);
    } else {
        // Not `Display`, which adds the line of this program that made the call.
        say(&format!("error: {}", error.message().trim_end()));
        for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
            say(&format!("caused by: {cause}"));
        }
    }
    if let Some(seed) = seed {
        say(&format!("to replay it, pass --seed {seed}"));
    }
    ExitCode::from(status)
}

fn dispatch(Cli { command, options }: Cli, reporter: Reporter) -> Result<u8, Failure> {
    let is_check = matches!(command, Command::Check(_));
    let runs = is_check || matches!(command, Command::Launch(_) | Command::Run(_));
    if !runs && (options.trace.is_some() || options.seeds.get() > 1) {
        return Err(Error::invalid("--seeds and --trace are for `check`, `launch` and `run`").into());
    }
    let has_rules = !(options.allow.is_empty() && options.deny.is_empty());
    if !runs && has_rules {
        return Err(Error::invalid("--allow and --deny are for `check`, `launch` and `run`").into());
    }
    if !runs && options.lines.are_wanted() {
        return Err(Error::invalid("--coverage and --counts are for `check`, `launch` and `run`").into());
    }
    let mut config = Config::from_env()?;
    config.simulator.profile = options.gpu.unwrap_or(config.simulator.profile);
    if options.lines.are_wanted() {
        config.simulator.line_counts = Some(Default::default());
    }
    for rule in &options.allow {
        config.simulator.levels.allow(rule).map_err(|error| error.context("--allow"))?;
    }
    for rule in &options.deny {
        config.simulator.levels.deny(rule).map_err(|error| error.context("--deny"))?;
    }
    config.simulator.on_warning(move |warning| reporter.report(warning));
    // Elements that a kernel leaves alone must not differ between seeds.
    config.simulator.unwritten_byte = Some(0);
    config.platform = options.backend.or(config.platform);
    config.simulator.seed = options.seed.unwrap_or(config.simulator.seed);
    // The other commands run nothing, and must leave an earlier trace alone.
    config.trace = options.trace.clone().or(config.trace).filter(|_| runs);
    if has_rules && !is_check && config.chosen_platform() != Platform::Sim {
        say("warning: only the simulator makes findings for --allow and --deny; pass --backend sim");
    }
    if options.lines.are_wanted() && !is_check && config.chosen_platform() != Platform::Sim {
        return Err(Error::invalid(
            "only the simulator counts for --coverage and --counts; pass --backend sim",
        )
        .into());
    }
    match command {
        Command::Check(check) => return Ok(check.run(&options, config)?),
        Command::Compile(compile) => compile.run()?,
        Command::Devices(devices) => print(&devices.describe(&config)?)?,
        Command::Inspect(inspect) => print(&inspect.describe(&config)?)?,
        Command::Launch(launch) => launch.job(&config)?.run(config, &options)?,
        Command::Run(run) => run.job()?.run(config, &options)?,
    }
    Ok(0)
}

/// Writes a result. A reader that stops early, such as `head`, is no failure.
fn print(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::invalid(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Writes a line of diagnostics. There is nowhere to report a failure to do so.
fn say(text: &str) {
    // It may quote a file, which must not steer the terminal.
    let text = text.replace(|it: char| it.is_control() && !"\t\n".contains(it), "\u{fffd}");
    _ = writeln!(io::stderr(), "{text}");
}

/// Reads a file of at most `most` bytes and gives it to `parse`, naming the file in any error.
fn parse_file<T>(path: &Path, most: usize, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let read = || {
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        let too_long = || io::Error::other(format!("it is over the limit of {most} bytes"));
        let size = usize::try_from(file.metadata()?.len()).ok().filter(|&size| size <= most);
        bytes.try_reserve_exact(size.ok_or_else(too_long)?)?;
        if file.take(most as u64 + 1).read_to_end(&mut bytes)? > most {
            return Err(too_long());
        }
        Ok(bytes)
    };
    let bytes = read().map_err(|error| Error::invalid(format!("cannot read {}: {error}", path.display())))?;
    parse(&bytes).map_err(|error| error.context(path.display()))
}
