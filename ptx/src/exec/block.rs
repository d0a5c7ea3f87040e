//! A block: its storage, and the turns that its warps take.

use super::barrier::Barriers;
use super::grid::{Context, Grid};
use super::signal::Signals;
use super::undefined::Spills;
use super::warp::Warp;
use super::{Result, coordinates, volume};
use crate::check::race::{BlockRaces, Problem};
use crate::check::registers::Registers;
use crate::ir::{Pc, Preload, Program};
use crate::lanes::{ALL, LANES, Row, widely};
use crate::{Memory, address, limits};
use std::hash::{Hash, Hasher};

/// Boxed within, because blocks are shuffled.
#[derive(Default)]
pub struct Block {
    warps: Vec<Warp>,
    common: Box<Common>,
}

/// What the warps of a block share.
#[derive(Default)]
pub struct Common {
    pub index: [u32; 3],
    /// The arena, if the kernel has shared variables.
    pub shared: Option<Memory>,
    pub spilled: Spills,
    pub races: BlockRaces,
    pub barriers: Barriers,
    pub signals: Signals,
    /// Whether one of its threads has executed `griddepcontrol.wait`.
    pub has_waited: bool,
    /// The distinct last stores of the threads that have exited, each with one such thread.
    pub last_stores: Vec<(Pc, usize)>,
    /// Rows that an instruction uses on the way from its sources to its destinations.
    pub staging: Registers,
}

impl Block {
    /// Sets up what is the same for every block of a launch. `None` if the host has no room.
    pub fn prepare(&mut self, program: &Program, grid: &Grid) -> Option<()> {
        let launch = &grid.launch;
        let count = volume(launch.block).div_ceil(LANES as u64) as usize;
        if self.warps.len() < count {
            self.warps.resize_with(count, Warp::default);
        }
        for (index, warp) in self.warps[..count].iter_mut().enumerate() {
            warp.prepare(index, program.rows)?;
            let (preloads, others) = warp.registers.rows[..program.rows].split_at_mut(program.preloads.len());
            widely(
                #[inline(always)]
                || {
                    for (row, &preload) in preloads.iter_mut().zip(&program.preloads) {
                        *row = preloaded(preload, program, grid, index);
                    }
                    // A register that is read before it is written must not show an earlier launch.
                    others.fill(Row::ZERO);
                },
            );
        }
        self.common.shared = None;
        if let bytes @ 1.. = program.arena.bytes(launch.dynamic_shared_bytes) as usize {
            // No access reaches the gaps. With them initialised, one test tells that all the rest is.
            self.common.shared.insert(Memory::try_new(bytes)?).mark_initialised(0..bytes);
        }
        self.common.races.reset();
        Some(())
    }

    pub fn start(&mut self, program: &Program, grid: &mut Grid, serial: u64) {
        let common = &mut *self.common;
        let (threads, number) = (volume(grid.launch.block) as usize, grid.order.index(serial));
        let warps = &mut self.warps[..threads.div_ceil(LANES)];
        common.index = coordinates(number, grid.launch.grid);
        if let Some(memory) = &mut common.shared {
            for (index, slot) in program.slots.shared.iter().enumerate() {
                let bounds = program.arena.bounds(index, grid.launch.dynamic_shared_bytes);
                let bytes = bounds.start as usize..bounds.end as usize;
                if slot.is_zeroed { memory.fill(bytes, &[0]) } else { memory.discard(bytes) }
            }
        }
        common.signals.clear();
        common.barriers.start(warps.len());
        common.last_stores.clear();
        common.spilled.clear();
        common.has_waited = false;
        if grid.checks_races {
            common.races.start(serial, warps.len(), program.sites.len());
        }
        for warp in warps.iter_mut() {
            warp.start(program.entry, ALL >> ((warp.index + 1) * LANES).saturating_sub(threads));
        }
        for (row, preload) in (0..).zip(&program.preloads) {
            let value = match *preload {
                Preload::BlockIndex(axis) => common.index[usize::from(axis)],
                Preload::Multiprocessor => (number % u64::from(limits::MULTIPROCESSORS)) as u32,
                _ => continue,
            };
            warps.iter_mut().for_each(|warp| warp.registers[row] = Row::splat(value));
        }
    }

    /// Runs until the block ends, which gives `true`, or a warp lets other blocks have a turn.
    pub fn run(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        let common = &mut *self.common;
        let warps = &mut self.warps[..(volume(cx.grid.launch.block) as usize).div_ceil(LANES)];
        let order = &mut std::array::from_fn::<u8, LANES, _>(|index| index as u8)[..warps.len()];
        loop {
            cx.grid.rng.shuffle(order);
            let (mut has_run, mut has_yielded) = (false, false);
            for index in order.iter().map(|&index| usize::from(index)) {
                if warps[index].ready() != 0 {
                    cx.turn(common, &mut warps[index], 0).run()?;
                    has_run = true;
                    has_yielded |= warps[index].ready() != 0;
                    super::barrier::settle(cx, common, warps, index)?;
                }
            }
            if has_yielded {
                return Ok(false);
            }
            if common.barriers.all_exited() {
                if cx.program.may_handshake
                    && cx.grid.checks_races
                    && let Err(race) = common.races.finish(&mut cx.grid.races, cx.program)
                {
                    cx.turn(common, &mut warps[race.thread / LANES], race.pc)
                        .race(Problem::Race(race), ALL)?;
                }
                return Ok(true);
            }
            if !has_run {
                return Err(super::barrier::deadlock(cx, common, warps));
            }
        }
    }

    /// Hashes where each thread is and what it holds.
    pub fn digest(&self, program: &Program, grid: &Grid, hasher: &mut impl Hasher) {
        let warps = &self.warps[..(volume(grid.launch.block) as usize).div_ceil(LANES)];
        for warp in warps.iter().filter(|warp| warp.alive != 0) {
            warp.paths.groups(warp.alive).for_each(|path| path.hash(hasher));
            warp.registers.rows[..program.rows].iter().for_each(|row| row.0.hash(hasher));
        }
    }
}

#[inline(always)]
fn preloaded(preload: Preload, program: &Program, grid: &Grid, warp: usize) -> Row {
    let launch = &grid.launch;
    Row::splat(match preload {
        Preload::Constant(value) => value,
        Preload::Param(offset) => {
            let bytes = launch.params.get(offset as usize..).unwrap_or_default();
            let last_bytes = || bytes.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
            bytes.first_chunk().map_or_else(last_bytes, |&word| u32::from_le_bytes(word))
        }
        Preload::Global { variable, offset, is_high } => {
            let address = grid.mappings.placement().address(variable as usize).wrapping_add_signed(offset);
            (address >> if is_high { 32 } else { 0 }) as u32
        }
        Preload::Shared { variable, offset } => {
            program.arena.variables[usize::from(variable)].0.wrapping_add(offset)
        }
        Preload::ThreadIndex(axis) if launch.block[usize::from(axis)] == 1 => 0,
        Preload::ThreadIndex(0) if matches!(launch.block, [_, 1, 1]) => {
            return Row::from_fn(|lane| (warp * LANES + lane) as u32);
        }
        Preload::ThreadIndex(axis) => {
            let [width, height, _] = launch.block;
            let mut at = coordinates((warp * LANES) as u64, launch.block);
            return Row::from_fn(|_| {
                let [x, y, z] = at;
                let next = match (x + 1 == width, y + 1 == height) {
                    (false, _) => [x + 1, y, z],
                    (true, false) => [0, y + 1, z],
                    (true, true) => [0, 0, z + 1],
                };
                std::mem::replace(&mut at, next)[usize::from(axis)]
            });
        }
        Preload::Lane => return Row::from_fn(|lane| lane as u32),
        Preload::BlockSize(axis) => launch.block[usize::from(axis)],
        Preload::GridSize(axis) => launch.grid[usize::from(axis)],
        Preload::Warp => warp as u32,
        Preload::DynamicSharedBytes => launch.dynamic_shared_bytes,
        Preload::Workspace if launch.cooperative => (address::WORKSPACE >> 32) as u32,
        Preload::Workspace | Preload::BlockIndex(_) | Preload::Multiprocessor => 0,
    })
}
