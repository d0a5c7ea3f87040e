//! One rank's training loop. It is the same code in a simulated cluster and in a real one.

use std::fmt;
use std::time::Duration;

use greenroom::cluster::{Group, Store};
use greenroom::{Buffer, Client, Error, ErrorKind, Executable, Program, Reduction, Result, Shape};

use crate::corpus::Corpus;
use crate::network::{BATCH, CONTEXT, Network};
use crate::trainer::{Trainer, learning_rate, mean};

const STEPS_PER_CHECKPOINT: usize = 10;
const MOST_FAILURES_IN_A_ROW: usize = 8;
const STORE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Job<'a> {
    pub corpus: &'a Corpus,
    pub steps: u32,
    /// The step at which the last rank dies, in its first life, unless it is the only one.
    pub kill_at: u32,
    pub say: &'a (dyn Fn(fmt::Arguments<'_>) -> Result<()> + Sync),
}

pub struct Rank<'a> {
    pub client: &'a Client,
    pub job: &'a Job<'a>,
    /// Only rank 0 uses it.
    pub checkpoints: &'a dyn Store,
    pub die: &'a dyn Fn(),
}

/// The weights and Adam's moments, which every rank has alike, and the loss of each step so far.
struct Checkpoint {
    state: Vec<f32>,
    losses: Vec<f32>,
}

impl Rank<'_> {
    /// Trains to the end, through failures. Rank 0 gives every step's loss.
    pub fn train(&self) -> Result<Vec<f32>> {
        let network = Network::new(self.job.corpus.class_count())?;
        let load = |program: Result<Program>| self.client.load(program?);
        let programs =
            [load(share_program(&network))?, load(self.step_program(&network))?, load(barrier_program())?];
        let topology = self.client.topology();
        let devices = Vec::from_iter((0..topology.node_count()).map(|node| topology.devices_of(node).start));
        let (mut losses, mut furthest, mut failures) = (Vec::new(), 0, 0);
        loop {
            let error = match self
                .client
                .group("train", &devices)
                .and_then(|group| self.resume(&group, &programs, &mut losses))
            {
                Ok(()) => return Ok(losses),
                Err(error) => error,
            };
            failures = if losses.len() > furthest { 1 } else { failures + 1 };
            furthest = furthest.max(losses.len());
            let is_a_peers = matches!(
                error.kind(),
                ErrorKind::Unavailable | ErrorKind::DeadlineExceeded | ErrorKind::Cancelled
            );
            if !is_a_peers || failures == MOST_FAILURES_IN_A_ROW {
                return Err(error);
            }
            self.say(format_args!("after step {}: {}", losses.len(), error.message()))?;
        }
    }

    /// Goes on from rank 0's checkpoint, until the end or the group's failure.
    fn resume(&self, group: &Group, programs: &[Executable; 3], losses: &mut Vec<f32>) -> Result<()> {
        let (Job { corpus, steps, kill_at, .. }, (me, ranks)) =
            (self.job, (self.client.node_id(), group.devices().len()));
        let ([share, step, barrier], mut trainer) = (programs, Trainer::new(self.client, corpus)?);
        let start = self.load(trainer.network.initial_weights(&mut trainer.random))?;
        let (device, count) = (trainer.device.clone(), trainer.network.weight_count());
        let (state, done) =
            (device.upload(&start.state, [3 * count])?, device.upload(&[start.losses.len() as u32], [])?);
        let mut shared = share.call((state.donate(), done.donate())).in_group(group).run()?.outputs;
        let (done, mut state) = (shared[1].to_vec::<u32>().wait()?[0], shared.swap_remove(0));
        *losses = start.losses;
        losses.resize(done as usize, f32::NAN);
        if done > 0 {
            self.say(format_args!("resuming from the checkpoint of step {done}"))?;
        }

        // Every rank draws the batches that one device would, and takes its own rows of each.
        let (batches, rows) = (std::iter::repeat_with(|| corpus.batch(&mut trainer.random)), BATCH / ranks);
        for (number, batch) in (1..=*steps).zip(batches).skip(done as usize) {
            let contexts =
                device.upload(&batch.contexts[me * rows * CONTEXT..][..rows * CONTEXT], [rows, CONTEXT])?;
            let targets = device.upload(&batch.targets[me * rows..][..rows], [rows])?;
            let args = (state.donate(), &contexts, &targets, learning_rate(number, *steps));
            let mut outputs = step.call(args).in_group(group).run()?.outputs;
            if me > 0 && (me + 1, number, self.client.incarnation()) == (ranks, *kill_at, 1) {
                (self.job.say)(format_args!("rank {me} is killed in step {number}"))?;
                (self.die)();
            }
            losses.push((mean(&outputs[1].to_vec::<f32>().wait()?) + batch.loss_within_classes) as f32);
            state = outputs.swap_remove(0);
            if number == 1 || number == *steps || losses.len().is_multiple_of(STEPS_PER_CHECKPOINT) {
                self.say(format_args!("step {number} loss {:.4}", losses[losses.len() - 1]))?;
                self.save(&state, losses)?;
            }
        }
        // A rank that dies late in the last step comes back, and must still find the others.
        barrier.call(()).in_group(group).run()?.done.wait()
    }

    /// `(state, contexts, targets, rate) -> (state, the losses of the whole batch)`
    fn step_program(&self, network: &Network) -> Result<Program> {
        let (ranks, count) = (self.client.topology().node_count(), network.weight_count());
        let (rows, mut p) = (BATCH / ranks, Program::builder("data-parallel step"));
        let whole = p.input(Shape::of::<f32>([3 * count]));
        let (contexts, targets) =
            (p.input(Shape::of::<i32>([rows, CONTEXT])), p.input(Shape::of::<i32>([rows])));
        let (rate, parts) = (
            p.scalar::<f32>(),
            [0, 1, 2].map(|part| p.view(whole, part * count * size_of::<f32>(), Shape::of::<f32>([count]))),
        );
        p.output_must_alias(whole);
        let all_losses = p.new_output(Shape::of::<f32>([BATCH]));
        // SAFETY: the shapes are the network's, and batches come from the corpus that it is made for.
        unsafe {
            let [losses, gradients] =
                network.losses_and_gradients(&mut p, parts[0], (contexts, targets), rows);
            let gradients = network.scaled(&mut p, gradients, 1.0 / ranks as f32);
            p.all_gather(losses, all_losses);
            p.all_reduce(gradients, gradients, Reduction::Sum);
            network.update(&mut p, parts, gradients, rate);
        }
        p.build()
    }

    /// Rank 0's last checkpoint, or else the start.
    fn load(&self, mut state: Vec<f32>) -> Result<Checkpoint> {
        state.resize(3 * state.len(), 0.0);
        let saved =
            if self.client.node_id() == 0 { self.checkpoints.get(&self.key(), STORE_TIMEOUT)? } else { None };
        let Some(bytes) = saved else { return Ok(Checkpoint { state, losses: Vec::new() }) };
        let values = Vec::from_iter(bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)));
        match values.split_at_checked(state.len()) {
            Some((state, losses)) if losses.len() <= self.job.steps as usize => {
                Ok(Checkpoint { state: state.into(), losses: losses.into() })
            }
            _ => Err(Error::invalid("the job's checkpoint is damaged, or is for another text or more steps")),
        }
    }

    fn save(&self, state: &Buffer, losses: &[f32]) -> Result<()> {
        if self.client.node_id() > 0 {
            return Ok(());
        }
        let state = state.to_vec::<f32>().wait()?;
        let bytes = Vec::from_iter(state.iter().chain(losses).flat_map(|value| value.to_le_bytes()));
        self.checkpoints.put(&self.key(), &bytes, STORE_TIMEOUT)
    }

    fn key(&self) -> String {
        self.client.options().cluster.job.clone()
    }

    fn say(&self, line: fmt::Arguments<'_>) -> Result<()> {
        if self.client.node_id() == 0 { (self.job.say)(line) } else { Ok(()) }
    }
}

/// `(state, steps done) -> rank 0's`
fn share_program(network: &Network) -> Result<Program> {
    let mut p = Program::builder("share the checkpoint");
    for shape in [Shape::of::<f32>([3 * network.weight_count()]), Shape::of::<u32>([])] {
        let array = p.input(shape);
        p.broadcast(array, array, 0);
        p.output(array);
    }
    p.build()
}

/// Ends once every rank has begun it.
fn barrier_program() -> Result<Program> {
    let mut p = Program::builder("barrier");
    let id = p.replica_id();
    p.all_reduce(id, id, Reduction::Max);
    p.build()
}
