//! The handlers for a fault on a protected page, and for the trap after the one instruction that it is opened for.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicUsize, Ordering::Relaxed};

use libc::{REG_EFL, REG_ERR, REG_RIP, SIGSEGV, SIGTRAP, siginfo_t, ucontext_t};

use super::{GUARD, keeping_errno, pages, with};
use crate::driver;

const TRAP_FLAG: i64 = 1 << 8;
/// In a page fault's error code.
const IS_WRITE: i64 = 1 << 1;
/// A gather reads up to 16 places, and each may span two pages.
const MOST_OPEN: usize = 32;

type Handler = extern "C" fn(c_int, &mut siginfo_t, &mut ucontext_t);

pub(crate) const OURS: [c_int; 2] = [SIGSEGV, SIGTRAP];

/// The program's own handler for each, and its flags.
static THEIRS: [(AtomicUsize, AtomicI32); 2] =
    [const { (AtomicUsize::new(libc::SIG_DFL), AtomicI32::new(0)) }; 2];
/// The process in which ours are installed.
static PROCESS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// The addresses whose pages are open for the thread's next instruction, and then zeros.
    static OPEN: Cell<[u64; MOST_OPEN]> = const { Cell::new([0; MOST_OPEN]) };
    /// The last fault that we had no part in, unless its page had just been opened.
    static UNEXPLAINED: Cell<Option<(u64, i64)>> = const { Cell::new(None) };
}

/// The C library's `sigaction`.
///
/// # Safety
/// The new handler must be fit to be one.
pub(crate) unsafe fn real_sigaction(
    signal: c_int,
    new: Option<&libc::sigaction>,
    old: Option<&mut libc::sigaction>,
) -> c_int {
    static REAL: AtomicUsize = AtomicUsize::new(0);
    type Real = unsafe extern "C" fn(c_int, Option<&libc::sigaction>, Option<&mut libc::sigaction>) -> c_int;
    // SAFETY: that is its signature.
    unsafe { std::mem::transmute::<usize, Real>(crate::hooks::next("sigaction", &REAL))(signal, new, old) }
}

fn action(handler: usize, flags: c_int) -> libc::sigaction {
    // SAFETY: zeros are a valid action.
    libc::sigaction { sa_sigaction: handler, sa_flags: flags, ..unsafe { std::mem::zeroed() } }
}

/// Puts our handlers in front of any that the program has by now.
pub(crate) fn install() {
    PROCESS.store(std::process::id(), Relaxed);
    for (signal, handler) in OURS.into_iter().zip([on_fault as Handler, on_trap]) {
        // There is no `SA_ONSTACK`, since a finding needs more stack than that has.
        let (ours, mut old) = (action(handler as usize, libc::SA_SIGINFO | libc::SA_NODEFER), action(0, 0));
        // SAFETY: both are handlers.
        unsafe { real_sigaction(signal, Some(&ours), Some(&mut old)) };
        if old.sa_sigaction != ours.sa_sigaction {
            exchange(signal, Some(&old));
        }
    }
}

/// Reads and perhaps sets the program's own action for a signal, if our handler stands in front of it.
pub(crate) fn exchange(signal: c_int, new: Option<&libc::sigaction>) -> Option<libc::sigaction> {
    let index =
        OURS.iter().position(|&it| it == signal).filter(|_| PROCESS.load(Relaxed) == std::process::id())?;
    let (handler, flags) = &THEIRS[index];
    let old = action(handler.load(Relaxed), flags.load(Relaxed));
    if let Some(new) = new {
        handler.store(new.sa_sigaction, Relaxed);
        flags.store(new.sa_flags, Relaxed);
    }
    Some(old)
}

fn pass_on(signal: c_int, info: &mut siginfo_t, context: &mut ucontext_t) {
    let (handler, flags) = &THEIRS[usize::from(signal == SIGTRAP)];
    let is_once = flags.load(Relaxed) & libc::SA_RESETHAND != 0;
    // SAFETY: the address is a handler's, and one that takes fewer arguments ignores the rest.
    unsafe {
        match if is_once { handler.swap(libc::SIG_DFL, Relaxed) } else { handler.load(Relaxed) } {
            libc::SIG_DFL | libc::SIG_IGN => {
                _ = (real_sigaction(signal, Some(&action(libc::SIG_DFL, 0)), None), libc::raise(signal))
            }
            handler => std::mem::transmute::<usize, Handler>(handler)(signal, info, context),
        }
    }
}

extern "C" fn on_fault(signal: c_int, info: &mut siginfo_t, context: &mut ucontext_t) {
    // SAFETY: this signal has an address.
    let (address, registers) = (unsafe { info.si_addr() } as u64, &mut context.uc_mcontext.gregs);
    let is_sent = info.si_code <= 0;
    if !is_sent && keeping_errno(|| explain(address, registers)) {
        return;
    }
    // Another thread may have opened the page since, so the instruction gets a second try.
    let fault = (address, registers[REG_RIP as usize]);
    if is_sent || UNEXPLAINED.replace(Some(fault)) == Some(fault) {
        if !is_sent {
            // A device's addresses are beyond the processor's, and for those it gives none.
            let is_beyond = info.si_code == libc::SI_KERNEL;
            let suspects = if is_beyond { &registers[..REG_RIP as usize] } else { &[] };
            keeping_errno(|| driver::explain_crash(address, suspects, fault.1 as usize));
        }
        pass_on(signal, info, context);
    }
}

/// Says whether the fault is our doing, and then lets the instruction run.
fn explain(address: u64, registers: &mut [i64; 23]) -> bool {
    if !super::is_in_use() {
        // After `fork`, the thread that has the lock may be gone.
        let is_watched = GUARD.try_lock().map_or(true, |guard| pages::is_watched(&guard, address));
        is_watched.then(|| pages::open(address));
        return false;
    }
    if !with(|guard| guard.is_protected(address)) {
        return false;
    }
    UNEXPLAINED.set(None);
    if driver::is_locked_here() {
        with(|guard| guard.lift(address));
        return true;
    }
    let (writes, instruction) =
        (registers[REG_ERR as usize] & IS_WRITE != 0, registers[REG_RIP as usize] as usize);
    let (is_reported, mut open) =
        (driver::judge_host_access(address..address + 1, writes, Some(instruction)), OPEN.get());
    with(|guard| match open.iter_mut().find(|it| **it == 0).filter(|_| !is_reported) {
        Some(slot) => {
            guard.count_fault(address);
            guard.hold(address..address + 1);
            *slot = address;
            registers[REG_EFL as usize] |= TRAP_FLAG;
        }
        None => guard.give_up(address),
    });
    OPEN.set(open);
    true
}

extern "C" fn on_trap(signal: c_int, info: &mut siginfo_t, context: &mut ucontext_t) {
    let open = OPEN.replace([0; MOST_OPEN]);
    if open[0] == 0 {
        return pass_on(signal, info, context);
    }
    context.uc_mcontext.gregs[REG_EFL as usize] &= !TRAP_FLAG;
    let close = |guard: &mut pages::Guard| {
        open.into_iter().filter(|&it| it != 0).for_each(|it| guard.release(it..it + 1))
    };
    keeping_errno(|| with(close));
}
