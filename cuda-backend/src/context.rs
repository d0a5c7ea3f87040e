//! Making a context current for one call, and putting the caller's back.

use std::ptr;

use crate::driver::exit::Busy;
use crate::driver::sys::{CUcontext, CUctx_st, CUdevice};
use crate::driver::{Shared, Status, call, query};

/// A context that is known to be live: the primary one is never released, and the caller's is
/// kept by the device.
#[derive(Clone, Copy)]
pub(crate) struct Context(Shared<CUctx_st>);

impl Context {
    /// Creates the primary context if nobody has. Like the CUDA runtime we never release it:
    /// creating it again would cost each new client a large part of a second.
    pub fn primary(device: CUdevice) -> Result<Self, Status> {
        let _busy = Busy::new();
        // SAFETY: the driver checks the device.
        unsafe { query!(cuDevicePrimaryCtxRetain(_, device)) }.map(|raw| Self(Shared(raw)))
    }

    /// # Safety
    /// `raw` stays live for as long as the result is used.
    #[cfg(feature = "cudarc")]
    pub unsafe fn new(raw: CUcontext) -> Self {
        Self(Shared(raw))
    }

    pub fn raw(self) -> CUcontext {
        self.0.0
    }

    /// Makes the context current until the guard drops.
    pub fn enter(self) -> Result<Restore, Status> {
        let restore = Restore::new()?;
        if restore.previous != self.raw() {
            // SAFETY: the context is live.
            unsafe { call!(cuCtxSetCurrent(self.raw())) }?;
        }
        Ok(restore)
    }

    /// As [`Context::enter`] around `body`, with one driver call fewer. `body` returns within
    /// microseconds, and leaves the context current.
    #[inline]
    pub fn briefly<T>(self, body: impl FnOnce() -> T) -> Result<T, Status> {
        let previous = current()?;
        if previous == self.raw() {
            return Ok(body());
        }
        // SAFETY: ours is live, and the driver gave us the other as the thread's own.
        unsafe {
            call!(cuCtxSetCurrent(self.raw()))?;
            let value = body();
            let _ = call!(cuCtxSetCurrent(previous));
            Ok(value)
        }
    }

    /// Records or queries an event, which names its own context. Drivers take these calls whatever
    /// is current; for one that does not, the call is repeated inside the context. Graph calls do
    /// not belong here: without a context, a kernel node's update crashes the driver.
    #[inline]
    pub fn implied(self, call: impl Fn() -> Result<(), Status>) -> Result<(), Status> {
        use crate::driver::sys::{
            CUDA_ERROR_INVALID_CONTEXT, CUDA_ERROR_INVALID_HANDLE, CUDA_ERROR_INVALID_VALUE,
        };
        call().or_else(|status| match status.code {
            CUDA_ERROR_INVALID_CONTEXT | CUDA_ERROR_INVALID_HANDLE | CUDA_ERROR_INVALID_VALUE => {
                let _current = self.enter()?;
                call()
            }
            _ => Err(status),
        })
    }
}

/// On drop, makes the context current that was so when this was created, whatever has run since.
pub(crate) struct Restore {
    previous: CUcontext,
    _busy: Busy,
}

impl Restore {
    pub fn new() -> Result<Self, Status> {
        let _busy = Busy::new();
        Ok(Self { previous: current()?, _busy })
    }
}

impl Drop for Restore {
    fn drop(&mut self) {
        if current().unwrap_or(ptr::null_mut()) != self.previous {
            // SAFETY: the driver gave us this handle as the thread's own.
            let _ = unsafe { call!(cuCtxSetCurrent(self.previous)) };
        }
    }
}

fn current() -> Result<CUcontext, Status> {
    // SAFETY: the call has no requirements.
    unsafe { query!(cuCtxGetCurrent(_)) }
}

/// A context of the caller's, with whatever keeps it live.
pub(crate) type Foreign = (Context, Box<dyn Send + Sync>);
