//! Where the nodes of a job meet.

mod directory;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

pub use directory::DirectoryStore;

use crate::Result;
use crate::sync::Mutex;

/// Keys and values that all nodes of a job can reach.
///
/// A read sees every write that has returned. No call waits for a key: the runtime polls, so that it
/// can watch deadlines and peers meanwhile. A call returns within about its `timeout`. Errors of
/// the kinds `Unavailable` and `DeadlineExceeded` are tried again, and others are final.
pub trait Store: fmt::Debug + Send + Sync + 'static {
    /// The value of a key, if it has one.
    fn get(&self, key: &str, timeout: Duration) -> Result<Option<Vec<u8>>>;

    /// Sets a key, whether or not it has a value. Only heartbeats and reports of progress replace one.
    fn put(&self, key: &str, value: &[u8], timeout: Duration) -> Result<()>;

    /// Sets a key unless it has a value, and gives the value that it has afterwards.
    ///
    /// The default is atomic only where `put` refuses to replace a value. Otherwise it may miss two
    /// processes that take one node id at the same moment, or give nodes different errors.
    fn insert(&self, key: &str, value: &[u8], timeout: Duration) -> Result<Vec<u8>> {
        if let Some(earlier) = self.get(key, timeout)? {
            return Ok(earlier);
        }
        let written = self.put(key, value, timeout);
        self.get(key, timeout)?.map_or_else(|| written.map(|()| value.into()), Ok)
    }

    /// Removes every key that starts with `folder` and a slash. It need not be atomic.
    ///
    /// The default removes nothing, so the store grows by a few keys for each buffer that is sent.
    fn remove_folder(&self, folder: &str, timeout: Duration) -> Result<()> {
        _ = (folder, timeout);
        Ok(())
    }

    /// The store's leases, if it has them. A job's keys then go once it has ended, and heartbeats
    /// renew a lease in place of writing.
    fn leases(&self) -> Option<&dyn Leases> {
        None
    }
}

/// Leases as etcd has them: one that is not renewed in time expires, and its keys go with it, all
/// at once. None expires while the store is down. Calls and errors are as for [`Store`].
pub trait Leases {
    /// The id, never 0, of a new lease that lasts at least this long after each renewal.
    fn grant(&self, time_to_live: Duration, timeout: Duration) -> Result<u64>;

    /// Renews a lease, and says whether it still existed.
    fn renew(&self, lease: u64, timeout: Duration) -> Result<bool>;

    /// How long ago a lease was renewed, unless it has expired. It may be up to a second too little,
    /// and may start again from zero when the store restarts.
    fn age(&self, lease: u64, timeout: Duration) -> Result<Option<Duration>>;

    /// [`Store::put`], for a key that goes with the lease. It fails if that has expired.
    fn put_leased(&self, key: &str, value: &[u8], lease: u64, timeout: Duration) -> Result<()>;

    /// [`Store::insert`], likewise. It is atomic.
    fn insert_leased(&self, key: &str, value: &[u8], lease: u64, timeout: Duration) -> Result<Vec<u8>>;
}

/// A store for nodes that are threads of one process.
#[derive(Debug, Default)]
pub struct MemoryStore(Mutex<BTreeMap<String, Vec<u8>>>);

impl Store for MemoryStore {
    fn get(&self, key: &str, _: Duration) -> Result<Option<Vec<u8>>> {
        Ok(self.0.lock().get(key).cloned())
    }

    fn put(&self, key: &str, value: &[u8], _: Duration) -> Result<()> {
        self.0.lock().insert(key.into(), value.into());
        Ok(())
    }

    fn insert(&self, key: &str, value: &[u8], _: Duration) -> Result<Vec<u8>> {
        Ok(self.0.lock().entry(key.into()).or_insert_with(|| value.into()).clone())
    }

    fn remove_folder(&self, folder: &str, _: Duration) -> Result<()> {
        // `0` is the character after the slash.
        self.0.lock().extract_if(format!("{folder}/")..format!("{folder}0"), |_, _| true).for_each(drop);
        Ok(())
    }
}
