//! A queue of jobs, and threads that start on first need and sleep when there are none.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::Result;
use crate::backend::host::{Host, Parker};
use crate::sync::Mutex;

type Job = Box<dyn FnOnce() + Send>;

/// Names a job that waits for its time: that time, and a number that no other has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Timer(Duration, u64);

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
    timers: BTreeMap<Timer, Job>,
    timers_made: u64,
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
        if let Err(error) = self.queue(Box::new(job), Shared::serve) {
            tracing::warn!(%error, "running background work on the calling thread");
            if self.0.state.lock().threads == 0 {
                while self.run_one().is_some() {}
            }
        }
    }

    /// Queues a job that may set timers, on a pool of one thread. No other thread can run timers, so
    /// all jobs are dropped if that one cannot start, or if it unwinds in a simulated crash.
    pub(super) fn push_with_timers(&self, job: impl FnOnce() + Send + 'static) -> Result<()> {
        debug_assert_eq!(self.0.most_threads, 1);
        let serve = |shared: &Shared| {
            let _dropper = DropJobs(shared);
            shared.serve();
        };
        self.queue(Box::new(job), serve).inspect_err(|_| drop(DropJobs(&self.0)))
    }

    /// Queues a job for a time on the host's clock. Only the pool's own thread may call this, since it
    /// wakes no other.
    pub(super) fn set_timer(&self, due: Duration, job: impl FnOnce() + Send + 'static) -> Timer {
        let mut state = self.0.state.lock();
        debug_assert!(state.threads == 1 && state.asleep.is_empty());
        state.timers_made += 1;
        let timer = Timer(due, state.timers_made);
        state.timers.insert(timer, Box::new(job));
        timer
    }

    /// Queues a timer's job now, unless its time has come already.
    pub(super) fn fire_early(&self, timer: Timer) {
        let mut state = self.0.state.lock();
        let job = state.timers.remove(&timer);
        state.jobs.extend(job);
        let sleeper = state.asleep.pop();
        drop(state);
        sleeper.inspect(|sleeper| sleeper.unpark());
    }

    /// On a pool of one thread: returns a function that is true once the jobs so far have run, and
    /// `generations` more of the jobs that those lead to.
    pub(super) fn barrier(&self, generations: usize) -> impl Fn() -> bool + use<> {
        fn pass(shared: Arc<Shared>, generations: usize, passed: Arc<OnceLock<()>>) {
            let Some(left) = generations.checked_sub(1) else {
                _ = passed.set(());
                return;
            };
            let pool = shared.clone();
            pool.state.lock().jobs.push_back(Box::new(move || pass(shared, left, passed)));
        }
        let passed = Arc::new(OnceLock::new());
        let state = self.0.state.lock();
        let is_empty = state.running == 0 && state.jobs.is_empty() && state.timers.is_empty();
        drop(state);
        if !is_empty {
            let (shared, passed) = (self.0.clone(), passed.clone());
            _ = self.push_with_timers(move || pass(shared, generations, passed));
        }
        move || is_empty || passed.get().is_some()
    }

    /// Runs a queued job on this thread, if there is one, and says how many are then queued.
    pub fn run_one(&self) -> Option<usize> {
        let mut state = self.0.state.lock();
        let job = state.jobs.pop_front()?;
        state.running += 1;
        drop(state);
        job();
        let mut state = self.0.state.lock();
        state.running -= 1;
        Some(state.jobs.len())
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

    /// Queues a job, and wakes a thread for it or starts one with `serve`. It fails if that does not start.
    fn queue(&self, job: Job, serve: fn(&Shared)) -> Result<()> {
        let mut state = self.0.state.lock();
        state.jobs.push_back(job);
        if let Some(sleeper) = state.asleep.pop() {
            drop(state);
            sleeper.unpark();
        } else if state.threads < self.0.most_threads {
            state.threads += 1;
            drop(state);
            let shared = self.0.clone();
            let started = self.0.host.spawn(self.0.name, Box::new(move || serve(&shared)));
            started.inspect_err(|_| self.0.state.lock().threads -= 1)?;
        }
        Ok(())
    }
}

struct DropJobs<'a>(&'a Shared);

impl Drop for DropJobs<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        let jobs = (std::mem::take(&mut state.jobs), std::mem::take(&mut state.timers));
        // Their destructors may use the pool.
        drop(state);
        drop(jobs);
    }
}

impl Shared {
    fn serve(&self) {
        let parker = self.host.parker();
        let mut state = self.state.lock();
        loop {
            while let Some(first) = state.timers.first_entry().filter(|it| it.key().0 <= self.host.now()) {
                let job = first.remove();
                state.jobs.push_back(job);
            }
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
                let next = state.timers.keys().next().map(|timer| timer.0).filter(|&due| due < Duration::MAX);
                drop(state);
                parker.park(next);
                state = self.state.lock();
                state.asleep.retain(|sleeper| !Arc::ptr_eq(sleeper, &parker));
            }
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::backend::host::Progress;
    use crate::{Error, ErrorKind};

    struct WithoutThreads;

    impl Host for WithoutThreads {
        fn now(&self) -> Duration {
            Duration::ZERO
        }

        fn spawn(&self, _: &str, _: Box<dyn FnOnce() + Send>) -> Result<()> {
            Err(Error::new(ErrorKind::ResourceExhausted, "no more threads"))
        }

        fn parker(&self) -> Arc<dyn Parker> {
            unreachable!("no thread has started")
        }

        fn pause(&self, _: Duration, _: Option<Duration>) {}

        fn progress(&self) -> Progress {
            Progress::Background { workers: 2 }
        }
    }

    #[test]
    fn a_job_runs_on_the_calling_thread_if_no_other_can_start() {
        let (pool, (sender, receiver)) =
            (Pool::new(Arc::new(WithoutThreads), "test", 2), std::sync::mpsc::channel());
        pool.push(move || sender.send(std::thread::current().id()).unwrap());
        assert_eq!(receiver.try_recv(), Ok(std::thread::current().id()));
    }
}
