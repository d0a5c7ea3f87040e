//! Progress without background threads, which is what lets a seed replay a run.
//!
//! Work stays pending for as long as nobody could tell. A wait drives every device and task until
//! its own event resolves. A call after which the user expects something to happen by itself, such
//! as adding a callback, *settles*: it runs everything that can run.
//!
//! # Several threads
//!
//! Any number of threads may drive at once. No thread that settles waits for another's task, so one that
//! cannot finish leaves a request for the others. Four atomics make sure that no request is lost. All are
//! `SeqCst`, because each side writes one value and then reads the other side's.
//!
//! 1. `settle_wanted` is the request, and any thread may set it. Only `settle` clears it, before it looks
//!    for work, so the work that a cleared request was about is seen.
//! 2. A thread reads `settle_wanted` after each outermost `make_progress_inline`, and settles if it is set.
//!    A thread that is driving already, or is in a custom call, cannot settle, so it only sets the flag. A
//!    task need not even do that, since whoever needs its result will drive it.
//! 3. A thread that leaves work to another sets `settle_wanted`, and then checks that the other is still in
//!    its task or step. If so, the other will see the request by rule 2. If not, it goes on itself.
//! 4. `begun` and `ended` count steps, so they differ while some thread is in one. Work can be invisible
//!    during a step. So a thread trusts a look that found no work only if `begun`, read after the look,
//!    equals `ended`, read before it. Otherwise rule 3 applies.
//! 5. `handed_off` is set by the one thread that passes settling to a background thread. While it is set,
//!    the others only set `settle_wanted`. The background thread clears it, and then reads `settle_wanted`
//!    once more, for a request that came just before.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::{Core, Device, Runtime};
use crate::backend::host::Progress;
use crate::role::{self, Role};
use crate::sync::atomic::Ordering;
use crate::sync::per_thread;

/// A device that stays still for this many pauses is held back on purpose, perhaps until this very
/// thread lets it go. A background thread then takes over.
const MOST_QUIET_PAUSES: usize = 1000;
/// A step that has moved something leaves further devices to the next, so that its cost is bounded.
const DEVICES_IN_A_STEP: usize = 8;
/// One poll can wake many tasks. At one task in a step, those that nobody waits for would pile up for ever.
const BACKLOG_FOR_ONE_MORE_TASK: usize = 4;

per_thread! {
    /// The runtimes that this thread is driving.
    #[allow(clippy::missing_const_for_thread_local)]
    static DRIVEN: RefCell<Vec<*const Runtime>> = RefCell::new(Vec::new());
}

/// How many steps all threads together have begun and ended.
#[derive(Default)]
pub(super) struct StepCounts {
    begun: AtomicU64,
    ended: AtomicU64,
    /// The device at which the next step starts polling. It only makes polling fair, so a lost update is
    /// harmless.
    next_device: AtomicUsize,
}

impl Runtime {
    /// Makes sure that everything that can run will run, without any further call.
    pub fn expect_progress(self: &Arc<Self>) {
        if self.progress != Progress::Inline || !self.process.is_current() {
            return;
        }
        match (self.is_driven_here(), role::current()) {
            // Whoever needs this task's result is driving it, or will.
            (true, Role::Task) => {}
            (true, _) | (_, Role::CustomCall) => self.settle_wanted.store(true, Ordering::SeqCst),
            (false, _) => self.settle_or_hand_off(),
        }
    }

    /// Whether anything will happen without a further call.
    pub fn is_busy(&self) -> bool {
        // Work passes between tasks and devices, and could slip between just two looks.
        self.tasks.is_busy() || self.has_device_work() || self.tasks.is_busy()
    }

    /// Whether this thread may stop driving. Another thread's step may have taken work off a device
    /// and not yet woken its task, so that no look sees it. That thread is then asked to settle.
    pub(super) fn may_stop_driving(&self) -> bool {
        let StepCounts { begun, ended, .. } = &self.steps;
        let ended_before = ended.load(Ordering::SeqCst);
        if self.is_busy() {
            return false;
        }
        if begun.load(Ordering::SeqCst) == ended_before {
            return true;
        }
        self.settle_wanted.store(true, Ordering::SeqCst);
        begun.load(Ordering::SeqCst) > ended.load(Ordering::SeqCst)
    }

    /// Whether another thread is in the middle of a task or a backend call.
    pub(super) fn is_other_thread_working(&self) -> bool {
        self.tasks.is_running() || self.any_device(Core::is_issuing)
    }

    pub(super) fn is_driven_here(&self) -> bool {
        DRIVEN.try_with(|driven| driven.borrow().contains(&std::ptr::from_ref(self))).unwrap_or(false)
    }

    pub(super) fn make_progress_inline(self: &Arc<Self>) -> bool {
        let advanced = self.drive(|| self.step());
        if !self.is_driven_here() && (self.settle_wanted.load(Ordering::SeqCst) || self.is_orphaned()) {
            self.settle_or_hand_off();
        }
        advanced
    }

    fn settle_or_hand_off(self: &Arc<Self>) {
        self.settle_wanted.store(true, Ordering::SeqCst);
        if self.handed_off.load(Ordering::SeqCst)
            || self.settle(MOST_QUIET_PAUSES)
            || self.handed_off.swap(true, Ordering::SeqCst)
        {
            return;
        }
        let runtime = self.clone();
        self.pollers.push(move || {
            runtime.settle(usize::MAX);
            runtime.handed_off.store(false, Ordering::SeqCst);
            if runtime.settle_wanted.load(Ordering::SeqCst) {
                runtime.settle_or_hand_off();
            }
        });
    }

    /// Says whether it finished, or else gave up on a device that does not move.
    fn settle(self: &Arc<Self>, most_quiet_pauses: usize) -> bool {
        let mut quiet = (0, self.host.now());
        loop {
            self.settle_wanted.store(false, Ordering::SeqCst);
            while self.tasks.has_queued() || self.has_device_work() {
                if self.drive(|| self.step()) {
                    quiet = (0, self.host.now());
                } else if quiet.0 == most_quiet_pauses {
                    self.settle_wanted.store(true, Ordering::SeqCst);
                    return false;
                } else {
                    quiet.0 += 1;
                    self.drive(|| self.host.pause(self.host.now().saturating_sub(quiet.1), None));
                }
            }
            // A task that another thread is running could be waiting for this thread, so that
            // thread is asked to finish the job instead of being waited for.
            if self.tasks.is_running() {
                self.settle_wanted.store(true, Ordering::SeqCst);
                if self.tasks.is_running() {
                    return true;
                }
            } else if !self.settle_wanted.load(Ordering::SeqCst) && self.may_stop_driving() {
                return true;
            }
        }
    }

    fn step(self: &Arc<Self>) -> bool {
        debug_assert!(self.progress == Progress::Inline, "only then is `active` kept");
        self.steps.begun.fetch_add(1, Ordering::SeqCst);
        let backlog = self.tasks.run_one();
        for _ in 0..backlog.unwrap_or(0) / BACKLOG_FOR_ONE_MORE_TASK {
            self.tasks.run_one();
        }
        let mut advanced = backlog.is_some();
        let first = self.steps.next_device.swap(0, Ordering::Relaxed);
        for (polled, index) in self.active.starting_at(first).enumerate() {
            if advanced && polled >= DEVICES_IN_A_STEP {
                self.steps.next_device.store(index, Ordering::Relaxed);
                break;
            }
            let device = Device::new(self.clone(), index);
            advanced |= device.submit(Core::want_progress).is_ok() && device.poll_queues();
        }
        self.steps.ended.fetch_add(1, Ordering::SeqCst);
        advanced
    }

    fn has_device_work(&self) -> bool {
        self.any_device(Core::is_busy)
    }

    /// `holds` is false of an idle device.
    fn any_device(&self, holds: impl Fn(&Core) -> bool) -> bool {
        let holds = |index: usize| holds(&self.devices[index].core.lock());
        match self.progress {
            Progress::Inline => self.active.starting_at(0).any(holds),
            Progress::Background { .. } => (0..self.devices.len()).any(holds),
        }
    }

    fn drive<T>(&self, body: impl FnOnce() -> T) -> T {
        _ = DRIVEN.try_with(|driven| driven.borrow_mut().push(self));
        let value = body();
        _ = DRIVEN.try_with(|driven| driven.borrow_mut().pop());
        value
    }
}
