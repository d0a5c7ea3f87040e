//! Modules, their kernels and their variables.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::ptr;
use std::sync::{Arc, Mutex};

use greenroom_model::backend::{DeviceDescription, Image, Launch, Region};
use greenroom_model::internal::check_cubin;
use greenroom_model::{Error, Result};

use crate::driver::sys::CUfunction_attribute::{self, *};
use crate::driver::sys::{CUfunc_st, CUfunction, CUjit_option, CUmodule, CUstream};
use crate::driver::{Owned, Shared, Status, Version, call, query, sys};
use crate::parameters::Parameters;
use crate::ptx_version::Fitted;
use crate::table::lock;

const LOG_BYTES: usize = 16 << 10;

pub(crate) struct Module {
    handle: Arc<Owned<CUmodule>>,
    /// The id that each kernel has been given.
    pub kernels: Mutex<HashMap<String, u64>>,
}

impl Module {
    pub fn load(image: Image<'_>, driver: Version) -> Result<Self> {
        match image {
            Image::Ptx(text) => {
                let fitted = Fitted::new(text, driver);
                Self::load_bytes("PTX", fitted.text.as_bytes()).map_err(|error| {
                    let code = error.find_cause::<Status>().map(|status| status.code);
                    if code == Some(sys::CUDA_ERROR_INVALID_PTX) { fitted.explain(error) } else { error }
                })
            }
            Image::Cubin(bytes) => check_cubin(bytes).and_then(|()| Self::load_bytes("cubin", bytes)),
            _ => Err(Error::invalid("the CUDA backend does not know this kind of module")),
        }
    }

    fn load_bytes(what: &str, bytes: &[u8]) -> Result<Self> {
        // Text must end in a NUL, and a cubin must be aligned.
        let mut words = vec![0u64; bytes.len() / 8 + 1];
        let mut log = vec![0u8; LOG_BYTES];
        let mut options =
            [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(LOG_BYTES - 1)];
        // SAFETY: `words` is longer than `bytes`, the log has the stated size, and the module is new.
        let loaded = unsafe {
            ptr::copy_nonoverlapping(bytes.as_ptr(), words.as_mut_ptr().cast(), bytes.len());
            query!(cuModuleLoadDataEx(_, words.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr()))
                .map(|module| Owned::new(module))
        };
        let handle = loaded.map_err(|status| {
            let error = Error::from(status).context(format_args!("the driver cannot load the {what}"));
            match CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().trim() {
                "" => error,
                log => Error::new(error.kind(), format!("{}\n{log}", error.message())).caused_by(status),
            }
        })?;
        Ok(Self { handle: Arc::new(handle), kernels: Mutex::default() })
    }

    /// Finds a kernel, which also makes the driver load its code.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let absent = || Error::invalid(format!("the module has no kernel {name:?}"));
        let symbol = CString::new(name).map_err(|_| absent())?;
        // SAFETY: the module is live.
        let function = match unsafe { query!(cuModuleGetFunction(_, self.handle.raw(), symbol.as_ptr())) } {
            Err(status) if status.code == sys::CUDA_ERROR_NOT_FOUND => return Err(absent()),
            found => Shared(found?),
        };
        Ok(Kernel { function, _module: self.handle.clone(), attributes: Mutex::new(()) })
    }

    /// Finds a global or constant variable. Either kind has an address in global memory.
    pub fn variable(&self, name: &str) -> Result<Region> {
        let absent = || Error::invalid(format!("the module has no variable {name:?}"));
        let symbol = CString::new(name).map_err(|_| absent())?;
        let Region { mut address, mut len } = Region::default();
        // SAFETY: the module is live.
        match unsafe {
            call!(cuModuleGetGlobal_v2(&mut address, &mut len, self.handle.raw(), symbol.as_ptr()))
        } {
            Err(status) if status.code == sys::CUDA_ERROR_NOT_FOUND => Err(absent()),
            found => Ok(found.map(|()| Region { address, len })?),
        }
    }
}

pub(crate) struct Kernel {
    function: Shared<CUfunc_st>,
    _module: Arc<Owned<CUmodule>>,
    /// Held while a limit is read and raised.
    attributes: Mutex<()>,
}

impl Kernel {
    pub fn raw(&self) -> CUfunction {
        self.function.0
    }

    fn attribute(&self, which: CUfunction_attribute) -> Result<u32, Status> {
        // SAFETY: the function lives as long as its module.
        unsafe { query!(cuFuncGetAttribute(_, which, self.raw())) }.map(|value| value as u32)
    }

    /// One block, or one of the clusters that the kernel declares.
    pub fn smallest_grid(&self) -> [u32; 3] {
        [
            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
            CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
        ]
        .map(|axis| self.attribute(axis).unwrap_or(1).max(1))
    }

    /// Checks that the kernel can be launched so, and grants it the shared memory.
    pub fn prepare(&self, launch: &Launch, device: &DeviceDescription, version: Version) -> Result<()> {
        let threads = volume(launch.block);
        let most_threads = self.attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        if threads > most_threads.into() {
            return Err(Error::invalid(format!(
                "a block has {threads} threads, but the kernel's launch bounds and registers allow {most_threads}"
            )));
        }
        let declared = self.smallest_grid();
        if let Some(cluster) = launch.cluster.filter(|&it| it != declared && declared != [1; 3]) {
            return Err(Error::invalid(format!(
                "it was compiled for the cluster {declared:?}, not {cluster:?}"
            )));
        }
        self.grant_shared_memory(launch.shared_bytes, device.limits.shared_bytes_per_block)?;
        if launch.cooperative {
            let (threads, shared) = (threads as i32, launch.shared_bytes as usize);
            // SAFETY: the function is live.
            let per_core = unsafe {
                query!(cuOccupancyMaxActiveBlocksPerMultiprocessor(_, self.raw(), threads, shared))
            }?;
            let (blocks, most) = (volume(launch.grid), per_core as u128 * u128::from(device.core_count));
            if blocks > most {
                return Err(Error::invalid(format!(
                    "a cooperative grid has {blocks} blocks, but only {most} fit on the device at once"
                )));
            }
        }
        if version >= Version::PARAMETER_INFO { self.check_parameters(launch) } else { Ok(()) }
    }

    fn grant_shared_memory(&self, bytes: u32, limit: u32) -> Result<()> {
        let declared = self.attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
        if bytes.saturating_add(declared) > limit {
            return Err(Error::invalid(format!(
                "a block needs {declared} static and {bytes} dynamic bytes of shared memory, but the device has {limit}"
            )));
        }
        let _only_us = lock(&self.attributes);
        let granted = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        if bytes > self.attribute(granted)? {
            // SAFETY: the function is live.
            unsafe { call!(cuFuncSetAttribute(self.raw(), granted, bytes as i32)) }?;
        }
        Ok(())
    }

    /// The runtime cannot read a cubin's signature, and the driver trusts what it is given.
    fn check_parameters(&self, launch: &Launch) -> Result<()> {
        let size_of = |index| {
            let (mut offset, mut size) = (0, 0);
            // SAFETY: the function is live, and this driver has the call.
            unsafe { call!(cuFuncGetParamInfo(self.raw(), index, &mut offset, &mut size)) }
                .ok()
                .map(|()| size)
        };
        let sizes: Vec<usize> = (0..).map_while(size_of).collect();
        let starts = &launch.parameter_offsets;
        if sizes.len() != starts.len() {
            let (declared, given) = (sizes.len(), starts.len());
            return Err(Error::invalid(format!("it has {declared} parameters, but is given {given}")));
        }
        let end = |index: usize| starts.get(index + 1).map_or(launch.parameters.len(), |&next| next as usize);
        match (0..sizes.len()).find(|&index| starts[index] as usize + sizes[index] > end(index)) {
            Some(index) => Err(Error::invalid(format!(
                "parameter {index} takes {} bytes, but is given fewer",
                sizes[index]
            ))),
            None => Ok(()),
        }
    }

    /// # Safety
    /// `stream` is live, and the kernel may run with these parameters.
    pub unsafe fn launch(&self, stream: CUstream, launch: &Launch) -> Result<()> {
        if launch.grid.contains(&0) {
            return Ok(());
        }
        let mut parameters = Parameters::default();
        let (kernel, shared, pointers) = (self.raw(), launch.shared_bytes, parameters.of_launch(launch)?);
        let ([gx, gy, gz], [bx, by, bz]) = (launch.grid, launch.block);
        // SAFETY: the caller's promise.
        Ok(unsafe {
            if launch.cluster.is_some() {
                let mut attributes = Vec::from_iter(attributes(launch));
                let config = sys::CUlaunchConfig {
                    grid: launch.grid,
                    block: launch.block,
                    sharedMemBytes: shared,
                    hStream: stream,
                    attrs: attributes.as_mut_ptr(),
                    numAttrs: attributes.len() as u32,
                };
                call!(cuLaunchKernelEx(&config, kernel, pointers, ptr::null_mut()))
            } else if launch.cooperative {
                call!(cuLaunchCooperativeKernel(kernel, gx, gy, gz, bx, by, bz, shared, stream, pointers))
            } else {
                call!(cuLaunchKernel(
                    kernel,
                    gx,
                    gy,
                    gz,
                    bx,
                    by,
                    bz,
                    shared,
                    stream,
                    pointers,
                    ptr::null_mut()
                ))
            }
        }?)
    }
}

/// What a launch has beyond its sizes and parameters.
pub(crate) fn attributes(launch: &Launch) -> impl Iterator<Item = sys::CUlaunchAttribute> {
    use sys::CUlaunchAttributeID::*;
    let cooperative = launch.cooperative.then_some((CU_LAUNCH_ATTRIBUTE_COOPERATIVE, [1, 0, 0]));
    let cluster = launch.cluster.map(|blocks| (CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, blocks));
    cooperative.into_iter().chain(cluster).map(|(id, words)| {
        let mut value = sys::CUlaunchAttributeValue { pad: [0; _] };
        value.words = words;
        sys::CUlaunchAttribute { id, value }
    })
}

fn volume(extent: [u32; 3]) -> u128 {
    extent.into_iter().map(u128::from).product()
}
