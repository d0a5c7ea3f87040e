//! C++ types, as far as they say which numbers lie where.

use greenroom::ElementType::{self, *};

const POINTER_BYTES: usize = 8;

/// The types that are one number, and the stem of the names of their vectors, such as `uint4`.
const NUMBERS: [(&str, Option<&str>, ElementType); 18] = [
    ("bool", None, Bool),
    ("char", None, I8),
    ("signed char", Some("char"), I8),
    ("unsigned char", Some("uchar"), U8),
    ("short", Some("short"), I16),
    ("unsigned short", Some("ushort"), U16),
    ("int", Some("int"), I32),
    ("unsigned int", Some("uint"), U32),
    ("long", Some("long"), I64),
    ("unsigned long", Some("ulong"), U64),
    ("long long", Some("longlong"), I64),
    ("unsigned long long", Some("ulonglong"), U64),
    ("float", Some("float"), F32),
    ("double", Some("double"), F64),
    ("__half", Some("__half"), F16),
    ("__nv_bfloat16", Some("__nv_bfloat16"), BF16),
    // Small floats travel as their bits.
    ("__nv_fp8_e4m3", None, U8),
    ("__nv_fp8_e5m2", None, U8),
];

pub(super) struct Type {
    /// As C++ spells it, less qualifiers and aliases.
    pub name: String,
    pub size: usize,
    pub kind: Kind,
}

pub(super) enum Kind {
    /// `void`, or anything else that takes any bytes.
    Unknown,
    Number(ElementType),
    /// An integer of either sign.
    Enum,
    Pointer(Box<Type>),
    /// An array, or one of CUDA's vectors.
    Array(Box<Type>),
    /// A struct or a union, with each member's offset.
    Struct(Vec<(usize, Type)>),
}

impl Type {
    pub fn unknown(name: &str, size: usize) -> Self {
        Self { name: name.into(), size, kind: Kind::Unknown }
    }

    /// A type of the language or of CUDA's headers.
    pub fn named(name: &str) -> Option<Self> {
        if let Some(&(.., number)) = NUMBERS.iter().find(|(known, ..)| *known == name) {
            return Some(Self { name: name.into(), size: number.host_bytes(), kind: Kind::Number(number) });
        }
        let vector = match name {
            "dim3" => "uint3",
            _ if name.starts_with("__nv_fp8x2_") => "uchar2",
            _ if name.starts_with("__nv_fp8x4_") => "uchar4",
            _ if name.ends_with("::complex<float>") => "float2",
            _ if name.ends_with("::complex<double>") => "double2",
            // CUDA 13 adds the alignment to some names.
            _ => name.trim_end_matches("_16a").trim_end_matches("_32a"),
        };
        let (stem, count) = vector.split_at_checked(vector.len().checked_sub(1)?)?;
        let (element, ..) = NUMBERS.iter().find(|(_, known, _)| *known == Some(stem))?;
        let count = count.parse().ok().filter(|count| (1..=4).contains(count))?;
        Some(Self { name: name.into(), ..Self::named(element)?.array(count) })
    }

    pub fn pointer(self) -> Self {
        Self { name: format!("{}*", self.name), size: POINTER_BYTES, kind: Kind::Pointer(self.into()) }
    }

    pub fn array(self, count: usize) -> Self {
        let (name, size) = (format!("{}[{count}]", self.name), self.size.saturating_mul(count));
        Self { name, size, kind: Kind::Array(self.into()) }
    }

    /// The innermost members that cover a byte, each with its own offset.
    pub fn members_at(&self, offset: usize) -> Vec<(usize, &Self)> {
        let parts = match &self.kind {
            _ if offset >= self.size => Vec::new(),
            Kind::Array(element) => vec![(offset - offset % element.size.max(1), &**element)],
            Kind::Struct(members) => members.iter().map(|(start, member)| (*start, member)).collect(),
            _ => return vec![(0, self)],
        };
        let parts = parts.into_iter().filter(|(start, _)| *start <= offset);
        let inner = parts.flat_map(|(start, part)| {
            part.members_at(offset - start).into_iter().map(move |(within, member)| (start + within, member))
        });
        inner.collect()
    }

    /// The types of the numbers that it is made of. It has none if any part is unknown.
    pub fn element_types(&self) -> Vec<ElementType> {
        match &self.kind {
            Kind::Unknown | Kind::Pointer(_) => Vec::new(),
            Kind::Number(number) => vec![*number],
            Kind::Enum => {
                let integers =
                    ElementType::ALL.iter().filter(|it| it.is_integer() && it.bits() == 8 * self.size);
                integers.copied().collect()
            }
            Kind::Array(element) => element.element_types(),
            Kind::Struct(members) => {
                let lists = Vec::from_iter(members.iter().map(|(_, member)| member.element_types()));
                let mut all = if lists.iter().any(Vec::is_empty) { Vec::new() } else { lists.concat() };
                all.sort();
                all.dedup();
                all
            }
        }
    }
}
