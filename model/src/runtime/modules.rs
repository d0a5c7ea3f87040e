//! The modules that a device has loaded. Programs with the same code share one.

use std::collections::{BTreeMap, HashMap, VecDeque};

use crate::backend::{BackendDevice, ModuleId};
use crate::sync::Mutex;
use crate::{Module, Result};

/// Loading compiles, so a few modules stay after their last program for the next one to find.
const MOST_UNUSED: usize = 16;

#[derive(Default)]
pub(crate) struct Modules {
    ids: HashMap<Module, ModuleId>,
    /// By id, so that they are unloaded in an order that a seed replays.
    entries: BTreeMap<u64, Entry>,
    /// Those that no program uses, least recently released first.
    unused: VecDeque<ModuleId>,
}

struct Entry {
    code: Module,
    programs: usize,
}

impl Modules {
    /// The module with this code, loaded if need be. Each call is undone by one `release`.
    pub fn acquire(modules: &Mutex<Self>, backend: &dyn BackendDevice, code: &Module) -> Result<ModuleId> {
        if let Some(id) = modules.lock().share(code) {
            return Ok(id);
        }
        let loaded = backend.load_module(code.image())?;
        let mut modules = modules.lock();
        let Some(raced) = modules.share(code) else {
            modules.ids.insert(code.clone(), loaded);
            modules.entries.insert(loaded.0, Entry { code: code.clone(), programs: 1 });
            return Ok(loaded);
        };
        drop(modules);
        // SAFETY: nothing has used this copy.
        unsafe { backend.unload_module(loaded) };
        Ok(raced)
    }

    /// Ends one program's use of a module, and gives a module that should now be unloaded.
    pub fn release(&mut self, id: ModuleId) -> Option<ModuleId> {
        let entry = self.entries.get_mut(&id.0)?;
        entry.programs -= 1;
        self.unused.extend((entry.programs == 0).then_some(id));
        let oldest = (self.unused.len() > MOST_UNUSED).then(|| self.unused.pop_front())??;
        self.ids.remove(&self.entries.remove(&oldest.0)?.code)
    }

    pub fn take_all(&mut self) -> Vec<ModuleId> {
        std::mem::take(self).entries.into_keys().map(ModuleId).collect()
    }

    fn share(&mut self, code: &Module) -> Option<ModuleId> {
        let id = *self.ids.get(code)?;
        self.entries.get_mut(&id.0)?.programs += 1;
        self.unused.retain(|&unused| unused != id);
        Some(id)
    }
}
