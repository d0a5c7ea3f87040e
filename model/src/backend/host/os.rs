//! The operating system as a host.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::{Host, Parker, Progress};
use crate::{Error, ErrorKind, Result};

const SPIN_FOR: Duration = Duration::from_micros(100);
/// Sleeping wakes at least 50 µs late, which would show on anything shorter than this.
const YIELD_FOR: Duration = Duration::from_millis(2);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);
/// Host memory bandwidth is used up by about this many copying threads.
const MOST_WORKERS: usize = 12;

/// Real threads and the monotonic clock.
#[derive(Debug)]
pub struct OsHost {
    epoch: Instant,
}

impl Default for OsHost {
    fn default() -> Self {
        Self { epoch: Instant::now() }
    }
}

impl Host for OsHost {
    fn now(&self) -> Duration {
        self.epoch.elapsed()
    }

    fn spawn(&self, name: &str, body: Box<dyn FnOnce() + Send>) -> Result<()> {
        thread::Builder::new().name(name.into()).spawn(body).map(drop).map_err(|cause| {
            Error::new(ErrorKind::ResourceExhausted, format!("cannot start the thread {name}"))
                .caused_by(cause)
        })
    }

    fn parker(&self) -> Arc<dyn Parker> {
        Arc::new(OsParker { epoch: self.epoch, woken: Mutex::new(false), signal: Condvar::new() })
    }

    fn pause(&self, waited: Duration, deadline: Option<Duration>) {
        if waited < SPIN_FOR {
            std::hint::spin_loop();
        } else if waited < YIELD_FOR {
            thread::yield_now();
        } else {
            let left = deadline.map_or(Duration::MAX, |deadline| deadline.saturating_sub(self.now()));
            thread::sleep((waited / 64).min(LONGEST_SLEEP).min(left));
        }
    }

    fn stand_aside(&self, about: Duration) {
        thread::sleep(about);
    }

    fn progress(&self) -> Progress {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        Progress::Background { workers: cores.clamp(2, MOST_WORKERS) }
    }
}

struct OsParker {
    epoch: Instant,
    woken: Mutex<bool>,
    signal: Condvar,
}

impl Parker for OsParker {
    fn park(&self, deadline: Option<Duration>) {
        let woken = self.woken.lock().unwrap_or_else(PoisonError::into_inner);
        let asleep = |woken: &mut bool| !*woken;
        let mut woken = match deadline {
            None => self.signal.wait_while(woken, asleep).unwrap_or_else(PoisonError::into_inner),
            Some(deadline) => {
                let left = deadline.saturating_sub(self.epoch.elapsed());
                self.signal.wait_timeout_while(woken, left, asleep).unwrap_or_else(PoisonError::into_inner).0
            }
        };
        *woken = false;
    }

    fn unpark(&self) {
        *self.woken.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.signal.notify_one();
    }
}
