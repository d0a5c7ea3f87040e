//! The objects behind the ids that the runtime holds.

use std::sync::{Arc, Mutex};

pub(crate) use greenroom_model::internal::lock;
use greenroom_model::{Error, Result};
use slab::Slab;

/// Objects by id. The lock is never held during a driver call.
pub(crate) struct Table<T> {
    noun: &'static str,
    entries: Mutex<Slab<Arc<T>>>,
}

impl<T> Table<T> {
    pub fn new(noun: &'static str) -> Self {
        Self { noun, entries: Mutex::default() }
    }

    pub fn insert(&self, value: T) -> u64 {
        lock(&self.entries).insert(Arc::new(value)) as u64
    }

    pub fn get(&self, id: u64) -> Result<Arc<T>> {
        let entry = lock(&self.entries).get(id as usize).cloned();
        entry.ok_or_else(|| Error::invalid(format!("this device has no {} {id}", self.noun)))
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        lock(&self.entries).iter().map(|(_, entry)| entry.clone()).collect()
    }

    pub fn remove(&self, id: u64) -> Option<Arc<T>> {
        lock(&self.entries).try_remove(id as usize)
    }
}
