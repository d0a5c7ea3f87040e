//! loom as the runtime's host, over the simulator's devices.

use std::sync::Arc;
use std::time::Duration;

use greenroom_model::backend::host::{Host, Parker, Progress};
use greenroom_model::backend::{Backend, BackendDevice};
use greenroom_model::{Client, ClientOptions, Result};
use greenroom_sim::{Pace, SimOptions, Simulator};
use loom::sync::{Condvar, Mutex};
use loom::thread::JoinHandle;

/// loom's own stacks are too small for a debug build of the runtime.
pub fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    loom::thread::Builder::new().stack_size(1 << 17).spawn(body).unwrap()
}

/// Checks `model` under every interleaving with up to `LOOM_MAX_PREEMPTIONS` preemptions, 2 by
/// default. After each, everything must have been freed, and the simulator must have found nothing.
pub fn check(progress: Progress, configure: fn(&mut ClientOptions), model: fn(&Client)) {
    check_on(1, progress, configure, model);
}

/// As [`check`], with so many devices.
pub fn check_on(devices: usize, progress: Progress, configure: fn(&mut ClientOptions), model: fn(&Client)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(2);
    builder.max_branches = 100_000;
    builder.check(move || spawn(move || run(devices, progress, configure, model)).join().unwrap());
}

fn run(devices: usize, progress: Progress, configure: fn(&mut ClientOptions), model: fn(&Client)) {
    let mut sim = SimOptions::default();
    sim.devices = devices;
    // Work then ends at the first poll, while races are still found: that rests on ordering alone.
    sim.pace = Some(Pace::Eager);
    let simulator = Simulator::new(sim).unwrap();
    let host = Arc::new(LoomHost { progress, threads: Default::default() });
    let mut options = ClientOptions::default();
    configure(&mut options);

    let client = Client::new(Arc::new(Hosted(simulator.clone(), host.clone())), options).unwrap();
    model(&client);
    drop(client);
    let next_thread = || host.threads.lock().unwrap().pop();
    std::iter::from_fn(next_thread).for_each(|thread| thread.join().unwrap());
    simulator.finish().unwrap();
}

struct Hosted(Simulator, Arc<LoomHost>);

impl Backend for Hosted {
    fn platform_name(&self) -> &str {
        "loom"
    }

    fn platform_version(&self) -> String {
        String::new()
    }

    fn host(&self) -> Arc<dyn Host> {
        self.1.clone()
    }

    fn devices(&self) -> Vec<Arc<dyn BackendDevice>> {
        self.0.devices()
    }
}

struct LoomHost {
    progress: Progress,
    /// Never held across a switch, so loom need not see it.
    threads: std::sync::Mutex<Vec<JoinHandle<()>>>,
}

impl Host for LoomHost {
    fn now(&self) -> Duration {
        Duration::ZERO
    }

    fn spawn(&self, _name: &str, body: Box<dyn FnOnce() + Send>) -> Result<()> {
        let thread = spawn(body);
        self.threads.lock().unwrap().push(thread);
        Ok(())
    }

    fn parker(&self) -> Arc<dyn Parker> {
        Arc::new(Flag::default())
    }

    fn pause(&self, _waited: Duration, _deadline: Option<Duration>) {
        loom::thread::yield_now();
    }

    fn progress(&self) -> Progress {
        self.progress
    }
}

/// A lost wake-up leaves a thread on this for ever, which loom reports as a deadlock.
#[derive(Default)]
pub struct Flag {
    raised: Mutex<bool>,
    changed: Condvar,
}

impl Parker for Flag {
    fn park(&self, _deadline: Option<Duration>) {
        let mut raised = self.raised.lock().unwrap();
        while !*raised {
            raised = self.changed.wait(raised).unwrap();
        }
        *raised = false;
    }

    fn unpark(&self) {
        *self.raised.lock().unwrap() = true;
        self.changed.notify_one();
    }
}
