//! Loaded modules, their kernels, and prepared matrix products.

use std::collections::BTreeMap;
use std::sync::Arc;

use greenroom_model::backend::{KernelId, Launch, Matmul, MatmulId, ModuleId};
use greenroom_model::{Error, ErrorKind, Result};
use greenroom_ptx::{Instance, Kernel, KernelError, Module};

use super::objects::Objects;
use super::{Failure, Machine};
use crate::finding::Checked;
use crate::{Finding, FindingKind, execute};

/// A kernel's id is its module's, then its position there in this many bits.
const KERNEL_BITS: u32 = 24;

pub(crate) struct Code {
    pub(super) modules: Objects<LoadedModule>,
}

pub(super) struct LoadedModule {
    module: Module,
    instance: Instance,
    kernels: Vec<LoadedKernel>,
    positions: BTreeMap<Arc<str>, u64>,
}

pub(crate) struct LoadedKernel {
    pub name: Arc<str>,
    pub kernel: Kernel,
}

impl Default for Code {
    fn default() -> Self {
        Self { modules: Objects::new("module") }
    }
}

pub(super) fn module_of(kernel: KernelId) -> u64 {
    kernel.0 >> KERNEL_BITS
}

impl Code {
    /// A kernel, and its module's variables.
    pub fn kernel(&mut self, device: usize, id: KernelId) -> Checked<(&LoadedKernel, &mut Instance)> {
        let module = &mut self.modules.get(device, module_of(id))?.value;
        let kernel = module.kernels.get((id.0 % (1 << KERNEL_BITS)) as usize);
        let unknown =
            || Finding::new(FindingKind::InvalidOperation, "a kernel is used that was never loaded");
        Ok((kernel.ok_or_else(unknown)?, &mut module.instance))
    }
}

impl Machine {
    pub fn load_module(&mut self, device: usize, module: Module) -> ModuleId {
        let (instance, kernels, positions) = (module.instantiate(), Vec::new(), BTreeMap::new());
        ModuleId(self.code.modules.insert(device, LoadedModule { module, instance, kernels, positions }))
    }

    pub fn load_kernel(
        &mut self,
        device: usize,
        module: ModuleId,
        name: &str,
        launch: &Launch,
    ) -> Result<KernelId, Failure> {
        let loaded = &mut self.code.modules.get(device, module.0)?.value;
        let kernel = loaded.module.kernel(name).map_err(|error| match error {
            KernelError::Unsupported { .. } => Error::new(ErrorKind::Unimplemented, error.to_string()),
            _ => Error::invalid(error.to_string()),
        })?;
        self.options.profile.check_launch(&kernel, launch)?;
        let position = *loaded.positions.entry(name.into()).or_insert_with_key(|name| {
            loaded.kernels.push(LoadedKernel { name: name.clone(), kernel });
            loaded.kernels.len() as u64 - 1
        });
        Ok(KernelId(module.0 << KERNEL_BITS | position))
    }

    pub fn unload_module(&mut self, device: usize, module: ModuleId) -> Checked {
        self.code.modules.release(device, module.0, &self.host_clock, &self.queues)?.1
    }

    pub fn prepare_matmul(&mut self, device: usize, matmul: &Matmul) -> Result<MatmulId> {
        execute::matmul_operand_bytes(matmul)?;
        Ok(MatmulId(self.matmuls.insert(device, *matmul)))
    }

    pub fn release_matmul(&mut self, device: usize, matmul: MatmulId) -> Checked {
        self.matmuls.release(device, matmul.0, &self.host_clock, &self.queues)?.1
    }
}
