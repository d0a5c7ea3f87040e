//! Waiting. A waiter polls for itself while its work is on the device, because a hand-off between
//! threads costs more than most kernels, and sleeps while that work is parked.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use super::{Core, Device, OpRef};
use crate::Result;
use crate::backend::host::{Parker, Point, Progress};
use crate::error::Caller;
use crate::role;
use crate::state::{Listener, Status, SyncPoint};

/// How long a waiter polls for parked work before it leaves that to a background thread.
const POLL_PARKED_FOR: Duration = Duration::from_micros(100);

/// Wakes a future's thread by unparking it.
#[allow(missing_debug_implementations)]
pub struct Unpark(pub Arc<dyn Parker>);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Paces a polling loop by how long it has seen nothing happen.
struct Backoff<'a> {
    device: &'a Device,
    quiet_since: Option<Duration>,
}

impl<'a> Backoff<'a> {
    fn new(device: &'a Device) -> Self {
        Self { device, quiet_since: None }
    }

    fn after_poll(&mut self, advanced: bool, deadline: Option<Duration>) {
        if advanced {
            self.quiet_since = None;
        } else {
            let waited = self.waited();
            self.device.runtime.host.pause(waited, deadline);
        }
    }

    fn waited(&mut self) -> Duration {
        let now = self.device.runtime.host.now();
        now.saturating_sub(*self.quiet_since.get_or_insert(now))
    }
}

impl Device {
    /// Moves things on once without blocking, and says whether anything happened.
    pub(crate) fn make_progress(&self) -> bool {
        match self.runtime.progress {
            Progress::Inline => self.runtime.make_progress_inline(),
            Progress::Background { .. } => self.submit(Core::want_progress).is_ok() && self.poll_queues(),
        }
    }

    /// An op that resolves when the work that is now on the queues has ended.
    pub(crate) fn submitted(&self, at: Caller) -> Result<OpRef> {
        let op = self.submit(|core| core.after_points(&core.tails(), "synchronize", at))?;
        Ok(OpRef::adopt(self, op))
    }

    /// Polls until `check` gives a value.
    pub(crate) fn poll_until<T>(&self, mut check: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let mut backoff = Backoff::new(self);
        loop {
            if let Some(value) = check()? {
                return Ok(value);
            }
            backoff.after_poll(self.make_progress(), None);
        }
    }

    /// The job of a background thread: polls for as long as somebody depends on it.
    pub(super) fn watch(&self) {
        _ = self.poll_until(|| self.with(|core| (!core.keep_watching()).then_some(())));
    }
}

impl OpRef {
    /// The op's result, after one look at the device.
    pub(crate) fn query(&self) -> Option<Result<()>> {
        let device = &self.device;
        if device.check_callable().is_err() {
            return self.result();
        }
        match device.submit(|core| core.attend(self.id)) {
            Ok(Status::Resolved(result)) => return Some(result),
            _ if device.runtime.progress == Progress::Inline => {
                if !device.runtime.make_progress_inline() {
                    // A simulated device moves only when asked, and the caller may be spinning on this.
                    let host = &device.runtime.host;
                    host.pause(Duration::ZERO, Some(host.now() + Duration::from_millis(1)));
                }
            }
            Ok(Status::Queued(point)) if !device.poll_sync_point(point) => return None,
            Ok(Status::Queued(_)) => {}
            _ => _ = device.poll_queues(),
        }
        self.result()
    }

    /// The op's result, or `None` at the deadline.
    pub(crate) fn block_until(&self, deadline: Option<Duration>) -> Option<Result<()>> {
        let (device, runtime) = (&self.device, &self.device.runtime);
        let inline = runtime.progress == Progress::Inline;
        let mut backoff = Backoff::new(device);
        let mut expired = false;
        loop {
            let parked = match device.submit(|core| core.attend(self.id)) {
                Ok(Status::Resolved(result)) => return Some(result),
                Err(forked) => return Some(Err(forked)),
                Ok(_) if expired => return None,
                Ok(status) => !matches!(status, Status::Queued(_)),
            };
            expired = deadline.is_some_and(|deadline| runtime.host.now() >= deadline);
            let advanced = if inline { runtime.make_progress_inline() } else { device.poll_queues() };
            self.note_wait();
            if expired {
                continue;
            }
            let mut worth_polling = || match inline {
                true => !runtime.may_stop_driving(),
                false => backoff.waited() < POLL_PARKED_FOR && device.with(|core| core.is_busy()) == Ok(true),
            };
            if parked && !advanced && !worth_polling() {
                self.sleep(deadline);
            } else {
                // Virtual time hurries towards a deadline, and must not while real work is going on.
                backoff.after_poll(
                    advanced,
                    deadline.filter(|_| !(inline && runtime.is_other_thread_working())),
                );
            }
        }
    }

    /// Waits until the backend has been given a signal that follows the op. `None` means that the
    /// op has already succeeded.
    pub(crate) fn await_signal(&self) -> Result<Option<SyncPoint>> {
        let device = &self.device;
        let ask = || device.submit(|core| core.signal_after(self.id));
        // The first answer comes before the issuing that it sets off, so ask again before pausing.
        device.poll_until(|| ask()?.map_or_else(ask, |signal| Ok(Some(signal))))?
    }

    /// Tells a scheduled host what this thread is about to wait for.
    pub(crate) fn note_wait(&self) {
        let device = &self.device;
        if device.runtime.is_scheduled {
            let id = device.state().core.lock().serial(self.id);
            device.runtime.reach(Point::Wait { device: device.index, id });
        }
    }

    /// Tells a scheduled host that the user's query has found the op pending.
    pub(crate) fn note_poll(&self, at: Caller) {
        let device = &self.device;
        if device.runtime.is_scheduled && role::is_user_code() {
            let id = device.state().core.lock().serial(self.id);
            device.runtime.reach(Point::Call(at));
            device.runtime.reach(Point::Poll { device: device.index, id });
        }
    }

    fn sleep(&self, deadline: Option<Duration>) {
        let parker = self.device.runtime.host.parker();
        let listener = Listener::Waker(Waker::from(Arc::new(Unpark(parker.clone()))));
        if let Ok(key) = self.device.with(|core| core.listen(self.id, listener)) {
            parker.park(deadline);
            drop(self.device.with(|core| core.stop_listening(self.id, key)));
        }
    }
}
