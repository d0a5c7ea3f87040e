//! Host functions. They run one at a time on a thread of their own, with no lock held.
//!
//! A function may tell the program that it has run, in a way that we cannot see. So once it starts, the host counts as
//! knowing all that was before it, which hides races. Each is therefore held back until something needs it.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, Once, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use greenroom_sim::raw::{Marker, Origin, Progress, Queue, Task};

use super::{Driver, Work, submit};
use crate::status::Status;

/// A function that takes longer than this is taken to be waiting for the program.
const PATIENCE: Duration = Duration::from_millis(100);

/// A program that has let this many ticks pass is taken to be waiting for a function that is held back.
const LONGEST_HOLD: u32 = 50;

pub(crate) type HostFunction = Option<extern "C" fn(u64)>;
pub(crate) type StreamCallback = Option<extern "C" fn(u64, u32, u64)>;

#[derive(Clone, Copy)]
pub(crate) enum HostCall {
    Function(extern "C" fn(u64), u64),
    /// With the stream's handle as the program gave it, and its data.
    Callback(extern "C" fn(u64, u32, u64), u64, u64),
}

/// Holds a queue until it is set. The value says whether the host function is then called or skipped.
type Gate = Arc<OnceLock<bool>>;

/// The functions that are held back.
#[derive(Default)]
pub(super) struct Held {
    /// Each with its place in its queue, and its address.
    calls: BTreeMap<Queue, VecDeque<(Marker, Gate, usize)>>,
    ticks: u32,
    /// The addresses of functions that the program has been seen to wait for. They are not held again.
    awaited: BTreeSet<usize>,
}

impl Held {
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// Lets go of those that are before a marker.
    pub fn release_before(&mut self, marker: &Marker) {
        self.calls.retain(|_, calls| {
            while let Some((_, gate, _)) = calls.pop_front_if(|(place, ..)| marker.covers(place)) {
                _ = gate.set(true);
            }
            !calls.is_empty()
        });
    }

    pub fn tick(&mut self) {
        self.ticks += 1;
        if self.ticks >= LONGEST_HOLD {
            for (_, gate, function) in std::mem::take(&mut self.calls).into_values().flatten() {
                self.awaited.insert(function);
                _ = gate.set(true);
            }
        }
    }

    /// Skips every held function. It is for the end of the process, when what they use may be gone.
    pub fn skip_all(&mut self) {
        std::mem::take(&mut self.calls).into_values().flatten().for_each(|(_, gate, _)| _ = gate.set(false));
    }
}

impl Driver {
    /// Adds a function to a queue, which it holds until it returns.
    pub(super) fn issue_host_call(&mut self, queue: Queue, call: HostCall, origin: Origin) {
        // Nothing is then left for the ticker to run, at a time that no seed decides.
        self.run(None);
        let gate = Gate::default();
        let opened = gate.clone();
        let task = move |task: &mut Task<'_>| {
            match opened.get() {
                None => return Ok(Progress::Blocked),
                Some(false) => return Ok(Progress::Done),
                Some(true) if task.state::<Option<Arc<AtomicBool>>>().is_none() => task.tell_host(),
                Some(true) => {}
            }
            let has_returned = task.state::<Option<Arc<AtomicBool>>>().get_or_insert_with(|| call.start());
            Ok(if has_returned.load(SeqCst) { Progress::Done } else { Progress::Blocked })
        };
        self.machine.run_task(queue, Arc::new(task), origin);
        let (place, held) = (self.machine.mark(queue), &mut self.held);
        if held.is_empty() {
            held.ticks = 0;
        }
        held.calls.entry(queue).or_default().push_back((place.clone(), gate, call.address()));
        if held.awaited.contains(&call.address()) {
            held.release_before(&place);
        }
        self.run(Some(&place));
    }
}

struct Calls {
    /// The first is running. The callback thread sets each one's flag when it returns, and its queue's task polls that.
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

    fn address(self) -> usize {
        match self {
            Self::Function(function, _) => function as usize,
            Self::Callback(function, ..) => function as usize,
        }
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
    if is_in_host_function() || super::is_forked() {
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
