//! Reads MLIR bytecode into the op-level IR.
//!
//! [`File`] has the tables, in which attributes and types name their parts by index. `convert.rs` follows those.

mod attribute;
mod convert;
mod cursor;
mod operation;
mod properties;
mod shardy;
mod types;

use greenroom_model::Result;

use self::attribute::AttributeId;
use self::cursor::{Cursor, corrupt, entry};
use self::operation::Operation;
use self::types::TypeId;
use crate::limits::MAX_BYTES;
use crate::ops::Module;

pub(crate) const MAGIC: &[u8] = b"ML\xefR";
const CONTAINER_VERSION: u64 = 6;
const NEWEST_STABLEHLO: (u32, u32) = (1, 20);

mod section {
    pub const STRINGS: usize = 0;
    pub const DIALECTS: usize = 1;
    pub const ENTRIES: usize = 2;
    pub const ENTRY_SIZES: usize = 3;
    pub const OPERATIONS: usize = 4;
    pub const PROPERTIES: usize = 8;
}

/// The encoding of one attribute or type.
struct Entry<'a> {
    dialect: &'a str,
    /// Otherwise it is text, as MLIR prints it.
    is_binary: bool,
    bytes: Cursor<'a>,
}

struct File<'a> {
    strings: Vec<&'a [u8]>,
    /// The dialect and name of each kind of operation.
    names: Vec<(&'a str, &'a str)>,
    attributes: Vec<Entry<'a>>,
    types: Vec<Entry<'a>>,
    properties: Vec<Cursor<'a>>,
    value_types: Vec<TypeId>,
}

pub(crate) fn read(bytes: &[u8]) -> Result<Module> {
    let (file, module) = File::read(bytes)?;
    convert::convert(&file, &module)
}

impl<'a> File<'a> {
    /// The tables of a file, and its outermost operation.
    fn read(bytes: &'a [u8]) -> Result<(Self, Operation<'a>)> {
        let mut cursor = header(bytes)?;
        let mut sections = [None; section::PROPERTIES + 1];
        while !cursor.rest().is_empty() {
            let (number, contents) = cursor.section()?;
            match sections.get_mut(usize::from(number)) {
                Some(slot @ None) => *slot = Some(contents),
                _ => return Err(corrupt(format_args!("section {number} is unknown or comes twice"))),
            }
        }
        let section = |number: usize| {
            sections[number].ok_or_else(|| corrupt(format_args!("section {number} is missing")))
        };

        let strings = strings(section(section::STRINGS)?)?;
        let (dialects, names) = dialects(section(section::DIALECTS)?, &strings)?;
        let [attributes, types] =
            entries(section(section::ENTRY_SIZES)?, section(section::ENTRIES)?, &dialects)?;
        let properties = section(section::PROPERTIES)?.list(Cursor::blob)?;
        let mut file = Self { strings, names, attributes, types, properties, value_types: Vec::new() };
        let module = operation::read_module(&mut file, section(section::OPERATIONS)?)?;
        Ok((file, module))
    }

    fn string_at(&self, cursor: &mut Cursor<'a>) -> Result<&'a [u8]> {
        entry(&self.strings, cursor.index()?, "string").copied()
    }
}

fn header(bytes: &[u8]) -> Result<Cursor<'_>> {
    let length = bytes.len();
    ensure!(length <= MAX_BYTES, "a StableHLO module has at most {MAX_BYTES} bytes, and this has {length}");
    ensure!(length > 0, "this is not StableHLO bytecode: it is empty");
    ensure!(!is_text(bytes), "this is MLIR text, and only bytecode can be read; {HOW_TO_CONVERT}");
    ensure!(
        bytes.iter().zip(MAGIC).all(|(found, due)| found == due),
        "this is not StableHLO bytecode: it does not start with MLIR's magic number. From `jax.export`, \
         save `mlir_module_serialized`, not what `serialize()` gives"
    );
    let mut cursor = Cursor::new(bytes);
    cursor.take(MAGIC.len())?;
    let (container, producer) = (cursor.unsigned()?, cursor.terminated()?);
    let version = str::from_utf8(producer).ok().and_then(|producer| {
        let mut numbers = producer.strip_prefix("StableHLO_v")?.split('.').map(str::parse::<u32>);
        Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
    });
    let (major, minor) = NEWEST_STABLEHLO;
    let remedy = format!("versions 1.0 to {major}.{minor} can be read, so serialize it for one of those");
    match version {
        Some(found) if found > NEWEST_STABLEHLO || container != CONTAINER_VERSION => Err(unsupported!(
            "this is StableHLO {}.{} in bytecode version {container}; {remedy}",
            found.0,
            found.1
        )),
        None if container != CONTAINER_VERSION => {
            Err(unsupported!("this is bytecode version {container}; {remedy}"))
        }
        _ => Ok(cursor),
    }
}

const HOW_TO_CONVERT: &str = "make a portable artifact with `stablehlo-translate --serialize \
    --target=1.0.0 FILE`, or in Python with \
    `jaxlib.mlir.dialects.stablehlo.serialize_portable_artifact_str(text, \"1.16.0\")`";

pub(crate) fn is_text(bytes: &[u8]) -> bool {
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes[..bytes.len().min(1 << 20)]);
    // PTX has the same comments.
    let mut code = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("//"));
    let openings = ["module", "func.", "#", "\"builtin.", "!"];
    code.next().is_some_and(|line| openings.iter().any(|word| line.starts_with(word)))
}

fn strings(mut cursor: Cursor<'_>) -> Result<Vec<&[u8]>> {
    let lengths = cursor.list(Cursor::index)?;
    let string = |&length: &usize| Ok(&cursor.take(length)?.rest()[..length.saturating_sub(1)]);
    lengths.iter().rev().map(string).collect()
}

type Names<'a> = Vec<(&'a str, &'a str)>;

fn dialects<'a>(mut cursor: Cursor<'a>, strings: &[&'a [u8]]) -> Result<(Vec<&'a str>, Names<'a>)> {
    let name = |index| {
        let name = Some(*entry(strings, index, "string")?).filter(|name| name.len() <= 256);
        let name = name.filter(|name| name.iter().all(u8::is_ascii_graphic));
        name.and_then(|name| str::from_utf8(name).ok()).ok_or_else(|| corrupt("a name is not a word"))
    };
    let dialects = cursor.list(|cursor| {
        let (index, has_version) = cursor.flagged()?;
        if has_version {
            cursor.section()?;
        }
        name(index)
    })?;
    let (_count, mut names) = (cursor.index()?, Vec::new());
    while !cursor.rest().is_empty() {
        let dialect = *entry(&dialects, cursor.index()?, "dialect")?;
        names.extend(cursor.list(|cursor| Ok((dialect, name(cursor.flagged()?.0)?)))?);
    }
    Ok((dialects, names))
}

fn entries<'a>(
    mut sizes: Cursor<'a>,
    mut data: Cursor<'a>,
    dialects: &[&'a str],
) -> Result<[Vec<Entry<'a>>; 2]> {
    let (attribute_count, type_count, mut all) = (sizes.index()?, sizes.index()?, Vec::new());
    while !sizes.rest().is_empty() {
        let dialect = *entry(dialects, sizes.index()?, "dialect")?;
        all.extend(sizes.list(|sizes| match sizes.flagged()? {
            (0, _) => Err(corrupt("an attribute or a type is empty")),
            (size, is_binary) => Ok(Entry { dialect, is_binary, bytes: data.take(size)? }),
        })?);
    }
    if attribute_count.checked_add(type_count) != Some(all.len()) {
        return Err(corrupt("the counts of attributes and types are wrong"));
    }
    let types = all.split_off(attribute_count);
    Ok([all, types])
}
