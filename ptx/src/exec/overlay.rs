//! What a cluster in isolation does to global memory, kept apart from it.
//!
//! Its stores go to copies of pages, in one pool. Its reductions, whose results nothing reads, are only listed.

use super::Result;
use super::group::Group;
use super::regions::Storage;
use super::warp::Turn;
use crate::Memory;
use crate::footprint::Footprint;
use crate::ir::{Access, Op, Order, Scope};
use crate::lanes::{LANES, Reg, Row, each, join};
use rustc_hash::FxHashMap;
use std::ops::Range;

const PAGE: usize = 512;
const FIRST_POOL: usize = 2 * PAGE;
const LARGEST_POOL: usize = 256 << 20;
/// A launch with more reductions than this runs a cluster at a time.
pub const MOST_UPDATES: usize = 1 << 22;

pub struct Overlay {
    pub pool: Memory,
    /// By allocation and page: where its copy starts in the pool.
    copies: FxHashMap<(usize, usize), usize>,
    latest: Option<((usize, usize), usize)>,
    /// For each allocation that has copies, the bytes from the first to the last of them.
    hulls: Vec<(usize, Range<usize>)>,
    pub updates: Vec<Deferred>,
}

/// One lane's `red`.
pub struct Deferred {
    pub address: u64,
    pub operand: u64,
    pub site: u32,
    /// Its cluster's number.
    pub serial: u32,
}

impl Overlay {
    pub fn new() -> Self {
        let (copies, latest, hulls, updates) = Default::default();
        Self { pool: Memory::new(0), copies, latest, hulls, updates }
    }

    /// Drops the copies, for the next cluster.
    pub fn clear(&mut self) {
        self.copies.clear();
        self.hulls.clear();
        self.latest = None;
    }

    #[inline(always)]
    pub fn may_hold(&self, index: usize, bytes: &Range<usize>) -> bool {
        self.hulls.iter().any(|(it, hull)| *it == index && hull.start < bytes.end && bytes.start < hull.end)
    }

    /// Where a byte of an allocation lies in the pool. `None` if that is full.
    #[inline(always)]
    fn locate(&mut self, index: usize, base: &Memory, byte: usize) -> Option<usize> {
        let start = match self.latest {
            Some((page, start)) if page == (index, byte / PAGE) => start,
            _ => self.copy_in(index, base, byte / PAGE)?,
        };
        Some(start + byte % PAGE)
    }

    #[inline(never)]
    fn copy_in(&mut self, index: usize, base: &Memory, page: usize) -> Option<usize> {
        let next = self.copies.len() * PAGE;
        let start = *self.copies.entry((index, page)).or_insert(next);
        if start == next {
            if next == self.pool.len() {
                let mut larger = Memory::try_new(FIRST_POOL.max(2 * next)).filter(|_| next < LARGEST_POOL)?;
                larger.copy_from(0, &self.pool, 0..next);
                self.pool = larger;
            }
            let bytes = page * PAGE..base.len().min((page + 1) * PAGE);
            self.pool.write(start, &base.bytes()[bytes.clone()]);
            if !base.is_initialised() {
                let moved =
                    |gap: Range<usize>| gap.start - bytes.start + start..gap.end - bytes.start + start;
                base.uninitialised(bytes.clone()).for_each(|gap| self.pool.discard(moved(gap)));
            }
            match self.hulls.iter_mut().find(|it| it.0 == index) {
                Some((_, hull)) => *hull = hull.start.min(bytes.start)..hull.end.max(bytes.end),
                None => self.hulls.push((index, bytes)),
            }
        }
        self.latest = Some(((index, page), start));
        Some(start)
    }

    pub fn write(&mut self, index: usize, base: &Memory, mut at: usize, mut new: &[u8]) -> Option<()> {
        while !new.is_empty() {
            let (piece, rest) = new.split_at(new.len().min(PAGE - at % PAGE));
            let to = self.locate(index, base, at)?;
            self.pool.write(to, piece);
            (at, new) = (at + piece.len(), rest);
        }
        Some(())
    }

    /// Appends some bytes that have been written.
    pub fn read(&self, index: usize, mut bytes: Range<usize>, to: &mut Vec<u8>) {
        while !bytes.is_empty() {
            let (start, len) =
                (self.copies[&(index, bytes.start / PAGE)], bytes.len().min(PAGE - bytes.start % PAGE));
            to.extend_from_slice(&self.pool.bytes()[start + bytes.start % PAGE..][..len]);
            bytes.start += len;
        }
    }

    /// Where each lane's bytes lie in the pool. No aligned access spans two pages.
    #[inline(always)]
    fn remap<'o>(
        &mut self,
        index: usize,
        base: &Memory,
        footprint: Footprint<'o>,
        offsets: &'o mut Option<Row>,
    ) -> Option<Footprint<'o>> {
        let span = footprint.span();
        if span.start / PAGE == (span.end - 1) / PAGE {
            return Some(footprint.moved(span.start, self.locate(index, base, span.start)?));
        }
        let offsets = offsets.insert(Row::ZERO);
        for lane in each(footprint.lanes) {
            offsets[lane % LANES] = self.locate(index, base, footprint.bytes_of(lane).start)? as u32;
        }
        Some(Footprint::new(0, 0, offsets, footprint.lanes, footprint.width))
    }
}

impl Turn<'_> {
    /// Where the bytes of an access are: in isolation, perhaps in the overlay. `offsets` may then hold their places.
    #[inline(always)]
    pub fn overlaid<'o>(
        &mut self,
        group: Group<'o>,
        writes: bool,
        offsets: &'o mut Option<Row>,
    ) -> Result<Group<'o>> {
        let (Storage::Global(index), Some(overlay)) = (group.storage, &mut self.grid.overlay) else {
            return Ok(group);
        };
        if !writes && (overlay.hulls.is_empty() || !overlay.may_hold(index, &group.footprint.span())) {
            return Ok(group);
        }
        match overlay.remap(
            index,
            self.space.contents(self.grid.mappings.key(index)),
            group.footprint,
            offsets,
        ) {
            Some(footprint) => Ok(Group { storage: Storage::Overlay, footprint, ..group }),
            None => Err(self.leave_isolation()),
        }
    }

    /// Whether the strong access at hand is a reduction that neither tells nor publishes anything.
    pub fn can_be_put_off(&self, access: &Access) -> bool {
        let inst = &self.program.code[self.pc as usize];
        matches!(inst.op, Op::Atomic(_, update) if update != crate::ir::Update::Cas)
            && inst.operands.dst.is_empty()
            && (access.order, access.scope) == (Order::Relaxed, Scope::Device)
            && access.width <= 8
            && !self.block.signals.has_fenced
    }

    pub fn put_off(
        &mut self,
        access: &Access,
        index: usize,
        footprint: &Footprint<'_>,
        operand: &[Reg],
        turns: impl Iterator<Item = usize>,
    ) -> Result<()> {
        self.take_room(2 * LANES * size_of::<Deferred>(), footprint.lanes, "more reductions")?;
        let (base, serial) = (self.grid.mappings.allocation(index).address, self.grid.log.serial as u32);
        let (registers, Some(overlay)) = (&self.warp.registers, &mut self.grid.overlay) else {
            return Ok(());
        };
        overlay.updates.extend(turns.map(|lane| Deferred {
            address: base + footprint.bytes_of(lane).start as u64,
            operand: join(registers[operand[0]][lane], registers[operand[operand.len() - 1]][lane]),
            site: access.site,
            serial,
        }));
        if overlay.updates.len() > MOST_UPDATES { Err(self.leave_isolation()) } else { Ok(()) }
    }
}
