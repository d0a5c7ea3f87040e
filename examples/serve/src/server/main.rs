//! Serves GPT-2 over HTTP.

mod routes;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use axum::serve::ListenerExt;
use bytesize::ByteSize;
use clap::Parser;
use greenroom_gpt2::Checkpoint;
use greenroom_serve::{Engine, Limits};
use tokenizers::Tokenizer;
use tokio::net::TcpListener;

/// Serves GPT-2 over HTTP, on a GPU if there is a driver and otherwise on the simulator.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// A folder with config.json and model.safetensors, and with tokenizer.json for prompts that are text
    model: PathBuf,
    /// Where to listen. Port 0 takes any free one
    #[arg(long, default_value = "127.0.0.1:8080")]
    address: SocketAddr,
    /// The most device memory to use, such as 512MiB. The cache gets what the model leaves
    #[arg(long)]
    memory: Option<ByteSize>,
    /// The most requests that run at once
    #[arg(long, default_value_t = Limits::default().sequences)]
    sequences: usize,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { model, address, memory, sequences } = Arguments::parse();
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let mut config = greenroom::Config::from_env()?;
    config.client.memory_limit = memory.map(|bytes| bytes.as_u64() as usize).or(config.client.memory_limit);
    let tokenizer = read_tokenizer(&model.join("tokenizer.json"))?;
    let engine = Engine::start(
        &config.build()?,
        &Checkpoint::read(&model)?,
        Limits { sequences, ..Limits::default() },
    )?;

    println!("listening on http://{}", listener.local_addr()?);
    // A token should not wait for the next to fill a packet.
    let listener = listener.tap_io(|connection| _ = connection.set_nodelay(true));
    Ok(axum::serve(listener, routes::router(engine, tokenizer)).await?)
}

fn read_tokenizer(path: &Path) -> Result<Option<Tokenizer>> {
    let read = || -> tokenizers::Result<_> {
        let mut tokenizer = Tokenizer::from_file(path)?;
        // Either would silently change a prompt.
        tokenizer.with_padding(None).with_truncation(None)?;
        Ok(tokenizer)
    };
    path.exists().then(read).transpose().map_err(|error| anyhow!("cannot read {}: {error}", path.display()))
}
