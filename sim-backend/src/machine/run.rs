//! Running queued work, one step of one queue at a time.
//!
//! A step is a whole command, but for a kernel, which may take many.

use greenroom_model::backend::{Action, Command, Operand};

use super::graph_run::GraphRun;
use super::launch::{Running, Stride};
use super::operands::{Operands, stand_in};
use super::queue::{Operation, Pending};
use super::space::Trail;
use super::{InStandIn, Machine, Step};
use crate::check::{Unfinished, Visit, unfinished};
use crate::execute::{self, OperandBytes};
use crate::finding::Checked;
use crate::schedule::MOST_CANDIDATES;
use crate::{Finding, Site};

/// The most steps for each signal in one pause of the host, so that it can notice a deadline.
const PAUSE_STEPS: usize = 256;
/// How many of a graph's kernels run side by side, and how many may be under way while they wait.
const RUNNING_NODES: usize = 4;
pub(super) const WAITING_NODES: usize = 128;

// Virtual time gives traces a plausible shape. It predicts nothing about a real GPU.
const COMMAND_NANOS: u64 = 1500;
const BYTES_PER_NANO: u64 = 50;
const INSTRUCTIONS_PER_NANO: u64 = 1000;

/// The virtual nanoseconds of a command that moves so many bytes.
pub(super) fn duration_of(bytes: usize) -> u64 {
    COMMAND_NANOS + bytes as u64 / BYTES_PER_NANO
}

/// What one step did.
pub(super) struct Stepped {
    ended_at: u64,
    signalled: bool,
}

/// What a queue is to do in a step.
#[derive(Clone, Copy)]
pub(super) enum Turn {
    /// Whatever it can. `is_alone` if no other queue can run, or has a kernel under way.
    Free { is_alone: bool, is_last_resort: bool },
    /// Step its waiting launch of this index.
    Spin(usize, Stride),
}

impl Machine {
    /// Runs up to `steps` steps, inside a submission.
    pub(super) fn run_ahead(&mut self, steps: usize) {
        _ = (0..steps).find(|_| self.step_any(false).is_none());
    }

    /// Runs up to `steps` steps, for a host that polls.
    pub(super) fn run(&mut self, steps: usize) {
        _ = (0..steps).find(|_| self.step().or_else(|| self.spin()).is_none());
    }

    /// Runs all that has been submitted, but for collectives that wait for other ranks.
    pub fn run_to_end(&mut self) {
        self.run(usize::MAX);
        while self.has_waiting_kernel() {
            self.run(usize::MAX);
        }
    }

    /// Runs until the host may have something new to see. Gives the time reached, unless nothing moves.
    pub fn run_to_signal(&mut self) -> Option<u64> {
        // The host polls every busy queue between pauses, so among many a pause shows it more than one signal.
        let mut signals_left = 1 + self.busy.len() / MOST_CANDIDATES * MOST_CANDIDATES;
        let (mut last, most_steps) = (self.step().or_else(|| self.spin())?, PAUSE_STEPS * signals_left);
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
    /// run only if it is idle, or waits for other ranks or for memory to change.
    pub(super) fn step(&mut self) -> Option<Stepped> {
        self.step_any(false).or_else(|| self.step_any(true))
    }

    fn step_any(&mut self, is_last_resort: bool) -> Option<Stepped> {
        let (queue, is_alone) = self.pick_queue(is_last_resort)?;
        Some(self.step_queue(queue, Turn::Free { is_alone, is_last_resort }))
    }

    pub(super) fn step_queue(&mut self, queue_index: usize, turn: Turn) -> Stepped {
        let queue = &mut self.queues[queue_index];
        let mut next = queue.pending.pop_front().expect("a queue that is picked has work");
        let Pending { submitted_at, host_version, operation } = &mut next;
        debug_assert!(queue.done < queue.clock.get(queue_index), "a pending operation has a tick");
        debug_assert!(
            queue.launches.len() <= 1 || matches!(operation, Operation::Graph(_)),
            "only a graph runs several kernels"
        );
        queue.present.begin(queue_index, queue.done + 1, *host_version);
        queue.time = queue.time.max(*submitted_at);
        queue.begun_at.get_or_insert(queue.time);

        let outcome = match operation {
            Operation::Command(command, step) => {
                let outcome = match queue.launches.pop() {
                    Some(launch) => self.resume(launch, None, turn),
                    None => self.execute((queue_index, step), command, None, turn),
                };
                outcome.map_err(|finding| self.place(queue_index, step, finding))
            }
            Operation::Graph(run) => self.step_graph(queue_index, run, turn),
            Operation::Task(run) => {
                self.step_task(run).map_err(|finding| self.place(queue_index, run.trail.by.step(), finding))
            }
            Operation::NewBuffer(region) => self.switch_to_next_buffer(*region).map(|()| Some(0)),
            Operation::Signal => Ok(Some(0)),
            Operation::Wait { queue: other, clock } => {
                queue.present.wait_for(clock);
                debug_assert!(
                    self.queues[*other].done >= clock.get(*other),
                    "a wait ends after what it is for"
                );
                Ok(Some(self.queues[*other].time.saturating_sub(self.queues[queue_index].time)))
            }
        };
        let queue = &mut self.queues[queue_index];
        match outcome {
            Ok(nanos) => queue.time = queue.time.saturating_add(nanos.unwrap_or(0)),
            Err(finding) => {
                let (device, ended_at) = (queue.device, queue.time);
                if self.fail(device, finding) {
                    return Stepped { ended_at, signalled: true };
                }
            }
        }
        let queue = &mut self.queues[queue_index];
        let stepped = Stepped { ended_at: queue.time, signalled: matches!(operation, Operation::Signal) };
        let has_nodes_left = matches!(operation, Operation::Graph(run) if run.has_ready_node());
        if queue.awaited_communicator.is_some()
            || queue.is_blocked
            || !queue.launches.is_empty()
            || has_nodes_left
        {
            queue.pending.push_front(next);
        } else {
            let time = queue.begun_at.take().unwrap_or(queue.time)..queue.time;
            if let Some(spans) = self.outbox.as_mut().and_then(|it| it.spans.as_mut()) {
                spans.extend(operation.step().and_then(|step| step.span(queue.device, queue_index, time)));
            }
            (queue.done, self.ended) = (queue.done + 1, self.ended + 1);
            self.reach_timestamps(queue_index);
        }
        self.note_pending(queue_index);
        stepped
    }

    pub(super) fn running_site(&self, queue: usize, step: &Step) -> Site {
        step.site(Some(&self.queues[queue].name), "was running")
    }

    /// Adds the running step to a finding's sites, unless it names its device. Such a finding has been
    /// judged already, and has all its sites.
    fn place(&self, queue: usize, step: &Step, finding: Box<Finding>) -> Box<Finding> {
        let site = finding.device.is_none().then(|| self.running_site(queue, step));
        finding.at(site)
    }

    /// Applies the levels to a finding after which the running step can go on.
    pub(super) fn survive(&mut self, queue: usize, step: &Step, finding: Option<Box<Finding>>) -> Checked {
        let Some(finding) = finding else { return Ok(()) };
        self.judge(Some(self.queues[queue].device), self.place(queue, step, finding))
    }

    /// Goes on with one of a graph's launches, or begins a node.
    fn step_graph(&mut self, queue: usize, run: &mut GraphRun, mut turn: Turn) -> Checked<Option<u64>> {
        let launch =
            self.pick_launch(queue, run, turn).map(|index| self.queues[queue].launches.remove(index));
        let visit = launch.as_ref().and_then(|it| it.trail.visit).or_else(|| run.pick(&mut self.scheduler));
        let Some(visit) = visit else { return Ok(Some(0)) };
        if let Turn::Free { is_alone, .. } = &mut turn {
            *is_alone &= !run.has_ready_node() && self.queues[queue].launches.is_empty();
        }
        let (node, step) = (run.graph.nodes[visit.node].clone(), run.step(visit.node));
        let attempt = || {
            let mut condition = [0; 4];
            if let Action::While { .. } | Action::Branch { .. } = node.command.action {
                let len = node.command.operands[0].region.len;
                let read = |operands: &mut Operands<'_>| operands.read(0, 0, &mut condition[..len]);
                self.with_operands(queue, &step, &node.command.operands, read)?;
            }
            let nanos = match launch {
                Some(launch) => self.resume(launch, Some(run), turn)?,
                None => self.execute((queue, &step), &node.command, Some((run, visit)), turn)?,
            };
            if self.queues[queue].awaited_communicator.is_some() {
                run.begun = Some(visit);
            } else if nanos.is_some() {
                run.advance(visit.node, u32::from_le_bytes(condition), self.options.loop_budget)?;
            }
            Ok(nanos)
        };
        attempt().map_err(|finding| self.place(queue, &step, finding))
    }

    /// The launch of a graph that goes on now, unless a node is to begin.
    fn pick_launch(&mut self, queue: usize, run: &GraphRun, turn: Turn) -> Option<usize> {
        let launches = &self.queues[queue].launches;
        let is_last_resort = match turn {
            Turn::Spin(index, _) => return Some(index),
            Turn::Free { .. } if run.begun.is_some() || launches.is_empty() => return None,
            Turn::Free { is_last_resort, .. } => is_last_resort,
        };
        let ready =
            Vec::from_iter((0..launches.len()).filter(|&at| self.is_ready(&launches[at], is_last_resort)));
        let may_begin = run.has_ready_node() && ready.len() < RUNNING_NODES && launches.len() < WAITING_NODES;
        ready.get(self.scheduler.pick(ready.len() + usize::from(may_begin))).copied()
    }

    /// Gives a launch a step. Gives its virtual duration if it has ended, and otherwise leaves it with its queue.
    fn resume(&mut self, mut it: Running, graph: Option<&mut GraphRun>, turn: Turn) -> Checked<Option<u64>> {
        let queue = it.trail.by.queue();
        if it.pause.is_waiting() {
            self.queues[queue].time = self.queues[queue].time.max(self.time.now());
        }
        // A spin goes through the launches by index, so each has to keep its place.
        let (index, stride) = match turn {
            Turn::Free { is_alone, .. } => (self.queues[queue].launches.len(), self.stride(&it, is_alone)),
            Turn::Spin(index, stride) => (index, stride),
        };
        match self.step_launch(&mut it, graph, stride) {
            Ok(true) => Ok(Some(COMMAND_NANOS + self.finish_launch(it)? / INSTRUCTIONS_PER_NANO)),
            Ok(false) => {
                self.queues[queue].launches.insert(index, it);
                Ok(None)
            }
            Err(mut finding) => {
                self.abandon_launch(it);
                finding.notes.extend(self.split_active_mask.iter().map(Site::as_a_cause));
                Err(finding)
            }
        }
    }

    /// Begins a command that has passed validation. Gives its virtual duration, unless it is a launch that
    /// has more to do.
    fn execute(
        &mut self,
        (queue, step): (usize, &Step),
        command: &Command,
        graph: Option<(&mut GraphRun, Visit)>,
        turn: Turn,
    ) -> Checked<Option<u64>> {
        let Action::Launch(launch) = &command.action else {
            self.touch_variables((queue, step), &command.operands, graph)?;
            return self.execute_whole(queue, step, command).map(Some);
        };
        let earlier =
            graph.as_ref().map_or_else(Unfinished::default, |(run, it)| unfinished(&run.graph, it.node));
        let trail = Trail::new(queue, step.clone(), graph.as_ref().map(|&(_, visit)| visit));
        match self.start_launch(trail, (launch, &command.operands), &earlier, self.queues[queue].time)? {
            Some(it) => self.resume(it, graph.map(|(run, _)| run), turn),
            None => Ok(Some(COMMAND_NANOS)),
        }
    }

    fn execute_whole(&mut self, queue: usize, step: &Step, command: &Command) -> Checked<u64> {
        let region = |index: usize| command.operands[index].region;
        match &command.action {
            Action::Copy => {
                let finding = self.memory.copy(region(0), region(1), self.options.filler())?;
                self.survive(queue, step, finding)?;
            }
            Action::Fill { pattern, width } => {
                self.memory.fill(region(0), &pattern.to_le_bytes()[..usize::from(*width)])?;
            }
            Action::Matmul(id) => {
                let matmul = self.matmuls.get(self.queues[queue].device, id.0)?.value;
                self.with_operands(queue, step, &command.operands, |operands| {
                    execute::multiply(&matmul, operands)
                })?;
            }
            Action::UnpreparedMatmul(matmul) if matmul.is_empty() => {}
            Action::UnpreparedMatmul(matmul) => {
                self.with_operands(queue, step, &command.operands, |operands| {
                    execute::multiply(matmul, operands)
                })?;
            }
            Action::Custom { call, shapes, attributes } => {
                self.with_operands(queue, step, &command.operands, |operands| {
                    let _inside = InStandIn::enter();
                    stand_in(call, shapes, attributes, operands)
                })?;
            }
            Action::Collective { communicator, collective } => {
                self.exchange((queue, step), *communicator, collective, &command.operands)?
            }
            Action::Discard => return self.memory.discard(region(0)).map(|()| 0),
            // The graph steers loops and branches, and anything else has been refused.
            _ => {}
        }
        let bytes = command.operands.iter().map(|operand| operand.region.len).max().unwrap_or(0);
        Ok(duration_of(bytes))
    }

    /// Runs work that the host's own code does.
    pub(super) fn with_operands(
        &mut self,
        queue: usize,
        step: &Step,
        operands: &[Operand],
        body: impl FnOnce(&mut Operands<'_>) -> Checked,
    ) -> Checked {
        let mut operands = Operands::new(&mut self.memory, operands);
        let outcome = body(&mut operands);
        let uninitialised = operands.uninitialised.filter(|_| self.options.checks.uninitialised);
        self.survive(queue, step, uninitialised).and(outcome)
    }
}
