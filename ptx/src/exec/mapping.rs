//! The allocations that a launch has reached, and what it has touched in each.

use super::regions::{Extent, Storage};
use super::touched::Touched;
use crate::footprint::Footprint;
use crate::{Access, AddressSpace, Allocation, ByteSet, Placement, Touch, TouchKind, Window};
use smallvec::SmallVec;
use std::collections::BTreeMap;

/// A set with more runs than this is reported whole.
const MOST_RUNS: usize = 64;
/// Up to this many allocations are searched one by one.
const FEW: usize = 8;

#[derive(Default)]
pub struct Mappings {
    placement: Option<Placement>,
    /// Whether the kernel may reach only its windows and its module's variables.
    has_contract: bool,
    pub windows: Vec<Window>,
    /// One for each window that is not empty, from the first step on.
    extents: Vec<Extent>,
    reached: Vec<Reached>,
    /// Indices into `reached` past the first few, by address.
    by_address: BTreeMap<u64, usize>,
    /// The indices of those with something to report.
    unreported: Vec<usize>,
    touches: Vec<Touch>,
}

struct Reached {
    allocation: Allocation,
    /// By [`TouchKind`].
    touched: [Touched; 4],
    is_unreported: bool,
}

fn holds(allocation: &Allocation, address: u64) -> bool {
    address.wrapping_sub(allocation.address) < allocation.len
}

impl Mappings {
    pub fn start(&mut self, placement: &Placement, windows: Option<&[Window]>) {
        (self.placement, self.has_contract) = (Some(placement.clone()), windows.is_some());
        windows.unwrap_or_default().clone_into(&mut self.windows);
    }

    pub fn finish(&mut self) {
        self.placement = None;
        self.unreported.clear();
        self.extents.clear();
        self.reached.clear();
        self.by_address.clear();
    }

    pub fn placement(&self) -> &Placement {
        self.placement.as_ref().expect("a launch has its placement until it is finished")
    }

    /// At the start of a step, finds the windows, and again all that earlier steps have reached.
    pub fn resolve(&mut self, space: &mut dyn AddressSpace) -> Result<(), String> {
        for Reached { allocation, .. } in self.reached.iter_mut().filter(|it| it.allocation.len > 0) {
            let (address, len) = (allocation.address, allocation.len);
            *allocation = (space.resolve(address).filter(|now| (now.address, now.len) == (address, len)))
                .ok_or_else(|| format!("the {len} bytes at {address:#x} were freed while it ran"))?;
        }
        if !self.extents.is_empty() {
            return Ok(());
        }
        for index in 0..self.windows.len() {
            let Window { address, len, access, argument } = self.windows[index];
            if len == 0 {
                continue;
            }
            let whole = self.whole(space, address).filter(|it| len <= it.len - (address - it.address));
            let whole = whole.ok_or_else(|| {
                format!("argument {argument}, {len} bytes at {address:#x}, lies in no memory")
            })?;
            let overlaps =
                |it: &Window| it.address < address + len && address < it.address.saturating_add(it.len);
            let is_writable = access != Access::Read && whole.is_writable;
            let can_race =
                is_writable || self.windows.iter().any(|it| it.access != Access::Read && overlaps(it));
            let offset = (address - whole.address) as usize;
            self.extents.push(Extent { address, len, offset, is_writable, can_race, ..whole });
        }
        Ok(())
    }

    /// Puts an allocation out of reach, after the kernel has freed it.
    pub fn forget(&mut self, address: u64) {
        let first_few = self.reached.iter().take(FEW).position(|it| it.allocation.address == address);
        if let Some(index) = first_few.or_else(|| self.by_address.remove(&address)) {
            self.reached[index].allocation.len = 0;
        }
    }

    /// The allocation around `address`, whether or not the kernel may touch it.
    pub fn whole(&mut self, space: &mut dyn AddressSpace, address: u64) -> Option<Extent> {
        let first_few = self.reached.iter().take(FEW).position(|it| holds(&it.allocation, address));
        let known = first_few.or_else(|| {
            let (_, &index) = self.by_address.range(..=address).next_back()?;
            holds(&self.reached[index].allocation, address).then_some(index)
        });
        let index = match known {
            Some(index) => index,
            None => {
                let allocation = space.resolve(address).filter(|it| holds(it, address))?;
                if self.reached.len() >= FEW {
                    self.by_address.insert(allocation.address, self.reached.len());
                }
                self.reached.push(Reached { allocation, touched: Default::default(), is_unreported: false });
                self.reached.len() - 1
            }
        };
        let Allocation { address, len, is_host, is_constant, .. } = self.reached[index].allocation;
        let (storage, is_writable) = (Storage::Global(index), !is_constant);
        Some(Extent { address, len, storage, offset: 0, is_writable, can_race: is_writable, is_host })
    }

    /// What allows an access to global memory.
    #[inline(always)]
    pub fn extent(
        &mut self,
        space: &mut dyn AddressSpace,
        at: u64,
        width: u32,
        writes: bool,
    ) -> Option<Extent> {
        for extent in &self.extents {
            if extent.allows(at, width, writes) {
                return Some(*extent);
            }
        }
        self.undeclared(space, at).filter(|it| it.allows(at, width, writes))
    }

    #[inline(never)]
    fn undeclared(&mut self, space: &mut dyn AddressSpace, at: u64) -> Option<Extent> {
        let whole = self.whole(space, at)?;
        // A variable that is declared is held to its declaration.
        let is_own_variable = || {
            self.placement().variable_from(whole.address).is_some()
                && self.extents.iter().all(|it| it.storage != whole.storage)
        };
        (!self.has_contract || is_own_variable()).then_some(whole)
    }

    /// The windows, if the kernel is held to them.
    pub fn contract(&self) -> Option<&[Window]> {
        self.has_contract.then_some(&self.windows)
    }

    /// Hands over what has been touched since the last time, by kind. Unless `all` are wanted, an allocation that no
    /// window lets the kernel write is left to gather more.
    pub fn drain(&mut self, all: bool, mut visit: impl FnMut(usize, usize, [Option<ByteSet>; 4])) {
        let (extents, reached) = (&self.extents, &mut self.reached);
        self.unreported.retain(|&index| {
            let windows = || extents.iter().filter(|it| it.storage == Storage::Global(index));
            let stays = !all && windows().next().is_some() && windows().all(|it| !it.is_writable);
            if !stays {
                reached[index].is_unreported = false;
                visit(
                    index,
                    reached[index].allocation.len as usize,
                    reached[index].touched.each_mut().map(Touched::take),
                );
            }
            stays
        });
    }

    /// Counts bytes of a reached allocation as touched.
    pub fn absorb(&mut self, index: usize, kind: TouchKind, bytes: ByteSet) {
        if !std::mem::replace(&mut self.reached[index].is_unreported, true) {
            self.unreported.push(index);
        }
        self.reached[index].touched[kind as usize].merge(bytes);
    }

    pub fn allocation(&self, index: usize) -> Allocation {
        self.reached[index].allocation
    }

    /// The allocations that the launch has reached.
    pub fn reached(&self) -> impl Iterator<Item = &Allocation> {
        self.reached.iter().map(|it| &it.allocation)
    }

    #[inline(always)]
    pub fn key(&self, index: usize) -> usize {
        self.reached[index].allocation.key
    }

    /// Gives about how many bytes of the host's memory that took.
    #[inline(always)]
    pub fn touch(&mut self, index: usize, kind: TouchKind, footprint: &Footprint<'_>) -> usize {
        let reached = &mut self.reached[index];
        if !std::mem::replace(&mut reached.is_unreported, true) {
            self.unreported.push(index);
        }
        reached.touched[kind as usize].add(footprint)
    }

    /// Tells the space what has been touched since it was last told.
    pub fn report(&mut self, space: &mut dyn AddressSpace) {
        for index in self.unreported.drain(..) {
            let Reached { allocation, touched, is_unreported } = &mut self.reached[index];
            *is_unreported = false;
            for (touched, kind) in touched.iter_mut().zip(TouchKind::ALL) {
                let Some(set) = touched.take() else { continue };
                let touch = |bytes| Touch { key: allocation.key, kind, bytes, only: None };
                if let Some(run) = set.as_run() {
                    self.touches.push(touch(run));
                    continue;
                }
                let runs: SmallVec<[_; 8]> =
                    set.runs(0..allocation.len as usize).take(MOST_RUNS + 1).collect();
                if runs.len() <= MOST_RUNS {
                    self.touches.extend(runs.into_iter().map(touch));
                } else {
                    let hull = touch(set.hull());
                    self.touches.push(Touch { only: Some(set.into()), ..hull });
                }
            }
        }
        if !self.touches.is_empty() {
            space.touched(&self.touches);
            self.touches.clear();
        }
    }
}
