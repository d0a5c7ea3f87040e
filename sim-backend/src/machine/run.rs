//! Running queued work, one command at a time.

use greenroom_model::backend::{Action, Command};
use smallvec::SmallVec;

use super::graph::GraphRun;
use super::queue::{Operation, Queue};
use super::{InStandIn, Machine, Step};
use crate::check::{Unfinished, unfinished};
use crate::execute::{self, Kernels, Operands};
use crate::finding::Checked;
use crate::schedule::MOST_CANDIDATES;

/// The most steps for each signal in one pause of the host, so that it can notice a deadline.
const PAUSE_STEPS: usize = 256;

// Virtual time gives traces a plausible shape. It predicts nothing about a real GPU.
const COMMAND_NANOS: u64 = 1500;
const BYTES_PER_NANO: u64 = 50;
const INSTRUCTIONS_PER_NANO: u64 = 1000;

/// What one step did.
pub(super) struct Stepped {
    ended_at: u64,
    signalled: bool,
}

impl Machine {
    /// Runs up to `steps` commands, signals and waits.
    pub fn run(&mut self, steps: usize) {
        for _ in 0..steps {
            if self.step().is_none() {
                break;
            }
        }
    }

    /// Runs until the host may have something new to see. Gives the time reached, unless idle.
    pub fn run_to_signal(&mut self) -> Option<u64> {
        // The host polls every busy queue between pauses, so among many a pause shows it more than one signal.
        let mut signals_left = 1 + self.busy.len() / MOST_CANDIDATES * MOST_CANDIDATES;
        let (mut last, most_steps) = (self.step()?, PAUSE_STEPS * signals_left);
        for _ in 1..most_steps {
            signals_left -= usize::from(last.signalled);
            match (signals_left > 0).then(|| self.step()).flatten() {
                Some(stepped) => last = stepped,
                None => break,
            }
        }
        Some(last.ended_at)
    }

    /// Runs one step of some queue. A wait follows the work that it is for, so a machine has none to
    /// run only if it is idle or waits for other ranks.
    pub(super) fn step(&mut self) -> Option<Stepped> {
        let first = self.scheduler.first_candidate(self.busy.len());
        let can_run = |queue: &Queue| match queue.pending.front() {
            Some((_, Operation::Wait { lane, tick })) => self.queues[*lane].done >= *tick,
            next => next.is_some() && queue.meeting.is_none_or(|communicator| self.has_met(communicator)),
        };
        let busy = self.busy[first..].iter().chain(&self.busy[..first]).copied();
        let mut lanes: SmallVec<[usize; 8]> =
            busy.filter(|&lane| can_run(&self.queues[lane])).take(MOST_CANDIDATES).collect();
        lanes.sort_unstable();
        let lane = self.scheduler.pick_queue(&lanes)?;
        let (submitted_at, mut operation) = self.queues[lane].pending.pop_front()?;

        let mut start = self.queues[lane].time.max(submitted_at);
        let outcome = match &mut operation {
            Operation::Command(command, step) => self
                .execute(lane, command, &Unfinished::default())
                .map_err(|finding| finding.at([self.running_site(lane, step)])),
            Operation::Graph(run) => self.run_node(lane, run),
            Operation::NewBuffer(region) => self.change_tenant(*region).map(|()| 0),
            Operation::Signal => Ok(0),
            Operation::Wait { lane: other, .. } => {
                start = start.max(self.queues[*other].time);
                Ok(0)
            }
        };
        let nanos = match outcome {
            Ok(nanos) => nanos,
            Err(finding) => {
                self.stop(self.queues[lane].device, finding);
                return Some(Stepped { ended_at: start, signalled: true });
            }
        };
        let stepped = Stepped {
            ended_at: start.saturating_add(nanos),
            signalled: matches!(operation, Operation::Signal),
        };
        let queue = &mut self.queues[lane];
        queue.time = stepped.ended_at;
        if queue.meeting.is_some() || matches!(&operation, Operation::Graph(run) if !run.is_finished()) {
            queue.pending.push_front((submitted_at, operation));
        } else {
            queue.done += 1;
            self.reach_timestamps(lane);
            self.note_pending(lane);
        }
        Some(stepped)
    }

    fn running_site(&self, lane: usize, step: &Step) -> crate::Site {
        step.site(Some(&self.queues[lane].name), "was running")
    }

    fn run_node(&mut self, lane: usize, run: &mut GraphRun) -> Checked<u64> {
        let Some(index) = run.begun.take().or_else(|| run.pick(&mut self.scheduler)) else { return Ok(0) };
        let node = run.graph.nodes[index].clone();
        let mut attempt = || {
            let mut condition = [0; 4];
            if let Action::While { .. } | Action::Branch { .. } = node.command.action {
                let len = node.command.operands[0].region.len;
                self.with_operands(&node.command, |operands| operands.read(0, 0, &mut condition[..len]))?;
            }
            let nanos = self.execute(lane, &node.command, &unfinished(&run.graph, index))?;
            if self.queues[lane].meeting.is_some() {
                run.begun = Some(index);
                return Ok(nanos);
            }
            run.advance(index, u32::from_le_bytes(condition), self.options.loop_budget).map(|()| nanos)
        };
        attempt()
            .map_err(|finding| finding.at([self.running_site(lane, &Step::of_node(run.call.clone(), &node))]))
    }

    /// Runs a command that has passed validation, and gives its virtual duration.
    fn execute(&mut self, lane: usize, command: &Command, unfinished: &Unfinished<'_>) -> Checked<u64> {
        let device = self.queues[lane].device;
        let region = |index: usize| command.operands[index].region;
        match &command.action {
            Action::Launch(launch) => {
                let seed = self.scheduler.kernel_seed();
                let mut kernels = Kernels {
                    code: &mut self.code,
                    memory: &mut self.memory,
                    options: &self.options,
                    unfinished,
                };
                let instructions = kernels.launch(device, launch, &command.operands, seed)?;
                return Ok(COMMAND_NANOS + instructions / INSTRUCTIONS_PER_NANO);
            }
            Action::Copy => self.memory.copy(region(0), region(1), self.options.filler())?,
            Action::Fill { pattern, width } => self.memory.take(&command.operands, |borrowed| {
                let (memory, range) = borrowed.at(region(0));
                memory.fill(range, &pattern.to_le_bytes()[..usize::from(*width)]);
            })?,
            Action::Matmul(id) => {
                let matmul = self.matmuls.get(device, id.0)?.value;
                self.with_operands(command, |operands| execute::multiply(&matmul, operands))?;
            }
            Action::Custom { call, shapes, attributes } => {
                let _inside = InStandIn::enter();
                self.with_operands(command, |operands| {
                    execute::stand_in(call, shapes, attributes, operands)
                })?;
            }
            Action::Collective { communicator, collective } => {
                self.exchange(lane, *communicator, collective, &command.operands)?
            }
            Action::Discard => return self.memory.discard(region(0)).map(|()| 0),
            // The graph steers loops and branches, and anything else has been refused.
            _ => {}
        }
        let bytes = command.operands.iter().map(|operand| operand.region.len).max().unwrap_or(0);
        Ok(COMMAND_NANOS + bytes as u64 / BYTES_PER_NANO)
    }

    fn with_operands(
        &mut self,
        command: &Command,
        body: impl FnOnce(&mut Operands<'_>) -> Checked,
    ) -> Checked {
        Operands::lend(&mut self.memory, &command.operands, self.options.checks, body)
    }
}
