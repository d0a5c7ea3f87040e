//! Running one kernel to its end, for a caller with no address space of its own.

use crate::{AddressSpace, Allocation, Fault, FaultKind, Kernel, Launch, Memory, Module, Placement};
use crate::{Run, Scratch, Stats, Window, limits};
use std::fmt;

/// The high word of the first variable's address. Each has one to itself.
const VARIABLES: u64 = 0x1000;
const VARIABLE_START: u64 = 1 << 30;

/// A module's variables on one device, and working storage that its launches reuse.
pub struct Instance {
    module: Module,
    placement: Placement,
    /// Each is made when it is first used.
    memories: Vec<Option<Memory>>,
    clock: u64,
    scratch: Option<Scratch>,
}

impl Module {
    /// The module's variables, at their initial values, for [`launch`].
    pub fn instantiate(&self) -> Instance {
        let count = self.variables().len();
        let placement = self.place((0..count as u64).map(|it| ((VARIABLES + it) << 32) + VARIABLE_START));
        Instance { module: self.clone(), placement, memories: vec![None; count], clock: 0, scratch: None }
    }
}

impl Instance {
    /// The global or constant variable called `name`, to read or to set between launches.
    pub fn variable(&mut self, name: &str) -> Option<&mut Memory> {
        self.memory(self.module.variable_index(name)?)
    }

    fn memory(&mut self, index: usize) -> Option<&mut Memory> {
        let memory = self.memories.get_mut(index)?;
        if memory.is_none() {
            *memory = self.module.initial_memory(index, &self.placement);
        }
        memory.as_mut()
    }
}

/// Keys count the memories, and then the variables.
struct Space<'a, 'm> {
    instance: &'a mut Instance,
    memories: &'a mut [(u64, &'m mut Memory)],
    lacks_memory: bool,
}

impl AddressSpace for Space<'_, '_> {
    fn resolve(&mut self, at: u64) -> Option<Allocation> {
        let holds = |(start, memory): &(u64, &mut Memory)| at.wrapping_sub(*start) < memory.len() as u64;
        if let Some(key) = self.memories.iter().position(holds) {
            let (address, len) = (self.memories[key].0, self.memories[key].1.len() as u64);
            return Some(Allocation { address, len, key, is_host: false, is_constant: false });
        }
        let index =
            (at >> 32).checked_sub(VARIABLES).filter(|&it| it < limits::MODULE_VARIABLES as u64)? as usize;
        let is_constant = self.instance.module.variables().nth(index)?.is_constant;
        let (address, memory) = (self.instance.placement.address(index), self.instance.memory(index));
        self.lacks_memory |= memory.is_none();
        let (len, key) = (memory?.len() as u64, self.memories.len() + index);
        (at.wrapping_sub(address) < len).then_some(Allocation {
            address,
            len,
            key,
            is_host: false,
            is_constant,
        })
    }

    #[inline]
    fn memory(&mut self, key: usize) -> &mut Memory {
        match key.checked_sub(self.memories.len()) {
            None => self.memories[key].1,
            Some(index) => self.instance.memory(index).expect("a resolved variable has its memory"),
        }
    }
}

/// Runs `kernel` to its end, or to its first fault. To run it beside other work, use a [`Run`].
///
/// `instance` must come from the kernel's module. `memories` holds each allocation with its address. The
/// kernel may touch only `windows` and the module's variables. After a fault, memory holds what had been
/// stored by then.
pub fn launch(
    kernel: &Kernel,
    instance: &mut Instance,
    launch: &Launch<'_>,
    memories: &mut [(u64, &mut Memory)],
    windows: &[Window],
) -> Result<Stats, Box<Fault>> {
    let launch = Launch { windows: Some(windows), clock: instance.clock, ..*launch };
    let mut run =
        Run::start(kernel, &instance.placement, &launch, instance.scratch.take().unwrap_or_default())?;
    let mut space = Space { instance, memories, lacks_memory: false };
    let outcome = run.run_to_end(&mut space);
    let lacks_memory = space.lacks_memory;
    let (stats, scratch) = run.finish();
    (instance.clock, instance.scratch) = (stats.clock, Some(scratch));
    let Err(mut fault) = outcome else { return Ok(stats) };
    if lacks_memory {
        (fault.kind, fault.message) = (FaultKind::Limit, "the host has no memory for a variable".to_owned());
    }
    Err(fault)
}

impl fmt::Debug for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Instance").finish_non_exhaustive()
    }
}
