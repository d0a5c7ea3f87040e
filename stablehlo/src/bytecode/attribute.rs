//! The attributes of VHLO, of the builtin dialect and of Shardy.

use greenroom_model::{ElementType, Result, bf16, f16};

use super::cursor::{Cursor, entry};
use super::{File, TypeId};
use crate::ops::Dense;

pub(super) type AttributeId = usize;

pub(super) enum Encoded<'a> {
    /// Also a boolean, or the number of an enum's case.
    Integer(i64),
    Float(f64),
    String,
    /// The string that names it.
    Symbol(AttributeId),
    Array(Vec<AttributeId>),
    Dictionary(Vec<(AttributeId, AttributeId)>),
    Tensor(TypeId, &'a [u8]),
    Type(TypeId),
    Alias {
        result: Vec<i64>,
        operand: i64,
        within_operand: Vec<i64>,
    },
    Line {
        file: AttributeId,
        line: u64,
    },
    /// A location with a name.
    Named {
        name: AttributeId,
        inner: AttributeId,
    },
    /// Locations, the most telling first.
    Locations(Vec<AttributeId>),
    Mesh {
        axes: Vec<AttributeId>,
        order: DeviceOrder,
    },
    MeshAxis {
        name: &'a [u8],
        size: i64,
    },
    /// An axis of a mesh, or the part of it that has this size and follows parts of that product.
    Axis {
        name: &'a [u8],
        part: Option<AttributeId>,
    },
    AxisPart {
        before: i64,
        size: i64,
    },
    DimSharding {
        axes: Vec<AttributeId>,
        is_closed: bool,
    },
    Sharding(EncodedSharding),
    /// The devices of a mesh that differ only along an array of axes.
    Groups {
        mesh: AttributeId,
        axes: AttributeId,
    },
    Other,
}

/// An empty list stands for the partitions in their own order.
pub(super) enum DeviceOrder {
    Listed(Vec<i64>),
    Tensor(AttributeId),
}

pub(super) struct EncodedSharding {
    pub mesh: AttributeId,
    pub dims: Vec<AttributeId>,
    pub replicated: Vec<AttributeId>,
    pub unreduced: Vec<AttributeId>,
    pub is_sum: bool,
}

impl<'a> File<'a> {
    pub fn attribute(&self, id: AttributeId) -> Result<Encoded<'a>> {
        let entry = entry(&self.attributes, id, "attribute")?;
        let cursor = &mut { entry.bytes };
        match (entry.dialect, entry.is_binary) {
            ("vhlo", true) => self.vhlo(cursor),
            ("builtin", true) => self.builtin(cursor),
            ("sdy", true) => self.shardy(cursor),
            _ => Ok(Encoded::Other),
        }
    }

    fn vhlo(&self, cursor: &mut Cursor<'a>) -> Result<Encoded<'a>> {
        Ok(match cursor.index()? {
            1 => Encoded::Array(cursor.list(Cursor::index)?),
            2..=5 | 7 | 11..=13 | 16 => Encoded::Integer(cursor.unsigned()? as i64),
            6 => dictionary(cursor)?,
            8 | 9 => self.number(cursor)?,
            10 => Encoded::Alias {
                result: cursor.list(Cursor::signed)?,
                operand: cursor.signed()?,
                within_operand: cursor.list(Cursor::signed)?,
            },
            14 => Encoded::String,
            15 => Encoded::Tensor(cursor.index()?, cursor.blob()?.rest()),
            17 => Encoded::Type(cursor.index()?),
            21 => Encoded::AxisPart { before: cursor.signed()?, size: cursor.signed()? },
            22 => Encoded::Axis {
                name: self.plain_string(cursor.index()?)?,
                part: (cursor.index()? != 0).then(|| cursor.index()).transpose()?,
            },
            23 => Encoded::Groups { mesh: cursor.index()?, axes: cursor.index()? },
            24 => Encoded::MeshAxis { name: self.plain_string(cursor.index()?)?, size: cursor.signed()? },
            25 => {
                let mut axes = entry(&self.attributes, cursor.index()?, "attribute")?.bytes;
                axes.index()?;
                let order = match cursor.flagged()? {
                    (tensor, true) => DeviceOrder::Tensor(tensor),
                    _ => DeviceOrder::Listed(Vec::new()),
                };
                Encoded::Mesh { axes: axes.list(Cursor::index)?, order }
            }
            _ => Encoded::Other,
        })
    }

    fn builtin(&self, cursor: &mut Cursor<'a>) -> Result<Encoded<'a>> {
        Ok(match cursor.index()? {
            0 => Encoded::Array(cursor.list(Cursor::index)?),
            1 => dictionary(cursor)?,
            2 | 3 => Encoded::String,
            4 | 5 => Encoded::Symbol(cursor.index()?),
            7 => Encoded::Integer(1),
            8 | 9 => self.number(cursor)?,
            10 => Encoded::Locations(cursor.items(2, Cursor::index)?),
            11 => Encoded::Line { file: cursor.index()?, line: cursor.unsigned()? },
            12 | 13 => Encoded::Locations(cursor.list(Cursor::index)?),
            14 => Encoded::Named { name: cursor.index()?, inner: cursor.index()? },
            18 => Encoded::Tensor(cursor.index()?, cursor.blob()?.rest()),
            22 => Encoded::Line {
                file: cursor.index()?,
                line: cursor.list(Cursor::unsigned)?.first().copied().unwrap_or(0),
            },
            _ => Encoded::Other,
        })
    }

    fn shardy(&self, cursor: &mut Cursor<'a>) -> Result<Encoded<'a>> {
        Ok(match cursor.index()? {
            0 | 7 | 16 => Encoded::Array(cursor.list(Cursor::index)?),
            1 => Encoded::MeshAxis { name: self.string_at(cursor)?, size: cursor.signed()? },
            2 => Encoded::Mesh {
                axes: cursor.list(Cursor::index)?,
                order: DeviceOrder::Listed(cursor.list(Cursor::signed)?),
            },
            3 => Encoded::AxisPart { before: cursor.signed()?, size: cursor.signed()? },
            4 => {
                let (name, (part, has_part)) = (self.string_at(cursor)?, cursor.flagged()?);
                Encoded::Axis { name, part: has_part.then_some(part) }
            }
            5 => Encoded::DimSharding { axes: cursor.list(Cursor::index)?, is_closed: cursor.byte()? != 0 },
            code @ (6 | 15 | 17) => Encoded::Sharding(EncodedSharding {
                mesh: cursor.index()?,
                dims: cursor.list(Cursor::index)?,
                replicated: cursor.list(Cursor::index)?,
                unreduced: if code == 6 { Vec::new() } else { cursor.list(Cursor::index)? },
                is_sum: code != 17,
            }),
            _ => Encoded::Other,
        })
    }

    fn number(&self, cursor: &mut Cursor<'a>) -> Result<Encoded<'a>> {
        let element = self.element_type(cursor.index()?)?;
        let is_plain = element.is_integer() || element.bits() > 8 || element == ElementType::Bool;
        if !is_plain || matches!(element, ElementType::C64 | ElementType::C128) {
            return Err(unsupported!("a number of the type {element} cannot be an attribute"));
        }
        let bits = if element.bits() <= 8 { cursor.byte()?.into() } else { cursor.signed()? as u64 };
        Ok(match element {
            ElementType::F16 => Encoded::Float(f16::from_bits(bits as u16).into()),
            ElementType::BF16 => Encoded::Float(bf16::from_bits(bits as u16).into()),
            ElementType::F32 => Encoded::Float(f32::from_bits(bits as u32).into()),
            ElementType::F64 => Encoded::Float(f64::from_bits(bits)),
            _ => Encoded::Integer(crate::ir::integer_of(element, bits) as i64),
        })
    }

    /// A string, read without following anything that it might name.
    fn plain_string(&self, id: AttributeId) -> Result<&'a [u8]> {
        let entry = entry(&self.attributes, id, "attribute")?;
        let mut cursor = entry.bytes;
        let is_string = matches!((entry.dialect, cursor.index()?), ("vhlo", 14) | ("builtin", 2 | 3));
        ensure!(entry.is_binary && is_string, "it must be a string");
        self.string_at(&mut cursor)
    }

    /// A string, or the name of a symbol.
    pub fn string(&self, id: AttributeId) -> Result<&'a [u8]> {
        self.plain_string(if let Encoded::Symbol(name) = self.attribute(id)? { name } else { id })
    }

    pub fn array(&self, id: AttributeId) -> Result<Vec<AttributeId>> {
        let Encoded::Array(items) = self.attribute(id)? else {
            return Err(invalid!("it must be an array"));
        };
        Ok(items)
    }

    pub fn dense(&self, id: AttributeId) -> Result<Dense> {
        let Encoded::Tensor(type_id, data) = self.attribute(id)? else {
            return Err(invalid!("it must be a tensor"));
        };
        let shape = self.shape(type_id)?;
        let (count, width) = (shape.element_count(), shape.element_type().host_bytes());
        // Booleans are unpacked from bits.
        let unpacked = if shape.element_type() == ElementType::Bool { count.min(8 * data.len()) } else { 0 };
        greenroom_model::host_memory::check_room(data.len().max(unpacked))?;
        let bytes = match data {
            _ if shape.element_type() != ElementType::Bool => data.to_vec(),
            _ if data != [0xff] && count > 1 && data.len() == count.div_ceil(8) => {
                (0..count).map(|bit| data[bit / 8] >> (bit % 8) & 1).collect()
            }
            _ => data.iter().map(|&byte| u8::from(byte != 0)).collect(),
        };
        ensure!([width, count * width].contains(&bytes.len()), "{} bytes cannot be a {shape}", data.len());
        Ok(Dense { shape, bytes: bytes.into() })
    }

    /// The innermost file and line of a location.
    pub fn line(&self, location: AttributeId) -> Option<(&'a [u8], u64)> {
        let mut pending = vec![location];
        for _ in 0..64 {
            match self.attribute(pending.pop()?).ok()? {
                Encoded::Line { file, line } => return Some((self.string(file).ok()?, line)),
                Encoded::Named { inner, .. } => pending.push(inner),
                Encoded::Locations(parts) => pending.extend(parts.iter().take(8).rev()),
                _ => {}
            }
        }
        None
    }
}

fn dictionary<'a>(cursor: &mut Cursor<'a>) -> Result<Encoded<'a>> {
    cursor.list(|cursor| Ok((cursor.index()?, cursor.index()?))).map(Encoded::Dictionary)
}
