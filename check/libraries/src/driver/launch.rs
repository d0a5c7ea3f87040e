//! Kernel launches.

use std::sync::Arc;

use greenroom_model::backend::Launch;
use greenroom_ptx::Kernel;

use super::attributes::{MOST_BLOCK, MOST_GRID, MOST_THREADS, cores};
use super::function::Described;
use super::{AttributeValue, Current, Driver, Work, lock};
use crate::pointer::In;
use crate::stack::Call;
use crate::status::{Result, Status};

pub(super) const COOPERATIVE: u32 = 2;
pub(super) const CLUSTER: u32 = 4;

/// A launch as a program gives it: the start of `CUDA_KERNEL_NODE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub function: u64,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u32,
    pub arguments: In<'a, In<'a, u8>>,
    pub extra: In<'a, u64>,
}

/// `CUlaunchConfig`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Config<'a> {
    grid: [u32; 3],
    block: [u32; 3],
    pub(super) shared: u32,
    stream: u64,
    attributes: In<'a, Attribute>,
    attribute_count: u32,
}

/// `CUlaunchAttribute`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Attribute {
    id: u32,
    padding: u32,
    value: AttributeValue,
}

/// What the attributes of a launch say. Most are only hints.
#[derive(Clone, Copy, Default)]
pub(crate) struct Attributes {
    is_cooperative: bool,
    cluster: Option<[u32; 3]>,
}

impl Config<'_> {
    pub(super) fn attributes(&self) -> Result<Attributes> {
        let all = self.attributes.to_vec(self.attribute_count as usize)?;
        all.iter().try_fold(Attributes::default(), |attributes, it| attributes.with(it.id, &it.value))
    }

    pub(super) fn threads(&self) -> Result<u32> {
        Status::INVALID_VALUE
            .unless(is_within_limits([1; 3], self.block))
            .map(|()| self.block.iter().product())
    }
}

impl Attributes {
    pub(super) fn of(launch: &Launch) -> Self {
        Self { is_cooperative: launch.cooperative, cluster: launch.cluster }
    }

    pub(super) fn with(self, id: u32, value: &AttributeValue) -> Result<Self> {
        let words @ [x, y, _] = bytemuck::pod_read_unaligned::<[u32; 3]>(&value[..12]);
        match id {
            COOPERATIVE => Ok(Self { is_cooperative: x != 0, ..self }),
            CLUSTER => Ok(Self { cluster: Some(words).filter(|it| *it != [0; 3]), ..self }),
            7 | 12 | 13 if x != 0 || y != 0 => Err(Status::lacking(format_args!("launch attribute {id}"))),
            // A launch that may start early may as well start late, and a preferred cluster need not be granted.
            _ => Ok(self),
        }
    }

    /// The cluster that a kernel then runs in.
    pub(super) fn cluster_of(self, it: &Described) -> Result<Option<[u32; 3]>> {
        let cluster = self.cluster.or(it.cluster());
        let blocks = cluster.into_iter().flatten().fold(1, u32::saturating_mul);
        Status::INVALID_CLUSTER_SIZE.unless(
            (1..=it.most_cluster_blocks()).contains(&blocks)
                && it.cluster().is_none_or(|own| cluster == Some(own))
                && (cluster.is_some() || !it.kernel.clusters().are_explicit),
        )?;
        Ok(cluster)
    }
}

/// A launch that has been checked.
pub(crate) struct KernelLaunch {
    pub function: u64,
    pub context: u64,
    pub device: usize,
    pub what: Arc<str>,
    pub launch: Launch,
    /// The address of each parameter's bytes, for a program that asks a node for them.
    pub arguments: Vec<u64>,
}

impl KernelLaunch {
    /// What may be pointers among the parameters.
    pub(super) fn words(&self) -> impl Iterator<Item = u64> {
        self.launch.parameters.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes))
    }

    pub fn request(&self) -> Request<'_> {
        let Launch { grid, block, shared_bytes: shared, .. } = self.launch;
        let arguments = In::from(&self.arguments[..]).cast();
        Request { function: self.function, grid, block, shared, arguments, extra: In::null() }
    }
}

impl Request<'_> {
    fn parameters(&self, kernel: &Kernel) -> Result<Vec<u8>> {
        const BUFFER: u64 = 1;
        const SIZE: u64 = 2;
        let mut bytes = vec![0; kernel.param_bytes()];
        if self.extra.is_null() {
            for (index, it) in kernel.params().iter().enumerate() {
                bytes[it.offset..][..it.size].copy_from_slice(self.arguments.at(index)?.bytes(it.size)?);
            }
            return Ok(bytes);
        }
        Status::INVALID_VALUE.unless(self.arguments.is_null())?;
        let (mut buffer, mut size) = (In::<u8>::null(), 0);
        for pair in (0..).map(|index| self.extra.skip(2 * index)) {
            match pair.get()? {
                0 => break,
                BUFFER => buffer = pair.cast().at(1)?,
                SIZE => size = pair.cast::<In<'_, usize>>().at(1)?.get()?,
                _ => return Err(Status::INVALID_VALUE),
            }
        }
        Status::LAUNCH_OUT_OF_RESOURCES.unless(size <= bytes.len())?;
        if size > 0 {
            bytes[..size].copy_from_slice(buffer.bytes(size)?);
        }
        Ok(bytes)
    }
}

pub(crate) fn is_within_limits(grid: [u32; 3], block: [u32; 3]) -> bool {
    let fits =
        |size: [u32; 3], most: [u32; 3]| size.iter().zip(most).all(|(it, most)| (1..=most).contains(it));
    fits(grid, MOST_GRID) && fits(block, MOST_BLOCK) && block.iter().product::<u32>() <= MOST_THREADS
}

impl Driver {
    pub(super) fn prepare_launch(
        &mut self,
        request: Request<'_>,
        owner: Current,
        attributes @ Attributes { is_cooperative, .. }: Attributes,
    ) -> Result<Work> {
        let function = self.function_in(request.function, owner)?;
        let (it, Request { grid, block, shared, .. }) = (self.describe(function)?, request);
        let threads = block.into_iter().fold(1, u32::saturating_mul);
        Status::INVALID_VALUE.unless(
            is_within_limits(grid, block)
                && threads <= it.most_threads()
                && it.kernel.required_threads().is_none_or(|required| required == block)
                && shared <= it.most_dynamic_shared() as u32,
        )?;
        let cluster = attributes.cluster_of(&it)?;
        let is_whole = |cluster: [u32; 3]| grid.iter().zip(cluster).all(|(size, part)| size % part == 0);
        Status::INVALID_CLUSTER_SIZE
            .unless(it.kernel.clusters().fill_grid || cluster.is_none_or(is_whole))?;
        let room = (cores() * self.occupancy(&it, threads, shared as usize)) as u32;
        Status::COOPERATIVE_LAUNCH_TOO_LARGE
            .unless(!is_cooperative || grid.into_iter().fold(1, u32::saturating_mul) <= room)?;

        let stored = self.functions.get(function)?;
        let module = self.modules.get(stored.module)?;
        let (context, device) = (module.context, module.device);
        if stored.loaded.is_none() {
            let id = self
                .machine
                .load_kernel(device, module.id, &it.kernel)
                .map_err(|error| Status::lacking(error.message()))?;
            stored.loaded = Some((id, format!("kernel {:?}", it.kernel.name()).into()));
            self.contexts.get(context)?.uses_heap |=
                matches!(it.kernel.system_call(), Some("malloc" | "free"));
        }
        let (id, what) = stored.loaded.clone().ok_or(Status::UNKNOWN)?;
        let mut launch = Launch::new(id, grid, block);
        (launch.shared_bytes, launch.cooperative, launch.parameters) =
            (shared, is_cooperative, request.parameters(&it.kernel)?);
        launch.cluster = cluster;
        let start = launch.parameters.as_ptr().expose_provenance();
        let arguments = it.kernel.params().iter().map(|it| (start + it.offset) as u64).collect();
        Ok(Work::Kernel(Arc::new(KernelLaunch { function, context, device, what, launch, arguments })))
    }
}

pub(crate) fn launch(request: Request<'_>, stream: u64, attributes: Attributes) -> Result {
    let (call, mut driver) = (Call::current(), lock()?);
    Status::NOT_PERMITTED.unless(!super::callback::is_in_host_function())?;
    let stream = driver.any_stream(stream)?;
    let owner = driver.streams.get(stream).map(|it| Current { context: it.context, device: it.device })?;
    let work = driver.prepare_launch(request, owner, attributes);
    // A capture does not outlive a launch that is refused.
    let work = work.inspect_err(|_| _ = driver.refuse_if_capturing(stream))?;
    Status::INVALID_HANDLE.unless(matches!(&work, Work::Kernel(it) if it.context == owner.context))?;
    driver.submit(stream, work, &call).map(drop)
}

calls! {
    fn cuLaunchKernel(
        function: u64,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        shared: u32,
        stream: u64,
        arguments: In<'_, u64>,
        extra: In<'_, u64>,
    ) {
        let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
        launch(Request { function, grid, block, shared, arguments: arguments.cast(), extra }, stream, Attributes::default())
    }

    fn cuLaunchCooperativeKernel(
        function: u64,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        shared: u32,
        stream: u64,
        arguments: In<'_, u64>,
    ) {
        let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
        let request = Request { function, grid, block, shared, arguments: arguments.cast(), extra: In::null() };
        launch(request, stream, Attributes { is_cooperative: true, cluster: None })
    }

    fn cuLaunchKernelEx(config: In<'_, Config<'_>>, function: u64, arguments: In<'_, u64>, extra: In<'_, u64>) {
        let config @ Config { grid, block, shared, stream, .. } = config.get()?;
        let request = Request { function, grid, block, shared, arguments: arguments.cast(), extra };
        launch(request, stream, config.attributes()?)
    }
}
