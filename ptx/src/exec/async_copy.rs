//! `cp.async`.
//!
//! The bytes move at once, but both ends stay in flight for the race checker until the thread waits, or
//! someone waits on the `mbarrier` that it has handed them to. With that checker off, the destination is uninitialised until then.

use super::Result;
use super::warp::Turn;
use crate::check::registers::Registers;
use crate::ir::{Access, Pc};
use crate::lanes::{Mask, Reg, Row, each, first, lanes_where};

/// An address and 16 bytes. A warp has as many rows beyond its program's.
pub const SPARE_ROWS: usize = 6;
/// Past this many, a warp's copies complete unasked.
const MOST_IN_FLIGHT: usize = 2048;

#[derive(Default)]
pub struct Copies {
    in_flight: Vec<Copy>,
    /// The storage of completed copies.
    unused: Vec<Registers>,
    /// How many groups each lane has committed.
    committed: Row,
}

/// One end of a copy.
struct Copy {
    is_store: bool,
    pc: Pc,
    access: Access,
    lanes: Mask,
    group: Row,
    /// The sources of the load or the store.
    operands: Registers,
}

impl Copies {
    pub fn clear(&mut self) {
        self.in_flight.clear();
    }

    pub fn commit(&mut self, lanes: Mask) {
        each(lanes).for_each(|lane| self.committed[lane] = self.committed[lane].wrapping_add(1));
    }
}

impl Turn<'_> {
    pub fn start_copy(&mut self, access: &Access, src: &[Reg], lanes: Mask) -> Result<()> {
        self.store(access, src, lanes, false)?;
        if !self.grid.checks_races {
            self.discard(access, src, lanes)?;
        }
        self.put_in_flight(access, src, lanes, true)
    }

    #[inline(never)]
    pub fn put_in_flight(&mut self, access: &Access, src: &[Reg], lanes: Mask, is_store: bool) -> Result<()> {
        if self.warp.copies.in_flight.len() == MOST_IN_FLIGHT {
            self.finish_copies(None, !0)?;
        }
        if self.warp.copies.unused.is_empty() {
            let bytes = 2 * size_of::<Copy>() + SPARE_ROWS * size_of::<Row>();
            self.take_room(bytes, lanes, "more copies in flight")?;
        }
        let copies = &mut self.warp.copies;
        let mut operands = copies.unused.pop().unwrap_or_default();
        operands.rows.resize(src.len(), Row::ZERO);
        operands.define_all();
        (0..).zip(src).for_each(|(to, &from)| operands.copy_from(to, &self.warp.registers, from, lanes));
        copies.in_flight.push(Copy {
            is_store,
            pc: self.pc,
            access: *access,
            lanes,
            group: copies.committed,
            operands,
        });
        Ok(())
    }

    pub fn hand_over_copies(&mut self, barrier: &Access, src: &[Reg], lanes: Mask) -> Result<()> {
        if !self.grid.checks_races {
            return self.finish_copies(None, lanes);
        }
        let Copies { in_flight, unused, .. } = &mut self.warp.copies;
        in_flight.iter_mut().for_each(|copy| copy.lanes &= !lanes);
        unused.extend(in_flight.extract_if(.., |copy| copy.lanes == 0).map(|copy| copy.operands));
        for (_, lanes) in self.warp.registers[src[0]].groups(lanes) {
            let address = self.address(barrier, src, first(lanes));
            let copies = self.block.races.order.hand_over_copies(self.warp.index, lanes);
            self.cluster.races.mbarriers.entry(address as u32).or_default().current.join(&copies);
        }
        Ok(())
    }

    pub fn wait_for_copies(&mut self, pending: Option<u32>, lanes: Mask) -> Result<()> {
        if self.grid.checks_races {
            self.block.races.order.wait_for_copies(self.warp.index, lanes);
        }
        self.finish_copies(pending, lanes)
    }

    /// Completes the copies of `lanes` but for their latest `pending` groups, or else all.
    fn finish_copies(&mut self, pending: Option<u32>, lanes: Mask) -> Result<()> {
        let (mut in_flight, committed, pc) =
            (std::mem::take(&mut self.warp.copies.in_flight), self.warp.copies.committed, self.pc);
        for copy in &mut in_flight {
            let is_due =
                |lane: usize| pending.is_none_or(|it| committed[lane].wrapping_sub(copy.group[lane]) > it);
            let due = lanes_where(is_due) & lanes & copy.lanes;
            if due != 0 {
                let spare: smallvec::SmallVec<[Reg; SPARE_ROWS]> =
                    (self.program.rows as Reg..).take(copy.operands.rows.len()).collect();
                (0..)
                    .zip(&spare)
                    .for_each(|(from, &to)| self.warp.registers.copy_from(to, &copy.operands, from, due));
                (self.pc, copy.lanes) = (copy.pc, copy.lanes & !due);
                if copy.is_store {
                    self.store(&copy.access, &spare, due, true)?;
                } else {
                    self.check_load(&copy.access, &spare, due, true)?;
                }
            }
        }
        self.warp
            .copies
            .unused
            .extend(in_flight.extract_if(.., |copy| copy.lanes == 0).map(|copy| copy.operands));
        (self.warp.copies.in_flight, self.pc) = (in_flight, pc);
        Ok(())
    }
}
