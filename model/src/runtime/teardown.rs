//! The end of a runtime.

use std::sync::Arc;

use super::{Device, DeviceState, Runtime};
use crate::Result;
use crate::backend::Heap;
use crate::backend::host::Progress;
use crate::sync::Mutex;

impl Runtime {
    /// Waits for groups that have been dropped and transfers that have begun, whose peers need them.
    pub fn await_peers(self: &Arc<Self>) {
        let first = Device::new(self.clone(), 0);
        _ = first.poll_until(|| Ok((!self.node.is_busy()).then_some(())));
    }

    /// Waits until only parked work is left, and every callback has returned.
    pub fn quiesce(self: &Arc<Self>) -> Result<()> {
        let first = Device::new(self.clone(), 0);
        // Transfers that never began do not count as busy. A store that hangs may hold up their thread.
        let has_caught_up = self.node.catch_up_with_transfers();
        let deadline = self.host.now().saturating_add(self.options.cluster.heartbeat_timeout);
        first.poll_until(|| Ok((has_caught_up() || self.host.now() >= deadline).then_some(())))?;
        first.poll_until(|| {
            self.devices().skip(1).for_each(|device| _ = device.turn());
            // Each of these can give work to the others, so they must be idle twice running.
            let idle = || {
                !self.node.is_busy()
                    && !self.is_busy()
                    && !self.pollers.is_busy()
                    && !self.devices.iter().any(|device| device.thread.is_busy())
                    && !self.callbacks.is_busy()
            };
            Ok((idle() && idle()).then_some(()))
        })
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let devices = std::mem::take(&mut self.devices);
        if !self.process.is_current() {
            // The parent owns all of this, and a driver may crash if the child touches it.
            self.node.forget();
            return std::mem::forget((devices, self.backend.clone()));
        }
        [&self.pollers, &self.tasks, &self.callbacks].iter().for_each(|pool| pool.close());

        devices.iter().enumerate().for_each(|(index, device)| self.node.disconnect(index, &*device.backend));
        let busy = devices.iter().any(|device| device.core.lock().is_busy());
        let remains = Arc::new(Mutex::new(Some((devices, self.backend.clone()))));
        let tear_down = move || {
            let taken = remains.lock().take();
            taken.iter().flat_map(|(devices, _)| devices).for_each(DeviceState::tear_down);
        };
        // Dropping a buffer never blocks, even when it is the last handle of all.
        let deferred = busy && self.progress != Progress::Inline;
        if !deferred || self.host.spawn("greenroom-end", Box::new(tear_down.clone())).is_err() {
            tear_down();
        }
    }
}

impl DeviceState {
    /// Waits until no queue is touching memory. A fault ends their work as well as success does.
    pub(super) fn synchronize(&self) {
        self.queues
            .iter()
            .filter_map(|queue| queue.get())
            .for_each(|&queue| _ = self.backend.synchronize(queue));
    }

    fn tear_down(&self) {
        self.synchronize();
        let graphs = self.graphs.lock().evict_all();
        let modules = self.modules.lock().take_all();
        let allocations: Vec<_> = self.core.lock().allocations().collect();
        // SAFETY: the queues have drained, and no handle is left to use any of this.
        unsafe {
            graphs.into_iter().for_each(|graph| graph.destroy(self));
            modules.into_iter().for_each(|module| self.backend.unload_module(module));
            allocations.into_iter().for_each(|allocation| self.free(allocation));
            self.staging.take_all().into_iter().for_each(|chunk| self.backend.free(Heap::PinnedHost, chunk));
        }
        self.queues.iter().filter_map(|queue| queue.get()).for_each(|&queue| {
            // SAFETY: the queue is ours, and the device is ending.
            unsafe { self.backend.destroy_queue(queue) }
        });
    }
}
