//! The header of a `.npy` file. `npyz` parses and prints it, within limits that are set here.

use std::io::{Read, Write};

use npyz::{DType, NpyHeader, Order, WriteOptions, WriterBuilder};

use super::{TYPES, invalid};
use crate::{ElementType, Result, Shape};

const MAGIC: &[u8] = b"\x93NUMPY";
/// Far above what a plain array needs, even one that is padded to a page.
const MOST_BYTES: usize = 1 << 17;

pub(super) struct Header {
    pub shape: Shape,
    pub column_major: bool,
    /// The size of the words to reverse, or 1 in a little-endian file.
    pub swapped_bytes: usize,
}

pub(super) fn read(reader: &mut impl Read) -> Result<Header> {
    let raw = read_raw(reader)?;
    let header = NpyHeader::from_reader(&raw[..])
        .map_err(|error| invalid(format!("its header is malformed: {error}")))?;
    let descr = header.dtype().descr();
    let (byte_order, name) = descr.trim_matches('\'').split_at_checked(1).unwrap_or_default();
    let Some(&(_, element_type)) = TYPES.iter().find(|(known, _)| *known == name) else {
        return Err(invalid(format!(
            "it holds the NumPy type {descr}, and only booleans and numbers can be used"
        )));
    };
    let dims: Vec<_> = header.shape().iter().map(|&size| size.try_into().unwrap_or(usize::MAX)).collect();
    let parts = if matches!(element_type, ElementType::C64 | ElementType::C128) { 2 } else { 1 };
    Ok(Header {
        shape: Shape::new(element_type, dims)?,
        column_major: header.order() == Order::Fortran,
        swapped_bytes: if byte_order == ">" { element_type.host_bytes() / parts } else { 1 },
    })
}

/// Everything before the data, refusing what would overflow, exhaust or stall the parser.
fn read_raw(reader: &mut impl Read) -> Result<Vec<u8>> {
    let mut raw = Vec::new();
    let mut extend = |raw: &mut Vec<u8>, count: usize| {
        reader.take(count as u64).read_to_end(raw).map(|found| found == count).map_err(invalid)
    };
    let truncated = || invalid("it is truncated inside its header");
    extend(&mut raw, MAGIC.len() + 2)?;
    let length_bytes = match raw.strip_prefix(MAGIC) {
        Some([1, 0]) => 2,
        Some([2 | 3, 0]) => 4,
        Some([major, minor]) => {
            return Err(invalid(format!("its format, {major}.{minor}, is not one of 1.0, 2.0 and 3.0")));
        }
        Some(_) => return Err(truncated()),
        None if raw.is_empty() => return Err(invalid("it is empty, and so not a .npy file")),
        None if raw.starts_with(b"PK") => {
            return Err(invalid("it is a .npz archive, not a .npy file: unzip it first"));
        }
        None => return Err(invalid("it is not a .npy file")),
    };
    extend(&mut raw, length_bytes)?.then_some(()).ok_or_else(truncated)?;
    let length = raw[MAGIC.len() + 2..].iter().rev().fold(0, |length, &byte| length << 8 | usize::from(byte));
    if length > MOST_BYTES {
        return Err(invalid(format!("its header has {length} bytes, and the limit is {MOST_BYTES}")));
    }
    let start = raw.len();
    extend(&mut raw, length)?.then_some(()).ok_or_else(truncated)?;

    let text = String::from_utf8_lossy(&raw[start..]);
    if text.matches(['{', '(', '[']).count() > 2 {
        return Err(invalid("it holds records or nested values, and only booleans and numbers can be used"));
    }
    let dims = text.split(['(', ')', '[', ']']).nth(1).unwrap_or_default().split(',').map(str::trim);
    let mut sizes = dims.filter(|dim| !dim.is_empty()).map(|dim| dim.parse::<u64>().ok());
    match sizes.try_fold(1u64, |count, size| count.checked_mul(size?.max(1))) {
        Some(_) => Ok(raw),
        None => Err(invalid("its shape is malformed, or its size overflows")),
    }
}

pub(super) fn write(writer: impl Write, shape: &Shape, column_major: bool) -> Result<()> {
    let element_type = shape.element_type();
    let name = TYPES.iter().find(|(_, known)| *known == element_type).map_or("", |(name, _)| name);
    let byte_order = if element_type.host_bytes() == 1 { '|' } else { '<' };
    let dtype = DType::new_scalar(format!("{byte_order}{name}").parse().map_err(invalid)?);
    let dims: Vec<_> = shape.dims().iter().map(|&size| size as u64).collect();
    let order = if column_major { Order::Fortran } else { Order::C };
    let options = WriteOptions::new_header_only().dtype(dtype).shape(&dims).order(order);
    options.writer(writer).write_header_only().map(drop).map_err(invalid)
}
