//! The gallery's programs in Rust, on cudarc: `check_gallery NAME [bug]`.

mod blas;
mod overrun;
mod random;
mod streams;

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaFunction, CudaStream, LaunchConfig};

const N: usize = 256;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

struct Setup {
    context: Arc<CudaContext>,
    stream: Arc<CudaStream>,
    fill: CudaFunction,
}

impl Setup {
    const GRID: LaunchConfig =
        LaunchConfig { grid_dim: (1, 1, 1), block_dim: (N as u32, 1, 1), shared_mem_bytes: 0 };

    fn new() -> Outcome<Self> {
        let context = CudaContext::new(0)?;
        // SAFETY: each program orders its streams itself, or has the bug of not doing so.
        unsafe { context.disable_event_tracking() };
        let module = context.load_module(include_str!("fill.ptx").into())?;
        Ok(Self { stream: context.new_stream()?, fill: module.load_function("fill")?, context })
    }
}

fn main() -> Outcome {
    let (name, bug) = (std::env::args().nth(1).unwrap_or_default(), std::env::args().len() > 2);
    match name.as_str() {
        "blas" => blas::run(bug),
        "overrun" => overrun::run(bug),
        "random" => random::run(bug),
        "streams" => streams::run(bug),
        _ => Err(format!("no program is named {name:?}").into()),
    }
}
