//! What can be set about a client.

use crate::Result;
use crate::error::ensure;
use crate::runtime::Staging;

/// A client's limits and policies. Each limit holds for each device.
///
/// ```
/// let mut options = greenroom_model::ClientOptions::default();
/// options.memory_limit = Some(1 << 30);
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientOptions {
    /// The most device memory that buffers may take, whether live, pending free or cached. By
    /// default, all that the device has.
    pub memory_limit: Option<usize>,
    /// The same for each of the two host memory spaces. By default there is none.
    pub host_memory_limit: Option<usize>,
    /// Whether an allocation that does not fit waits for pending frees and evicts graphs before it
    /// fails. On by default.
    pub retry_out_of_memory: bool,
    /// The most freed memory that each space keeps for reuse. 1 GiB by default.
    pub cache_bytes: usize,
    /// The most pinned memory that transfers of pageable memory go through. 160 MiB by default,
    /// and at least 6 MiB. It is allocated as it is needed.
    pub staging_bytes: usize,
    /// The most executions in flight. 32 by default.
    pub max_in_flight: usize,
    /// The most graphs kept instantiated. 256 by default.
    pub graph_budget: usize,
    /// Whether loops and branches may become graph nodes where the driver has them. On by default.
    pub conditional_nodes: bool,
    /// Whether [`Client::pending_events`](crate::Client::pending_events) is available, and lazy
    /// labels are computed. Off by default.
    pub track_events: bool,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            memory_limit: None,
            host_memory_limit: None,
            retry_out_of_memory: true,
            cache_bytes: 1 << 30,
            staging_bytes: 160 << 20,
            max_in_flight: 32,
            graph_budget: 256,
            conditional_nodes: true,
            track_events: false,
        }
    }
}

impl ClientOptions {
    pub(crate) fn check(&self) -> Result<()> {
        ensure!(self.max_in_flight > 0, "max_in_flight must be at least 1");
        ensure!(self.graph_budget > 0, "graph_budget must be at least 1");
        ensure!(
            self.staging_bytes >= Staging::LEAST_BYTES,
            "staging_bytes must be at least {}",
            Staging::LEAST_BYTES
        );
        Ok(())
    }
}
