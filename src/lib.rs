//! A simulation-first GPU runtime.
//!
//! Write a GPU program once. `cargo test` runs its PTX on a seeded CPU simulator that reports
//! races, leaks and bad accesses; in production the same state machine drives CUDA.
//!
//! ```
//! use greenroom::{Client, Program, Result};
//!
//! fn sevens(client: &Client) -> Result<Vec<i32>> {
//!     let mut p = Program::builder("sevens");
//!     let x = p.input("i32[3]");
//!     p.fill(x, 7);
//!     p.output(x);
//!
//!     let x = client.device(0)?.upload(&[1, 2, 3], [3])?;
//!     let [y] = client.load(p.build()?)?.execute(x.donate())?;
//!     y.to_vec().wait()
//! }
//!
//! assert_eq!(sevens(&greenroom::client()?)?, [7, 7, 7]); // on a GPU, if there is one
//! greenroom::sim::explore(20, sevens); // on the simulator, under 20 schedules
//! # Ok::<(), greenroom::Error>(())
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | Get a device | [`client`](fn@client), [`Config`], [`Client`] |
//! | Move data | [`Device::upload`], [`Buffer`], [`MemorySpace`] |
//! | Run a kernel | [`Module`], [`Builder::launch`], [`Executable`] |
//! | Wait, or order work | [`Event`], [`Promise`] |
//! | Test without a GPU | [`sim::explore`], [`faults`], [`trace`] |
//! | Share memory with cudarc | `cuda::interop`, with the feature `cudarc` |
//! | Use many devices and hosts | [`cluster`] |
//! | Write a backend | [`backend`] |
//!
//! The manual is the folder `docs`, in this crate's package and in its repository.
//!
//! # Features
//!
//! `dlpack`, `etcd`, `nvrtc` and `stablehlo` each add the module of that name, and `npy` and
//! `safetensors` add theirs to `io`. `cudarc` adds `cuda::interop`, and `cli` builds the `greenroom` command.
//! All but `cudarc` and `etcd` are on by default.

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
#[cfg(feature = "nvrtc")]
pub use greenroom_nvrtc as nvrtc;
pub use greenroom_sim as sim;
#[cfg(feature = "stablehlo")]
pub use greenroom_stablehlo as stablehlo;
