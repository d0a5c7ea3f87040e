//! A program's constants, which share one buffer on the device.

use std::collections::HashMap;
use std::sync::Arc;

use crate::backend::ALIGNMENT;
use crate::{Buffer, Device, Result, Shape};

/// Up to this size the constants are gathered on the host, which saves a transfer for each.
const MOST_GATHERED_BYTES: usize = 1 << 20;

/// The program's own bytes, each distinct constant once.
#[derive(Debug, Default)]
pub(crate) struct Constants {
    offsets: HashMap<Arc<[u8]>, usize>,
    len: usize,
}

impl Constants {
    /// Gives a constant its place in the buffer.
    pub fn add(&mut self, bytes: &Arc<[u8]>) -> usize {
        *self.offsets.entry(bytes.clone()).or_insert_with(|| {
            let offset = self.len.next_multiple_of(ALIGNMENT);
            self.len = offset + bytes.len();
            offset
        })
    }

    /// Starts to fill the buffer, if one is needed.
    #[track_caller]
    pub fn upload(self, device: &Device, name: &str) -> Result<Option<Buffer>> {
        let (memory, shape) = (device.memory(), Shape::of_bytes(self.len));
        let mut pieces = Vec::from_iter(self.offsets);
        pieces.sort_by_key(|&(_, offset)| offset);
        if self.len <= MOST_GATHERED_BYTES {
            let mut all = vec![0; self.len];
            pieces.iter().for_each(|(bytes, offset)| all[*offset..][..bytes.len()].copy_from_slice(bytes));
            return if all.is_empty() {
                Ok(None)
            } else {
                memory.upload_as(&shape).named(name).copy(&all).map(Some)
            };
        }
        let (manager, mut buffers) = memory.transfer_manager(&[shape])?;
        for (bytes, offset) in pieces {
            match offset + bytes.len() == self.len {
                true => manager.write_last_chunk(0, offset, bytes)?,
                false => manager.write_chunk(0, offset, bytes)?,
            };
        }
        Ok(buffers.pop().map(|buffer| buffer.named(name)))
    }
}
