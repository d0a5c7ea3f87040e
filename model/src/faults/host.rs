//! A host that knows when a slow queue's signals will show.

use std::sync::Arc;
use std::time::Duration;

use super::rules::Rules;
use crate::Result;
use crate::backend::host::{Host, Parker, Point, Progress};
use crate::sync::Mutex;

pub(super) struct FaultyHost {
    pub inner: Arc<dyn Host>,
    pub rules: Arc<Mutex<Rules>>,
}

impl Host for FaultyHost {
    fn now(&self) -> Duration {
        self.inner.now()
    }

    fn spawn(&self, name: &str, body: Box<dyn FnOnce() + Send>) -> Result<()> {
        self.inner.spawn(name, body)
    }

    fn parker(&self) -> Arc<dyn Parker> {
        self.inner.parker()
    }

    /// The end of a delay is a deadline too, which is what virtual time hurries towards.
    fn pause(&self, waited: Duration, deadline: Option<Duration>) {
        let delay_end = self.rules.lock().next_delay_end(self.now());
        self.inner.pause(waited, deadline.into_iter().chain(delay_end).min());
    }

    fn stand_aside(&self, about: Duration) {
        self.inner.stand_aside(about);
    }

    fn progress(&self) -> Progress {
        self.inner.progress()
    }

    fn is_scheduled(&self) -> bool {
        self.inner.is_scheduled()
    }

    fn reach(&self, point: Point) {
        self.inner.reach(point);
    }
}
