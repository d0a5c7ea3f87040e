//! Threads, tasks and time for tests. Outside an exploration they are the operating system's, so
//! the same test runs on a GPU.

use std::fmt;
use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};
use std::pin::{Pin, pin};
use std::sync::{Arc, LazyLock, Mutex};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use greenroom_model::backend::host::{Host, OsHost};
use greenroom_model::internal::{Unpark, lock};

use super::plan::Rotation;
use super::{Awaited, Caller, Member, Occasion, ScheduledHost, ThreadId};

const MOST_CHOICES: usize = 1 << 16;

/// Starts a thread that the exploration schedules. A run lasts until all its threads have ended,
/// and a panic in any of them fails it.
///
/// ```
/// use greenroom_sim::{explore, spawn};
///
/// explore(10, |client| {
///     let (promise, event) = client.promise();
///     let waiter = spawn(move || event.wait());
///     promise.succeed();
///     waiter.join()
/// });
/// ```
#[track_caller]
pub fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    start("thread", body, |body| thread::Builder::new().spawn(body).map(drop))
}

/// Starts an async task that the exploration schedules. Each task has a thread of its own, so it
/// can be preempted between its awaits, as under a multi-threaded executor.
#[track_caller]
pub fn spawn_task<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    let at = Location::caller();
    start("task", move || block_on_at(task, at), |body| thread::Builder::new().spawn(body).map(drop))
}

/// Runs `body`, whose threads may borrow from the caller, and waits for them all.
#[track_caller]
pub fn scope<'env, T>(body: impl for<'scope> FnOnce(&Scope<'scope, 'env>) -> T) -> T {
    let (at, member) = (Location::caller(), Member::current());
    let set_watched = |watched| member.iter().for_each(|me| me.note(|thread| thread.watched = watched));
    let outcome = thread::scope(|inner| {
        let scope = Scope { inner, started: Mutex::default() };
        let mut outcome = catch(|| body(&scope));
        let started = std::mem::take(&mut *lock(&scope.started));
        let ids = Vec::from_iter(started.iter().filter_map(|thread| thread.thread));
        for mut thread in started {
            // They borrow from this frame, so not even a deadlock may end this wait.
            while let Err(payload) = catch(|| block_on_at(&mut thread, at)) {
                outcome = outcome.and(Err(payload));
                if thread.has_ended() {
                    break;
                }
            }
        }
        // A thread that blocked outside greenroom gave its result while it did not have the turn. It still needs a
        // turn in order to end.
        if let Some(me) = &member {
            ids.into_iter().for_each(|id| while me.catch(|| me.outlive(id)).is_err() {});
        }
        // The operating system may be slow to join them, which the watchdog must not take for a block.
        set_watched(false);
        outcome
    });
    set_watched(true);
    outcome.unwrap_or_else(|payload| resume_unwind(payload))
}

/// Runs a future to its end on this thread.
#[track_caller]
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    block_on_at(future.into_future(), Location::caller())
}

/// Lets another thread run. A loop that spins on memory must call this.
#[track_caller]
pub fn yield_now() {
    count_round(Location::caller());
    Member::current().map_or_else(thread::yield_now, |member| member.switch(true));
}

/// Sleeps in virtual time, which jumps ahead whenever every thread is waiting.
#[track_caller]
pub fn sleep(duration: Duration) {
    count_round(Location::caller());
    sleep_unnoted(duration);
}

/// As [`sleep`], for the simulator's own code, which no report should point to.
pub(crate) fn sleep_unnoted(duration: Duration) {
    let host = host();
    host.parker().park(Some(host.now().saturating_add(duration)));
}

/// The virtual time since the run began.
pub fn now() -> Duration {
    host().now()
}

/// A number below `count` that is part of the schedule: seeds vary it, shrinking tries 0, and an
/// exhaustive search tries each. Outside an exploration it is 0.
///
/// # Panics
/// Unless `count` is from 1 to 65,536.
#[track_caller]
pub fn choose(count: usize) -> usize {
    assert!((1..=MOST_CHOICES).contains(&count), "`choose` takes 1 to {MOST_CHOICES} options, not {count}");
    note_call(Location::caller());
    let numbers = Rotation { sorted: &Vec::from_iter(0..count), first: 0 };
    Member::current().map_or(0, |me| me.enter().decide(me.id, Occasion::Number, numbers))
}

/// Starts threads that may borrow: see [`scope`].
pub struct Scope<'scope, 'env> {
    inner: &'scope thread::Scope<'scope, 'env>,
    started: Mutex<Vec<JoinHandle<()>>>,
}

impl<'scope> Scope<'scope, '_> {
    /// As [`spawn`].
    #[track_caller]
    pub fn spawn<T: Send + 'scope>(&self, body: impl FnOnce() -> T + Send + 'scope) -> JoinHandle<T> {
        let slot = Slot::new();
        let filled = slot.clone();
        let body = move || {
            let outcome = catch(body);
            let panicked = outcome.is_err();
            Slot::fill(&filled, outcome);
            if panicked {
                resume_unwind(Box::new("a scoped thread panicked"));
            }
        };
        let end =
            start("thread", body, |body| thread::Builder::new().spawn_scoped(self.inner, body).map(drop));
        let handle = JoinHandle { slot, thread: end.thread };
        lock(&self.started).push(end);
        handle
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

/// The result of a thread or a task. Await it, or call [`JoinHandle::join`]. Dropping it cancels
/// nothing.
pub struct JoinHandle<T> {
    slot: Arc<Mutex<Slot<T>>>,
    thread: Option<ThreadId>,
}

impl<T> JoinHandle<T> {
    /// Waits for the result. If the thread panicked, so does this.
    #[track_caller]
    pub fn join(self) -> T {
        block_on(self)
    }

    /// Whether the thread has ended. If not, an exploration lets another thread run, as [`yield_now`] does.
    #[track_caller]
    pub fn is_finished(&self) -> bool {
        let has_ended = self.has_ended();
        if !has_ended && Member::current().is_some() {
            yield_now();
        }
        has_ended
    }

    fn has_ended(&self) -> bool {
        lock(&self.slot).is_finished
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let mut slot = lock(&self.slot);
        if let Some(outcome) = slot.outcome.take() {
            drop(slot);
            return Poll::Ready(outcome.unwrap_or_else(|payload| resume_unwind(payload)));
        }
        slot.waker = Some(context.waker().clone());
        if let Some((member, id)) = Member::current().zip(self.thread) {
            member.note(|thread| thread.note_awaited(Awaited::Thread(id)));
        }
        Poll::Pending
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle").field("is_finished", &self.has_ended()).finish_non_exhaustive()
    }
}

struct Slot<T> {
    outcome: Option<thread::Result<T>>,
    is_finished: bool,
    waker: Option<Waker>,
}

impl<T> Slot<T> {
    fn new() -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { outcome: None, is_finished: false, waker: None }))
    }

    fn fill(slot: &Mutex<Self>, outcome: thread::Result<T>) {
        let filled = Self { outcome: Some(outcome), is_finished: true, waker: None };
        let waiting = std::mem::replace(&mut *lock(slot), filled);
        waiting.waker.into_iter().for_each(Waker::wake);
    }
}

#[track_caller]
fn start<'a, T: Send + 'a>(
    kind: &str,
    body: impl FnOnce() -> T + Send + 'a,
    launch: impl FnOnce(Box<dyn FnOnce() + Send + 'a>) -> std::io::Result<()>,
) -> JoinHandle<T> {
    let (at, parent) = (Location::caller(), Member::current());
    let child =
        parent.as_ref().map(|parent| parent.threads.add(|id| format!("{kind} {id}"), true, parent.place()));
    let slot = Slot::new();
    let (filled, started) = (slot.clone(), child.clone());
    let body = move || {
        note_call(at);
        Slot::fill(&filled, catch(body));
    };
    let launched = launch(Box::new(move || match started {
        Some(member) => member.run(body),
        None => body(),
    }));
    if let Err(error) = launched {
        child.inspect(Member::cancel);
        panic!("cannot start a {kind}: {error}");
    }
    note_call(at);
    parent.inspect(|parent| parent.switch(false));
    JoinHandle { slot, thread: child.map(|child| child.id) }
}

fn block_on_at<T>(future: impl Future<Output = T>, at: Caller) -> T {
    let (parker, mut future) = (host().parker(), pin!(future));
    let waker = Waker::from(Arc::new(Unpark(parker.clone())));
    loop {
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return value;
        }
        note_call(at);
        // A future that wakes itself never parks, and must not keep the turn.
        Member::current().inspect(|member| member.switch(false));
        parker.park(None);
    }
}

pub(crate) fn host() -> Arc<dyn Host> {
    static OS: LazyLock<Arc<OsHost>> = LazyLock::new(Arc::default);
    match Member::current() {
        Some(member) => Arc::new(ScheduledHost(member.threads.clone(), member.place())),
        None => OS.clone(),
    }
}

fn catch<T>(body: impl FnOnce() -> T) -> thread::Result<T> {
    match Member::current() {
        Some(member) => member.catch(body),
        None => catch_unwind(AssertUnwindSafe(body)),
    }
}

fn count_round(at: Caller) {
    note_call(at);
    Member::current().inspect(|member| member.count_round(None));
}

fn note_call(at: Caller) {
    Member::current().inspect(|member| member.note(|thread| thread.at = Some(at)));
}
