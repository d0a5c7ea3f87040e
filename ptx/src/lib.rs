//! A PTX parser and a checking 32-lane interpreter.

mod error;
mod fault;
mod launch;
mod memory;
mod module;

pub use error::{KernelError, ParseError};
pub use fault::{Fault, FaultKind, Place, Region, Site, SourceLine};
pub use launch::{Access, Checks, Launch, Stats, Window};
pub use memory::Memory;
pub use module::{Instance, Kernel, Module, Param, launch};
