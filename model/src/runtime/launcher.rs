//! A kernel made ready on one device. It lasts as long as its [`Kernel`], which keeps no client alive.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::graphs::ProgramKey;
use super::{Resources, Runtime};
use crate::backend::{KernelId, Launch, ModuleId};
use crate::error::Caller;
use crate::program::kernel::Declared;
use crate::program::{Extent, Grid};
use crate::state::Slot;
use crate::sync::lock;
use crate::{Device, Error, Kernel, Module, Result};

/// A kernel's launchers, one for each device.
#[derive(Default)]
struct Launchers {
    /// Most kernels have only this one, which needs no lock.
    first: OnceLock<Arc<Launcher>>,
    others: Mutex<Vec<Arc<Launcher>>>,
}

/// A block with its cluster, and its dynamic shared memory.
type Configuration = (([u32; 3], Option<[u32; 3]>), u32);

pub(crate) struct Launcher {
    runtime: Weak<Runtime>,
    device: usize,
    location: Caller,
    pub name: Arc<str>,
    module: ModuleId,
    /// Its variables must outlive the launches that are parked.
    _code: Module,
    /// What every launch adds to its slots.
    pub variables: Vec<Slot<'static>>,
    /// Its name in the device's graph cache.
    pub key: ProgramKey,
    /// Only the issuing thread uses it, and the device's lock orders one such thread after another.
    has_run: AtomicBool,
    parameter_offsets: Arc<[u32]>,
    tensor_maps: Option<Arc<[u32]>>,
    /// Zeros for each launch's parameters. Cloning them is several times faster than `calloc`.
    parameters: Vec<u8>,
    kernel: OnceLock<KernelId>,
    /// The configurations that the backend has accepted, each with its largest cooperative grid, in blocks.
    accepted: Mutex<BTreeMap<Configuration, u128>>,
    /// The last of those that was used without cooperation, packed, which spares the lock. It is stored
    /// with `Release` after `kernel` is set, so a thread that reads its own configuration here finds `kernel`.
    last_accepted: AtomicU64,
}

impl Launcher {
    pub fn of(device: &Device, kernel: &Kernel, at: Caller) -> Result<Arc<Self>> {
        let is_ours = |it: &&Arc<Self>| {
            it.device == device.index && std::ptr::eq(it.runtime.as_ptr(), &*device.runtime)
        };
        let Launchers { first, others } = kernel.launchers().get();
        if let Some(known) =
            first.get().filter(is_ours).cloned().or_else(|| lock(others).iter().find(is_ours).cloned())
        {
            return Ok(known);
        }
        let new = Arc::new(Self::new(device, kernel, at)?);
        if let Some(known) = Some(first.get_or_init(|| new.clone())).filter(is_ours) {
            return Ok(known.clone());
        }
        let mut all = lock(others);
        // A static kernel may outlive any number of clients.
        let _ended = Vec::from_iter(all.extract_if(.., |it| it.runtime.strong_count() == 0));
        let raced = all.iter().find(is_ours).cloned();
        all.extend(raced.is_none().then(|| new.clone()));
        drop(all);
        Ok(raced.unwrap_or(new))
    }

    #[cold]
    fn new(device: &Device, kernel: &Kernel, location: Caller) -> Result<Self> {
        let (code, declared) = (kernel.module(), &kernel.entry().parameters);
        let parameter_bytes = declared.last().map_or(0, Declared::end) as usize;
        device.with(|core| core.check_alive())??;
        code.check_runs_on(device.description())?;
        device.description().limits.check_parameters(parameter_bytes)?;
        let mut launcher = Self {
            runtime: Arc::downgrade(&device.runtime),
            device: device.index,
            location,
            name: kernel.entry().name.clone(),
            module: device.acquire_module(code, location)?,
            _code: code.clone(),
            variables: Vec::new(),
            key: device.state().graphs.lock().add_program(Vec::new()),
            has_run: AtomicBool::new(false),
            parameter_offsets: declared.iter().map(|parameter| parameter.offset).collect(),
            tensor_maps: kernel.tensor_maps(),
            parameters: vec![0; parameter_bytes],
            last_accepted: AtomicU64::new(0),
            kernel: OnceLock::new(),
            accepted: Mutex::default(),
        };
        for (index, access) in kernel.usage().variables {
            if !code.variables().all[index].is_fixed {
                let buffer = device.load_variable(code, index, location)?.buffer;
                launcher.variables.push(Slot::Variable { buffer, is_written: access.writes() });
            }
        }
        Ok(launcher)
    }

    /// A launch on `grid`, if the kernel can have that, with every parameter zero.
    #[inline]
    pub fn configure(&self, device: &Device, grid: &Grid) -> Result<Launch> {
        let limits = &device.description().limits;
        let blocks = |axis: usize| match grid.blocks.0[axis] {
            Extent::Fixed(blocks) => limits.blocks_along(axis, blocks),
            Extent::Scalar { .. } => Err(Error::invalid("its grid depends on a program's scalar")),
        };
        let mut launch = Launch {
            kernel: KernelId(0),
            grid: [blocks(0)?, blocks(1)?, blocks(2)?],
            block: limits.block_of(grid)?,
            cluster: grid.cluster,
            shared_bytes: grid.shared_bytes,
            cooperative: grid.cooperative,
            starts_early: false,
            parameters: self.parameters.clone(),
            parameter_offsets: self.parameter_offsets.clone(),
            tensor_maps: self.tensor_maps.clone(),
            windows: None,
        };
        let packed = launch
            .block
            .iter()
            .fold(u64::from(launch.shared_bytes), |bits, &size| bits << 12 | u64::from(size));
        let fits = launch.block.iter().all(|&size| size < 1 << 12) && launch.shared_bytes < 1 << 28;
        if grid.cooperative || grid.cluster.is_some() || !fits {
            self.have_accepted(device, &launch)?;
        } else if self.last_accepted.load(Ordering::Acquire) != packed {
            self.have_accepted(device, &launch)?;
            self.last_accepted.store(packed, Ordering::Release);
        }
        launch.kernel = *self.kernel.get().expect("some configuration has been accepted");
        Ok(launch)
    }

    fn have_accepted(&self, device: &Device, launch: &Launch) -> Result<()> {
        let together = if launch.cooperative { launch.grid.into_iter().map(u128::from).product() } else { 0 };
        // More shared memory only ever makes a launch harder to fit.
        let block = (launch.block, launch.cluster);
        let (key, no_easier) = ((block, launch.shared_bytes), (block, u32::MAX));
        if !lock(&self.accepted).range(key..=no_easier).any(|(_, &most)| most >= together) {
            let largest = Launch { grid: launch.grid.map(|blocks| blocks.max(1)), ..launch.clone() };
            let id = device.state().backend.load_kernel(self.module, &self.name, &largest)?;
            self.kernel.get_or_init(|| id);
            let mut accepted = lock(&self.accepted);
            accepted.retain(|known, most| known.0 != key.0 || known.1 > key.1 || *most > together);
            accepted.insert(key, together);
        }
        Ok(())
    }

    /// Notes a launch, and says whether there was an earlier one.
    pub fn has_run_before(&self) -> bool {
        self.has_run.load(Ordering::Relaxed) || self.has_run.swap(true, Ordering::Relaxed)
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.upgrade() {
            let (device, location) = (Device::new(runtime, self.device), self.location);
            drop(Resources {
                device,
                location,
                modules: vec![self.module],
                matmuls: Vec::new(),
                key: Some(self.key),
                may_have_run: true.into(),
            });
        }
    }
}
