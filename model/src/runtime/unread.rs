//! Printing the findings and device faults that the user has not read, once the client goes.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use super::{Device, DeviceState, Runtime};
use crate::Error;

/// A callback may be waiting for the thread that drops the client, so that one waits only so long.
const CALLBACKS_WAIT: Duration = Duration::from_secs(1);

impl Runtime {
    /// Prints what has failed so far. An exploration makes its own report instead.
    pub fn print_unread(&self) {
        if !self.is_scheduled {
            self.devices.iter().for_each(DeviceState::print_unread);
        }
    }

    /// Learns of any fault that no poll has shown yet, and lets the callbacks that are due read theirs.
    pub fn catch_up_with_faults(self: &Arc<Self>) {
        if self.is_scheduled {
            return;
        }
        for device in self.devices() {
            let state = device.state();
            let queue = state.queues.iter().find_map(|queue| queue.get());
            let fault = queue.and_then(|&queue| state.backend.completed(queue).err());
            if let Some(fault) = fault.filter(Error::is_device_failure) {
                _ = device.submit(|core| core.fail(fault));
            }
        }
        let deadline = self.host.now().saturating_add(CALLBACKS_WAIT);
        let has_unread = |device: &DeviceState| device.core.lock().unread_failures().next().is_some();
        _ = Device::new(self.clone(), 0).poll_until(|| {
            let may_be_read =
                self.devices.iter().any(has_unread) && (self.pollers.is_busy() || self.callbacks.is_busy());
            Ok((!may_be_read || self.host.now() >= deadline).then_some(()))
        });
    }
}

impl DeviceState {
    pub(super) fn print_unread(&self) {
        let failures: Vec<_> = self.core.lock().unread_failures().cloned().collect();
        failures.iter().for_each(print_if_unread);
    }
}

/// One failure reaches many ops and devices, and is printed once.
pub(super) fn print_if_unread(error: &Error) {
    if !error.is_read() {
        error.mark_read();
        // Not `eprintln!`, which a test harness would capture and, since the test passes, never show.
        let text = format!("greenroom: nothing read this error before the client was dropped:\n{error:#}\n");
        _ = std::io::stderr().write_all(text.as_bytes());
    }
}
