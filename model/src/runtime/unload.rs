//! Giving back what the backend holds for a dropped program or module.
//!
//! A drop never calls the backend. The simulator runs a stand-in under its lock, and that stand-in may be
//! waiting for the thread that drops. So a task does the unloading.
//!
//! With inline progress a task stays queued until some wait, which a loop that only loads never reaches. Unloads
//! that are ready therefore share one task, and the next load carries them out if it comes first.

use std::sync::Arc;

use super::{OpRef, Runtime};
use crate::backend::host::Progress;
use crate::sync::Mutex;
use crate::user_code::run_callback;

type Unload = Box<dyn FnOnce() + Send>;

/// The unloads whose last uses have ended. It is `Some` while a task for them is queued.
pub(super) type ReadyUnloads = Mutex<Option<Vec<Unload>>>;

impl Runtime {
    /// Has `unload` called once the ops have ended.
    pub fn unload_after(self: &Arc<Self>, last_uses: Vec<OpRef>, unload: impl FnOnce() + Send + 'static) {
        // An orphaned runtime may get no further call, and only a new task makes it settle.
        let may_await_load = self.progress == Progress::Inline && !self.is_orphaned();
        if may_await_load && last_uses.iter().all(|op| op.result().is_some()) {
            return self.queue_ready_unload(Box::new(unload));
        }
        self.spawn(async move {
            for op in last_uses {
                _ = op.await;
            }
            unload();
        });
    }

    /// Carries out the unloads that are ready. It runs none of a device's work.
    pub fn run_ready_unloads(&self) {
        let ready = self.ready_unloads.lock().as_mut().map(std::mem::take);
        ready.into_iter().flatten().for_each(run_callback);
    }

    fn queue_ready_unload(self: &Arc<Self>, unload: Unload) {
        let mut ready = self.ready_unloads.lock();
        let needs_task = ready.is_none();
        ready.get_or_insert_default().push(unload);
        drop(ready);
        if needs_task {
            // A client that ends in a panic runs no task, so this one must not keep the runtime.
            let runtime = Arc::downgrade(self);
            self.spawn(async move {
                let ready = runtime.upgrade().and_then(|runtime| runtime.ready_unloads.lock().take());
                ready.into_iter().flatten().for_each(run_callback);
            });
        }
    }
}
