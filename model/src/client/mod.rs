//! The client and its devices.

mod device;

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

pub use device::Queue;

use crate::backend::Backend;
use crate::error::{at_caller, ensure};
use crate::role::{self, Role};
use crate::runtime::Runtime;
use crate::state::Label;
use crate::sync::atomic::Ordering;
use crate::user_code;
use crate::{
    ClientOptions, CustomCall, Device, Error, ErrorKind, Event, LiveBuffer, MemoryKind, PendingEvent,
    Promise, Result,
};

/// The runtime over one backend's devices. Cheap to clone.
///
/// A client and its handles may be dropped in any order. Dropping the last clone waits for the
/// work that is not parked, and prints any finding or device fault that nothing has read.
/// [`Client::shutdown`] also waits for callbacks, and returns what went wrong.
pub struct Client {
    pub(crate) runtime: Arc<Runtime>,
    /// False for one that a handle gave out: asking a buffer for its client must never block.
    is_original: bool,
}

impl Client {
    /// A client on any backend. In a job of several nodes, it waits until all have started.
    #[track_caller]
    pub fn new(backend: Arc<dyn Backend>, options: ClientOptions) -> Result<Self> {
        at_caller(|_| Ok(Self::on(&Runtime::new(backend, options)?, true)))
    }

    pub(crate) fn on(runtime: &Arc<Runtime>, is_original: bool) -> Self {
        runtime.clients.fetch_add(is_original.into(), Ordering::SeqCst);
        Self { runtime: runtime.clone(), is_original }
    }

    /// The backend's short name, such as `cuda` or `sim`.
    pub fn platform_name(&self) -> &str {
        self.runtime.backend.platform_name()
    }

    /// The version of the driver or the simulator.
    pub fn platform_version(&self) -> String {
        self.runtime.backend.platform_version()
    }

    /// The options that the client was made with.
    pub fn options(&self) -> &ClientOptions {
        &self.runtime.options
    }

    /// The devices, of which there is at least one.
    pub fn devices(&self) -> Vec<Device> {
        self.runtime.devices().collect()
    }

    /// One device.
    #[track_caller]
    pub fn device(&self, index: usize) -> Result<Device> {
        let count = self.runtime.devices.len();
        at_caller(|_| {
            ensure!(
                index < count,
                "there is no device {index}: the {} backend has {count}",
                self.platform_name()
            );
            Ok(Device::new(self.runtime.clone(), index))
        })
    }

    /// An event, and the promise that resolves it.
    #[track_caller]
    pub fn promise(&self) -> (Promise, Event) {
        Promise::new(&self.first_device(), Label::Fixed("promise"), Location::caller())
    }

    /// As [`Client::promise`], with a label that is computed only if events are tracked.
    #[track_caller]
    pub fn promise_with_label(&self, label: impl FnOnce() -> String) -> (Promise, Event) {
        if !self.options().track_events {
            return self.promise();
        }
        Promise::new(&self.first_device(), Label::Named(label().into()), Location::caller())
    }

    /// The events that have not resolved, with what each waits for: the place to look when a
    /// program hangs. It needs [`ClientOptions::track_events`].
    #[track_caller]
    pub fn pending_events(&self) -> Result<Vec<PendingEvent>> {
        at_caller(|_| {
            if !self.options().track_events {
                return Err(Error::new(
                    ErrorKind::FailedPrecondition,
                    "the client option track_events is off",
                ));
            }
            let mut events = Vec::new();
            for device in self.runtime.devices() {
                device.refresh();
                events.extend(device.with(|core| core.pending_events())?);
            }
            Ok(events)
        })
    }

    /// Makes a function available, by its name, to programs that are loaded from now on.
    ///
    /// # Safety
    /// Its GPU implementation touches only its operands, as each program that calls it declares.
    #[track_caller]
    pub unsafe fn register_custom_call(&self, call: CustomCall) -> Result<()> {
        at_caller(|_| {
            self.runtime.process.check()?;
            let mut registry = self.runtime.custom_calls.lock();
            ensure!(
                !registry.contains_key(call.name()),
                "the custom call {:?} is already registered",
                call.name()
            );
            registry.insert(call.name().into(), call.clone());
            Ok(())
        })
    }

    /// Writes the work that has finished to the trace, if there is one, and reports an error in writing.
    #[track_caller]
    pub fn flush_trace(&self) -> Result<()> {
        at_caller(|_| self.runtime.process.check().and_then(|()| self.runtime.backend.flush()))
    }

    /// Waits for all work that is not parked and for all callbacks, and lets go of the client.
    ///
    /// It reports a device's fatal fault, or else the buffers that are still alive. If no other
    /// handle is left, everything has been given back to the backend when it returns.
    #[track_caller]
    pub fn shutdown(self) -> Result<()> {
        at_caller(|_| {
            user_code::check_may_block("shutdown")?;
            self.runtime.process.check()?;
            self.runtime.quiesce()?;
            let flushed = self.runtime.backend.flush();
            let mut live = Vec::new();
            for device in self.runtime.devices() {
                device.with(|core| core.fault().cloned())?.map_or(Ok(()), Err)?;
                for kind in MemoryKind::ALL {
                    live.extend(device.with(|core| core.live_buffers(kind))?);
                }
            }
            if live.is_empty() {
                return flushed;
            }
            let message = format!(
                "{} buffer(s) outlived the client's shutdown:{}",
                live.len(),
                LiveBuffer::list(&live)
            );
            Err(Error::new(ErrorKind::FailedPrecondition, message))
        })
    }

    pub(crate) fn first_device(&self) -> Device {
        Device::new(self.runtime.clone(), 0)
    }
}

impl Clone for Client {
    fn clone(&self) -> Self {
        Self::on(&self.runtime, self.is_original)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let was_last = self.is_original && self.runtime.clients.fetch_sub(1, Ordering::SeqCst) == 1;
        if !was_last || !self.runtime.process.is_current() {
            return;
        }
        if std::thread::panicking() {
            // Queued unloads hold the runtime, and no step will follow to run them.
            if role::current() == Role::Caller {
                self.runtime.run_ready_unloads();
            }
            return self.runtime.print_unread();
        }
        self.runtime.expect_progress();
        if role::current() == Role::Caller {
            self.runtime.await_accepted_work();
            self.runtime.await_peers();
            self.runtime.catch_up_with_faults();
            if let Err(error) = self.runtime.backend.flush() {
                tracing::error!(%error, "the backend could not write out what it had buffered");
            }
        }
        self.runtime.print_unread();
    }
}

impl PartialEq for Client {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.runtime, &other.runtime)
    }
}

impl Eq for Client {}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client({}, {} device(s))", self.platform_name(), self.runtime.devices.len())
    }
}
