//! From an address to the window or variable that holds it.

use super::Grid;
use super::warp::Turn;
use crate::address::{self, DEVICE_START, SLOT_ROOM, WINDOW, WORKSPACE, WORKSPACE_BYTES};
use crate::lanes::{LANES, join};
use crate::syntax::Space;
use crate::{Access, Memory, Place, Region, Window, limits};
use rustc_hash::FxHashMap;

/// Which [`Memory`] holds some bytes.
#[derive(Clone, Copy, PartialEq)]
pub enum Storage {
    Device(usize),
    Variable(usize),
    Shared(usize),
    /// The variable's index, plus `KERNEL_VARIABLES` times the depth of recursion.
    Local(usize),
    Params,
    Workspace,
}

/// A range of generic addresses with one owner.
#[derive(Clone, Copy)]
pub struct Extent {
    pub address: u64,
    pub len: u64,
    pub storage: Storage,
    /// Where it starts in its storage.
    pub offset: usize,
    pub is_writable: bool,
    /// Whether other threads can write to any of it.
    pub can_race: bool,
}

impl Extent {
    #[inline(always)]
    pub fn holds(&self, address: u64, width: u32) -> bool {
        address.wrapping_sub(self.address).saturating_add(width.into()) <= self.len
    }
}

/// A window, found in its memory.
pub struct Mapping {
    extent: Extent,
    argument: usize,
}

pub fn map(
    memories: &[(u64, &mut Memory)],
    windows: &[Window],
    mappings: &mut Vec<Mapping>,
) -> Result<(), String> {
    let mapping = |&Window { address, len, access, argument }: &Window| {
        let holds = |(base, memory): &(u64, &mut Memory)| {
            let is_placed = (DEVICE_START..1 << 63).contains(base);
            is_placed && address >= *base && (address - base).saturating_add(len) <= memory.len() as u64
        };
        // An empty window needs no memory.
        let Some(index) = memories.iter().position(holds).or((len == 0).then_some(0)) else {
            return Err(format!("argument {argument}, {len} bytes at {address:#x}, lies in no memory"));
        };
        let offset = memories.get(index).map_or(0, |(base, _)| address.wrapping_sub(*base) as usize);
        let overlaps =
            |it: &Window| it.address < address + len && address < it.address.saturating_add(it.len);
        let is_writable = access != Access::Read;
        let can_race = is_writable || windows.iter().any(|it| it.access != Access::Read && overlaps(it));
        let extent = Extent { address, len, storage: Storage::Device(index), offset, is_writable, can_race };
        Ok(Mapping { extent, argument })
    };
    mappings.clear();
    for window in windows {
        mappings.push(mapping(window)?);
    }
    Ok(())
}

pub type Locals = FxHashMap<usize, Memory>;

#[inline(always)]
pub fn memory<'s>(
    storage: Storage,
    grid: &'s mut Grid<'_, '_>,
    shared: &'s mut [Memory],
    locals: &'s mut Locals,
) -> &'s mut Memory {
    match storage {
        Storage::Device(index) => grid.memories[index].1,
        Storage::Shared(index) => &mut shared[index],
        _ => lazy_memory(storage, grid, locals),
    }
}

/// Local memory counts as initialised, because compilers leave parts of it unwritten on purpose.
fn lazy_memory<'s>(storage: Storage, grid: &'s mut Grid<'_, '_>, locals: &'s mut Locals) -> &'s mut Memory {
    let starting_with = |len: usize, bytes: &[u8]| {
        let mut memory = Memory::new(len);
        memory.mark_initialised(0..len);
        memory.write(0, bytes);
        memory
    };
    match storage {
        Storage::Variable(index) => grid.variables.memory(index),
        Storage::Local(copy) => locals.entry(copy).or_insert_with(|| {
            starting_with(
                LANES * grid.program.slots.local[copy % limits::KERNEL_VARIABLES].size.unwrap_or(0) as usize,
                &[],
            )
        }),
        Storage::Params => grid
            .params
            .get_or_insert_with(|| starting_with(grid.launch.params.len(), grid.launch.params).into()),
        _ => grid.workspace.get_or_insert_with(|| starting_with(WORKSPACE_BYTES, &[]).into()),
    }
}

impl Turn<'_, '_, '_> {
    /// The extent that allows an access.
    #[inline(always)]
    pub fn extent(&self, address: u64, width: u32, writes: bool) -> Option<Extent> {
        let allows = |it: &Extent| it.holds(address, width) && (it.is_writable || !writes);
        if address >= DEVICE_START {
            for window in self.grid.windows {
                if allows(&window.extent) {
                    return Some(window.extent);
                }
            }
            return None;
        }
        self.variable_around(address).filter(allows)
    }

    /// The variable whose part of the address space `address` is in.
    #[inline(always)]
    fn variable_around(&self, at: u64) -> Option<Extent> {
        let extent = |address, len, storage, is_writable| Extent {
            address,
            len,
            storage,
            offset: 0,
            is_writable,
            can_race: is_writable,
        };
        if (at >> 32) as u32 != WINDOW {
            if at >> 32 == WORKSPACE >> 32 && self.grid.launch.cooperative {
                return Some(extent(WORKSPACE, WORKSPACE_BYTES as u64, Storage::Workspace, true));
            }
            let ((space, index), ast) = (address::variable_at(at)?, &self.program.ast);
            ast.globals.get(index).filter(|variable| variable.space == space)?;
            let start = address::of_symbol(ast, crate::syntax::Symbol::Global(index))?;
            return Some(extent(
                start,
                self.grid.variables.len(index),
                Storage::Variable(index),
                space == Space::Global,
            ));
        }
        let (space, index) = address::slot_at(at as u32)?;
        let start = join(address::of_slot(space, index), WINDOW);
        if space == Space::Shared {
            return Some(extent(
                start,
                self.block.shared.get(index)?.len() as u64,
                Storage::Shared(index),
                true,
            ));
        }
        let slot = self.program.slots.of(space).get(index)?;
        let len = slot.size.unwrap_or(0);
        if space == Space::Param {
            return Some(Extent {
                offset: slot.spacing as usize,
                ..extent(start, len, Storage::Params, false)
            });
        }
        // Each recursive call has its own copy.
        let most = (SLOT_ROOM / slot.spacing).saturating_sub(1);
        let depth = match most.min(self.warp.calls.deepest.into()) {
            0 => 0,
            most => most.min((at + 32).saturating_sub(start) / slot.spacing),
        };
        let storage = Storage::Local(index + limits::KERNEL_VARIABLES * depth as usize);
        Some(Extent { can_race: false, ..extent(start + depth * slot.spacing, len, storage, true) })
    }

    /// The window or variable that holds `address`, or else the nearest.
    pub fn place(&self, address: u64) -> Place {
        const NEAR: u64 = 1 << 36;
        let distance = |it: &Extent| {
            it.address
                .saturating_sub(address)
                .max((address.saturating_add(1)).saturating_sub(it.address.saturating_add(it.len)))
        };
        let window = self
            .grid
            .windows
            .iter()
            .filter(|it| distance(&it.extent) < NEAR)
            .min_by_key(|it| distance(&it.extent));
        let found = match self.variable_around(address) {
            Some(extent) => Some((extent, self.variable_region(&extent))),
            None => window.map(|it| (it.extent, Region::Argument(it.argument))),
        };
        match found {
            Some((it, region)) => {
                Place { region, offset: address.wrapping_sub(it.address) as i64, len: it.len, address }
            }
            None => Place { region: Region::Unmapped, offset: 0, len: 0, address },
        }
    }

    fn variable_region(&self, extent: &Extent) -> Region {
        let ast = &self.program.ast;
        let (space, name) = match (extent.storage, address::slot_at(extent.address as u32)) {
            (Storage::Variable(index), _) => (ast.globals[index].space, ast.str(ast.globals[index].name)),
            (Storage::Workspace, _) | (_, None) => (Space::Global, "grid barrier"),
            (_, Some((space, index))) => (space, self.program.slots.of(space)[index].name.as_str()),
        };
        Region::Variable { space: space.name(), name: source_name(name).to_owned() }
    }
}

/// The last identifier of a mangled C++ name, as `tile` in `_ZZ6matmulPfE4tile_0`.
fn source_name(mangled: &str) -> &str {
    let undiscriminated =
        mangled.rsplit_once('_').filter(|(_, digits)| digits.parse::<u8>().is_ok()).map(|it| it.0);
    let stems = [Some(mangled), undiscriminated, mangled.strip_suffix('E')].into_iter().flatten();
    let mut candidates =
        stems.flat_map(|stem| (0..stem.len()).rev().filter_map(|at| stem.split_at_checked(at)));
    let is_last = |(before, name): &(&str, &str)| {
        before.starts_with("_Z")
            && before.ends_with(&name.len().to_string())
            && !name.starts_with(|it: char| it.is_ascii_digit())
    };
    candidates.find(is_last).map_or(mangled, |(_, name)| name)
}
