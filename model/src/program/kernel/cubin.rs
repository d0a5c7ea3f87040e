//! Finds the kernels of a cubin and their parameters, in its `.nv.info.NAME` sections, and its variables.

use object::LittleEndian as LE;
use object::elf::{EM_CUDA, FileHeader64, SHT_LOPROC, SHT_SYMTAB, STT_SECTION};
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym};

use super::variables::{Scope, VariableInfo, VariableTable, is_compiler_made};
use super::{Declared, Entry, Kind};
use crate::{Error, Result};

/// The format of an attribute whose value has a length.
const SIZED: u8 = 4;
const PARAMETER: u8 = 0x17;
/// The form that is used when a kernel's parameters exceed 4 KiB.
const LARGE_PARAMETER: u8 = 0x45;
/// Marks the sections of kernels, as opposed to device functions.
const REGISTER_LIMIT: u8 = 0x1b;

type Sections<'a> = SectionTable<'a, FileHeader64<LE>>;

/// Refuses what is no cubin, and one whose headers point outside it. The driver is given no length,
/// and reads wherever they point.
pub fn check_cubin(image: &[u8]) -> Result<()> {
    sections(image).map(drop)
}

pub(super) fn scan(image: &[u8]) -> Result<Vec<Entry>> {
    let (sections, mut entries) = (sections(image)?, Vec::new());
    for section in sections.iter() {
        if let Some(name) = sections.section_name(LE, section).map_err(corrupt)?.strip_prefix(b".nv.info.") {
            let (name, attributes) = (str::from_utf8(name), section.data(LE, image).map_err(corrupt)?);
            entries.extend(
                entry(name.map_err(corrupt)?, attributes).ok_or_else(|| corrupt("Invalid attribute"))?,
            );
        }
    }
    Ok(entries)
}

pub(super) fn variables(image: &[u8]) -> Result<VariableTable> {
    let (sections, mut table) = (sections(image)?, VariableTable::default());
    let symbols = sections.symbols(LE, image, SHT_SYMTAB).map_err(corrupt)?;
    for (index, symbol) in symbols.enumerate().filter(|(_, symbol)| symbol.st_type() != STT_SECTION) {
        let section = symbols.symbol_section(LE, symbol, index).ok().flatten();
        let Some(section) = section.and_then(|index| sections.section(index).ok()) else { continue };
        let (is_constant, is_initialised) = match sections.section_name(LE, section).map_err(corrupt)? {
            b".nv.global" => (false, false),
            b".nv.global.init" => (false, true),
            // The other banks hold parameters and the assembler's own data.
            b".nv.constant3" => (true, true),
            _ => continue,
        };
        let name = String::from_utf8_lossy(symbols.symbol_name(LE, symbol).map_err(corrupt)?);
        let is_fixed = is_compiler_made(&name, is_initialised, Some(symbol.st_size(LE)));
        table.add(VariableInfo {
            name: name.into(),
            is_constant,
            is_fixed,
            scope: Scope::Module,
            initialiser: None,
        });
    }
    Ok(table)
}

fn sections(image: &[u8]) -> Result<Sections<'_>> {
    let is_cuda = |header: &&FileHeader64<LE>| header.is_little_endian() && header.e_machine(LE) == EM_CUDA;
    let header = FileHeader64::parse(image).ok().filter(is_cuda).ok_or_else(|| {
        Error::invalid("this is not a cubin: it does not start with the header of a 64-bit ELF file for CUDA")
    })?;
    header.program_headers(LE, image).map_err(corrupt)?;
    let sections = header.sections(LE, image).map_err(corrupt)?;
    // Some of NVIDIA's own kinds, such as shared memory, take no room in the file.
    for section in sections.iter().filter(|section| section.sh_type(LE).0 < SHT_LOPROC) {
        section.data(LE, image).map_err(corrupt)?;
    }
    Ok(sections)
}

fn corrupt(detail: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the cubin is corrupt or cut short ({detail})"))
}

fn number(bytes: &[u8], at: usize, width: usize) -> Option<usize> {
    Some(bytes.get(at..)?.get(..width)?.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte)))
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
