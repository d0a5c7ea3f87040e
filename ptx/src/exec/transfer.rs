//! Moves runs of bytes between memory and a payload, with every check, for the asynchronous units.

use super::Result;
use super::regions::{Extent, Storage};
use super::tile::{Layout, Run};
use super::warp::Turn;
use crate::check::race::{Transfer, TransferKind};
use crate::footprint::Footprint;
use crate::ir::{Access, Order, Update};
use crate::lanes::{LANES, Row};
use crate::{Fault, FaultKind, Memory};
use std::ops::Range;

/// Bytes on their way.
#[derive(Default)]
pub struct Payload {
    pub bytes: Vec<u8>,
    /// Those that are uninitialised.
    pub gaps: Vec<Range<usize>>,
    pub runs: Vec<Run>,
}

/// How a payload is combined with memory: by what, in elements of how many bytes, and whether subnormals stay.
pub type Reduction = (Update, usize, bool);

/// One operation of a unit.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub access: &'a Access,
    pub lane: usize,
    /// As in [`Transfer`].
    pub agent: usize,
    pub time: u64,
}

impl Payload {
    pub fn take_from(&mut self, start: usize, memory: &Memory, bytes: Range<usize>) {
        self.bytes[start..start + bytes.len()].copy_from_slice(&memory.bytes()[bytes.clone()]);
        if memory.first_uninitialised(bytes.clone()).is_some() {
            let moved = |gap: Range<usize>| gap.start - bytes.start + start..gap.end - bytes.start + start;
            self.gaps.extend(memory.uninitialised(bytes.clone()).map(moved));
        }
    }

    /// The uninitialised parts of `len` bytes from `start`, counted from there.
    fn gaps_in(&self, start: usize, len: usize) -> impl Iterator<Item = Range<usize>> {
        let gaps = self.gaps[self.gaps.partition_point(|gap| gap.end <= start)..].iter();
        gaps.take_while(move |gap| gap.start < start + len)
            .map(move |gap| gap.start.saturating_sub(start)..len.min(gap.end - start))
    }

    fn put(&self, start: usize, memory: &mut Memory, bytes: Range<usize>, reduction: Option<Reduction>) {
        let new = &self.bytes[start..start + bytes.len()];
        if let Some((update, width, is_exact)) = reduction {
            let value = |bytes: &[u8]| bytes.iter().rev().fold(0, |all, &byte| all << 8 | u128::from(byte));
            for (old, new) in
                memory.bytes_mut()[bytes.clone()].chunks_exact_mut(width).zip(new.chunks_exact(width))
            {
                old.copy_from_slice(
                    &update.apply(value(old), value(new), 0, is_exact).to_le_bytes()[..width],
                );
            }
        } else {
            memory.write(bytes.start, new);
        }
        self.gaps_in(start, bytes.len())
            .for_each(|gap| memory.discard(bytes.start + gap.start..bytes.start + gap.end));
    }
}

fn kind_of(reduction: Option<Reduction>) -> TransferKind {
    if reduction.is_some() { TransferKind::Reduce } else { TransferKind::Write }
}

impl Turn<'_> {
    /// Shows runs of addresses to the race checker.
    pub fn check_transfer(
        &mut self,
        job: Job<'_>,
        (is_shared, kind): (bool, TransferKind),
        runs: impl Iterator<Item = (u64, usize)>,
        on_write: impl FnMut(u64, usize),
    ) -> Result<()> {
        if !self.grid.checks_races {
            return Ok(());
        }
        let (Job { access, lane, agent, time }, program) = (job, self.program);
        let transfer =
            Transfer { program, access, thread: self.warp.thread(lane), agent, time, is_shared, kind };
        let races = (&mut self.grid.races, &mut self.cluster.races);
        let verdict = self.block.races.transfer(races, &mut self.grid.room, &transfer, runs, on_write);
        verdict.or_else(|problem| self.race(problem, 1 << lane))
    }

    /// Where `len` bytes of shared memory lie in the cluster's. They must be in one `variable`, or in the nearest.
    pub fn shared_span(
        &mut self,
        lane: usize,
        address: u64,
        len: usize,
        variable: Option<u16>,
    ) -> Result<usize> {
        let is_shared = crate::address::is_in(crate::syntax::Space::Shared, address);
        let extent = self.shared_around(address as u32, variable).filter(|_| is_shared);
        match extent.filter(|it| u32::try_from(len).is_ok_and(|len| it.allows(address, len, true))) {
            Some(extent) => Ok(extent.offset + (address - extent.address) as usize),
            None => Err(self.bad_span(lane, address, len, "shared")),
        }
    }

    #[cold]
    pub fn bad_span(&mut self, lane: usize, address: u64, len: usize, space: &str) -> Box<Fault> {
        let message = format!(
            "an asynchronous access to {len} bytes leaves the {space} memory that the kernel was given"
        );
        self.fault_at(FaultKind::OutOfBounds, lane, address, message)
    }

    pub fn require_aligned(&mut self, lane: usize, address: u64, alignment: usize, what: &str) -> Result<()> {
        if address.is_multiple_of(alignment as u64) {
            return Ok(());
        }
        let message = format!("{what} needs an address that is a multiple of {alignment}");
        Err(self.fault_at(FaultKind::Misaligned, lane, address, message))
    }

    fn check_shared(&mut self, job: Job<'_>, address: u64, layout: Layout, kind: TransferKind) -> Result<()> {
        if layout.is_dense() {
            return self.check_transfer(job, (true, kind), [(address, layout.len)].into_iter(), |_, _| ());
        }
        let pieces = layout.pieces(address as u32).map(|(offset, len)| (address + offset as u64, len));
        self.check_transfer(job, (true, kind), pieces, |_, _| ())
    }

    /// Fills the payload from shared memory, which lies `at` there.
    pub fn read_shared(
        &mut self,
        job: Job<'_>,
        (address, at): (u64, usize),
        layout: Layout,
        payload: &mut Payload,
    ) -> Result<()> {
        self.check_shared(job, address, layout, TransferKind::Read)?;
        let (memory, mut start) = (self.cluster.memory.as_ref().expect("a span lies in memory"), 0);
        for (offset, len) in layout.pieces(address as u32) {
            payload.take_from(start, memory, at + offset..at + offset + len);
            start += len;
        }
        if payload.gaps.is_empty() {
            return Ok(());
        }
        let mut bytes =
            layout.pieces(address as u32).flat_map(|(offset, len)| at + offset..at + offset + len);
        let mut starts = payload
            .gaps
            .iter()
            .scan(0, |next, gap| bytes.nth(gap.start - std::mem::replace(next, gap.start + 1)));
        let computed = starts.find_map(|byte| self.spill_at(byte).filter(|it| it.is_computed));
        computed.map_or(Ok(()), |undefined| {
            self.tolerate_misuse(undefined, job.lane, "is copied out of shared memory")
        })
    }

    pub fn write_shared(
        &mut self,
        job: Job<'_>,
        (address, at): (u64, usize),
        layout: Layout,
        payload: &Payload,
        reduction: Option<Reduction>,
    ) -> Result<()> {
        self.check_shared(job, address, layout, kind_of(reduction))?;
        let (memory, mut start) = (self.cluster.memory.as_mut().expect("a span lies in memory"), 0);
        if layout.is_dense() && reduction.is_none() {
            memory.mark_initialised(at..at + layout.len);
        }
        for (offset, len) in layout.pieces(address as u32) {
            payload.put(start, memory, at + offset..at + offset + len, reduction);
            start += len;
        }
        self.cluster.spilled.retain(|&(_, byte), _| !(at..at + layout.span()).contains(&byte));
        self.grid.round.has_changed_state = true;
        Ok(())
    }

    /// Checks one run outside shared memory, and gives its extent and where it lies in that one's memory.
    fn reach_run(&mut self, job: Job<'_>, run: Run, kind: TransferKind) -> Result<(Extent, Range<usize>)> {
        let writes = matches!(kind, TransferKind::Write | TransferKind::Reduce);
        let is_allowed = |it: &Extent| {
            matches!(it.storage, Storage::Global(_)) || it.storage == Storage::Params && !writes
        };
        let Some(extent) = self.extent(run.address, run.len as u32, writes).filter(is_allowed) else {
            if writes && self.extent(run.address, run.len as u32, false).is_some_and(|it| !it.is_writable) {
                let message = "an asynchronous copy's write is not allowed there";
                return Err(self.fault_at(FaultKind::ReadOnly, job.lane, run.address, message));
            }
            return Err(self.bad_span(job.lane, run.address, run.len, "global"));
        };
        let at = extent.offset + (run.address - extent.address) as usize;
        if let Storage::Global(index) = extent.storage {
            let order = if kind == TransferKind::Reduce { Order::Relaxed } else { Order::Plain };
            let footprint =
                Footprint::new(run.address, at, &Row::ZERO, 1 << (job.lane % LANES), run.len as u32);
            self.touch_global(
                &Access { order, space: crate::syntax::Space::Global, ..*job.access },
                index,
                &footprint,
                false,
                writes,
            )?;
            if extent.is_host {
                self.space.fetch(self.grid.mappings.key(index), at..at + run.len);
            }
        }
        if extent.can_race {
            self.check_transfer(job, (false, kind), [(run.address, run.len)].into_iter(), |_, _| ())?;
        }
        Ok((extent, at..at + run.len))
    }

    pub fn read_run(
        &mut self,
        job: Job<'_>,
        run: Run,
        kind: TransferKind,
        payload: &mut Payload,
    ) -> Result<()> {
        let (extent, bytes) = self.reach_run(job, run, kind)?;
        if let (Storage::Global(index), Some(overlay)) = (extent.storage, &self.grid.overlay)
            && overlay.may_hold(index, &bytes)
        {
            return Err(self.leave_isolation());
        }
        payload.take_from(run.start, self.contents(extent.storage), bytes);
        Ok(())
    }

    pub fn write_run(
        &mut self,
        job: Job<'_>,
        run: Run,
        payload: &Payload,
        reduction: Option<Reduction>,
    ) -> Result<()> {
        let (extent, bytes) = self.reach_run(job, run, kind_of(reduction))?;
        let Storage::Global(index) = extent.storage else { unreachable!("only global memory is written") };
        let key = self.grid.mappings.key(index);
        if let Some(overlay) = &mut self.grid.overlay {
            let new =
                Some(&payload.bytes[run.start..run.start + run.len]).filter(|_| payload.gaps.is_empty());
            let stored = new.and_then(|new| overlay.write(index, self.space.contents(key), bytes.start, new));
            return stored.ok_or_else(|| self.leave_isolation());
        }
        if reduction.is_some()
            && self.grid.launch.checks.uninitialised
            && let Some(at) = self.space.contents(key).first_uninitialised(bytes.clone())
        {
            self.tolerate(FaultKind::Uninitialised, self.pc, |turn| {
                let (address, message) = (
                    run.address + (at - bytes.start) as u64,
                    "a bulk reduction updates a value that was never set",
                );
                turn.fault_at(FaultKind::Uninitialised, job.lane, address, message)
            })?;
        }
        payload.put(run.start, self.space.memory(key), bytes.clone(), reduction);
        // A shorter gap may be padding.
        for gap in payload.gaps_in(run.start, run.len).filter(|gap| gap.len() >= 16).take(1) {
            let address = run.address + gap.start as u64;
            let message = format!("uninitialised shared memory is copied to {}", self.place(address));
            let copy = self.fault(FaultKind::Uninitialised, job.lane, message);
            self.space.memory(key).copies.insert(bytes.start + gap.start..bytes.start + gap.end, copy.into());
        }
        if extent.is_host {
            self.space.flush(key, bytes);
        }
        (self.grid.round.has_changed_state, self.grid.round.has_changed_global) = (true, true);
        Ok(())
    }
}
