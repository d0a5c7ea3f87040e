//! error\[uninitialised\]: only half of an array is filled with random numbers before all of it is summed.

use cudarc::cublas::{Asum, AsumConfig, CudaBlas};
use cudarc::curand::CudaRng;

use crate::{N, Outcome, Setup};

pub fn run(bug: bool) -> Outcome {
    let Setup { stream, .. } = Setup::new()?;
    let (blas, random) = (CudaBlas::new(stream.clone())?, CudaRng::new(1, stream.clone())?);
    // SAFETY: floats have no invalid values.
    let (mut x, mut sum) = (unsafe { stream.alloc::<f32>(N) }?, 0.0); // FOUND
    random.fill_with_uniform(&mut x.slice_mut(..if bug { N / 2 } else { N }))?;
    // SAFETY: the array has that many elements.
    unsafe { blas.asum(AsumConfig { n: N as i32, incx: 1 }, &x, &mut sum) }?; // FOUND
    assert!(bug || (sum / N as f32 - 0.5).abs() < 0.1);
    Ok(())
}
