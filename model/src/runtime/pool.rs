//! A queue of jobs, and threads that start on first need and sleep when there are none.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::backend::host::{Host, Parker};
use crate::sync::Mutex;

type Job = Box<dyn FnOnce() + Send>;

pub(crate) struct Pool(Arc<Shared>);

struct Shared {
    host: Arc<dyn Host>,
    name: &'static str,
    most_threads: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    asleep: Vec<Arc<dyn Parker>>,
    threads: usize,
    running: usize,
    closed: bool,
}

impl Pool {
    /// With no threads, jobs wait for `run_one`. With one, they run in order.
    pub fn new(host: Arc<dyn Host>, name: &'static str, most_threads: usize) -> Self {
        Self(Arc::new(Shared { host, name, most_threads, state: Mutex::new(State::default()) }))
    }

    /// Queues a job, which must not panic.
    pub fn push(&self, job: impl FnOnce() + Send + 'static) {
        let mut state = self.0.state.lock();
        state.jobs.push_back(Box::new(job));
        if let Some(sleeper) = state.asleep.pop() {
            drop(state);
            sleeper.unpark();
        } else if state.threads < self.0.most_threads {
            state.threads += 1;
            drop(state);
            self.add_thread();
        }
    }

    /// Runs a queued job on this thread, if there is one.
    pub fn run_one(&self) -> bool {
        let mut state = self.0.state.lock();
        let Some(job) = state.jobs.pop_front() else { return false };
        state.running += 1;
        drop(state);
        job();
        self.0.state.lock().running -= 1;
        true
    }

    pub fn has_queued(&self) -> bool {
        !self.0.state.lock().jobs.is_empty()
    }

    pub fn is_running(&self) -> bool {
        self.0.state.lock().running > 0
    }

    pub fn is_busy(&self) -> bool {
        let state = self.0.state.lock();
        state.running > 0 || !state.jobs.is_empty()
    }

    /// Lets the threads end once the queued jobs are done.
    pub fn close(&self) {
        let mut state = self.0.state.lock();
        state.closed = true;
        let asleep = std::mem::take(&mut state.asleep);
        drop(state);
        asleep.iter().for_each(|sleeper| sleeper.unpark());
    }

    fn add_thread(&self) {
        let shared = self.0.clone();
        let Err(error) = self.0.host.spawn(self.0.name, Box::new(move || shared.serve())) else { return };
        tracing::warn!(%error, "running background work on the calling thread");
        let mut state = self.0.state.lock();
        state.threads -= 1;
        if state.threads == 0 {
            drop(state);
            while self.run_one() {}
        }
    }
}

impl Shared {
    fn serve(&self) {
        let parker = self.host.parker();
        let mut state = self.state.lock();
        loop {
            if let Some(job) = state.jobs.pop_front() {
                state.running += 1;
                drop(state);
                job();
                state = self.state.lock();
                state.running -= 1;
            } else if state.closed {
                return;
            } else {
                state.asleep.push(parker.clone());
                drop(state);
                parker.park(None);
                state = self.state.lock();
                state.asleep.retain(|sleeper| !Arc::ptr_eq(sleeper, &parker));
            }
        }
    }
}
