//! One suite of behaviour rules for every greenroom backend.
//!
//! Each [`Case`] is written once, is named after the rule or scenario that it checks, and runs on any
//! [`Target`]. `cargo test` runs them on the simulator under many seeds; the
//! `greenroom-conformance` binary runs them on any backend.

#[macro_use]
mod harness;
mod cases;
pub mod cluster;
mod kernels;
pub mod layouts;
pub mod script;
pub mod stablehlo;

pub use cases::all as cases;
pub use harness::{Case, Instance, Outcome, Target};
