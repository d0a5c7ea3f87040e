//! The real distilgpt2, against what `transformers` gave. Its file says how that was recorded.

use std::process::Command;

use anyhow::{Context, Result, anyhow};
use greenroom_gpt2::{Checkpoint, Decoding, Model};
use serde_json::{Value, from_value};
use tokenizers::Tokenizer;

const MODEL: &str = "distilbert/distilgpt2";

#[test]
#[ignore = "downloads 350 MB"]
fn distilgpt2_agrees_with_transformers() -> Result<()> {
    let expected: Value = serde_json::from_str(include_str!("distilgpt2.json"))?;
    let prompt: String = from_value(expected["prompt"].clone())?;
    let tolerance: f32 = from_value(expected["tolerance"].clone())?;
    // For each step, some tokens with their logits, the best first.
    let steps: Vec<Vec<(u32, f32)>> = from_value(expected["steps"].clone())?;

    let mut command = Command::new(env!("CARGO_BIN_EXE_gpt2"));
    let output = command.args([&prompt, "--model", MODEL, "--tokens", &steps.len().to_string()]).output()?;
    assert_eq!(String::from_utf8_lossy(&output.stdout).trim_end(), expected["text"], "{output:?}");

    let (owner, name) = hf_hub::split_id(MODEL);
    let repository = hf_hub::HFClientSync::new()?.model(owner, name);
    let path = repository.download_file().filename("tokenizer.json").local_files_only(true).send()?;
    let encoding =
        Tokenizer::from_file(&path).and_then(|it| it.encode(prompt, false)).map_err(|it| anyhow!(it))?;
    let client = greenroom::client()?;
    let model = Model::load(&client, &Checkpoint::read(path.parent().context("it is in no folder")?)?)?;
    let mut generation = model.generate(encoding.get_ids(), Decoding { burst: 1, ..Decoding::default() })?;
    for step in steps {
        assert_eq!(generation.next().transpose()?, Some(step[0].0));
        let logits = generation.logits()?;
        for (token, theirs) in step {
            let ours = logits[token as usize];
            assert!((ours - theirs).abs() <= tolerance, "token {token} has the logit {ours}, not {theirs}");
        }
    }
    Ok(())
}
