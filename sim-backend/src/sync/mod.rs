//! `std::sync`, with switch points. Use it in place of `std`'s in the code that you ship.
//!
//! On a thread that an exploration schedules, each operation may lose the turn first, a wait is the
//! scheduler's, and timeouts are in virtual time. So a seed replays, [`exhaust`](crate::Explorer::exhaust)
//! tries each order, and a deadlock's report names the lock. Anywhere else it is `std`'s, after one branch.
//!
//! ```
//! use greenroom_sim::sync::Mutex;
//!
//! greenroom_sim::explore(20, |_| {
//!     let count = Mutex::new(0);
//!     greenroom_sim::scope(|scope| (0..2).for_each(|_| _ = scope.spawn(|| *count.lock().unwrap() += 1)));
//!     assert_eq!(count.into_inner().unwrap(), 2);
//!     Ok(())
//! });
//! ```
//!
//! Threads run one at a time, so every atomic is sequentially consistent. Check weaker orderings with loom.

pub mod atomic;
mod condvar;
pub mod mpsc;
mod mutex;
mod queue;
mod rwlock;
mod waiters;

pub use std::sync::{Arc, LockResult, PoisonError, TryLockError, TryLockResult, Weak};

pub use condvar::{Condvar, WaitTimeoutResult};
pub use mutex::{Mutex, MutexGuard};
pub use rwlock::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::threads::{Caller, Claim, Held, Member};

/// Changes a guard, and keeps its poison.
#[inline]
fn map_guard<A, B>(result: LockResult<A>, change: impl FnOnce(A) -> B) -> LockResult<B> {
    match result {
        Ok(guard) => Ok(change(guard)),
        Err(poisoned) => Err(PoisonError::new(change(poisoned.into_inner()))),
    }
}

/// `None` if it would block.
fn unless_blocked<G>(result: TryLockResult<G>) -> Option<LockResult<G>> {
    match result {
        Ok(guard) => Some(Ok(guard)),
        Err(TryLockError::Poisoned(poisoned)) => Some(Err(poisoned)),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// `std`'s guard, and then the scheduler's record of it, so that they drop in that order.
type Guard<G> = (G, Option<Held>);

#[inline]
fn lock<G>(
    object: (usize, Claim),
    at: Caller,
    attempt: impl Fn() -> TryLockResult<G>,
    block: impl FnOnce() -> LockResult<G>,
) -> LockResult<Guard<G>> {
    let Some(member) = Member::switchable() else { return map_guard(block(), |guard| (guard, None)) };
    let (result, held) = member.acquire(object, at, || unless_blocked(attempt()), block);
    map_guard(result, |guard| (guard, Some(held)))
}

#[inline]
fn try_lock<G, T>(
    address: usize,
    at: Caller,
    attempt: impl FnOnce() -> TryLockResult<G>,
    wrap: impl FnOnce(Guard<G>) -> T,
) -> TryLockResult<T> {
    let member = Member::switchable().inspect(|member| member.poll(at));
    let result = unless_blocked(attempt()).ok_or(TryLockError::WouldBlock)?;
    let held = member.map(|member| member.hold(address, at));
    Ok(map_guard(result, |guard| wrap((guard, held)))?)
}

/// What a mutex and a read-write lock have alike.
macro_rules! lock_basics {
    ($lock:ident) => {
        impl<T> $lock<T> {
            /// One that nobody holds.
            pub const fn new(value: T) -> Self {
                Self(std::sync::$lock::new(value))
            }

            /// Its value.
            pub fn into_inner(self) -> LockResult<T> {
                self.0.into_inner()
            }
        }

        impl<T: ?Sized> $lock<T> {
            /// Its value, with no locking.
            pub fn get_mut(&mut self) -> LockResult<&mut T> {
                self.0.get_mut()
            }

            /// Whether a thread has panicked while it could change the value.
            pub fn is_poisoned(&self) -> bool {
                self.0.is_poisoned()
            }

            /// Forgets that.
            pub fn clear_poison(&self) {
                self.0.clear_poison();
            }

            fn address(&self) -> usize {
                std::ptr::from_ref(self).addr()
            }
        }

        impl<T> From<T> for $lock<T> {
            fn from(value: T) -> Self {
                Self::new(value)
            }
        }

        impl<T: ?Sized + std::fmt::Debug> std::fmt::Debug for $lock<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

/// The traits of a type whose field `guard` is a [`Guard`].
macro_rules! guard_traits {
    ($guard:ident, mut) => {
        guard_traits!($guard);

        impl<T: ?Sized> std::ops::DerefMut for $guard<'_, T> {
            fn deref_mut(&mut self) -> &mut T {
                &mut self.guard.0
            }
        }
    };
    ($guard:ident) => {
        impl<T: ?Sized> std::ops::Deref for $guard<'_, T> {
            type Target = T;

            fn deref(&self) -> &T {
                &self.guard.0
            }
        }

        guard_traits!($guard, Debug Display);
    };
    ($guard:ident, $($format:ident)+) => {$(
        impl<T: ?Sized + std::fmt::$format> std::fmt::$format for $guard<'_, T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::$format::fmt(&**self, f)
            }
        }
    )+};
}

use {guard_traits, lock_basics};
