//! Trains the `train` example's model on several ranks, and survives the loss of one.
//!
//! ```text
//! cargo run --release --example data_parallel                   # a simulated cluster
//! cargo run --release --example data_parallel -- --processes    # real processes, on GPUs
//! ```

#[path = "../train/corpus.rs"]
#[allow(dead_code)]
mod corpus;
mod launch;
#[path = "../train/network.rs"]
#[allow(dead_code)]
mod network;
mod rank;
#[cfg(test)]
mod tests;
#[path = "../train/text.rs"]
mod text;
#[path = "../train/trainer.rs"]
#[allow(dead_code)]
mod trainer;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use greenroom::cluster::{DirectoryStore, MemoryStore};
use greenroom::sim::{Cluster, Explorer, SimOptions};
use greenroom::{Client, Config, Error, ErrorKind, Result};

use crate::corpus::Corpus;
use crate::network::BATCH;
use crate::rank::{Job, Rank};
use crate::trainer::{Trainer, say};

/// Ranks add their gradients in another order than one device does, and training carries that along.
const LOSS_TOLERANCE: f64 = 0.001;

/// Trains a character-level language model on several ranks. With GREENROOM_STORE set, this process
/// is one rank of a job that Slurm, Open MPI or torchrun has started.
#[derive(Parser)]
struct Arguments {
    /// A text of up to 1 GiB in UTF-8, UTF-16 or Latin-1 [default: a short story]
    text_file: Option<PathBuf>,
    /// How many ranks share each batch of 64: a power of two up to that
    #[arg(long, default_value_t = 4)]
    ranks: usize,
    /// How many batches to train on
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    steps: u32,
    /// The step at which the last rank is killed, once. At 0 none is
    #[arg(long, default_value_t = 55)]
    kill_at: u32,
    /// Run each rank as a process on this machine's GPUs, which they may share
    #[arg(long)]
    processes: bool,
    /// Where rank 0 of a real job keeps its checkpoint
    #[arg(long, default_value = "checkpoints")]
    checkpoints: PathBuf,
    /// Also train on one device, and exit with 1 unless every loss matches
    #[arg(long)]
    check: bool,
}

fn main() -> ExitCode {
    let Err(error) = run(&Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::from(if matches!(error.kind(), ErrorKind::InvalidArgument | ErrorKind::Unavailable) {
        2
    } else {
        1
    })
}

fn run(arguments: &Arguments) -> Result<()> {
    let (corpus, config) =
        (Corpus::new(&text::read_or_story(arguments.text_file.as_deref())?), Config::from_env()?);
    let ranks = config.client.cluster.node_count.unwrap_or(arguments.ranks);
    if !(ranks.is_power_of_two() && ranks <= BATCH) {
        return Err(Error::invalid(format!("{ranks} ranks cannot share a batch of {BATCH} evenly")));
    }
    let job =
        Job { corpus: &corpus, steps: arguments.steps, kill_at: arguments.kill_at, say: &|line| say(line) };
    if config.client.cluster.store.is_some() {
        take_part(config, &job, arguments)
    } else if arguments.processes {
        launch::supervise(ranks)
    } else {
        say(format_args!("a simulated cluster of {ranks} host(s), seed {}", config.simulator.seed))?;
        let mut explorer = Explorer::default();
        (explorer.simulator, explorer.shrink_runs) = (SimOptions::seeded(config.simulator.seed), 0);
        explorer.run(1, |client| {
            let losses = simulate(&Cluster::new(ranks, 1), &job)?;
            if arguments.check { say(compare(client, &job, &losses)?) } else { Ok(()) }
        })
    }
}

/// Gives the loss of each step.
fn simulate(cluster: &Cluster, job: &Job<'_>) -> Result<Vec<f32>> {
    let checkpoints = MemoryStore::default();
    let mut results = cluster.run(|node| {
        let die = || node.crash(Some(Duration::from_secs(1)));
        Rank { client: &node.client()?, job, checkpoints: &checkpoints, die: &|| die() }.train()
    })?;
    Ok(results.swap_remove(0).unwrap_or_default())
}

/// This process as one rank.
fn take_part(mut config: Config, job: &Job<'_>, arguments: &Arguments) -> Result<()> {
    launch::hasten(&mut config.client.cluster);
    let (client, checkpoints) =
        (config.build()?, DirectoryStore::new(launch::checkpoints(&arguments.checkpoints))?);
    let losses = Rank { client: &client, job, checkpoints: &checkpoints, die: &|| launch::die() }.train()?;
    if arguments.check && client.node_id() == 0 {
        say(compare(&client, job, &losses)?)?;
    }
    client.shutdown()
}

fn compare(client: &Client, job: &Job<'_>, losses: &[f32]) -> Result<String> {
    let mut gaps = Vec::new();
    Trainer::new(client, job.corpus)?.train(job.steps, |step, loss| {
        gaps.push(losses.get(step as usize - 1).map_or(f64::NAN, |&ours| loss - f64::from(ours)).abs());
        Ok(())
    })?;
    let worst = gaps.into_iter().max_by(f64::total_cmp).unwrap_or(f64::NAN);
    let measured = format!("{} losses differ from one device's by at most {worst:.1e}", job.steps);
    if worst <= LOSS_TOLERANCE {
        Ok(measured)
    } else {
        Err(Error::new(ErrorKind::Internal, format!("check failed: {measured}")))
    }
}
