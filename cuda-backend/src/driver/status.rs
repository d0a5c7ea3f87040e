//! The driver's failures, and what each means.

use std::ffi::{CStr, c_char};
use std::{fmt, ptr};

use greenroom_model::{Error, ErrorKind};

use super::exit;
use super::symbols::{Functions, Symbol, functions};
use super::sys::*;

type Lookup = unsafe extern "C" fn(CUresult, *mut *const c_char) -> CUresult;

/// A driver call that did not succeed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Status {
    function: Symbol,
    pub code: CUresult,
}

impl Status {
    /// Makes the call, unless the process is exiting.
    #[inline]
    pub fn of(function: Symbol, call: impl FnOnce() -> CUresult) -> Result<(), Self> {
        match if exit::has_begun() { CUDA_ERROR_DEINITIALIZED } else { call() } {
            CUDA_SUCCESS => Ok(()),
            code => Err(Self { function, code }),
        }
    }

    /// Whether the context can never be used again.
    pub fn is_fatal(self) -> bool {
        let reports_finished_work =
            matches!(self.function, Symbol::cuEventQuery | Symbol::cuStreamSynchronize);
        (reports_finished_work && !self.is_about_capture())
            || matches!(
                self.code,
                CUDA_ERROR_ILLEGAL_ADDRESS
                    | CUDA_ERROR_LAUNCH_TIMEOUT
                    | CUDA_ERROR_ASSERT
                    | CUDA_ERROR_HARDWARE_STACK_ERROR
                    | CUDA_ERROR_ILLEGAL_INSTRUCTION
                    | CUDA_ERROR_MISALIGNED_ADDRESS
                    | CUDA_ERROR_INVALID_ADDRESS_SPACE
                    | CUDA_ERROR_INVALID_PC
                    | CUDA_ERROR_LAUNCH_FAILED
                    | CUDA_ERROR_TENSOR_MEMORY_LEAK
                    | CUDA_ERROR_ECC_UNCORRECTABLE
                    | CUDA_ERROR_NVLINK_UNCORRECTABLE
                    | CUDA_ERROR_CONTAINED
                    | CUDA_ERROR_EXTERNAL_DEVICE
                    | CUDA_ERROR_MPS_CLIENT_TERMINATED
                    | CUDA_ERROR_CONTEXT_IS_DESTROYED
                    | CUDA_ERROR_DEINITIALIZED
            )
    }

    /// Whether a stream capture, ours or another library's, is why the call failed.
    pub fn is_about_capture(self) -> bool {
        (CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED..=CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD).contains(&self.code)
    }

    /// What happened, in words.
    pub fn explanation(self) -> String {
        match self.code {
            CUDA_ERROR_LAUNCH_FAILED => "a kernel trapped, or raised an exception".into(),
            CUDA_ERROR_DEINITIALIZED => "the process is exiting".into(),
            CUDA_ERROR_STUB_LIBRARY => "the library that was loaded is the toolkit's stub".into(),
            _ => self.text(|it| it.cuGetErrorString).unwrap_or_else(|| "the driver failed".into()),
        }
    }

    fn text(self, choose: fn(&Functions) -> Option<Lookup>) -> Option<String> {
        let (lookup, mut text) = (choose(functions()?)?, ptr::null());
        // SAFETY: both lookups give static strings.
        unsafe {
            let found = !exit::has_begun() && lookup(self.code, &mut text) == CUDA_SUCCESS && !text.is_null();
            found.then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        }
    }

    fn kind(self) -> ErrorKind {
        match self.code {
            _ if self.is_fatal() => ErrorKind::DeviceFault,
            _ if self.is_about_capture() => ErrorKind::FailedPrecondition,
            CUDA_ERROR_OUT_OF_MEMORY => ErrorKind::ResourceExhausted,
            CUDA_ERROR_INVALID_VALUE
            | CUDA_ERROR_INVALID_IMAGE
            | CUDA_ERROR_INVALID_PTX
            | CUDA_ERROR_INVALID_SOURCE
            | CUDA_ERROR_UNSUPPORTED_PTX_VERSION
            | CUDA_ERROR_NO_BINARY_FOR_GPU
            | CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND
            | CUDA_ERROR_NOT_FOUND
            | CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
            | CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE
            | CUDA_ERROR_INVALID_CLUSTER_SIZE => ErrorKind::InvalidArgument,
            CUDA_ERROR_NOT_SUPPORTED => ErrorKind::Unimplemented,
            CUDA_ERROR_DEVICE_UNAVAILABLE | CUDA_ERROR_JIT_COMPILER_NOT_FOUND => ErrorKind::Unavailable,
            _ => ErrorKind::Internal,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.text(|it| it.cuGetErrorName).unwrap_or_else(|| format!("error {}", self.code.0));
        write!(f, "{:?} returned {name}", self.function)
    }
}

impl std::error::Error for Status {}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Error::new(status.kind(), status.explanation()).caused_by(status)
    }
}
