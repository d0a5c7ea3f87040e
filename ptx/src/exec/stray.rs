//! Accesses that are out of bounds by so little that a GPU would not notice.

use super::Result;
use super::group::Group;
use super::warp::Turn;
use crate::address::RESERVED_ADDRESSES;
use crate::ir::Access;
use crate::lanes::{Mask, Reg, Row, first};
use crate::{Fault, FaultKind, Region};

/// How far past a shared, local or constant variable a GPU is taken to have memory.
const SLACK: u64 = 1024;
/// What a stray access costs the budget, in instructions.
const COST: u64 = 64;

impl Turn<'_> {
    /// As [`Self::group`]. If the first lane strays and the launch goes on, that lane is dropped instead.
    #[inline(always)]
    pub fn group_or_skip<'o>(
        &mut self,
        access: &Access,
        src: &[Reg],
        lanes: &mut Mask,
        writes: bool,
        offsets: &'o mut Row,
    ) -> Result<Option<Group<'o>>> {
        match self.group(access, src, *lanes, writes, offsets) {
            Ok(group) => Ok(Some(group)),
            Err(fault) => {
                self.pass_over(fault)?;
                *lanes &= !(1 << first(*lanes));
                Ok(None)
            }
        }
    }

    #[cold]
    fn pass_over(&mut self, fault: Box<Fault>) -> Result<()> {
        let place = fault.place.as_ref().filter(|_| fault.kind == FaultKind::OutOfBounds);
        let is_unnoticed = place.filter(|_| self.grid.launch.goes_on).is_some_and(|place| {
            if !RESERVED_ADDRESSES.contains(&place.address) {
                return self.space.is_mapped(place.address);
            }
            place.region != Region::Unmapped
                && (place.offset as u64).wrapping_add(SLACK) < place.len + 2 * SLACK
        });
        if !is_unnoticed {
            return Err(fault);
        }
        self.grid.charge(COST);
        self.tolerate(FaultKind::OutOfBounds, self.pc, |_| fault)
    }
}
