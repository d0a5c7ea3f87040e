//! Moving memory between greenroom and cudarc, without a copy and without a wait on the host.
//! It needs the feature `cudarc`.

use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtrMut};
use greenroom_model::backend::{Access, ForeignStream};
use greenroom_model::{Buffer, Device, Element, Error, ForeignMemory, Result, Shape};

use crate::CudaBackend;
use crate::context::{Context, Restore};
use crate::device::CudaDevice;
use crate::driver::{self, exit};

impl CudaBackend {
    /// Uses the caller's context, primary or not, as the only device. It needs the feature `cudarc`.
    pub fn from_context(context: Arc<CudaContext>) -> Result<Self> {
        Self::from_contexts([context])
    }

    /// Uses each of the caller's contexts as a device. It needs the feature `cudarc`.
    pub fn from_contexts(contexts: impl IntoIterator<Item = Arc<CudaContext>>) -> Result<Self> {
        let version = driver::load()?;
        let device = |owner: Arc<CudaContext>| {
            // SAFETY: the device keeps the owner beside the context.
            let context = unsafe { Context::new(owner.cu_ctx().cast()) };
            CudaDevice::new(owner.ordinal(), Some((context, Box::new(Theirs(Some(owner))))), version)
        };
        Self::with_devices(version, contexts.into_iter().map(device))
    }
}

/// One of cudarc's objects, which the caller has given us.
struct Theirs<T>(Option<T>);

impl<T> Drop for Theirs<T> {
    fn drop(&mut self) {
        // cudarc makes an object's context current as it drops it.
        let _restore = Restore::new();
        let object = self.0.take();
        if exit::has_begun() {
            std::mem::forget(object);
        }
    }
}

/// The handle by which greenroom knows a cudarc stream.
pub fn foreign_stream(stream: &CudaStream) -> ForeignStream {
    ForeignStream(stream.cu_stream() as u64)
}

/// Makes `slice` a buffer with dimensions `dims`, ready after the work that cudarc has queued on it.
///
/// The buffer may be donated like any other. The slice is dropped after greenroom's last use.
///
/// # Safety
/// The slice belongs to the context that `device` runs in. Work on it that cudarc does not track is
/// on the slice's own stream.
#[track_caller]
pub unsafe fn adopt<T: Element>(
    device: &Device,
    mut slice: CudaSlice<T>,
    dims: impl AsRef<[usize]>,
) -> Result<Buffer> {
    let (at, stream) = (Location::caller(), slice.stream().clone());
    check_device(device, &stream).map_err(|error| error.at(at))?;
    let shape = Shape::of::<T>(dims)?;
    if shape.element_count() != slice.len() {
        return Err(Error::invalid(format!("a slice of {} elements cannot be {shape}", slice.len())).at(at));
    }
    let _restore = Restore::new()?;
    // This makes the slice's stream wait for its uses on other streams.
    let address = slice.device_ptr_mut(&stream).0;
    let memory = ForeignMemory::new(address, shape).after_stream(foreign_stream(&stream));
    // SAFETY: the view owns the slice, so nothing else can use or free the memory.
    unsafe { device.view(memory.owned_by(Theirs(Some(slice)))) }
}

/// Lets `body` queue work on `stream` that reads `buffer`.
///
/// That work follows the buffer's last write. Later writes, and reuse of the memory, follow it.
///
/// # Safety
/// `stream` belongs to the context that the buffer's device runs in. `body` queues all its uses of
/// the view there, and none writes.
#[track_caller]
pub unsafe fn lend<T: Element, R>(
    buffer: &Buffer,
    stream: &Arc<CudaStream>,
    body: impl FnOnce(&CudaView<'_, T>) -> R,
) -> Result<R> {
    // SAFETY: the caller's promise.
    unsafe { lend_for(Access::Read, buffer, stream, |slice| body(&slice.as_view())) }
}

/// As [`lend`], for work that may also write. It follows every use of the buffer so far.
///
/// # Safety
/// `stream` belongs to the context that the buffer's device runs in, and `body` queues all its uses
/// of the view there.
#[track_caller]
pub unsafe fn lend_mut<T: Element, R>(
    buffer: &Buffer,
    stream: &Arc<CudaStream>,
    body: impl FnOnce(&mut CudaViewMut<'_, T>) -> R,
) -> Result<R> {
    // SAFETY: the caller's promise.
    unsafe { lend_for(Access::ReadWrite, buffer, stream, |slice| body(&mut slice.as_view_mut())) }
}

#[track_caller]
unsafe fn lend_for<T: Element, R>(
    access: Access,
    buffer: &Buffer,
    stream: &Arc<CudaStream>,
    body: impl FnOnce(&mut CudaSlice<T>) -> R,
) -> Result<R> {
    let (at, shape) = (Location::caller(), buffer.shape());
    check_device(buffer.device(), stream).map_err(|error| error.at(at))?;
    if buffer.is_on_host() || shape.element_type() != T::TYPE {
        return Err(Error::invalid(format!("{buffer:?} is not device memory of {}", T::TYPE)).at(at));
    }
    let (raw, foreign) = (buffer.external_reference()?, foreign_stream(stream));
    // SAFETY: the stream is live, and the reference keeps the memory until the stream's work has
    // become one of its uses. The slice is leaked, so cudarc does not free it.
    unsafe {
        raw.lend_to_stream(foreign, access)?;
        let mut slice = stream.upgrade_device_ptr(raw.address()?, shape.element_count());
        let outcome = catch_unwind(AssertUnwindSafe(|| body(&mut slice)));
        slice.leak();
        let returned = raw.return_from_stream(foreign);
        let value = outcome.unwrap_or_else(|panic| resume_unwind(panic));
        returned.map(|()| value)
    }
}

fn check_device(device: &Device, stream: &CudaStream) -> Result<()> {
    let (client, ours, theirs) = (device.client(), device.description().ordinal, stream.context().ordinal());
    match client.platform_name() {
        "cuda" if ours == theirs => Ok(()),
        platform => Err(Error::invalid(format!(
            "the stream is on CUDA device {theirs}, not on {platform} device {ours}"
        ))),
    }
}
