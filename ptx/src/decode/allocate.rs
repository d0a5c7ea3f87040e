//! Linear-scan allocation of rows.
//!
//! Compilers name thousands of registers and keep few alive. Sharing rows keeps a block's
//! registers in the host's cache.

use super::simplify::branch_targets;
use crate::ir::{Inst, Preload};
use crate::lanes::Reg;
use std::{cmp::Reverse, collections::BinaryHeap, ops::Range};

const UNASSIGNED: Reg = Reg::MAX;

pub struct Allocator {
    /// The real row of each virtual one.
    assigned: Vec<Reg>,
    next: Reg,
    unset: Vec<Reg>,
}

/// The instructions between which a row must keep its value.
struct Interval {
    row: Reg,
    first: usize,
    last: usize,
    /// Whether the first instruction always writes it, and once loops are known, whether every path starts there.
    starts_fresh: bool,
}

impl Allocator {
    /// Gives the first rows to the preloads that `code` reads, and lists those.
    pub fn new<'a>(rows: &[Option<Preload>], code: impl Iterator<Item = &'a Inst>) -> (Self, Vec<Preload>) {
        let (mut assigned, mut preloads) = (vec![UNASSIGNED; rows.len()], Vec::new());
        for row in code.flat_map(Inst::reads).map(|row| row as usize) {
            if let (Some(preload), UNASSIGNED) = (rows[row], assigned[row]) {
                assigned[row] = preloads.len() as Reg;
                preloads.push(preload);
            }
        }
        (Self { assigned, next: preloads.len() as Reg, unset: Vec::new() }, preloads)
    }

    /// The rows of values that some path may read without writing them.
    pub fn unset_rows(mut self) -> Vec<Reg> {
        self.unset.sort_unstable();
        self.unset.dedup();
        self.unset
    }

    pub fn rows(&self) -> usize {
        self.next as usize
    }

    /// Rewrites one function to use real rows of its own, and gives their range.
    pub fn allocate(&mut self, code: &mut [Inst]) -> Range<Reg> {
        let start = self.next;
        let mut intervals = self.intervals(code);
        extend_over_loops(&mut intervals, code);
        intervals.sort_by_key(|interval| interval.first);

        let (mut live, mut free) = (BinaryHeap::new(), Vec::new());
        for interval in intervals {
            while let Some(&Reverse((last, row))) = live.peek()
                && last < interval.first
            {
                live.pop();
                free.push(row);
            }
            let row = free.pop().unwrap_or(self.next);
            self.next = self.next.max(row + 1);
            self.assigned[interval.row as usize] = row;
            self.unset.extend((!interval.starts_fresh).then_some(row));
            live.push(Reverse((interval.last, row)));
        }
        for inst in code {
            inst.reads_mut().for_each(|row| *row = self.assigned[*row as usize]);
            inst.operands.dst.iter_mut().for_each(|row| *row = self.assigned[*row as usize]);
        }
        start..self.next
    }

    fn intervals(&self, code: &[Inst]) -> Vec<Interval> {
        let mut intervals = Vec::new();
        let mut index_of = rustc_hash::FxHashMap::default();
        for (pc, inst) in code.iter().enumerate() {
            let reads = inst.reads().map(|row| (row, false));
            let writes = inst.operands.dst.iter().map(|&row| (row, inst.guard.is_none()));
            for (row, starts_fresh) in reads.chain(writes) {
                if self.assigned[row as usize] == UNASSIGNED {
                    let index = *index_of.entry(row).or_insert_with(|| {
                        intervals.push(Interval { row, first: pc, last: pc, starts_fresh });
                        intervals.len() - 1
                    });
                    intervals[index].last = pc;
                }
            }
        }
        intervals
    }
}

/// Stretches each interval over the loops that could carry its value from one pass to the next.
fn extend_over_loops(intervals: &mut [Interval], code: &[Inst]) {
    // Disjoint and in order, as first and last instruction.
    let mut loops: Vec<(usize, usize)> = Vec::new();
    for (pc, inst) in code.iter().enumerate() {
        let earliest = inst.op.targets().iter().min().map(|&target| target as usize);
        if let Some(mut head) = earliest.filter(|&head| head <= pc) {
            while let Some((inner, _)) = loops.pop_if(|&mut (_, end)| end >= head) {
                head = head.min(inner);
            }
            loops.push((head, pc));
        }
    }
    let around = |pc: usize| {
        let found = loops.get(loops.partition_point(|&(_, end)| end < pc));
        found.copied().filter(|&(head, _)| head <= pc).unwrap_or((pc, pc))
    };
    let mut entries = 0;
    let entries_before: Vec<u32> = (branch_targets(code).into_iter())
        .map(|is_target| {
            entries += u32::from(is_target);
            entries
        })
        .collect();
    for interval in intervals {
        let has_one_entry = entries_before[interval.first] == entries_before[interval.last];
        interval.starts_fresh &= has_one_entry;
        if !interval.starts_fresh {
            (interval.first, interval.last) = (around(interval.first).0, around(interval.last).1);
        }
    }
}
