//! Prints greedy tokens with their logits, for `compare.py`.

use std::io::{Write, stdin, stdout};
use std::path::Path;

use anyhow::{Result, bail};
use greenroom_gpt2::{Checkpoint, Config, Decoding, Model};
use serde_json::json;

const USAGE: &str = "usage: gpt2-logits FOLDER STEPS   continues each JSON list of tokens on standard input
       gpt2-logits --create FOLDER  writes generated weights of the size of GPT-2 124M";

fn main() -> Result<()> {
    match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [flag, folder] if flag == "--create" => Checkpoint::random(Config::SMALL, 0)?.write(folder.as_ref()),
        [folder, steps] if let Ok(steps) = steps.to_string_lossy().parse() => print(folder.as_ref(), steps),
        _ => bail!(USAGE),
    }
}

fn print(folder: &Path, max_tokens: usize) -> Result<()> {
    let client = greenroom::client()?;
    let model = Model::load(&client, &Checkpoint::read(folder)?)?;
    for line in stdin().lines() {
        let prompt: Vec<u32> = serde_json::from_str(&line?)?;
        let mut generation =
            model.generate(&prompt, Decoding { max_tokens, burst: 1, ..Decoding::default() })?;
        let (mut tokens, mut logits) = (Vec::new(), Vec::new());
        while let Some(token) = generation.next() {
            tokens.push(token?);
            logits.push(generation.logits()?);
        }
        writeln!(stdout(), "{}", json!({ "tokens": tokens, "logits": logits }))?;
    }
    Ok(())
}
