//! The entry point: choosing devices and contexts.

use std::sync::Arc;

use greenroom_model::backend::host::{Host, OsHost};
use greenroom_model::backend::{Backend, BackendDevice};
use greenroom_model::{Error, ErrorKind, Result};

use crate::device::CudaDevice;
use crate::driver::{self, Version, query};

/// How to start a [`CudaBackend`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CudaOptions {
    /// The driver's ordinals of the devices to use, in order. By default, all of them.
    pub devices: Option<Vec<usize>>,
    /// Uses nothing newer than this CUDA version, such as `(12, 4)`, to try what an older driver
    /// would do.
    pub newest_version: Option<(u32, u32)>,
}

/// NVIDIA GPUs, through the CUDA driver.
pub struct CudaBackend {
    version: Version,
    host: Arc<OsHost>,
    devices: Vec<Arc<dyn BackendDevice>>,
}

impl CudaBackend {
    /// Uses the devices' primary contexts, which the CUDA runtime and `CudaContext::new` share. A
    /// context is created when its device is first used, and lasts as long as the process.
    ///
    /// A driver that is missing, incomplete, too old or without devices is `Unavailable`.
    pub fn new(options: CudaOptions) -> Result<Self> {
        let version = driver::load()?;
        // SAFETY: the driver is loaded.
        let count = unsafe { query!(cuDeviceGetCount(_)) }? as usize;
        let ordinals = options.devices.unwrap_or_else(|| (0..count).collect());
        if count == 0 {
            return Err(Error::new(ErrorKind::Unavailable, "the CUDA driver reports no device"));
        }
        if let Some(ordinal) = ordinals.iter().find(|&&ordinal| ordinal >= count) {
            return Err(Error::invalid(format!("there is no CUDA device {ordinal}: the driver has {count}")));
        }
        let usable =
            options.newest_version.map_or(version, |(major, minor)| version.min(Version(major, minor)));
        Self::with_devices(
            version,
            ordinals.into_iter().map(|ordinal| CudaDevice::new(ordinal, None, usable)),
        )
    }

    pub(crate) fn with_devices(
        version: Version,
        devices: impl Iterator<Item = Result<CudaDevice>>,
    ) -> Result<Self> {
        let devices: Vec<_> = devices.map(|device| Ok(Arc::new(device?) as _)).collect::<Result<_>>()?;
        if devices.is_empty() {
            return Err(Error::invalid("the CUDA backend was given no device"));
        }
        Ok(Self { version, host: Arc::default(), devices })
    }
}

impl std::fmt::Debug for CudaBackend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "CudaBackend(CUDA {}, {} devices)", self.version, self.devices.len())
    }
}

impl Backend for CudaBackend {
    fn platform_name(&self) -> &str {
        "cuda"
    }

    fn platform_version(&self) -> String {
        format!("CUDA {}", self.version)
    }

    fn host(&self) -> Arc<dyn Host> {
        self.host.clone()
    }

    fn devices(&self) -> Vec<Arc<dyn BackendDevice>> {
        self.devices.clone()
    }
}
