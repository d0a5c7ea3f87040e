//! A simulation-first GPU runtime.
//!
//! Write a GPU program once. `cargo test` runs its PTX on a seeded CPU simulator that reports
//! races, leaks and bad accesses; in production the same state machine drives CUDA.
//!
//! ```
//! use greenroom::Program;
//!
//! let mut p = Program::builder("sevens");
//! let x = p.input("i32[3]");
//! p.fill(x, 7);
//! p.output(x);
//! let program = p.build()?;
//!
//! greenroom::client().and_then(|client| {
//!     let x = client.device(0)?.upload(&[1, 2, 3], [3])?;
//!     let [y] = client.load(program)?.execute(x.donate())?;
//!     assert_eq!(y.to_vec::<i32>().wait()?, [7, 7, 7]);
//!     Ok(())
//! })?;
//! # Ok::<(), greenroom::Error>(())
//! ```

mod config;
#[cfg(feature = "dlpack")]
pub mod dlpack;
#[cfg(feature = "etcd")]
pub mod etcd;
#[cfg(any(feature = "npy", feature = "safetensors"))]
pub mod io;

pub use config::{Config, Platform, client};
pub use greenroom_cuda as cuda;
pub use greenroom_model::*;
pub use greenroom_sim as sim;
#[cfg(feature = "stablehlo")]
pub use greenroom_stablehlo::{self as stablehlo, compile};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
