//! The backends that the suite runs on.

use std::sync::Arc;

use greenroom::backend::Backend;
use greenroom::cuda::{CudaBackend, CudaOptions};
use greenroom::host::Progress;
use greenroom::sim::{SimOptions, Simulator};
use greenroom::{Platform, Result};

/// A way to start a backend, afresh for each client that a case makes.
pub struct Target(Box<dyn Fn(u64) -> Result<Instance> + Send + Sync>);

/// One started backend.
pub struct Instance {
    /// It has two devices or more.
    pub backend: Arc<dyn Backend>,
    /// The backend's own verdict once its client is gone, such as the simulator's on leaks.
    pub verdict: Box<dyn Fn() -> Result<()> + Send + Sync>,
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
        self.0(seed)
    }
}

fn simulator(seed: u64) -> Result<Instance> {
    let mut options = SimOptions::seeded(seed);
    options.devices = 2;
    if seed % 4 == 3 {
        options.progress = Progress::Background { workers: 2 };
    }
    let simulator = Simulator::new(options)?;
    Ok(Instance { backend: Arc::new(simulator.clone()), verdict: Box::new(move || simulator.finish()) })
}

fn cuda() -> Result<Instance> {
    let mut options = CudaOptions::default();
    let count = CudaBackend::new(options.clone())?.devices().len();
    options.devices = Some(vec![0, 1 % count]);
    Ok(Instance { backend: Arc::new(CudaBackend::new(options)?), verdict: Box::new(|| Ok(())) })
}
