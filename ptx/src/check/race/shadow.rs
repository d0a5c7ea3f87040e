//! The accesses that each piece of memory remembers.

use super::compact::Compact;
use super::stamp::Stamp;
use crate::lanes::LANES;
use crate::room::Room;
use rustc_hash::FxHashMap;
use std::ops::Range;

pub const PAGE_BYTES: u64 = 1024;
/// Pages whose storage is kept from one launch to the next.
const KEPT_PAGES: usize = 2048;

/// Three planes with a whole stamp for each byte.
const LARGEST_PAGE: usize = 3 * PAGE_BYTES as usize * size_of::<Stamp>();

/// Granules of at least `1 << WIDE_SHIFT` bytes can afford whole stamps.
const WIDE_SHIFT: u32 = 2;

/// A stamp for each granule of a page. Wide ones are held only as far as the last that is set.
#[derive(Default)]
pub struct Plane {
    wide: Vec<Stamp>,
    narrow: Option<Box<Compact>>,
}

impl Plane {
    #[inline(always)]
    pub fn get(&self, granule: usize) -> Stamp {
        match self.wide.get(granule) {
            Some(&stamp) => stamp,
            None => self.narrow.as_ref().map_or(0, |narrow| narrow.get(granule)),
        }
    }

    #[inline(always)]
    pub fn clear(&mut self, shift: u32, granule: usize) {
        if self.get(granule) != 0 {
            self.set(shift, granule, 0);
        }
    }

    /// The stamps of up to a warp's granules, but perhaps not those at the end that are unset.
    #[inline(always)]
    pub fn run<'a>(&'a self, granules: Range<usize>, buffer: &'a mut Option<[Stamp; LANES]>) -> &'a [Stamp] {
        let Some(narrow) = &self.narrow else {
            return self.wide.get(granules.start..granules.end.min(self.wide.len())).unwrap_or_default();
        };
        let stamps = &mut buffer.get_or_insert([0; LANES])[..granules.len()];
        for (stamp, granule) in stamps.iter_mut().zip(granules) {
            *stamp = narrow.get(granule);
        }
        stamps
    }

    #[inline(always)]
    pub fn set(&mut self, shift: u32, granule: usize, stamp: Stamp) {
        match self.wide.get_mut(granule) {
            Some(old) => *old = stamp,
            None => self.set_run(shift, granule..granule + 1, stamp),
        }
    }

    /// The stamp of a granule, and how many of those from there up to `end` have it.
    #[inline(always)]
    pub fn repeated(&self, granule: usize, end: usize) -> (Stamp, usize) {
        if self.wide.len() <= granule && self.narrow.is_none() {
            return (0, end - granule);
        }
        let stamp = self.get(granule);
        (stamp, 1 + (granule + 1..end).take_while(|&it| self.get(it) == stamp).count())
    }

    #[inline(always)]
    pub fn fill(&mut self, shift: u32, granules: Range<usize>, stamp: Stamp) {
        match self.wide.get_mut(granules.clone()) {
            Some(stamps) => stamps.fill(stamp),
            None if stamp == 0 => granules.for_each(|granule| self.clear(shift, granule)),
            None => granules.for_each(|granule| self.set(shift, granule, stamp)),
        }
    }

    /// Gives `granules` the stamps of consecutive lanes, from `first`.
    #[inline(always)]
    pub fn set_run(&mut self, shift: u32, granules: Range<usize>, mut first: Stamp) {
        let len = PAGE_BYTES as usize >> shift;
        if shift < WIDE_SHIFT {
            return self.narrow.get_or_insert_with(|| Box::new(Compact::new(len))).set(granules, first);
        }
        if self.wide.len() < granules.end {
            self.wide.reserve_exact(len - self.wide.len());
            // A copy is several times faster than `resize`.
            static UNSET: [Stamp; PAGE_BYTES as usize >> WIDE_SHIFT] = [0; _];
            self.wide
                .extend_from_slice(&UNSET[self.wide.len()..granules.end.next_multiple_of(LANES).min(len)]);
        }
        for stamp in &mut self.wide[granules] {
            *stamp = first;
            first += 1;
        }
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
    fn planes(&mut self) -> impl Iterator<Item = &mut Plane> {
        self.others.iter_mut().chain([&mut self.write])
    }

    #[cold]
    fn split(&mut self, shift: u32) {
        let coarser = std::mem::replace(&mut self.shift, shift) - shift;
        for plane in self.planes() {
            let old = std::mem::take(plane);
            let stamps = (0..PAGE_BYTES as usize >> shift).map(|granule| old.get(granule >> coarser));
            stamps.enumerate().filter(|it| it.1 != 0).for_each(|(at, stamp)| plane.set(shift, at, stamp));
        }
    }
}

#[derive(Default)]
pub struct Shadow {
    /// The pages in use, then spare ones.
    pages: Vec<Page>,
    index: FxHashMap<u64, usize>,
    /// Page numbers and their indices. No address lies in page 0.
    recent: [(u64, usize); 16],
    lookups: usize,
}

impl Shadow {
    pub fn clear(&mut self) {
        if !self.index.is_empty() {
            self.pages.truncate(KEPT_PAGES);
            self.index.clear();
            if self.index.capacity() > 2 * KEPT_PAGES {
                self.index.shrink_to(KEPT_PAGES);
            }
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

    /// Counts each page that was looked up since the last call as having grown all that it can.
    #[inline(always)]
    pub fn count_growth(&mut self, room: &mut Room) -> Option<()> {
        if self.lookups == 0 { Some(()) } else { self.count_lookups(room) }
    }

    #[inline(never)]
    fn count_lookups(&mut self, room: &mut Room) -> Option<()> {
        room.take(std::mem::take(&mut self.lookups) * LARGEST_PAGE)?;
        if self.pages.len() < KEPT_PAGES {
            return Some(());
        }
        // Each lane of the next access may need a page.
        if self.pages.capacity() - self.pages.len() < LANES {
            room.take(self.pages.capacity() * size_of::<Page>())?;
            self.pages.try_reserve(LANES).ok()?;
        }
        room.reserve(&mut self.index, LANES)
    }

    fn find(&mut self, number: u64, shift: u32) -> usize {
        let next = self.index.len();
        self.lookups += 1;
        *self.index.entry(number).or_insert_with(|| {
            if next == self.pages.len() {
                self.pages.push(Page::default());
            }
            let page = &mut self.pages[next];
            for plane in page.planes() {
                plane.wide.clear();
                plane.narrow = None;
            }
            (page.shift, page.has_strong) = (shift, false);
            next
        })
    }
}
