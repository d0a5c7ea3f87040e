//! Continues a text with GPT-2.

mod source;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use clap::Parser;
use greenroom_gpt2::{Checkpoint, Config, Decoding, Model};
use tokenizers::Tokenizer;

use crate::source::Source;

/// Continues a text with GPT-2, on a GPU if there is a driver and otherwise on the simulator.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The text to continue
    prompt: String,
    /// A name on the Hugging Face Hub, or a folder with config.json, tokenizer.json and model.safetensors
    #[arg(long, default_value = "openai-community/gpt2")]
    model: PathBuf,
    /// The most tokens to generate
    #[arg(long, default_value_t = Decoding::default().max_tokens)]
    tokens: usize,
    /// 0 takes the likeliest token each time; more draws at random, 1 as the model sees fit
    #[arg(long, default_value_t = 0.0, allow_negative_numbers = true)]
    temperature: f32,
    /// Decides the draws
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has seen enough.
        Err(error) if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { tokens: max_tokens, temperature, seed, .. } = *arguments;
    let mut decoding = Decoding { max_tokens, temperature, seed, ..Decoding::default() };
    decoding.check()?;
    // Whatever can be refused is, before the weights are downloaded.
    let source = Source::new(&arguments.model)?;
    let config = Config::read(&source.file(Checkpoint::CONFIG)?)?;
    let tokenizer = read_tokenizer(&source)?;
    let encoding = tokenizer.encode(arguments.prompt.as_str(), false).map_err(|error| anyhow!(error))?;
    let prompt = encoding.get_ids();
    config.check_prompt(prompt)?;
    let client = greenroom::client()?;
    let model = Model::load(&client, &Checkpoint::read_weights(config, &source.file(Checkpoint::WEIGHTS)?)?)?;

    let device = client.device(0)?;
    decoding.stop_token = config.stop_token;
    if device.description().capabilities.checks {
        // The simulator takes about a second for each.
        decoding.burst = 1;
    }
    let (start, mut count, mut text) = (Instant::now(), 0, tokenizer.decode_stream(false));
    show(&arguments.prompt)?;
    for token in model.generate(prompt, decoding)? {
        // A token may end inside a character, which is then held back.
        show(&text.step(token?).map_err(|error| anyhow!(error))?.unwrap_or_default())?;
        count += 1;
    }
    show("\n")?;
    let is_full = count < max_tokens && prompt.len() + count > config.positions;
    let (kind, ending) =
        (&device.description().kind, if is_full { ", up to the model's last position" } else { "" });
    eprintln!("{count} tokens in {:.2?} on {kind}{ending}", start.elapsed());
    Ok(())
}

fn read_tokenizer(source: &Source) -> Result<Tokenizer> {
    let path = source.file("tokenizer.json")?;
    let read = || -> tokenizers::Result<_> {
        let mut tokenizer = Tokenizer::from_file(&path)?;
        // A fine-tuned model's file may ask for either, which would silently change the prompt.
        tokenizer.with_padding(None).with_truncation(None)?;
        Ok(tokenizer)
    };
    read().map_err(|error| anyhow!(error)).with_context(|| format!("cannot read {}", path.display()))
}

fn show(text: &str) -> io::Result<()> {
    let mut out = io::stdout();
    out.write_all(text.as_bytes()).and_then(|()| out.flush())
}
