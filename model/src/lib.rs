//! Shapes, programs and the state machine that every greenroom backend runs under.
//!
//! Applications depend on the `greenroom` crate, which re-exports this one beside the backends.

pub mod backend;
mod buffer;
mod client;
pub mod cluster;
mod digest;
mod env;
mod error;
mod event;
mod execute;
pub mod faults;
mod fork;
#[doc(hidden)]
pub mod host_memory;
mod node;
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
mod user_code;

pub use backend::custom_call::{CustomCall, DeviceCall, StandInCall};
pub use backend::host_call::HostCall;
pub use backend::{Access, DeviceDescription, ForeignStream, Reduction};
pub use buffer::{Buffer, ForeignMemory, MemorySpace, RawBuffer};
pub use client::{Client, Queue};
pub use error::{Error, ErrorKind, Result};
pub use event::{Event, Promise};
pub use execute::{Arg, Args, Call, Executable, Execution, KernelCall, LaunchArg, LoadOptions, Variable};
pub use half::{bf16, f16};
pub use program::{Array, Builder, Grid, Kernel, Module, Param, Program, Struct, TensorMap};
pub use runtime::{Allocator, ClientOptions, Device, GraphStats};
pub use shape::{Element, ElementType, Scalar, Shape};
pub use state::{EventState, LiveBuffer, MemoryKind, MemoryStats, PendingEvent};
pub use transfer::{Transfer, TransferManager, Upload};

/// What greenroom's other crates share with this one. It is no part of the interface, and may change.
#[doc(hidden)]
pub mod internal {
    pub use crate::fork::Process;
    pub use crate::program::kernel::cubin::check_cubin;
    pub use crate::rare::RARE_PATHS;
    pub use crate::role::is_inside_backend;
    pub use crate::runtime::Unpark;
    pub use crate::sealed::Sealed;
    pub use crate::sync::lock;
    pub use crate::user_code::observe_panics;

    pub mod env {
        pub use crate::env::{faults, memory_limit, trace, variable};
    }
}
