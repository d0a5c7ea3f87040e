//! Sees the host's own accesses to pinned and managed memory, by protecting the pages that work is using.
//!
//! A page is protected from when an operation has touched it until the host knows that operation's end. A fault
//! there is judged by its exact address. If it is no race, the instruction runs alone with the page open.
//!
//! The driver's lock is taken before the guard's, and no memory of the program's is touched under the guard's.

mod pages;
pub(crate) mod signals;

use std::cell::Cell;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(crate) use self::pages::{Guard, PAGE};
use crate::driver;

static GUARD: Mutex<Guard> = Mutex::new(Guard::new());
static IS_IN_USE: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// A signal's handler may make a system call while its thread has the lock.
    static HAS_LOCK: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn with<T>(body: impl FnOnce(&mut Guard) -> T) -> T {
    HAS_LOCK.set(true);
    let result = body(&mut crate::lock(&GUARD));
    HAS_LOCK.set(false);
    result
}

/// Starts to watch the whole pages within some addresses.
pub(crate) fn watch(addresses: Range<u64>) {
    IS_IN_USE.store(true, Relaxed);
    signals::install();
    with(|guard| guard.add(addresses));
}

pub(crate) fn is_in_use() -> bool {
    IS_IN_USE.load(Relaxed) && !HAS_LOCK.get()
}

/// After `fork`, where CUDA cannot be used and nothing is checked.
pub(crate) fn stop_in_child() {
    IS_IN_USE.store(false, Relaxed);
}

/// Pages that stay open during a system call.
pub(crate) struct Loan(Vec<Range<u64>>);

/// Opens the pages of some buffers, each a start and a length, and judges the kernel's access if that is known.
pub(crate) fn lend(buffers: impl IntoIterator<Item = [u64; 2]>, writes: Option<bool>) -> Loan {
    let mut loan = Loan(Vec::new());
    for addresses in buffers.into_iter().map(|[start, len]| start..start.saturating_add(len)) {
        let Some(was_protected) = with(|guard| guard.hold(addresses.clone())) else { continue };
        if let Some(writes) = writes.filter(|_| was_protected && !driver::is_locked_here()) {
            driver::judge_host_access(addresses.clone(), writes, None);
        }
        loan.0.push(addresses);
    }
    loan
}

impl Drop for Loan {
    fn drop(&mut self) {
        for addresses in self.0.drain(..) {
            keeping_errno(|| with(|guard| guard.release(addresses)));
        }
    }
}

fn keeping_errno<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: it gives the address of this thread's own variable.
    let (errno, saved) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
    let result = body();
    // SAFETY: as above.
    unsafe { *errno = saved };
    result
}
