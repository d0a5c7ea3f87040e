//! The extension for profiling, which gives `jax.profiler.trace` the timelines of the process's clients.
//!
//! XLA leaves `struct_size` unset in most of this extension's structs, so they are read as they are
//! declared, and not through `abi`.

mod xspace;

use std::mem::MaybeUninit;
use std::ptr;
use std::time::SystemTime;

use greenroom::{Error, Result};

use crate::abi::without_unwinding;
use crate::client::control::runtimes;
use crate::error::Failure;

/// `PLUGIN_Profiler`.
struct Profiler {
    /// Present while it records.
    started: Option<SystemTime>,
    /// An encoded `XSpace`. Those of several sessions, one after another, read as one.
    collected: Vec<u8>,
}

#[repr(C)]
pub(crate) struct CreateArgs {
    size_and_options: MaybeUninit<[usize; 3]>,
    profiler: MaybeUninit<*mut Profiler>,
}

/// The struct of `Destroy`, `Start` and `Stop`.
#[repr(C)]
pub(crate) struct Args {
    struct_size: MaybeUninit<usize>,
    profiler: *mut Profiler,
}

#[repr(C)]
pub(crate) struct CollectArgs {
    head: Args,
    buffer: *mut u8,
    size: MaybeUninit<usize>,
}

pub(crate) unsafe extern "C" fn create(args: *mut CreateArgs) -> *mut Failure {
    // SAFETY: it is null or the caller's struct.
    guarded(unsafe { args.as_mut() }, |args| {
        args.profiler.write(Box::into_raw(Box::new(Profiler { started: None, collected: Vec::new() })));
        Ok(())
    })
}

pub(crate) unsafe extern "C" fn destroy(args: *mut Args) -> *mut Failure {
    // SAFETY: it is null or the caller's struct.
    guarded(unsafe { args.as_mut() }, |args| {
        let stopped = args.profiler()?.stop();
        // SAFETY: it came from `create`, and the caller does not use it again.
        drop(unsafe { Box::from_raw(args.profiler) });
        stopped
    })
}

pub(crate) unsafe extern "C" fn start(args: *mut Args) -> *mut Failure {
    // SAFETY: it is null or the caller's struct.
    guarded(unsafe { args.as_mut() }, |args| {
        args.profiler()?.started = Some(SystemTime::now());
        runtimes().iter().for_each(|runtime| runtime.recording.resume());
        Ok(())
    })
}

pub(crate) unsafe extern "C" fn stop(args: *mut Args) -> *mut Failure {
    // SAFETY: it is null or the caller's struct.
    guarded(unsafe { args.as_mut() }, |args| args.profiler()?.stop())
}

/// XLA gives no buffer, and reads the plugin's. The header has a caller ask again with its own.
pub(crate) unsafe extern "C" fn collect(args: *mut CollectArgs) -> *mut Failure {
    // SAFETY: it is null or the caller's struct.
    guarded(unsafe { args.as_mut() }, |args| {
        let collected = &mut args.head.profiler()?.collected;
        args.size.write(collected.len());
        if args.buffer.is_null() {
            args.buffer = collected.as_mut_ptr();
        } else {
            // SAFETY: the buffer has the size that an earlier call gave, and may be the plugin's own.
            unsafe { ptr::copy(collected.as_ptr(), args.buffer, collected.len()) };
        }
        Ok(())
    })
}

fn guarded<T>(args: Option<&mut T>, body: impl FnOnce(&mut T) -> Result<()>) -> *mut Failure {
    let null = || Error::invalid("a struct of the profiler is null");
    Failure::of(without_unwinding("PLUGIN_Profiler", || body(args.ok_or_else(null)?)))
}

impl Args {
    fn profiler(&mut self) -> Result<&mut Profiler> {
        // SAFETY: it is null or came from `create`, and one thread uses it at a time.
        unsafe { self.profiler.as_mut() }.ok_or_else(|| Error::invalid("the profiler is null"))
    }
}

impl Profiler {
    fn stop(&mut self) -> Result<()> {
        let Some(started) = self.started.take() else { return Ok(()) };
        for runtime in runtimes() {
            runtime.recording.pause();
            // Work has its times only once it has ended. Its failures stay with its outputs.
            let devices = runtime.client.devices();
            devices.iter().for_each(|device| _ = device.synchronize());
            let flushed = runtime.client.flush_trace();
            self.collected.extend(xspace::encode(&runtime.recording.take_events(), started));
            flushed?;
        }
        Ok(())
    }
}
