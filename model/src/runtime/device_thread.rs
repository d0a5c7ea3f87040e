//! A thread for each device, for the transport's calls that may block until other ranks make theirs.
//!
//! A thread that drove two ranks could block in the first call and never make the second. With only
//! one device in the process that cannot happen, and callers make these calls themselves.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use super::Device;
use super::pool::Pool;

/// It starts on first need. Empty inside if the backend has one device.
#[derive(Default)]
pub(crate) struct DeviceThread(OnceLock<Option<Pool>>);

impl DeviceThread {
    pub(super) fn is_busy(&self) -> bool {
        self.0.get().and_then(Option::as_ref).is_some_and(Pool::is_busy)
    }
}

impl Drop for DeviceThread {
    fn drop(&mut self) {
        self.0.get().into_iter().flatten().for_each(Pool::close);
    }
}

impl Device {
    pub(super) fn has_own_thread(&self) -> bool {
        self.own_thread().is_some()
    }

    /// Runs `job` on this device's thread, after its earlier jobs, or here and now if it needs none.
    pub(crate) fn on_own_thread(&self, job: impl FnOnce(&Device) + Send + 'static) {
        let Some(thread) = self.own_thread() else { return job(self) };
        let device = self.clone();
        thread.push(move || {
            if catch_unwind(AssertUnwindSafe(|| job(&device))).is_err() {
                // A step that panicked has failed the device, and no caller is here to see to that.
                _ = device.submit(|_| ());
            }
        });
    }

    fn own_thread(&self) -> Option<&Pool> {
        let runtime = &self.runtime;
        let new = || Pool::new(runtime.host.clone(), "greenroom-rank", 1);
        self.state().thread.0.get_or_init(|| (runtime.backend.devices().len() > 1).then(new)).as_ref()
    }
}
