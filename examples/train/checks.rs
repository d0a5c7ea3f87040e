//! Checks that hold on any backend. Each says what it measured, or fails with that.

use std::sync::Arc;

use greenroom::sim::{SimOptions, Simulator};
use greenroom::{Client, ClientOptions, Error, ErrorKind, Program, Result};
use rand::RngExt;

use crate::corpus::Corpus;
use crate::network::BATCH;
use crate::trainer::{Trainer, batch_inputs, mean};

const NUDGE: f32 = 0.01;
/// A gradient may differ from its estimate by this much of itself, plus the rounding of `f32` losses.
const RELATIVE_ERROR: f64 = 0.01;
const ROUNDING_ERROR: f64 = 2e-5;
const PROBES_PER_TENSOR: usize = 6;
/// With timing, a few more batches may be in flight at once. A leak passes this within 32 steps.
const MEMORY_SLACK: usize = 8 << 10;
/// Backends round `exp`, `log` and `tanh` differently, and training carries that along.
const LOSS_TOLERANCE: f64 = 0.005;

fn verdict(passed: bool, measured: String) -> Result<String> {
    if passed {
        Ok(measured)
    } else {
        Err(Error::new(ErrorKind::Internal, format!("check failed: {measured}")))
    }
}

/// The largest value, or NaN if there is one.
fn worst(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0)
}

/// Compares the steepest gradient of each tensor, and some random ones, with central differences.
pub fn gradients(client: &Client, corpus: &Corpus) -> Result<String> {
    let mut trainer = Trainer::new(client, corpus)?;
    let mut p = Program::builder("gradients");
    let (input, [contexts, targets]) =
        (trainer.network.weights_input(&mut p, "weights"), batch_inputs(&mut p));
    // SAFETY: the shapes are the network's, and the batch comes from the corpus that it is made for.
    let results = unsafe { trainer.network.losses_and_gradients(&mut p, input, (contexts, targets), BATCH) };
    results.into_iter().for_each(|array| p.output(array));
    let program = client.load(p.build()?)?;

    let batch = corpus.batch(&mut trainer.random);
    let [contexts, targets] = trainer.upload(&batch)?;
    let evaluate = |weights: &[f32]| -> Result<(f64, Vec<f32>)> {
        let weights = trainer.device.upload(weights, [weights.len()])?;
        let [losses, gradients] = program.execute((&weights, &contexts, &targets))?;
        Ok((mean(&losses.to_vec::<f32>().wait()?), gradients.to_vec().wait()?))
    };
    let weights = trainer.network.initial_weights(&mut trainer.random);
    let (_, gradients) = evaluate(&weights)?;

    let mut errors = Vec::new();
    for tensor in trainer.network.tensors() {
        let steepest =
            tensor.elements.clone().max_by(|&i, &j| gradients[i].abs().total_cmp(&gradients[j].abs()));
        let others = (1..PROBES_PER_TENSOR).map(|_| trainer.random.random_range(tensor.elements.clone()));
        for index in others.chain(steepest) {
            let loss_at = |nudge| {
                let mut nudged = weights.clone();
                nudged[index] += nudge;
                evaluate(&nudged).map(|(loss, _)| loss)
            };
            let estimate = (loss_at(NUDGE)? - loss_at(-NUDGE)?) / f64::from(2.0 * NUDGE);
            let (name, gradient) = (tensor.name, f64::from(gradients[index]));
            let is_close = (gradient - estimate).abs() <= RELATIVE_ERROR * estimate.abs() + ROUNDING_ERROR;
            verdict(
                is_close,
                format!("weight {index} ({name}) has gradient {gradient:e}, not {estimate:e}"),
            )?;
            errors.push(gradient - estimate);
        }
    }
    Ok(format!("{} gradients are within {:.1e} of finite differences", errors.len(), worst(errors)))
}

/// Checks that the mean loss of the last tenth of the steps is 10% below the unigram entropy.
pub fn loss(client: &Client, corpus: &Corpus, steps: u32) -> Result<String> {
    let (losses, entropy) = (losses(client, corpus, steps)?, corpus.unigram_entropy());
    let last = mean(&losses[losses.len() * 9 / 10..]);
    verdict(
        last <= 0.9 * entropy,
        format!("the loss ends at {last:.4}, and the unigram entropy is {entropy:.4}"),
    )
}

/// Checks that training builds one graph, and that memory is flat after the first tenth of the steps.
pub fn steady(client: &Client, corpus: &Corpus, steps: u32) -> Result<String> {
    let mut trainer = Trainer::new(client, corpus)?;
    let (device, mut warm, mut most) = (trainer.device.clone(), 0, 0);
    let before = device.graph_stats();
    trainer.train(steps, |number, _| {
        let memory = device.memory_stats()?;
        most = most.max(memory.bytes_in_use + memory.bytes_pending_free + memory.bytes_cached);
        if number <= steps.div_ceil(10) {
            warm = most;
        }
        Ok(())
    })?;
    let after = device.graph_stats();
    let (builds, launches) = (after.builds - before.builds, after.launches - before.launches);
    let graphs = format!("{steps} steps: graphs built {builds}, launched {launches}");
    verdict(
        builds == 1 && launches == u64::from(steps) && most <= warm + MEMORY_SLACK,
        format!("{graphs}; device memory {warm} bytes after warm-up, {most} at most"),
    )
}

/// Compares the loss of every step with that of a run on the simulator.
pub fn agreement(client: &Client, corpus: &Corpus, steps: u32) -> Result<String> {
    let reference = Client::new(Arc::new(Simulator::new(SimOptions::seeded(1))?), ClientOptions::default())?;
    let (ours, theirs) = (losses(client, corpus, steps)?, losses(&reference, corpus, steps)?);
    let gap = worst(ours.iter().zip(&theirs).map(|(ours, theirs)| ours - theirs));
    let measured =
        format!("{steps} losses are within {gap:.1e} of the simulator's (tolerance {LOSS_TOLERANCE})");
    verdict(gap <= LOSS_TOLERANCE, measured)
}

/// The loss of every step.
pub fn losses(client: &Client, corpus: &Corpus, steps: u32) -> Result<Vec<f64>> {
    let mut losses = Vec::new();
    Trainer::new(client, corpus)?.train(steps, |_, loss| {
        losses.push(loss);
        Ok(())
    })?;
    Ok(losses)
}
