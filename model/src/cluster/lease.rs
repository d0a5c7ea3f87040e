//! The use of a queue whose work waits for other devices.

use std::task::Waker;

use crate::state::Lane;
use crate::{Device, Result};

/// A team of one device's state machine. Its queue goes to the next lease once it has drained.
pub(super) struct Lease {
    pub device: Device,
    pub lane: Lane,
}

impl Lease {
    /// None if the device has no queue to spare.
    pub fn new(device: &Device, name: &str, supervisor: Waker) -> Result<Option<Self>> {
        let every_run = device.runtime.options.cluster.compare_every_run;
        let lane = device
            .with(|core| core.check_alive().map(|()| core.add_team(supervisor.clone(), every_run)))??;
        let Some(lease) = lane.map(|lane| Self { device: device.clone(), lane }) else { return Ok(None) };
        let slot = &device.state().queues[lease.lane.index()];
        if slot.get().is_none() {
            let queue = device.state().backend.create_queue(name, 0)?;
            slot.get_or_init(|| queue);
        }
        Ok(Some(lease))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        _ = self.device.with(|core| core.close_team(self.lane));
    }
}
