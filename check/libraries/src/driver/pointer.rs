//! What a program may ask about an address.

use super::lock;
use super::memory::{Allocation, Source};
use crate::pointer::{In, Out};
use crate::status::{Result, Status};

const HOST_POINTER: u32 = 4;
const SYNC_MEMOPS: u32 = 6;
const DEVICE_ORDINAL: u32 = 9;

/// An attribute's size, and its value for an address in an allocation.
fn attribute(number: u32, found: Option<&Allocation>, address: u64) -> Result<(usize, u64)> {
    let of = |value: fn(&Allocation) -> u64| found.map_or(0, value);
    Ok(match number {
        1 => (8, of(|it| it.context)),
        2 => (4, of(|it| if it.is_pinned() { 1 } else { 2 })),
        3 => (8, found.map_or(0, |_| address)),
        HOST_POINTER => {
            (8, if found.is_none_or(|it| it.is_pinned() || it.is_managed()) { address } else { 0 })
        }
        7 | 20 => (8, of(|it| it.id)),
        8 => (4, of(|it| it.is_managed().into())),
        DEVICE_ORDINAL => (4, found.map_or(-2_i64 as u64, |it| it.device as u64)),
        11 | 19 => (8, of(|it| it.address)),
        12 | 18 => (8, of(|it| it.len as u64)),
        13 => (4, of(|_| 1)),
        16 => (4, of(|_| 3)),
        17 => (8, of(|it| if let Source::Pool(pool) = it.source { pool } else { 0 })),
        // Those of sharing between processes and with other hardware.
        14 => (8, 0),
        SYNC_MEMOPS | 10 | 15 | 21 => (4, 0),
        _ => return Err(Status::INVALID_VALUE),
    })
}

fn give(out: Out<'_, u8>, (size, value): (usize, u64)) -> Result {
    out.set_all(&value.to_le_bytes()[..size])
}

calls! {
    fn cuPointerGetAttribute(out: Out<'_, u8>, number: u32, address: u64) {
        let found = lock()?.allocation(address).cloned().ok_or(Status::INVALID_VALUE)?;
        let value = attribute(number, Some(&found), address)?;
        Status::INVALID_VALUE.unless(number != HOST_POINTER || value.1 != 0)?;
        give(out, value)
    }

    /// Unlike the call for one, it has answers for an address that it does not know.
    fn cuPointerGetAttributes(count: u32, numbers: In<'_, u32>, outs: In<'_, u64>, address: u64) {
        let found = lock()?.allocation(address).cloned();
        (0..count as usize).try_for_each(|index| {
            // SAFETY: the list holds pointers to results.
            give(unsafe { Out::from_address(outs.at(index)?) }, attribute(numbers.at(index)?, found.as_ref(), address)?)
        })
    }
}
