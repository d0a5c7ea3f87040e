//! Removing the keys of old transfers, so that a job's part of the store stays bounded.
//!
//! All the keys of a transfer are in its receiver's folder, in pages. The receiver removes a page of its
//! inbox once it has read all of it, and a page of receives once no sender can still be waiting for their
//! verdicts. It first says so in [`Swept`]. A sender reads that *after* it has written an offer, so it
//! always learns if the offer went where nobody will look.

use std::collections::BTreeMap;
use std::time::Duration;

use prost::Message;

use super::Node;
use super::heartbeat::NodeInstance;
use super::record::records;
use super::scoped_store::{ScopedStore, ignore_outage};
use crate::Result;

/// How many entries of an inbox, or how many receives, are removed together.
const PAGE: u64 = 64;

const SWEPT: &str = "swept";

/// The pages of one process that are gone, or soon will be.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Swept {
    /// All pages of the inbox before this one.
    #[prost(uint64, tag = "1")]
    inbox: u64,
    /// All pages of receives before this one, except for `kept`.
    #[prost(uint64, tag = "2")]
    receives: u64,
    #[prost(uint64, repeated, tag = "3")]
    kept: Vec<u64>,
}

records!(Swept = "sweep of old transfers");

impl Swept {
    pub fn has_receive(&self, serial: u64) -> bool {
        serial / PAGE < self.receives && !self.kept.contains(&(serial / PAGE))
    }

    /// The first entry of the inbox that is not gone.
    pub fn first_entry(&self) -> u64 {
        self.inbox.saturating_mul(PAGE)
    }
}

/// The keys of the transfers to one process.
pub(crate) struct ReceiverKeys(pub ScopedStore);

impl ReceiverKeys {
    pub fn of(job: &ScopedStore, receiver: NodeInstance) -> Self {
        Self(job.within(&format!("node/{}/{}", receiver.node, receiver.incarnation)))
    }

    /// The page of the inbox that holds an entry, and the entry's key there.
    pub fn entry(&self, entry: u64) -> (ScopedStore, String) {
        (self.page("inbox", entry / PAGE), entry.to_string())
    }

    pub fn receive(&self, serial: u64) -> ScopedStore {
        self.page("receive", serial / PAGE).within(&serial.to_string())
    }

    pub fn swept(&self) -> Result<Swept> {
        self.0.get(SWEPT).map(Option::unwrap_or_default)
    }

    fn page(&self, of: &str, page: u64) -> ScopedStore {
        self.0.within(&format!("{of}/{page}"))
    }
}

/// What a process knows of the pages that it has not removed.
#[derive(Default)]
pub(crate) struct Pages {
    /// How many receives there have been.
    pub serials: u64,
    /// For each page of receives, how many of them have ended, and when the last did.
    receives: BTreeMap<u64, (u64, Duration)>,
    first_of_inbox: u64,
}

impl Pages {
    pub fn new_serial(&mut self) -> u64 {
        let serial = self.serials;
        self.serials += 1;
        self.receives.entry(serial / PAGE).or_default();
        serial
    }

    pub fn end_receive(&mut self, serial: u64, now: Duration) {
        let (ended, last) = self.receives.get_mut(&(serial / PAGE)).expect("only an ended page is removed");
        (*ended, *last) = (*ended + 1, now);
    }

    /// The oldest page whose receives had all ended by `time`.
    fn ended_by(&self, time: Duration) -> Option<u64> {
        self.receives.iter().find(|&(_, &(ended, last))| ended == PAGE && last <= time).map(|(&page, _)| page)
    }
}

impl Node {
    /// Removes one page of receives that ended at least `age` ago, and the inbox's pages that have been
    /// read. Only the thread of transfers calls it, so no two calls overlap.
    pub fn sweep(&self, age: Duration) {
        let (page, read, swept) = {
            let mailbox = self.transfers.mailbox.lock();
            let (pages, time) = (&mailbox.pages, self.store.host.now().checked_sub(age));
            let Some(page) = time.and_then(|time| pages.ended_by(time)) else { return };
            let kept = pages.receives.keys().copied().filter(|&other| other != page).collect();
            let swept = Swept { inbox: mailbox.read / PAGE, receives: pages.serials.div_ceil(PAGE), kept };
            (page, pages.first_of_inbox..swept.inbox, swept)
        };
        let keys = ReceiverKeys::of(&self.store, self.instance);
        let removed = keys.0.put(SWEPT, &swept).and_then(|()| {
            read.clone().try_for_each(|page| keys.page("inbox", page).remove_all())?;
            keys.page("receive", page).remove_all()
        });
        // After an outage the next call tries again. A store that refuses for good keeps its keys.
        if ignore_outage(removed.map(Some)) != Ok(None) {
            let pages = &mut self.transfers.mailbox.lock().pages;
            pages.receives.remove(&page);
            pages.first_of_inbox = read.end;
        }
    }
}
