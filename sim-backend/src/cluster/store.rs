//! A store across a simulated network.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use greenroom_model::cluster::{MemoryStore, Store};
use greenroom_model::{Error, ErrorKind, Result};

use crate::network::Port;
use crate::threads::sleep_unnoted;

pub(super) struct DistantStore {
    pub contents: Arc<MemoryStore>,
    pub port: Port,
}

impl DistantStore {
    /// The delay comes before the call takes effect or after it, and an answer may be lost too.
    fn call<T>(&self, timeout: Duration, call: impl FnOnce(&MemoryStore) -> Result<T>) -> Result<T> {
        let (delay, is_early) = {
            let mut network = self.port.lock();
            (Duration::from_nanos(network.delay()), network.chooser.below(2) == 0)
        };
        let travel = || {
            sleep_unnoted(delay.min(timeout));
            if delay <= timeout && self.port.reaches_store() {
                return Ok(());
            } else if !self.port.has_crashed() {
                sleep_unnoted(timeout.saturating_sub(delay));
            }
            Err(Error::new(
                ErrorKind::Unavailable,
                format!("the simulated store did not answer within {timeout:?}"),
            ))
        };
        if is_early && self.port.reaches_store() {
            call(&self.contents).and_then(|answer| travel().map(|()| answer))
        } else {
            travel().and_then(|()| call(&self.contents))
        }
    }
}

impl Store for DistantStore {
    fn get(&self, key: &str, timeout: Duration) -> Result<Option<Vec<u8>>> {
        self.call(timeout, |store| store.get(key, timeout))
    }

    fn put(&self, key: &str, value: &[u8], timeout: Duration) -> Result<()> {
        self.call(timeout, |store| store.put(key, value, timeout))
    }

    fn insert(&self, key: &str, value: &[u8], timeout: Duration) -> Result<Vec<u8>> {
        self.call(timeout, |store| store.insert(key, value, timeout))
    }

    fn remove_folder(&self, folder: &str, timeout: Duration) -> Result<()> {
        self.call(timeout, |store| store.remove_folder(folder, timeout))
    }
}

impl fmt::Debug for DistantStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a simulated store")
    }
}
