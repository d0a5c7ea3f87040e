//! Traces of any backend, in the JSON form that Perfetto and `chrome://tracing` open.

mod claim;
mod device;
mod events;
mod file;
mod open_files;
mod timeline;

use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fmt, thread};

use self::device::TracedDevice;
use self::events::SharedEvents;
use crate::Result;
use crate::backend::Backend;
use crate::backend::host::Progress;
use crate::backend::wrapper::Wrapper;

/// How often work that nobody polls for is looked at.
const COLLECT_INTERVAL: Duration = Duration::from_millis(20);

/// A process's place in a job whose processes may all have been given one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rank {
    /// This process, from 0.
    pub id: usize,
    /// The number of processes.
    pub count: usize,
    /// A hash of the job's name, if it has one. It tells a rank that restarts from a rank of a new job.
    pub job: Option<u64>,
}

/// A backend that acts as `inner` does, and records the work of its devices in the file at `path`.
///
/// Each device is a process, each queue a track, and each wait between queues an arrow. The file is
/// valid JSON after each write, and has a piece of work before the program can learn that it has
/// ended, so an exit or an interrupt loses none. [`Backend::flush`] reports any error in writing.
///
/// An earlier trace is replaced, but one that is being written is not. If this process writes it, the
/// devices are added to it. If another does, this trace goes beside it, as `NAME.1.json`. A file of
/// another kind is refused, unless its name ends in `.json`.
pub fn record(inner: Arc<dyn Backend>, path: impl AsRef<Path>) -> Result<Arc<dyn Backend>> {
    clear(&path)?;
    Ok(wrap(inner, open_files::open(path.as_ref(), None, false)?, None, None))
}

/// As [`record`], for a path that others may have been given too, as that in `GREENROOM_TRACE` is.
///
/// It adds to what earlier clients of this process have traced there. If another rank of the job has
/// the file, this trace goes beside it, as `NAME.rank1.json`.
pub fn record_shared(
    inner: Arc<dyn Backend>,
    path: impl AsRef<Path>,
    rank: Option<Rank>,
) -> Result<Arc<dyn Backend>> {
    Ok(wrap(inner, open_files::open(path.as_ref(), rank, true)?, None, None))
}

/// Empties what [`record_shared`] has traced for `path` in this process, unless a client is still
/// adding to it. A program that makes many runs can thus keep only the last.
pub fn clear(path: impl AsRef<Path>) -> Result<()> {
    open_files::clear(path.as_ref())
}

/// A trace in memory, for runs of which few are worth keeping.
#[doc(hidden)]
#[derive(Clone, Default)]
pub struct Recording(SharedEvents, Arc<AtomicBool>);

impl Recording {
    /// As [`record`]. Several backends may join, and `label` goes before the names of this one's devices.
    pub fn record(&self, inner: Arc<dyn Backend>, label: &str) -> Arc<dyn Backend> {
        wrap(inner, self.0.clone(), Some(label.into()), Some(self.1.clone()))
    }

    /// Leaves out the work that is submitted from now on.
    pub fn pause(&self) {
        self.1.store(true, Ordering::Relaxed);
    }

    /// Ends a pause.
    pub fn resume(&self) {
        self.1.store(false, Ordering::Relaxed);
    }

    /// Takes the events so far. Those that name devices and queues also stay, for the next to be taken.
    pub fn take_events(&self) -> Vec<serde_json::Value> {
        self.0.lock().take()
    }

    /// Adds what has been recorded to the trace at `path`, as [`record_shared`] would.
    pub fn add_to(&self, path: &Path) -> Result<()> {
        self.append_to(&open_files::open(path, None, true)?)
    }

    /// Writes what has been recorded as a trace of its own, as [`record`] would.
    pub fn save(&self, path: &Path) -> Result<()> {
        clear(path)?;
        self.append_to(&open_files::open(path, None, false)?)
    }

    fn append_to(&self, events: &SharedEvents) -> Result<()> {
        let mut events = events.lock();
        events.append(&self.0.lock());
        events.flush()
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording").finish_non_exhaustive()
    }
}

/// Only a trace in memory has `is_paused`.
fn wrap(
    inner: Arc<dyn Backend>,
    events: SharedEvents,
    label: Option<String>,
    is_paused: Option<Arc<AtomicBool>>,
) -> Arc<dyn Backend> {
    let (host, devices) = (inner.host(), inner.devices());
    let (earlier_clients, earlier_devices) = events.lock().add_client(devices.len());
    let label = label.or_else(|| (earlier_clients > 0).then(|| format!("client {earlier_clients}")));
    let prefix = label.map(|label| label + ", ").unwrap_or_default();
    let trace = |(index, device)| {
        let name = format!("{prefix}device {index}");
        Arc::new(TracedDevice::new(
            device,
            earlier_devices + index,
            &name,
            events.clone(),
            is_paused.clone().unwrap_or_default(),
        ))
    };
    let traced: Vec<_> = devices.into_iter().enumerate().map(trace).collect();
    let devices = traced.iter().map(|device| device.clone() as _).collect();
    // Other hosts run their devices only while polling them, and a seed must give one trace.
    let runs_unpolled = host.progress() != Progress::Inline && !host.is_scheduled();
    // A trace in memory loses nothing by waiting for a flush.
    let collector = (runs_unpolled && is_paused.is_none()).then(|| Collector::start(traced.clone()));
    let flush = move || {
        let _kept_running = &collector;
        traced.iter().for_each(|device| device.collect());
        events.lock().flush()
    };
    Arc::new(Wrapper { host, inner, devices, flush })
}

/// A thread that writes out the work that nobody waits for, until this is dropped.
struct Collector(Option<(mpsc::Sender<()>, thread::JoinHandle<()>)>);

impl Collector {
    fn start(devices: Vec<Arc<TracedDevice>>) -> Self {
        let (stop, stopped) = mpsc::channel();
        let collect = move || {
            while stopped.recv_timeout(COLLECT_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                devices.iter().for_each(|device| device.collect());
            }
        };
        // Not one of the host's, whose clock may be virtual. Without it, such work waits for the next poll.
        let thread = thread::Builder::new().name("greenroom-trace".into()).spawn(collect);
        Self(thread.ok().map(|thread| (stop, thread)))
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

/// Straight to stderr, since whoever asked for a trace must learn of this even with no logger.
fn warn(message: impl fmt::Display) {
    _ = std::io::stderr().write_all(format!("greenroom: {message}\n").as_bytes());
}
