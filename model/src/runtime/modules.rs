//! The modules that a device has loaded. Programs with the same code share one.

use crate::Result;
use crate::backend::{BackendDevice, ModuleId};
use crate::plan::ModuleCode;
use crate::sync::Mutex;

/// Loading compiles, so a few modules stay after their last program for the next one to find.
const MOST_UNUSED: usize = 16;

/// Least recently released first.
#[derive(Default)]
pub(crate) struct Modules(Vec<Entry>);

struct Entry {
    code: ModuleCode,
    id: ModuleId,
    programs: usize,
}

impl Modules {
    /// The module with this code, loaded if need be. Each call is undone by one `release`.
    pub fn acquire(
        modules: &Mutex<Self>,
        backend: &dyn BackendDevice,
        code: &ModuleCode,
    ) -> Result<ModuleId> {
        if let Some(id) = modules.lock().share(code) {
            return Ok(id);
        }
        let loaded = backend.load_module(code.image())?;
        let mut modules = modules.lock();
        let Some(raced) = modules.share(code) else {
            modules.0.push(Entry { code: code.clone(), id: loaded, programs: 1 });
            return Ok(loaded);
        };
        drop(modules);
        // SAFETY: nothing has used this copy.
        unsafe { backend.unload_module(loaded) };
        Ok(raced)
    }

    /// Ends one program's use of a module, and gives a module that should now be unloaded.
    pub fn release(&mut self, id: ModuleId) -> Option<ModuleId> {
        let mut entry = self.0.remove(self.0.iter().position(|entry| entry.id == id)?);
        entry.programs -= 1;
        self.0.push(entry);
        let mut unused = self.0.iter().enumerate().filter(|(_, entry)| entry.programs == 0);
        let (oldest, _) = unused.next().filter(|_| unused.count() >= MOST_UNUSED)?;
        Some(self.0.remove(oldest).id)
    }

    pub fn take_all(&mut self) -> Vec<ModuleId> {
        self.0.drain(..).map(|entry| entry.id).collect()
    }

    fn share(&mut self, code: &ModuleCode) -> Option<ModuleId> {
        let entry = self.0.iter_mut().find(|entry| entry.code == *code)?;
        entry.programs += 1;
        Some(entry.id)
    }
}
