//! Moving data between the host's arrays and buffers, and between memory spaces.

mod access;
mod copy;
mod download;
mod fill;
mod host_array;
mod manager;
mod mapping;
mod pending;
mod reader;
mod upload;

pub(crate) use access::{HostAccess, Site, host_bytes};
pub use manager::TransferManager;
pub use pending::Transfer;
pub use upload::Upload;

use crate::Result;
use crate::error::ensure;
use crate::runtime::run_callback;

fn check_range(size: usize, offset: usize, len: usize) -> Result<()> {
    ensure!(
        offset <= size && len <= size - offset,
        "{len} bytes at offset {offset} lie outside the buffer's {size}"
    );
    Ok(())
}

/// A notification that fires exactly once, however the work that it belongs to ends.
pub(crate) struct OnDrop(Option<Box<dyn FnOnce() + Send>>);

impl OnDrop {
    pub fn new(callback: Box<dyn FnOnce() + Send>) -> Self {
        Self(Some(callback))
    }
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(run_callback);
    }
}
