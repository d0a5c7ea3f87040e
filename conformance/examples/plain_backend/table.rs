//! Objects by number.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

/// The runtime passes only numbers that are live, so an unknown one panics.
pub struct Table<T> {
    next: AtomicU64,
    items: Mutex<HashMap<u64, T>>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { next: 0.into(), items: Mutex::default() }
    }
}

impl<T: Clone> Table<T> {
    pub fn add(&self, item: T) -> u64 {
        let id = self.next.fetch_add(1, Ordering::Relaxed);
        self.set(id, item);
        id
    }

    pub fn get(&self, id: u64) -> T {
        self.items.lock().unwrap()[&id].clone()
    }

    pub fn set(&self, id: u64, item: T) {
        self.items.lock().unwrap().insert(id, item);
    }

    pub fn remove(&self, id: u64) {
        self.retain(|key, _| key != id);
    }

    pub fn retain(&self, keep: impl Fn(u64, &T) -> bool) {
        self.items.lock().unwrap().retain(|&id, item| keep(id, item));
    }

    pub fn len(&self) -> usize {
        self.items.lock().unwrap().len()
    }
}
