//! Loads, stores and atomics.

use super::Result;
use super::group::Group;
use super::regions::{Storage, memory};
use super::warp::Turn;
use crate::Memory;
use crate::check::race::Touch;
use crate::lanes::{ALL, LANES, Mask, Operands, Reg, Row, each, has, spread, widely};
use crate::program::{Access, Order, Update, UpdateKind, Users};

impl Turn<'_, '_, '_> {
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
            let mut offsets = Row::ZERO;
            let group = self.group(access, &operands.src, lanes, false, &mut offsets)?;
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
            let mut offsets = Row::ZERO;
            let group = self.group(access, src, lanes, true, &mut offsets)?;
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
            let mut offsets = Row::ZERO;
            let group = self.group(access, src, lanes, true, &mut offsets)?;
            lanes &= !group.footprint.lanes;
            self.forget_spills(&group);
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
            let mut offsets = Row::ZERO;
            let group = self.group(access, src, lanes, true, &mut offsets)?;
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
