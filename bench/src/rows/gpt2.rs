//! Greedy decoding with GPT-2 124M, on generated weights that the peers read too.

use std::thread;

use anyhow::{Result, ensure};
use greenroom_gpt2::{Checkpoint, Config, Decoding, Model};

use super::Gpu;
use crate::measure::{Measurement, alone, medians, timed};
use crate::peer::Peer;

const TOKENS: usize = 256;
const PROMPT: [u32; 1] = [464];
const PEERS: [&str; 2] = [include_str!("../../peers/gpt2_jax.py"), include_str!("../../peers/gpt2_torch.py")];

/// The baseline is the faster of JAX and PyTorch. Each first checks our tokens against its own logits.
pub fn gpt2_token(gpu: &Gpu) -> Result<Measurement> {
    let checkpoint = Checkpoint::random(Config::SMALL, 0)?;
    let model = Model::load(&gpu.client, &checkpoint)?;
    let decoding = Decoding { max_tokens: TOKENS, burst: TOKENS, ..Decoding::default() };
    let generate = || model.generate(&PROMPT, decoding)?.collect::<Result<Vec<_>>>();
    let expected = generate()?;
    let mut ours = || {
        let (time, tokens) = timed(generate)?;
        ensure!(tokens.len() == TOKENS && tokens == expected, "the tokens changed between rounds");
        Ok(time)
    };

    let folder = tempfile::tempdir()?;
    checkpoint.write(folder.path())?;
    std::fs::write(folder.path().join("text.json"), format!("{:?}", [&PROMPT[..], &expected].concat()))?;
    let arguments = [folder.path().display()];
    let started = thread::scope(|scope| {
        let starting = PEERS.map(|script| scope.spawn(|| Peer::start(script, &arguments)));
        starting.map(|peer| peer.join().expect("starting a peer does not panic"))
    });
    match started {
        [Ok(mut jax), Ok(mut torch)] => {
            let [ours, first, second] =
                medians(TOKENS, [&mut ours, &mut || jax.round(), &mut || torch.round()])?;
            let note = format!("{} takes {first:.0} µs, and {} {second:.0} µs", jax.name, torch.name);
            Ok(Measurement { ours, baseline: Some(first.min(second)), note })
        }
        [Err(error), _] | [_, Err(error)] => {
            Ok(alone(TOKENS, ours)?.noting(format!("JAX and PyTorch for CUDA are needed: {error}")))
        }
    }
}
