//! This process as a node of its job: the store, the topology, heartbeats, and what the node keeps for its
//! groups and transfers. Nothing here knows of a device's queues or buffers.

mod environment;
pub mod heartbeat;
mod job_lease;
pub mod link;
mod options;
pub mod peers;
pub mod record;
pub mod rendezvous;
pub mod replica_states;
pub mod scoped_store;
mod slurm;
mod store;
pub mod sweep;
mod topology;
pub mod transfers;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use self::heartbeat::{Heartbeat, NodeInstance};
use self::job_lease::JobLease;
pub use self::options::ClusterOptions;
use self::record::listed;
use self::rendezvous::Rendezvous;
use self::scoped_store::ScopedStore;
pub use self::store::{DirectoryStore, Leases, MemoryStore, Store};
pub use self::topology::{Assignment, DeviceInfo, Topology, TopologyShape};
use self::topology::{DeviceRecord, Report};
use self::transfers::Transfers;
use crate::backend::BackendDevice;
use crate::backend::host::Host;
use crate::sync::Mutex;
use crate::{Error, ErrorKind, Result};

pub(crate) struct Node {
    pub(crate) instance: NodeInstance,
    pub(crate) store: ScopedStore,
    /// A node on its own works it out when asked, since that may load a library.
    topology: OnceLock<Topology>,
    /// For each group, by the digest of its name and devices: the last generation that this node has joined
    /// or skipped.
    pub(crate) generations: Mutex<HashMap<u64, u64>>,
    pub(crate) transfers: Transfers,
    heartbeat: Option<Heartbeat>,
    busy: Busy,
}

/// Held by work that ends without the user's help. The client's shutdown waits until none is held.
#[derive(Clone, Default)]
pub(crate) struct Busy(Arc<()>);

impl Node {
    /// Waits until the whole job has started, if there is more to it than this node.
    pub fn join(
        options: &ClusterOptions,
        host: Arc<dyn Host>,
        platform: &str,
        devices: &[Arc<dyn BackendDevice>],
    ) -> Result<Self> {
        let mut node = Self {
            instance: NodeInstance { node: options.node_id, incarnation: 1 },
            store: ScopedStore::new(options, host),
            topology: OnceLock::new(),
            generations: Mutex::default(),
            transfers: Transfers::new(options.has_peers()),
            heartbeat: None,
            busy: Busy::default(),
        };
        let report = || report(options, platform, devices.iter().map(|device| &**device));
        if let Some(layout) = options.mock_topology {
            node.topology = Topology::mock(layout, report())?.into();
        } else if options.has_peers() {
            let context = format!("node {} cannot join the job {:?}", options.node_id, options.job);
            node.topology = node.exchange(options, &report()).map_err(|error| error.context(context))?.into();
        }
        Ok(node)
    }

    fn exchange(&mut self, options: &ClusterOptions, report: &Report) -> Result<Topology> {
        let (me, nodes) = (options.node_id, Vec::from_iter(0..options.nodes()));
        let timeout = if me == 0 { options.gather_timeout } else { options.join_timeout };
        let mut store = self.store.for_at_most(timeout);
        self.store = self.store.with_lease(JobLease::open(&store, options)?);
        store.lease.clone_from(&self.store.lease);
        self.instance = NodeInstance::claim(&store, options)?;
        self.heartbeat = Some(Heartbeat::start(&self.store, self.instance, options.heartbeat_interval)?);

        let mut rendezvous = Rendezvous::new(store.within("topology"), &nodes, me, report.clone());
        let assemble = |reports: &[Report]| Ok(Topology::assemble(reports)?.to_bytes());
        let Some(verdict) = store.poll(|| rendezvous.advance(assemble))? else {
            let message = match &rendezvous.absent()?[..] {
                [] => format!("node 0 did not publish the topology within {timeout:?}"),
                absent => format!("{} did not start within {timeout:?}", listed("node", absent)),
            };
            return Err(Error::new(ErrorKind::DeadlineExceeded, message));
        };
        let topology = verdict.result().and_then(|bytes| Topology::from_bytes(&bytes));
        topology.and_then(|it| it.check_node(me, report).map(|()| it)).map_err(|error| {
            let hint = "; the store knows this job from an earlier process, and a new run needs a new name";
            let is_restart = self.instance.incarnation > 1;
            if is_restart { Error::new(error.kind(), format!("{}{hint}", error.message())) } else { error }
        })
    }

    /// The id of the client's first device.
    pub(crate) fn first_device(&self) -> usize {
        self.topology.get().map_or(0, |topology| topology.devices_of(self.instance.node).start)
    }

    pub(crate) fn topology(&self, alone: impl FnOnce() -> Report) -> &Topology {
        self.topology.get_or_init(|| Topology::assemble(&[alone()]).expect("a client has devices"))
    }

    pub(crate) fn busy(&self) -> Busy {
        self.busy.clone()
    }

    /// Whether a group is closing, or a transfer is under way.
    pub fn is_busy(&self) -> bool {
        Arc::strong_count(&self.busy.0) > 1
    }

    /// In the child of a fork, where the heartbeat's thread does not exist.
    pub fn forget(&mut self) {
        std::mem::forget(self.heartbeat.take());
    }

    /// Gives back what the backend holds for transfers, once none is left.
    pub fn disconnect(&self, device: usize, backend: &dyn BackendDevice) {
        self.transfers.close_links(device, backend);
    }
}

pub(crate) fn report<'a>(
    options: &ClusterOptions,
    platform: &str,
    devices: impl Iterator<Item = &'a dyn BackendDevice>,
) -> Report {
    let this_machine = || {
        let read = |path| std::fs::read_to_string(path).ok();
        let name = read("/proc/sys/kernel/random/boot_id").or_else(|| read("/etc/hostname"));
        name.or_else(|| std::env::var("HOSTNAME").ok()).unwrap_or_else(|| format!("node {}", options.node_id))
    };
    Report {
        platform: platform.into(),
        node_count: options.nodes() as u32,
        machine: options.machine.clone().unwrap_or_else(this_machine).trim().into(),
        partition: options.partition.map(|index| index as u32),
        devices: devices.map(DeviceRecord::of).collect(),
    }
}
