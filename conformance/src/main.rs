//! Runs the conformance suite on any backend.

mod modules;

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, ExitCode};
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::{Args, Parser, Subcommand};
use greenroom::{Config, Platform, Result};
use greenroom_conformance::script::{Marks, Play};
use greenroom_conformance::{Case, Outcome, Target, cases, cluster};

const SKIPPED_STATUS: u8 = 77;

/// Checks that a greenroom backend obeys the behaviour rules.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Subcommands,
}

#[derive(Subcommand)]
enum Subcommands {
    /// Run the cases. Exits with 1 if one fails, and with 2 if the backend is not available.
    Suite(Suite),
    /// Play random scripts against the reference model, under limits and faults that each seed draws.
    Swarm(Swarm),
    /// Compile StableHLO modules, run them and check their results. It needs NVRTC.
    Stablehlo(modules::Modules),
    /// Run small simulated clusters under crashes, partitions and faults that each seed draws.
    Mishaps {
        /// The first seed
        #[arg(long, default_value_t = 0)]
        seed: u64,
        /// How many seeds to run
        #[arg(long, default_value_t = 1000)]
        seeds: u64,
    },
    /// Have one large simulated cluster exchange its topology and all-reduce.
    Cluster {
        /// How many hosts
        #[arg(long, default_value_t = 128)]
        hosts: usize,
        /// The devices on each
        #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u8).range(1..=64))]
        devices: u8,
    },
}

#[derive(Args)]
struct Swarm {
    /// `sim` or `cuda` [default: GREENROOM_BACKEND, or as `greenroom::client` chooses]
    #[arg(long)]
    backend: Option<Platform>,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many seeds to play. With GREENROOM_SEED set, only that one is played
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// Stop after this long, even if seeds are left
    #[arg(long)]
    seconds: Option<u64>,
    /// How many scripts share each client
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: u16,
    /// The calls in each script
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    steps: u32,
    /// Let the operating system schedule the threads on the simulator too, so that seeds do not replay
    #[arg(long)]
    unscheduled: bool,
    /// Count the runtime's rare paths, and fail if one is never reached
    #[arg(long)]
    marks: bool,
    /// Print a summary of each seed's run
    #[arg(long)]
    verbose: bool,
}

#[derive(Args)]
struct Suite {
    /// Run only the cases whose name contains this, such as `x7_`
    filter: Option<String>,
    /// `sim` or `cuda` [default: GREENROOM_BACKEND, or as `greenroom::client` chooses]
    #[arg(long)]
    backend: Option<Platform>,
    /// Print the names of the cases, and run nothing
    #[arg(long)]
    list: bool,
    /// The first seed [default: GREENROOM_SEED, or 0]
    #[arg(long)]
    seed: Option<u64>,
    /// How many seeds to run each case under [default: 8 on the simulator, and 1 on a GPU or with a given seed]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: Option<u64>,
    /// Run the one case that the filter names in this process, and report by the exit status
    #[arg(long, hide = true)]
    child: bool,
}

fn main() -> ExitCode {
    let status = match Cli::parse().command {
        Subcommands::Suite(suite) => suite.run(),
        Subcommands::Swarm(swarm) => swarm.run(),
        Subcommands::Stablehlo(modules) => modules.run(),
        Subcommands::Mishaps { seed, seeds } => Ok(mishaps(seed, seeds)),
        Subcommands::Cluster { hosts, devices } => cluster::all_reduce(hosts, devices.into()).map(|()| {
            say("1 passed, 0 failed");
            ExitCode::SUCCESS
        }),
    };
    status.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

/// Not `println!`, which panics when the reader of a pipe has gone.
fn say(line: &str) {
    _ = writeln!(std::io::stdout(), "{line}");
}

fn conclude(passed: usize, failed: usize, skipped: usize) -> ExitCode {
    let skipped = if skipped > 0 { format!(", {skipped} skipped") } else { String::new() };
    say(&format!("{passed} passed, {failed} failed{skipped}"));
    ExitCode::from(u8::from(failed > 0))
}

impl Suite {
    fn run(&self) -> Result<ExitCode> {
        let filter = self.filter.as_deref().unwrap_or_default().to_ascii_lowercase();
        let chosen =
            |case: &Case| if self.child { case.name() == filter } else { case.name().contains(&filter) };
        let chosen: Vec<_> = cases().into_iter().filter(chosen).collect();
        if chosen.is_empty() {
            return Err(greenroom::Error::invalid(format!("no case's name contains {filter:?}")));
        }
        if self.list {
            chosen.iter().for_each(|case| say(case.name()));
            return Ok(ExitCode::SUCCESS);
        }

        let config = Config::from_env()?;
        let platform = self.backend.unwrap_or_else(|| config.chosen_platform());
        let target = Arc::new(Target::of(platform));
        // Held to the end, so that a driver does not start up again for every case.
        let instance = target.start(0)?;
        let device = instance.backend.devices().remove(0);
        device.destroy_queue(device.create_queue("warm-up", 0)?);

        let replaying = self.seed.is_some() || std::env::var_os("GREENROOM_SEED").is_some();
        let count = self.seeds.unwrap_or(if platform == Platform::Sim && !replaying { 8 } else { 1 });
        let first = self.seed.unwrap_or(config.sim.seed);
        let run = |case: &Case| case.run(&target, (0..count).map(|index| first.wrapping_add(index)));
        if self.child {
            return Ok(report_to_parent(run(&chosen[0])));
        }

        say(&format!("{platform}: {}, {count} seed(s) from {first}", device.description().kind));
        let (mut passed, mut failed, mut skipped) = (0, 0, 0);
        for case in &chosen {
            let outcome =
                if case.is_isolated() { run_in_child(case, platform, first, count) } else { run(case) };
            let (tally, verdict) = match outcome {
                Outcome::Passed => (&mut passed, "ok".into()),
                Outcome::Skipped(missing) => (&mut skipped, format!("skipped: no {missing}")),
                Outcome::Failed(reason) => {
                    (&mut failed, format!("FAILED\n    {}", reason.replace('\n', "\n    ")))
                }
            };
            *tally += 1;
            say(&format!("{} ... {verdict}", case.name()));
        }
        Ok(conclude(passed, failed, skipped))
    }
}

impl Swarm {
    fn run(&self) -> Result<ExitCode> {
        let config = Config::from_env()?;
        let platform = self.backend.unwrap_or_else(|| config.chosen_platform());
        let target = (platform != Platform::Sim || self.unscheduled).then(|| Target::of(platform));
        let replaying = std::env::var_os("GREENROOM_SEED").is_some_and(|seed| !seed.is_empty());
        let (first, count) = if replaying { (config.sim.seed, 1) } else { (self.seed, self.seeds) };

        let marks = self.marks.then(Marks::install).transpose()?;
        let (started, limit) = (Instant::now(), self.seconds.map_or(Duration::MAX, Duration::from_secs));
        let (mut passed, mut failed) = (0, 0);
        for seed in
            (0..count).map(|index| first.wrapping_add(index)).take_while(|_| started.elapsed() < limit)
        {
            let play = Play::drawn(seed, self.threads.into(), self.steps as usize);
            let instance = target.as_ref().map(|target| target.start(seed)).transpose()?;
            let run = || instance.map_or_else(|| play.scheduled(seed), |instance| play.on(instance));
            match catch_unwind(AssertUnwindSafe(run)) {
                Ok(Ok(summary)) => {
                    passed += 1;
                    if self.verbose {
                        say(&format!("seed {seed}: {summary:?}"));
                    }
                }
                outcome => {
                    failed += 1;
                    let error = outcome.ok().and_then(Result::err).map(|error| format!(": {error:?}"));
                    say(&format!("seed {seed} FAILED{}", error.unwrap_or_default()));
                }
            }
        }
        let counts = marks.map(|marks| marks.counts()).unwrap_or_default();
        counts.iter().for_each(|(path, count)| say(&format!("{count:>10} {path}")));
        say(&format!("{passed} passed, {failed} failed"));
        Ok(ExitCode::from(u8::from(failed > 0 || counts.iter().any(|&(_, count)| count == 0))))
    }
}

fn mishaps(first: u64, count: u64) -> ExitCode {
    let (mut failed, mut restarts, mut failures) = (0, 0, 0);
    for seed in (0..count).map(|index| first.wrapping_add(index)) {
        match cluster::under_mishaps(seed) {
            Ok(ordeal) => (restarts, failures) = (restarts + ordeal.restarts, failures + ordeal.failures),
            Err(error) => {
                failed += 1;
                say(&format!("seed {seed} FAILED: {error:?}"));
            }
        }
    }
    say(&format!("hosts restarted {restarts} times, and tried again {failures} times"));
    say(&format!("{} passed, {failed} failed", count - failed));
    ExitCode::from(u8::from(failed > 0))
}

fn report_to_parent(outcome: Outcome) -> ExitCode {
    let (status, text) = match outcome {
        Outcome::Passed => (0, String::new()),
        Outcome::Failed(reason) => (1, reason),
        Outcome::Skipped(missing) => (SKIPPED_STATUS, missing),
    };
    say(&text);
    ExitCode::from(status)
}

fn run_in_child(case: &Case, platform: Platform, seed: u64, count: u64) -> Outcome {
    let options = [format!("--backend={platform}"), format!("--seed={seed}"), format!("--seeds={count}")];
    let run = |program| Command::new(program).args(["suite", "--child", case.name()]).args(options).output();
    let output = match std::env::current_exe().and_then(run) {
        Ok(output) => output,
        Err(error) => return Outcome::Failed(format!("cannot start a process: {error}")),
    };
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).trim().to_owned());
    match output.status.code() {
        Some(0) => Outcome::Passed,
        Some(code) if code == i32::from(SKIPPED_STATUS) => Outcome::Skipped(stdout),
        _ => Outcome::Failed(format!("{}\n{stdout}\n{stderr}", output.status)),
    }
}
