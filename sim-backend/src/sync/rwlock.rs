//! The read-write lock.

use std::panic::Location;

use super::{Guard, LockResult, TryLockResult, guard_traits, lock_basics, map_guard};
use crate::threads::Claim;

/// As [`std::sync::RwLock`]. In an exploration a writer that waits holds up new readers, as on Linux.
#[derive(Default)]
pub struct RwLock<T: ?Sized>(std::sync::RwLock<T>);

/// As [`std::sync::RwLockReadGuard`].
#[must_use = "the lock is released when this is dropped"]
pub struct RwLockReadGuard<'a, T: ?Sized> {
    guard: Guard<std::sync::RwLockReadGuard<'a, T>>,
}

/// As [`std::sync::RwLockWriteGuard`].
#[must_use = "the lock is released when this is dropped"]
pub struct RwLockWriteGuard<'a, T: ?Sized> {
    guard: Guard<std::sync::RwLockWriteGuard<'a, T>>,
}

lock_basics!(RwLock);
guard_traits!(RwLockReadGuard);
guard_traits!(RwLockWriteGuard, mut);

impl<'a, T: ?Sized> RwLockWriteGuard<'a, T> {
    /// Lets readers in, with no writer between.
    pub fn downgrade(this: Self) -> RwLockReadGuard<'a, T> {
        let guard = (std::sync::RwLockWriteGuard::downgrade(this.guard.0), this.guard.1);
        guard.1.iter().for_each(|held| held.wake_waiters());
        RwLockReadGuard { guard }
    }
}

impl<T: ?Sized> RwLock<T> {
    /// Waits until there is no writer.
    #[inline]
    #[track_caller]
    pub fn read(&self) -> LockResult<RwLockReadGuard<'_, T>> {
        let locked = super::lock(
            (self.address(), Claim::Read),
            Location::caller(),
            || self.0.try_read(),
            || self.0.read(),
        );
        map_guard(locked, |guard| RwLockReadGuard { guard })
    }

    /// Waits until there is no reader or writer.
    #[inline]
    #[track_caller]
    pub fn write(&self) -> LockResult<RwLockWriteGuard<'_, T>> {
        let locked = super::lock(
            (self.address(), Claim::Write),
            Location::caller(),
            || self.0.try_write(),
            || self.0.write(),
        );
        map_guard(locked, |guard| RwLockWriteGuard { guard })
    }

    /// As [`read`](Self::read), without waiting.
    #[inline]
    #[track_caller]
    pub fn try_read(&self) -> TryLockResult<RwLockReadGuard<'_, T>> {
        super::try_lock(
            self.address(),
            Location::caller(),
            || self.0.try_read(),
            |guard| RwLockReadGuard { guard },
        )
    }

    /// As [`write`](Self::write), without waiting.
    #[inline]
    #[track_caller]
    pub fn try_write(&self) -> TryLockResult<RwLockWriteGuard<'_, T>> {
        super::try_lock(
            self.address(),
            Location::caller(),
            || self.0.try_write(),
            |guard| RwLockWriteGuard { guard },
        )
    }
}
