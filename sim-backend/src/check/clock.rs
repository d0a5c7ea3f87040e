//! Vector clocks.

use smallvec::SmallVec;

/// What the host knows: for each queue, how many of its operations have ended.
#[derive(Debug, Default)]
pub(crate) struct Clock(Vec<u64>);

impl Clock {
    pub fn get(&self, queue: usize) -> u64 {
        self.0.get(queue).copied().unwrap_or(0)
    }

    pub fn raise(&mut self, queue: usize, tick: u64) {
        if self.0.len() <= queue {
            self.0.resize(queue + 1, 0);
        }
        self.0[queue] = self.0[queue].max(tick);
    }

    pub fn join(&mut self, other: &QueueClock) {
        other.0.iter().for_each(|&(queue, tick)| self.raise(queue, tick));
    }
}

/// What a queue's own order and its waits put before its next operation, as pairs of a queue and a tick.
///
/// All that the host knows is before that operation too. It is not copied here, so that an operation
/// costs the same among any number of queues.
#[derive(Debug, Default)]
pub(crate) struct QueueClock(SmallVec<[(usize, u64); 4]>);

impl Clone for QueueClock {
    fn clone(&self) -> Self {
        Self(SmallVec::from_slice(&self.0))
    }
}

impl QueueClock {
    pub fn get(&self, queue: usize) -> u64 {
        self.position(queue).map_or(0, |at| self.0[at].1)
    }

    pub fn raise(&mut self, queue: usize, tick: u64) {
        match self.position(queue) {
            Ok(at) => self.0[at].1 = self.0[at].1.max(tick),
            Err(at) => self.0.insert(at, (queue, tick)),
        }
    }

    pub fn join(&mut self, other: &Self) {
        other.0.iter().for_each(|&(queue, tick)| self.raise(queue, tick));
    }

    fn position(&self, queue: usize) -> Result<usize, usize> {
        self.0.binary_search_by_key(&queue, |&(queue, _)| queue)
    }
}
