//! What the present thread is doing for the runtime, which decides what it may ask of it.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use crate::sync::per_thread;
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// The user's own thread: it may do anything.
    Caller,
    /// A callback, waker or destructor: it may submit work, but not wait for an event.
    Callback,
    /// One of the runtime's tasks. Its rules are a callback's.
    Task,
    /// Inside a backend call, which submitting or waiting would re-enter.
    CustomCall,
}

per_thread! {
    // loom's form of this macro has no `const` initialisers.
    #[allow(clippy::missing_const_for_thread_local)]
    static ROLE: Cell<Role> = Cell::new(Role::Caller);
}

per_thread! {
    /// Whether this is a thread of the runtime's that may block, and so has the role of a caller.
    #[allow(clippy::missing_const_for_thread_local)]
    static IS_RUNTIME_THREAD: Cell<bool> = Cell::new(false);
}

static PANIC_OBSERVER: OnceLock<fn(&(dyn Any + Send))> = OnceLock::new();

/// Has `observer` called, on the thread that panicked, with each panic that the runtime keeps from
/// spreading. This is how an exploration sees them. A process has one observer, the first.
pub fn observe_panics(observer: fn(&(dyn Any + Send))) {
    PANIC_OBSERVER.get_or_init(|| observer);
}

pub(crate) fn mark_runtime_thread() {
    IS_RUNTIME_THREAD.with(|cell| cell.set(true));
}

/// Whether the present call comes from the user's code.
pub(crate) fn is_user_code() -> bool {
    match current() {
        Role::Caller => !IS_RUNTIME_THREAD.with(Cell::get),
        Role::Callback | Role::CustomCall => true,
        Role::Task => false,
    }
}

/// Whether this is the user's code inside a backend call, whose locks are held meanwhile.
pub fn is_inside_backend() -> bool {
    current() == Role::CustomCall
}

pub(crate) fn current() -> Role {
    ROLE.with(Cell::get)
}

/// Runs the user's code in `role`, turning a panic into an error.
pub(crate) fn run_user_code<T>(role: Role, body: impl FnOnce() -> T) -> Result<T> {
    let outer = current();
    ROLE.with(|cell| cell.set(if outer == Role::CustomCall { outer } else { role }));
    let outcome = catch_unwind(AssertUnwindSafe(body)).map_err(|payload| {
        let error = Error::from_panic("a function given to greenroom", &*payload);
        // A custom call's panic becomes a fault of its device, and the backend's lock is still held.
        if let Some(observer) = PANIC_OBSERVER.get().filter(|_| current() != Role::CustomCall) {
            observer(&*payload);
        }
        // The payload's own destructor may panic too.
        std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
        error
    });
    ROLE.with(|cell| cell.set(outer));
    outcome
}

/// Refuses a blocking call from a callback, before it has changed anything.
pub(crate) fn check_may_block(call: &str) -> Result<()> {
    if current() == Role::Caller {
        return Ok(());
    }
    Err(Error::new(ErrorKind::FailedPrecondition, format!("a callback may not call `{call}`, which waits")))
}
