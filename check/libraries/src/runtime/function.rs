//! What a program may ask about a kernel, and libraries that it loads itself.

use std::ffi::c_char;

use super::device::{bind, init};
use super::registry::function;
use crate::driver;
use crate::pointer::{In, Out, result_of};
use crate::status::Result;

/// `cudaFuncAttributes`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Attributes {
    sizes: [usize; 3],
    values: [i32; 13],
}

/// The driver's attribute for each field.
const SIZES: [u32; 3] = [1, 2, 3];
const VALUES: [u32; 13] = [0, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 15, 14];

exports! {
    Result => u32, super::finish;

    fn cudaFuncGetAttributes(out: Out<'_, Attributes>, stub: u64) {
        let function = function(stub)?;
        let get = |attribute| result_of(|value| driver::cuFuncGetAttribute(value, attribute, function));
        let mut attributes = Attributes::default();
        for (field, attribute) in attributes.sizes.iter_mut().zip(SIZES) {
            *field = get(attribute)? as usize;
        }
        for (field, attribute) in attributes.values.iter_mut().zip(VALUES) {
            *field = get(attribute)?;
        }
        out.set(attributes)
    }

    fn cudaFuncSetAttribute(stub: u64, attribute: u32, value: i32) {
        driver::cuFuncSetAttribute(function(stub)?, attribute, value)
    }

    fn cudaFuncSetCacheConfig(stub: u64, config: u32) {
        driver::cuFuncSetCacheConfig(function(stub)?, config)
    }

    fn cudaFuncSetSharedMemConfig(stub: u64, config: u32) {
        driver::cuFuncSetSharedMemConfig(function(stub)?, config)
    }

    fn cudaFuncGetName(name: Out<'_, *const c_char>, stub: u64) {
        driver::cuFuncGetName(name.cast(), function(stub)?)
    }

    fn cudaFuncGetParamInfo(stub: u64, index: usize, offset: Out<'_, usize>, size: Out<'_, usize>) {
        driver::cuFuncGetParamInfo(function(stub)?, index, offset, size)
    }

    fn cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks: Out<'_, i32>, stub: u64, threads: i32, shared: usize) {
        cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, stub, threads, shared, 0)
    }

    fn cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        blocks: Out<'_, i32>,
        stub: u64,
        threads: i32,
        shared: usize,
        flags: u32,
    ) {
        driver::cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function(stub)?, threads, shared, flags)
    }

    fn cudaOccupancyAvailableDynamicSMemPerBlock(shared: Out<'_, usize>, stub: u64, blocks: i32, threads: i32) {
        driver::cuOccupancyAvailableDynamicSMemPerBlock(shared, function(stub)?, blocks, threads)
    }

    fn cudaKernelSetAttributeForDevice(kernel: u64, attribute: u32, value: i32, device: i32) {
        init()?;
        driver::cuKernelSetAttribute(attribute, value, kernel, device)
    }
}

forwards! {
    bind;
    cudaLibraryLoadData = cuLibraryLoadData(
        library: Out<'_, u64>,
        code: In<'_, u8>,
        jit_options: In<'_, u32>,
        jit_values: In<'_, u64>,
        jit_count: u32,
        options: In<'_, u32>,
        values: In<'_, u64>,
        count: u32,
    );
    cudaLibraryLoadFromFile = cuLibraryLoadFromFile(
        library: Out<'_, u64>,
        path: In<'_, c_char>,
        jit_options: In<'_, u32>,
        jit_values: In<'_, u64>,
        jit_count: u32,
        options: In<'_, u32>,
        values: In<'_, u64>,
        count: u32,
    );
    cudaLibraryUnload = cuLibraryUnload(library: u64);
    cudaLibraryGetKernel = cuLibraryGetKernel(kernel: Out<'_, u64>, library: u64, name: In<'_, c_char>);
    cudaLibraryGetGlobal =
        cuLibraryGetGlobal(address: Out<'_, u64>, size: Out<'_, usize>, library: u64, name: In<'_, c_char>);
    cudaLibraryGetManaged =
        cuLibraryGetManaged(address: Out<'_, u64>, size: Out<'_, usize>, library: u64, name: In<'_, c_char>);
    cudaLibraryGetKernelCount = cuLibraryGetKernelCount(count: Out<'_, u32>, library: u64);
    cudaLibraryEnumerateKernels = cuLibraryEnumerateKernels(kernels: Out<'_, u64>, room: u32, library: u64);
}
