//! The accesses that each piece of memory remembers.

use rustc_hash::FxHashMap;

pub const PAGE_BYTES: u64 = 1024;
/// Pages whose storage is kept from one launch to the next.
const KEPT_PAGES: usize = 2048;

/// An access in 64 bits. From the top: block, time, thread, site and flags. 0 is no access.
pub type Stamp = u64;

/// The access is a write.
pub const WRITES: Stamp = 1;
/// It is volatile or atomic.
pub const STRONG: Stamp = 2;
/// A strong access is meant to synchronise; a plain write stored what a concurrent one did.
pub const BENIGN: Stamp = 4;
pub const FLAGS: Stamp = WRITES | STRONG | BENIGN;

/// Where the fields of a [`Stamp`] start. A launch gives each the bits that it needs, and the
/// rest to the time.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    pub thread: u32,
    pub time: u32,
    pub block: u32,
}

impl Layout {
    const SITE: u32 = FLAGS.count_ones();
    const MOST_BLOCK_BITS: u32 = 26;

    pub fn new(sites: usize, threads: u64, blocks: u64) -> Self {
        let bits = |greatest: u64| u64::BITS - greatest.leading_zeros();
        let thread = Self::SITE + bits(sites as u64);
        let time = thread + bits(threads.max(32) - 1);
        Self { thread, time, block: u64::BITS - bits(blocks).min(Self::MOST_BLOCK_BITS) }
    }

    /// Whether a stamp has room for these, and for a floor just above the time.
    pub fn holds(self, block: u64, time: u64) -> bool {
        block >> (u64::BITS - self.block) == 0 && (time + 1) >> (self.block - self.time) == 0
    }

    pub fn stamp(self, block: u64, time: u64, thread: usize, site: u32) -> Stamp {
        block << self.block
            | time << self.time
            | (thread as u64) << self.thread
            | u64::from(site) << Self::SITE
    }

    pub fn site_of(self, stamp: Stamp) -> usize {
        field(stamp, Self::SITE, self.thread) as usize
    }

    pub fn thread_of(self, stamp: Stamp) -> usize {
        field(stamp, self.thread, self.time) as usize
    }

    pub fn time_of(self, stamp: Stamp) -> u64 {
        field(stamp, self.time, self.block)
    }

    pub fn block_of(self, stamp: Stamp) -> u64 {
        stamp >> self.block
    }

    /// The bits that say which thread it was.
    pub fn identity(self) -> Stamp {
        !0 << self.block | !0 << self.thread & !(!0 << self.time)
    }
}

fn field(stamp: Stamp, from: u32, to: u32) -> u64 {
    (stamp & !(!0 << to)) >> from
}

/// One stamp for each granule of a page, or none until the first is set.
#[derive(Default)]
pub struct Plane(Vec<Stamp>);

impl Plane {
    #[inline(always)]
    pub fn get(&self, granule: usize) -> Stamp {
        self.0.get(granule).copied().unwrap_or(0)
    }

    #[inline(always)]
    pub fn clear(&mut self, granule: usize) {
        self.0.get_mut(granule).into_iter().for_each(|stamp| *stamp = 0);
    }

    /// The stamps of some granules, or none if the plane is unused.
    #[inline(always)]
    pub fn run(&self, granules: std::ops::Range<usize>) -> &[Stamp] {
        self.0.get(granules).unwrap_or_default()
    }

    #[inline(always)]
    pub fn stamps_mut(&mut self, shift: u32) -> &mut [Stamp] {
        if self.0.is_empty() {
            self.0.resize(PAGE_BYTES as usize >> shift, 0);
        }
        &mut self.0
    }
}

#[derive(Default)]
pub struct Page {
    /// A granule has `1 << shift` bytes: as many as the narrowest access to the page.
    pub shift: u32,
    /// The last plain write.
    pub write: Plane,
    /// Of the reads and strong accesses, the latest, and the one most worth keeping.
    pub others: [Plane; 2],
    pub has_strong: bool,
}

impl Page {
    fn planes(&mut self) -> impl Iterator<Item = &mut Vec<Stamp>> {
        self.others.iter_mut().chain([&mut self.write]).map(|plane| &mut plane.0)
    }

    #[cold]
    fn split(&mut self, shift: u32) {
        let parts = 1 << (self.shift - shift);
        for plane in self.planes() {
            *plane = plane.iter().flat_map(|&stamp| std::iter::repeat_n(stamp, parts)).collect();
        }
        self.shift = shift;
    }
}

#[derive(Default)]
pub struct Shadow {
    /// The pages in use, then spare ones.
    pages: Vec<Page>,
    index: FxHashMap<u64, usize>,
    /// Page numbers and their indices. No address lies in page 0.
    recent: [(u64, usize); 16],
}

impl Shadow {
    pub fn clear(&mut self) {
        if !self.index.is_empty() {
            self.pages.truncate(KEPT_PAGES);
            self.index.clear();
            self.index.shrink_to(KEPT_PAGES);
            self.recent = Default::default();
        }
    }

    /// The page of `address`, with granules of at most `1 << shift` bytes.
    #[inline(always)]
    pub fn page(&mut self, address: u64, shift: u32) -> &mut Page {
        let number = address / PAGE_BYTES;
        let slot = (number ^ number >> 10) as usize % self.recent.len();
        if self.recent[slot].0 != number {
            self.recent[slot] = (number, self.find(number, shift));
        }
        let page = &mut self.pages[self.recent[slot].1];
        if page.shift > shift {
            page.split(shift);
        }
        page
    }

    fn find(&mut self, number: u64, shift: u32) -> usize {
        let next = self.index.len();
        *self.index.entry(number).or_insert_with(|| {
            self.pages.resize_with(self.pages.len().max(next + 1), Page::default);
            let page = &mut self.pages[next];
            page.planes().for_each(Vec::clear);
            (page.shift, page.has_strong) = (shift, false);
            next
        })
    }
}
