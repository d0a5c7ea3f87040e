//! Arrays in files. Each format is a feature of the same name.

#[cfg(feature = "npy")]
pub mod npy;
#[cfg(feature = "safetensors")]
pub mod safetensors;

use std::path::Path;

use crate::{Error, Result};

/// Runs `work` on the file at `path`, and names the file in its error.
fn with_file<T>(verb: &str, path: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    work().map_err(|error| error.context(format_args!("cannot {verb} {}", path.display())))
}

fn invalid(error: impl ToString) -> Error {
    Error::invalid(error.to_string())
}
