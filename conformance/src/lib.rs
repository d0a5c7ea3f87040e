//! One suite of behaviour rules for every greenroom backend.
//!
//! Each [`Case`] is written once, is named after the rule or scenario that it checks, and runs on any
//! [`Target`]. The `greenroom-conformance` command runs them on the simulator or on CUDA. For a backend
//! of your own, write a program around [`main`]:
//!
//! ```no_run
//! # use greenroom::sim::{SimOptions, Simulator};
//! # fn start(seed: u64) -> greenroom::Result<std::sync::Arc<Simulator>> {
//! #     Simulator::new(SimOptions::seeded(seed)).map(Into::into)
//! # }
//! use greenroom_conformance::{Instance, Target};
//!
//! fn main() -> std::process::ExitCode {
//!     greenroom_conformance::main(Target::new(|seed| Ok(Instance::new(start(seed)?))))
//! }
//! ```
//!
//! This crate's example `plain_backend` is such a program, with a whole backend.

#[macro_use]
mod harness;
mod cases;
mod kernels;

// These serve the command, the tests and the fuzz targets. They are no part of the interface.
#[doc(hidden)]
pub mod cluster;
#[doc(hidden)]
pub mod layouts;
#[doc(hidden)]
pub mod runner;
#[doc(hidden)]
pub mod script;
#[doc(hidden)]
pub mod stablehlo;

pub use cases::all as cases;
pub use harness::{Case, Instance, Outcome, Target};
pub use runner::main;
