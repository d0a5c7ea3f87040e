//! The memory that a launch runs against.

use crate::{ByteSet, Memory};
use std::{ops::Range, sync::Arc};

/// Device, pinned and module memory, which a launch finds by address as it needs it.
///
/// The launch also reports what it touches, and where it synchronises, so that the owner of the space can
/// look for races between launches.
pub trait AddressSpace {
    /// The live allocation that holds `address`. A launch asks once for each allocation in each step.
    fn resolve(&mut self, address: u64) -> Option<Allocation>;

    /// The contents of the allocation with this [`Allocation::key`]. Every access asks.
    fn memory(&mut self, key: usize) -> &mut Memory;

    /// The same, to be read.
    #[inline]
    fn contents(&mut self, key: usize) -> &Memory {
        self.memory(key)
    }

    /// Brings some bytes of a [host allocation](Allocation::is_host)'s memory up to date, before an access.
    fn fetch(&mut self, _key: usize, _bytes: Range<usize>) {}

    /// Hands some bytes of a host allocation's memory to the host, after a write.
    fn flush(&mut self, _key: usize, _bytes: Range<usize>) {}

    /// Hears what the launch has touched since the last call. It comes at the end of each step, and
    /// before [`release`](Self::release) and [`acquire`](Self::acquire).
    fn touched(&mut self, _touches: &[Touch]) {}

    /// Hears that all which the launch has reported so far is published at the flag at `address`.
    fn release(&mut self, _address: u64) {}

    /// Whether another command, which is not yet ordered before this launch, has published at `address`.
    fn is_released(&mut self, _address: u64) -> bool {
        false
    }

    /// Hears that all which the launch reports from now on follows what was published at `address`.
    fn acquire(&mut self, _address: u64) {}

    /// The start of the live allocation that an address outside all of them is to be blamed on.
    fn nearest(&mut self, _address: u64) -> Option<u64> {
        None
    }

    /// Whether a GPU would likely have memory at an address that no allocation holds, and so not fault.
    fn is_mapped(&mut self, _address: u64) -> bool {
        false
    }

    /// A kernel's `malloc`.
    fn allocate(&mut self, _bytes: u64) -> Option<u64> {
        None
    }

    /// A kernel's `free`. Says whether a live block starts there. Its key must stay valid until the launch ends.
    fn free(&mut self, _address: u64) -> bool {
        false
    }

    /// A kernel's `cudaGraphSetConditional`. Says whether there is such a handle.
    fn set_condition(&mut self, _handle: u64, _value: u32) -> bool {
        false
    }
}

/// An allocation of an [`AddressSpace`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    /// Its first address, which is outside [`RESERVED_ADDRESSES`](crate::RESERVED_ADDRESSES).
    pub address: u64,
    /// Its size, which is that of its memory.
    pub len: u64,
    /// What the space calls it.
    pub key: usize,
    /// Whether its memory only mirrors bytes that the host reads and writes directly.
    pub is_host: bool,
    /// Whether no kernel may write to it.
    pub is_constant: bool,
}

/// Bytes of one allocation that a launch touched in one way.
#[derive(Clone, Debug)]
pub struct Touch {
    /// The allocation's key.
    pub key: usize,
    /// How they were touched.
    pub kind: TouchKind,
    /// Their offsets.
    pub bytes: Range<usize>,
    /// If there are too many runs to list: which of `bytes` it was.
    pub only: Option<Arc<ByteSet>>,
}

/// How bytes were touched. Volatile accesses count as atomic, and those of a block's scope do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TouchKind {
    /// By plain loads.
    Read,
    /// By plain stores.
    Write,
    /// By atomic loads.
    AtomicRead,
    /// By atomic stores and updates.
    AtomicWrite,
}

impl TouchKind {
    pub(crate) const ALL: [Self; 4] = [Self::Read, Self::Write, Self::AtomicRead, Self::AtomicWrite];

    /// Whether the bytes were written.
    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::AtomicWrite)
    }

    /// Whether such accesses may meet each other with nothing to order them.
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::AtomicRead | Self::AtomicWrite)
    }
}
