//! A key-value store in etcd 3.4 or later, through its JSON gateway.

mod leases;
mod tls;

use std::fmt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use greenroom_model::cluster::{Leases, Store};
use greenroom_model::{Error, ErrorKind, Result};
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::Uri;

const MOST_ANSWER_BYTES: u64 = 96 << 20;
const NO_LEASE: u64 = 0;

/// How to reach an etcd cluster.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct EtcdOptions {
    /// Its members, such as `https://etcd-1:2379`. When one fails, the next call goes to the next.
    pub endpoints: Vec<String>,
    /// A user's name and password.
    pub credentials: Option<(String, String)>,
    /// A PEM file of the authorities to trust. `https` needs it.
    pub authorities: Option<PathBuf>,
    /// PEM files of this client's certificate and private key. Where etcd has authentication on, it
    /// refuses a certificate with a Common Name.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl EtcdOptions {
    /// Endpoints that are separated by commas, with no credentials.
    pub fn new(endpoints: &str) -> Self {
        let endpoints = endpoints.split(',').map(str::trim).filter(|it| !it.is_empty());
        Self { endpoints: endpoints.map(Into::into).collect(), ..Self::default() }
    }

    /// As [`new`](Self::new), with `GREENROOM_ETCD_USER`, `_PASSWORD`, `_CACERT`, `_CERT` and `_KEY`
    /// where they are set.
    pub fn from_env(endpoints: &str) -> Result<Self> {
        let variable =
            |name: &str| std::env::var_os(format!("GREENROOM_ETCD_{name}")).filter(|it| !it.is_empty());
        let pair = |first, second| match (variable(first), variable(second)) {
            (Some(first), Some(second)) => Ok(Some((first, second))),
            (None, None) => Ok(None),
            _ => Err(Error::invalid(format!(
                "set both GREENROOM_ETCD_{first} and GREENROOM_ETCD_{second}, or neither"
            ))),
        };
        Ok(Self {
            credentials: pair("USER", "PASSWORD")?
                .map(|(name, password)| (name.to_string_lossy().into(), password.to_string_lossy().into())),
            authorities: variable("CACERT").map(Into::into),
            identity: pair("CERT", "KEY")?.map(|(certificate, key)| (certificate.into(), key.into())),
            ..Self::new(endpoints)
        })
    }
}

/// It leaves the password out.
impl fmt::Debug for EtcdOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let user = self.credentials.as_ref().map(|(name, _)| name);
        f.debug_struct("EtcdOptions")
            .field("endpoints", &self.endpoints)
            .field("user", &user)
            .finish_non_exhaustive()
    }
}

/// A [`Store`] in etcd, with [`Leases`]. It outlasts a restart of etcd, and uses no proxy.
pub struct EtcdStore {
    options: EtcdOptions,
    agent: Agent,
    /// Counts the failures, and so picks the endpoint. A request that fails raises it to one more than it read, so
    /// threads that fail together move on by only one endpoint.
    failures: AtomicUsize,
    token: Mutex<Option<String>>,
}

impl EtcdStore {
    /// Checks the options and reads the certificates. The first call connects.
    pub fn new(mut options: EtcdOptions) -> Result<Self> {
        if options.endpoints.is_empty() {
            return Err(Error::invalid("etcd needs at least one endpoint"));
        }
        options.endpoints = options.endpoints.iter().map(|it| checked_endpoint(it)).collect::<Result<_>>()?;
        let mut config = Agent::config_builder().http_status_as_error(false).proxy(None).max_redirects(0);
        match options.endpoints.iter().find(|endpoint| !endpoint.starts_with("https:")) {
            Some(plain) if options.authorities.is_some() || options.identity.is_some() => {
                return Err(Error::invalid(format!(
                    "certificates are given, and {plain} is not an https endpoint"
                )));
            }
            _ if options.endpoints.iter().any(|endpoint| endpoint.starts_with("https:")) => {
                config = config.tls_config(tls::config(&options)?)
            }
            _ => {}
        }
        Ok(Self { options, agent: config.build().into(), failures: 0.into(), token: Mutex::default() })
    }

    /// Makes a call, logging in first if need be. A token does not outlast a restart of etcd.
    fn call(&self, method: &str, request: &Value, timeout: Duration) -> Result<Value> {
        let start = Instant::now();
        let post = |method, request, token| {
            self.post(method, request, token, timeout.saturating_sub(start.elapsed()))
        };
        let Some((name, password)) = &self.options.credentials else { return post(method, request, None) };
        let kept = || self.token.lock().unwrap_or_else(PoisonError::into_inner);
        let known = kept().clone();
        if let Some(token) = known {
            match post(method, request, Some(token)) {
                Err(refusal) if refusal.kind() == ErrorKind::FailedPrecondition => {}
                answer => return answer,
            }
        }
        let login = json!({"name": name, "password": password});
        let token = post("auth/authenticate", &login, None)?["token"].as_str().map(String::from);
        kept().clone_from(&token);
        post(method, request, token)
    }

    fn post(&self, method: &str, request: &Value, token: Option<String>, timeout: Duration) -> Result<Value> {
        let (endpoints, failures) = (&self.options.endpoints, self.failures.load(Ordering::Relaxed));
        let endpoint = &endpoints[failures % endpoints.len()];
        let fail = |kind, why: &dyn fmt::Display| {
            if kind == ErrorKind::Unavailable {
                self.failures.fetch_max(failures + 1, Ordering::Relaxed);
            }
            Error::new(kind, format!("etcd at {endpoint}: {why}"))
        };
        let timeout = timeout.clamp(Duration::from_millis(1), Duration::from_secs(3600));
        let mut call =
            self.agent.post(format!("{endpoint}/v3/{method}")).config().timeout_global(Some(timeout)).build();
        if let Some(token) = token {
            call = call.header("Authorization", token);
        }
        let answer = call.send(request.to_string()).and_then(|mut answer| {
            Ok((answer.status(), answer.body_mut().with_config().limit(MOST_ANSWER_BYTES).read_to_vec()?))
        });
        let (status, body) = answer.map_err(|cause| {
            fail(
                if tls::is_refusal(&cause) { ErrorKind::FailedPrecondition } else { ErrorKind::Unavailable },
                &cause,
            )
        })?;
        let mut value: Value = serde_json::from_slice(&body).unwrap_or_default();
        // A streaming method wraps each answer, and may fail after it has sent its status.
        if value["result"].is_object() {
            value = value["result"].take();
        }
        if status.is_success() && value["header"].is_object() {
            return Ok(value);
        }
        let text = String::from_utf8_lossy(&body[..body.len().min(200)]);
        let why = match (
            value["message"].as_str().or(value["error"]["message"].as_str()),
            &self.options.identity,
        ) {
            (Some(message), _) => message.into(),
            (None, Some((certificate, _))) if text.starts_with("CommonName of client") => format!(
                "with authentication on, its JSON gateway refuses a client certificate that has a Common Name, \
                 as {} does: use one whose subject has none, and log in with GREENROOM_ETCD_USER and _PASSWORD",
                certificate.display()
            ),
            (None, _) => format!("an answer that is not etcd's, {status}: {:?}", text.trim()),
        };
        // 408 and 429 are how the gateway says that etcd is slow or busy.
        let may_pass = status.is_server_error()
            || matches!(status.as_u16(), 408 | 429)
            || (status.is_success() && value["error"].is_object());
        Err(fail(if may_pass { ErrorKind::Unavailable } else { ErrorKind::FailedPrecondition }, &why))
    }
}

impl Store for EtcdStore {
    fn get(&self, key: &str, timeout: Duration) -> Result<Option<Vec<u8>>> {
        value_in(&self.call("kv/range", &json!({"key": BASE64.encode(key)}), timeout)?)
    }

    fn put(&self, key: &str, value: &[u8], timeout: Duration) -> Result<()> {
        self.put_leased(key, value, NO_LEASE, timeout)
    }

    fn insert(&self, key: &str, value: &[u8], timeout: Duration) -> Result<Vec<u8>> {
        self.insert_leased(key, value, NO_LEASE, timeout)
    }

    fn remove_folder(&self, folder: &str, timeout: Duration) -> Result<()> {
        // `0` is the character after the slash.
        let [start, end] = ['/', '0'].map(|last| BASE64.encode(format!("{folder}{last}")));
        self.call("kv/deleterange", &json!({"key": start, "range_end": end}), timeout).map(drop)
    }

    fn leases(&self) -> Option<&dyn Leases> {
        Some(self)
    }
}

impl fmt::Debug for EtcdStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EtcdStore").field(&self.options).finish()
    }
}

/// The gateway leaves out what is empty.
fn value_in(range: &Value) -> Result<Option<Vec<u8>>> {
    let Some(entry) = range["kvs"].get(0) else { return Ok(None) };
    BASE64.decode(entry["value"].as_str().unwrap_or_default()).map(Some).map_err(|_| malformed())
}

fn malformed() -> Error {
    Error::new(ErrorKind::Internal, "etcd gave a malformed answer")
}

fn checked_endpoint(endpoint: &str) -> Result<String> {
    if endpoint.contains('@') {
        return Err(Error::invalid("an endpoint of etcd may not hold credentials: give them as options"));
    }
    let uri = endpoint.parse::<Uri>().ok().filter(|uri| uri.query().is_none());
    match uri.as_ref().map(|uri| (uri.scheme_str(), uri.authority(), uri.path())) {
        Some((Some(scheme @ ("http" | "https")), Some(authority), path)) => {
            Ok(format!("{scheme}://{authority}{}", path.trim_end_matches('/')))
        }
        _ => Err(Error::invalid(format!(
            "the endpoint {endpoint:?} is not of the form http://HOST:PORT or https://HOST:PORT"
        ))),
    }
}
