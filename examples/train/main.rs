//! Trains a character-level language model on a text file, on the simulator or on a GPU.
//!
//! ```text
//! cargo run --release --example train [-- TEXT_FILE]
//! ```

mod checks;
mod corpus;
mod network;
#[cfg(test)]
mod tests;
mod text;
mod trainer;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use greenroom::{Client, ErrorKind, Result};

use crate::corpus::Corpus;
use crate::trainer::{Trainer, mean, say};

const STEPS: u32 = 400;
const STEADY_STEPS: u32 = 1000;
/// A printed loss is the mean of up to this many steps.
const STEPS_PER_LINE: u32 = 25;
const SAMPLE_LENGTH: usize = 300;

/// Trains a character-level language model. GREENROOM_BACKEND chooses where.
#[derive(Parser)]
struct Arguments {
    /// A text of up to 1 GiB in UTF-8, UTF-16 or Latin-1 [default: a short story]
    text_file: Option<PathBuf>,
    /// How many batches to train on [default: 400, or 1000 for `--check steady`]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    steps: Option<u32>,
    /// Run these checks instead, or all of them, and exit with 1 if one fails
    #[arg(long, num_args = 0..=1, value_delimiter = ',', default_missing_value = "steady,gradients,loss,agreement")]
    check: Vec<Check>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Check {
    /// The gradients match finite differences
    Gradients,
    /// The loss ends at least 10% below the unigram entropy
    Loss,
    /// One graph is built, and device memory stays flat
    Steady,
    /// Every step's loss matches the simulator's
    Agreement,
}

fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::from(if matches!(error.kind(), ErrorKind::InvalidArgument | ErrorKind::Unavailable) {
        2
    } else {
        1
    })
}

fn run(Arguments { text_file, steps, check }: Arguments) -> Result<()> {
    let corpus = Corpus::new(&text::read_or_story(text_file.as_deref())?);
    let client = greenroom::client()?;
    say(format_args!("backend: {} ({})", client.platform_name(), client.device(0)?.description().kind))?;
    let usual_steps = steps.unwrap_or(STEPS);
    if check.is_empty() {
        train(&client, &corpus, usual_steps)?;
    }
    for check in check {
        say(match check {
            Check::Gradients => checks::gradients(&client, &corpus),
            Check::Loss => checks::loss(&client, &corpus, usual_steps),
            Check::Steady => checks::steady(&client, &corpus, steps.unwrap_or(STEADY_STEPS)),
            Check::Agreement => checks::agreement(&client, &corpus, usual_steps),
        }?)?;
    }
    client.shutdown()
}

fn train(client: &Client, corpus: &Corpus, steps: u32) -> Result<()> {
    let (mut trainer, entropy) = (Trainer::new(client, corpus)?, corpus.unigram_entropy());
    say(format_args!("text: {} characters, unigram entropy {entropy:.4} nats", corpus.character_count()))?;
    say(format_args!("model: {} classes, {} weights", corpus.class_count(), trainer.network.weight_count()))?;

    let mut recent = Vec::new();
    let weights = trainer.train(steps, |step, loss| {
        recent.push(loss);
        if step == 1 || step == steps || step.is_multiple_of(STEPS_PER_LINE) {
            say(format_args!("step {step} loss {:.4}", mean(&std::mem::take(&mut recent))))?;
        }
        Ok(())
    })?;
    let sample = trainer.sample(&weights, SAMPLE_LENGTH)?;
    // The text may hold a terminal's control characters.
    say(format_args!(
        "sample:\n{}",
        sample.replace(|c: char| c.is_control() && !c.is_whitespace(), "\u{fffd}")
    ))
}
