//! Noticing that the host is running out of memory, before an allocation aborts the process.
//!
//! The checks grow in pieces that are too small and too many to ask for fallibly. So whatever grows
//! counts its bytes here, and now and then the host is asked whether it has room for many more.

use rustc_hash::FxHashMap;
use std::hash::Hash;

/// What a launch may take before the host is first asked. Most take no more.
const FIRST_GRANT: usize = 1 << 20;
/// Grants double up to this.
const LARGEST_GRANT: usize = 10 << 20;
/// For what one instruction takes before it is counted, and for reporting the failure.
const MARGIN: usize = 2 << 20;

/// How much a launch may still allocate without asking.
pub struct Room {
    left: usize,
    grant: usize,
}

impl Default for Room {
    fn default() -> Self {
        Self { left: FIRST_GRANT, grant: FIRST_GRANT }
    }
}

impl Room {
    /// Counts `bytes`, which may be an overestimate. `None` if the launch must stop.
    #[inline(always)]
    pub fn take(&mut self, bytes: usize) -> Option<()> {
        match self.left.checked_sub(bytes) {
            Some(left) => self.left = left,
            None => self.ask(bytes)?,
        }
        Some(())
    }

    #[cold]
    fn ask(&mut self, bytes: usize) -> Option<()> {
        (self.left, self.grant) = (0, LARGEST_GRANT.min(2 * self.grant));
        system_would_give(bytes.saturating_add(self.grant + MARGIN)).then(|| self.left = self.grant)
    }

    /// Grows a table ahead of `more` entries, since doubling it may take more than any grant.
    #[inline]
    pub fn reserve<K: Eq + Hash, V>(&mut self, table: &mut FxHashMap<K, V>, more: usize) -> Option<()> {
        if table.capacity() - table.len() >= more || table.is_empty() {
            return Some(());
        }
        // The old table is freed only once the new one is filled.
        self.take(3 * (table.capacity() + more) * (size_of::<(K, V)>() + 1))?;
        table.try_reserve(more).ok()
    }
}

/// Whether a launch can still have its first grant, now that `bytes` have been allocated outside any.
pub fn is_left_after(bytes: usize) -> bool {
    bytes < FIRST_GRANT || system_would_give(FIRST_GRANT + MARGIN)
}

/// Asks for addresses and gives them back untouched. It passes over the program's own allocator, which may
/// clear or count what it gives.
pub fn system_would_give(bytes: usize) -> bool {
    use std::alloc::{GlobalAlloc, Layout, System};
    let Ok(layout) = Layout::array::<u8>(bytes.max(1)) else { return false };
    // SAFETY: the size is not zero, and the block is freed with its own layout.
    unsafe {
        // The optimiser would remove an allocation that nothing uses.
        let block = std::hint::black_box(System.alloc(layout));
        (!block.is_null()).then(|| System.dealloc(block, layout)).is_some()
    }
}
