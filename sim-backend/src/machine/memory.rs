//! One address space for every device and for pinned memory.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use greenroom_model::backend::{ALIGNMENT, Heap, Operand, Region};
use greenroom_model::{Error, ErrorKind, Result, host_memory};
use greenroom_ptx::Memory;
use smallvec::SmallVec;

use super::access::{Call, Use};
use super::pinned::Pinned;
use crate::check::History;
use crate::execute::out_of_memory;
use crate::finding::Checked;
use crate::{BufferInfo, Finding, FindingKind, Site};

/// Above every host pointer, so the two kinds of address never meet. None is used twice.
const DEVICE_ADDRESSES: Range<u64> = 1 << 56..1 << 60;
/// An odd multiple of the alignment, so that code which assumes a larger one is caught.
const GAP: u64 = 257 * ALIGNMENT as u64;
/// How many freed allocations a finding can still name.
const FREED_KEPT: usize = 256;
/// Freed pinned memory up to this size is held back, so that its address is not reused at once.
const LARGEST_HELD: usize = 256 << 10;

pub(crate) struct AddressSpace {
    live: BTreeMap<u64, Box<Allocation>>,
    freed: VecDeque<Box<Allocation>>,
    next_address: u64,
    allocated: u64,
    in_use: Vec<usize>,
    limit: usize,
}

pub(super) struct Allocation {
    pub base: u64,
    pub len: usize,
    pub device: usize,
    pub heap: Heap,
    pub history: History<Use>,
    /// The buffer that running work sees, then those that queued work will put in its place.
    pub tenants: VecDeque<Tenant>,
    number: u64,
    storage: Storage,
}

#[derive(Default)]
pub(super) struct Tenant {
    pub bytes: usize,
    pub created: Option<Call>,
    pub name: Option<Arc<str>>,
}

#[derive(Default)]
enum Storage {
    Device(Box<Memory>),
    Pinned(Pinned),
    /// Freed, or lent to the running command.
    #[default]
    Absent,
}

impl Allocation {
    /// Where a region that lies in this allocation is within it.
    pub fn offsets(&self, region: Region) -> Range<usize> {
        offsets(self.base, region)
    }

    fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.base) < self.len as u64
    }

    /// The buffer that newly submitted work sees.
    pub fn buffer(&self) -> BufferInfo {
        self.describe(self.tenants.back())
    }

    fn describe(&self, tenant: Option<&Tenant>) -> BufferInfo {
        let created = tenant.and_then(|tenant| tenant.created.as_ref());
        BufferInfo {
            name: tenant.and_then(|tenant| tenant.name.as_deref()).map(String::from),
            allocation: self.number,
            bytes: tenant.map_or(self.len, |tenant| tenant.bytes),
            pinned: self.heap == Heap::PinnedHost,
            created: created.map(|call| Site::new(format!("{:?}", call.label), Some(call.location))),
        }
    }

    /// Marks bytes as holding nothing. The host writes pinned memory unseen, so that always counts
    /// as initialised.
    pub fn discard(&mut self, range: Range<usize>) {
        if let Storage::Device(memory) = &mut self.storage {
            memory.discard(range);
        }
    }
}

fn offsets(base: u64, region: Region) -> Range<usize> {
    let start = (region.address - base) as usize;
    start..start + region.len
}

impl AddressSpace {
    pub fn new(devices: usize, limit: usize) -> Self {
        let (live, freed) = Default::default();
        Self {
            live,
            freed,
            next_address: DEVICE_ADDRESSES.start,
            allocated: 0,
            in_use: vec![0; devices],
            limit,
        }
    }

    pub fn allocate(&mut self, device: usize, heap: Heap, len: usize) -> Result<u64> {
        if len == 0 {
            return Err(Error::invalid("an allocation cannot be empty"));
        }
        let full = |why: &str| {
            Error::new(ErrorKind::ResourceExhausted, format!("cannot allocate {len} bytes: {why}"))
        };
        let host_is_full = || full("the simulator's host is out of memory");
        let (base, storage) = match heap {
            Heap::PinnedHost => {
                let pinned = Pinned::new(len).ok_or_else(host_is_full)?;
                (pinned.address(), Storage::Pinned(pinned))
            }
            Heap::Device => {
                let (base, free) = (self.next_address, self.limit - self.in_use[device]);
                if len > free {
                    return Err(full(&format!("device {device} has {free} of {} free", self.limit)));
                }
                let end = base.checked_add(len as u64).filter(|end| DEVICE_ADDRESSES.contains(end));
                let end = end.ok_or_else(|| full("the simulator has no addresses left"))?;
                let memory = Memory::try_new(len).ok_or_else(host_is_full)?;
                self.next_address = end.next_multiple_of(ALIGNMENT as u64) + GAP;
                self.in_use[device] += len;
                (base, Storage::Device(Box::new(memory)))
            }
        };
        self.allocated += 1;
        let tenants = [Tenant { bytes: len, ..Tenant::default() }].into();
        let (number, history) = (self.allocated, History::default());
        self.live.insert(
            base,
            Box::new(Allocation { base, len, device, heap, history, tenants, number, storage }),
        );
        Ok(base)
    }

    /// Frees an allocation, and gives it with the accesses that were recorded for it.
    pub(super) fn free(
        &mut self,
        device: usize,
        heap: Heap,
        address: u64,
    ) -> Checked<(&Allocation, History<Use>)> {
        let Some(mut allocation) = self.live.remove(&address) else {
            return Err(match self.freed.iter().find(|freed| freed.base == address) {
                Some(freed) => {
                    Finding::new(FindingKind::DoubleFree, "memory is freed twice").about(freed.buffer())
                }
                None => {
                    Finding::new(FindingKind::InvalidOperation, "a freed address starts no live allocation")
                }
            });
        };
        if allocation.heap == Heap::Device {
            self.in_use[allocation.device] -= allocation.len;
        }
        if allocation.heap == Heap::Device || allocation.len > LARGEST_HELD {
            allocation.storage = Storage::Absent;
        }
        let history = std::mem::take(&mut allocation.history);
        self.freed.truncate(FREED_KEPT - 1);
        self.freed.push_front(allocation);
        let freed = &*self.freed[0];
        if freed.heap != heap || (heap == Heap::Device && freed.device != device) {
            let message = "memory is freed through the wrong heap or device";
            return Err(Finding::new(FindingKind::InvalidOperation, message).about(freed.buffer()));
        }
        Ok((freed, history))
    }

    pub fn name(&mut self, address: u64, name: &str) {
        if let Some(tenant) = self.live.get_mut(&address).and_then(|allocation| allocation.tenants.back_mut())
        {
            tenant.name = Some(name.into());
        }
    }

    pub fn live_buffers(&self) -> Vec<BufferInfo> {
        let mut buffers: Vec<_> = self.live.values().map(|allocation| allocation.buffer()).collect();
        buffers.sort_by_key(|buffer| buffer.allocation);
        buffers
    }

    /// The buffer that running work finds at an address.
    pub fn running_buffer(&self, address: u64) -> Option<BufferInfo> {
        let (_, allocation) = self.live.range(..=address).next_back()?;
        allocation.holds(address).then(|| allocation.describe(allocation.tenants.front()))
    }

    /// The allocation that holds all of a region, which is not empty.
    pub(super) fn find(&mut self, region: Region) -> Checked<&mut Allocation> {
        let below = self.live.range_mut(..=region.address).next_back();
        let Some((_, allocation)) = below.filter(|(_, allocation)| allocation.holds(region.address)) else {
            let freed = self.freed.iter().find(|freed| freed.holds(region.address));
            return Err(match freed {
                Some(_) => Finding::new(FindingKind::UseAfterFree, "memory is used after it was freed"),
                None => Finding::new(FindingKind::OutOfBounds, "an address lies in no live allocation"),
            }
            .about(freed.map(|freed| freed.buffer())));
        };
        let room = allocation.len - (region.address - allocation.base) as usize;
        if region.len > room {
            let message = format!("{} bytes are accessed where their allocation has {room} left", region.len);
            return Err(Finding::new(FindingKind::OutOfBounds, message).about(allocation.buffer()));
        }
        Ok(allocation)
    }

    pub fn discard(&mut self, region: Region) -> Checked {
        if region.len > 0 {
            let allocation = self.find(region)?;
            allocation.discard(allocation.offsets(region));
        }
        Ok(())
    }

    /// Copies between disjoint regions of one size. Uninitialised bytes stay so on a device, and
    /// reach the host as `filler` if there is one, unless they are a kernel's result.
    pub fn copy(&mut self, from: Region, to: Region, filler: Option<u8>) -> Checked {
        let (target_base, source) = (self.find(to)?.base, self.find(from)?);
        let (source_base, mut storage) = (source.base, std::mem::take(&mut source.storage));
        let (from, to) = (offsets(source_base, from), offsets(target_base, to));
        let mut verdict = Ok(());
        match (&mut storage, self.storage(target_base)) {
            (Storage::Device(source), Storage::Device(target)) => target.copy_from(to.start, source, from),
            (Storage::Pinned(source), Storage::Device(target)) => target.write(to.start, source.bytes(from)),
            (Storage::Device(source), Storage::Pinned(target)) => {
                let target = target.bytes_mut(to);
                source.read(from.start, target);
                verdict = Finding::check_result(source, from.clone());
                if let Some(filler) = filler {
                    for gap in source.uninitialised(from.clone()) {
                        target[gap.start - from.start..gap.end - from.start].fill(filler);
                    }
                }
            }
            (Storage::Pinned(source), Storage::Pinned(target)) => {
                target.bytes_mut(to).copy_from_slice(source.bytes(from));
            }
            (Storage::Device(both), Storage::Absent) => both.copy_within(from, to.start),
            (Storage::Pinned(both), Storage::Absent) => {
                both.bytes_mut(0..from.end.max(to.end)).copy_within(from, to.start);
            }
            (Storage::Absent, _) => unreachable!("a live allocation has storage between commands"),
        }
        *self.storage(source_base) = storage;
        verdict.map_err(|finding| finding.about(self.running_buffer(source_base)))
    }

    /// Lends `body` the memory behind `operands`. Pinned operands go through a staging copy.
    pub fn take<T>(&mut self, operands: &[Operand], body: impl FnOnce(&mut Borrowed) -> T) -> Checked<T> {
        let mut placed = SmallVec::<[(u64, &Operand); 8]>::new();
        for operand in operands.iter().filter(|operand| operand.region.len > 0) {
            placed.push((self.find(operand.region)?.base, operand));
        }
        placed.sort_unstable_by_key(|(base, _)| *base);
        let groups = || placed.chunk_by(|(one, _), (other, _)| one == other);

        // Staging may fail, so it comes before any memory is lent.
        let staged = groups().map(|group| self.stage(group)).collect::<Checked<SmallVec<[_; 8]>>>()?;
        let mut borrowed = Borrowed(SmallVec::new());
        for (group, staged) in groups().zip(staged) {
            let base = group[0].0;
            let memory = staged.unwrap_or_else(|| match std::mem::take(self.storage(base)) {
                Storage::Device(memory) => memory,
                _ => unreachable!("a live allocation has storage between commands"),
            });
            borrowed.0.push((base, memory));
        }
        let (result, mut verdict) = (body(&mut borrowed), Ok(()));
        for (group, (base, memory)) in groups().zip(borrowed.0) {
            match self.storage(base) {
                Storage::Pinned(pinned) => {
                    for (_, operand) in group.iter().filter(|(_, operand)| operand.access.writes()) {
                        let range = offsets(base, operand.region);
                        verdict = verdict.and_then(|()| Finding::check_result(&memory, range.clone()));
                        memory.read(range.start, pinned.bytes_mut(range));
                    }
                }
                storage => *storage = Storage::Device(memory),
            }
        }
        verdict.map(|()| result)
    }

    /// A copy of the operands in one allocation, if it is pinned.
    fn stage(&mut self, group: &[(u64, &Operand)]) -> Checked<Option<Box<Memory>>> {
        let base = group[0].0;
        let Storage::Pinned(pinned) = self.storage(base) else { return Ok(None) };
        let ranges = || group.iter().map(|(_, operand)| offsets(base, operand.region));
        let len = ranges().map(|range| range.end).max().unwrap_or(0);
        let mut staged = Memory::try_new(len).ok_or_else(|| out_of_memory(host_memory::exhausted(len)))?;
        ranges().for_each(|range| staged.write(range.start, pinned.bytes(range)));
        Ok(Some(Box::new(staged)))
    }

    fn storage(&mut self, base: u64) -> &mut Storage {
        &mut self.live.get_mut(&base).expect("the allocation was just found").storage
    }
}

/// The memory of a running command's operands, in order of address.
pub(crate) struct Borrowed(SmallVec<[(u64, Box<Memory>); 8]>);

impl Borrowed {
    /// The memory that holds a part of an operand, which is not empty, and its place there.
    pub fn at(&mut self, region: Region) -> (&mut Memory, Range<usize>) {
        let index = self.0.partition_point(|(base, _)| *base <= region.address) - 1;
        let (base, memory) = &mut self.0[index];
        (memory, offsets(*base, region))
    }

    pub fn all(&mut self) -> SmallVec<[(u64, &mut Memory); 8]> {
        self.0.iter_mut().map(|(base, memory)| (*base, &mut **memory)).collect()
    }
}
