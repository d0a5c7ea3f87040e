//! Host memory that the runtime reads and writes directly.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ops::Range;
use std::ptr::NonNull;

use greenroom_model::backend::ALIGNMENT;

/// Zeroed host memory. Other threads may use one part while a command uses another, so no
/// reference to the whole is ever made.
pub(super) struct Pinned {
    block: NonNull<u8>,
    layout: Layout,
    len: usize,
}

// SAFETY: the block is owned, and is tied to no thread.
unsafe impl Send for Pinned {}

impl Pinned {
    pub fn new(len: usize) -> Option<Self> {
        // Asking the allocator for the alignment would make it write every page.
        let layout = Layout::array::<u8>(len.checked_add(ALIGNMENT)?).ok()?;
        // SAFETY: the layout's size is not zero.
        let block = NonNull::new(unsafe { alloc_zeroed(layout) })?;
        Some(Self { block, layout, len })
    }

    fn start(&self) -> *mut u8 {
        self.block.as_ptr().map_addr(|address| address.next_multiple_of(ALIGNMENT))
    }

    pub fn address(&self) -> u64 {
        self.start().expose_provenance() as u64
    }

    fn part(&self, range: Range<usize>) -> *mut [u8] {
        assert!(range.start <= range.end && range.end <= self.len, "range outside the allocation");
        std::ptr::slice_from_raw_parts_mut(self.start().wrapping_add(range.start), range.len())
    }

    /// The bytes of a running command's operand.
    pub fn bytes(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: the range is in bounds and initialised, and whoever submitted the command vouched
        // that every conflicting access is ordered against it.
        unsafe { &*self.part(range) }
    }

    /// The bytes of an operand that a running command writes.
    pub fn bytes_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: as in `bytes`.
        unsafe { &mut *self.part(range) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: the block was allocated in `new` with this layout.
        unsafe { dealloc(self.block.as_ptr(), self.layout) }
    }
}
