//! The objects behind handles.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::status::{Result, Status};

/// Above the special handles of streams. No handle is used twice, so a stale one is always noticed.
static NEXT: AtomicU64 = AtomicU64::new(0x10_0000);

/// A number that nothing else has, and that is greater than all before it.
pub(crate) fn new_handle() -> u64 {
    NEXT.fetch_add(16, Relaxed)
}

/// Objects of one kind.
pub(crate) struct Table<T> {
    pub all: BTreeMap<u64, T>,
    /// What a call gets for any other handle.
    unknown: Status,
}

impl<T> Table<T> {
    pub const fn new(unknown: Status) -> Self {
        Self { all: BTreeMap::new(), unknown }
    }

    pub fn insert(&mut self, object: T) -> u64 {
        let handle = new_handle();
        self.all.insert(handle, object);
        handle
    }

    pub fn get(&mut self, handle: u64) -> Result<&mut T> {
        self.all.get_mut(&handle).ok_or(self.unknown)
    }

    pub fn remove(&mut self, handle: u64) -> Result<T> {
        self.all.remove(&handle).ok_or(self.unknown)
    }

    /// The handles of the objects that pass a test.
    pub fn find(&self, test: impl Fn(&T) -> bool) -> Vec<u64> {
        self.all.iter().filter(|(_, it)| test(it)).map(|(&handle, _)| handle).collect()
    }
}
