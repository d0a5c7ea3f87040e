//! The keys of the store that have one prefix, read and written as typed records, with retries and a
//! deadline.

use std::sync::Arc;
use std::time::Duration;

use super::job_lease::JobLease;
use super::{ClusterOptions, Leases, MemoryStore, Store};
use crate::backend::host::Host;
use crate::digest::Digest;
use crate::sealed::Sealed;
use crate::{Error, ErrorKind, Result};

const SHORTEST_PAUSE: Duration = Duration::from_micros(200);

/// The least and the greatest timeout of one call to the store. Between them, a call gets the time that is
/// left until the deadline.
const CALL_TIME: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(2)];

#[derive(Clone)]
pub(crate) struct ScopedStore {
    store: Arc<dyn Store>,
    prefix: String,
    /// The lease that every written key is attached to, if the store has leases.
    pub lease: Option<Arc<JobLease>>,
    pub host: Arc<dyn Host>,
    /// The longest that a node takes to see what another has written, while the store is well.
    pub poll_interval: Duration,
    deadline: Duration,
}

impl ScopedStore {
    /// The job's part of its store. A node without peers gets a store of its own.
    pub fn new(options: &ClusterOptions, host: Arc<dyn Host>) -> Self {
        let is_plain = |c: &char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
        let plain: String = options.job.chars().filter(is_plain).take(64).collect();
        let digest = if plain == options.job {
            String::new()
        } else {
            format!("+{:x}", Digest::new().of(&options.job).0)
        };
        Self {
            store: options.store.clone().filter(|_| options.has_peers()).unwrap_or_else(private_store),
            prefix: format!("greenroom/{plain}{digest}/"),
            lease: None,
            host,
            poll_interval: (options.heartbeat_interval / 4).min(options.collective_timeout / 8),
            deadline: Duration::MAX,
        }
    }

    pub fn within(&self, folder: &str) -> Self {
        Self { prefix: format!("{}{folder}/", self.prefix), ..self.clone() }
    }

    /// An empty store in memory, which no other node can see.
    pub fn private(&self) -> Self {
        Self { store: private_store(), lease: None, ..self.clone() }
    }

    pub fn with_lease(&self, lease: Option<JobLease>) -> Self {
        Self { lease: lease.map(Arc::new), ..self.clone() }
    }

    pub fn leases(&self) -> Option<&dyn Leases> {
        self.store.leases()
    }

    /// The same keys, with a deadline for calls and polls that is `timeout` from now.
    pub fn for_at_most(&self, timeout: Duration) -> Self {
        Self { deadline: self.host.now().saturating_add(timeout), ..self.clone() }
    }

    pub fn get<R: Sealed>(&self, key: &str) -> Result<Option<R>> {
        self.live_lease()?;
        let bytes = self.store.get(&self.key(key), self.call_time())?;
        bytes.map(|bytes| self.unseal(key, &bytes)).transpose()
    }

    pub fn put(&self, key: &str, record: &impl Sealed) -> Result<()> {
        let (key, value) = (self.key(key), record.seal());
        match self.live_lease()? {
            Some((leases, lease)) => leases.put_leased(&key, &value, lease, self.call_time()),
            None => self.store.put(&key, &value, self.call_time()),
        }
    }

    /// Writes a record unless the key has one, and returns the record that the key has afterwards.
    pub fn insert<R: Sealed>(&self, key: &str, record: &R) -> Result<R> {
        let (whole_key, value) = (self.key(key), record.seal());
        let stored = match self.live_lease()? {
            Some((leases, lease)) => leases.insert_leased(&whole_key, &value, lease, self.call_time()),
            None => self.store.insert(&whole_key, &value, self.call_time()),
        };
        self.unseal(key, &stored?)
    }

    /// Removes every key that has the prefix.
    pub fn remove_all(&self) -> Result<()> {
        self.store.remove_folder(self.prefix.trim_end_matches('/'), self.call_time())
    }

    /// Calls `ask` until it returns a value, and retries while the store is unreachable. At the deadline it
    /// returns `None`, or an error if the store is still unreachable.
    pub fn poll<T>(&self, mut ask: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
        let (start, parker) = (self.host.now(), self.host.parker());
        loop {
            let (answer, now) = (ask(), self.host.now());
            match answer {
                Err(error) if is_transient(&error) && now >= self.deadline => {
                    let message = format!("the key-value store cannot be reached: {}", error.message());
                    return Err(Error::new(ErrorKind::Unavailable, message));
                }
                Err(error) if is_transient(&error) => tracing::debug!(%error, "the store does not answer"),
                Ok(None) if now < self.deadline => {}
                answer => return answer,
            }
            parker.park(Some(self.next_poll(start).min(self.deadline)));
        }
    }

    /// Repeats a call until the store answers it.
    pub fn persist<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        self.poll(|| call().map(Some)).map(|answer| answer.expect("a call that succeeds has an answer"))
    }

    /// When to poll next for something that has been awaited since `start`. The pause grows with the wait,
    /// up to `poll_interval`.
    pub fn next_poll(&self, start: Duration) -> Duration {
        let now = self.host.now();
        now.saturating_add((now.saturating_sub(start) / 2).max(SHORTEST_PAUSE).min(self.poll_interval))
    }

    fn live_lease(&self) -> Result<Option<(&dyn Leases, u64)>> {
        let Some(lease) = &self.lease else { return Ok(None) };
        lease.check().map(|()| self.leases().map(|leases| (leases, lease.id)))
    }

    fn key(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    fn unseal<R: Sealed>(&self, key: &str, bytes: &[u8]) -> Result<R> {
        R::unseal(bytes).map_err(|error| error.context(format_args!("in the store, at {}", self.key(key))))
    }

    pub fn call_time(&self) -> Duration {
        self.deadline.saturating_sub(self.host.now()).clamp(CALL_TIME[0], CALL_TIME[1])
    }
}

fn private_store() -> Arc<dyn Store> {
    Arc::new(MemoryStore::default())
}

/// Whether a store's error may go away by itself.
fn is_transient(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::DeadlineExceeded)
}

/// While the store is unreachable, reports that there is no answer yet, so that the caller polls again and
/// does not fail.
pub(crate) fn ignore_outage<T>(answer: Result<Option<T>>) -> Result<Option<T>> {
    answer.or_else(|error| if is_transient(&error) { Ok(None) } else { Err(error) })
}
