//! Another library's allocator, played with a backend's own calls.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use greenroom::backend::{Backend, BackendDevice, Heap};
use greenroom::{Allocator, ClientOptions, DeviceDescription, Error, ErrorKind, Result};

pub(crate) struct OtherAllocator {
    backend: Box<dyn Fn() -> Arc<dyn Backend> + Send + Sync>,
    heap: Heap,
    pub live_bytes: AtomicUsize,
    pub limit: AtomicUsize,
}

impl OtherAllocator {
    /// Gives the client one for device memory and one for pinned memory.
    pub fn install(
        options: &mut ClientOptions,
        backend: impl Fn() -> Arc<dyn Backend> + Clone + Send + Sync + 'static,
    ) -> [Arc<Self>; 2] {
        let new = |heap| Self {
            backend: Box::new(backend.clone()),
            heap,
            live_bytes: 0.into(),
            limit: usize::MAX.into(),
        };
        let both = [Heap::Device, Heap::PinnedHost].map(new).map(Arc::new);
        (options.device_allocator, options.pinned_allocator) =
            (Some(both[0].clone() as _), Some(both[1].clone() as _));
        both
    }

    fn device(&self, wanted: &DeviceDescription) -> Arc<dyn BackendDevice> {
        let mut devices = (self.backend)().devices().into_iter();
        devices.find(|it| it.description().ordinal == wanted.ordinal).expect("it is the client's backend")
    }
}

// SAFETY: each allocation is a whole one of the backend's.
unsafe impl Allocator for OtherAllocator {
    fn allocate(&self, device: &DeviceDescription, bytes: usize) -> Result<u64> {
        if self.live_bytes.load(SeqCst) + bytes > self.limit.load(SeqCst) {
            return Err(Error::new(ErrorKind::ResourceExhausted, "the shared pool is full"));
        }
        self.device(device)
            .allocate(self.heap, bytes)
            .inspect(|_| _ = self.live_bytes.fetch_add(bytes, SeqCst))
    }

    unsafe fn free(&self, device: &DeviceDescription, address: u64, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.device(device).free(self.heap, address) };
        self.live_bytes.fetch_sub(bytes, SeqCst);
    }
}

impl fmt::Debug for OtherAllocator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OtherAllocator({:?})", self.heap)
    }
}
