//! Just enough of the CUDA driver to run a kernel on three buffers.

use cudarc::driver::{DriverError, result, sys};
use std::ffi::CString;

pub struct Gpu {
    pub name: String,
    context: sys::CUcontext,
}

// SAFETY: a context may be current on several threads.
unsafe impl Sync for Gpu {}

pub enum Buffer<'a> {
    Holding(&'a [u8]),
    Unset(usize),
}

impl Gpu {
    pub fn open() -> Result<Self, Box<dyn std::error::Error>> {
        // SAFETY: this only looks for the driver's library.
        if !unsafe { sys::is_culib_present() } {
            return Err("this needs an NVIDIA driver and a GPU of compute capability 9.0".into());
        }
        result::init()?;
        let device = result::device::get(0)?;
        // SAFETY: the device came from the driver.
        let context = unsafe { result::primary_ctx::retain(device) }?;
        Ok(Self { name: result::device::get_name(device)?, context })
    }

    pub fn load(&self, ptx: &str) -> Result<sys::CUmodule, DriverError> {
        let text = CString::new(ptx).expect("PTX holds no NUL");
        // SAFETY: the context is retained for good, and the text ends in NUL.
        unsafe {
            result::ctx::set_current(self.context)?;
            result::module::load_data(text.as_ptr().cast())
        }
    }

    /// Launches cooperatively, and gives the last two buffers.
    ///
    /// # Safety
    /// `module` came from [`Gpu::load`] on this thread, and `kernel` takes three pointers.
    pub unsafe fn run(
        module: sys::CUmodule,
        kernel: &str,
        (blocks, threads, shared): (u32, u32, u32),
        buffers: [Buffer<'_>; 3],
    ) -> Result<[Vec<u8>; 2], DriverError> {
        let name = CString::new(kernel).expect("a name holds no NUL");
        let mut contents = buffers.each_ref().map(|it| match *it {
            Buffer::Holding(bytes) => bytes.to_vec(),
            Buffer::Unset(len) => vec![0; len],
        });
        // SAFETY: each copy stays within its allocation, and the caller vouches for the parameters.
        unsafe {
            let mut pointers = [0; 3];
            for ((pointer, bytes), buffer) in pointers.iter_mut().zip(&contents).zip(&buffers) {
                *pointer = result::malloc_sync(bytes.len().max(1))?;
                if let Buffer::Holding(_) = buffer {
                    result::memcpy_htod_sync(*pointer, bytes)?;
                }
            }
            let function = result::module::get_function(module, name)?;
            let mut params = pointers.each_mut().map(|pointer| std::ptr::from_mut(pointer).cast());
            result::launch_cooperative_kernel(
                function,
                (blocks, 1, 1),
                (threads, 1, 1),
                shared,
                result::stream::null(),
                &mut params,
            )?;
            result::ctx::synchronize()?;
            for ((pointer, bytes), buffer) in pointers.into_iter().zip(&mut contents).zip(&buffers) {
                if let Buffer::Holding(_) = buffer {
                    result::memcpy_dtoh_sync(bytes, pointer)?;
                }
                result::free_sync(pointer)?;
            }
        }
        let [_, second, third] = contents;
        Ok([second, third])
    }
}
