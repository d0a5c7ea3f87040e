//! From an address to the window or variable that holds it.

use super::grid::Grid;
use super::warp::Turn;
use crate::address::{self, RESERVED_ADDRESSES, SLOT_ROOM, WINDOW, WORKSPACE, WORKSPACE_BYTES};
use crate::lanes::{LANES, join};
use crate::syntax::Space;
use crate::{AddressSpace, Memory, Place, Region, limits};
use rustc_hash::FxHashMap;

/// Which [`Memory`] holds some bytes.
#[derive(Clone, Copy, PartialEq)]
pub enum Storage {
    /// An index among the allocations that the launch has reached.
    Global(usize),
    /// The index of a variable in the arena.
    Shared(usize),
    /// The variable's index, plus `KERNEL_VARIABLES` times the depth of recursion.
    Local(usize),
    Params,
    Workspace,
    /// A cluster's own copies of the pages of global memory that it has written in isolation.
    Overlay,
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
    pub is_host: bool,
}

impl Extent {
    #[inline(always)]
    pub fn allows(&self, address: u64, width: u32, writes: bool) -> bool {
        address.wrapping_sub(self.address).saturating_add(width.into()) <= self.len
            && (self.is_writable || !writes)
    }
}

pub type Locals = FxHashMap<usize, Memory>;

/// The memory of an extent's storage, which finding the extent has made.
#[inline(always)]
pub fn memory<'s>(
    storage: Storage,
    space: &'s mut dyn AddressSpace,
    grid: &'s mut Grid,
    shared: &'s mut Option<Memory>,
    locals: &'s mut Locals,
) -> &'s mut Memory {
    let memory = match storage {
        Storage::Global(index) => Some(space.memory(grid.mappings.key(index))),
        Storage::Shared(_) => shared.as_mut(),
        Storage::Local(copy) => locals.get_mut(&copy),
        Storage::Params => grid.params.as_deref_mut(),
        Storage::Workspace => grid.workspace.as_deref_mut(),
        Storage::Overlay => grid.overlay.as_mut().map(|it| &mut it.pool),
    };
    memory.expect("an extent has its memory")
}

/// The same, to be read. In isolation that is all that global memory allows.
#[inline(always)]
pub fn contents<'s>(
    storage: Storage,
    space: &'s mut dyn AddressSpace,
    grid: &'s mut Grid,
    shared: &'s mut Option<Memory>,
    locals: &'s mut Locals,
) -> &'s Memory {
    match storage {
        Storage::Global(index) => space.contents(grid.mappings.key(index)),
        _ => memory(storage, space, grid, shared, locals),
    }
}

/// The block that a valid shared address is in.
#[inline(always)]
pub fn rank_of(address: u64) -> usize {
    (address as u32 >> address::RANK_SHIFT) as usize
}

fn holding(bytes: &[u8]) -> Box<Memory> {
    let mut memory = Memory::new(bytes.len());
    memory.write(0, bytes);
    memory.into()
}

impl Turn<'_> {
    /// The extent that allows an access.
    #[inline(always)]
    pub fn extent(&mut self, address: u64, width: u32, writes: bool) -> Option<Extent> {
        if !RESERVED_ADDRESSES.contains(&address) {
            return self.grid.mappings.extent(self.space, address, width, writes);
        }
        let extent = self.variable_around(address).filter(|it| it.allows(address, width, writes))?;
        self.provide(&extent).map(|()| extent)
    }

    /// Makes an extent's memory if this is its first use. `None` if the host has no room.
    #[inline(always)]
    pub fn provide(&mut self, extent: &Extent) -> Option<()> {
        match extent.storage {
            Storage::Local(copy) => {
                if !self.warp.locals.contains_key(&copy) {
                    self.make_local(copy, LANES * extent.len as usize)?;
                }
            }
            Storage::Params => _ = self.grid.params.get_or_insert_with(|| holding(&self.grid.launch.params)),
            Storage::Workspace => {
                _ = self.grid.workspace.get_or_insert_with(|| holding(&[0; WORKSPACE_BYTES]))
            }
            Storage::Global(_) | Storage::Shared(_) | Storage::Overlay => {}
        }
        Some(())
    }

    #[cold]
    fn make_local(&mut self, copy: usize, bytes: usize) -> Option<()> {
        // A bit for each byte says whether it is initialised.
        self.grid.room.take(bytes + bytes / 4)?;
        self.grid.room.reserve(&mut self.warp.locals, 1)?;
        self.warp.locals.insert(copy, Memory::try_new(bytes)?);
        Some(())
    }

    /// The shared variable that is `known` to be meant, or else the nearest, in the block that `at` is in.
    #[inline(always)]
    pub fn shared_around(&self, at: u32, known: Option<u16>) -> Option<Extent> {
        let (arena, launch) = (&self.program.arena, &self.grid.launch);
        let rank = Some(rank_of(at.into())).filter(|&it| it < launch.ranks()).unwrap_or(self.block.rank);
        let (window, bytes) = ((rank as u32) << address::RANK_SHIFT, launch.dynamic_shared_bytes);
        let index = known.map(usize::from).or_else(|| arena.variable_near(at.wrapping_sub(window), bytes))?;
        let bounds = arena.bounds(index, bytes);
        Some(Extent {
            address: join(window + bounds.start, WINDOW),
            len: bounds.len() as u64,
            storage: Storage::Shared(index),
            offset: rank * self.cluster.stride + bounds.start as usize,
            is_writable: true,
            can_race: true,
            is_host: false,
        })
    }

    /// The variable whose part of the reserved addresses `at` is in.
    #[inline(always)]
    pub fn variable_around(&mut self, at: u64) -> Option<Extent> {
        let extent = |address, len, storage, is_writable| Extent {
            address,
            len,
            storage,
            offset: 0,
            is_writable,
            can_race: is_writable,
            is_host: false,
        };
        if (at >> 32) as u32 != WINDOW {
            if at >> 32 == WORKSPACE >> 32 && self.grid.launch.cooperative {
                return Some(extent(WORKSPACE, WORKSPACE_BYTES as u64, Storage::Workspace, true));
            }
            let index = address::constant_at(at)?;
            self.program.ast.globals.get(index).filter(|variable| variable.space == Space::Const)?;
            let start = self.grid.mappings.placement().address(index);
            let whole = self.grid.mappings.whole(self.space, start)?;
            return Some(extent(address::of_constant(index), whole.len, whole.storage, false));
        }
        let (space, index) = address::slot_at(at as u32);
        if space == Space::Shared {
            // A bulk copy has several addresses.
            let access = self.program.code[self.pc as usize].op.access().filter(|it| it.completion.is_none());
            return self.shared_around(at as u32, access.and_then(|it| it.variable));
        }
        let slot = self.program.slots.of(space).get(index)?;
        let (start, len) = (join(address::of_slot(space, index), WINDOW), slot.size.unwrap_or(0));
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
    pub fn place(&mut self, address: u64) -> Place {
        let found = match RESERVED_ADDRESSES.contains(&address) {
            true => self.variable_around(address).map(|it| (it.address, it.len, self.variable_region(&it))),
            false => self.global_region(address),
        };
        let (start, len, region) = found.unwrap_or((address, 0, Region::Unmapped));
        let is_shared = (start >> 32) as u32 == WINDOW && address::slot_at(start as u32).0 == Space::Shared;
        let offset = address.wrapping_sub(start);
        Place { region, offset: if is_shared { (offset as i32).into() } else { offset as i64 }, len, address }
    }

    /// The start, size and name of what is nearest to an address in global memory.
    fn global_region(&mut self, address: u64) -> Option<(u64, u64, Region)> {
        const NEAR: u64 = 1 << 36;
        let distance = |&(start, len, _): &(u64, u64, Region)| {
            start
                .saturating_sub(address)
                .max(address.saturating_add(1).saturating_sub(start.saturating_add(len)))
        };
        let holder = self.grid.mappings.whole(self.space, address);
        if let (None, Some(start)) = (&holder, self.space.nearest(address)) {
            self.grid.mappings.whole(self.space, start);
        }
        let (mappings, ast) = (&self.grid.mappings, &self.program.ast);
        let variables = ast.globals.iter().enumerate();
        let variables = variables.map(|(index, it)| {
            (mappings.placement().address(index), it.size, variable(it.space, ast.str(it.name)))
        });
        let windows = mappings.windows.iter().filter(|it| it.len > 0);
        let windows = windows.map(|it| (it.address, it.len, Region::Argument(it.argument)));
        // An allocation with a window is known by that.
        let is_undeclared =
            |start: u64, len: u64| !mappings.windows.iter().any(|it| it.address.wrapping_sub(start) < len);
        let others = mappings.reached().filter(|it| it.len > 0 && is_undeclared(it.address, it.len));
        let others = others.map(|it| (it.address, it.len, Region::Allocation(it.address)));
        let is_eligible =
            |it: &(u64, u64, Region)| holder.is_none_or(|whole| it.0.wrapping_sub(whole.address) < whole.len);
        variables
            .chain(windows)
            .chain(others)
            .filter(|it| is_eligible(it) && distance(it) < NEAR)
            .min_by_key(distance)
    }

    fn variable_region(&self, extent: &Extent) -> Region {
        let (ast, slots) = (&self.program.ast, &self.program.slots);
        match (extent.storage, address::constant_at(extent.address)) {
            (_, Some(index)) => variable(Space::Const, ast.str(ast.globals[index].name)),
            (Storage::Workspace, _) => variable(Space::Global, "grid barrier"),
            (Storage::Shared(index), _) => variable(Space::Shared, &slots.shared[index].name),
            _ => {
                let (space, index) = address::slot_at(extent.address as u32);
                variable(space, &slots.of(space)[index].name)
            }
        }
    }
}

fn variable(space: Space, name: &str) -> Region {
    Region::Variable { space: space.name(), name: source_name(name).to_owned() }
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
