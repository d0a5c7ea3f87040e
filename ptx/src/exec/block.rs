//! A block: its storage, and the turns that its warps take.

use super::barrier::Barriers;
use super::undefined::Spills;
use super::warp::{Turn, Warp};
use super::{Grid, Result, coordinates, volume};
use crate::check::race::BlockRaces;
use crate::check::registers::Registers;
use crate::lanes::{ALL, LANES, Row, widely};
use crate::program::{Pc, Preload};
use crate::{Memory, address, limits};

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
    /// One for each shared variable.
    pub shared: Vec<Memory>,
    pub spilled: Spills,
    pub races: BlockRaces,
    pub barriers: Barriers,
    /// Whether one of its threads has executed `griddepcontrol.wait`.
    pub has_waited: bool,
    /// The distinct last stores of the threads that have exited, each with one such thread.
    pub last_stores: Vec<(Pc, usize)>,
    /// Rows that an instruction uses on the way from its sources to its destinations.
    pub staging: Registers,
}

impl Block {
    /// Sets up what is the same for every block of a launch.
    pub fn prepare(&mut self, grid: &Grid<'_, '_>) {
        let (program, launch) = (grid.program, grid.launch);
        let count = volume(launch.block).div_ceil(LANES as u64) as usize;
        if self.warps.len() < count {
            self.warps.resize_with(count, Warp::default);
        }
        for (index, warp) in self.warps[..count].iter_mut().enumerate() {
            warp.prepare(index, program.rows);
            let (preloads, others) = warp.registers.rows[..program.rows].split_at_mut(program.preloads.len());
            widely(
                #[inline(always)]
                || {
                    for (row, &preload) in preloads.iter_mut().zip(&program.preloads) {
                        *row = preloaded(preload, grid, index);
                    }
                    // A register that is read before it is written must not show an earlier launch.
                    others.fill(Row::ZERO);
                },
            );
        }
        let sizes =
            program.slots.shared.iter().map(|it| it.size.unwrap_or(launch.dynamic_shared_bytes.into()));
        self.common.shared.clear();
        self.common.shared.extend(sizes.map(|size| Memory::new(size as usize)));
        self.common.races.reset();
    }

    pub fn start(&mut self, grid: &mut Grid<'_, '_>, serial: u64) {
        let (program, common) = (grid.program, &mut *self.common);
        let (threads, number) = (volume(grid.launch.block) as usize, grid.order.index(serial));
        let warps = &mut self.warps[..threads.div_ceil(LANES)];
        common.index = coordinates(number, grid.launch.grid);
        for (memory, slot) in common.shared.iter_mut().zip(&program.slots.shared) {
            if slot.is_zeroed { memory.fill(0..memory.len(), &[0]) } else { memory.discard(0..memory.len()) }
        }
        common.barriers.start(warps.len());
        common.last_stores.clear();
        common.spilled.clear();
        common.has_waited = false;
        if grid.races.is_some() {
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
    pub fn run(&mut self, grid: &mut Grid<'_, '_>) -> Result<bool> {
        let common = &mut *self.common;
        let warps = &mut self.warps[..(volume(grid.launch.block) as usize).div_ceil(LANES)];
        let order = &mut std::array::from_fn::<u8, LANES, _>(|index| index as u8)[..warps.len()];
        loop {
            grid.rng.shuffle(order);
            let (mut has_run, mut has_yielded) = (false, false);
            for index in order.iter().map(|&index| usize::from(index)) {
                if warps[index].ready() != 0 {
                    Turn::new(grid, common, &mut warps[index]).run()?;
                    has_run = true;
                    has_yielded |= warps[index].ready() != 0;
                    super::barrier::settle(grid, common, warps, index)?;
                }
            }
            if common.barriers.all_exited() || has_yielded {
                return Ok(!has_yielded);
            }
            if !has_run {
                return Err(super::barrier::deadlock(grid, common, warps));
            }
        }
    }
}

#[inline(always)]
fn preloaded(preload: Preload, grid: &Grid<'_, '_>, warp: usize) -> Row {
    let launch = grid.launch;
    Row::splat(match preload {
        Preload::Constant(value) => value,
        Preload::Param(offset) => {
            let bytes = launch.params.get(offset as usize..).unwrap_or_default();
            let last_bytes = || bytes.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
            bytes.first_chunk().map_or_else(last_bytes, |&word| u32::from_le_bytes(word))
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
