//! The accesses of bulk copies and of `wgmma`.
//!
//! Their bytes move at once, and their stamps stay in flight for good. Such a stamp is over for a thread that has
//! learned so from the wait that ends it, or from another thread.

use super::clock::{Clock, Who};
use super::order::{BlockOrder, Evidence};
use super::shadow::{PAGE_BYTES, Page, Plane};
use super::stamp::{
    BENIGN, DETACHED, FLAGS, Layout, STRONG, Stamp, THREAD, WRITES, is_in_flight, is_non_coherent, thread_of,
};
use super::{BlockRaces, Cause, ClusterRaces, DeviceRaces, Problem, Race};
use crate::ir::{Access, Completion, Op, Program};
use crate::lanes::LANES;
use crate::room::Room;
use std::ops::Range;

/// The threads of a warpgroup.
pub const WARPGROUP: usize = 4 * LANES;

/// What the arrivals at a barrier have published.
#[derive(Default)]
pub struct Phases {
    pub current: Clock,
    pub completed: Clock,
    /// For an `mbarrier`: the block, the thread and the time of its `mbarrier.init`.
    pub birth: Option<(u64, usize, u64)>,
}

impl Phases {
    pub fn complete(&mut self) {
        self.completed.join(&std::mem::take(&mut self.current));
    }
}

/// One end of one asynchronous operation.
#[derive(Clone, Copy)]
pub struct Transfer<'a> {
    pub program: &'a Program,
    pub access: &'a Access,
    /// The thread that starts it.
    pub thread: usize,
    /// What stands for the thread in its stamps: itself, or its [`Who::Sender`].
    pub agent: usize,
    pub time: u64,
    pub is_shared: bool,
    pub kind: TransferKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TransferKind {
    Read,
    Write,
    Reduce,
    /// A read that is taken to be over at once, of a tensor map.
    Fetch,
}

/// Whose work a stamp in flight is, and when, unless it is a `cp.async`'s.
#[inline]
pub fn work_of(program: &Program, layout: Layout, stamp: Stamp) -> Option<(u64, Who, u64)> {
    let who = match program.access_at(layout.site_of(stamp))?.completion? {
        Completion::Mbarrier => Who::Sender(thread_of(stamp)),
        Completion::BulkGroup if stamp & WRITES != 0 => Who::BulkWrites(thread_of(stamp)),
        Completion::BulkGroup => Who::BulkReads(thread_of(stamp)),
        Completion::WgmmaGroup => Who::Products(thread_of(stamp) / WARPGROUP),
    };
    Some((layout.block_of(stamp), who, layout.time_of(stamp)))
}

struct Judge<'a> {
    transfer: &'a Transfer<'a>,
    layout: Layout,
    order: &'a BlockOrder,
    is_private: bool,
    stamp: Stamp,
    /// Stamps that have passed, and warps' worth of them that would: writes, and then the others.
    passed: [Stamp; 2],
    passed_warps: [[Stamp; 8]; 2],
}

impl Judge<'_> {
    /// Why the transfer may not follow `old`, which is in the plane of writes or in another.
    #[inline(always)]
    fn objection(&mut self, old: Stamp, plane: usize) -> Option<Cause> {
        let (warp, slot) = (old | (LANES as u64 - 1), thread_of(old) / LANES % 8);
        if old == 0 || old == self.passed[plane] || warp == self.passed_warps[plane][slot] {
            return None;
        }
        let verdict = self.weigh(old);
        match verdict {
            Ok(true) => self.passed_warps[plane][slot] = warp,
            _ => self.passed[plane] = old,
        }
        verdict.err()
    }

    /// On success, says whether the other lanes of that warp would pass too.
    fn weigh(&self, old: Stamp) -> Result<bool, Cause> {
        let (Transfer { program, thread, kind, .. }, layout, order) =
            (*self.transfer, self.layout, self.order);
        let (serial, other, time) = (layout.block_of(old), thread_of(old), layout.time_of(old));
        let only_reads = matches!(kind, TransferKind::Read | TransferKind::Fetch);
        if self.is_private && serial != order.serial
            || only_reads && old & WRITES == 0
            || kind == TransferKind::Reduce && old & FLAGS == WRITES | STRONG | BENIGN
        {
            return Ok(false);
        }
        if is_in_flight(old) {
            let is_over = match work_of(program, layout, old) {
                Some(work) => order.knows(thread, work),
                None => order.sees_copy(thread, (serial, other, time)),
            };
            return if is_over { Ok(false) } else { Err(Cause::InFlight) };
        }
        if is_non_coherent(old) {
            return Err(Cause::NonCoherent);
        }
        let (op, knows) =
            (program.op_at(layout.site_of(old)), |who| order.knows(thread, (serial, who, time)));
        let is_warp_over = serial == order.serial && time < order.floor
            || knows(Who::Warp(other / LANES))
            || matches!(op, Op::Load(_)) && knows(Who::Loads(other / LANES));
        let is_own = serial == order.serial && other == thread;
        let enough = if only_reads { Evidence::Relayed } else { Evidence::Observed };
        if !is_warp_over && !is_own && !order.sees(thread, (serial, other, time), enough) {
            return Err(Cause::Unordered);
        }
        // Libraries feed `wgmma` from `cp.async` with no fence, and need none to overwrite memory.
        if !only_reads || !matches!(op, Op::Store(_) | Op::Atomic(..)) {
            return Ok(is_warp_over);
        }
        let is_shared = self.transfer.is_shared;
        if knows(Who::FencedBlock(is_shared)) || knows(Who::FencedWarp(other / LANES, is_shared)) {
            return Ok(is_warp_over);
        }
        if knows(Who::FencedThread(other, is_shared)) { Ok(false) } else { Err(Cause::NoProxyFence) }
    }

    #[inline(always)]
    fn scan(
        &mut self,
        stamps: &Plane,
        plane: usize,
        granules: Range<usize>,
    ) -> Option<(usize, Stamp, Cause)> {
        let mut at = granules.start;
        while at < granules.end {
            let (old, count) = stamps.repeated(at, granules.end);
            if let Some(cause) = self.objection(old, plane) {
                return Some((at, old, cause));
            }
            at += count;
        }
        None
    }

    /// Checks and records some granules of a page.
    #[inline(always)]
    fn record(&mut self, page: &mut Page, granules: Range<usize>) -> Option<(usize, Stamp, Cause)> {
        let (kind, stamp, shift) = (self.transfer.kind, self.stamp, page.shift);
        let mut conflict = self.scan(&page.write, 0, granules.clone());
        if page.has_strong || matches!(kind, TransferKind::Write | TransferKind::Reduce) {
            for plane in &page.others {
                conflict = conflict.or(self.scan(plane, 1, granules.clone()));
            }
        }
        page.has_strong |= kind == TransferKind::Reduce;
        if kind == TransferKind::Write {
            page.write.fill(shift, granules.clone(), stamp);
            page.others.iter_mut().for_each(|plane| plane.fill(shift, granules.clone(), 0));
            return conflict;
        }
        // A later operation of the same agent ends after this one, so it stands for both.
        let (mut at, same) = (granules.start, self.layout.identity() & !THREAD | FLAGS);
        let agents =
            if self.transfer.access.completion == Some(Completion::WgmmaGroup) { WARPGROUP } else { 1 };
        while at < granules.end {
            let (latest, count) = page.others[0].repeated(at, granules.end);
            let is_replaced =
                (latest ^ stamp) & same == 0 && thread_of(latest) / agents == thread_of(stamp) / agents;
            if latest != 0 && !is_replaced {
                page.others[1].fill(shift, at..at + count, latest);
            }
            at += count;
        }
        page.others[0].fill(shift, granules, stamp);
        conflict
    }
}

impl BlockRaces {
    /// Checks and records the runs of addresses that a transfer reaches. `on_write` hears of the last write of each,
    /// by its instruction's site.
    pub fn transfer(
        &mut self,
        (device, cluster): (&mut DeviceRaces, &mut ClusterRaces),
        room: &mut Room,
        transfer: &Transfer<'_>,
        runs: impl Iterator<Item = (u64, usize)>,
        mut on_write: impl FnMut(u64, usize),
    ) -> Result<(), Problem> {
        let (layout, Transfer { program, access, thread, is_shared, kind, .. }) = (device.layout, *transfer);
        if !layout.holds(self.order.serial, self.order.now) {
            return Err(Problem::OutOfTime);
        }
        let (time, agent) = match kind {
            TransferKind::Read | TransferKind::Write => (transfer.time, transfer.agent),
            TransferKind::Reduce | TransferKind::Fetch => (self.order.now, thread),
        };
        let stamp = layout.stamp(self.order.serial, time, agent, access.site)
            | match kind {
                TransferKind::Read => DETACHED | BENIGN,
                TransferKind::Write => DETACHED | WRITES,
                TransferKind::Reduce => WRITES | STRONG | BENIGN,
                TransferKind::Fetch => 0,
            };
        let is_private = is_shared && !device.has_clusters;
        if is_shared && stamp & WRITES != 0 {
            (self.written_variables, self.unsettled_variables) = (!0, !0);
            self.record_deferred(program, layout, cluster);
        }
        let shadow = if is_shared { &mut cluster.memory.shadow } else { &mut device.memory.shadow };
        let (passed, passed_warps) = Default::default();
        let mut judge =
            Judge { transfer, layout, order: &self.order, is_private, stamp, passed, passed_warps };
        let mut verdict = Ok(());
        for (mut address, len) in runs {
            let (end, shift) = (address + len as u64, (address | len as u64 | 16).trailing_zeros());
            while address < end {
                let (page, start) = (shadow.page(address, shift), address / PAGE_BYTES * PAGE_BYTES);
                let stop = end.min(start + PAGE_BYTES);
                let granules =
                    (address - start) as usize >> page.shift..(stop - start) as usize >> page.shift;
                let write = page.write.get(granules.start);
                if write != 0 && !(is_private && layout.block_of(write) != self.order.serial) {
                    on_write(address, layout.site_of(write));
                }
                if let (Some((granule, old, cause)), Ok(())) = (judge.record(page, granules), &verdict) {
                    let (address, pc) =
                        (start + ((granule as u64) << page.shift), program.sites[access.site as usize]);
                    let (other, writes) =
                        (super::source_of(program, layout, old), [stamp, old].map(|it| it & WRITES != 0));
                    verdict = Err(Problem::Race(Race { thread, pc, address, other, writes, cause }));
                }
                shadow.count_growth(room).ok_or(Problem::OutOfMemory)?;
                address = stop;
            }
        }
        verdict
    }
}
