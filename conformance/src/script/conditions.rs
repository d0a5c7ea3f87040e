//! What a seed draws besides the calls: the client's limits, and the faults.

use std::time::Duration;

use greenroom::faults::{Fault, Faults, When};
use greenroom::{ClientOptions, Error, ErrorKind};

/// The limits and faults that scripts run under. Small limits make "full" a few steps away.
#[derive(Clone, Debug)]
pub struct Conditions {
    pub(super) options: ClientOptions,
    pub(super) seed: u64,
    pub(super) has_own_allocators: bool,
    pub(super) peer_access: bool,
    faults: Vec<Fault>,
    slow_queue: Option<&'static str>,
}

impl Conditions {
    /// The conditions that these bits stand for. Zero is the default client with no faults.
    pub fn decode(bits: u32) -> Self {
        let field = |at: u32| (bits >> at & 3) as usize;
        let mut options = ClientOptions::default();
        options.max_in_flight = [32, 1, 2, 5][field(0)];
        options.graph_budget = [256, 1, 2, 256][field(2)];
        options.cache_bytes = [1 << 30, 0, 1024, 4096][field(4)];
        options.staging_bytes = [160 << 20, 6 << 20, 6 << 20, 10 << 20][field(6)];
        options.memory_limit = (field(8) == 3).then_some(256 * (4 + 8 * field(10)));
        options.retry_out_of_memory = field(12) != 3;
        options.conditional_nodes = field(26) != 3;
        options.track_events = true;
        options.cluster.mock_collectives = field(26) == 2;
        options.cluster.mock_topology = (field(26) == 2).then(|| "1x2x2".parse().expect("it is a shape"));
        let kinds = [
            Fault::DeviceAllocation,
            Fault::PinnedAllocation,
            Fault::Launch,
            Fault::Transfer,
            Fault::GraphBuild,
            Fault::GraphBuildOutOfMemory,
            Fault::GraphUpdate,
            Fault::GraphNeedsRebuild,
        ];
        let enabled = (16..).zip(kinds).filter(|(bit, _)| bits >> bit & 1 == 1).map(|(_, fault)| fault);
        let faults = enabled
            .chain((field(10) >= 2).then_some(Fault::CaptureInterrupted))
            .chain((field(24) == 3).then_some(Fault::LostDevice));
        Self {
            options,
            seed: bits.into(),
            has_own_allocators: field(2) == 3,
            peer_access: field(6) != 2,
            faults: faults.filter(|_| field(14) == 3).collect(),
            slow_queue: (field(28) == 3).then_some(["compute", "upload", "copy", "first"][field(30)]),
        }
    }

    pub(super) fn impose_on(&self, faults: &Faults) {
        for &fault in &self.faults {
            faults.inject(fault, When::Rate(if fault == Fault::LostDevice { 0.01 } else { 0.1 }));
        }
        self.slow_queue.iter().for_each(|name| faults.slow_queues(name, Duration::from_micros(30)));
    }

    /// Whether these conditions could have caused the error.
    pub(super) fn excuse(&self, error: &Error) -> bool {
        match error.kind() {
            ErrorKind::ResourceExhausted => !self.faults.is_empty() || self.options.memory_limit.is_some(),
            ErrorKind::DeviceFault => !self.faults.is_empty(),
            ErrorKind::Unavailable => self.faults.contains(&Fault::LostDevice),
            _ => error.find_cause::<greenroom::backend::CaptureInterrupted>().is_some(),
        }
    }
}
