//! Fault injection for any backend.
//!
//! ```
//! # use std::sync::Arc;
//! # use greenroom_model::backend::Backend;
//! use greenroom_model::faults::{Fault, Faults, When};
//!
//! # fn example(backend: Arc<dyn Backend>) {
//! let faults = Faults::default();
//! let backend = faults.wrap(backend); // give this to the client
//! faults.inject(Fault::Launch, When::Nth(3));
//! # }
//! ```

mod device;
mod host;
mod rules;
mod text;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use self::device::FaultyDevice;
use self::host::FaultyHost;
use self::rules::{Effect, Rules};
use crate::backend::Backend;
use crate::backend::wrapper::Wrapper;
use crate::sync::Mutex;
use crate::{Error, Result};

/// Something that can be made to go wrong. A failed call queues nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// Allocating device memory is `ResourceExhausted`.
    DeviceAllocation,
    /// Allocating pinned memory is `ResourceExhausted`.
    PinnedAllocation,
    /// Launching a graph, kernel, matrix product or custom call is a `DeviceFault`.
    Launch,
    /// A copy outside a graph is a `DeviceFault`.
    Transfer,
    /// Building a graph is a `DeviceFault`.
    GraphBuild,
    /// Building a graph is `ResourceExhausted`.
    GraphBuildOutOfMemory,
    /// Updating a graph is `ResourceExhausted`.
    GraphUpdate,
    /// Updating a graph needs a rebuild.
    GraphNeedsRebuild,
    /// Building or updating a graph fails with the cause [`CaptureInterrupted`](crate::backend::CaptureInterrupted).
    CaptureInterrupted,
    /// The device is lost at a launch or a transfer, as by [`Faults::lose_device`].
    LostDevice,
    /// A wait between queues is left out. This happens only on a backend that checks accesses,
    /// since elsewhere the race would be real.
    DroppedWait,
}

/// Which of the calls that a [`Fault`] applies to it strikes, counted from now.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum When {
    /// The next.
    Next,
    /// Only this one, counted from 1.
    Nth(u64),
    /// All of them.
    Always,
    /// Each with this probability, drawn from the seed.
    Rate(f64),
}

/// The kinds of backend call that are counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum BackendCall {
    /// Allocating device memory.
    AllocateDevice,
    /// Allocating pinned memory.
    AllocatePinned,
    /// Freeing either.
    Free,
    /// Loading a module.
    LoadModule,
    /// A kernel, matrix product or custom call outside a graph.
    Launch,
    /// A copy outside a graph.
    Transfer,
    /// A fill outside a graph.
    Fill,
    /// Marking the end of a queue.
    Signal,
    /// A wait between queues.
    Wait,
    /// Asking how far a queue has got.
    Poll,
    /// Blocking on a queue.
    Synchronize,
    /// Instantiating a graph.
    BuildGraph,
    /// Changing a graph in place.
    UpdateGraph,
    /// Launching a graph.
    LaunchGraph,
    /// Destroying a graph.
    DestroyGraph,
}

/// Steers the faults of the backend that it [wraps](Self::wrap), while that runs. Clones share state.
#[derive(Clone)]
pub struct Faults {
    rules: Arc<Mutex<Rules>>,
    device: Option<usize>,
}

impl Default for Faults {
    fn default() -> Self {
        Self::new(0)
    }
}

impl Faults {
    /// No faults yet. The seed decides which calls a [`When::Rate`] strikes.
    pub fn new(seed: u64) -> Self {
        Self { rules: Arc::new(Mutex::new(Rules::new(seed))), device: None }
    }

    /// A backend that acts as `inner` does, but for the faults.
    pub fn wrap(&self, inner: Arc<dyn Backend>) -> Arc<dyn Backend> {
        let wrap = |(index, device)| {
            Arc::new(FaultyDevice::new(device, inner.host(), self.rules.clone(), index)) as _
        };
        let devices = inner.devices().into_iter().enumerate().map(wrap).collect();
        let host = Arc::new(FaultyHost { inner: inner.host(), rules: self.rules.clone() });
        Arc::new(Wrapper { inner, host, devices, flush: || Ok(()) })
    }

    /// A handle that steers and counts only the backend's device at this index.
    #[must_use]
    pub fn on_device(&self, index: usize) -> Self {
        Self { rules: self.rules.clone(), device: Some(index) }
    }

    /// Keeps the client's end from printing the injected faults that nothing read, for a harness that
    /// leaves thousands unread on purpose.
    #[doc(hidden)]
    pub fn keep_quiet(&self) {
        self.rules.lock().is_quiet = true;
    }

    /// Refuses faults that could never strike, because a backend has only `count` devices.
    #[doc(hidden)]
    pub fn check_devices(&self, count: usize) -> Result<()> {
        match self.rules.lock().last_device() {
            Some(last) if last >= count => {
                Err(Error::invalid(format!("a fault is set for device {last}, and the backend has {count}")))
            }
            _ => Ok(()),
        }
    }

    /// Decides whether `fault` strikes a call on a device that no wrapper sees.
    #[doc(hidden)]
    pub fn strikes(&self, device: usize, fault: Fault) -> bool {
        self.rules.lock().strike(device, fault)
    }

    /// Makes `fault` strike.
    pub fn inject(&self, fault: Fault, when: When) {
        self.add(Effect::Strike(fault, when));
    }

    /// Makes building a graph `ResourceExhausted` while `most` are alive on its device.
    pub fn limit_graphs(&self, most: usize) {
        self.add(Effect::GraphLimit(most));
    }

    /// Hides each later signal for `delay` of the host's time, on the queues whose name contains
    /// `name`. An empty name matches all.
    pub fn slow_queues(&self, name: &str, delay: Duration) {
        self.add(Effect::Slow(name.into(), delay));
    }

    /// Hides all progress of the queues whose name contains `name` until the hold is dropped. Their
    /// work still runs, and synchronizing one still returns.
    pub fn hold_queues(&self, name: &str) -> Hold {
        Hold { rule: self.add(Effect::Hold(name.into())), faults: self.clone() }
    }

    /// Makes every later call on the device `Unavailable`, except those that release something.
    pub fn lose_device(&self) {
        self.rules.lock().lose(self.device);
    }

    /// Ends every fault, limit, delay and hold. A lost device stays lost.
    pub fn clear(&self) {
        self.rules.lock().clear(self.device);
    }

    /// How many calls of this kind have been made, those that failed included.
    pub fn count(&self, call: BackendCall) -> u64 {
        self.rules.lock().calls(self.device, call)
    }

    /// How many times this fault has struck.
    pub fn struck(&self, fault: Fault) -> u64 {
        self.rules.lock().strikes(self.device, fault)
    }

    /// How many graphs are alive.
    pub fn live_graphs(&self) -> usize {
        self.rules.lock().live_graphs(self.device)
    }

    fn add(&self, effect: Effect) -> u64 {
        self.rules.lock().add(self.device, effect)
    }
}

impl fmt::Debug for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Faults").field("device", &self.device).finish_non_exhaustive()
    }
}

/// Keeps queues held: see [`Faults::hold_queues`].
#[derive(Debug)]
#[must_use = "the queues are released when this is dropped"]
pub struct Hold {
    faults: Faults,
    rule: u64,
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.faults.rules.lock().remove(self.rule);
    }
}
