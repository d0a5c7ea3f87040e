//! Queues, their signals and waits, and what the host learns from them.

use std::collections::VecDeque;
use std::time::Duration;

use greenroom_model::backend::{Command, CommunicatorId, QueueId, Region, TimestampId};
use greenroom_model::{Error, ErrorKind, Result};

use super::graph_run::GraphRun;
use super::launch::Running;
use super::raw::TaskRun;
use super::{Machine, Step};
use crate::check::{Present, QueueClock};
use crate::finding::Checked;
use crate::{Finding, FindingKind};

/// A queue's id has its index in this many low bits. Above those is its generation, which tells it from
/// earlier queues that had the index.
const INDEX_BITS: u32 = 12;
pub(super) const MOST_QUEUES: usize = 1 << INDEX_BITS;
/// Past this many operations, adding one runs others first, as a driver's full queue blocks.
const QUEUE_DEPTH: usize = 1024;
/// The host's virtual nanoseconds for adding an operation.
const SUBMIT_TIME: u64 = 500;

pub(super) enum Operation {
    Command(Command, Step),
    Graph(Box<GraphRun>),
    Task(Box<TaskRun>),
    /// Gives a region's allocation to the next buffer that uses it.
    NewBuffer(Region),
    Signal,
    /// Holds the queue until another has reached its tick in `clock`.
    Wait {
        queue: usize,
        clock: QueueClock,
    },
}

impl Operation {
    pub fn step(&self) -> Option<&Step> {
        match self {
            Self::Command(_, step) => Some(step),
            Self::Task(run) => Some(run.trail.by.step()),
            _ => None,
        }
    }
}

pub(super) struct Pending {
    pub submitted_at: u64,
    /// The version of the host's clock at submission.
    pub host_version: u64,
    pub operation: Operation,
}

/// A queue, live or destroyed. A new queue reuses a destroyed one's index and continues its ticks, so that
/// vector clocks stay short.
#[derive(Default)]
pub(super) struct Queue {
    pub name: String,
    pub device: usize,
    /// What is ordered before the queue's next operation, besides what the host knows.
    pub clock: QueueClock,
    /// Unfinished operations. Only the first can have begun.
    pub pending: VecDeque<Pending>,
    /// What is ordered before the first pending operation.
    pub present: Present,
    /// Its kernels that are under way. Only a graph has more than one.
    pub launches: Vec<Running>,
    /// The communicator whose other ranks it is waiting for.
    pub awaited_communicator: Option<CommunicatorId>,
    /// Whether the first pending operation is a blocked task, which is not to be tried again yet.
    pub is_blocked: bool,
    /// When the first pending operation began.
    pub begun_at: Option<u64>,
    /// The tick of the last finished operation.
    pub done: u64,
    /// When the last step ended.
    pub time: u64,
    /// Requested timestamps, by the tick that they follow. They are no operations, so that tracing
    /// leaves the schedule as it is.
    pub timestamps: VecDeque<Timestamp>,
    /// Its position in [`Machine::busy`].
    busy_at: Option<usize>,
    id: Option<QueueId>,
    generation: u64,
    /// The signals that the host has not seen pass.
    signals: VecDeque<(u64, QueueClock)>,
    /// The highest signal that the host has seen pass.
    seen: u64,
}

pub(super) struct Timestamp {
    pub id: u64,
    pub tick: u64,
    pub requested_at: u64,
}

impl Queue {
    pub fn is_live(&self) -> bool {
        self.id.is_some()
    }

    pub fn abandon(&mut self, queue: usize) {
        self.pending.clear();
        self.launches.clear();
        (self.awaited_communicator, self.is_blocked, self.begun_at) = (None, false, None);
        self.timestamps.clear();
        self.done = self.clock.get(queue);
    }

    fn last_signal(&self) -> u64 {
        self.signals.back().map_or(self.seen, |(value, _)| *value)
    }
}

impl Machine {
    pub fn create_queue(&mut self, device: usize, name: &str) -> Result<QueueId> {
        let queue_index = self.vacant.pop_first().unwrap_or(self.queues.len());
        if queue_index == MOST_QUEUES {
            return Err(Error::new(
                ErrorKind::ResourceExhausted,
                format!("a simulator has at most {queue_index} queues"),
            ));
        }
        if queue_index == self.queues.len() {
            self.queues.push(Queue::default());
            self.starts.push(None);
        }
        self.queues[queue_index].abandon(queue_index);
        self.note_pending(queue_index);
        let queue = &mut self.queues[queue_index];
        let generation = queue.generation + 1;
        let id = QueueId(generation << INDEX_BITS | queue_index as u64);
        // Its ticks go on from those of the last queue here, but it has waited for nothing.
        let (mut clock, done) = (QueueClock::default(), queue.done);
        clock.raise(queue_index, queue.clock.get(queue_index));
        *queue =
            Queue { name: name.into(), device, clock, done, id: Some(id), generation, ..Queue::default() };
        Ok(id)
    }

    pub fn destroy_queue(&mut self, device: usize, id: QueueId) -> Checked {
        let queue_index = self.queue_index(device, id)?;
        let queue = &mut self.queues[queue_index];
        queue.id = None;
        self.vacant.insert(queue_index);
        if self.host_clock.get(queue_index) < queue.clock.get(queue_index) {
            let message = format!("queue {:?} is destroyed while its work may be running", queue.name);
            return Err(Finding::new(FindingKind::FreeWhileInUse, message));
        }
        Ok(())
    }

    pub fn queue_index(&self, device: usize, id: QueueId) -> Checked<usize> {
        let queue_index = (id.0 % (1 << INDEX_BITS)) as usize;
        match self.queues.get(queue_index) {
            Some(queue) if queue.id == Some(id) && queue.device == device => Ok(queue_index),
            Some(queue) if queue.id != Some(id) && (1..=queue.generation).contains(&(id.0 >> INDEX_BITS)) => {
                Err(Finding::new(FindingKind::UseAfterFree, "a queue is used after it was destroyed"))
            }
            _ => {
                Err(Finding::new(FindingKind::InvalidOperation, format!("device {device} has no such queue")))
            }
        }
    }

    /// Gives the queue's next operation its tick.
    pub(super) fn begin(&mut self, queue: usize) {
        let clock = &mut self.queues[queue].clock;
        clock.raise(queue, clock.get(queue) + 1);
    }

    /// Adds the operation that was begun, and lets the scheduler run what it will.
    pub(super) fn push(&mut self, queue: usize, operation: Operation) {
        self.settle();
        let Queue { clock, done, pending, .. } = &self.queues[queue];
        debug_assert_eq!(clock.get(queue), done + pending.len() as u64 + 1, "each tick has one operation");
        let now = self.time.now();
        self.queues[queue].pending.push_back(Pending {
            submitted_at: now,
            host_version: self.host_clock.version(),
            operation,
        });
        self.note_pending(queue);
        self.time.advance_to(now.saturating_add(SUBMIT_TIME));
        let steps = self.scheduler.steps_after_submit();
        self.run_ahead(steps);
        while self.queues[queue].pending.len() > QUEUE_DEPTH && self.step().is_some() {}
    }

    /// Tells the host's clock which of its versions are still needed. Finding out visits every busy queue, so
    /// with n of them it is done only about once in n submissions.
    fn settle(&mut self) {
        self.submitted += 1;
        if self.submitted.is_multiple_of(self.busy.len().next_power_of_two() as u64) {
            let oldest = self.busy.iter().filter_map(|&queue| self.queues[queue].pending.front());
            let oldest = oldest.map(|next| next.host_version).min();
            self.host_clock.forget_before(oldest.unwrap_or(self.host_clock.version()));
        }
    }

    /// Brings `busy` and `starts` up to date, after a change to a queue's pending operations.
    pub(super) fn note_pending(&mut self, queue_index: usize) {
        let queue = &mut self.queues[queue_index];
        self.starts[queue_index] = queue.start();
        if !queue.pending.is_empty() && queue.busy_at.is_none() {
            queue.busy_at = Some(self.busy.len());
            self.busy.push(queue_index);
        } else if let Some(at) = queue.busy_at.take_if(|_| queue.pending.is_empty()) {
            debug_assert_eq!(self.busy[at], queue_index, "a queue knows its place in `busy`");
            self.busy.swap_remove(at);
            self.busy.get(at).into_iter().for_each(|&moved| self.queues[moved].busy_at = Some(at));
        }
    }

    pub fn signal(&mut self, queue_index: usize, value: u64) -> Checked {
        let (name, last) = (&self.queues[queue_index].name, self.queues[queue_index].last_signal());
        if value <= last {
            let message = format!("queue {name:?} signals {value}, which does not exceed its earlier {last}");
            return Err(Finding::new(FindingKind::InvalidOperation, message));
        }
        self.begin(queue_index);
        let queue = &mut self.queues[queue_index];
        queue.signals.push_back((value, queue.clock.clone()));
        self.push(queue_index, Operation::Signal);
        Ok(())
    }

    pub fn wait(&mut self, queue: usize, other: usize, value: u64) -> Checked {
        let source = &self.queues[other];
        if value <= source.seen {
            return Ok(());
        }
        let first = source.signals.partition_point(|(given, _)| *given < value);
        let Some((_, clock)) = source.signals.get(first) else {
            let (waiter, name) = (&self.queues[queue].name, &source.name);
            let message =
                format!("queue {waiter:?} waits for signal {value} of queue {name:?}, which was never given");
            let note = format!("the last signal of queue {name:?} is {}", source.last_signal());
            return Err(Finding::new(FindingKind::Deadlock, message).note(note));
        };
        self.follow(queue, other, clock.clone());
        Ok(())
    }

    pub fn wait_for_end(&mut self, queue: usize, other: usize) {
        self.follow(queue, other, self.queues[other].clock.clone());
    }

    pub(super) fn follow(&mut self, queue: usize, other: usize, clock: QueueClock) {
        self.queues[queue].clock.join(&clock);
        self.begin(queue);
        self.push(queue, Operation::Wait { queue: other, clock });
    }

    pub fn poll(&mut self, queue: usize) -> Result<u64> {
        if !self.queues[queue].pending.is_empty() {
            let steps = self.scheduler.steps_for_poll();
            self.run(steps);
        }
        self.observe(queue)
    }

    /// Says whether the queue has drained, which it cannot while it waits for another rank, or for memory to change.
    pub fn synchronize(&mut self, queue: usize) -> Result<bool> {
        while !self.queues[queue].pending.is_empty() && self.step().is_some() {}
        self.observe(queue)?;
        if !self.queues[queue].pending.is_empty() {
            return Ok(false);
        }
        self.host_clock.join(&self.queues[queue].clock);
        self.time.advance_to(self.queues[queue].time);
        Ok(true)
    }

    /// Adds the signals that the queue has passed to the host's clock, and gives the highest.
    fn observe(&mut self, queue_index: usize) -> Result<u64> {
        self.health(self.queues[queue_index].device)?;
        let queue = &mut self.queues[queue_index];
        let passed = queue.signals.partition_point(|(_, clock)| clock.get(queue_index) <= queue.done);
        if let Some((value, clock)) = queue.signals.drain(..passed).next_back() {
            queue.seen = value;
            self.host_clock.join(&clock);
            self.time.advance_to(queue.time);
        }
        Ok(queue.seen)
    }

    pub fn request_timestamp(&mut self, queue_index: usize) -> TimestampId {
        self.timestamps_requested += 1;
        let (id, queue) = (self.timestamps_requested, &mut self.queues[queue_index]);
        queue.timestamps.push_back(Timestamp {
            id,
            tick: queue.clock.get(queue_index),
            requested_at: self.time.now(),
        });
        self.reach_timestamps(queue_index);
        TimestampId(id)
    }

    pub(super) fn reach_timestamps(&mut self, queue_index: usize) {
        let queue = &mut self.queues[queue_index];
        while let Some(timestamp) = queue.timestamps.pop_front_if(|timestamp| timestamp.tick <= queue.done) {
            self.timestamps.insert(timestamp.id, queue.time.max(timestamp.requested_at));
        }
    }

    pub fn take_timestamp(&mut self, timestamp: TimestampId) -> Option<Duration> {
        self.timestamps.remove(&timestamp.0).map(Duration::from_nanos)
    }
}
