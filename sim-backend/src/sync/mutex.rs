//! The mutex.

use std::panic::Location;

use super::{Guard, LockResult, TryLockResult, guard_traits, lock_basics, map_guard};

/// As [`std::sync::Mutex`].
#[derive(Default)]
pub struct Mutex<T: ?Sized>(std::sync::Mutex<T>);

/// As [`std::sync::MutexGuard`].
#[must_use = "the mutex is unlocked when this is dropped"]
pub struct MutexGuard<'a, T: ?Sized> {
    pub(super) guard: Guard<std::sync::MutexGuard<'a, T>>,
    pub(super) mutex: &'a Mutex<T>,
}

lock_basics!(Mutex);
guard_traits!(MutexGuard, mut);

impl<T: ?Sized> Mutex<T> {
    /// Waits for the lock.
    #[inline]
    #[track_caller]
    pub fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        let locked = super::lock(
            (self.address(), crate::threads::Claim::Mutex),
            Location::caller(),
            || self.0.try_lock(),
            || self.0.lock(),
        );
        map_guard(locked, |guard| MutexGuard { guard, mutex: self })
    }

    /// Takes the lock if it is free.
    #[inline]
    #[track_caller]
    pub fn try_lock(&self) -> TryLockResult<MutexGuard<'_, T>> {
        super::try_lock(
            self.address(),
            Location::caller(),
            || self.0.try_lock(),
            |guard| MutexGuard { guard, mutex: self },
        )
    }
}
