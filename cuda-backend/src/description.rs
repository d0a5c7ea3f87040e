//! What the driver says about a device. None of it needs a context.

use std::ffi::CStr;

use greenroom_model::Result;
use greenroom_model::backend::{DeviceDescription, Limits};

use crate::driver::sys::{CUdevice, CUdevice_attribute, CUdevice_attribute::*};
use crate::driver::{Status, Version, call, query};

pub(crate) fn attribute(device: CUdevice, which: CUdevice_attribute) -> Result<u32, Status> {
    // SAFETY: the driver checks both arguments.
    unsafe { query!(cuDeviceGetAttribute(_, which, device)) }.map(|value| value as u32)
}

pub(crate) fn describe(device: CUdevice, ordinal: usize, version: Version) -> Result<DeviceDescription> {
    let get = |which| attribute(device, which);
    let mut name = [0u8; 256];
    // SAFETY: the length is that of the buffer.
    unsafe { call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device)) }?;

    let mut it = DeviceDescription::default();
    it.kind = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
    it.vendor = "NVIDIA".into();
    it.ordinal = ordinal;
    let major = get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    it.compute_capability = (major, get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?);
    it.core_count = get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    // SAFETY: the driver checks the device.
    it.memory_bytes = unsafe { query!(cuDeviceTotalMem_v2(_, device)) }?;

    it.limits.grid = [
        get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
        get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
        get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
    ];
    it.limits.block = [
        get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
        get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
        get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
    ];
    it.limits.threads_per_block = get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
    it.limits.blocks_per_cluster = if major >= 9 { Limits::PORTABLE_CLUSTER } else { 0 };
    it.limits.shared_bytes_per_block = get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
    it.limits.parameter_bytes = if major >= 7 && version >= Version(12, 1) { 32_764 } else { 4096 };

    it.capabilities.conditional_nodes = version >= Version::CONDITIONAL_NODES;
    it.capabilities.variables = true;
    it.capabilities.releases_wait = true;
    it.capabilities.early_starts = major >= 9 && version >= Version::EDGE_DATA;
    it.capabilities.cubins = true;
    // The sizes that cuBLAS asks for.
    it.capabilities.matmul_workspace_bytes = if major >= 9 { 32 << 20 } else { 4 << 20 };
    Ok(it)
}
