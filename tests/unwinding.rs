//! A backend's host is safe code, so a panic in it must not leave a task holding a borrowed array.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use greenroom::backend::host::{Host, Parker, Progress};
use greenroom::backend::{Backend, BackendDevice};
use greenroom::faults::Faults;
use greenroom::sim::{SimOptions, Simulator};
use greenroom::{Client, ClientOptions, Result};

#[derive(Clone)]
struct Trapped {
    inner: Arc<dyn Backend>,
    is_armed: Arc<AtomicBool>,
}

impl Backend for Trapped {
    fn platform_name(&self) -> &str {
        "trapped"
    }

    fn platform_version(&self) -> String {
        String::new()
    }

    fn host(&self) -> Arc<dyn Host> {
        Arc::new(self.clone())
    }

    fn devices(&self) -> Vec<Arc<dyn BackendDevice>> {
        self.inner.devices()
    }
}

impl Host for Trapped {
    fn now(&self) -> Duration {
        self.inner.host().now()
    }

    fn spawn(&self, name: &str, body: Box<dyn FnOnce() + Send>) -> Result<()> {
        self.inner.host().spawn(name, body)
    }

    fn parker(&self) -> Arc<dyn Parker> {
        self.inner.host().parker()
    }

    fn pause(&self, waited: Duration, deadline: Option<Duration>) {
        if self.is_armed.swap(false, SeqCst) {
            resume_unwind(Box::new("the trap"));
        }
        self.inner.host().pause(waited, deadline);
    }

    fn progress(&self) -> Progress {
        Progress::Inline
    }
}

#[test]
fn a_borrow_ends_with_the_wait_that_unwinds() -> Result<()> {
    const LEN: usize = 3 << 20;
    let faults = Faults::default();
    let inner = faults.wrap(Arc::new(Simulator::new(SimOptions::default())?));
    let backend = Trapped { inner, is_armed: Arc::default() };
    let client = Client::new(Arc::new(backend.clone()), ClientOptions::default())?;
    let sevens = client.device(0)?.upload(&vec![7u8; LEN], [LEN])?;

    let (hold, mut destination) = (faults.hold_queues(""), vec![0u8; LEN]);
    backend.is_armed.store(true, SeqCst);
    assert!(catch_unwind(AssertUnwindSafe(|| sevens.download_to_slice(&mut destination))).is_err());
    drop((hold, sevens));
    client.shutdown()?;
    assert!(destination == vec![0; LEN]);
    Ok(())
}
