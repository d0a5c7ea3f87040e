//! The current device of each thread, and its primary context.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_char;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Version;
use crate::driver;
use crate::pointer::{In, Out, result_of};
use crate::status::{Result, Status};

const MAP_HOST: u32 = 8;

/// The primary contexts that the runtime has retained, by device.
static PRIMARIES: Mutex<BTreeMap<i32, u64>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// The device to use while the thread has no context.
    static DEFAULT_DEVICE: Cell<i32> = const { Cell::new(0) };
}

fn primaries() -> MutexGuard<'static, BTreeMap<i32, u64>> {
    PRIMARIES.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn init() -> Result {
    driver::init()
}

pub(super) fn check_ordinal(device: i32) -> Result {
    init()?;
    result_of(|out| driver::cuDeviceGet(out, device)).map(drop)
}

/// The device's primary context, which is started if this is its first use or it has been reset.
pub(crate) fn primary(device: i32) -> Result<u64> {
    check_ordinal(device)?;
    let mut primaries = primaries();
    let (mut flags, mut is_active) = (0, 0);
    driver::cuDevicePrimaryCtxGetState(device, (&mut flags).into(), (&mut is_active).into())?;
    if let Some(&context) = primaries.get(&device).filter(|_| is_active != 0) {
        return Ok(context);
    }
    let context = result_of(|out| driver::cuDevicePrimaryCtxRetain(out, device))?;
    if primaries.insert(device, context).is_some() {
        // A reset kept our earlier reference, and one is enough.
        driver::cuDevicePrimaryCtxRelease_v2(device)?;
    }
    Ok(context)
}

/// The thread's context, and its device if that is a primary context of ours.
fn current() -> Result<(u64, Option<i32>)> {
    init()?;
    let context = result_of(driver::cuCtxGetCurrent)?;
    Ok((context, primaries().iter().find(|it| *it.1 == context).map(|it| *it.0)))
}

/// Makes sure that the thread has a context, and gives it. One that the program made current is kept.
pub(crate) fn bind() -> Result<u64> {
    let (context, device) = match current()? {
        (0, _) => (0, DEFAULT_DEVICE.get()),
        (context, Some(device)) => (context, device),
        (context, None) => return Ok(context),
    };
    let primary = primary(device)?;
    if primary != context {
        driver::cuCtxSetCurrent(primary)?;
    }
    Ok(primary)
}

pub(super) fn current_device() -> Result<i32> {
    match current()? {
        (0, _) => Ok(DEFAULT_DEVICE.get()),
        (_, Some(device)) => Ok(device),
        _ => result_of(driver::cuCtxGetDevice),
    }
}

fn entry_point(
    name: In<'_, c_char>,
    out: Out<'_, u64>,
    version: i32,
    flags: u64,
    found: Out<'_, u32>,
) -> Result {
    const PER_THREAD: u64 = 2;
    init()?;
    let is_per_thread = crate::export::entry().is_some_and(|entry| entry.is_per_thread);
    let flags = if flags == 0 && is_per_thread { PER_THREAD } else { flags };
    match driver::cuGetProcAddress_v2(name, out.cast(), version, flags, found) {
        // The null address says so.
        Err(Status::NOT_FOUND) => Ok(()),
        result => result,
    }
}

forwards! {
    init;
    cudaGetDeviceCount = cuDeviceGetCount(count: Out<'_, i32>);
    cudaDriverGetVersion = cuDriverGetVersion(version: Out<'_, i32>);
    cudaDeviceGetAttribute = cuDeviceGetAttribute(value: Out<'_, i32>, attribute: u32, device: i32);
    cudaDeviceGetPCIBusId = cuDeviceGetPCIBusId(id: Out<'_, c_char>, room: i32, device: i32);
    cudaDeviceGetByPCIBusId = cuDeviceGetByPCIBusId(device: Out<'_, i32>, id: In<'_, c_char>);
    cudaDeviceCanAccessPeer = cuDeviceCanAccessPeer(can: Out<'_, i32>, device: i32, peer: i32);
    cudaDeviceGetP2PAttribute = cuDeviceGetP2PAttribute(value: Out<'_, i32>, attribute: u32, from: i32, to: i32);
}

forwards! {
    bind;
    cudaDeviceSynchronize = cuCtxSynchronize();
    cudaThreadSynchronize = cuCtxSynchronize();
    cudaDeviceSetLimit = cuCtxSetLimit(limit: u32, value: usize);
    cudaThreadSetLimit = cuCtxSetLimit(limit: u32, value: usize);
    cudaDeviceGetLimit = cuCtxGetLimit(value: Out<'_, usize>, limit: u32);
    cudaThreadGetLimit = cuCtxGetLimit(value: Out<'_, usize>, limit: u32);
    cudaDeviceSetCacheConfig = cuCtxSetCacheConfig(config: u32);
    cudaThreadSetCacheConfig = cuCtxSetCacheConfig(config: u32);
    cudaDeviceGetCacheConfig = cuCtxGetCacheConfig(config: Out<'_, u32>);
    cudaThreadGetCacheConfig = cuCtxGetCacheConfig(config: Out<'_, u32>);
    cudaDeviceSetSharedMemConfig = cuCtxSetSharedMemConfig(config: u32);
    cudaDeviceGetSharedMemConfig = cuCtxGetSharedMemConfig(config: Out<'_, u32>);
    cudaDeviceGetStreamPriorityRange = cuCtxGetStreamPriorityRange(least: Out<'_, i32>, greatest: Out<'_, i32>);
    cudaCtxResetPersistingL2Cache = cuCtxResetPersistingL2Cache();
    cudaProfilerStart = cuProfilerStart();
    cudaProfilerStop = cuProfilerStop();
}

exports! {
    Result => u32, super::finish;

    fn cudaRuntimeGetVersion(version: Out<'_, i32>) {
        version.set(Version::V13.number())
    }

    fn cudaRuntimeGetVersion_12(version: Out<'_, i32>) {
        version.set(Version::V12.number())
    }

    fn cudaSetDevice(device: i32) {
        driver::cuCtxSetCurrent(primary(device)?)?;
        DEFAULT_DEVICE.set(device);
        Ok(())
    }

    fn cudaGetDevice(device: Out<'_, i32>) {
        device.set(current_device()?)
    }

    fn cudaSetValidDevices(devices: In<'_, i32>, len: i32) {
        let devices = devices.to_vec(len.try_into().map_err(|_| Status::INVALID_VALUE)?)?;
        devices.iter().try_for_each(|&device| check_ordinal(device))?;
        DEFAULT_DEVICE.set(devices.first().copied().unwrap_or(0));
        Ok(())
    }

    fn cudaInitDevice(device: i32, device_flags: u32, flags: u32) {
        const FLAGS_ARE_VALID: u32 = 1;
        Status::INVALID_VALUE.unless(flags <= FLAGS_ARE_VALID)?;
        primary(device)?;
        if flags == FLAGS_ARE_VALID {
            driver::cuDevicePrimaryCtxSetFlags_v2(device, device_flags & !MAP_HOST)?;
        }
        Ok(())
    }

    fn cudaSetDeviceFlags(flags: u32) {
        driver::cuDevicePrimaryCtxSetFlags_v2(current_device()?, flags & !MAP_HOST)?;
        bind().map(drop)
    }

    /// The runtime always maps pinned memory.
    fn cudaGetDeviceFlags(flags: Out<'_, u32>) {
        bind()?;
        flags.set(result_of(driver::cuCtxGetFlags)? | MAP_HOST)
    }

    fn cudaDeviceReset() {
        let device = current_device()?;
        driver::cuDevicePrimaryCtxReset_v2(device)
    }

    fn cudaThreadExit() {
        cudaDeviceReset()
    }

    fn cudaDeviceEnablePeerAccess(peer: i32, flags: u32) {
        bind()?;
        driver::cuCtxEnablePeerAccess(primary(peer)?, flags)
    }

    fn cudaDeviceDisablePeerAccess(peer: i32) {
        bind()?;
        driver::cuCtxDisablePeerAccess(primary(peer)?)
    }

    fn cudaGetDriverEntryPoint(name: In<'_, c_char>, out: Out<'_, u64>, flags: u64, found: Out<'_, u32>) {
        entry_point(name, out, Version::V13.number(), flags, found)
    }

    fn cudaGetDriverEntryPoint_12(name: In<'_, c_char>, out: Out<'_, u64>, flags: u64, found: Out<'_, u32>) {
        entry_point(name, out, Version::V12.number(), flags, found)
    }

    fn cudaGetDriverEntryPointByVersion(
        name: In<'_, c_char>,
        out: Out<'_, u64>,
        version: i32,
        flags: u64,
        found: Out<'_, u32>,
    ) {
        entry_point(name, out, version, flags, found)
    }
}
