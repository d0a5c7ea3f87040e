//! The condition variable.

use std::fmt;
use std::panic::Location;
use std::time::Duration;

use super::waiters::{Waiters, deadline_after};
use super::{LockResult, MutexGuard, map_guard};
use crate::threads::{Member, host};

/// As [`std::sync::Condvar`]. In an exploration the schedule picks whom `notify_one` wakes, and no
/// wake-up is spurious, so that a lost one shows.
pub struct Condvar {
    /// For the threads that are not scheduled.
    inner: std::sync::Condvar,
    scheduled: Waiters,
}

/// As [`std::sync::WaitTimeoutResult`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitTimeoutResult(bool);

impl WaitTimeoutResult {
    /// Whether the time ran out.
    pub fn timed_out(&self) -> bool {
        self.0
    }
}

impl Condvar {
    /// One that nobody waits on.
    #[track_caller]
    pub const fn new() -> Self {
        Self { inner: std::sync::Condvar::new(), scheduled: Waiters::new(Location::caller()) }
    }

    /// Unlocks the mutex until a notification.
    #[inline]
    #[track_caller]
    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> LockResult<MutexGuard<'a, T>> {
        match guard {
            MutexGuard { guard: (guard, None), mutex } => {
                map_guard(self.inner.wait(guard), |guard| MutexGuard { guard: (guard, None), mutex })
            }
            guard => map_guard(self.wait_scheduled(guard, None), |(guard, _)| guard),
        }
    }

    /// As [`wait`](Self::wait), for at most `timeout`.
    #[inline]
    #[track_caller]
    pub fn wait_timeout<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        timeout: Duration,
    ) -> LockResult<(MutexGuard<'a, T>, WaitTimeoutResult)> {
        match guard {
            MutexGuard { guard: (guard, None), mutex } => {
                map_guard(self.inner.wait_timeout(guard, timeout), |(guard, result)| {
                    (MutexGuard { guard: (guard, None), mutex }, WaitTimeoutResult(result.timed_out()))
                })
            }
            guard => self.wait_scheduled(guard, Some(timeout)),
        }
    }

    /// Waits for as long as `condition` holds.
    #[track_caller]
    pub fn wait_while<'a, T>(
        &self,
        mut guard: MutexGuard<'a, T>,
        mut condition: impl FnMut(&mut T) -> bool,
    ) -> LockResult<MutexGuard<'a, T>> {
        while condition(&mut guard) {
            guard = self.wait(guard)?;
        }
        Ok(guard)
    }

    /// As [`wait_while`](Self::wait_while), for at most `timeout` in all.
    #[track_caller]
    pub fn wait_timeout_while<'a, T>(
        &self,
        mut guard: MutexGuard<'a, T>,
        timeout: Duration,
        mut condition: impl FnMut(&mut T) -> bool,
    ) -> LockResult<(MutexGuard<'a, T>, WaitTimeoutResult)> {
        let clock = host();
        let start = clock.now();
        while condition(&mut guard) {
            match timeout.checked_sub(clock.now().saturating_sub(start)).filter(|left| !left.is_zero()) {
                Some(left) => guard = self.wait_timeout(guard, left)?.0,
                None => return Ok((guard, WaitTimeoutResult(true))),
            }
        }
        Ok((guard, WaitTimeoutResult(false)))
    }

    /// Wakes one thread, if any waits.
    #[inline]
    #[track_caller]
    pub fn notify_one(&self) {
        self.notify(Waiters::wake_one);
        self.inner.notify_one();
    }

    /// Wakes every thread that waits.
    #[inline]
    #[track_caller]
    pub fn notify_all(&self) {
        self.notify(Waiters::wake_all);
        self.inner.notify_all();
    }

    #[inline]
    #[track_caller]
    fn notify(&self, wake: fn(&Waiters)) {
        if let Some(member) = Member::switchable() {
            member.step(Location::caller());
        }
        if self.scheduled.has_any() {
            wake(&self.scheduled);
        }
    }

    #[cold]
    #[track_caller]
    fn wait_scheduled<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        timeout: Option<Duration>,
    ) -> LockResult<(MutexGuard<'a, T>, WaitTimeoutResult)> {
        let (mutex, at) = (guard.mutex, Location::caller());
        Member::switchable()
            .inspect(|member| if timeout.is_some() { member.poll(at) } else { member.step(at) });
        let waiter = self.scheduled.join();
        drop(guard);
        let is_woken =
            waiter.wait(timeout.and_then(deadline_after), "a condition variable", "is not notified");
        map_guard(mutex.lock(), |guard| (guard, WaitTimeoutResult(!is_woken)))
    }
}

impl Default for Condvar {
    #[track_caller]
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Condvar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
