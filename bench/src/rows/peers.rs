//! The same small calls through other libraries.

use std::cell::{OnceCell, RefCell};

use anyhow::Result;
use greenroom_cuda::cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use greenroom_cuda::cudarc::nvrtc::Ptx;

use super::launches::{CHAIN, THREADS, check_count, fastest_chain, our_chain, our_in_place};
use super::{Gpu, KERNELS, transfers};
use crate::measure::{Measurement, Round, alone, compare, time_of};
use crate::peer::Peer;

const CALLS_JAX: &str = include_str!("../../peers/calls_jax.py");

const CALLS: usize = 2000;
const CHAIN_CALLS: usize = 200;

#[derive(Clone, Copy)]
pub enum Library {
    Jax,
    Torch,
}

/// Each library's process, which takes seconds to start and so serves all its rows.
#[derive(Default)]
pub struct Peers([OnceCell<Result<RefCell<Peer>>>; 2]);

fn against(
    gpu: &Gpu,
    library: Library,
    request: &str,
    units: usize,
    ours: impl Round,
) -> Result<Measurement> {
    let script = match library {
        Library::Jax => CALLS_JAX,
        Library::Torch => include_str!("../../peers/calls_torch.py"),
    };
    Ok(match gpu.peers.0[library as usize].get_or_init(|| Peer::start(script, &[""; 0]).map(RefCell::new)) {
        Ok(peer) => {
            let measurement = compare(units, ours, || peer.borrow_mut().round_of(request))?;
            measurement.noting(format!("against {}", peer.borrow().name))
        }
        Err(error) => alone(units, ours)?.noting(format!("the peer for CUDA is needed: {error}")),
    })
}

/// The same jitted function on greenroom's PJRT plugin, which Python must be able to import, and on JAX's.
pub fn plugin(gpu: &Gpu, function: &str) -> Result<Measurement> {
    let (request, mut ours) = (format!("{function} {CALLS}"), Peer::start(CALLS_JAX, &["greenroom"])?);
    against(gpu, Library::Jax, &request, CALLS, || ours.round_of(&request))
}

pub fn execute(gpu: &Gpu, library: Library) -> Result<Measurement> {
    against(gpu, library, &format!("execute {CALLS}"), CALLS, our_in_place(gpu, CALLS, false)?)
}

pub fn execute_wait(gpu: &Gpu, library: Library) -> Result<Measurement> {
    against(gpu, library, &format!("execute_wait {CALLS}"), CALLS, our_in_place(gpu, CALLS, true)?)
}

pub fn graph_100(gpu: &Gpu, library: Library) -> Result<Measurement> {
    against(
        gpu,
        library,
        &format!("graph_100 {CHAIN_CALLS}"),
        CHAIN_CALLS,
        our_chain(gpu, fastest_chain(gpu)?, CHAIN, CHAIN_CALLS)?,
    )
}

pub fn upload(gpu: &Gpu, library: Library) -> Result<Measurement> {
    against(gpu, library, &format!("upload {}", transfers::COUNT), 1, transfers::our_upload(gpu))
}

/// cudarc's safe layer on a stream of its own, with the tracking that makes it safe left on.
pub fn execute_cudarc(gpu: &Gpu) -> Result<Measurement> {
    let context = CudaContext::new(0)?;
    let (stream, increment) =
        (context.new_stream()?, context.load_module(Ptx::from_src(KERNELS))?.load_function("increment")?);
    let grid = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (THREADS as u32, 1, 1), shared_mem_bytes: 0 };
    let baseline = || {
        let mut x = stream.alloc_zeros::<u32>(THREADS)?;
        stream.synchronize()?;
        let time = time_of(|| {
            for _ in 0..CALLS {
                // SAFETY: the buffer has an element for each thread.
                unsafe { stream.launch_builder(&increment).arg(&mut x).launch(grid) }?;
            }
            Ok(stream.synchronize()?)
        })?;
        check_count(&stream.clone_dtoh(&x)?, CALLS).map(|()| time)
    };
    compare(CALLS, our_in_place(gpu, CALLS, false)?, baseline)
}
