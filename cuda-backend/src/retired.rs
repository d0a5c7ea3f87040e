//! Pinned memory and modules that are no longer used.
//!
//! The driver makes whoever releases one wait for every running kernel, so they are kept until the
//! queues are idle or too many have gathered.

use std::mem;
use std::sync::{Arc, Mutex};

use crate::kernel::Module;
use crate::memory::Pinned;
use crate::table::lock;

const MOST_BYTES: usize = 1 << 30;
const MOST_ITEMS: usize = 1024;

#[derive(Default)]
pub(crate) struct Retired(Mutex<Items>);

#[derive(Default)]
struct Items {
    pinned: Vec<Pinned>,
    pinned_bytes: usize,
    modules: Vec<Arc<Module>>,
}

impl Retired {
    pub fn add_pinned(&self, pinned: Pinned) {
        let mut items = lock(&self.0);
        items.pinned_bytes += pinned.bytes;
        items.pinned.push(pinned);
    }

    pub fn add_module(&self, module: Arc<Module>) {
        lock(&self.0).modules.push(module);
    }

    /// Releases everything if that will not wait, or cannot be put off. The context is current.
    pub fn sweep(&self, is_idle: impl FnOnce() -> bool) {
        let (count, bytes) = {
            let items = lock(&self.0);
            (items.pinned.len() + items.modules.len(), items.pinned_bytes)
        };
        if count > MOST_ITEMS || bytes > MOST_BYTES || (count > 0 && is_idle()) {
            let items = mem::take(&mut *lock(&self.0));
            drop(items);
        }
    }
}
