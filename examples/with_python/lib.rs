//! A library that Python calls with another framework's tensor, through DLPack. `call.py` is the caller.

use std::ffi::c_void;
use std::sync::LazyLock;

use greenroom::Param::{InOut, Scalar};
use greenroom::dlpack::Tensor;
use greenroom::{Buffer, Client, ForeignStream, Grid, Module, Program, Result};

static CLIENT: LazyLock<Result<Client>> = LazyLock::new(greenroom::client);

/// Takes a tensor of `i32` that is ready after `stream`, and gives `3 * x + 1` as a new one, or null.
///
/// # Safety
/// `tensor` is a `DLManagedTensor *` if `is_legacy`, and otherwise a `DLManagedTensorVersioned *`.
/// The caller gives it up, and nothing writes its memory. `stream` is a live stream of its device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn triple_and_add_one(
    tensor: *mut c_void,
    is_legacy: bool,
    stream: u64,
) -> *mut c_void {
    let call = || {
        let client = CLIENT.clone()?;
        // SAFETY: the caller's promise.
        let x = unsafe {
            let tensor = if is_legacy { Tensor::from_raw_legacy(tensor) } else { Tensor::from_raw(tensor) }?;
            tensor.to_buffer(&client.device(0)?, Some(ForeignStream(stream)))
        }?;
        let y = Tensor::of(&compute(&client, &x)?)?;
        if is_legacy { y.to_raw_legacy() } else { Ok(y.into_raw()) }
    };
    call().inspect_err(|error| eprintln!("error: {error:#}")).unwrap_or_default()
}

/// Waits for the deleters of the tensors that were given up. They take the GIL, which Python forbids
/// to other threads once it finalizes.
#[unsafe(no_mangle)]
pub extern "C" fn finish() {
    if let Some(Ok(client)) = LazyLock::get(&CLIENT) {
        // Its error would list the results that Python still holds.
        _ = client.clone().shutdown();
    }
}

fn compute(client: &Client, x: &Buffer) -> Result<Buffer> {
    let module = Module::from_ptx(include_str!("../with_cudarc.ptx"))?;
    let kernel = module.kernel("scale_and_add", [InOut, Scalar, Scalar, Scalar])?;
    let mut p = Program::builder("triple");
    let (array, count) = (p.input(x.shape()), x.byte_size() / 4);
    // SAFETY: the kernel updates `count` words.
    unsafe { p.launch(&kernel, Grid::cover(count, 256), (array, 3u32, 1u32, count)) };
    p.output(array);
    // It is passed as read, so the kernel works on a copy.
    let [y] = client.load(p.build()?)?.execute(x)?;
    Ok(y)
}
