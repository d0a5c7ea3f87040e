//! The modules that a device has loaded, and their variables.
//!
//! Programs with the same code share a module, unless it has state. One that has is loaded once for its
//! [`Module`], which counts as a user until it is dropped.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Weak};

use super::{Device, OpRef, Runtime};
use crate::backend::{Image, ModuleId, Region};
use crate::error::Caller;
use crate::program::kernel::variables::Scope;
use crate::state::{Backing, BufferId, NewBuffer};
use crate::sync::lock;
use crate::{Error, ErrorKind, MemoryKind, Module, Result};

/// Loading compiles, so a few modules stay after their last program for the next one to find.
const MOST_UNUSED: usize = 16;

#[derive(Default)]
pub(crate) struct Modules {
    ids: HashMap<Key, ModuleId>,
    /// By id, so that they are unloaded in an order that a seed replays.
    entries: BTreeMap<u64, Entry>,
    /// Those that no program uses, least recently released first.
    unused: VecDeque<ModuleId>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Code(Module),
    /// It must not keep the `Module` alive.
    Identity(u64),
}

struct Entry {
    key: Key,
    users: usize,
    /// Those that have been asked for, by index in the module's table.
    variables: BTreeMap<usize, LoadedVariable>,
}

#[derive(Clone)]
pub(crate) struct LoadedVariable {
    /// Orders its uses. It is live for as long as the `Module`.
    pub buffer: BufferId,
    /// Kernels of its own module need no address, so the lack of one is an error only for others.
    pub region: Result<Region>,
}

/// Keeps a module with state loaded on one device, until its `Module` is dropped.
struct ModuleInstance {
    runtime: Weak<Runtime>,
    device: usize,
    id: ModuleId,
    location: Caller,
}

impl Modules {
    pub fn take_all(&mut self) -> Vec<ModuleId> {
        std::mem::take(self).entries.into_keys().map(ModuleId).collect()
    }

    fn share(&mut self, key: &Key) -> Option<ModuleId> {
        let id = *self.ids.get(key)?;
        self.entries.get_mut(&id.0)?.users += 1;
        self.unused.retain(|&unused| unused != id);
        Some(id)
    }

    /// Ends one use of a module, and gives a module that should now be unloaded.
    fn release(&mut self, id: ModuleId) -> Option<ModuleId> {
        let entry = self.entries.get_mut(&id.0)?;
        debug_assert!(!self.unused.contains(&id), "each acquire is released once");
        entry.users -= 1;
        let ended = match entry.key {
            _ if entry.users > 0 => return None,
            Key::Identity(_) => id,
            Key::Code(_) => {
                self.unused.push_back(id);
                (self.unused.len() > MOST_UNUSED).then(|| self.unused.pop_front())??
            }
        };
        self.ids.remove(&self.entries.remove(&ended.0)?.key)
    }

    fn variables(&mut self, module: ModuleId) -> &mut BTreeMap<usize, LoadedVariable> {
        &mut self.entries.get_mut(&module.0).expect("the caller is one of its users").variables
    }
}

impl Device {
    /// A cubin for each of these modules that is yet to be loaded, has no state, and that the backend
    /// chooses to compile ahead.
    pub(crate) fn compile_modules(&self, modules: &[Module]) -> Vec<Option<Vec<u8>>> {
        let state = self.state();
        let is_due = |module: &Module| {
            module.identity().is_none() && !state.modules.lock().ids.contains_key(&Key::Code(module.clone()))
        };
        let due = modules.iter().enumerate().filter_map(|(index, module)| match module.image() {
            Image::Ptx(text) if is_due(module) => Some((index, text)),
            _ => None,
        });
        let (indices, texts): (Vec<_>, Vec<_>) = due.unzip();
        let mut cubins = vec![None; modules.len()];
        for (index, cubin) in indices.into_iter().zip(state.backend.compile_modules(&texts)) {
            cubins[index] = cubin;
        }
        cubins
    }

    /// Loads a module if need be. Each call is undone by one `release_module`.
    pub(crate) fn acquire_module(&self, module: &Module, location: Caller) -> Result<ModuleId> {
        self.acquire_image(module, module.image(), location)
    }

    /// The same, from the module's own image or from what the backend has compiled that to.
    pub(crate) fn acquire_image(
        &self,
        module: &Module,
        image: Image<'_>,
        location: Caller,
    ) -> Result<ModuleId> {
        self.runtime.run_ready_unloads();
        let state = self.state();
        let key = module.identity().map_or_else(|| Key::Code(module.clone()), Key::Identity);
        if let Some(id) = state.modules.lock().share(&key) {
            return Ok(id);
        }
        let id = state.backend.load_module(image)?;
        let mut modules = state.modules.lock();
        if let Some(raced) = modules.share(&key) {
            drop(modules);
            // SAFETY: nothing has used this copy.
            unsafe { state.unload_module(id) };
            return Ok(raced);
        }
        let has_state = module.identity().is_some();
        modules.ids.insert(key.clone(), id);
        modules
            .entries
            .insert(id.0, Entry { key, users: 1 + usize::from(has_state), variables: BTreeMap::new() });
        drop(modules);
        if has_state {
            let runtime = Arc::downgrade(&self.runtime);
            ModuleInstance { runtime, device: self.index, id, location }.attach_to(module);
        }
        Ok(id)
    }

    /// # Safety
    /// All work that relied on the caller's use has ended, and no graph is left of it. There is none
    /// such where the module has state and its `Module` is still alive.
    pub(crate) unsafe fn release_module(&self, id: ModuleId) {
        let unused = self.state().modules.lock().release(id);
        // SAFETY: every user has made the same promise.
        unused.into_iter().for_each(|id| unsafe { self.state().unload_module(id) });
        self.release_deferred_if_idle();
    }

    /// A variable of a module with state, which is loaded if need be.
    pub(crate) fn load_variable(&self, module: &Module, index: usize, at: Caller) -> Result<LoadedVariable> {
        debug_assert!(module.identity().is_some());
        let id = self.acquire_module(module, at)?;
        // SAFETY: `module` is alive, and keeps it loaded.
        unsafe { self.release_module(id) };
        let state = self.state();
        if let Some(known) = state.modules.lock().variables(id).get(&index) {
            return Ok(known.clone());
        }
        let info = &module.variables().all[index];
        let region = match state.backend.description().capabilities.variables && info.scope == Scope::Module {
            true => state.backend.find_variable(id, &info.name),
            false => {
                Err(Error::new(ErrorKind::Unimplemented, "this backend cannot give a variable's address"))
            }
        };
        // A failure that may pass, such as a lack of memory, must not be remembered.
        let Region { address, len } = match &region {
            Ok(region) => *region,
            Err(error) if matches!(error.kind(), ErrorKind::Unimplemented | ErrorKind::InvalidArgument) => {
                Region::default()
            }
            Err(error) => return Err(error.clone()),
        };
        let new = NewBuffer { kind: MemoryKind::Device, len, name: None, location: at };
        let buffer = self.with(|core| core.new_buffer(new, Backing::Variable, address, false))?;
        let kept = state
            .modules
            .lock()
            .variables(id)
            .entry(index)
            .or_insert(LoadedVariable { buffer, region })
            .clone();
        if kept.buffer != buffer {
            self.with(|core| core.release_buffer(buffer))?;
        }
        Ok(kept)
    }
}

impl ModuleInstance {
    fn attach_to(self, module: &Module) {
        let mut instances = lock(module.instances().get::<std::sync::Mutex<Vec<Self>>>());
        // A static module may outlive any number of clients.
        if instances.len() == instances.capacity() {
            instances.retain(|it| it.runtime.strong_count() > 0);
        }
        instances.push(self);
    }
}

impl Drop for ModuleInstance {
    fn drop(&mut self) {
        let Some(runtime) = self.runtime.upgrade().filter(|runtime| runtime.process.is_current()) else {
            return;
        };
        let (device, id) = (Device::new(runtime.clone(), self.device), self.id);
        let variables = std::mem::take(device.state().modules.lock().variables(id));
        let last_uses = variables.into_values().filter_map(|LoadedVariable { buffer, .. }| {
            let idle = device.with(|core| {
                let idle = core.idle(buffer, self.location);
                core.release_buffer(buffer);
                idle
            });
            Some(OpRef::adopt(&device, idle.flatten().ok()?))
        });
        runtime.unload_after(last_uses.collect(), move || {
            // SAFETY: the host's transfers have ended, and each program is a user of its own.
            unsafe { device.release_module(id) };
        });
    }
}
