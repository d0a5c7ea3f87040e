//! error\[race\]: with cudarc's tracking of events off, nothing makes one stream wait for another.

use cudarc::driver::PushKernelArg;

use crate::{N, Outcome, Setup};

pub fn run(bug: bool) -> Outcome {
    let Setup { context, stream, fill } = Setup::new()?;
    let (other, mut x, count) = (context.new_stream()?, stream.alloc_zeros::<f32>(N)?, N as i32);
    stream.synchronize()?;
    // SAFETY: the kernel writes `count` elements.
    unsafe { stream.launch_builder(&fill).arg(&mut x).arg(&count).launch(Setup::GRID) }?; // FOUND
    if !bug {
        other.join(&stream)?;
    }
    other.clone_dtoh(&x)?; // FOUND
    Ok(())
}
