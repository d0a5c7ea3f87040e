//! What a node keeps for its transfers, and the messages that their ends exchange.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::task::Waker;

use prost::Message;

use super::heartbeat::NodeInstance;
use super::link::Links;
use super::peers::Peers;
use super::record::{Failure, records, unique_token};
use super::sweep::Pages;
use crate::sync::Mutex;
use crate::{Error, Result};

/// A node's transfers.
pub(crate) struct Transfers {
    /// Tells apart clients that have no peers, since each of those is node 0 of a job that may have no
    /// name. It is 0 for a client with peers.
    pub client_token: u64,
    pub links: Mutex<Links>,
    pub mailbox: Mutex<Mailbox>,
}

impl Transfers {
    pub fn new(has_peers: bool) -> Self {
        let (links, mailbox) = Default::default();
        Self { client_token: if has_peers { 0 } else { unique_token() | 1 }, links, mailbox }
    }
}

#[derive(Default)]
pub(crate) struct Mailbox {
    pub pages: Pages,
    /// The receives that are still waiting for an offer, by serial number.
    pub awaited: BTreeMap<u64, Arc<Control>>,
    /// The task that reads this node's inbox, while there is one.
    pub reader: Option<Waker>,
    /// How many entries of this node's inbox have been read.
    pub read: u64,
    /// For each process, how many entries its inbox is known to have.
    pub written: HashMap<NodeInstance, u64>,
    /// Which other nodes are alive. It is made on first use, and taken out while a receive updates it, so
    /// that the lock is not held during calls to the store.
    pub peers: Option<Peers>,
}

/// What a transfer's handle shares with its task.
pub(crate) struct Control {
    pub waker: Waker,
    pub state: Mutex<ControlState>,
}

#[derive(Default)]
pub(crate) struct ControlState {
    pub descriptor: Option<Result<Descriptor>>,
    pub offer: Option<Offer>,
    pub cancelled: Option<Error>,
    pub is_addressed: bool,
    pub is_dropped: bool,
    pub has_begun: bool,
}

impl Control {
    pub fn new(waker: Waker) -> Arc<Self> {
        Arc::new(Self { waker, state: Mutex::default() })
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut ControlState) -> T) -> T {
        let value = change(&mut self.state.lock());
        self.waker.wake_by_ref();
        value
    }
}

/// A device of one process.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Address {
    #[prost(uint64, tag = "1")]
    pub device: u64,
    #[prost(uint64, tag = "2")]
    pub incarnation: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Descriptor {
    #[prost(string, tag = "1")]
    pub job: String,
    #[prost(message, required, tag = "2")]
    pub receiver: Address,
    #[prost(uint64, tag = "3")]
    pub serial: u64,
    #[prost(string, tag = "4")]
    pub shape: String,
    #[prost(uint64, tag = "5")]
    pub bytes: u64,
    /// See [`Transfers::client_token`].
    #[prost(fixed64, tag = "6")]
    pub client: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Offer {
    /// The serial number of the receive that it is for.
    #[prost(uint64, tag = "1")]
    pub serial: u64,
    #[prost(message, required, tag = "2")]
    pub sender: Address,
    /// Tells two sends to one descriptor apart.
    #[prost(fixed64, tag = "3")]
    pub token: u64,
    #[prost(uint64, tag = "4")]
    pub bytes: u64,
    /// The transport's invitation to the link's communicator, which also identifies the link.
    #[prost(bytes, tag = "5")]
    pub invitation: Vec<u8>,
    #[prost(bool, tag = "6")]
    pub is_new_link: bool,
    /// Why nothing will be sent.
    #[prost(message, optional, tag = "7")]
    pub failure: Option<Failure>,
}

records!(Address = "address", Descriptor = "descriptor", Offer = "offer");
