//! The bytes of one allocation that a launch has touched in one way.

use crate::ByteSet;
use crate::footprint::Footprint;
use crate::memory::runs_of;

const LINE: usize = 32;
const LINES: usize = u64::BITS as usize;

/// A block's warps run in any order, each on a few whole lines beside the others'. So those lines are
/// gathered in one word before they go into the set.
#[derive(Default)]
pub struct Touched {
    set: ByteSet,
    /// The number of a stretch of lines, and which of them have been touched.
    stretch: usize,
    lines: u64,
}

impl Touched {
    /// Gives how many more bytes of the host's memory it now takes.
    #[inline(always)]
    pub fn add(&mut self, footprint: &Footprint<'_>) -> usize {
        let Some(bytes) = footprint.whole_run().filter(|it| (it.start | it.end) % LINE == 0) else {
            return self.add_scattered(footprint);
        };
        let (first, count) = (bytes.start / LINE, bytes.len() / LINE);
        if first % LINES + count > LINES {
            return self.add_scattered(footprint);
        }
        let grown = if first / LINES == self.stretch { 0 } else { self.move_to(first / LINES) };
        self.lines |= u64::MAX >> (LINES - count) << (first % LINES);
        grown
    }

    #[inline(always)]
    fn add_scattered(&mut self, footprint: &Footprint<'_>) -> usize {
        let before = self.set.host_bytes();
        footprint.for_each_run(
            #[inline(always)]
            |bytes| self.set.insert(bytes),
        );
        self.set.host_bytes().saturating_sub(before)
    }

    #[inline(never)]
    fn move_to(&mut self, stretch: usize) -> usize {
        let before = self.set.host_bytes();
        for lines in runs_of(std::mem::take(&mut self.lines), self.stretch) {
            self.set.insert(lines.start * LINE..lines.end * LINE);
        }
        self.stretch = stretch;
        self.set.host_bytes().saturating_sub(before)
    }

    pub fn merge(&mut self, bytes: ByteSet) {
        self.set.merge(bytes);
    }

    /// All that it holds, if anything.
    #[inline]
    pub fn take(&mut self) -> Option<ByteSet> {
        if self.lines != 0 {
            self.move_to(0);
        }
        (!self.set.is_empty()).then(|| std::mem::take(&mut self.set))
    }
}
