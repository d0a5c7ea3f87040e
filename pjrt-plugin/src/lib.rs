//! greenroom as a PJRT plugin: the C API that JAX calls, over the `greenroom` crate.
//!
//! JAX users install the wheel from `scripts/build-wheel`. Other callers load the library and call
//! `GetPjrtApi`.

mod abi;
mod buffer;
mod callbacks;
mod client;
mod device;
mod error;
mod event;
mod executable;
mod host;
mod layouts;
mod memory;
mod profiler;
mod shape;
mod table;
mod topology;

use greenroom::internal::lock;
use sha2::{Digest, Sha256};

#[doc(hidden)]
pub use crate::client::control::control;
#[doc(hidden)]
pub use crate::table::{Api, FUNCTION_NAMES};

const PLATFORM_NAME: &str = "greenroom";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The plugin's entry point.
#[unsafe(export_name = "GetPjrtApi")]
pub extern "C" fn get_api() -> &'static Api {
    &table::API
}

fn digest(bytes: &[u8]) -> [u8; 32] {
    Sha256::digest(bytes).into()
}
