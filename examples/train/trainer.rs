//! Training and sampling on one device.

use std::fmt::Display;
use std::io::{self, Write};

use greenroom::{Array, Buffer, Builder, Client, Device, Error, ErrorKind, Program, Result, Shape};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::corpus::{self, Batch, Corpus};
use crate::network::{BATCH, CONTEXT, Network, corrected_rate};

/// The learning rate falls in a straight line from this to zero.
const FIRST_RATE: f32 = 0.03;
const TEMPERATURE: f64 = 0.7;

pub struct Trainer<'a> {
    pub client: &'a Client,
    pub device: Device,
    pub corpus: &'a Corpus,
    pub network: Network,
    /// Draws weights, batches and samples. Its seed is fixed, so every backend does the same work.
    pub random: ChaCha8Rng,
}

/// Declares the inputs for a batch's contexts and targets.
pub fn batch_inputs(p: &mut Builder) -> [Array; 2] {
    [("contexts", &[BATCH, CONTEXT][..]), ("targets", &[BATCH])].map(|(name, dims)| {
        let input = p.input(Shape::of::<i32>(dims));
        p.name(input, name);
        input
    })
}

pub fn mean<T: Copy + Into<f64>>(values: &[T]) -> f64 {
    values.iter().map(|&value| value.into()).sum::<f64>() / values.len() as f64
}

/// That of one of so many steps, counted from 1.
pub fn learning_rate(number: u32, steps: u32) -> f32 {
    corrected_rate(FIRST_RATE * (steps - number + 1) as f32 / steps as f32, number)
}

/// Like `println!`, but a closed pipe is an error and no panic.
pub fn say(line: impl Display) -> Result<()> {
    writeln!(io::stdout(), "{line}")
        .map_err(|cause| Error::new(ErrorKind::Cancelled, format!("cannot print: {cause}")))
}

impl<'a> Trainer<'a> {
    pub fn new(client: &'a Client, corpus: &'a Corpus) -> Result<Self> {
        let (device, network) = (client.device(0)?, Network::new(corpus.class_count())?);
        Ok(Self { client, device, corpus, network, random: ChaCha8Rng::seed_from_u64(0) })
    }

    pub fn upload(&self, batch: &Batch) -> Result<[Buffer; 2]> {
        Ok([
            self.device.upload(&batch.contexts, [BATCH, CONTEXT])?,
            self.device.upload(&batch.targets, [BATCH])?,
        ])
    }

    /// `(weights, means, squares, contexts, targets, rate) -> (weights, means, squares, losses)`
    fn step_program(&self) -> Result<Program> {
        let mut p = Program::builder("train step");
        let state = ["weights", "means", "squares"].map(|name| self.network.weights_input(&mut p, name));
        let ([contexts, targets], rate) = (batch_inputs(&mut p), p.scalar::<f32>());
        // SAFETY: the shapes are the network's, and batches come from the corpus that it is made for.
        let losses = unsafe {
            let [losses, gradients] =
                self.network.losses_and_gradients(&mut p, state[0], (contexts, targets), BATCH);
            self.network.update(&mut p, state, gradients, rate);
            losses
        };
        state.into_iter().for_each(|array| p.output_must_alias(array));
        p.output(losses);
        p.build()
    }

    /// Trains from fresh weights, and gives the result. `report` gets each step's number and loss.
    pub fn train(&mut self, steps: u32, mut report: impl FnMut(u32, f64) -> Result<()>) -> Result<Buffer> {
        let step = self.client.load(self.step_program()?)?;
        let initial = self.network.initial_weights(&mut self.random);
        let zeros = vec![0.0; initial.len()];
        let upload = |values: &[f32]| self.device.upload(values, [values.len()]);
        let mut state = [upload(&initial)?, upload(&zeros)?, upload(&zeros)?];

        let mut unreported = None;
        for number in 1..=steps {
            // Nothing below waits for the newest step, so this upload runs beside it.
            let batch = self.corpus.batch(&mut self.random);
            let [contexts, targets] = self.upload(&batch)?;
            let rate = learning_rate(number, steps);
            let [weights, means, squares] = state.each_ref().map(Buffer::donate);
            let [weights, means, squares, losses] =
                step.execute((weights, means, squares, &contexts, &targets, rate))?;
            state = [weights, means, squares];

            let download = losses.to_vec::<f32>();
            let loss = move || download.wait().map(|losses| mean(&losses) + batch.loss_within_classes);
            if let Some(previous) = unreported.replace(loss) {
                report(number - 1, previous()?)?;
            }
        }
        if let Some(last) = unreported {
            report(steps, last()?)?;
        }
        let [weights, ..] = state;
        Ok(weights)
    }

    /// Writes `length` characters, starting where the corpus does.
    pub fn sample(&mut self, weights: &Buffer, length: usize) -> Result<String> {
        let mut p = Program::builder("predict");
        let (input, context) =
            (self.network.weights_input(&mut p, "weights"), p.input(Shape::of::<i32>([CONTEXT])));
        // SAFETY: a context holds classes from the corpus, or drawn from the network's logits.
        let logits = unsafe { self.network.logits(&mut p, input, context, 1) };
        p.output(logits);
        let predict = self.client.load(p.build()?)?;

        let (mut text, mut context) = (String::new(), self.corpus.context(0));
        for _ in 0..length {
            let [logits] = predict.execute((weights, &self.device.upload(&context, [CONTEXT])?))?;
            let logits: Vec<f32> = logits.to_vec().wait()?;
            let odds: Vec<_> = logits.iter().map(|&logit| (f64::from(logit) / TEMPERATURE).exp()).collect();
            let class = corpus::draw(&odds, &mut self.random);
            text.push(self.corpus.character(class, &mut self.random));
            context.rotate_left(1);
            context[CONTEXT - 1] = class as i32;
        }
        Ok(text)
    }
}
