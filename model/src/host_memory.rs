//! Allocations whose size comes from input. Where the usual ones abort the process, these give
//! `ResourceExhausted`.

use std::sync::Arc;

use bytemuck::Zeroable;

use crate::{Error, ErrorKind, Result};

/// The error for `bytes` that could not be had.
pub fn exhausted(bytes: usize) -> Error {
    Error::new(ErrorKind::ResourceExhausted, format!("the host has no memory for {bytes} bytes"))
}

/// An empty vector with room for exactly `count` values.
pub fn with_capacity<T>(count: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(count).map_err(|_| exhausted(count.saturating_mul(size_of::<T>())))?;
    Ok(values)
}

/// `count` zeros.
pub fn zeroed<T: Zeroable>(count: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(count).map_err(|()| exhausted(count.saturating_mul(size_of::<T>())))
}

/// A copy of `values`.
pub fn copy<T: Copy>(values: &[T]) -> Result<Vec<T>> {
    let mut copy = with_capacity(values.len())?;
    copy.extend_from_slice(values);
    Ok(copy)
}

/// A copy of `bytes` that can be shared.
pub fn shared(bytes: &[u8]) -> Result<Arc<[u8]>> {
    // Stable Rust cannot make an `Arc` fallibly.
    check_room(bytes.len()).map(|()| bytes.into())
}

/// Checks that `bytes` can be allocated, just before code that has no way to fail allocates them.
pub fn check_room(bytes: usize) -> Result<()> {
    // Headers and rounding take a little more.
    const MARGIN: usize = 4096;
    // The optimiser would remove an allocation that nothing uses.
    let room = std::hint::black_box(with_capacity::<u8>(bytes.saturating_add(MARGIN)));
    room.map(drop).map_err(|_| exhausted(bytes))
}
