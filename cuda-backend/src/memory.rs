//! Device memory from a pool of our own, and pinned host memory.

use std::ffi::c_void;

use greenroom_model::{Error, Result};

use crate::description::attribute;
use crate::driver::sys::{self, CUdevice, CUmemoryPool, CUstream};
use crate::driver::{Owned, Status, call, query};
use crate::queue::create_stream;

pub(crate) struct Memory {
    /// Absent on devices without pools, such as some virtual GPUs.
    pool: Option<Owned<CUmemoryPool>>,
    /// Carries nothing but allocations and frees, so synchronizing it waits for no work.
    stream: Owned<CUstream>,
}

impl Memory {
    pub fn new(device: CUdevice) -> Result<Self> {
        let has_pools =
            attribute(device, sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)?;
        Ok(Self {
            pool: (has_pools != 0).then(|| create_pool(device)).transpose()?,
            stream: create_stream(0)?,
        })
    }

    pub fn allocate(&self, bytes: usize) -> Result<u64> {
        let stream = self.stream.raw();
        // SAFETY: the pool and the stream are live.
        let address = unsafe {
            match &self.pool {
                Some(pool) => query!(cuMemAllocFromPoolAsync(_, bytes, pool.raw(), stream))
                    .and_then(|address| call!(cuStreamSynchronize(stream)).map(|()| address)),
                None => query!(cuMemAlloc_v2(_, bytes)),
            }
        };
        address.map_err(shortage)
    }

    /// # Safety
    /// `address` came from `allocate`, and all its uses have ended.
    pub unsafe fn free(&self, address: u64) -> Result<(), Status> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.pool {
                Some(_) => call!(cuMemFreeAsync(address, self.stream.raw())),
                None => call!(cuMemFree_v2(address)),
            }
        }
    }

    /// Lets another device read and write the pool's memory, present and future. Memory from no pool
    /// is open to every device that has enabled peer access, as NCCL does.
    pub fn open_to(&self, peer: CUdevice) -> Result<(), Status> {
        let Some(pool) = &self.pool else { return Ok(()) };
        let location =
            sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: peer };
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        // SAFETY: the pool is live, and the list has one item.
        unsafe { call!(cuMemPoolSetAccess(pool.raw(), &sys::CUmemAccessDesc { location, flags }, 1)) }
    }

    /// Allocates cached host memory that every device can reach.
    pub fn pin(bytes: usize) -> Result<u64> {
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the call has no requirements.
        Ok(unsafe { query!(cuMemHostAlloc(_, bytes, flags)) }.map_err(shortage)? as u64)
    }

    /// # Safety
    /// `address` came from `pin`, and all its uses have ended.
    pub unsafe fn unpin(address: u64) -> Result<(), Status> {
        // SAFETY: the caller's promise.
        unsafe { call!(cuMemFreeHost(address as *mut c_void)) }
    }

    pub fn trim(&self) -> Result<(), Status> {
        let Some(pool) = &self.pool else { return Ok(()) };
        // SAFETY: both are live. The pool gives up only memory whose free the host has seen end.
        unsafe {
            call!(cuStreamSynchronize(self.stream.raw()))?;
            call!(cuMemPoolTrimTo(pool.raw(), 0))
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let _ = self.trim();
    }
}

/// A size that is absurd, and not just too large, is an invalid value to the driver.
fn shortage(mut status: Status) -> Error {
    if status.code == sys::CUDA_ERROR_INVALID_VALUE {
        status.code = sys::CUDA_ERROR_OUT_OF_MEMORY;
    }
    status.into()
}

fn create_pool(device: CUdevice) -> Result<Owned<CUmemoryPool>, Status> {
    let properties = sys::CUmemPoolProps {
        allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        handleTypes: 0,
        location: sys::CUmemLocation {
            type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
            id: device,
        },
        win32SecurityAttributes: std::ptr::null_mut(),
        reserved: [0; _],
    };
    // By default a pool gives its free memory back at every synchronization.
    let (threshold, mut never) = (sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
    // SAFETY: the pool is new, and this attribute is a `u64`.
    unsafe {
        let pool = Owned::new(query!(cuMemPoolCreate(_, &properties))?);
        call!(cuMemPoolSetAttribute(pool.raw(), threshold, (&raw mut never).cast()))?;
        Ok(pool)
    }
}
