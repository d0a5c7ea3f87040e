//! The backends that the suite runs on.

use std::fmt;
use std::sync::Arc;

use greenroom::backend::Backend;
use greenroom::backend::host::Progress;
use greenroom::cuda::{CudaBackend, CudaOptions};
use greenroom::sim::{SimOptions, Simulator};
use greenroom::{Error, Platform, Result};

/// A way to start a backend, afresh for each client that a case makes.
pub struct Target(Box<dyn Fn(u64) -> Result<Instance> + Send + Sync>);

/// One started backend.
pub struct Instance {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) verdict: Box<dyn Fn() -> Result<()> + Send + Sync>,
    pub(crate) small_workloads: bool,
}

impl Instance {
    /// A backend with two devices, which may be the same hardware. Cases take a backend whose
    /// platform is `sim` or `cuda` for greenroom's own.
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self { backend, verdict: Box::new(|| Ok(())), small_workloads: false }
    }

    /// Keeps arrays and kernels small, for a backend that is far slower than a GPU. Otherwise cases
    /// move gigabytes and spin for milliseconds, so that a missing wait loses its race.
    #[must_use]
    pub fn with_small_workloads(self) -> Self {
        Self { small_workloads: true, ..self }
    }

    /// Adds the backend's own check, such as for leaks, which is made once the case's clients are gone.
    #[must_use]
    pub fn with_verdict(self, verdict: impl Fn() -> Result<()> + Send + Sync + 'static) -> Self {
        Self { verdict: Box::new(verdict), ..self }
    }
}

impl fmt::Debug for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Instance").field("platform", &self.backend.platform_name()).finish_non_exhaustive()
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target").finish_non_exhaustive()
    }
}

impl Target {
    /// A backend of your own, started from a seed.
    pub fn new(start: impl Fn(u64) -> Result<Instance> + Send + Sync + 'static) -> Self {
        Self(Box::new(start))
    }

    /// One of greenroom's backends.
    ///
    /// One simulator seed in four runs the runtime's own threads, and so may not replay. A machine
    /// with one GPU drives it as two devices.
    pub fn of(platform: Platform) -> Self {
        match platform {
            Platform::Cuda => Self::new(|_| cuda()),
            _ => Self::new(simulator),
        }
    }

    /// Starts the backend.
    pub fn start(&self, seed: u64) -> Result<Instance> {
        let instance = self.0(seed)?;
        match instance.backend.devices().len() {
            2 => Ok(instance),
            count => Err(Error::invalid(format!("the suite needs two devices, and the backend has {count}"))),
        }
    }
}

fn simulator(seed: u64) -> Result<Instance> {
    let mut options = SimOptions::seeded(seed);
    options.devices = 2;
    if seed % 4 == 3 {
        options.progress = Progress::Background { workers: 2 };
    }
    let simulator = Simulator::new(options)?;
    Ok(Instance::new(Arc::new(simulator.clone())).with_verdict(move || simulator.finish()))
}

fn cuda() -> Result<Instance> {
    let mut options = CudaOptions::default();
    let count = CudaBackend::new(options.clone())?.devices().len();
    options.devices = Some(vec![0, 1 % count]);
    let instance = Instance::new(Arc::new(CudaBackend::new(options)?));
    let is_under_check = instance.backend.devices()[0].description().kind.ends_with("(greenroom)");
    Ok(if is_under_check { instance.with_small_workloads() } else { instance })
}
