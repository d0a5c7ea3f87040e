//! The types of a kernel's parameters, from the DWARF that the compiler puts in PTX for debuggers.

use gimli::{
    AttributeValue, DebugAbbrev, DebugInfo, DwAt, EndianSlice, LittleEndian, Operation, UnitOffset,
    constants as dw,
};

use super::types::{Kind, Type};

/// Ends a cycle, which only damaged information has.
const MOST_DEPTH: usize = 64;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Entry<'a> = gimli::DebuggingInformationEntry<Bytes<'a>>;

pub(super) fn parameters(ptx: &str, kernel: &str) -> Option<Vec<(Option<String>, Type)>> {
    let (info, abbreviations) = (section(ptx, ".debug_info")?, section(ptx, ".debug_abbrev")?);
    let header = DebugInfo::new(&info, LittleEndian).units().next().ok()??;
    let abbreviations = header.abbreviations(&DebugAbbrev::new(&abbreviations, LittleEndian)).ok()?;
    let reader = Reader { header, abbreviations };
    let is_kernel = |entry: &Entry<'_>| {
        let mut names = [dw::DW_AT_MIPS_linkage_name, dw::DW_AT_linkage_name, dw::DW_AT_name].into_iter();
        entry.tag() == dw::DW_TAG_subprogram
            && names.find_map(|it| text(entry, it)).as_deref() == Some(kernel)
    };
    let mut entries = reader.header.entries(&reader.abbreviations);
    while !is_kernel(entries.next_dfs().ok()??) {}
    let parameters =
        reader.children(entries.offset())?.into_iter().filter(|it| it.tag() == dw::DW_TAG_formal_parameter);
    parameters.map(|it| Some((text(&it, dw::DW_AT_name), reader.type_of(&it, Path::default())?))).collect()
}

/// Assembles the data directives of a section, which is empty if it is absent. Addresses, which no
/// type needs, become zero.
fn section(ptx: &str, name: &str) -> Option<Vec<u8>> {
    let bodies = ptx.split(".section").skip(1).filter_map(|rest| rest.split_once('{'));
    let lines = bodies
        .filter(|(found, _)| found.trim() == name)
        .flat_map(|(_, body)| body.lines().take_while(|it| !it.contains('}')));
    let mut bytes = Vec::new();
    for line in lines {
        let line = line.split("//").next()?.trim();
        let Some((bits, values)) = line.strip_prefix(".b").and_then(|it| it.split_once(char::is_whitespace))
        else {
            continue;
        };
        for value in values.split(',').map(str::trim) {
            let number = value
                .strip_prefix("0x")
                .map_or_else(|| value.parse(), |digits| i128::from_str_radix(digits, 16));
            bytes.extend(number.unwrap_or(0).to_le_bytes().get(..bits.parse::<usize>().ok()? / 8)?);
        }
    }
    Some(bytes)
}

struct Reader<'a> {
    header: gimli::UnitHeader<Bytes<'a>>,
    abbreviations: gimli::Abbreviations,
}

/// How a type was reached from its parameter.
#[derive(Clone, Copy, Default)]
struct Path {
    depth: usize,
    is_pointee: bool,
}

impl<'a> Reader<'a> {
    /// The type that `entry` has, or refers to.
    fn type_of(&self, entry: &Entry<'a>, path: Path) -> Option<Type> {
        let offset = match entry.attr_value(dw::DW_AT_type) {
            Some(AttributeValue::UnitRef(offset)) => offset,
            Some(AttributeValue::DebugInfoRef(offset)) => offset.to_unit_offset(&self.header)?,
            _ => return Some(Type::unknown("void", 0)),
        };
        let path = Some(Path { depth: path.depth + 1, ..path }).filter(|it| it.depth <= MOST_DEPTH)?;
        let entry = self.header.entry(&self.abbreviations, offset).ok()?;
        let name = text(&entry, dw::DW_AT_name).map(demangled).unwrap_or_default();
        let size = number(&entry, dw::DW_AT_byte_size).unwrap_or(0);
        let kind = match entry.tag() {
            dw::DW_TAG_typedef
            | dw::DW_TAG_const_type
            | dw::DW_TAG_volatile_type
            | dw::DW_TAG_restrict_type => {
                return self.type_of(&entry, path);
            }
            dw::DW_TAG_pointer_type | dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type => {
                // Inside an array a pointer is only an address. Following it could lead round a linked list.
                return match path.is_pointee {
                    true => Type::named("unsigned long"),
                    false => self.type_of(&entry, Path { is_pointee: true, ..path }).map(Type::pointer),
                };
            }
            dw::DW_TAG_array_type => {
                let counts = self.children(offset)?.into_iter().map(|range| {
                    let last = || number(&range, dw::DW_AT_upper_bound).map(|last| last.saturating_add(1));
                    number(&range, dw::DW_AT_count).or_else(last).unwrap_or(0)
                });
                return Some(self.type_of(&entry, path)?.array(counts.fold(1, usize::saturating_mul)));
            }
            // This comes before the members, which would make `__half` an integer.
            _ if let Some(known) = Type::named(&name) => return Some(known),
            dw::DW_TAG_enumeration_type if !name.ends_with("::byte") => Kind::Enum,
            dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type => {
                Kind::Struct(self.members(offset, path)?)
            }
            _ => Kind::Unknown,
        };
        Some(Type { name, size, kind })
    }

    fn members(&self, of: UnitOffset, path: Path) -> Option<Vec<(usize, Type)>> {
        let is_stored = |it: &Entry<'a>| {
            matches!(it.tag(), dw::DW_TAG_member | dw::DW_TAG_inheritance)
                && !it.has_attr(dw::DW_AT_declaration)
        };
        let member = |entry: Entry<'a>| {
            let offset = match entry.attr_value(dw::DW_AT_data_member_location) {
                Some(AttributeValue::Exprloc(mut code)) => {
                    match Operation::parse(&mut code.0, self.header.encoding()) {
                        Ok(Operation::PlusConstant { value }) => value,
                        _ => return None,
                    }
                }
                other => other.and_then(|it| it.udata_value()).unwrap_or(0),
            };
            let found = self.type_of(&entry, path)?;
            let is_bit_field = entry.has_attr(dw::DW_AT_bit_size);
            Some((
                offset.try_into().ok()?,
                if is_bit_field { Type::unknown(&found.name, found.size) } else { found },
            ))
        };
        self.children(of)?.into_iter().filter(is_stored).map(member).collect()
    }

    fn children(&self, of: UnitOffset) -> Option<Vec<Entry<'a>>> {
        let mut tree = self.header.entries_tree(&self.abbreviations, Some(of)).ok()?;
        let (mut children, mut all) = (tree.root().ok()?.children(), Vec::new());
        while let Some(child) = children.next().ok()? {
            all.push(child.entry().clone());
        }
        Some(all)
    }
}

fn text(entry: &Entry<'_>, attribute: DwAt) -> Option<String> {
    // A name in `.debug_str` is at an address, and so not known.
    let AttributeValue::String(text) = entry.attr_value(attribute)? else { return None };
    Some(text.to_string_lossy().into_owned())
}

fn number(entry: &Entry<'_>, attribute: DwAt) -> Option<usize> {
    entry.attr_value(attribute)?.udata_value()?.try_into().ok()
}

/// The compiler mangles the names of types that are nested or have template arguments.
fn demangled(name: String) -> String {
    let symbol = cpp_demangle::Symbol::new(&name).ok().filter(|_| name.starts_with("_Z"));
    symbol.and_then(|symbol| symbol.demangle().ok()).unwrap_or(name)
}
