//! A store over the caller's key-value callbacks.
//!
//! Those cannot replace a value, so the values of a key `k` are stored in turn as `k#0`, `k#1` and so on.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::Duration;
use std::{fmt, ptr};

use greenroom::cluster::{ClusterOptions, Store};
use greenroom::{Error, ErrorKind, Result};

use crate::abi::{Header, UserData, slice_of};
use crate::error::{Code, Failure};
use crate::lock;

type Callback<Args> = unsafe extern "C" fn(*mut Args) -> Option<Box<Failure>>;

pub(crate) type Getter = (Option<Callback<GetArgs<i32>>>, UserData);
pub(crate) type TryGetter = (Option<Callback<GetArgs<()>>>, UserData);
pub(crate) type Putter = (Option<Callback<PutArgs>>, UserData);

type MakeError = unsafe extern "C" fn(i32, *const u8, usize) -> *mut Failure;

static MAKE_ERROR: MakeError = Failure::from_callback;

/// The struct of both getters. The one that does not wait has no timeout.
#[repr(C)]
pub(crate) struct GetArgs<Timeout> {
    header: Header,
    key: *const u8,
    key_size: usize,
    timeout_ms: Timeout,
    make_error: &'static MakeError,
    data: UserData,
    value: *const u8,
    value_size: usize,
    free_value: Option<unsafe extern "C" fn(*const u8)>,
}

#[repr(C)]
pub(crate) struct PutArgs {
    header: Header,
    key: *const u8,
    key_size: usize,
    value: *const u8,
    value_size: usize,
    make_error: &'static MakeError,
    data: UserData,
}

struct Callbacks {
    get: (Callback<GetArgs<i32>>, UserData),
    try_get: Option<(Callback<GetArgs<()>>, UserData)>,
    put: (Callback<PutArgs>, UserData),
}

/// How many values a key has had, and the last.
#[derive(Clone, Default)]
struct History {
    count: u64,
    last: Option<Vec<u8>>,
}

pub(super) struct CallbackStore {
    callbacks: RwLock<Option<Callbacks>>,
    seen: Mutex<HashMap<String, History>>,
}

impl CallbackStore {
    pub fn new(get: Getter, put: Putter, try_get: Option<TryGetter>) -> Option<Self> {
        let try_get = try_get.and_then(|(callback, data)| Some((callback?, data)));
        let callbacks = Callbacks { get: (get.0?, get.1), try_get, put: (put.0?, put.1) };
        Some(Self { callbacks: RwLock::new(Some(callbacks)), seen: Mutex::default() })
    }

    /// Makes this the store of a job. A node's first client meets the others' first, and so on.
    pub fn serve(self: &Arc<Self>, cluster: &mut ClusterOptions) -> Result<()> {
        let mut job = 0;
        while !self.append(&format!("greenroom/clients/{}", cluster.node_id), job, b"made")? {
            job += 1;
        }
        cluster.store = Some(self.clone());
        cluster.job = format!("pjrt-{job}");
        // Each heartbeat stays in the store for good, and JAX's own notice a death in this time.
        cluster.heartbeat_interval = Duration::from_secs(10);
        cluster.heartbeat_timeout = Duration::from_secs(100);
        Ok(())
    }

    /// Waits for the calls that are under way, and makes no more.
    pub fn close(&self) {
        *self.callbacks.write().unwrap_or_else(PoisonError::into_inner) = None;
    }

    fn with<T>(&self, call: impl FnOnce(&Callbacks) -> Result<T>) -> Result<T> {
        let closed =
            || Error::new(ErrorKind::FailedPrecondition, "the caller's key-value store has been closed");
        call(self.callbacks.read().unwrap_or_else(PoisonError::into_inner).as_ref().ok_or_else(closed)?)
    }

    fn catch_up(&self, key: &str) -> Result<History> {
        let mut history = lock(&self.seen).get(key).cloned().unwrap_or_default();
        while let Some(value) = self.with(|callbacks| callbacks.get(&format!("{key}#{}", history.count)))? {
            history = History { count: history.count + 1, last: Some(value) };
            lock(&self.seen).insert(key.into(), history.clone());
        }
        Ok(history)
    }

    /// Whether `value` became the key's value number `index`, which another process may have set first.
    fn append(&self, key: &str, index: u64, value: &[u8]) -> Result<bool> {
        match self.with(|callbacks| callbacks.put(&format!("{key}#{index}"), value)) {
            Err(error) if Code::of(&error) == Code::ALREADY_EXISTS => Ok(false),
            result => result.map(|()| true),
        }
    }
}

impl Store for CallbackStore {
    fn get(&self, key: &str, _: Duration) -> Result<Option<Vec<u8>>> {
        Ok(self.catch_up(key)?.last)
    }

    fn put(&self, key: &str, value: &[u8], _: Duration) -> Result<()> {
        // Losing the race is as if the other's value had replaced this one.
        self.append(key, self.catch_up(key)?.count, value).map(drop)
    }

    fn insert(&self, key: &str, value: &[u8], _: Duration) -> Result<Vec<u8>> {
        if self.catch_up(key)?.count == 0 {
            self.append(key, 0, value)?;
        }
        Ok(self.catch_up(key)?.last.unwrap_or_else(|| value.into()))
    }
}

impl Callbacks {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        const BRIEF_MS: i32 = 20;
        let (value, absent) = match self.try_get {
            Some(try_get) => (read(try_get, key, ()), Code::NOT_FOUND),
            None => (read(self.get, key, BRIEF_MS), Code::DEADLINE_EXCEEDED),
        };
        match value {
            Err(error) if [absent, Code::NOT_FOUND].contains(&Code::of(&error)) => Ok(None),
            value => value.map(Some),
        }
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let (callback, data) = self.put;
        let mut args = PutArgs {
            header: Header::of::<PutArgs>(),
            key: key.as_ptr(),
            key_size: key.len(),
            value: value.as_ptr(),
            value_size: value.len(),
            make_error: &MAKE_ERROR,
            data,
        };
        // SAFETY: the callback lasts as long as the client, and `close` has not been called.
        unsafe { callback(&raw mut args) }.map_or(Ok(()), |failure| Err(failure.into_error()))
    }
}

fn read<T>((callback, data): (Callback<GetArgs<T>>, UserData), key: &str, timeout_ms: T) -> Result<Vec<u8>> {
    let mut args = GetArgs {
        header: Header::of::<GetArgs<T>>(),
        key: key.as_ptr(),
        key_size: key.len(),
        timeout_ms,
        make_error: &MAKE_ERROR,
        data,
        value: ptr::null(),
        value_size: 0,
        free_value: None,
    };
    // SAFETY: as in `put`. On success the value is ours until we free it.
    unsafe {
        if let Some(failure) = callback(&raw mut args) {
            return Err(failure.into_error());
        }
        let value = slice_of(args.value, args.value_size).map(Vec::from);
        args.free_value.into_iter().for_each(|free| free(args.value));
        value
    }
}

impl fmt::Debug for CallbackStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the caller's key-value store")
    }
}
