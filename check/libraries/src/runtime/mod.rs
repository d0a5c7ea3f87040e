//! libcudart, for CUDA 12 and 13, on top of the driver's functions.
//!
//! The runtime's handles are the driver's, and so are most of its enums, structs and error codes. What it
//! adds is state: a context that is made current on first use, each thread's last error, and the kernels and
//! variables that nvcc's code registers.

/// Defines functions that differ from one of the driver's only in name, after running `$prepare`.
macro_rules! forwards {
    ($prepare:path; $($name:ident = $target:ident($($argument:ident: $type:ty),* $(,)?);)*) => {
        exports! {
            crate::status::Result => u32, crate::runtime::finish;
            $(fn $name($($argument: $type),*) {
                $prepare()?;
                crate::driver::$target($($argument),*)
            })*
        }
    };
}

mod copy;
mod device;
mod errors;
mod function;
mod graph;
mod launch;
mod memory;
mod properties;
mod registry;
mod stream;
mod texture;

use std::cell::Cell;

pub(crate) use self::device::{bind, primary};
use crate::status::{Result, Status};

/// The errors that only the runtime has.
impl Status {
    const INVALID_CONFIGURATION: Self = Self(9);
    const INVALID_PITCH: Self = Self(12);
    const INVALID_SYMBOL: Self = Self(13);
    const INVALID_CHANNEL_DESCRIPTOR: Self = Self(20);
    const INVALID_MEMCPY_DIRECTION: Self = Self(21);
    const MISSING_CONFIGURATION: Self = Self(52);
    const INVALID_DEVICE_FUNCTION: Self = Self(98);

    /// Puts the runtime's code in the place of one of the driver's.
    fn replace(self, driver: Self, runtime: Self) -> Self {
        if self == driver { runtime } else { self }
    }
}

#[derive(Clone, Copy)]
enum Version {
    V12,
    V13,
}

impl Version {
    fn number(self) -> i32 {
        match self {
            Self::V12 => 12090,
            Self::V13 => 13000,
        }
    }
}

thread_local! {
    static LAST_ERROR: Cell<u32> = const { Cell::new(0) };
}

pub(crate) fn set_last_error(code: u32) {
    LAST_ERROR.set(code);
}

fn finish(result: Option<Result>) -> u32 {
    let code = crate::driver::finish(result);
    if code != 0 && code != Status::NOT_READY.0 {
        LAST_ERROR.set(code);
    }
    code
}

exports! {
    u32 => u32, |code: Option<u32>| code.unwrap_or(Status::UNKNOWN.0);

    fn cudaGetLastError() {
        LAST_ERROR.take()
    }

    fn cudaPeekAtLastError() {
        LAST_ERROR.get()
    }
}
