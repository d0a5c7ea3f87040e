//! Loads, stores and atomics.

use super::Result;
use super::group::Group;
use super::regions::{Storage, contents, memory};
use super::warp::Turn;
use crate::check::race::Touch;
use crate::footprint::Footprint;
use crate::ir::{Access, Order, Scope, Update, Users};
use crate::lanes::{ALL, LANES, Mask, Operands, Reg, Row, each, has, spread, widely};
use crate::{Memory, TouchKind};

/// What an access does to its bytes.
#[derive(Clone, Copy, Default)]
pub struct Effect {
    /// Whether a value is read and used.
    pub reads: bool,
    pub writes: bool,
    /// The lanes that write what is already there, and those of them that do so only up to rounding.
    pub silent: Mask,
    pub inexact: Mask,
    /// Whether it is the end of an asynchronous copy.
    pub completes: bool,
}

impl Turn<'_> {
    #[inline(always)]
    pub fn memory(&mut self, storage: Storage) -> &mut Memory {
        memory(storage, self.space, self.grid, &mut self.cluster.memory, &mut self.warp.locals)
    }

    #[inline(always)]
    pub fn contents(&mut self, storage: Storage) -> &Memory {
        contents(storage, self.space, self.grid, &mut self.cluster.memory, &mut self.warp.locals)
    }

    /// Shows an access to global memory to the checks between launches.
    #[inline(always)]
    pub fn touch_global(
        &mut self,
        access: &Access,
        index: usize,
        footprint: &Footprint<'_>,
        reads: bool,
        writes: bool,
    ) -> Result<()> {
        if access.order != Order::Plain && self.grid.overlay.is_some() && !self.can_be_put_off(access) {
            return Err(self.leave_isolation());
        }
        if !self.grid.launch.unfinished.is_empty() {
            self.check_early(access, footprint, writes)?;
        }
        let is_atomic = access.order != Order::Plain && access.scope == Scope::Device;
        let kind = TouchKind::ALL[2 * usize::from(is_atomic) + usize::from(writes)];
        if let grown @ 1.. = self.grid.mappings.touch(index, kind, footprint) {
            self.take_room(grown, footprint.lanes, "the race checker to follow more accesses")?;
        }
        if self.grid.launch.logs_accesses {
            self.log_access(index, footprint, writes);
        }
        if is_atomic {
            self.signal(access, footprint, reads, writes);
        }
        Ok(())
    }

    /// Shows an access to the checks between launches and between threads.
    #[inline(always)]
    pub fn check_races(&mut self, access: &Access, group: &Group<'_>, effect: Effect) -> Result<()> {
        let (Effect { reads, writes, silent, inexact, completes }, footprint) = (effect, group.footprint);
        if let Storage::Global(index) = group.storage {
            self.touch_global(access, index, &footprint, reads, writes)?;
        }
        if !group.can_race {
            return Ok(());
        }
        let (program, warp) = (self.program, self.warp.index);
        let shared = if let Storage::Shared(index) = group.storage { Some(index) } else { None };
        let touch =
            Touch { program, access, footprint, warp, shared, reads, writes, silent, inexact, completes };
        match self.block.races.touch(
            (&mut self.grid.races, &mut self.cluster.races),
            &mut self.grid.room,
            &touch,
        ) {
            Ok(()) => Ok(()),
            Err(problem) => self.race(problem, footprint.lanes),
        }
    }

    /// Exchanges just these bytes with the host, which may be using others.
    #[inline(never)]
    fn mirror(&mut self, group: &Group<'_>, is_written: bool) {
        let Storage::Global(index) = group.storage else { return };
        let key = self.grid.mappings.key(index);
        group.footprint.for_each_run(|bytes| {
            if is_written { self.space.flush(key, bytes) } else { self.space.fetch(key, bytes) }
        });
    }

    #[inline(always)]
    fn note_change(&mut self, storage: Storage, has_changed: bool) {
        self.grid.round.has_changed_state |= has_changed;
        self.grid.round.has_changed_global |= has_changed && matches!(storage, Storage::Global(_));
    }

    /// Notes that `lanes` of a store to global memory hold something defined.
    #[inline(always)]
    pub fn store_fields(&mut self, group: &Group<'_>, lanes: Mask) {
        let (space, mappings) = (&mut *self.space, &self.grid.mappings);
        self.warp.records.store_fields(group, lanes, |index, bytes| {
            space.memory(mappings.key(index)).copies.forget(bytes)
        });
    }

    #[inline(always)]
    pub fn load(&mut self, access: &Access, operands: &Operands, lanes: Mask) -> Result<()> {
        widely(
            #[inline(always)]
            || self.load_groups(access, operands, lanes),
        )
    }

    #[inline(always)]
    pub fn store(&mut self, access: &Access, src: &[Reg], lanes: Mask, completes: bool) -> Result<()> {
        widely(
            #[inline(always)]
            || self.store_groups(access, src, lanes, completes),
        )
    }

    /// Checks a load that has already run, where its value is used or its copy `completes`.
    pub fn check_load(
        &mut self,
        access: &Access,
        src: &[Reg],
        mut lanes: Mask,
        completes: bool,
    ) -> Result<()> {
        widely(
            #[inline(always)]
            || {
                let mut offsets = Row::ZERO;
                // An address is at fault here only in a lane that never ran the load.
                while lanes != 0
                    && let Ok(group) = self.group(access, src, lanes, false, &mut offsets)
                {
                    lanes &= !group.footprint.lanes;
                    self.check_races(access, &group, Effect { reads: true, completes, ..Effect::default() })?;
                }
                Ok(())
            },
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
            let Some(group) = self.group_or_skip(access, &operands.src, &mut lanes, false, &mut offsets)?
            else {
                continue;
            };
            let footprint = &group.footprint;
            lanes &= !footprint.lanes;
            let used = footprint.of_lanes(self.users(access, &operands.src[2..]));
            if group.is_host {
                self.mirror(&group, false);
            }
            if used.lanes != 0 {
                self.check_races(
                    access,
                    &Group { footprint: used, ..group },
                    Effect { reads: true, ..Effect::default() },
                )?;
            }
            if access.is_async && group.can_race {
                self.put_in_flight(access, &operands.src, footprint.lanes, false)?;
            }
            let mut moved = None;
            let group = self.overlaid(group, false, &mut moved)?;
            let (Self { space, grid, cluster, warp, .. }, footprint) = (&mut *self, &group.footprint);
            let checks_initialisation = grid.launch.checks.uninitialised;
            let memory = contents(group.storage, *space, grid, &mut cluster.memory, &mut warp.locals);
            if let Storage::Global(_) = group.storage {
                footprint.prefetch_neighbours(memory.bytes());
            }
            if checks_initialisation && !group.is_initialised(memory) {
                self.load_uninitialised(access, operands, &group);
            } else {
                footprint.gather(memory.bytes(), &mut warp.registers.rows, &operands.dst);
            }
        }
        Ok(())
    }

    #[cold]
    fn load_uninitialised(&mut self, access: &Access, operands: &Operands, group: &Group<'_>) {
        self.note_uninitialised(access, operands, group);
        let memory =
            contents(group.storage, self.space, self.grid, &mut self.cluster.memory, &mut self.warp.locals);
        group.footprint.gather(memory.bytes(), &mut self.warp.registers.rows, &operands.dst);
    }

    #[inline(always)]
    fn store_groups(&mut self, access: &Access, src: &[Reg], mut lanes: Mask, completes: bool) -> Result<()> {
        let all = lanes;
        while lanes != 0 {
            let mut offsets = Row::ZERO;
            let Some(group) = self.group_or_skip(access, src, &mut lanes, true, &mut offsets)? else {
                continue;
            };
            lanes &= !group.footprint.lanes;
            if group.is_host {
                self.mirror(&group, false);
            }
            let mut moved = None;
            let target = self.overlaid(group, true, &mut moved)?;
            let footprint = &target.footprint;
            let memory = memory(
                target.storage,
                self.space,
                self.grid,
                &mut self.cluster.memory,
                &mut self.warp.locals,
            );
            if !matches!(group.storage, Storage::Local(_)) {
                self.warp.last_store = (self.pc, all);
            }
            let (rows, mut close) = (&self.warp.registers.rows, 0);
            if access.is_reduction && group.can_race && !footprint.is_dense() {
                close = self.warp.terms.lanes_that_agree(footprint, memory.bytes(), rows, &src[2..]);
            }
            let changed = footprint.scatter(memory.bytes_mut(), rows, &src[2..]);
            target.mark_initialised(memory);
            self.note_change(group.storage, changed != 0);
            let (silent, inexact) = (!changed | close, changed & close);
            self.check_races(
                access,
                &group,
                Effect { reads: false, writes: true, silent, inexact, completes },
            )?;
            if target.storage == Storage::Overlay {
                if self.warp.registers.any_undefined()
                    && self.warp.registers.undefined_in(&src[2..]) & footprint.lanes != 0
                {
                    return Err(self.leave_isolation());
                }
            } else if self.warp.registers.any_undefined() {
                self.store_undefined(&src[2..], &group)?;
            } else if let Storage::Global(_) = group.storage {
                self.store_fields(&group, footprint.lanes);
            }
            if group.is_host {
                self.mirror(&group, true);
            }
        }
        Ok(())
    }

    /// Marks what a store would write as uninitialised.
    pub fn discard(&mut self, access: &Access, src: &[Reg], mut lanes: Mask) -> Result<()> {
        while lanes != 0 {
            let mut offsets = Row::ZERO;
            let Some(group) = self.group_or_skip(access, src, &mut lanes, true, &mut offsets)? else {
                continue;
            };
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
        update: Update,
        operands: &Operands,
        mut lanes: Mask,
    ) -> Result<()> {
        let (Operands { dst, src }, mut has_changed) = (operands, false);
        self.grid.charge(lanes.count_ones().into());
        let mask = u128::MAX >> (128 - 8 * access.width);
        self.warp.last_store = (self.pc, lanes);
        while lanes != 0 {
            let mut offsets = Row::ZERO;
            let Some(group) = self.group_or_skip(access, src, &mut lanes, true, &mut offsets)? else {
                continue;
            };
            lanes &= !group.footprint.lanes;
            if group.is_host {
                self.mirror(&group, false);
            }
            self.check_races(
                access,
                &group,
                Effect { reads: !dst.is_empty(), writes: true, ..Effect::default() },
            )?;
            // The seed picks the lane that goes first, and the direction.
            let (turn, step) = (self.grid.rng.below(LANES), [1, LANES - 1][self.grid.rng.below(2)]);
            let turns = (0..LANES)
                .map(|nth| (turn + nth * step) % LANES)
                .filter(|&lane| has(group.footprint.lanes, lane));
            if let (Storage::Global(index), true) = (group.storage, self.grid.overlay.is_some()) {
                self.put_off(access, index, &group.footprint, &src[2..], turns)?;
                continue;
            }
            let reads = update != Update::Exch || !dst.is_empty();
            if self.grid.launch.checks.uninitialised
                && !group.is_initialised(self.memory(group.storage))
                && reads
            {
                if update == Update::Exch {
                    self.note_uninitialised(access, operands, &group);
                } else {
                    self.require_initialised(access, src, &group)?;
                }
            }
            let memory =
                memory(group.storage, self.space, self.grid, &mut self.cluster.memory, &mut self.warp.locals);
            let (registers, is_shared) =
                (&mut self.warp.registers, matches!(group.storage, Storage::Shared(_)));
            let (operand, replacement) = src[2..].split_at(access.width.div_ceil(4) as usize);
            for lane in turns {
                let value = |rows: &[Reg]| {
                    rows.iter().rev().fold(0, |all, &reg| all << 32 | u128::from(registers[reg][lane])) & mask
                };
                let bytes = &mut memory.bytes_mut()[group.footprint.bytes_of(lane)];
                let old = bytes.iter().rev().fold(0, |all, &byte| all << 8 | u128::from(byte));
                let new = update.apply(old, value(operand), value(replacement), is_shared) & mask;
                bytes.iter_mut().zip(new.to_le_bytes()).for_each(|(to, from)| *to = from);
                dst.iter()
                    .zip([0, 32, 64, 96])
                    .for_each(|(&reg, shift)| registers[reg][lane] = (old >> shift) as u32);
                has_changed |= new != old;
            }
            group.mark_initialised(memory);
            self.note_change(group.storage, has_changed);
            if group.is_host {
                self.mirror(&group, true);
            }
        }
        self.grid.round.has_progressed |= has_changed;
        if !has_changed && !dst.is_empty() {
            self.warp.watch(access);
        }
        Ok(())
    }
}
