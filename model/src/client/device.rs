//! What users ask of a device.

use std::panic::Location;

use crate::backend::host::Progress;
use crate::error::at_caller;
use crate::state::QueueIndex;
use crate::{Client, Device, Error, ErrorKind, Event, GraphStats, MemoryKind, Result};

/// A further queue for executions, from [`Device::create_queue`]. Work on different queues may
/// overlap, and buffers order it wherever it conflicts. It lasts as long as its client.
#[derive(Clone, Debug)]
pub struct Queue {
    pub(crate) device: Device,
    pub(crate) index: QueueIndex,
}

impl Queue {
    /// The device that it belongs to.
    pub fn device(&self) -> &Device {
        &self.device
    }
}

impl Device {
    /// The client that it belongs to.
    pub fn client(&self) -> Client {
        Client::on(&self.runtime, false)
    }

    /// The pinned memory that transfers have needed so far.
    pub fn staging_bytes(&self) -> usize {
        if self.runtime.process.is_current() { self.state().staging.bytes() } else { 0 }
    }

    /// What its graph cache has done, for all executables.
    pub fn graph_stats(&self) -> GraphStats {
        self.check_callable().map(|()| self.state().graphs.lock().totals).unwrap_or_default()
    }

    /// Gives cached memory and all graphs back to the driver, for another library to use. It waits
    /// for the graphs that are running.
    #[track_caller]
    pub fn release_caches(&self) -> Result<()> {
        at_caller(|_| self.check_callable())?;
        self.refresh();
        self.runtime.run_ready_unloads();
        MemoryKind::ALL.into_iter().for_each(|kind| self.free_cached(kind));
        self.make_room_for_graph();
        self.release_deferred_if_idle();
        Ok(())
    }

    /// Creates a queue for executions. A higher priority runs sooner; the default queue has 0.
    #[track_caller]
    pub fn create_queue(&self, name: &str, priority: u8) -> Result<Queue> {
        at_caller(|_| {
            self.check_callable()?;
            let index =
                self.with(|core| core.check_alive().map(|()| core.add_queue()))??.ok_or_else(|| {
                    let most = QueueIndex::MAX - QueueIndex::BUILT_IN;
                    Error::new(
                        ErrorKind::ResourceExhausted,
                        format!("a device has at most {most} further queues"),
                    )
                })?;
            let queue = self.state().backend.create_queue(name, priority)?;
            self.state().queues[index.index()].get_or_init(|| queue);
            Ok(Queue { device: self.clone(), index })
        })
    }

    /// Waits for all the work that is on the device's queues now, which leaves out parked work.
    /// It fails only if the device is lost.
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        self.submitted(Location::caller()).map_or_else(Event::failed, Event::from).wait()?;
        at_caller(|_| self.with(|core| core.check_alive())?)
    }

    /// Catches up with the device before a report. A simulated one has not moved meanwhile, and a
    /// report must not change its schedule.
    pub(crate) fn refresh(&self) {
        if self.runtime.progress != Progress::Inline && self.check_callable().is_ok() {
            self.make_progress();
        }
    }
}
