//! The executor, so that work with several stages, such as a chunked transfer, is straight-line `async`
//! code that holds no thread while it waits.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use super::Runtime;
use super::pool::Timer;
use crate::role::{self, Role};
use crate::sync::Mutex;
use crate::{Result, user_code};

type Body = Pin<Box<dyn Future<Output = ()> + Send>>;

/// A future that runs on one of the runtime's pools, and its waker.
pub(crate) struct Task {
    runtime: Weak<Runtime>,
    kind: Kind,
    state: Mutex<State>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// On the copy workers, or on a waiting thread if progress is inline.
    Worker,
    /// The user's future, on the callback thread.
    Callback,
    /// Part of a transfer between nodes. It calls the store, which may be slow, so it runs on a thread
    /// that does nothing else. It may also sleep.
    Transfer,
}

enum State {
    Waiting(Body),
    /// A transfer's way to wait. The timer's job owns the body, which therefore ends with the pool's thread.
    Sleeping(Timer),
    /// Queued, being polled, or finished.
    Taken {
        woken: bool,
        /// When to poll it again, if nothing wakes it first.
        due: Duration,
    },
}

impl State {
    const fn taken(woken: bool) -> Self {
        Self::Taken { woken, due: Duration::MAX }
    }
}

impl Runtime {
    /// Starts a task. If it panics it is dropped, which fails the ops that it held.
    pub fn spawn(self: &Arc<Self>, body: impl Future<Output = ()> + Send + 'static) {
        self.spawn_in(Kind::Worker, Box::pin(body));
    }

    /// Starts a task on the callback thread.
    pub fn spawn_as_callback(self: &Arc<Self>, body: impl Future<Output = ()> + Send + 'static) {
        self.spawn_in(Kind::Callback, Box::pin(body));
    }

    fn spawn_in(self: &Arc<Self>, kind: Kind, body: Body) {
        Task::new(self, kind).schedule(self, body);
        if self.is_orphaned() {
            self.expect_progress();
        }
    }
}

impl Task {
    fn new(runtime: &Arc<Runtime>, kind: Kind) -> Arc<Self> {
        Arc::new(Self { runtime: Arc::downgrade(runtime), kind, state: Mutex::new(State::taken(false)) })
    }

    /// A task for the thread of transfers. Its waker can be handed out before it is started.
    pub fn for_transfer(runtime: &Arc<Runtime>) -> Arc<Self> {
        Self::new(runtime, Kind::Transfer)
    }

    /// Starts a task from `for_transfer`. It fails if the thread cannot be started.
    pub fn start(
        self: Arc<Self>,
        runtime: &Runtime,
        body: impl Future<Output = ()> + Send + 'static,
    ) -> Result<()> {
        debug_assert!(self.kind == Kind::Transfer);
        runtime.transfers.push_with_timers(self.transfer_job(Box::pin(body)))
    }

    /// Sleeps until that time, or until the task is woken. Only a transfer's own body may await this.
    pub async fn sleep(&self, until: Duration) {
        debug_assert!(self.kind == Kind::Transfer);
        if let State::Taken { due, .. } = &mut *self.state.lock() {
            *due = until;
        }
        let mut has_slept = false;
        std::future::poll_fn(|_| {
            if std::mem::replace(&mut has_slept, true) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    fn schedule(self: Arc<Self>, runtime: &Runtime, body: Body) {
        let (pool, role) = match self.kind {
            Kind::Worker => (&runtime.tasks, Role::Task),
            Kind::Callback => (&runtime.callbacks, Role::Callback),
            Kind::Transfer => return runtime.transfers.push(self.transfer_job(body)),
        };
        pool.push(move || {
            if let Err(error) = user_code::run(role, || self.poll(body)) {
                tracing::error!(%error);
            }
        });
    }

    fn transfer_job(self: Arc<Self>, body: Body) -> impl FnOnce() + Send {
        move || {
            role::mark_runtime_thread();
            *self.state.lock() = State::taken(false);
            self.poll(body);
        }
    }

    fn poll(self: Arc<Self>, mut body: Body) {
        let waker = Waker::from(self.clone());
        if body.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
            return;
        }
        let mut state = self.state.lock();
        let State::Taken { woken, due } = *state else { unreachable!("a task that is polled is taken") };
        if woken {
            *state = State::taken(false);
            drop(state);
            if let Some(runtime) = self.runtime.upgrade() {
                self.schedule(&runtime, body);
            }
        } else if self.kind == Kind::Transfer {
            let runtime = self.runtime.upgrade().expect("a transfer keeps its runtime");
            *state = State::Sleeping(runtime.transfers.set_timer(due, self.clone().transfer_job(body)));
        } else {
            *state = State::Waiting(body);
        }
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        let Some(runtime) = self.runtime.upgrade().filter(|runtime| runtime.process.is_current()) else {
            return;
        };
        let mut state = self.state.lock();
        let woken = matches!(*state, State::Taken { .. });
        let before = std::mem::replace(&mut *state, State::taken(woken));
        drop(state);
        match before {
            State::Taken { .. } => {}
            State::Sleeping(timer) => runtime.transfers.fire_early(timer),
            State::Waiting(body) => {
                self.schedule(&runtime, body);
                if !runtime.is_driven_here() {
                    runtime.expect_progress();
                }
            }
        }
    }
}
