//! Events that the host resolves.

use std::fmt;

use super::Hold;
use crate::backend::host::Point;
use crate::error::Caller;
use crate::state::{Holder, Label};
use crate::{Device, Error, Event, Result};

/// The right to resolve an event, from [`Client::promise`](crate::Client::promise).
///
/// Work that depends on the event is parked on the host meanwhile, so it holds up nothing else.
/// Dropping a promise fails its event with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled).
#[must_use = "dropping a promise cancels its event"]
pub struct Promise {
    /// Absent only after a fork.
    hold: Option<Hold>,
    location: Caller,
}

impl Promise {
    pub(crate) fn new(device: &Device, label: Label, location: Caller) -> (Self, Event) {
        device.runtime.reach(Point::Call(location));
        let (hold, event) = match Hold::detached(device, Holder::Outside, label, location) {
            Ok((hold, event)) => {
                (Some(hold.if_dropped("a promise was dropped without being resolved")), event)
            }
            Err(forked) => (None, Event::failed(forked)),
        };
        (Self { hold, location }, event)
    }

    /// Resolves the event with success.
    pub fn succeed(self) {
        self.resolve(Ok(()));
    }

    /// Resolves the event with an error.
    pub fn fail(self, error: Error) {
        self.resolve(Err(error));
    }

    /// Resolves the event.
    pub fn resolve(self, result: Result<()>) {
        if let Some(hold) = self.hold {
            hold.release(result);
        }
    }

    /// Gives the event the outcome of `other`, whenever that comes.
    ///
    /// If `other` waits for this very promise, through any devices and clients, the event fails.
    pub fn follow(self, other: &Event) {
        if let Some(hold) = self.hold {
            let other = hold.op.device.import(other, self.location);
            hold.release_with(&other);
        }
    }
}

impl fmt::Debug for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Promise").field("location", self.location).finish_non_exhaustive()
    }
}
