//! Sparse vector clocks that share structure.
//!
//! A lock that passes through a million threads hands each a clock that differs from the last in
//! a few entries, so copying is free and joining costs only the difference.

use std::sync::Arc;

/// Whose accesses an entry covers, within a block.
#[derive(Clone, Copy)]
pub enum Who {
    Thread(usize),
    Warp(usize),
    Block,
    /// The asynchronous copies of a thread, and of a warp.
    ThreadCopies(usize),
    WarpCopies(usize),
}

/// For some threads, warps and blocks: the time before which their accesses have happened.
#[derive(Clone, Default)]
pub struct Clock(Option<Arc<Node>>);

/// A binary trie on the bits of keys, highest first.
enum Node {
    Leaf { key: u64, time: u64 },
    Fork([Clock; 2]),
}

fn key(block: u64, who: Who) -> u64 {
    let member = match who {
        Who::Thread(thread) => thread,
        Who::Warp(warp) => 1024 + warp,
        Who::Block => 2047,
        Who::ThreadCopies(thread) => 2048 + thread,
        Who::WarpCopies(warp) => 3072 + warp,
    };
    // An odd multiplier keeps keys distinct and spreads them, so that the trie is shallow.
    (block << 12 | member as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn side(key: u64, depth: u32) -> usize {
    (key << depth >> 63) as usize
}

impl Clock {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    pub fn time_of(&self, block: u64, who: Who) -> u64 {
        let (wanted, mut clock, mut depth) = (key(block, who), self, 0);
        loop {
            match clock.0.as_deref() {
                Some(Node::Fork(sides)) => (clock, depth) = (&sides[side(wanted, depth)], depth + 1),
                Some(&Node::Leaf { key, time }) if key == wanted => return time,
                _ => return 0,
            }
        }
    }

    pub fn advance(&mut self, block: u64, who: Who, time: u64) {
        if time > self.time_of(block, who) {
            self.join(&Self(Some(Arc::new(Node::Leaf { key: key(block, who), time }))));
        }
    }

    pub fn join(&mut self, other: &Self) {
        if !other.is_empty() {
            *self = self.joined(other, 0);
        }
    }

    /// Gives back an operand where that holds the answer, which keeps later joins short.
    fn joined(&self, other: &Self, depth: u32) -> Self {
        match (self.0.as_deref(), other.0.as_deref()) {
            (None, _) => other.clone(),
            (_, None) => self.clone(),
            _ if self.is(other) => self.clone(),
            (Some(Node::Leaf { key, time }), Some(Node::Leaf { key: same, time: theirs })) if key == same => {
                if time > theirs { self } else { other }.clone()
            }
            _ => {
                let sides = [0, 1].map(|it| self.side(it, depth).joined(other.side(it, depth), depth + 1));
                let holds = |clock: &&Self| matches!(clock.0.as_deref(), Some(Node::Fork([a, b])) if a.is(&sides[0]) && b.is(&sides[1]));
                let existing = [other, self].into_iter().find(holds).cloned();
                existing.unwrap_or_else(|| Self(Some(Arc::new(Node::Fork(sides)))))
            }
        }
    }

    fn side(&self, wanted: usize, depth: u32) -> &Self {
        static EMPTY: Clock = Clock(None);
        match self.0.as_deref() {
            Some(Node::Fork(sides)) => &sides[wanted],
            Some(&Node::Leaf { key, .. }) if side(key, depth) == wanted => self,
            _ => &EMPTY,
        }
    }
}
