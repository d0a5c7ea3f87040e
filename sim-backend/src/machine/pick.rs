//! Picking the queue that takes the next step.
//!
//! Among many devices each pick looks at dozens of queues, in an order that a processor cannot predict.
//! So it reads little of each, and does not branch on what it reads.

use super::Machine;
use super::queue::{MOST_QUEUES, Operation, Queue};
use super::run::WAITING_NODES;
use crate::schedule::MOST_CANDIDATES;

/// Fills the unused places in a list of queues.
const NO_QUEUE: u16 = u16::MAX;
const _: () = assert!(MOST_QUEUES <= NO_QUEUE as usize);

/// An operation can begin once `queue` has finished `tick`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Start {
    queue: usize,
    tick: u64,
}

impl Start {
    const AT_ONCE: Self = Self { queue: 0, tick: 0 };
}

impl Queue {
    /// When its first pending operation can begin. `None` if it has none, or if that has begun.
    pub fn start(&self) -> Option<Start> {
        let next = self.pending.front().filter(|_| self.begun_at.is_none())?;
        Some(match next.operation {
            Operation::Wait { queue, ref clock } => Start { queue, tick: clock.get(queue) },
            _ => Start::AT_ONCE,
        })
    }
}

impl Machine {
    /// A queue that can run, and whether it is the only one, with no other's kernel under way.
    pub(super) fn pick_queue(&mut self, is_last_resort: bool) -> Option<(usize, bool)> {
        let first = self.scheduler.first_candidate(self.busy.len());
        let (mut found, mut count) = ([NO_QUEUE; MOST_CANDIDATES], 0);
        for &queue in self.busy[first..].iter().chain(&self.busy[..first]) {
            let can_run = self.can_run(queue, is_last_resort);
            found[count] = std::hint::select_unpredictable(can_run, queue as u16, NO_QUEUE);
            count += usize::from(can_run);
            if count == MOST_CANDIDATES {
                break;
            }
        }
        let candidates = &sorted(&found, count)[..count];
        debug_assert!(candidates.is_sorted_by(|a, b| a < b));
        let queue = match is_last_resort {
            // Pick evenly. With priorities, one spinning kernel could use up its budget while it starves the one
            // that it waits for.
            true => *candidates.get(self.scheduler.pick(count))?,
            false => self.scheduler.pick_queue(candidates)?,
        };
        let has_kernel = |&other: &usize| other != queue && !self.queues[other].launches.is_empty();
        Some((queue, count == 1 && !self.busy.iter().any(has_kernel)))
    }

    #[inline]
    fn can_run(&self, queue: usize, is_last_resort: bool) -> bool {
        debug_assert_eq!(self.starts[queue], self.queues[queue].start(), "every change is noted");
        match self.starts[queue] {
            Some(start) => self.queues[start.queue].done >= start.tick,
            None => self.can_go_on(&self.queues[queue], is_last_resort),
        }
    }

    /// Whether an operation that has begun can take another step.
    fn can_go_on(&self, queue: &Queue, is_last_resort: bool) -> bool {
        match (queue.pending.front().map(|next| &next.operation), queue.awaited_communicator) {
            _ if queue.is_blocked => false,
            (_, Some(communicator)) => self.has_result_arrived(communicator),
            _ if queue.launches.is_empty() => true,
            (Some(Operation::Graph(run)), _)
                if run.has_ready_node() && queue.launches.len() < WAITING_NODES =>
            {
                true
            }
            _ => queue.launches.iter().any(|it| self.is_ready(it, is_last_resort)),
        }
    }
}

/// Sorts the first `count` queues, by counting the smaller ones for each. They are distinct.
fn sorted(queues: &[u16; MOST_CANDIDATES], count: usize) -> [usize; MOST_CANDIDATES] {
    let mut sorted = [0; MOST_CANDIDATES];
    for &queue in &queues[..count] {
        let place: u16 = queues.iter().map(|&other| u16::from(other < queue)).sum();
        sorted[usize::from(place)] = queue.into();
    }
    sorted
}
