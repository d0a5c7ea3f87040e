//! Fills.

use std::sync::Arc;

use greenroom_sim::raw::TaskFn;

use super::work::done;
use super::{Driver, Work, lock_current};
use crate::stack::Call;
use crate::status::{Result, Status};

/// `CUDA_MEMSET_NODE_PARAMS`, which every fill is turned into.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Fill {
    pub address: u64,
    pub pitch: usize,
    pub value: u32,
    pub element_bytes: u32,
    /// In elements.
    pub width: usize,
    pub height: usize,
}

impl Fill {
    /// Checks a fill that is not empty.
    pub(super) fn check(&self, driver: &mut Driver, call: &Call) -> Result {
        let Self { address, pitch, element_bytes, width, height, .. } = *self;
        let is_aligned = [1, 2, 4].contains(&element_bytes) && address.is_multiple_of(element_bytes.into());
        let row = width.saturating_mul(element_bytes as usize);
        Status::INVALID_VALUE.unless(is_aligned && row > 0 && (height == 1 || height > 1 && row <= pitch))?;
        driver.check_range(address, (height - 1).saturating_mul(pitch).saturating_add(row), call)
    }

    pub(super) fn task(self) -> Arc<TaskFn> {
        let Self { address, pitch, value, element_bytes, width, height } = self;
        let size = element_bytes as usize;
        done(move |task| {
            (0..height).try_for_each(|y| {
                task.fill(address + (y * pitch) as u64, width * size, &value.to_le_bytes()[..size])
            })
        })
    }
}

/// Fills on a stream, or with none, on the default stream, and waits if the memory is the host's.
pub(crate) fn fill(fill: Fill, stream: Option<u64>) -> Result {
    let (call, (mut driver, current)) = (Call::current(), lock_current()?);
    let resolved = driver.stream(stream.unwrap_or(0), current)?;
    if fill.width == 0 || fill.height == 0 {
        return Ok(());
    }
    fill.check(&mut driver, &call)?;
    let waits = stream.is_none() && driver.is_host_memory(fill.address);
    let submitted = driver.submit(resolved, Work::Fill(fill), &call)?;
    drop(driver);
    submitted.filter(|_| waits).map_or(Ok(()), |it| it.wait())
}

macro_rules! fills {
    ($($type:ty: $linear:ident $linear_async:ident $rows:ident $rows_async:ident;)*) => {
        calls! {$(
            fn $linear(address: u64, value: $type, len: usize) {
                $rows(address, 0, value, len, 1)
            }

            fn $linear_async(address: u64, value: $type, len: usize, stream: u64) {
                $rows_async(address, 0, value, len, 1, stream)
            }

            fn $rows(address: u64, pitch: usize, value: $type, width: usize, height: usize) {
                let element_bytes = size_of::<$type>() as u32;
                fill(Fill { address, pitch, value: value.into(), element_bytes, width, height }, None)
            }

            fn $rows_async(address: u64, pitch: usize, value: $type, width: usize, height: usize, stream: u64) {
                let element_bytes = size_of::<$type>() as u32;
                fill(Fill { address, pitch, value: value.into(), element_bytes, width, height }, Some(stream))
            }
        )*}
    };
}

fills! {
    u8: cuMemsetD8_v2 cuMemsetD8Async cuMemsetD2D8_v2 cuMemsetD2D8Async;
    u16: cuMemsetD16_v2 cuMemsetD16Async cuMemsetD2D16_v2 cuMemsetD2D16Async;
    u32: cuMemsetD32_v2 cuMemsetD32Async cuMemsetD2D32_v2 cuMemsetD2D32Async;
}
