//! As [`std::sync::mpsc`]. A channel is scheduled if a scheduled thread made it, and is otherwise `std`'s.

use std::fmt;
use std::panic::Location;
use std::sync::mpsc;
pub use std::sync::mpsc::{RecvError, RecvTimeoutError, SendError, TryRecvError, TrySendError};
use std::time::Duration;

use super::queue;
use crate::threads::Member;

#[derive(Clone)]
enum Flavor<S, Q> {
    Std(S),
    Scheduled(Q),
}

/// As [`mpsc::Sender`].
pub struct Sender<T>(Flavor<mpsc::Sender<T>, queue::Sender<T>>);

/// As [`mpsc::SyncSender`].
pub struct SyncSender<T>(Flavor<mpsc::SyncSender<T>, queue::Sender<T>>);

/// As [`mpsc::Receiver`].
pub struct Receiver<T>(Flavor<mpsc::Receiver<T>, queue::Receiver<T>>);

#[track_caller]
fn new<S, T>(
    bound: usize,
    of_std: impl FnOnce() -> (S, mpsc::Receiver<T>),
) -> (Flavor<S, queue::Sender<T>>, Receiver<T>) {
    if Member::current().is_some() {
        let (sender, receiver) = queue::new(bound, Location::caller());
        return (Flavor::Scheduled(sender), Receiver(Flavor::Scheduled(receiver)));
    }
    let (sender, receiver) = of_std();
    (Flavor::Std(sender), Receiver(Flavor::Std(receiver)))
}

/// A channel whose sender never waits.
#[track_caller]
pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let (sender, receiver) = new(usize::MAX, mpsc::channel);
    (Sender(sender), receiver)
}

/// A channel that holds `bound` messages. With 0, a sender waits for the receiver.
#[track_caller]
pub fn sync_channel<T>(bound: usize) -> (SyncSender<T>, Receiver<T>) {
    let (sender, receiver) = new(bound, || mpsc::sync_channel(bound));
    (SyncSender(sender), receiver)
}

macro_rules! senders {
    ($($sender:ident),+) => {$(
        impl<T> $sender<T> {
            /// Sends a message, or gives it back if the receiver is gone.
            #[inline]
            #[track_caller]
            pub fn send(&self, message: T) -> Result<(), SendError<T>> {
                match &self.0 {
                    Flavor::Std(sender) => sender.send(message),
                    Flavor::Scheduled(sender) => sender.send(message),
                }
            }
        }

        impl<T> Clone for $sender<T> {
            fn clone(&self) -> Self {
                Self(self.0.clone())
            }
        }

        impl<T> fmt::Debug for $sender<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($sender)).finish_non_exhaustive()
            }
        }
    )+};
}

senders!(Sender, SyncSender);

impl<T> SyncSender<T> {
    /// Sends a message if that needs no wait.
    #[inline]
    #[track_caller]
    pub fn try_send(&self, message: T) -> Result<(), TrySendError<T>> {
        match &self.0 {
            Flavor::Std(sender) => sender.try_send(message),
            Flavor::Scheduled(sender) => sender.try_send(message),
        }
    }
}

impl<T> Receiver<T> {
    /// Waits for a message, until every sender is gone.
    #[inline]
    #[track_caller]
    pub fn recv(&self) -> Result<T, RecvError> {
        match &self.0 {
            Flavor::Std(receiver) => receiver.recv(),
            Flavor::Scheduled(receiver) => receiver.receive(None).map_err(|_| RecvError),
        }
    }

    /// As [`recv`](Self::recv), for at most `timeout`.
    #[inline]
    #[track_caller]
    pub fn recv_timeout(&self, timeout: Duration) -> Result<T, RecvTimeoutError> {
        match &self.0 {
            Flavor::Std(receiver) => receiver.recv_timeout(timeout),
            Flavor::Scheduled(receiver) => receiver.receive(Some(timeout)),
        }
    }

    /// A message, if one is there.
    #[inline]
    #[track_caller]
    pub fn try_recv(&self) -> Result<T, TryRecvError> {
        match &self.0 {
            Flavor::Std(receiver) => receiver.try_recv(),
            Flavor::Scheduled(receiver) => {
                receiver.receive(Some(Duration::ZERO)).map_err(|error| match error {
                    RecvTimeoutError::Timeout => TryRecvError::Empty,
                    RecvTimeoutError::Disconnected => TryRecvError::Disconnected,
                })
            }
        }
    }

    /// Each message, until every sender is gone.
    pub fn iter(&self) -> Iter<'_, T> {
        Iter(self)
    }

    /// The messages that are there.
    pub fn try_iter(&self) -> TryIter<'_, T> {
        TryIter(self)
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").finish_non_exhaustive()
    }
}

/// From [`Receiver::iter`].
#[derive(Debug)]
pub struct Iter<'a, T>(&'a Receiver<T>);

/// From [`Receiver::try_iter`].
#[derive(Debug)]
pub struct TryIter<'a, T>(&'a Receiver<T>);

/// As [`Iter`], owning its receiver.
#[derive(Debug)]
pub struct IntoIter<T>(Receiver<T>);

macro_rules! iterators {
    ($($iterator:ty => $receive:ident),+) => {$(
        impl<T> Iterator for $iterator {
            type Item = T;

            #[track_caller]
            fn next(&mut self) -> Option<T> {
                self.0.$receive().ok()
            }
        }
    )+};
}

iterators!(Iter<'_, T> => recv, TryIter<'_, T> => try_recv, IntoIter<T> => recv);

impl<'a, T> IntoIterator for &'a Receiver<T> {
    type Item = T;
    type IntoIter = Iter<'a, T>;

    fn into_iter(self) -> Iter<'a, T> {
        self.iter()
    }
}

impl<T> IntoIterator for Receiver<T> {
    type Item = T;
    type IntoIter = IntoIter<T>;

    fn into_iter(self) -> IntoIter<T> {
        IntoIter(self)
    }
}
