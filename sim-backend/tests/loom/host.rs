//! Short forms of a check, and a flag for models to wait on.

use greenroom_model::backend::host::Progress;
use greenroom_model::{Client, ClientOptions};
use greenroom_sim::loom::Model;
use loom::sync::{Condvar, Mutex};

pub fn check(progress: Progress, configure: fn(&mut ClientOptions), model: fn(&Client)) {
    check_on(1, progress, configure, model);
}

/// As [`check`], with so many devices.
pub fn check_on(devices: usize, progress: Progress, configure: fn(&mut ClientOptions), model: fn(&Client)) {
    let mut settings = Model::default();
    (settings.simulator.devices, settings.simulator.progress) = (devices, progress);
    configure(&mut settings.client);
    settings.check(model);
}

#[derive(Default)]
pub struct Flag {
    raised: Mutex<bool>,
    changed: Condvar,
}

impl Flag {
    pub fn wait(&self) {
        let mut raised = self.raised.lock().unwrap();
        while !*raised {
            raised = self.changed.wait(raised).unwrap();
        }
        *raised = false;
    }

    pub fn raise(&self) {
        *self.raised.lock().unwrap() = true;
        self.changed.notify_one();
    }
}
