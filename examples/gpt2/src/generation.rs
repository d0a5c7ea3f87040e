//! A model on a device, and the tokens that it generates.

use std::collections::VecDeque;

use anyhow::{Context, Result, ensure};
use greenroom::{Arg, Buffer, Client, Device, Executable};

use crate::{Checkpoint, Config, program, weights};

/// Stands for a token that is not known yet, and for no stop token.
const NONE: u32 = u32::MAX;

/// How tokens are chosen.
#[derive(Clone, Copy, Debug)]
pub struct Decoding {
    /// The most tokens to generate. There are fewer if the model's positions run out.
    pub max_tokens: usize,
    /// At 0 the likeliest token is taken. Above, one is drawn from the softmax of the logits over this.
    pub temperature: f32,
    /// Decides the draws.
    pub seed: u64,
    /// A token that ends the text, and is not given out.
    pub stop_token: Option<u32>,
    /// How many tokens the device generates before the host sees them.
    pub burst: usize,
}

impl Default for Decoding {
    fn default() -> Self {
        Self { max_tokens: 64, temperature: 0.0, seed: 0, stop_token: None, burst: 16 }
    }
}

impl Decoding {
    /// Refuses settings that make no sense.
    pub fn check(&self) -> Result<()> {
        let temperature = self.temperature;
        ensure!(
            (0.0..=1e6).contains(&temperature),
            "the temperature is from 0 to a million, not {temperature}"
        );
        ensure!(self.burst > 0, "a burst has at least one token");
        Ok(())
    }
}

/// A model on a client's first device.
#[derive(Debug)]
pub struct Model {
    config: Config,
    device: Device,
    executable: Executable,
    weights: Vec<Buffer>,
}

impl Model {
    /// Loads the program and starts the upload of the weights.
    pub fn load(client: &Client, checkpoint: &Checkpoint) -> Result<Self> {
        let (config, device) = (*checkpoint.config(), client.device(0)?);
        let executable = client.load(program::build(&config, device.description())?)?;
        Ok(Self { weights: weights::upload(&device, checkpoint)?, config, device, executable })
    }

    /// The loaded program.
    pub fn executable(&self) -> &Executable {
        &self.executable
    }

    /// Continues a prompt. Nothing runs until a token is asked for.
    pub fn generate(&self, prompt: &[u32], decoding: Decoding) -> Result<Generation<'_>> {
        let positions = self.config.positions;
        self.config.check_prompt(prompt)?;
        decoding.check()?;

        let [tokens, position, cache] = program::state_shapes(&self.config)?;
        let (mut known, memory) = (prompt.to_vec(), self.device.memory());
        known.resize(positions + 1, NONE);
        let state = [
            memory.upload_as(&tokens).take(known)?,
            memory.upload_as(&position).copy(&[0i32])?,
            memory.allocate(&cache)?,
        ];
        Ok(Generation {
            model: self,
            decoding,
            state: Some(state),
            logits: None,
            read: 0,
            length: prompt.len(),
            end: prompt.len().saturating_add(decoding.max_tokens).min(positions + 1),
            pending: VecDeque::new(),
        })
    }
}

/// The tokens after a prompt, as they arrive. It ends after an error.
#[derive(Debug)]
pub struct Generation<'a> {
    model: &'a Model,
    decoding: Decoding,
    /// Until the text has stopped or failed.
    state: Option<[Buffer; 3]>,
    logits: Option<Buffer>,
    /// How many tokens the model has read, how many there are, and how many there may be.
    read: usize,
    length: usize,
    end: usize,
    pending: VecDeque<u32>,
}

impl Generation<'_> {
    /// The logits that the last token of the latest burst was chosen from.
    pub fn logits(&self) -> Result<Vec<f32>> {
        Ok(self.logits.as_ref().context("no token has been generated")?.to_vec().wait()?)
    }

    fn run_burst(&mut self, state: [Buffer; 3]) -> Result<()> {
        let Decoding { temperature, seed, stop_token, burst, .. } = self.decoding;
        let (given, end) = (self.length - 1 - self.read, self.length.saturating_add(burst).min(self.end));
        let stop = stop_token.unwrap_or(NONE);
        let numbers: [Arg; 5] =
            [(given as i32).into(), (end as i32 - 1).into(), stop.into(), temperature.into(), seed.into()];
        let donated = state.iter().map(Buffer::donate);
        let args: Vec<Arg> = donated.chain(numbers).chain(self.model.weights.iter().map(Arg::from)).collect();
        let [tokens, position, cache, logits] = self.model.executable.execute(args)?;

        let all: Vec<u32> = tokens.to_vec().wait()?;
        self.pending.extend(all[self.length..end].iter().take_while(|&&token| token != stop));
        let has_stopped = self.length + self.pending.len() < end;
        self.state = (!has_stopped).then_some([tokens, position, cache]);
        (self.read, self.length, self.logits) = (end - 1, end, Some(logits));
        Ok(())
    }
}

impl Iterator for Generation<'_> {
    type Item = Result<u32>;

    fn next(&mut self) -> Option<Result<u32>> {
        if self.pending.is_empty() && self.length < self.end {
            let state = self.state.take()?;
            if let Err(error) = self.run_burst(state) {
                return Some(Err(error));
            }
        }
        self.pending.pop_front().map(Ok)
    }
}
