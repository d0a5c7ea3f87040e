//! The modules and kernels that a plan uses, each listed once.

use std::collections::HashMap;
use std::sync::Arc;

use super::KernelUse;
use super::rewrite::{Shift, TERM_BYTES, shifted_entry};
use crate::backend::{Image, KernelId, Launch};
use crate::program::kernel::Declared;
use crate::program::{Kernel, Module};

/// A module, with the entries that lowering added to it.
#[derive(Clone, PartialEq)]
pub(crate) struct ModuleCode {
    module: Module,
    extended: Option<String>,
}

impl ModuleCode {
    pub fn image(&self) -> Image<'_> {
        self.extended.as_deref().map_or(self.module.image(), Image::Ptx)
    }
}

/// An entry to launch: a kernel as written, or a copy of it that shifts parameters.
#[derive(Clone)]
pub(super) struct Variant {
    module: usize,
    pub name: Arc<str>,
    /// Those of the kernel, then one for each shift, then the gate if it has one.
    pub parameter_offsets: Arc<[u32]>,
    pub parameter_bytes: usize,
}

/// The module, name, block and shared memory, and the grid if it is cooperative.
type Configuration = (usize, Arc<str>, [u32; 3], u32, Option<[u32; 3]>);

#[derive(Default)]
pub(super) struct Code {
    pub modules: Vec<ModuleCode>,
    pub kernels: Vec<KernelUse>,
    module_indices: HashMap<Module, usize>,
    variants: HashMap<(Kernel, Vec<Shift>, bool), Option<Variant>>,
    kernel_indices: HashMap<Configuration, usize>,
}

impl Code {
    /// The entry that applies `shifts`, unless none can be made within `most_bytes` of parameters.
    pub fn variant(
        &mut self,
        kernel: &Kernel,
        shifts: Vec<Shift>,
        gated: bool,
        most_bytes: usize,
    ) -> Option<Variant> {
        let key = (kernel.clone(), shifts, gated);
        if let Some(known) = self.variants.get(&key) {
            return known.clone();
        }
        let made = self.make_variant(kernel, &key.1, gated, most_bytes);
        self.variants.insert(key, made.clone());
        made
    }

    fn make_variant(
        &mut self,
        kernel: &Kernel,
        shifts: &[Shift],
        gated: bool,
        most_bytes: usize,
    ) -> Option<Variant> {
        let module = *self.module_indices.entry(kernel.module().clone()).or_insert_with(|| {
            self.modules.push(ModuleCode { module: kernel.module().clone(), extended: None });
            self.modules.len() - 1
        });
        let entry = kernel.entry();
        let mut name = entry.name.clone();
        let mut offsets: Vec<_> = entry.parameters.iter().map(|parameter| parameter.offset).collect();
        let mut bytes = entry.parameters.last().map_or(0, Declared::end) as usize;
        if !shifts.is_empty() || gated {
            let Image::Ptx(text) = kernel.module().image() else { return None };
            let first = bytes.next_multiple_of(8);
            bytes = Some(first + shifts.len() * TERM_BYTES + 8 * usize::from(gated))
                .filter(|&bytes| bytes <= most_bytes)?;
            offsets.extend((first as u32..bytes as u32).step_by(TERM_BYTES));
            name =
                format!("{name}__{}{}", if gated { "gated" } else { "sliced" }, self.variants.len()).into();
            let copy = shifted_entry(text, entry, &name, shifts, gated)?;
            self.modules[module].extended.get_or_insert_with(|| text.to_owned()).push_str(&copy);
        }
        Some(Variant { module, name, parameter_offsets: offsets.into(), parameter_bytes: bytes })
    }

    /// The index under which the runtime loads `variant`, to run as `launch` on up to `grid`.
    pub fn kernel(&mut self, variant: &Variant, launch: &Launch, grid: [u32; 3]) -> KernelId {
        let (module, name) = (variant.module, variant.name.clone());
        let key =
            (module, name.clone(), launch.block, launch.shared_bytes, launch.cooperative.then_some(grid));
        let index = *self.kernel_indices.entry(key).or_insert_with(|| {
            self.kernels.push(KernelUse { module, name, launch: Launch { grid: [1; 3], ..launch.clone() } });
            self.kernels.len() - 1
        });
        for (largest, blocks) in self.kernels[index].launch.grid.iter_mut().zip(grid) {
            *largest = blocks.max(*largest);
        }
        KernelId(index as u64)
    }
}
