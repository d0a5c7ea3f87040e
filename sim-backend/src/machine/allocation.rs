//! One allocation, and the buffers that take turns in it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use greenroom_model::backend::{Heap, Region};

use super::access::{Call, Use};
use super::space::Toucher;
use super::storage::Storage;
use super::unwritten::Outputs;
use crate::check::{Flags, History, Position, Touches};
use crate::{BufferInfo, Site};

pub(super) struct Allocation {
    pub base: u64,
    pub len: usize,
    pub device: usize,
    pub heap: Heap,
    /// The accesses that submitted work has declared.
    pub declared: History<Use>,
    /// The bytes that kernels have touched. For a variable, other commands are here too.
    pub touched: Touches<Toucher>,
    pub flags: Flags,
    /// Whether a kernel has waited for it to change.
    pub is_watched: bool,
    /// Whether it is a variable in constant memory.
    pub is_constant: bool,
    /// The buffer that running work sees, then those that queued work will put in its place.
    pub tenants: VecDeque<Tenant>,
    pub outputs: Outputs,
    pub storage: Storage,
    number: u64,
}

#[derive(Default)]
pub(super) struct Tenant {
    pub bytes: usize,
    pub created: Option<Call>,
    pub name: Option<Arc<str>>,
}

impl Allocation {
    pub fn new(number: u64, device: usize, Region { address, len }: Region, storage: Storage) -> Self {
        let heap = if matches!(storage, Storage::Host(_)) { Heap::PinnedHost } else { Heap::Device };
        Self {
            base: address,
            len,
            device,
            heap,
            declared: History::default(),
            touched: Touches::default(),
            flags: Flags::default(),
            is_watched: false,
            is_constant: false,
            tenants: [Tenant { bytes: len, ..Tenant::default() }].into(),
            outputs: Outputs::default(),
            storage,
            number,
        }
    }

    /// Where a region that lies in this allocation is within it.
    pub fn offsets(&self, region: Region) -> Range<usize> {
        let start = (region.address - self.base) as usize;
        start..start + region.len
    }

    pub fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.base) < self.len as u64
    }

    /// The buffer that newly submitted work sees.
    pub fn buffer(&self) -> BufferInfo {
        self.describe(self.tenants.back())
    }

    /// The buffer that running work sees.
    pub fn running_buffer(&self) -> BufferInfo {
        self.describe(self.tenants.front())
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

    /// Hands it to the next buffer. That is ordered like a write, so no earlier touch matters any more.
    pub fn change_tenant(&mut self) {
        self.tenants.pop_front();
        self.touched.tidy(|_| Position::end_of(u64::MAX));
        (self.flags, self.is_watched) = Default::default();
    }
}
