//! Allocations, pools, and what is known of a pointer.

use super::copy::{Extent, Pitched};
use super::device::bind;
use crate::driver::{self, Location};
use crate::pointer::{In, Out, result_of};
use crate::status::{Result, Status};

/// `cudaPointerAttributes`, without the reserved words that CUDA 13 adds.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct PointerAttributes {
    kind: u32,
    device: i32,
    on_device: u64,
    on_host: u64,
}

/// The runtime gives null for no bytes, where the driver fails.
fn allocate(out: Out<'_, u64>, size: usize, allocate: impl FnOnce(Out<'_, u64>) -> Result) -> Result {
    bind()?;
    out.set(0)?;
    if size == 0 { Ok(()) } else { allocate(out) }
}

fn free(address: u64, free: impl FnOnce(u64) -> Result) -> Result {
    bind()?;
    if address == 0 { Ok(()) } else { free(address) }
}

forwards! {
    bind;
    cudaMemGetInfo = cuMemGetInfo_v2(free: Out<'_, usize>, total: Out<'_, usize>);
    cudaHostRegister = cuMemHostRegister_v2(address: u64, size: usize, flags: u32);
    cudaHostUnregister = cuMemHostUnregister(address: u64);
    cudaHostGetDevicePointer = cuMemHostGetDevicePointer_v2(out: Out<'_, u64>, address: u64, flags: u32);
    cudaHostGetFlags = cuMemHostGetFlags(flags: Out<'_, u32>, address: u64);
    cudaMemPrefetchAsync = cuMemPrefetchAsync_v2(address: u64, size: usize, to: Location, flags: u32, stream: u64);
    cudaMemPrefetchAsync_v2 = cuMemPrefetchAsync_v2(address: u64, size: usize, to: Location, flags: u32, stream: u64);
    cudaMemPrefetchAsync_12 = cuMemPrefetchAsync(address: u64, size: usize, device: i32, stream: u64);
    cudaMemAdvise = cuMemAdvise_v2(address: u64, size: usize, advice: u32, location: Location);
    cudaMemAdvise_v2 = cuMemAdvise_v2(address: u64, size: usize, advice: u32, location: Location);
    cudaMemAdvise_12 = cuMemAdvise(address: u64, size: usize, advice: u32, device: i32);
    cudaMemRangeGetAttribute =
        cuMemRangeGetAttribute(out: Out<'_, i32>, room: usize, attribute: u32, address: u64, size: usize);
    cudaDeviceGetDefaultMemPool = cuDeviceGetDefaultMemPool(pool: Out<'_, u64>, device: i32);
    cudaDeviceGetMemPool = cuDeviceGetMemPool(pool: Out<'_, u64>, device: i32);
    cudaDeviceSetMemPool = cuDeviceSetMemPool(device: i32, pool: u64);
    cudaMemPoolCreate = cuMemPoolCreate(pool: Out<'_, u64>, properties: In<'_, driver::PoolProperties>);
    cudaMemPoolDestroy = cuMemPoolDestroy(pool: u64);
    cudaMemPoolTrimTo = cuMemPoolTrimTo(pool: u64, keep: usize);
    cudaMemPoolSetAttribute = cuMemPoolSetAttribute(pool: u64, attribute: u32, value: In<'_, u64>);
    cudaMemPoolGetAttribute = cuMemPoolGetAttribute(pool: u64, attribute: u32, value: Out<'_, u64>);
    cudaMemPoolSetAccess = cuMemPoolSetAccess(pool: u64, list: In<'_, driver::Access>, count: usize);
    cudaMemPoolGetAccess = cuMemPoolGetAccess(flags: Out<'_, u32>, pool: u64, location: In<'_, Location>);
}

exports! {
    Result => u32, super::finish;

    fn cudaMalloc(out: Out<'_, u64>, size: usize) {
        allocate(out, size, |out| driver::cuMemAlloc_v2(out, size))
    }

    fn cudaMallocManaged(out: Out<'_, u64>, size: usize, flags: u32) {
        allocate(out, size, |out| driver::cuMemAllocManaged(out, size, flags))
    }

    fn cudaMallocHost(out: Out<'_, u64>, size: usize) {
        cudaHostAlloc(out, size, 0)
    }

    fn cudaHostAlloc(out: Out<'_, u64>, size: usize, flags: u32) {
        allocate(out, size, |out| driver::cuMemHostAlloc(out, size, flags))
    }

    fn cudaMallocAsync(out: Out<'_, u64>, size: usize, stream: u64) {
        allocate(out, size, |out| driver::cuMemAllocAsync(out, size, stream))
    }

    fn cudaMallocFromPoolAsync(out: Out<'_, u64>, size: usize, pool: u64, stream: u64) {
        allocate(out, size, |out| driver::cuMemAllocFromPoolAsync(out, size, pool, stream))
    }

    fn cudaMallocPitch(out: Out<'_, u64>, pitch: Out<'_, usize>, width: usize, height: usize) {
        pitch.set(0)?;
        allocate(out, width.min(height), |out| driver::cuMemAllocPitch_v2(out, pitch, width, height, 4))
    }

    fn cudaMalloc3D(out: Out<'_, Pitched>, extent: Extent) {
        Status::INVALID_VALUE.unless(!out.is_null())?;
        let Extent { width, height, depth } = extent;
        let rows = height.checked_mul(depth).ok_or(Status::OUT_OF_MEMORY)?;
        let mut pitch = 0;
        let address = result_of(|address| cudaMallocPitch(address, (&mut pitch).into(), width, rows))?;
        out.set(Pitched { address, pitch, width, height })
    }

    fn cudaFree(address: u64) {
        free(address, driver::cuMemFree_v2)
    }

    fn cudaFreeHost(address: u64) {
        free(address, driver::cuMemFreeHost)
    }

    fn cudaFreeAsync(address: u64, stream: u64) {
        free(address, |address| driver::cuMemFreeAsync(address, stream))
    }

    fn cudaMemRangeGetAttributes(
        outs: In<'_, u64>,
        rooms: In<'_, usize>,
        attributes: In<'_, u32>,
        count: usize,
        address: u64,
        size: usize,
    ) {
        bind()?;
        driver::cuMemRangeGetAttributes(outs.cast(), rooms, attributes, count, address, size)
    }

    fn cudaPointerGetAttributes(out: Out<'_, PointerAttributes>, address: u64) {
        const MEMORY_TYPE: u32 = 2;
        const DEVICE_POINTER: u32 = 3;
        const HOST_POINTER: u32 = 4;
        const IS_MANAGED: u32 = 8;
        const DEVICE_ORDINAL: u32 = 9;
        const MANAGED: u32 = 3;
        bind()?;
        // The smaller values fill the low end of the word.
        let get = |attribute| {
            result_of::<u64>(|value| driver::cuPointerGetAttribute(value.cast(), attribute, address)).ok()
        };
        let Some(kind) = get(MEMORY_TYPE) else {
            return out.set(PointerAttributes { kind: 0, device: -2, on_device: 0, on_host: address });
        };
        out.set(PointerAttributes {
            kind: if get(IS_MANAGED) == Some(1) { MANAGED } else { kind as u32 },
            device: get(DEVICE_ORDINAL).unwrap_or(0) as i32,
            on_device: get(DEVICE_POINTER).unwrap_or(0),
            on_host: get(HOST_POINTER).unwrap_or(0),
        })
    }
}
