//! error\[out-of-bounds\]: a kernel is given a count that is larger than its array.

use cudarc::driver::PushKernelArg;

use crate::{N, Outcome, Setup};

pub fn run(bug: bool) -> Outcome {
    let Setup { stream, fill, .. } = Setup::new()?;
    let mut x = stream.alloc_zeros::<f32>(N - 1)?; // FOUND
    let count = (N - usize::from(!bug)) as i32;
    // SAFETY: the kernel writes `count` elements.
    unsafe { stream.launch_builder(&fill).arg(&mut x).arg(&count).launch(Setup::GRID) }?; // FOUND
    stream.synchronize()?;
    Ok(())
}
