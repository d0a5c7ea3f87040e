//! Moving data between devices, which may be on different hosts.

use std::fmt;
use std::sync::Arc;

use super::CommunicatorId;
use crate::{ElementType, Result};

/// How a collective combines the values of its ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum. Integers wrap.
    Sum,
    /// Their product. Integers wrap.
    Product,
    /// The least.
    Min,
    /// The greatest.
    Max,
}

/// What a collective does. A rank is a position among those that take part. Data is joined and
/// split in memory order, with one equal part for each rank.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Exchange {
    /// Every rank gets the reduction of all inputs.
    AllReduce(Reduction),
    /// Every rank gets all inputs, joined.
    AllGather,
    /// Rank `r` gets part `r` of the reduction of all inputs.
    ReduceScatter(Reduction),
    /// Rank `r` gets part `r` of each input, joined.
    AllToAll,
    /// Every rank gets the input of one.
    Broadcast {
        /// That rank.
        root: u32,
    },
    /// The second rank of each pair gets the input of the first. One that is sent nothing gets zeros.
    Permute(Arc<[(u32, u32)]>),
}

impl Exchange {
    /// A name such as `all-reduce`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::AllReduce(_) => "all-reduce",
            Self::AllGather => "all-gather",
            Self::ReduceScatter(_) => "reduce-scatter",
            Self::AllToAll => "all-to-all",
            Self::Broadcast { .. } => "broadcast",
            Self::Permute(_) => "permute",
        }
    }

    /// How it combines values, if it does.
    pub fn reduction(&self) -> Option<Reduction> {
        match self {
            Self::AllReduce(reduction) | Self::ReduceScatter(reduction) => Some(*reduction),
            _ => None,
        }
    }
}

impl fmt::Display for Exchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())?;
        match self {
            Self::AllReduce(reduction) | Self::ReduceScatter(reduction) => {
                write!(f, " ({})", ["sum", "product", "min", "max"][*reduction as usize])
            }
            Self::Broadcast { root } => write!(f, " (root {root})"),
            Self::Permute(pairs) => write!(f, " {pairs:?}"),
            Self::AllGather | Self::AllToAll => Ok(()),
        }
    }
}

/// A collective, less its memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Collective {
    /// What it does.
    pub exchange: Exchange,
    /// For a reduction, an integer of 8, 32 or 64 bits, `f16`, `bf16`, `f32` or `f64`. Otherwise `u8`.
    pub element_type: ElementType,
}

impl Collective {
    /// One that does `exchange` with values of this type.
    pub fn new(exchange: Exchange, element_type: ElementType) -> Self {
        Self { exchange, element_type }
    }
}

/// The NVLink domain that a device is in. It prints as `clusterUuid/cliqueId`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fabric {
    /// The cluster's UUID.
    pub cluster: [u8; 16],
    /// The part of the cluster whose devices reach each other's memory.
    pub clique: u32,
}

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, byte) in self.cluster.iter().enumerate() {
            write!(f, "{}{byte:02x}", if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" })?;
        }
        write!(f, "/{}", self.clique)
    }
}

/// One device's connections to others.
///
/// The nth collective of each rank of a communicator pairs with the nth of the others. A transport
/// compares nothing and has no deadlines: ranks that disagree get wrong data or wait for ever.
/// [`destroy`](Self::destroy) may wait for another rank, but not for long.
///
/// The caller keeps these rules, which are NCCL's:
///
/// 1. Ranks must not launch a collective from different captures, so the runtime puts none in a graph.
/// 2. A device's collectives are ordered one after another, whatever their communicators, and all
///    devices agree on that order.
/// 3. [`connect`](Self::connect), and adding a collective to a queue, may block until the other ranks
///    have made the same call. So one thread never makes that call for two ranks.
/// 4. A rank in the same process may write straight into a collective's operands, so it has been
///    [given access](Self::allow_peer_access).
pub trait Transport: Send + Sync {
    /// The device's fabric, if it has one.
    fn fabric(&self) -> Option<Fabric>;

    /// Bytes by which the ranks of one new communicator find each other. Its first rank asks.
    fn invite(&self) -> Result<Vec<u8>>;

    /// This device's end of a communicator, not yet connected.
    fn create(&self, rank: u32, size: u32) -> Result<CommunicatorId>;

    /// Lets collectives on the device with this ordinal, in this process, reach this device's memory,
    /// present and future. It is called before connecting, for each device that may hold another rank.
    fn allow_peer_access(&self, ordinal: usize) -> Result<()> {
        _ = ordinal;
        Ok(())
    }

    /// Starts to connect, which needs the same call by every rank.
    fn connect(&self, communicator: CommunicatorId, invitation: &[u8]) -> Result<()>;

    /// Starts to set up what a collective with an input and an output of these sizes needs, so that
    /// adding one to a queue has nothing left to connect. Every rank makes the same
    /// calls, each when its communicator is ready and idle.
    fn prepare(&self, communicator: CommunicatorId, collective: &Collective, bytes: [usize; 2])
    -> Result<()>;

    /// Whether connecting and preparing have ended. An error means that the communicator is broken.
    fn is_ready(&self, communicator: CommunicatorId) -> Result<bool>;

    /// Makes its collectives end soon, present and future ones, with any values in their outputs.
    /// Other ranks may then wait for ever, or end theirs with wrong values.
    fn abort(&self, communicator: CommunicatorId);

    /// Aborts every communicator of the device.
    fn abort_all(&self);

    /// Destroys a communicator.
    ///
    /// # Safety
    /// No unfinished command uses it.
    unsafe fn destroy(&self, communicator: CommunicatorId);
}
