//! Which instruction reached which global memory, so that a race between launches can name its lines.

use super::warp::Turn;
use super::{coordinates, report};
use crate::footprint::Footprint;
use crate::ir::Pc;
use crate::lanes::first;
use crate::{Kernel, Site};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Further pairs of an instruction and an allocation are not logged.
const MOST_ENTRIES: usize = 4096;

/// Roughly what one instruction has touched in one allocation.
#[derive(Clone, Debug)]
struct Entry {
    /// The cluster that first made it, if that ran in isolation, and the allocation's address.
    serial: u64,
    allocation: u64,
    pc: Pc,
    writes: bool,
    addresses: Range<u64>,
    /// Which addresses modulo 64, which tells the fields of a struct apart.
    residues: u64,
    /// The first thread that ran it.
    block: [u32; 3],
    thread: [u32; 3],
}

#[derive(Default)]
pub struct AccessLog {
    entries: Vec<Entry>,
    /// By allocation, instruction, and whether it writes.
    positions: FxHashMap<(u64, Pc, bool), usize>,
    /// The cluster that is running in isolation, or 0.
    pub serial: u64,
}

/// Where in a kernel a launch's accesses to global memory were made.
#[derive(Clone, Debug)]
pub struct Accesses {
    kernel: Kernel,
    entries: Box<[Entry]>,
}

impl AccessLog {
    pub fn clear(&mut self) {
        if !self.entries.is_empty() {
            self.entries.clear();
            self.positions.clear();
        }
    }

    /// Adds what other clusters have logged. The result does not depend on the order in which logs are merged.
    pub fn merge(&mut self, other: Self) {
        for theirs in other.entries {
            let position = *self
                .positions
                .entry((theirs.allocation, theirs.pc, theirs.writes))
                .or_insert(self.entries.len());
            let Some(ours) = self.entries.get_mut(position) else {
                self.entries.push(theirs);
                continue;
            };
            let addresses = ours.addresses.start.min(theirs.addresses.start)
                ..ours.addresses.end.max(theirs.addresses.end);
            let residues = ours.residues | theirs.residues;
            *ours = Entry {
                addresses,
                residues,
                ..if theirs.serial < ours.serial { theirs } else { ours.clone() }
            };
        }
    }

    pub fn snapshot(&self, kernel: &Kernel) -> Accesses {
        let mut entries: Box<[Entry]> = self.entries.as_slice().into();
        if entries.first().is_some_and(|it| it.serial != 0) {
            entries.sort_unstable_by_key(|it| (it.serial, it.pc, it.allocation, it.writes));
        }
        Accesses { kernel: kernel.clone(), entries }
    }
}

impl Accesses {
    /// The kernel's name.
    pub fn kernel(&self) -> &str {
        self.kernel.name()
    }

    /// The instruction that is likeliest to have read or written an address. Its thread may be another.
    pub fn site(&self, address: u64, writes: bool) -> Option<Site> {
        let is_match = |it: &&Entry| {
            it.writes == writes && it.addresses.contains(&address) && it.residues >> (address % 64) & 1 != 0
        };
        let entry = self.entries.iter().find(is_match)?;
        Some(report::site(&self.kernel.0, entry.pc, entry.block, entry.thread))
    }
}

impl Turn<'_> {
    #[inline(never)]
    pub fn log_access(&mut self, allocation: usize, footprint: &Footprint<'_>, writes: bool) {
        let lead = first(footprint.lanes);
        let base = footprint.address_of(lead).wrapping_sub(footprint.bytes_of(lead).start as u64);
        let (AccessLog { entries, positions, serial }, allocation) =
            (&mut self.grid.log, self.grid.mappings.allocation(allocation).address);
        let position = match positions.get(&(allocation, self.pc, writes)) {
            Some(&position) => position,
            None if entries.len() >= MOST_ENTRIES && *serial == 0 => return,
            None => {
                let thread = coordinates(self.warp.thread(lead) as u64, self.grid.launch.block);
                let (start, block) = (footprint.address_of(lead), self.block.index);
                entries.push(Entry {
                    serial: *serial,
                    allocation,
                    pc: self.pc,
                    writes,
                    addresses: start..start,
                    residues: 0,
                    block,
                    thread,
                });
                *positions.entry((allocation, self.pc, writes)).or_insert(entries.len() - 1)
            }
        };
        let Entry { addresses, residues, .. } = &mut entries[position];
        footprint.for_each_run(|bytes| {
            let (start, end) = (base + bytes.start as u64, base + bytes.end as u64);
            *addresses = addresses.start.min(start)..addresses.end.max(end);
            *residues |= (u64::MAX >> (64 - bytes.len().min(64))).rotate_left((start % 64) as u32);
        });
    }
}
