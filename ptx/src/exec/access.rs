//! Loads, stores and atomics.
//!
//! An access is split into groups of lanes that fall in one window or variable. Nearly always
//! there is one group, and it is checked with a few vector instructions.

use super::Result;
use super::regions::{Storage, memory};
use super::warp::Turn;
use crate::check::race::{Footprint, Touch};
use crate::lanes::{ALL, LANES, Mask, Operands, Reg, Row, each, first, has, join, lanes_where};
use crate::program::{Access, Update, UpdateKind};
use crate::syntax::Space;
use crate::{Memory, address};
use std::ops::Range;

/// Lanes whose accesses are allowed, and lie in one memory.
pub struct Group {
    pub storage: Storage,
    /// Where offset 0 is in that memory.
    start: usize,
    pub footprint: Footprint,
    can_race: bool,
}

impl Group {
    #[inline(always)]
    pub fn bytes_of(&self, lane: usize) -> Range<usize> {
        let start = self.start + self.footprint.offsets[lane] as usize;
        start..start + self.footprint.width as usize
    }

    /// From the first byte touched to the last.
    #[inline(always)]
    fn span(&self) -> Range<usize> {
        let Footprint { offsets, lanes, width, .. } = &self.footprint;
        self.start + offsets.least(*lanes) as usize
            ..self.start + offsets.greatest(*lanes) as usize + *width as usize
    }

    #[inline(always)]
    fn is_initialised(&self, memory: &Memory) -> bool {
        /// Past this, asking lane by lane is quicker.
        const WIDEST: usize = 4096;
        memory.is_initialised() || {
            let span = self.span();
            span.len() <= WIDEST && memory.first_uninitialised(span).is_none()
        }
    }

    #[inline(always)]
    fn mark_initialised(&self, memory: &mut Memory) {
        if memory.is_initialised() {
        } else if self.footprint.is_dense() {
            memory.mark_initialised(self.span());
        } else if !self.is_initialised(memory) {
            each(self.footprint.lanes).for_each(|lane| memory.mark_initialised(self.bytes_of(lane)));
        }
    }
}

#[inline(always)]
fn gather<const N: usize>(bytes: &[u8], footprint: &Footprint, row: &mut Row) {
    let read = |offset: u32| {
        let mut word = [0; 4];
        word[..N].copy_from_slice(&bytes[offset as usize..offset as usize + N]);
        u32::from_le_bytes(word)
    };
    if footprint.lanes == ALL {
        *row = Row::from_fn(|lane| read(footprint.offsets[lane]));
    } else {
        each(footprint.lanes).for_each(|lane| row[lane] = read(footprint.offsets[lane]));
    }
}

/// Gives the lanes that changed something.
#[inline(always)]
fn scatter<const N: usize>(bytes: &mut [u8], footprint: &Footprint, row: &Row) -> Mask {
    each(footprint.lanes).fold(0, |changed, lane| {
        let (offset, new) = (footprint.offsets[lane] as usize, &row[lane].to_le_bytes()[..N]);
        let old = &mut bytes[offset..offset + N];
        let differs = old != new;
        old.copy_from_slice(new);
        changed | Mask::from(differs) << lane
    })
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

    /// The group of the first of `lanes`. A lane at fault is left for a group of its own.
    #[inline(always)]
    fn group(&self, access: &Access, src: &[Reg], lanes: Mask, writes: bool) -> Result<Group> {
        let (lead, width) = (first(lanes) % LANES, access.width);
        let at = self.address(access, src, lead);
        let extent = self
            .extent(at, width, writes)
            .filter(|it| at & u64::from(width - 1) == 0 && is_in_space(it.storage, access.space));
        let Some(extent) = extent else { return Err(self.bad_access(access, at, lead, writes)) };

        // How far the low word of an address may be from the lead's.
        let (low, high) = (&self.warp.registers[src[0]], &self.warp.registers[src[1]]);
        let before = at - extent.address;
        let below = before.min(low[lead].into()) as u32;
        let above = (extent.len - before - u64::from(width)).min((!low[lead]).into()) as u32;
        let mut offsets = Row::from_fn(|lane| low[lane].wrapping_sub(low[lead] - below));
        let strays = |lane: usize| (high[lane] ^ high[lead]) | (low[lane] ^ low[lead]) & (width - 1);
        let lanes = lanes & lanes_where(|lane| (offsets[lane] <= below + above) & (strays(lane) == 0));
        if let Storage::Local(..) = extent.storage {
            offsets = Row::from_fn(|lane| offsets[lane].wrapping_add(lane as u32 * extent.len as u32));
        }
        Ok(Group {
            storage: extent.storage,
            start: extent.offset + (before - u64::from(below)) as usize,
            footprint: Footprint { address: at - u64::from(below), offsets, lanes, width },
            can_race: extent.can_race && self.grid.races.is_some(),
        })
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
        group: &Group,
        reads: bool,
        silent: Option<Mask>,
    ) -> Result<()> {
        let Some(device) = self.grid.races.as_deref_mut().filter(|_| group.can_race) else { return Ok(()) };
        let touch = Touch {
            program: self.program,
            access,
            footprint: &group.footprint,
            warp: self.warp.index,
            is_shared: matches!(group.storage, Storage::Shared(_)),
            reads,
            writes: silent.is_some(),
            silent: silent.unwrap_or(0),
        };
        self.block.races.touch(device, &touch).map_err(|problem| self.race(problem, group.footprint.lanes))
    }

    #[inline(always)]
    pub fn load(&mut self, access: &Access, operands: &Operands, mut lanes: Mask) -> Result<()> {
        self.warp.is_spinning |= access.polls;
        while lanes != 0 {
            let group = self.group(access, &operands.src, lanes, false)?;
            let footprint = &group.footprint;
            lanes &= !footprint.lanes;
            self.check_races(access, &group, true, None)?;
            if self.grid.launch.checks.uninitialised && !group.is_initialised(self.memory(group.storage)) {
                self.note_uninitialised(access, operands, &group);
            }
            let memory = memory(group.storage, self.grid, &mut self.block.shared, &mut self.warp.locals);
            let bytes = &memory.bytes()[group.start..];
            for (word, &reg) in operands.dst.iter().enumerate() {
                let row = &mut self.warp.registers[reg];
                match access.width {
                    1 => gather::<1>(bytes, footprint, row),
                    2 => gather::<2>(bytes, footprint, row),
                    4 if footprint.lanes == ALL && footprint.is_dense() => {
                        let (words, _) = bytes[footprint.offsets[0] as usize..][..4 * LANES].as_chunks();
                        *row = Row::from_fn(|lane| u32::from_le_bytes(words[lane]));
                    }
                    _ => gather::<4>(&bytes[4 * word..], footprint, row),
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn store(&mut self, access: &Access, src: &[Reg], mut lanes: Mask) -> Result<()> {
        self.warp.last_store = (self.pc, lanes);
        while lanes != 0 {
            let group = self.group(access, src, lanes, true)?;
            let footprint = &group.footprint;
            lanes &= !footprint.lanes;
            let memory = memory(group.storage, self.grid, &mut self.block.shared, &mut self.warp.locals);
            let bytes = &mut memory.bytes_mut()[group.start..];
            let mut changed = 0;
            for (word, &reg) in src[2..].iter().enumerate() {
                let row = &self.warp.registers[reg];
                changed |= match access.width {
                    1 => scatter::<1>(bytes, footprint, row),
                    2 => scatter::<2>(bytes, footprint, row),
                    4 if footprint.lanes == ALL && footprint.is_dense() => {
                        let (words, _) = bytes[footprint.offsets[0] as usize..][..4 * LANES].as_chunks_mut();
                        let changed = lanes_where(|lane| u32::from_le_bytes(words[lane]) != row[lane]);
                        words.iter_mut().zip(row.iter()).for_each(|(to, from)| *to = from.to_le_bytes());
                        changed
                    }
                    _ => scatter::<4>(&mut bytes[4 * word..], footprint, row),
                };
            }
            group.mark_initialised(memory);
            self.check_races(access, &group, false, Some(!changed))?;
            if self.warp.registers.any_undefined() {
                self.store_undefined(&src[2..], &group)?;
            }
        }
        Ok(())
    }

    /// [`Self::store`], compiled once more for all the callers whose speed matters less.
    pub fn store_rarely(&mut self, access: &Access, src: &[Reg], lanes: Mask) -> Result<()> {
        self.store(access, src, lanes)
    }

    /// Marks what a store would write as uninitialised.
    pub fn discard(&mut self, access: &Access, src: &[Reg], mut lanes: Mask) -> Result<()> {
        while lanes != 0 {
            let group = self.group(access, src, lanes, true)?;
            lanes &= !group.footprint.lanes;
            let memory = self.memory(group.storage);
            each(group.footprint.lanes).for_each(|lane| memory.discard(group.bytes_of(lane)));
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
        let mask = u128::MAX >> (128 - 8 * access.width);
        self.warp.last_store = (self.pc, lanes);
        while lanes != 0 {
            let group = self.group(access, src, lanes, true)?;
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
                let bytes = &mut memory.bytes_mut()[group.bytes_of(lane)];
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
        self.warp.is_spinning |= access.polls && !has_changed;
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
