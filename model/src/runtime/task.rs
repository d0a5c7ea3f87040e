//! A small executor, so that work with several stages, such as a chunked transfer, is straight-line
//! `async` code that holds no thread while it waits.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Wake, Waker};

use super::Runtime;
use crate::role::{self, Role};
use crate::sync::Mutex;

type Body = Pin<Box<dyn Future<Output = ()> + Send>>;

struct Task {
    runtime: Weak<Runtime>,
    /// [`Role::Task`], or [`Role::Callback`] for the user's future.
    role: Role,
    state: Mutex<State>,
}

enum State {
    Waiting(Body),
    /// Queued, being polled, or finished.
    Taken {
        woken: bool,
    },
}

impl Runtime {
    /// Starts a task. If it panics it is dropped, which fails the ops that it held.
    pub fn spawn(self: &Arc<Self>, body: impl Future<Output = ()> + Send + 'static) {
        self.spawn_in(Role::Task, Box::pin(body));
    }

    /// Starts a task on the callback thread.
    pub fn spawn_as_callback(self: &Arc<Self>, body: impl Future<Output = ()> + Send + 'static) {
        self.spawn_in(Role::Callback, Box::pin(body));
    }

    fn spawn_in(self: &Arc<Self>, role: Role, body: Body) {
        let state = Mutex::new(State::Taken { woken: false });
        Arc::new(Task { runtime: Arc::downgrade(self), role, state }).schedule(self, body);
        if self.is_orphaned() {
            self.expect_progress();
        }
    }
}

impl Task {
    fn schedule(self: Arc<Self>, runtime: &Runtime, body: Body) {
        let pool = if self.role == Role::Task { &runtime.tasks } else { &runtime.callbacks };
        pool.push(move || {
            if let Err(error) = role::run_user_code(self.role, || self.poll(body)) {
                tracing::error!(%error);
            }
        });
    }

    fn poll(self: Arc<Self>, mut body: Body) {
        let waker = Waker::from(self.clone());
        if body.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
            return;
        }
        let mut state = self.state.lock();
        if !matches!(*state, State::Taken { woken: true }) {
            *state = State::Waiting(body);
            return;
        }
        *state = State::Taken { woken: false };
        drop(state);
        if let Some(runtime) = self.runtime.upgrade() {
            self.schedule(&runtime, body);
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
        let State::Waiting(body) = std::mem::replace(&mut *state, State::Taken { woken }) else { return };
        drop(state);
        self.schedule(&runtime, body);
        if !runtime.is_driven_here() {
            runtime.expect_progress();
        }
    }
}
