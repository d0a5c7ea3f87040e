//! Large transfers between the host and the device.

use std::time::Duration;

use anyhow::{Result, ensure};
use greenroom::MemoryKind;
use greenroom_cuda::cudarc::driver::{CudaSlice, sys};

use super::Gpu;
use crate::measure::{Measurement, Round, compare, timed};

const BYTES: usize = 256 << 20;
pub const COUNT: usize = BYTES / size_of::<u32>();
const MOST_STAGING_BYTES: usize = 256 << 20;

/// A side whose `transfer` gives its time and whether the data arrived. Every page of the data
/// differs from the last round's, so that nothing stale can pass.
fn side(mut transfer: impl FnMut(&[u32]) -> Result<(Duration, bool)>) -> impl Round {
    let mut data: Vec<u32> = (0..COUNT as u32).collect();
    move || {
        data.iter_mut().step_by(1021).for_each(|value| *value += 1);
        let (time, arrived) = transfer(&data)?;
        ensure!(arrived, "the data that arrived is not what was sent");
        Ok(time)
    }
}

/// Adds the speeds, and the staging memory that has been allocated so far.
fn finish(gpu: &Gpu, measurement: Measurement) -> Result<Measurement> {
    let staging = gpu.device.staging_bytes();
    ensure!(staging < MOST_STAGING_BYTES, "staging memory has grown to {staging} bytes");
    let [ours, driver] = [Some(measurement.ours), measurement.baseline]
        .map(|time| BYTES as f64 / 1e3 / time.unwrap_or(f64::NAN));
    Ok(measurement.noting(format!("{ours:.1} against {driver:.1} GB/s, {} MiB of staging", staging >> 20)))
}

/// Copies all of `BYTES` with the plain driver, and waits.
///
/// # Safety
/// Both addresses, of the host or of the device, are valid for that many bytes.
unsafe fn driver_copy(gpu: &Gpu, from: u64, to: u64) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { sys::cuMemcpyAsync(to, from, BYTES, gpu.driver.stream.cu_stream()) }.result()?;
    gpu.driver.synchronize()
}

fn driver_buffer(gpu: &Gpu) -> Result<(CudaSlice<u32>, u64)> {
    let buffer = gpu.driver.stream.alloc_zeros(COUNT)?;
    let address = gpu.driver.address(&buffer);
    gpu.driver.synchronize().map(|()| (buffer, address))
}

pub fn our_upload(gpu: &Gpu) -> impl Round {
    let mut back = vec![0; COUNT];
    side(move |data| {
        let (time, buffer) = timed(|| {
            let buffer = gpu.device.upload(data, [COUNT])?;
            buffer.ready().wait()?;
            Ok(buffer)
        })?;
        buffer.download_to_slice(&mut back)?;
        Ok((time, back == data))
    })
}

pub fn upload(gpu: &Gpu) -> Result<Measurement> {
    let ours = our_upload(gpu);
    let (buffer, address) = driver_buffer(gpu)?;
    let mut back = vec![0; COUNT];
    let baseline = side(|data| {
        // SAFETY: both hold `COUNT` values.
        let (time, ()) = timed(|| unsafe { driver_copy(gpu, data.as_ptr() as u64, address) })?;
        gpu.driver.stream.memcpy_dtoh(&buffer, &mut back)?;
        gpu.driver.synchronize().map(|()| (time, back == data))
    });
    finish(gpu, compare(1, ours, baseline)?)
}

/// Into a `Vec` whose pages exist already.
pub fn download(gpu: &Gpu) -> Result<Measurement> {
    download_to(gpu, false)
}

/// Into a new `Vec`, whose pages the system has to supply.
pub fn download_fresh(gpu: &Gpu) -> Result<Measurement> {
    download_to(gpu, true)
}

fn download_to(gpu: &Gpu, is_fresh: bool) -> Result<Measurement> {
    let mut kept = vec![1; COUNT];
    let ours = side(|data| {
        let buffer = gpu.device.upload(data, [COUNT])?;
        buffer.ready().wait()?;
        let (time, fresh) = timed(|| {
            Ok(if is_fresh {
                Some(buffer.to_vec().wait()?)
            } else {
                buffer.download_to_slice(&mut kept).map(|()| None)?
            })
        })?;
        Ok((time, fresh.as_ref().unwrap_or(&kept) == data))
    });
    let (mut buffer, address) = driver_buffer(gpu)?;
    let mut kept = vec![1; COUNT];
    let baseline = side(|data| {
        gpu.driver.stream.memcpy_htod(data, &mut buffer)?;
        gpu.driver.synchronize()?;
        let (time, fresh) = timed(|| {
            let mut fresh = is_fresh.then(|| vec![0; COUNT]);
            // SAFETY: both hold `COUNT` values.
            unsafe { driver_copy(gpu, address, fresh.as_mut().unwrap_or(&mut kept).as_mut_ptr() as u64) }?;
            Ok(fresh)
        })?;
        Ok((time, fresh.as_ref().unwrap_or(&kept) == data))
    });
    finish(gpu, compare(1, ours, baseline)?)
}

/// From pinned memory to the device, and from there to other pinned memory.
pub fn pinned(gpu: &Gpu) -> Result<Measurement> {
    let (host, mut back) = (gpu.device.memory_space(MemoryKind::PinnedHost), vec![0; COUNT]);
    let ours = side(|data| {
        let source = host.upload(data, [COUNT])?;
        source.ready().wait()?;
        let (time, returned) = timed(|| {
            let returned = source.copy_to(&gpu.device.memory())?.copy_to(&host)?;
            returned.ready().wait()?;
            Ok(returned)
        })?;
        returned.download_to_slice(&mut back)?;
        Ok((time, back == data))
    });
    // SAFETY: each is written before it is read. No flags means cached, not write-combined.
    let pin = || unsafe { gpu.driver.stream.context().alloc_pinned_with_flags::<u32>(COUNT, 0) };
    let (mut source, mut returned, (_buffer, address)) = (pin()?, pin()?, driver_buffer(gpu)?);
    let baseline = side(|data| {
        source.as_mut_slice()?.copy_from_slice(data);
        let (from, to) = (source.as_ptr()? as u64, returned.as_mut_ptr()? as u64);
        // SAFETY: all three hold `COUNT` values.
        let (time, ()) = timed(|| unsafe {
            driver_copy(gpu, from, address).and_then(|()| driver_copy(gpu, address, to))
        })?;
        Ok((time, returned.as_slice()? == data))
    });
    finish(gpu, compare(2, ours, baseline)?)
}
