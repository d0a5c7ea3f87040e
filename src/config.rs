//! Choosing a backend, and making a client on it.

use std::ffi::OsStr;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::{Arc, Once};

use greenroom_cuda::{self as cuda, CudaBackend, CudaOptions};
use greenroom_model::backend::Backend;
use greenroom_model::backend::host::Progress;
use greenroom_model::cluster::{ClusterOptions, DirectoryStore, Store};
use greenroom_model::faults::Faults;
use greenroom_model::internal::env::{self, variable};
use greenroom_model::{Client, ClientOptions, Error, Result, trace};
use greenroom_sim::{SimOptions, Simulator};

/// Each launcher's variables for a process's number and for the count of processes, innermost first.
const RANK_VARIABLES: [(&str, &str); 4] = [
    ("GREENROOM_NODE_ID", "GREENROOM_NODES"),
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
];

/// Where launchers give a job a name that lasts through restarts.
const JOB_VARIABLES: [&str; 4] = ["GREENROOM_JOB", "TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE", "SLURM_JOB_ID"];

/// A client as the environment asks for it: see [`Config::from_env`].
#[track_caller]
pub fn client() -> Result<Client> {
    Config::from_env()?.build()
}

/// The backends that come with greenroom.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Platform {
    /// NVIDIA GPUs.
    Cuda,
    /// The CPU simulator.
    Sim,
}

impl FromStr for Platform {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "cuda" => Ok(Self::Cuda),
            "sim" => Ok(Self::Sim),
            _ => Err(Error::invalid(format!("there is no backend {name:?}: use `cuda` or `sim`"))),
        }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cuda => "cuda",
            Self::Sim => "sim",
        })
    }
}

/// Everything that goes into a client. Start from a constructor and set the rest.
///
/// ```
/// let mut config = greenroom::Config::default();
/// config.platform = Some(greenroom::Platform::Sim);
/// config.client.memory_limit = Some(1024);
///
/// let error = config.build()?.device(0)?.upload(&[0u8; 2048], [2048]).unwrap_err();
/// assert_eq!(error.kind(), greenroom::ErrorKind::ResourceExhausted);
/// # Ok::<(), greenroom::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Config {
    /// The backend. With none it is CUDA, or the simulator, with a warning, where no driver is
    /// installed. A driver that is installed and broken is an error.
    pub platform: Option<Platform>,
    /// The limits and policies, on any backend.
    pub client: ClientOptions,
    /// The simulator's settings, if it is chosen.
    pub simulator: SimOptions,
    /// CUDA's settings, if it is chosen.
    pub cuda: CudaOptions,
    /// A file to write a trace to, which opens in Perfetto. Clients and ranks may [share it](trace::record_shared).
    pub trace: Option<PathBuf>,
    /// A trace in memory, beside any in a file.
    #[doc(hidden)]
    pub recording: Option<trace::Recording>,
    /// Faults to inject.
    pub faults: Option<Faults>,
}

impl Config {
    /// The defaults, with these variables where they are set and not empty.
    ///
    /// | Variable | Value |
    /// |---|---|
    /// | `GREENROOM_BACKEND` | `cuda` or `sim` |
    /// | `GREENROOM_SEED`, `GREENROOM_SIM_DEVICES` | Numbers |
    /// | `GREENROOM_ALLOW`, `GREENROOM_DENY` | [Rules for findings](crate::sim::Levels), between commas |
    /// | `GREENROOM_TRACE` | A file |
    /// | `GREENROOM_MEMORY_LIMIT` | Bytes for each device, such as `4096`, `512MiB` or `1.5GB` |
    /// | `GREENROOM_FAULTS` | A list for [`Faults::inject_listed`] |
    /// | `GREENROOM_STORE` | A shared directory or etcd's endpoints: see [`ClusterOptions::from_env`] |
    pub fn from_env() -> Result<Self> {
        let simulator = SimOptions::from_env()?;
        let mut client = ClientOptions::default();
        client.memory_limit = env::memory_limit()?;
        if let Some(store) = variable("GREENROOM_STORE", open_store)? {
            client.cluster = ClusterOptions::from_env(store)?;
        }
        Ok(Self {
            client,
            platform: variable("GREENROOM_BACKEND", |name| name.to_string_lossy().parse())?,
            trace: env::trace(),
            recording: None,
            faults: env::faults(simulator.seed)?,
            simulator,
            cuda: CudaOptions::default(),
        })
    }

    /// The backend that [`Config::build`] uses.
    pub fn chosen_platform(&self) -> Platform {
        self.platform
            .unwrap_or_else(|| if cuda::is_driver_installed() { Platform::Cuda } else { Platform::Sim })
    }

    /// Starts the backend and makes a client.
    #[track_caller]
    pub fn build(&self) -> Result<Client> {
        Ok(self.build_with_simulator()?.0)
    }

    /// As [`Self::build`], with the simulator if that is the backend.
    #[doc(hidden)]
    #[track_caller]
    pub fn build_with_simulator(&self) -> Result<(Client, Option<Arc<Simulator>>)> {
        if self.chosen_platform() == Platform::Cuda {
            return Ok((self.build_on(Arc::new(CudaBackend::new(self.cuda.clone())?))?, None));
        }
        if self.platform.is_none() {
            warn_of_fallback();
        }
        let mut options = self.simulator.clone();
        if self.client.cluster.node_count > Some(1)
            && options.progress == Progress::Inline
            && self.client.cluster.store.is_some()
        {
            // Other processes do not share this one's virtual time.
            options.progress = Progress::Background { workers: 2 };
        }
        let simulator = Arc::new(Simulator::new(options)?);
        Ok((self.build_on(simulator.clone())?, Some(simulator)))
    }

    /// Makes a client on a backend of the caller's, with this trace, these faults and these options.
    #[track_caller]
    pub fn build_on(&self, mut backend: Arc<dyn Backend>) -> Result<Client> {
        if let Some(path) = &self.trace {
            backend = trace::record_shared(backend, path, self.rank())?;
        }
        if let Some(recording) = &self.recording {
            backend = recording.record(backend, "client");
        }
        if let Some(faults) = &self.faults {
            faults.check_devices(backend.devices().len())?;
            backend = faults.wrap(backend);
        }
        Client::new(backend, self.client.clone())
    }

    /// This process's place in its job. A launcher gives it one even if the client joins no cluster.
    fn rank(&self) -> Option<trace::Rank> {
        let number = |name| std::env::var(name).ok()?.trim().parse().ok();
        let launched = RANK_VARIABLES.iter().filter_map(|(id, count)| number(id).zip(number(count)));
        let cluster = &self.client.cluster;
        let mut places = cluster.node_count.map(|count| (cluster.node_id, count)).into_iter().chain(launched);
        let joined = Some(cluster.job.clone()).filter(|name| !name.is_empty());
        let name = joined.or_else(|| JOB_VARIABLES.iter().find_map(|name| std::env::var(name).ok()));
        let job = name.map(|name| BuildHasherDefault::<DefaultHasher>::new().hash_one(name));
        places.find(|&(_, count)| count > 1).map(|(id, count)| trace::Rank { id, count, job })
    }
}

fn open_store(place: &OsStr) -> Result<Arc<dyn Store>> {
    let address =
        place.to_str().filter(|place| !place.contains('/')).and_then(|place| place.rsplit_once(':'));
    if let Some((host, port)) = address.filter(|(_, port)| port.parse::<u16>().is_ok()) {
        return Err(Error::invalid(format!(
            "write etcd's address as http://{host}:{port}, or a directory with a `/`"
        )));
    }
    match place.to_str().filter(|place| place.contains("://")) {
        None => Ok(Arc::new(DirectoryStore::new(place)?)),
        #[cfg(feature = "etcd")]
        Some(endpoints) => {
            Ok(Arc::new(crate::etcd::EtcdStore::new(crate::etcd::EtcdOptions::from_env(endpoints)?)?))
        }
        #[cfg(not(feature = "etcd"))]
        Some(_) => Err(Error::invalid("a store in etcd needs greenroom's feature `etcd`")),
    }
}

/// Straight to stderr: a program that runs a thousand times slower should say why even with no logger.
fn warn_of_fallback() {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        use std::io::Write;
        let warning = "no CUDA driver is installed, so this runs on the CPU simulator; \
                       set GREENROOM_BACKEND=sim to say that you want that";
        _ = writeln!(std::io::stderr(), "greenroom: warning: {warning}");
    });
}
