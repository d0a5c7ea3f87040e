//! Blocks that no buffer owns, by size. A queue may still be using them.

use std::collections::{BTreeMap, VecDeque};

use super::block::BlockId;

/// Finding the oldest block looks at every size, so their number is bounded along with this.
const MOST_BLOCKS: usize = 1024;

#[derive(Default)]
pub(super) struct Cache {
    /// Each size's blocks, oldest first, with the time at which they came.
    by_size: BTreeMap<usize, VecDeque<(u64, BlockId)>>,
    clock: u64,
    count: usize,
    pub bytes: usize,
    /// The blocks that came up to this time are known to be idle, and they stay so.
    idle_until: u64,
    /// The bytes of those blocks.
    known_idle_bytes: usize,
}

impl Cache {
    pub fn insert(&mut self, bytes: usize, block: BlockId) {
        // Empty lists stay, so that a steady loop allocates nothing, until there are too many.
        if self.by_size.len() > 2 * self.count.max(MOST_BLOCKS) {
            self.by_size.retain(|_, blocks| !blocks.is_empty());
        }
        self.clock += 1;
        self.count += 1;
        self.bytes += bytes;
        self.by_size.entry(bytes).or_default().push_back((self.clock, block));
    }

    /// Takes the newest or the oldest block of a size. The newest keeps a loop's addresses the
    /// same, and the oldest is the likeliest to be idle.
    pub fn take(&mut self, bytes: usize, usable: impl Fn(BlockId) -> bool) -> Option<BlockId> {
        let blocks = self.by_size.get_mut(&bytes)?;
        let (time, block) = if usable(blocks.back()?.1) {
            blocks.pop_back()?
        } else if usable(blocks.front()?.1) {
            blocks.pop_front()?
        } else {
            return None;
        };
        self.count_out(time, bytes);
        Some(block)
    }

    /// The bytes of the blocks that `idle` accepts. It asks only about those since the oldest busy one.
    pub fn idle_bytes(&mut self, idle: impl Fn(BlockId) -> bool) -> usize {
        let recent = self.by_size.iter().flat_map(|(&bytes, blocks)| {
            let unknown = blocks.iter().rev().take_while(|&&(time, _)| time > self.idle_until);
            unknown.map(move |&(time, block)| (time, bytes, block))
        });
        let (idle, busy): (Vec<_>, Vec<_>) = recent.partition(|&(.., block)| idle(block));
        let bytes_until = |end: u64| idle.iter().filter(|it| it.0 <= end).map(|it| it.1).sum::<usize>();
        let total = self.known_idle_bytes + bytes_until(self.clock);
        self.idle_until = busy.iter().map(|&(time, ..)| time - 1).min().unwrap_or(self.clock);
        self.known_idle_bytes += bytes_until(self.idle_until);
        total
    }

    fn count_out(&mut self, time: u64, bytes: usize) {
        self.count -= 1;
        self.bytes -= bytes;
        if time <= self.idle_until {
            self.known_idle_bytes -= bytes;
        }
    }

    /// Takes blocks that `idle` accepts, oldest first, until `enough` says so.
    pub fn evict(&mut self, idle: impl Fn(BlockId) -> bool, enough: impl Fn(&Self) -> bool) -> Vec<BlockId> {
        let mut candidates: Vec<_> = self.entries().filter(|&(_, _, block)| idle(block)).collect();
        candidates.sort_unstable_by_key(|&(time, ..)| time);
        let mut evicted = Vec::new();
        for (time, bytes, block) in candidates {
            if enough(self) {
                break;
            }
            let blocks = self.by_size.get_mut(&bytes).expect("the block was just listed");
            blocks.remove(blocks.partition_point(|&(other, _)| other < time));
            self.count_out(time, bytes);
            evicted.push(block);
        }
        evicted
    }

    pub fn oldest(&self) -> Option<BlockId> {
        self.by_size
            .values()
            .filter_map(VecDeque::front)
            .min_by_key(|&&(time, _)| time)
            .map(|&(_, block)| block)
    }

    /// Whether the cache holds more than `share` quarters of its budget.
    pub fn exceeds(&self, budget: usize, share: usize) -> bool {
        self.bytes > budget / 4 * share || self.count > MOST_BLOCKS / 4 * share
    }

    /// Each block's time, size and id.
    fn entries(&self) -> impl Iterator<Item = (u64, usize, BlockId)> {
        self.by_size
            .iter()
            .flat_map(|(&bytes, blocks)| blocks.iter().map(move |&(time, block)| (time, bytes, block)))
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn idle_bytes_are_exact_and_settled_blocks_are_not_asked_about_again() {
        let mut cache = Cache::default();
        [1, 2, 4, 4].into_iter().zip(0..).for_each(|(bytes, id)| cache.insert(bytes, BlockId(id)));
        assert_eq!(cache.idle_bytes(|block| block.0 != 2), 7);
        assert_eq!((cache.take(1, |_| true), cache.take(4, |_| true)), (Some(BlockId(0)), Some(BlockId(3))));
        assert_eq!(cache.idle_bytes(|block| block.0 == 2), 6);
        assert_eq!(cache.evict(|block| block.0 == 1, |_| false), [BlockId(1)]);
        assert_eq!(cache.idle_bytes(|_| unreachable!()), 4);
    }

    #[test]
    fn only_empty_lists_are_forgotten_and_only_once_there_are_many() {
        let (mut cache, kept) = (Cache::default(), BlockId(7));
        cache.insert(0, kept);
        let pass_through = |bytes| {
            cache.insert(bytes, BlockId(8));
            cache.take(bytes, |_| true);
            cache.by_size.len()
        };
        assert_eq!((1..5 * MOST_BLOCKS).map(pass_through).max(), Some(2 * MOST_BLOCKS + 1));
        assert_eq!(cache.take(0, |_| true), Some(kept));
    }
}
