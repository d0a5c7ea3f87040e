//! What a case is given: a client with a fault injector, checked for leaks afterwards.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use greenroom::backend::{Backend, Capabilities};
use greenroom::faults::Faults;
use greenroom::{Buffer, Client, ClientOptions, Device, Result};

use super::{Instance, Outcome, Target};

pub(crate) struct Rig {
    pub client: Client,
    /// The client's first device.
    pub device: Device,
    pub faults: Faults,
    /// Under the fault injector. Cases that play another library call it directly.
    pub backend: Arc<dyn Backend>,
    pub seed: u64,
    small_workloads: bool,
    run: Arc<Run>,
}

/// What the rigs of one run share.
struct Run {
    case: &'static str,
    /// How many jobs of several hosts it has started.
    jobs: AtomicUsize,
    target: Arc<Target>,
    started: Mutex<Vec<(Client, Faults, Instance)>>,
    unclean: AtomicBool,
    skipped: Mutex<Option<String>>,
}

impl Rig {
    pub(super) fn new(case: &'static str, target: Arc<Target>, seed: u64) -> Result<Self> {
        let run = Run {
            case,
            jobs: 0.into(),
            target,
            started: Mutex::default(),
            unclean: false.into(),
            skipped: Mutex::default(),
        };
        Self::start(Arc::new(run), seed, ClientOptions::default())
    }

    /// A further client, on a backend of its own.
    pub fn with_options(&self, set: impl FnOnce(&mut ClientOptions)) -> Result<Self> {
        let mut options = ClientOptions::default();
        set(&mut options);
        Self::start(self.run.clone(), self.seed, options)
    }

    /// A backend that the harness keeps no client on.
    pub fn spare_backend(&self) -> Result<Instance> {
        self.run.target.start(self.seed)
    }

    /// Says that the case loses a device or leaks on purpose, so that the end is not checked.
    pub fn ends_unclean(&self) {
        self.run.unclean.store(true, Ordering::Relaxed);
    }

    /// Ends the case as skipped: `return rig.skip("cubins")`.
    pub fn skip(&self, missing_capability: &str) -> Result<()> {
        *self.run.skipped.lock().unwrap() = Some(missing_capability.into());
        Ok(())
    }

    /// Whether a case should keep its arrays and kernels small.
    pub fn is_slow(&self) -> bool {
        self.small_workloads || self.capabilities().checks
    }

    pub fn is_simulated(&self) -> bool {
        self.client.platform_name() == "sim"
    }

    pub fn is_cuda(&self) -> bool {
        self.client.platform_name() == "cuda"
    }

    pub fn capabilities(&self) -> Capabilities {
        self.device.description().capabilities
    }

    pub fn has_transport(&self) -> bool {
        self.backend.devices()[0].transport().is_some()
    }

    /// Whether the cases' custom calls can run: each has a stand-in, and a form for CUDA.
    pub fn runs_calls(&self) -> bool {
        self.capabilities().stand_ins || self.is_cuda()
    }

    /// A vector of `i32` on the first device.
    #[track_caller]
    pub fn ints(&self, values: &[i32]) -> Result<Buffer> {
        self.device.upload(values, [values.len()])
    }

    /// The case's name, and the number of the job that it is about to start.
    pub(super) fn next_job(&self) -> (&'static str, usize) {
        (self.run.case, self.run.jobs.fetch_add(1, Ordering::Relaxed))
    }

    /// Shuts every client down, and asks each backend for its verdict.
    pub(super) fn finish(self) -> Result<Outcome> {
        let run = self.run.clone();
        drop(self);
        let started = std::mem::take(&mut *run.started.lock().unwrap());
        started.iter().for_each(|(_, faults, _)| faults.clear());
        let (mut verdicts, mut ends) = (Vec::new(), Vec::new());
        for (client, _, instance) in started {
            ends.push(client.shutdown());
            verdicts.push(instance.verdict);
        }
        if !run.unclean.load(Ordering::Relaxed) {
            ends.into_iter().collect::<Result<()>>()?;
            verdicts.iter().try_for_each(|verdict| verdict())?;
        }
        Ok(run.skipped.lock().unwrap().take().map_or(Outcome::Passed, Outcome::Skipped))
    }

    fn start(run: Arc<Run>, seed: u64, options: ClientOptions) -> Result<Self> {
        let (instance, faults) = (run.target.start(seed)?, Faults::new(seed));
        let (backend, small_workloads) = (instance.backend.clone(), instance.small_workloads);
        let client = Client::new(faults.wrap(backend.clone()), options)?;
        run.started.lock().unwrap().push((client.clone(), faults.clone(), instance));
        Ok(Self { device: client.device(0)?, client, faults, backend, seed, small_workloads, run })
    }
}
