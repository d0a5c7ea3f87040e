//! Prompts and files that cannot be used, and variants that can.

use std::fs;

use anyhow::Result;
use greenroom_gpt2::{Checkpoint, Decoding, Model};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::{SMALLEST, generate, simulator, steps};

#[track_caller]
fn refused<T>(result: Result<T>, causes: &[&str]) {
    let message = format!("{:#}", result.err().expect("it was accepted"));
    assert!(causes.iter().all(|cause| message.contains(cause)), "{message}");
}

#[test]
fn bad_prompts_and_settings_are_refused() -> Result<()> {
    let (model, greedy) =
        (Model::load(&simulator(|_| {})?, &Checkpoint::random(SMALLEST, 0)?)?, Decoding::default());
    refused(generate(&model, &[], greedy), &["empty"]);
    refused(generate(&model, &[0; 13], greedy), &["too long", "13", "12"]);
    refused(generate(&model, &[3, 50], greedy), &["token 50"]);
    refused(generate(&model, &[3], Decoding { burst: 0, ..greedy }), &["burst"]);
    for temperature in [-1.0, f32::NAN, f32::INFINITY] {
        refused(generate(&model, &[3], Decoding { temperature, ..greedy }), &["temperature"]);
    }
    assert_eq!(generate(&model, &[49; 12], greedy)?.len(), 1);
    Ok(())
}

#[test]
fn missing_and_damaged_files_are_named_with_the_cause() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [config, weights] = [Checkpoint::CONFIG, Checkpoint::WEIGHTS].map(|name| folder.path().join(name));
    let read = || Checkpoint::read(folder.path());
    refused(read(), &["config.json", "os error 2"]);
    Checkpoint::random(SMALLEST, 0)?.write(folder.path())?;
    let (text, bytes) = (fs::read_to_string(&config)?, fs::read(&weights)?);

    for (old, new, cause) in [
        ("\"n_layer\": 1", "\"n_layer\": 2", "h.1.ln_1.bias is missing"),
        ("\"n_layer\": 1", "\"n_layer\": 9999999999", "1 to 256 layers"),
        ("\"vocab_size\": 50", "\"vocab_size\": 51", "wte.weight is [50, 64]"),
        ("\"n_embd\": 64", "\"n_embd\": 32", "64 wide"),
        ("\"gpt2\"", "\"llama\"", "llama"),
        ("{", "{\"activation_function\": \"relu\",", "relu"),
        ("}", "", "not JSON"),
    ] {
        fs::write(&config, text.replace(old, new))?;
        refused(read(), &[cause]);
    }
    fs::write(&config, text)?;
    for length in [0, 5, 100, bytes.len() / 2, bytes.len() - 1] {
        fs::write(&weights, &bytes[..length])?;
        refused(read(), &["model.safetensors", "truncated"]);
    }
    fs::write(&weights, [&bytes[..bytes.len() - 2], &[0xff, 0xff]].concat())?;
    refused(Model::load(&simulator(|_| {})?, &read()?), &["NaN"]);
    fs::remove_file(&weights)?;
    refused(read(), &["model.safetensors", "os error 2"]);
    Ok(())
}

#[test]
fn wider_types_and_prefixed_names_give_the_same_logits() -> Result<()> {
    let (folder, original, client) =
        (tempfile::tempdir()?, Checkpoint::random(SMALLEST, 0)?, simulator(|_| {})?);
    original.write(folder.path())?;
    let path = folder.path().join(Checkpoint::WEIGHTS);
    let mut widened = Vec::new();
    for (name, tensor) in SafeTensors::deserialize(&fs::read(&path)?)?.tensors() {
        let bytes: Vec<_> = original.values(&name)?.into_iter().flat_map(f32::to_le_bytes).collect();
        widened.push((format!("transformer.{name}"), tensor.shape().to_vec(), bytes));
    }
    let views = widened
        .iter()
        .map(|(name, dims, bytes)| Ok((name, TensorView::new(Dtype::F32, dims.clone(), bytes)?)));
    safetensors::serialize_to_file(views.collect::<Result<Vec<_>>>()?, None, &path)?;
    let run = |checkpoint| steps(&Model::load(&client, checkpoint)?, &[1], 2);
    assert_eq!(run(&Checkpoint::read(folder.path())?)?, run(&original)?);
    Ok(())
}
