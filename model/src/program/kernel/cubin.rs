//! Finds the kernels of a cubin and their parameters, in its `.nv.info.NAME` sections.

use super::{Declared, Entry, Kind};
use crate::error::ensure;
use crate::{Error, Result};

const MACHINE_CUDA: usize = 190;
const SECTION_HEADER_BYTES: usize = 64;
/// The format of an attribute whose value has a length.
const SIZED: u8 = 4;
const PARAMETER: u8 = 0x17;
/// The form that is used when a kernel's parameters exceed 4 KiB.
const LARGE_PARAMETER: u8 = 0x45;
/// Marks the sections of kernels, as opposed to device functions.
const REGISTER_LIMIT: u8 = 0x1b;

pub(super) fn scan(image: &[u8]) -> Result<Vec<Entry>> {
    ensure!(
        image.starts_with(b"\x7fELF\x02\x01") && number(image, 18, 2) == Some(MACHINE_CUDA),
        "this is not a cubin: it does not start with the header of a 64-bit ELF file for CUDA"
    );
    entries(image).ok_or_else(|| Error::invalid("the cubin is corrupt or cut short"))
}

fn number(bytes: &[u8], at: usize, width: usize) -> Option<usize> {
    Some(bytes.get(at..)?.get(..width)?.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte)))
}

fn entries(image: &[u8]) -> Option<Vec<Entry>> {
    let table = |offset_at, count_at, size| {
        image.get(number(image, offset_at, 8)?..)?.get(..number(image, count_at, 2)? * size)
    };
    // The driver is given no length, so the program headers must be there too.
    table(32, 56, number(image, 54, 2)?)?;
    let headers = table(40, 60, SECTION_HEADER_BYTES)?.as_chunks::<SECTION_HEADER_BYTES>().0;
    let contents = |header: &[u8]| image.get(number(header, 24, 8)?..)?.get(..number(header, 32, 8)?);
    let names = contents(headers.get(number(image, 62, 2)?)?)?;

    let mut entries = Vec::new();
    for header in headers {
        let name = names.get(number(header, 0, 4)?..)?.split(|&byte| byte == 0).next()?;
        if let Some(name) = name.strip_prefix(b".nv.info.") {
            entries.extend(entry(str::from_utf8(name).ok()?, contents(header)?)?);
        }
    }
    Some(entries)
}

/// The outer `None` is corruption, and the inner one a function that is no kernel.
fn entry(name: &str, mut attributes: &[u8]) -> Option<Option<Entry>> {
    let (mut parameters, mut is_kernel) = (Vec::new(), false);
    while let [format, attribute, _, _, rest @ ..] = attributes {
        let len = if *format == SIZED { number(attributes, 2, 2)? } else { 0 };
        let (value, rest) = rest.split_at_checked(len)?;
        is_kernel |= matches!(*attribute, PARAMETER | LARGE_PARAMETER | REGISTER_LIMIT);
        if let PARAMETER | LARGE_PARAMETER = *attribute {
            let packed = number(value, 8, 4)?;
            let size = if *attribute == PARAMETER { packed >> 18 } else { packed & 0xffff } as u32;
            let offset = number(value, 6, 2)? as u32;
            let declared = Declared { name: "".into(), offset, size, kind: Kind::Bits };
            parameters.push((number(value, 4, 2)?, declared));
        }
        attributes = rest;
    }
    parameters.sort_by_key(|(ordinal, _)| *ordinal);
    let parameters: Vec<_> = parameters.into_iter().map(|(_, declared)| declared).collect();
    let in_order = parameters.is_sorted_by(|a, b| a.end() <= b.offset);
    in_order.then(|| is_kernel.then(|| Entry { name: name.into(), parameters, source: None }))
}
