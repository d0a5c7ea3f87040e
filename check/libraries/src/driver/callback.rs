//! Host functions. They run one at a time on a thread of their own, with no lock held.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, Once, PoisonError};
use std::time::{Duration, Instant};

use greenroom_sim::raw::{Progress, Task, TaskFn};

use super::{Work, submit};
use crate::status::Status;

/// A function that takes longer than this is taken to be waiting for the program.
const PATIENCE: Duration = Duration::from_millis(100);

pub(crate) type HostFunction = Option<extern "C" fn(u64)>;
pub(crate) type StreamCallback = Option<extern "C" fn(u64, u32, u64)>;

#[derive(Clone, Copy)]
pub(crate) enum HostCall {
    Function(extern "C" fn(u64), u64),
    /// With the stream's handle as the program gave it, and its data.
    Callback(extern "C" fn(u64, u32, u64), u64, u64),
}

struct Calls {
    /// The first is running.
    due: VecDeque<(HostCall, Arc<AtomicBool>)>,
    began: Option<Instant>,
}

static CALLS: Mutex<Calls> = Mutex::new(Calls { due: VecDeque::new(), began: None });
static CHANGED: Condvar = Condvar::new();

thread_local! {
    static IS_CALLBACK_THREAD: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn is_in_host_function() -> bool {
    IS_CALLBACK_THREAD.get()
}

impl HostCall {
    /// Has it called soon. The flag is set when it has returned.
    pub(super) fn start(self) -> Arc<AtomicBool> {
        static THREAD: Once = Once::new();
        THREAD.call_once(|| {
            drop(std::thread::Builder::new().name("greenroom-host".into()).stack_size(8 << 20).spawn(serve))
        });
        let (has_returned, mut calls) = (Arc::<AtomicBool>::default(), crate::lock(&CALLS));
        calls.due.push_back((self, has_returned.clone()));
        calls.began.get_or_insert_with(Instant::now);
        CHANGED.notify_all();
        has_returned
    }

    /// It holds its queue until the function returns.
    pub(super) fn task(self) -> Arc<TaskFn> {
        Arc::new(move |task: &mut Task<'_>| {
            if task.state::<Option<Arc<AtomicBool>>>().is_none() {
                task.tell_host();
            }
            let has_returned = task.state::<Option<Arc<AtomicBool>>>().get_or_insert_with(|| self.start());
            Ok(if has_returned.load(SeqCst) { Progress::Done } else { Progress::Blocked })
        })
    }
}

fn serve() {
    IS_CALLBACK_THREAD.set(true);
    loop {
        let calls = CHANGED.wait_while(crate::lock(&CALLS), |it| it.due.is_empty());
        let (call, has_returned) = calls.unwrap_or_else(PoisonError::into_inner).due[0].clone();
        match call {
            HostCall::Function(function, data) => function(data),
            HostCall::Callback(function, stream, data) => function(stream, 0, data),
        }
        has_returned.store(true, SeqCst);
        _ = super::lock().map(|mut driver| driver.run(None));
        let mut calls = crate::lock(&CALLS);
        calls.due.pop_front();
        calls.began = (!calls.due.is_empty()).then(Instant::now);
        CHANGED.notify_all();
    }
}

/// At the end of a call, lets the host functions that are due return first, so that a seed replays.
pub(super) fn keep_pace() {
    if is_in_host_function() || super::IS_FORKED.load(SeqCst) {
        return;
    }
    let mut calls = crate::lock(&CALLS);
    while let Some(left) = calls.began.and_then(|began| PATIENCE.checked_sub(began.elapsed())) {
        calls = CHANGED.wait_timeout(calls, left).unwrap_or_else(PoisonError::into_inner).0;
    }
}

/// Sleeps, but not past the return of a host function.
pub(super) fn pause(longest: Duration) {
    drop(CHANGED.wait_timeout(crate::lock(&CALLS), longest));
}

calls! {
    fn cuLaunchHostFunc(stream: u64, function: HostFunction, data: u64) {
        submit(stream, Work::Host(HostCall::Function(function.ok_or(Status::INVALID_VALUE)?, data))).map(drop)
    }

    fn cuStreamAddCallback(stream: u64, callback: StreamCallback, data: u64, flags: u32) {
        let callback = callback.filter(|_| flags == 0).ok_or(Status::INVALID_VALUE)?;
        let (mut driver, current) = super::lock_current()?;
        let resolved = driver.stream(stream, current)?;
        driver.refuse_if_capturing(resolved)?;
        drop(driver);
        submit(stream, Work::Host(HostCall::Callback(callback, stream, data))).map(drop)
    }
}
