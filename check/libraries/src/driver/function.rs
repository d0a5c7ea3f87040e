//! Kernels: their attributes, and how many of their blocks fit.

use std::ffi::{CStr, CString, c_char};
use std::sync::Arc;

use greenroom_model::backend::{KernelId, Limits};
use greenroom_ptx::Kernel;

use super::attributes::{MOST_THREADS, PLAIN_SHARED_BYTES, cores, has_clusters, most_shared_bytes};
use super::launch::Config;
use super::module::Code;
use super::{Driver, lock, lock_current};
use crate::pointer::{In, Out};
use crate::status::{Result, Status};

const MOST_DYNAMIC_SHARED: u32 = 8;
const CARVEOUT: u32 = 9;
/// The other two axes follow it.
const CLUSTER_WIDTH: u32 = 11;
const LARGE_CLUSTERS: u32 = 14;
const CLUSTER_POLICY: u32 = 15;
/// We compile nothing. With this many, registers limit no launch.
const REGISTERS: i32 = 32;

pub(super) struct Function {
    pub module: u64,
    name: CString,
    /// The kernel of a library that it stands for.
    pub kernel: Option<u64>,
    /// Its id in the machine, and what findings call it, from its first launch on.
    pub loaded: Option<(KernelId, Arc<str>)>,
    tuning: Tuning,
}

/// The attributes that a program may set.
#[derive(Clone, Copy, Default)]
pub(super) struct Tuning {
    most_dynamic_shared: Option<i32>,
    carveout: Option<i32>,
    cluster: Option<[u32; 3]>,
    large_clusters: Option<bool>,
    cluster_policy: Option<i32>,
}

/// A kernel with its attributes.
pub(super) struct Described {
    pub kernel: Kernel,
    architecture: i32,
    constant_bytes: i32,
    tuning: Tuning,
}

impl Function {
    pub fn new(module: u64, name: &CStr) -> Self {
        Self { module, name: name.into(), kernel: None, loaded: None, tuning: Tuning::default() }
    }
}

impl Described {
    fn new(code: &Code, name: &CStr, tuning: Tuning) -> Result<Self> {
        let kernel = code.ptx.kernel(&name.to_string_lossy()).map_err(|error| {
            crate::report::lacks(greenroom_sim::raw::demangled(error.to_string()));
            Status::NOT_SUPPORTED
        })?;
        let constants = code.ptx.variables().filter(|it| it.is_constant);
        let constant_bytes =
            constants.fold(0, |end: u64, it| end.next_multiple_of(it.alignment.max(1)) + it.size) as i32;
        Ok(Self { kernel, architecture: code.architecture, constant_bytes, tuning })
    }

    pub fn most_threads(&self) -> u32 {
        let bounds = self.kernel.required_threads().or(self.kernel.max_threads());
        bounds.map_or(MOST_THREADS, |it| it.into_iter().fold(1, u32::saturating_mul).min(MOST_THREADS))
    }

    fn static_shared(&self) -> i32 {
        self.kernel.static_shared_bytes() as i32
    }

    pub fn most_dynamic_shared(&self) -> i32 {
        self.tuning.most_dynamic_shared.unwrap_or(PLAIN_SHARED_BYTES - self.static_shared()).max(0)
    }

    /// The cluster that it was compiled for, or has been given.
    pub fn cluster(&self) -> Option<[u32; 3]> {
        self.kernel.clusters().required.or(self
            .tuning
            .cluster
            .filter(|it| *it != [0; 3])
            .map(|it| it.map(|size| size.max(1))))
    }

    pub fn most_cluster_blocks(&self) -> u32 {
        let most = Limits::PORTABLE_CLUSTER << u32::from(self.tuning.large_clusters == Some(true));
        if has_clusters() { most.min(self.kernel.clusters().most_blocks.unwrap_or(most)) } else { 1 }
    }

    fn attribute(&self, attribute: u32) -> Result<i32> {
        Ok(match attribute {
            0 => self.most_threads() as i32,
            1 => self.static_shared(),
            2 => self.constant_bytes,
            3 => self.kernel.local_bytes() as i32,
            4 => REGISTERS,
            5 => self.architecture,
            6 => crate::report::architecture() as i32,
            MOST_DYNAMIC_SHARED => self.most_dynamic_shared(),
            CARVEOUT => self.tuning.carveout.unwrap_or(-1),
            7 => 0, // the mode of the cache
            10 => self.kernel.clusters().are_explicit.into(),
            CLUSTER_WIDTH..LARGE_CLUSTERS => {
                self.cluster().map_or(0, |it| it[(attribute - CLUSTER_WIDTH) as usize] as i32)
            }
            LARGE_CLUSTERS => self.tuning.large_clusters.unwrap_or(false).into(),
            CLUSTER_POLICY => self.tuning.cluster_policy.unwrap_or(0),
            _ => return Err(Status::INVALID_VALUE),
        })
    }

    fn tuned(&self, mut tuning: Tuning, attribute: u32, value: i32) -> Result<Tuning> {
        match attribute {
            MOST_DYNAMIC_SHARED if (0..=most_shared_bytes() - self.static_shared()).contains(&value) => {
                tuning.most_dynamic_shared = Some(value);
            }
            CARVEOUT if (-1..=100).contains(&value) => tuning.carveout = Some(value),
            CLUSTER_WIDTH..LARGE_CLUSTERS if self.kernel.clusters().required.is_some() => {
                return Err(Status::NOT_PERMITTED);
            }
            CLUSTER_WIDTH..LARGE_CLUSTERS if has_clusters() && value >= 0 => {
                tuning.cluster.get_or_insert_default()[(attribute - CLUSTER_WIDTH) as usize] = value as u32;
            }
            LARGE_CLUSTERS if has_clusters() => tuning.large_clusters = Some(value != 0),
            CLUSTER_POLICY if has_clusters() && (0..=2).contains(&value) => {
                tuning.cluster_policy = Some(value)
            }
            _ => return Err(Status::INVALID_VALUE),
        }
        Ok(tuning)
    }

    fn give_parameter(&self, index: usize, offset: Out<'_, usize>, size: Out<'_, usize>) -> Result {
        let parameter = self.kernel.params().get(index).ok_or(Status::INVALID_VALUE)?;
        size.offer(parameter.size);
        offset.set(parameter.offset)
    }
}

impl Driver {
    pub(super) fn describe(&mut self, function: u64) -> Result<Described> {
        let it = self.functions.get(function)?;
        let module = self.modules.get(it.module)?;
        let of_kernel =
            it.kernel.and_then(|kernel| self.kernels.all.get(&kernel)?.tunings.get(&module.device));
        let Tuning { most_dynamic_shared, carveout, cluster, large_clusters, cluster_policy } =
            of_kernel.copied().unwrap_or_default();
        let tuning = Tuning {
            most_dynamic_shared: it.tuning.most_dynamic_shared.or(most_dynamic_shared),
            carveout: it.tuning.carveout.or(carveout),
            cluster: it.tuning.cluster.or(cluster),
            large_clusters: it.tuning.large_clusters.or(large_clusters),
            cluster_policy: it.tuning.cluster_policy.or(cluster_policy),
        };
        Described::new(&module.code, &it.name, tuning)
    }

    fn describe_kernel(&mut self, kernel: u64, device: usize) -> Result<Described> {
        let it = self.kernels.get(kernel)?;
        Described::new(
            &self.libraries.get(it.library)?.code,
            &it.name,
            it.tunings.get(&device).copied().unwrap_or_default(),
        )
    }

    /// How many blocks of a kernel one multiprocessor holds.
    pub(super) fn occupancy(&self, it: &Described, threads: u32, shared: usize) -> i32 {
        let fits = threads <= it.most_threads() && shared <= it.most_dynamic_shared() as usize;
        if fits {
            self.machine.blocks_per_core(threads.into(), it.static_shared() as u64 + shared as u64) as i32
        } else {
            0
        }
    }
}

/// The thread's context's function for a handle, and what is known of it.
fn described(handle: u64) -> Result<(u64, Described)> {
    let mut driver = lock()?;
    let function = match driver.functions.get(handle) {
        Ok(_) => handle,
        Err(_) => driver.current().and_then(|current| driver.function_in(handle, current))?,
    };
    Ok((function, driver.describe(function)?))
}

type SharedBytes = Option<extern "C" fn(i32) -> usize>;

calls! {
    fn cuFuncGetAttribute(value: Out<'_, i32>, attribute: u32, function: u64) {
        value.set(described(function)?.1.attribute(attribute)?)
    }

    fn cuFuncSetAttribute(function: u64, attribute: u32, value: i32) {
        let (function, it) = described(function)?;
        let mut driver = lock()?;
        let tuning = &mut driver.functions.get(function)?.tuning;
        it.tuned(*tuning, attribute, value).map(|new| *tuning = new)
    }

    fn cuKernelGetAttribute(value: Out<'_, i32>, attribute: u32, kernel: u64, device: i32) {
        let mut driver = lock()?;
        let device = driver.device(device)?;
        value.set(driver.describe_kernel(kernel, device)?.attribute(attribute)?)
    }

    fn cuKernelSetAttribute(attribute: u32, value: i32, kernel: u64, device: i32) {
        let mut driver = lock()?;
        let device = driver.device(device)?;
        let it = driver.describe_kernel(kernel, device)?;
        driver.kernels.get(kernel)?.tunings.insert(device, it.tuned(it.tuning, attribute, value)?);
        Ok(())
    }

    fn cuFuncSetCacheConfig(function: u64, config: u32) {
        described(function).and(Status::INVALID_VALUE.unless(config <= 3))
    }

    fn cuKernelSetCacheConfig(kernel: u64, config: u32, _device: i32) {
        lock()?.kernels.get(kernel).and(Status::INVALID_VALUE.unless(config <= 3))
    }

    fn cuFuncSetSharedMemConfig(function: u64, config: u32) {
        described(function).and(Status::INVALID_VALUE.unless(config <= 2))
    }

    fn cuFuncLoad(function: u64) {
        described(function).map(drop)
    }

    fn cuFuncGetModule(module: Out<'_, u64>, function: u64) {
        module.set(lock()?.functions.get(function)?.module)
    }

    fn cuFuncGetName(name: Out<'_, *const c_char>, function: u64) {
        name.set(lock()?.functions.get(function)?.name.as_ptr())
    }

    fn cuFuncGetParamInfo(function: u64, index: usize, offset: Out<'_, usize>, size: Out<'_, usize>) {
        described(function)?.1.give_parameter(index, offset, size)
    }

    fn cuKernelGetParamInfo(kernel: u64, index: usize, offset: Out<'_, usize>, size: Out<'_, usize>) {
        lock()?.describe_kernel(kernel, 0)?.give_parameter(index, offset, size)
    }

    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: Out<'_, i32>, function: u64, threads: i32, shared: usize) {
        let it = described(function)?.1;
        Status::INVALID_VALUE.unless(threads > 0)?;
        blocks.set(lock_current()?.0.occupancy(&it, threads as u32, shared))
    }

    fn cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        blocks: Out<'_, i32>,
        function: u64,
        threads: i32,
        shared: usize,
        _flags: u32,
    ) {
        cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared)
    }

    fn cuOccupancyMaxPotentialBlockSize(
        grid: Out<'_, i32>,
        block: Out<'_, i32>,
        function: u64,
        shared_for: SharedBytes,
        shared: usize,
        limit: i32,
    ) {
        let (it, mut best) = (described(function)?.1, (0, 0));
        let most = if limit > 0 { it.most_threads().min(limit as u32) } else { it.most_threads() };
        for threads in (1..=most.div_ceil(32)).rev().map(|warps| (32 * warps).min(most) as i32) {
            // The program's function runs with no lock held.
            let shared = shared_for.map_or(shared, |function| function(threads));
            let blocks = lock_current()?.0.occupancy(&it, threads as u32, shared);
            if blocks * threads > best.0 * best.1 {
                best = (blocks, threads);
            }
        }
        grid.set(best.0 * cores()).and(block.set(best.1))
    }

    fn cuOccupancyMaxPotentialBlockSizeWithFlags(
        grid: Out<'_, i32>,
        block: Out<'_, i32>,
        function: u64,
        shared_for: SharedBytes,
        shared: usize,
        limit: i32,
        _flags: u32,
    ) {
        cuOccupancyMaxPotentialBlockSize(grid, block, function, shared_for, shared, limit)
    }

    fn cuOccupancyMaxPotentialClusterSize(size: Out<'_, i32>, function: u64, config: In<'_, Config<'_>>) {
        let (it, config) = (described(function)?.1, config.get()?);
        let fits = lock_current()?.0.occupancy(&it, config.threads()?, config.shared as usize) > 0;
        size.set(i32::from(fits) * it.cluster().map_or(it.most_cluster_blocks(), |it| it.into_iter().product()) as i32)
    }

    fn cuOccupancyMaxActiveClusters(count: Out<'_, i32>, function: u64, config: In<'_, Config<'_>>) {
        let (it, config) = (described(function)?.1, config.get()?);
        let cluster = config.attributes()?.cluster_of(&it)?.ok_or(Status::INVALID_CLUSTER_SIZE)?;
        let blocks = cores() * lock_current()?.0.occupancy(&it, config.threads()?, config.shared as usize);
        count.set(blocks / cluster.into_iter().product::<u32>() as i32)
    }

    fn cuOccupancyAvailableDynamicSMemPerBlock(shared: Out<'_, usize>, function: u64, blocks: i32, threads: i32) {
        let (it, (driver, _)) = (described(function)?.1, lock_current()?);
        Status::INVALID_VALUE.unless(blocks > 0 && threads > 0)?;
        let mut sizes = (0..=it.most_dynamic_shared() as usize / 128).rev().map(|units| 128 * units);
        shared.set(sizes.find(|&bytes| driver.occupancy(&it, threads as u32, bytes) >= blocks).ok_or(Status::INVALID_VALUE)?)
    }
}
