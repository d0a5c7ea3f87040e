//! The seam for all blocking: every wait, thread and clock read goes through a [`Host`].
//!
//! The operating system, the simulator and loom each implement it, so one runtime runs under all three.

mod os;

use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

pub use os::OsHost;

use crate::Result;

/// Threads, time and sleep. Times are durations since the host began.
pub trait Host: Send + Sync + 'static {
    /// The present time.
    fn now(&self) -> Duration;

    /// Starts a detached thread.
    fn spawn(&self, name: &str, body: Box<dyn FnOnce() + Send>) -> Result<()>;

    /// Something for one thread to sleep on.
    fn parker(&self) -> Arc<dyn Parker>;

    /// Lets time pass between two polls of a busy device, but not beyond `deadline`.
    ///
    /// `waited` is how long the caller has polled in vain. A simulated host runs its devices here:
    /// repeated pauses must finish all submitted work.
    fn pause(&self, waited: Duration, deadline: Option<Duration>);

    /// Leaves the runtime to other threads for about this long. Nothing depends on how long.
    fn stand_aside(&self, _about: Duration) {
        self.pause(Duration::ZERO, None);
    }

    /// Who notices that work has finished.
    fn progress(&self) -> Progress;

    /// Whether this host decides which thread runs, and so wants to hear of each [`Point`]. A
    /// client asks once.
    fn is_scheduled(&self) -> bool {
        false
    }

    /// Tells a scheduled host where the calling thread is.
    fn reach(&self, _point: Point) {}
}

/// A place in the runtime that matters to a host that schedules threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Point {
    /// The thread holds no lock, and is about to use shared state. One comes before each public
    /// call takes effect, and on both sides of backend calls and of waking other threads.
    Switch,
    /// The thread is in a call that the user made here.
    Call(&'static Location<'static>),
    /// The thread is about to wait for an event, named as in a [`PendingEvent`](crate::PendingEvent).
    Wait {
        /// The device that keeps the event.
        device: usize,
        /// Its number on that device.
        id: u64,
    },
    /// The user has asked about an event, named in the same way, and found it pending.
    Poll {
        /// The device that keeps the event.
        device: usize,
        /// Its number on that device.
        id: u64,
    },
    /// Something has happened that a loop of polls may be waiting for. The thread may hold a lock.
    Progress,
}

/// Puts one thread to sleep until another wakes it.
pub trait Parker: Send + Sync {
    /// Sleeps until [`Parker::unpark`] or `deadline`. It may return early, and returns at once if
    /// `unpark` was called since it last returned.
    fn park(&self, deadline: Option<Duration>);

    /// Ends the present or the next [`Parker::park`].
    fn unpark(&self);
}

/// Who polls the devices and runs the host's half of transfers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// Threads of the runtime, started on first need.
    Background {
        /// The most threads that copy host memory at once.
        workers: usize,
    },
    /// The calling thread: a wait runs what it needs, and a call that leaves a callback or a waker
    /// behind runs everything that can run. The order of backend calls then depends on the program
    /// alone, so a seed replays it.
    Inline,
}
