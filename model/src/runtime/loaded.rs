//! A program that is ready on one device, and the release of what the backend holds for it.

use std::sync::Arc;

use super::graphs::ProgramKey;
use super::{BufferRef, Device, OpRef};
use crate::backend::{MatmulId, ModuleId};
use crate::error::Caller;
use crate::plan::{Plan, Stage};
use crate::state::Slot;

pub(crate) struct Loaded {
    pub plan: Plan,
    /// Its name in the device's graph cache.
    pub key: ProgramKey,
    /// The buffer of its constants, and their size.
    pub constants: Option<(BufferRef, usize)>,
    /// What every execution adds to its slots.
    pub variables: Box<[Slot<'static>]>,
    pub arena_name: Arc<str>,
    /// Whether the host reads device values between its launches.
    pub is_host_driven: bool,
    pub _resources: Resources,
}

/// What the backend holds for a program. It is given back once the program's runs have ended.
pub(crate) struct Resources {
    pub device: Device,
    pub location: Caller,
    pub modules: Vec<ModuleId>,
    pub matmuls: Vec<MatmulId>,
    pub key: Option<ProgramKey>,
}

impl Loaded {
    /// The sections of a program that is not host-driven, in order.
    pub fn sections(&self) -> impl Iterator<Item = usize> {
        self.plan
            .stages
            .iter()
            .filter_map(|stage| if let Stage::Section(index) = stage { Some(*index) } else { None })
    }
}

impl Drop for Resources {
    fn drop(&mut self) {
        let (modules, matmuls) = (std::mem::take(&mut self.modules), std::mem::take(&mut self.matmuls));
        let (device, key) = (self.device.clone(), self.key);
        // Ops keep their program until they are issued, so every run is in a queue by now.
        let Ok(ended) = device.with(|core| core.after_points(&core.tails(), "unload", self.location)) else {
            return;
        };
        let ended = OpRef::adopt(&device, ended);
        self.device.runtime.spawn(async move {
            _ = ended.await;
            let state = device.state();
            // SAFETY: every run has ended, and the graphs go before what they use.
            unsafe {
                let removed = key.map(|key| state.graphs.lock().remove_program(state, key));
                drop(removed);
                matmuls.into_iter().for_each(|matmul| state.backend.release_matmul(matmul));
                modules.into_iter().for_each(|module| device.release_module(module));
            }
        });
    }
}
