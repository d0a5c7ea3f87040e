//! An access, in 64 bits.

use crate::limits;

/// From the top: block, time, site, flags and thread. 0 is no access.
pub type Stamp = u64;

/// The bits that hold the thread. They are the lowest, so the lanes of a warp count up from its stamp.
pub const THREAD: Stamp = limits::BLOCK_THREADS - 1;
/// The access is a write.
pub const WRITES: Stamp = THREAD + 1;
/// It is volatile or atomic.
pub const STRONG: Stamp = WRITES << 1;
/// In place of that, on a plain write to shared memory: it raced with another, so its value is unknown.
pub const DISPUTED: Stamp = STRONG;
/// A strong access is meant to synchronise; a plain write stored what a concurrent one did.
pub const BENIGN: Stamp = WRITES << 2;
/// No barrier or fence orders it. Alone it marks a non-coherent load, and with another flag a copy in
/// flight: `WRITES` for the destination, and `BENIGN` for the source.
pub const DETACHED: Stamp = WRITES << 3;
pub const FLAGS: Stamp = WRITES | STRONG | BENIGN | DETACHED;

/// Where the time and the block start. A launch gives the site and the block the bits that they
/// need, and the rest to the time.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    time: u32,
    block: u32,
}

impl Layout {
    const SITE: u32 = (THREAD | FLAGS).count_ones();

    pub fn new(sites: usize, blocks: u64) -> Self {
        let bits = |greatest: u64| u64::BITS - greatest.leading_zeros();
        let time = Self::SITE + bits(sites as u64);
        Self { time, block: (u64::BITS - bits(blocks)).max(time + 1) }
    }

    /// Whether a stamp has room for these, and for a floor just above the time.
    pub fn holds(self, block: u64, time: u64) -> bool {
        block >> (u64::BITS - self.block) == 0 && (time + 1) >> (self.block - self.time) == 0
    }

    pub fn stamp(self, block: u64, time: u64, thread: usize, site: u32) -> Stamp {
        block << self.block | time << self.time | u64::from(site) << Self::SITE | thread as u64
    }

    pub fn site_of(self, stamp: Stamp) -> usize {
        field(stamp, Self::SITE, self.time) as usize
    }

    pub fn time_of(self, stamp: Stamp) -> u64 {
        field(stamp, self.time, self.block)
    }

    pub fn block_of(self, stamp: Stamp) -> u64 {
        stamp >> self.block
    }

    /// The bits that say which thread it was.
    pub fn identity(self) -> Stamp {
        !0 << self.block | THREAD
    }
}

#[inline(always)]
pub fn is_non_coherent(stamp: Stamp) -> bool {
    stamp & FLAGS == DETACHED
}

#[inline(always)]
pub fn is_in_flight(stamp: Stamp) -> bool {
    stamp & FLAGS > DETACHED
}

pub fn thread_of(stamp: Stamp) -> usize {
    (stamp & THREAD) as usize
}

fn field(stamp: Stamp, from: u32, to: u32) -> u64 {
    (stamp & !(!0 << to)) >> from
}
