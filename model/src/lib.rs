//! Shapes, programs and the state machine that every greenroom backend runs under.
//!
//! Applications depend on the `greenroom` crate, which re-exports this one beside the backends.

#[allow(dead_code)]
pub mod backend;
mod error;
pub mod host;
#[allow(dead_code)]
mod plan;
pub mod program;
#[allow(dead_code)]
mod role;
mod shape;
#[allow(dead_code)]
mod sync;

pub use error::{Error, ErrorKind, Result};
pub use half::{bf16, f16};
pub use program::{Array, Builder, Grid, Kernel, Module, Param, Program, Struct};
pub use shape::{Element, ElementType, Scalar, Shape};
