//! The one switch between `std` and loom. Every lock in this crate comes from here.

#[cfg(loom)]
use loom::sync as imp;
#[cfg(not(loom))]
use std::sync as imp;
use std::sync::PoisonError;

pub(crate) use imp::{MutexGuard, atomic};
#[cfg(loom)]
pub(crate) use loom::thread_local as per_thread;
#[cfg(not(loom))]
pub(crate) use std::thread_local as per_thread;

/// A mutex without poisoning: no user code runs under these locks.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(imp::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(imp::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Locks a mutex of `std` without poisoning, for contents that are whole wherever a panic is possible.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
