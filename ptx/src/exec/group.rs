//! Splits an access into groups of lanes that fall in one window or variable. Nearly always there
//! is one group, and it is checked with a few vector instructions.

use super::Result;
use super::regions::{Extent, Storage, rank_of};
use super::warp::Turn;
use crate::footprint::{Footprint, is_run};
use crate::ir::Access;
use crate::lanes::{ALL, LANES, Mask, Reg, Row, each, first, join, lanes_where};
use crate::syntax::Space;
use crate::{Memory, address};

/// Lanes whose accesses are allowed, and lie in one memory.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub storage: Storage,
    pub footprint: Footprint<'a>,
    pub can_race: bool,
    pub is_host: bool,
}

impl Group<'_> {
    #[inline(always)]
    pub fn is_initialised(&self, memory: &Memory) -> bool {
        /// Past this, asking lane by lane is quicker.
        const WIDEST: usize = 4096;
        memory.is_initialised() || {
            let span = self.footprint.span();
            span.len() <= WIDEST && memory.first_uninitialised(span).is_none()
                || each(self.footprint.lanes)
                    .all(|lane| memory.first_uninitialised(self.footprint.bytes_of(lane)).is_none())
        }
    }

    #[inline(always)]
    pub fn mark_initialised(&self, memory: &mut Memory) {
        if memory.is_initialised() {
            return;
        }
        if self.footprint.is_dense() {
            return memory.mark_initialised(self.footprint.span());
        }
        for lane in each(self.footprint.lanes) {
            memory.mark_initialised(self.footprint.bytes_of(lane));
        }
    }
}

impl Turn<'_> {
    /// The generic address that a lane accesses.
    #[inline(always)]
    pub fn address(&self, access: &Access, src: &[Reg], lane: usize) -> u64 {
        let (low, high) = (self.warp.registers[src[0]][lane], self.warp.registers[src[1]][lane]);
        if access.space.is_windowed() {
            join(low.wrapping_add(access.offset as u32), address::WINDOW)
        } else {
            join(low, high).wrapping_add_signed(access.offset)
        }
    }

    /// The first of `lanes`, and those that access the same memory. Fills `offsets` for them.
    #[inline(always)]
    pub fn group<'o>(
        &mut self,
        access: &Access,
        src: &[Reg],
        lanes: Mask,
        writes: bool,
        offsets: &'o mut Row,
    ) -> Result<Group<'o>> {
        if access.space == Space::Shared
            && let Some(index) = self.shared_variable(access, src[0], lanes, offsets)
        {
            let start = self.program.arena.variables[index].0;
            let (address, start) =
                (join(self.block.window + start, address::WINDOW), self.block.arena_start + start as usize);
            let footprint = Footprint::new(address, start, offsets, lanes, access.width);
            return Ok(Group {
                storage: Storage::Shared(index),
                footprint,
                can_race: self.grid.checks_races,
                is_host: false,
            });
        }
        let extent = self.admit(access, src, lanes, writes)?;
        if matches!(extent.storage, Storage::Shared(_)) && rank_of(extent.address) != self.block.rank {
            let lane = first(lanes) % LANES;
            self.visit(access, rank_of(extent.address), self.address(access, src, lane), lane, None)?;
        }
        Ok(self.group_within(access, src, lanes, extent, offsets))
    }

    /// A short cut for the commonest access: the shared variable that allows all of `lanes`.
    #[inline(always)]
    fn shared_variable(&self, access: &Access, base: Reg, lanes: Mask, offsets: &mut Row) -> Option<usize> {
        let bases = &self.warp.registers[base];
        let (arena, dynamic_bytes) = (&self.program.arena, self.grid.launch.dynamic_shared_bytes);
        let offset = (access.offset as u32).wrapping_sub(self.block.window);
        let index = match access.variable {
            Some(variable) => variable.into(),
            None => arena.variable_near(bases[first(lanes) % LANES].wrapping_add(offset), dynamic_bytes)?,
        };
        let bounds = arena.bounds(index, dynamic_bytes);
        let last = (bounds.end - bounds.start)
            .checked_sub(access.width)
            .filter(|_| bounds.start & (access.width - 1) == 0)?;
        let shift = offset.wrapping_sub(bounds.start);
        *offsets = Row::from_fn(|lane| bases[lane].wrapping_add(shift));
        let mut faults =
            Row::from_fn(|lane| offsets[lane].saturating_sub(last) | offsets[lane] & (access.width - 1));
        if lanes != ALL {
            faults.blend(&Row::ZERO, !lanes);
        }
        (faults.iter().fold(0, |all, fault| all | fault) == 0).then_some(index)
    }

    /// What allows the access of the first of `lanes`.
    #[inline(always)]
    pub fn admit(&mut self, access: &Access, src: &[Reg], lanes: Mask, writes: bool) -> Result<Extent> {
        let (lead, width) = (first(lanes) % LANES, access.width);
        let at = self.address(access, src, lead);
        match self.extent(at, width, writes) {
            Some(extent) if at & u64::from(width - 1) == 0 && is_in_space(extent.storage, access.space) => {
                Ok(extent)
            }
            _ => Err(self.bad_access(access, at, lead, writes)),
        }
    }

    /// Those of `lanes` that `extent` allows, like the first. One at fault is left for later.
    #[inline(always)]
    pub fn group_within<'o>(
        &self,
        access: &Access,
        src: &[Reg],
        lanes: Mask,
        extent: Extent,
        offsets: &'o mut Row,
    ) -> Group<'o> {
        let (lead, width) = (first(lanes) % LANES, access.width);
        let (low, high) = (&self.warp.registers[src[0]], &self.warp.registers[src[1]]);
        let (at, own, own_high) = (self.address(access, src, lead), low[lead], high[lead]);

        // How far the low word of an address may be from the lead's.
        let before = at - extent.address;
        let below = before.min(own.into()) as u32;
        let above = (extent.len - before - u64::from(width)).min((!own).into()) as u32;
        let can_race = extent.can_race && self.grid.checks_races;
        *offsets = *low;
        let is_local = matches!(extent.storage, Storage::Local(_));
        let placed = |origin: u32| {
            (at.wrapping_sub(origin.into()), (extent.offset + before as usize).wrapping_sub(origin as usize))
        };
        let is_whole = lanes == ALL && !is_local && above >= (LANES as u32 - 1) * width && is_run(low, width);
        if is_whole && high.is_all(own_high) {
            let footprint = Footprint::of_run(placed(own), offsets, width);
            return Group { storage: extent.storage, footprint, can_race, is_host: extent.is_host };
        }
        let lanes = lanes
            & lanes_where(|lane| {
                let strays = (high[lane] ^ own_high) | (low[lane] ^ own) & (width - 1);
                (low[lane].wrapping_sub(own - below) <= below + above) & (strays == 0)
            });
        let mut origin = own;
        if is_local {
            // Each lane has its own copy.
            *offsets = Row::from_fn(|lane| {
                low[lane].wrapping_sub(own - below).wrapping_add(lane as u32 * extent.len as u32)
            });
            origin = below;
        }
        let (address, start) = placed(origin);
        Group {
            storage: extent.storage,
            footprint: Footprint::new(address, start, offsets, lanes, width),
            can_race,
            is_host: extent.is_host,
        }
    }
}

#[inline(always)]
fn is_in_space(storage: Storage, space: Space) -> bool {
    match storage {
        _ if space == Space::Generic => true,
        Storage::Shared(_) => space == Space::Shared,
        Storage::Local(..) => space == Space::Local,
        Storage::Params => matches!(space, Space::Param | Space::Global),
        _ => true,
    }
}
