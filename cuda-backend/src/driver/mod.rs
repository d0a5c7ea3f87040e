//! Loading the driver, and calling it without panics.

pub(crate) mod exit;
mod handle;
mod status;
pub(crate) mod symbols;
pub(crate) mod sys;

use std::fmt;
use std::path::Path;
use std::sync::OnceLock;

use greenroom_model::{Error, ErrorKind, Result};

pub(crate) use handle::{Destroy, Owned, Shared};
pub(crate) use status::Status;

/// Calls a driver function, which must be listed in [`symbols`].
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::Status::of($crate::driver::symbols::Symbol::$function, || {
            match $crate::driver::symbols::functions().and_then(|functions| functions.$function) {
                Some(function) => function($($argument),*),
                None => $crate::driver::sys::CUDA_ERROR_NOT_SUPPORTED,
            }
        })
    };
}

/// Calls a driver function whose first argument, written `_`, receives its result.
macro_rules! query {
    ($function:ident(_ $(, $argument:expr)* $(,)?)) => {{
        let mut value = std::mem::MaybeUninit::zeroed();
        $crate::driver::call!($function(value.as_mut_ptr() $(, $argument)*)).map(|()| value.assume_init())
    }};
}
pub(crate) use {call, query};

/// The major and minor CUDA version that a driver supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(pub u32, pub u32);

impl Version {
    const OLDEST: Self = Self(12, 0);
    pub const CONDITIONAL_NODES: Self = Self(12, 3);
    pub const EDGE_DATA: Self = Self(12, 3);
    pub const PARAMETER_INFO: Self = Self(12, 4);
    pub const SWITCH_NODES: Self = Self(12, 8);
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// Whether this machine has an NVIDIA driver, working or not.
///
/// Where it has, a failure of [`CudaBackend::new`](crate::CudaBackend::new) means that the driver
/// is broken, and falling back to another backend would hide that.
pub fn is_driver_installed() -> bool {
    // The control device shows a driver whose library cannot be found, as in a container that was
    // given the GPU but not the library.
    symbols::functions().is_some() || Path::new("/dev/nvidiactl").exists()
}

/// Loads and initialises the driver. From then on, no function of its version is missing.
pub(crate) fn load() -> Result<Version> {
    static LOADED: OnceLock<Result<Version>> = OnceLock::new();
    let unavailable = |reason| Error::new(ErrorKind::Unavailable, format!("CUDA is not available: {reason}"));
    LOADED.get_or_init(|| initialise().map_err(unavailable)).clone()
}

fn initialise() -> Result<Version, String> {
    let functions = symbols::functions().ok_or(
        "the NVIDIA driver's library, libcuda.so.1, cannot be loaded; install the driver, \
         or add its folder to LD_LIBRARY_PATH",
    )?;
    functions.require(Version(0, 0))?;
    let broken = |status: Status| format!("{} ({status})", status.explanation());
    // SAFETY: the function is present.
    let number = unsafe { query!(cuDriverGetVersion(_)) }.map_err(broken)? as u32;
    let version = Version(number / 1000, number % 1000 / 10);
    if version < Version::OLDEST {
        return Err(format!(
            "the driver supports CUDA {version}, and {} or later is needed",
            Version::OLDEST
        ));
    }
    functions.require(version)?;
    // SAFETY: the function is present.
    unsafe { call!(cuInit(0)) }.map_err(broken)?;
    exit::watch();
    Ok(version)
}
