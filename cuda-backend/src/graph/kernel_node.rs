//! Kernel nodes: the program's launches, and our own kernels for copies, fills and conditions.
//!
//! Copies and fills are kernels because the driver's nodes for them start more slowly, and cannot
//! be moved to memory of another kind.

use std::ptr;
use std::sync::Arc;

use greenroom_model::Result;
use greenroom_model::backend::{Action, Command};

use crate::command::regions;
use crate::driver::sys::{
    CUDA_KERNEL_NODE_PARAMS, CUgraph, CUgraphConditionalHandle, CUgraphExec, CUgraphNode, CUgraphNode_st,
};
use crate::driver::{Shared, Status, call, query};
use crate::kernel::{Kernel, attributes};
use crate::parameters::Parameters;

const THREADS: u32 = 256;
const BYTES_PER_THREAD: usize = 16;
/// Past this, threads take several pieces each.
const MOST_BLOCKS: usize = 1 << 16;

/// What a kernel that steers a conditional node needs beyond the node's command.
#[derive(Clone, Copy, Default)]
pub(super) struct Steering {
    pub handle: CUgraphConditionalHandle,
    /// The arm that an `if` node runs. A `switch` node has them all.
    pub arm: Option<u32>,
}

pub(super) struct KernelNode {
    node: Shared<CUgraphNode_st>,
    kernel: Arc<Kernel>,
    steering: Steering,
    /// A node cannot have an empty grid, so one that should is disabled.
    is_enabled: bool,
}

impl KernelNode {
    /// # Safety
    /// `graph` is live and holds the nodes of `after`, and the context is current.
    pub unsafe fn add(
        graph: CUgraph,
        after: &[CUgraphNode],
        (kernel, steering): (Arc<Kernel>, Steering),
        command: &Command,
        scratch: &mut Parameters,
    ) -> Result<Self> {
        let launch = if let Action::Launch(launch) = &command.action { Some(launch) } else { None };
        let node = with_parameters(&kernel, steering, command, scratch, |mut parameters| {
            if is_empty(command) {
                [parameters.gridDimX, parameters.gridDimY, parameters.gridDimZ] =
                    launch.and_then(|it| it.cluster).unwrap_or_else(|| kernel.smallest_grid());
            }
            // SAFETY: the caller's promise, and the parameters are the kernel's.
            unsafe { query!(cuGraphAddKernelNode_v2(_, graph, after.as_ptr(), after.len(), &parameters)) }
        })?;
        for attribute in launch.into_iter().flat_map(attributes) {
            // SAFETY: the node is live, and the value is of the attribute's type.
            unsafe { call!(cuGraphKernelNodeSetAttribute(node, attribute.id, &attribute.value)) }?;
        }
        Ok(Self { node: Shared(node), kernel, steering, is_enabled: true })
    }

    pub fn raw(&self) -> CUgraphNode {
        self.node.0
    }

    /// Gives the node `command` in later launches.
    ///
    /// # Safety
    /// `exec` is live and was instantiated from this node's graph, and the context is current.
    pub unsafe fn update(
        &mut self,
        exec: CUgraphExec,
        command: &Command,
        scratch: &mut Parameters,
    ) -> Result<()> {
        let (node, runs) = (self.raw(), !is_empty(command));
        if runs != self.is_enabled {
            // SAFETY: the caller's promise.
            unsafe { call!(cuGraphNodeSetEnabled(exec, node, runs.into())) }?;
            self.is_enabled = runs;
        }
        if runs {
            with_parameters(&self.kernel, self.steering, command, scratch, |parameters| {
                // SAFETY: the caller's promise, and the parameters are the kernel's.
                unsafe { call!(cuGraphExecKernelNodeSetParams_v2(exec, node, &parameters)) }
            })?;
        }
        Ok(())
    }
}

pub(super) fn is_empty(command: &Command) -> bool {
    matches!(&command.action, Action::Launch(launch) if launch.grid.contains(&0))
}

/// Calls `body` with the node parameters that make `kernel` carry out `command`.
fn with_parameters<T>(
    kernel: &Kernel,
    steering: Steering,
    command: &Command,
    scratch: &mut Parameters,
    body: impl FnOnce(CUDA_KERNEL_NODE_PARAMS) -> Result<T, Status>,
) -> Result<T> {
    let mut words;
    let (grid, block, shared_bytes, pointers) = if let Action::Launch(launch) = &command.action {
        (launch.grid, launch.block, launch.shared_bytes, scratch.of_launch(launch)?)
    } else {
        let bytes;
        (words, bytes) = builtin_arguments(command, steering)?;
        let threads = bytes.div_ceil(BYTES_PER_THREAD).max(1);
        let blocks = threads.div_ceil(THREADS as usize).min(MOST_BLOCKS);
        ([blocks as u32, 1, 1], [threads.min(THREADS as usize) as u32, 1, 1], 0, scratch.of_words(&mut words))
    };
    Ok(body(CUDA_KERNEL_NODE_PARAMS {
        func: kernel.raw(),
        gridDimX: grid[0],
        gridDimY: grid[1],
        gridDimZ: grid[2],
        blockDimX: block[0],
        blockDimY: block[1],
        blockDimZ: block[2],
        sharedMemBytes: shared_bytes,
        kernelParams: pointers,
        extra: ptr::null_mut(),
        kern: ptr::null_mut(),
        ctx: ptr::null_mut(),
    })?)
}

/// The arguments of one of our own kernels, and the bytes that its threads share out.
fn builtin_arguments(command: &Command, steering: Steering) -> Result<([u64; 4], usize)> {
    if let Action::Copy = command.action {
        let [from, to] = regions(command)?;
        return Ok(([from.address, to.address, to.len as u64, 0], to.len));
    }
    let [region] = regions(command)?;
    Ok(match &command.action {
        &Action::Fill { pattern, width } => {
            let word = match width {
                1 => (pattern & 0xff) * 0x0101_0101,
                2 => (pattern & 0xffff) * 0x0001_0001,
                _ => pattern,
            };
            ([region.address, region.len as u64, word.into(), 0], region.len)
        }
        Action::Branch { arms } => {
            let last = arms.len().saturating_sub(1) as u64;
            ([steering.handle, region.address, last, steering.arm.unwrap_or(u32::MAX).into()], 0)
        }
        _ => ([steering.handle, region.address, 0, 0], 0),
    })
}
