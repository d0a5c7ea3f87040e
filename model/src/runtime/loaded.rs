//! A program that is ready on one device, and the release of what the backend holds for it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::graphs::ProgramKey;
use super::{BufferRef, Device, OpRef};
use crate::backend::{MatmulId, ModuleId};
use crate::error::Caller;
use crate::plan::{Plan, Stage};
use crate::state::{Slot, SyncPoints};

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
    pub resources: Resources,
}

/// What the backend holds for a program. It is given back once the program's runs have ended.
pub(crate) struct Resources {
    pub device: Device,
    pub location: Caller,
    pub modules: Vec<ModuleId>,
    pub matmuls: Vec<MatmulId>,
    pub key: Option<ProgramKey>,
    /// Set before any of its work goes to the backend. Only the drop reads it, so it needs no ordering.
    pub may_have_run: AtomicBool,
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
        let may_have_run = *self.may_have_run.get_mut();
        let ended = device.with(|core| {
            let runs = if may_have_run { core.tails() } else { SyncPoints::default() };
            core.after_points(&runs, "unload", self.location)
        });
        let Ok(ended) = ended else { return };
        self.device.runtime.unload_after(vec![OpRef::adopt(&device, ended)], move || {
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
