//! Where the nodes of a job meet.

mod directory;

use std::collections::HashMap;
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
}

/// A store for nodes that are threads of one process.
#[derive(Debug, Default)]
pub struct MemoryStore(Mutex<HashMap<String, Vec<u8>>>);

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
}
