//! Loads, stores and atomics.
//!
//! An access is split into groups of lanes that fall in one window or variable. Nearly always
//! there is one group, and it is checked with a few vector instructions.

use super::Result;
use super::regions::{Extent, Storage, memory};
use super::warp::Turn;
use crate::check::race::Touch;
use crate::footprint::Footprint;
use crate::lanes::{
    ALL, LANES, Mask, Operands, Reg, Row, each, first, has, join, lanes_where, spread, widely,
};
use crate::program::{Access, Order, Update, UpdateKind, Users};
use crate::syntax::Space;
use crate::{Memory, address};

/// Lanes whose accesses are allowed, and lie in one memory.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub storage: Storage,
    pub footprint: Footprint<'a>,
    can_race: bool,
}

impl Group<'_> {
    #[inline(always)]
    fn is_initialised(&self, memory: &Memory) -> bool {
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
    fn mark_initialised(&self, memory: &mut Memory) {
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

impl Turn<'_, '_, '_> {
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

    /// What allows the access of the first of `lanes`.
    #[inline(always)]
    fn admit(&self, access: &Access, src: &[Reg], lanes: Mask, writes: bool) -> Result<Extent> {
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
    fn group<'o>(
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
        let lanes = lanes
            & lanes_where(|lane| {
                let strays = (high[lane] ^ own_high) | (low[lane] ^ own) & (width - 1);
                (low[lane].wrapping_sub(own - below) <= below + above) & (strays == 0)
            });
        let mut origin = own;
        *offsets = *low;
        if let Storage::Local(_) = extent.storage {
            // Each lane has its own copy.
            *offsets = Row::from_fn(|lane| {
                low[lane].wrapping_sub(own - below).wrapping_add(lane as u32 * extent.len as u32)
            });
            origin = below;
        }
        let (address, start) =
            (at.wrapping_sub(origin.into()), (extent.offset + before as usize).wrapping_sub(origin as usize));
        Group {
            storage: extent.storage,
            footprint: Footprint::new(address, start, offsets, lanes, width),
            can_race: extent.can_race && self.grid.races.is_some(),
        }
    }

    #[inline(always)]
    pub fn memory(&mut self, storage: Storage) -> &mut Memory {
        memory(storage, self.grid, &mut self.block.shared, &mut self.warp.locals)
    }

    /// `silent` are the lanes that write what is already there.
    #[inline(always)]
    fn check_races(
        &mut self,
        access: &Access,
        group: &Group<'_>,
        reads: bool,
        silent: Option<Mask>,
    ) -> Result<()> {
        if !self.grid.launch.unfinished.is_empty() {
            self.check_early(access, &group.footprint, silent.is_some())?;
        }
        let Some(device) = self.grid.races.as_deref_mut().filter(|_| group.can_race) else { return Ok(()) };
        let touch = Touch {
            program: self.program,
            access,
            footprint: group.footprint,
            warp: self.warp.index,
            shared: if let Storage::Shared(index) = group.storage { Some(index) } else { None },
            reads,
            writes: silent.is_some(),
            silent: silent.unwrap_or(0),
        };
        self.block.races.touch(device, &touch).map_err(|problem| self.race(problem, group.footprint.lanes))
    }

    #[inline(always)]
    pub fn load(&mut self, access: &Access, operands: &Operands, lanes: Mask) -> Result<()> {
        widely(
            #[inline(always)]
            || self.load_groups(access, operands, lanes),
        )
    }

    #[inline(always)]
    pub fn store(&mut self, access: &Access, src: &[Reg], lanes: Mask) -> Result<()> {
        widely(
            #[inline(always)]
            || self.store_groups(access, src, lanes),
        )
    }

    /// The lanes that will use what they load.
    #[inline(always)]
    fn users(&self, access: &Access, guards: &[Reg]) -> Mask {
        if access.users == Users::All {
            return ALL;
        }
        let lanes = guards.iter().fold(0, |lanes, &guard| lanes | self.warp.registers[guard].mask());
        if access.users == Users::GuardedWarps { spread(lanes != 0) } else { lanes }
    }

    #[inline(always)]
    fn load_groups(&mut self, access: &Access, operands: &Operands, mut lanes: Mask) -> Result<()> {
        if access.order != Order::Plain {
            self.warp.watch(access);
        }
        while lanes != 0 {
            let (extent, mut offsets) = (self.admit(access, &operands.src, lanes, false)?, Row::ZERO);
            let group = self.group(access, &operands.src, lanes, extent, &mut offsets);
            let footprint = &group.footprint;
            lanes &= !footprint.lanes;
            let used = footprint.of_lanes(self.users(access, &operands.src[2..]));
            if used.lanes != 0 {
                self.check_races(access, &Group { footprint: used, ..group }, true, None)?;
            }
            if self.grid.launch.checks.uninitialised && !group.is_initialised(self.memory(group.storage)) {
                self.note_uninitialised(access, operands, &group);
            }
            let memory = memory(group.storage, self.grid, &mut self.block.shared, &mut self.warp.locals);
            footprint.gather(memory.bytes(), &mut self.warp.registers.rows, &operands.dst);
        }
        Ok(())
    }

    #[inline(always)]
    fn store_groups(&mut self, access: &Access, src: &[Reg], mut lanes: Mask) -> Result<()> {
        let all = lanes;
        while lanes != 0 {
            let (extent, mut offsets) = (self.admit(access, src, lanes, true)?, Row::ZERO);
            let group = self.group(access, src, lanes, extent, &mut offsets);
            let footprint = &group.footprint;
            lanes &= !footprint.lanes;
            let memory = memory(group.storage, self.grid, &mut self.block.shared, &mut self.warp.locals);
            if !matches!(group.storage, Storage::Local(_)) {
                self.warp.last_store = (self.pc, all);
            }
            let changed = footprint.scatter(memory.bytes_mut(), &self.warp.registers.rows, &src[2..]);
            group.mark_initialised(memory);
            self.check_races(access, &group, false, Some(!changed))?;
            if self.warp.registers.any_undefined() {
                self.store_undefined(&src[2..], &group)?;
            } else if let Storage::Device(_) = group.storage {
                self.warp.records.store_fields(&group, footprint.lanes, self.grid.memories);
            }
        }
        Ok(())
    }

    /// Marks what a store would write as uninitialised.
    pub fn discard(&mut self, access: &Access, src: &[Reg], mut lanes: Mask) -> Result<()> {
        while lanes != 0 {
            let (extent, mut offsets) = (self.admit(access, src, lanes, true)?, Row::ZERO);
            let group = self.group(access, src, lanes, extent, &mut offsets);
            lanes &= !group.footprint.lanes;
            let memory = self.memory(group.storage);
            if group.footprint.is_dense() {
                memory.discard(group.footprint.span());
            } else {
                each(group.footprint.lanes).for_each(|lane| memory.discard(group.footprint.bytes_of(lane)));
            }
        }
        Ok(())
    }

    pub fn atomic(
        &mut self,
        access: &Access,
        update: &Update,
        operands: &Operands,
        mut lanes: Mask,
    ) -> Result<()> {
        let (Operands { dst, src }, mut has_changed) = (operands, false);
        self.grid.charge(lanes.count_ones().into());
        let mask = u128::MAX >> (128 - 8 * access.width);
        self.warp.last_store = (self.pc, lanes);
        while lanes != 0 {
            let (extent, mut offsets) = (self.admit(access, src, lanes, true)?, Row::ZERO);
            let group = self.group(access, src, lanes, extent, &mut offsets);
            lanes &= !group.footprint.lanes;
            self.check_races(access, &group, !dst.is_empty(), Some(0))?;
            let reads = update.kind != UpdateKind::Exchange || !dst.is_empty();
            if self.grid.launch.checks.uninitialised
                && !group.is_initialised(self.memory(group.storage))
                && reads
            {
                if update.kind == UpdateKind::Exchange {
                    self.note_uninitialised(access, operands, &group);
                } else {
                    self.require_initialised(access, src, &group)?;
                }
            }
            // The seed picks the lane that goes first, and the direction.
            let (turn, step) = (self.grid.rng.below(LANES), [1, LANES - 1][self.grid.rng.below(2)]);
            let memory = memory(group.storage, self.grid, &mut self.block.shared, &mut self.warp.locals);
            let (registers, is_shared) =
                (&mut self.warp.registers, matches!(group.storage, Storage::Shared(_)));
            let (operand, replacement) = src[2..].split_at(access.width.div_ceil(4) as usize);
            for lane in (0..LANES)
                .map(|nth| (turn + nth * step) % LANES)
                .filter(|&lane| has(group.footprint.lanes, lane))
            {
                let value = |rows: &[Reg]| {
                    rows.iter().rev().fold(0, |all, &reg| all << 32 | u128::from(registers[reg][lane])) & mask
                };
                let bytes = &mut memory.bytes_mut()[group.footprint.bytes_of(lane)];
                let old = bytes.iter().rev().fold(0, |all, &byte| all << 8 | u128::from(byte));
                let new = (update.apply)(old, value(operand), value(replacement), is_shared) & mask;
                bytes.iter_mut().zip(new.to_le_bytes()).for_each(|(to, from)| *to = from);
                dst.iter()
                    .zip([0, 32, 64, 96])
                    .for_each(|(&reg, shift)| registers[reg][lane] = (old >> shift) as u32);
                has_changed |= new != old;
            }
            group.mark_initialised(memory);
        }
        self.grid.has_progressed |= has_changed;
        if !has_changed && !dst.is_empty() {
            self.warp.watch(access);
        }
        Ok(())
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
