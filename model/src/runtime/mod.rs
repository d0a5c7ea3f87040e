//! The shell around the state machine: its lock, the backend calls that it asks for, and the
//! threads that keep it moving.

mod active;
mod allocator;
mod cycles;
mod device;
mod device_thread;
mod future;
mod graphs;
mod heaps;
mod inline;
mod issuer;
mod kernel_job;
mod launcher;
mod loaded;
mod modules;
mod options;
mod pool;
mod refs;
mod reservation;
mod slots;
mod staging;
mod task;
mod teardown;
mod unload;
mod unread;
mod user_allocator;
mod wait;

use std::collections::HashMap;
use std::sync::Arc;

pub use device::Device;
pub(crate) use device::DeviceState;
pub(crate) use future::OpFuture;
pub use graphs::GraphStats;
pub(crate) use issuer::Job;
pub(crate) use kernel_job::{KernelJob, Tables};
pub(crate) use launcher::Launcher;
pub(crate) use loaded::{Loaded, Resources};
pub use options::ClientOptions;
use pool::Pool;
pub(crate) use refs::{BufferRef, OpRef};
pub(crate) use staging::{CHUNK_BYTES, Chunk, Direction};
pub(crate) use task::Task;
pub use user_allocator::Allocator;
pub use wait::Unpark;

use crate::backend::Backend;
use crate::backend::host::{Host, Point, Progress};
use crate::fork::Process;
use crate::node::Node;
use crate::role::{self, Role};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use crate::user_code::run_callback;
use crate::{CustomCall, Error, ErrorKind, Result};

pub(crate) type Core = crate::state::Core<Job>;

/// Everything that a client's handles share. It is torn down when the last of them is gone.
pub(crate) struct Runtime {
    pub backend: Arc<dyn Backend>,
    pub host: Arc<dyn Host>,
    pub options: ClientOptions,
    pub devices: Vec<DeviceState>,
    pub node: Node,
    pub custom_calls: Mutex<HashMap<String, CustomCall>>,
    /// How many [`crate::Client`] values are alive, not counting those that handles give out. The drop that
    /// brings it to 0 shuts the client down. It never rises again, since only a counted value can be cloned
    /// into another.
    pub clients: AtomicUsize,
    pub progress: Progress,
    pub process: Process,
    /// Whether the host wants to hear of each [`Point`].
    pub is_scheduled: bool,
    /// With inline progress: whoever stops driving must first run all that can run. `inline` gives the
    /// protocol for this, `handed_off` and `steps`.
    settle_wanted: AtomicBool,
    /// With inline progress: a background thread has taken over settling.
    handed_off: AtomicBool,
    steps: inline::StepCounts,
    /// Kept only with inline progress.
    active: active::ActiveDevices,
    /// Used only with inline progress.
    ready_unloads: unload::ReadyUnloads,
    pollers: Pool,
    tasks: Pool,
    /// One thread, apart from the others, so that callbacks keep their order and hold up nothing else.
    callbacks: Pool,
    /// One thread for the transfers between nodes.
    transfers: Pool,
}

impl Runtime {
    pub fn new(backend: Arc<dyn Backend>, options: ClientOptions) -> Result<Arc<Self>> {
        options.check()?;
        let host = backend.host();
        let process = Process::current();
        let devices = options.choose(backend.devices())?;
        if devices.is_empty() {
            let message = format!("the {} backend has no devices", backend.platform_name());
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        let node = Node::join(&options.cluster, host.clone(), backend.platform_name(), &devices)?;
        let devices = devices.into_iter().enumerate();
        let devices: Vec<_> =
            devices.map(|(index, device)| DeviceState::new(index, device, &options, process)).collect();
        let progress = host.progress();
        let workers = match progress {
            Progress::Background { workers } => workers.max(1),
            Progress::Inline => 0,
        };
        Ok(Arc::new(Self {
            pollers: Pool::new(host.clone(), "greenroom-poll", devices.len()),
            tasks: Pool::new(host.clone(), "greenroom-copy", workers),
            callbacks: Pool::new(host.clone(), "greenroom-call", 1),
            transfers: Pool::new(host.clone(), "greenroom-send", 1),
            is_scheduled: host.is_scheduled(),
            settle_wanted: AtomicBool::new(false),
            handed_off: AtomicBool::new(false),
            steps: inline::StepCounts::default(),
            active: active::ActiveDevices::new(devices.len()),
            ready_unloads: Mutex::new(None),
            clients: AtomicUsize::new(0),
            custom_calls: Mutex::new(HashMap::new()),
            backend,
            host,
            options,
            devices,
            node,
            progress,
            process,
        }))
    }

    pub fn devices(self: &Arc<Self>) -> impl Iterator<Item = Device> {
        (0..self.devices.len()).map(|index| Device::new(self.clone(), index))
    }

    /// Tells a scheduled host where this thread is, which must be under no lock. A custom call runs
    /// under the backend's.
    #[inline]
    pub fn reach(&self, point: Point) {
        if self.is_scheduled && role::current() != Role::CustomCall {
            self.host.reach(point);
        }
    }

    /// Runs the user's code on the callback thread.
    pub fn call_back(&self, callback: impl FnOnce() + Send + 'static) {
        if self.process.is_current() {
            self.callbacks.push(|| run_callback(callback));
        } else {
            run_callback(callback);
        }
    }

    /// Whether no `Client` is left to drive or shut down this runtime.
    pub fn is_orphaned(&self) -> bool {
        self.clients.load(Ordering::SeqCst) == 0
    }
}
