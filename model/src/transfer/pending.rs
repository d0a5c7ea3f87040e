//! A download that is under way.

use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use crate::{Device, Error, ErrorKind, Event, Result};

/// Gives up the destination, if there is one. It is told whether the data arrived.
type Collect<V> = Box<dyn FnOnce(bool) -> Option<V> + Send>;

/// A value that is on its way from a buffer. Await it, or call [`Transfer::wait`].
///
/// It has already been accepted and ordered, so the buffer may be deleted or donated meanwhile.
/// Dropping or forgetting it is safe, and cancels nothing.
#[must_use = "a refusal or a failure shows only when the transfer is awaited"]
pub struct Transfer<V> {
    done: Event,
    collect: Option<Collect<V>>,
}

impl<V: Send + 'static> Transfer<V> {
    /// `collect` is called only once `done` has resolved.
    pub(super) fn new(done: Event, collect: impl FnOnce(bool) -> Option<V> + Send + 'static) -> Self {
        Self { done, collect: Some(Box::new(collect)) }
    }

    pub(crate) fn refused(device: &Device, error: Error, destination: Option<V>) -> Self {
        Self::new(device.resolved(Err(error)), |_| destination)
    }
}

impl<V> Transfer<V> {
    /// The event after which [`Transfer::wait`] does not block: for timeouts, joins and callbacks.
    pub fn done(&self) -> &Event {
        &self.done
    }

    /// Blocks until the value is here.
    #[track_caller]
    pub fn wait(self) -> Result<V> {
        self.wait_keeping_destination().map_err(|(error, _)| error)
    }

    /// As [`Transfer::wait`], but an error comes with the destination that the transfer was given,
    /// so that it can be used again. Its contents are then unspecified.
    #[track_caller]
    pub fn wait_keeping_destination(mut self) -> Result<V, (Error, Option<V>)> {
        let result = self.done.wait_at_most(None, Location::caller());
        self.collect(result.expect("only a deadline ends a wait early"))
    }

    fn collect(&mut self, result: Result<()>) -> Result<V, (Error, Option<V>)> {
        let value = self.collect.take().and_then(|collect| collect(result.is_ok()));
        match (result, value) {
            (Ok(()), Some(value)) => Ok(value),
            (Ok(()), None) => Err((
                Error::new(ErrorKind::FailedPrecondition, "the transfer's value was already taken"),
                None,
            )),
            (Err(error), value) => Err((error, value)),
        }
    }
}

impl<V> Future for Transfer<V> {
    type Output = Result<V>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<V>> {
        let this = self.get_mut();
        let result = ready!(Pin::new(&mut this.done).poll(context));
        Poll::Ready(this.collect(result).map_err(|(error, _)| error))
    }
}

impl<V> fmt::Debug for Transfer<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Transfer").field(&self.done).finish()
    }
}
