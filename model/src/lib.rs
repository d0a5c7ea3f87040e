//! Shapes, programs and the state machine that every greenroom backend runs under.
//!
//! Applications depend on the `greenroom` crate, which re-exports this one beside the backends.

pub mod backend;
mod buffer;
mod client;
pub mod cluster;
mod env;
mod error;
mod event;
mod execute;
pub mod faults;
#[doc(hidden)]
pub mod host_memory;
mod plan;
pub mod program;
mod rare;
mod role;
mod runtime;
mod sealed;
mod shape;
mod state;
mod sync;
pub mod trace;
mod transfer;

pub use backend::custom_call::{CustomCall, DeviceCall, StandInCall};
pub use backend::{Access, DeviceDescription, ForeignStream, Reduction};
pub use buffer::{Buffer, ForeignMemory, RawBuffer};
pub use client::{Allocator, Client, ClientOptions, MemorySpace, Queue};
pub use error::{Error, ErrorKind, Result};
pub use event::{Event, Promise};
pub use execute::{
    Arg, Args, Call, Executable, Execution, HostCall, KernelCall, LaunchArg, LoadOptions, Variable,
};
pub use half::{bf16, f16};
pub use program::{Array, Builder, Grid, Kernel, Module, Param, Program, Struct, TensorMap};
pub use runtime::{Device, GraphStats};
pub use shape::{Element, ElementType, Scalar, Shape};
pub use state::{EventState, LiveBuffer, MemoryKind, MemoryStats, PendingEvent};
pub use transfer::{Transfer, TransferManager, Upload};

/// What greenroom's other crates share with this one. It is no part of the interface, and may change.
#[doc(hidden)]
pub mod internal {
    pub use crate::program::kernel::cubin::check_cubin;
    pub use crate::rare::RARE_PATHS;
    pub use crate::role::{is_inside_backend, observe_panics};
    pub use crate::sealed::Sealed;
    pub use crate::sync::lock;

    pub mod env {
        pub use crate::env::{faults, memory_limit, trace, variable};
    }
}
