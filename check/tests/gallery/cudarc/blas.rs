//! error\[race\]: cuBLAS works on a stream of its own, and does not wait for its input.

use cudarc::cublas::{Asum, AsumConfig, CudaBlas};
use cudarc::driver::PushKernelArg;

use crate::{N, Outcome, Setup};

pub fn run(bug: bool) -> Outcome {
    let Setup { context, stream, fill } = Setup::new()?;
    let blas = CudaBlas::new(if bug { context.new_stream()? } else { stream.clone() })?;
    let (mut x, count, mut sum) = (stream.alloc_zeros::<f32>(N)?, N as i32, 0.0);
    stream.synchronize()?;
    // SAFETY: the kernel writes `count` elements.
    unsafe { stream.launch_builder(&fill).arg(&mut x).arg(&count).launch(Setup::GRID) }?; // FOUND
    // SAFETY: the array has that many elements.
    unsafe { blas.asum(AsumConfig { n: count, incx: 1 }, &x, &mut sum) }?; // FOUND
    assert!(bug || sum == (N * (N - 1) / 2) as f32);
    Ok(())
}
