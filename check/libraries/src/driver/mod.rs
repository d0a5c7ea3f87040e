//! libcuda, on the simulator's machine.
//!
//! All state is one [`Driver`] under one lock. A call takes it, changes what it must and never waits with it held.
//! Releasing it [settles](Driver::settle) what the machine has done meanwhile.

/// Defines functions of the driver's.
macro_rules! calls {
    ($($functions:tt)*) => {
        exports! { crate::status::Result => u32, crate::driver::finish; $($functions)* }
    };
}

mod array;
mod attributes;
mod callback;
mod capture;
mod context;
mod copy;
mod device;
mod entry;
mod errors;
mod event;
mod fill;
mod function;
mod graph;
mod host_access;
mod host_memory;
pub(crate) mod image;
mod launch;
mod library;
mod lines;
mod link;
mod managed;
mod memory;
pub(crate) mod module;
mod pointer;
mod pool;
mod progress;
mod stream;
mod tensor_map;
mod texture;
mod work;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, OnceLock};

use greenroom_check::protocol::Message;
use greenroom_model::faults::{Fault, Faults};
use greenroom_model::internal::Process;
use greenroom_sim::SimOptions;
use greenroom_sim::raw::RawMachine;

pub(crate) use self::{
    array::*, callback::*, capture::*, context::*, copy::*, device::*, entry::*, errors::*, event::*,
    fill::*, function::*, graph::*, host_access::open_buffers, host_memory::*, launch::*, library::*,
    managed::*, memory::*, pointer::*, pool::*, progress::*, stream::*, texture::*, work::*,
};
use crate::report;
use crate::status::{Result, Status};
use crate::table::Table;

/// The version of CUDA that we stand in for.
const VERSION: i32 = 13000;

/// Above the simulator's own, since these programs were not written with it in mind.
const BUDGET: u64 = 1 << 30;

static DRIVER: OnceLock<Result<Mutex<Driver>>> = OnceLock::new();
/// The process that started the driver.
static OWNER: OnceLock<Process> = OnceLock::new();

thread_local! {
    static HAS_LOCK: Cell<bool> = const { Cell::new(false) };
}

pub(crate) struct Driver {
    machine: RawMachine,
    faults: Faults,
    devices: Vec<Device>,
    contexts: Table<Context>,
    streams: Table<Stream>,
    events: Table<Event>,
    captures: Table<Capture>,
    /// By address.
    allocations: BTreeMap<u64, Allocation>,
    /// How many of them are managed.
    managed: usize,
    /// Whether an address of pinned memory has gone to a device, where any kernel could find it.
    may_hold_host_pointers: bool,
    held: callback::Held,
    pools: Table<Pool>,
    arrays: Table<Array>,
    modules: Table<module::Module>,
    functions: Table<Function>,
    libraries: Table<Library>,
    kernels: Table<LibraryKernel>,
    graphs: Graphs,
    progress: progress::State,
}

/// Whether this is a child of the process that started the driver. CUDA cannot be used there.
fn is_forked() -> bool {
    OWNER.get().is_some_and(|owner| !owner.is_current())
}

impl Driver {
    fn start() -> Result<Mutex<Self>> {
        extern "C" fn stop_guarding() {
            crate::guard::stop_in_child();
        }
        let (settings, devices) = (report::settings(), Device::visible());
        report::send(&Message::Started);
        // This asks the loader, whose lock must not be taken under ours.
        crate::python::is_present();
        Status::NO_DEVICE.unless(!devices.is_empty())?;
        let mut options = SimOptions::seeded(settings.seed);
        (options.devices, options.profile) = (devices.len(), report::gpu());
        options.threads = report::environment().threads;
        options.line_counts = settings.counts_lines.then(Default::default);
        let progress = progress::State::new(options.line_counts.clone());
        options.instruction_budget = settings.budget.unwrap_or(BUDGET);
        let machine = RawMachine::new(options, settings.traces).map_err(|_| Status::UNKNOWN)?;
        let faults = Faults::new(settings.seed);
        faults.inject_listed(&settings.faults).map_err(|_| Status::UNKNOWN)?;
        OWNER.get_or_init(Process::current);
        // SAFETY: the handler only stores to atomics.
        unsafe { libc::pthread_atfork(None, None, Some(stop_guarding)) };
        host_access::install_handlers();
        Ok(Mutex::new(Self {
            machine,
            faults,
            devices,
            contexts: Table::new(Status::INVALID_CONTEXT),
            streams: Table::new(Status::INVALID_HANDLE),
            events: Table::new(Status::INVALID_HANDLE),
            captures: Table::new(Status::ILLEGAL_STATE),
            allocations: BTreeMap::new(),
            managed: 0,
            may_hold_host_pointers: false,
            held: callback::Held::default(),
            pools: Table::new(Status::INVALID_VALUE),
            arrays: Table::new(Status::INVALID_HANDLE),
            modules: Table::new(Status::INVALID_HANDLE),
            functions: Table::new(Status::INVALID_HANDLE),
            libraries: Table::new(Status::INVALID_HANDLE),
            kernels: Table::new(Status::INVALID_HANDLE),
            graphs: Graphs::new(),
            progress,
        }))
    }

    /// Fails if `--faults` makes this call on a device fail.
    fn inject(&mut self, device: usize, fault: Fault, status: Status) -> Result {
        status.unless(!self.faults.strikes(self.devices[device].ordinal, fault))
    }
}

/// The driver, for one thread.
pub(crate) struct Locked(MutexGuard<'static, Driver>);

fn lock() -> Result<Locked> {
    let mutex = DRIVER.get().filter(|_| !is_forked()).ok_or(Status::NOT_INITIALIZED)?;
    debug_assert!(!is_locked_here(), "the driver's lock is not reentrant");
    debug_assert!(!crate::guard::is_locked_here(), "the driver's lock is taken before the guard's");
    let driver = crate::lock(mutex.as_ref().map_err(|&status| status)?);
    HAS_LOCK.set(true);
    Ok(Locked(driver))
}

/// The driver and the thread's context, which must be fit for work.
fn lock_current() -> Result<(Locked, Current)> {
    let mut driver = lock()?;
    let current = driver.current()?;
    Ok((driver, current))
}

pub(crate) fn is_locked_here() -> bool {
    HAS_LOCK.get()
}

impl Deref for Locked {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        &self.0
    }
}

impl DerefMut for Locked {
    fn deref_mut(&mut self) -> &mut Driver {
        &mut self.0
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.0.settle();
        }
        HAS_LOCK.set(false);
    }
}

pub(crate) fn finish(result: Option<Result>) -> u32 {
    callback::keep_pace();
    result.unwrap_or(Err(Status::UNKNOWN)).err().map_or(0, |status| status.0)
}

/// `cuInit`, for our other libraries.
pub(crate) fn init() -> Result {
    Status::NOT_INITIALIZED.unless(!is_forked())?;
    DRIVER.get_or_init(Driver::start).as_ref().map(drop).map_err(|&status| status)
}

calls! {
    fn cuInit(flags: u32) {
        Status::INVALID_VALUE.unless(flags == 0)?;
        crate::python::turn_on_numba_lines();
        init()
    }

    fn cuDriverGetVersion(version: crate::pointer::Out<'_, i32>) {
        version.set(VERSION)
    }
}
