//! The attributes of VHLO, of the builtin dialect and of Shardy.

use greenroom_model::{ElementType, Result, bf16, f16};

use super::cursor::{Cursor, entry};
use super::{File, TypeId};
use crate::limits::MAX_LIST;

pub(crate) type AttributeId = usize;

pub(crate) enum Attribute<'a> {
    /// Also a boolean, or the number of an enum's case.
    Integer(i64),
    Float(f64),
    String(&'a [u8]),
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
        has_device_order: bool,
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
    /// An array of axes for each dimension.
    Sharding {
        mesh: AttributeId,
        dims: Vec<AttributeId>,
        is_unreduced: bool,
    },
    /// The devices of a mesh that differ only along an array of axes.
    Groups {
        mesh: AttributeId,
        axes: AttributeId,
    },
    Other,
}

impl<'a> File<'a> {
    pub fn attribute(&self, id: AttributeId) -> Result<Attribute<'a>> {
        let entry = entry(&self.attributes, id, "attribute")?;
        let cursor = &mut { entry.bytes };
        match (entry.dialect, entry.is_binary) {
            ("vhlo", true) => self.vhlo(cursor),
            ("builtin", true) => self.builtin(cursor),
            ("sdy", true) => self.shardy(cursor),
            _ => Ok(Attribute::Other),
        }
    }

    fn vhlo(&self, cursor: &mut Cursor<'a>) -> Result<Attribute<'a>> {
        Ok(match cursor.index()? {
            1 => Attribute::Array(cursor.list(Cursor::index)?),
            2..=5 | 7 | 11..=13 | 16 => Attribute::Integer(cursor.unsigned()? as i64),
            6 => dictionary(cursor)?,
            8 | 9 => self.number(cursor)?,
            10 => Attribute::Alias {
                result: cursor.list(Cursor::signed)?,
                operand: cursor.signed()?,
                within_operand: cursor.list(Cursor::signed)?,
            },
            14 => Attribute::String(self.string_at(cursor)?),
            15 => Attribute::Tensor(cursor.index()?, cursor.blob()?.rest()),
            17 => Attribute::Type(cursor.index()?),
            21 => Attribute::AxisPart { before: cursor.signed()?, size: cursor.signed()? },
            22 => Attribute::Axis {
                name: self.plain_string(cursor.index()?)?,
                part: (cursor.index()? != 0).then(|| cursor.index()).transpose()?,
            },
            23 => Attribute::Groups { mesh: cursor.index()?, axes: cursor.index()? },
            24 => Attribute::MeshAxis { name: self.plain_string(cursor.index()?)?, size: cursor.signed()? },
            25 => {
                let mut axes = entry(&self.attributes, cursor.index()?, "attribute")?.bytes;
                axes.index()?;
                Attribute::Mesh { axes: axes.list(Cursor::index)?, has_device_order: cursor.flagged()?.1 }
            }
            _ => Attribute::Other,
        })
    }

    fn builtin(&self, cursor: &mut Cursor<'a>) -> Result<Attribute<'a>> {
        Ok(match cursor.index()? {
            0 => Attribute::Array(cursor.list(Cursor::index)?),
            1 => dictionary(cursor)?,
            2 | 3 => Attribute::String(self.string_at(cursor)?),
            4 | 5 => Attribute::Symbol(cursor.index()?),
            7 => Attribute::Integer(1),
            8 | 9 => self.number(cursor)?,
            10 => Attribute::Locations(cursor.items(2, Cursor::index)?),
            11 => Attribute::Line { file: cursor.index()?, line: cursor.unsigned()? },
            12 | 13 => Attribute::Locations(cursor.list(Cursor::index)?),
            14 => Attribute::Named { name: cursor.index()?, inner: cursor.index()? },
            18 => Attribute::Tensor(cursor.index()?, cursor.blob()?.rest()),
            22 => Attribute::Line {
                file: cursor.index()?,
                line: cursor.list(Cursor::unsigned)?.first().copied().unwrap_or(0),
            },
            _ => Attribute::Other,
        })
    }

    fn shardy(&self, cursor: &mut Cursor<'a>) -> Result<Attribute<'a>> {
        Ok(match cursor.index()? {
            0 | 5 | 7 | 16 => Attribute::Array(cursor.list(Cursor::index)?),
            1 => Attribute::MeshAxis { name: self.string_at(cursor)?, size: cursor.signed()? },
            2 => Attribute::Mesh { axes: cursor.list(Cursor::index)?, has_device_order: cursor.index()? > 0 },
            3 => Attribute::AxisPart { before: cursor.signed()?, size: cursor.signed()? },
            4 => {
                let (name, (part, has_part)) = (self.string_at(cursor)?, cursor.flagged()?);
                Attribute::Axis { name, part: has_part.then_some(part) }
            }
            code @ (6 | 15 | 17) => Attribute::Sharding {
                mesh: cursor.index()?,
                dims: cursor.list(Cursor::index)?,
                is_unreduced: code != 6,
            },
            _ => Attribute::Other,
        })
    }

    fn number(&self, cursor: &mut Cursor<'a>) -> Result<Attribute<'a>> {
        let element = self.element_type(cursor.index()?)?;
        let bits = if element.bits() == 8 { cursor.byte()?.into() } else { cursor.signed()? as u64 };
        Ok(match element {
            ElementType::F16 => Attribute::Float(f16::from_bits(bits as u16).into()),
            ElementType::BF16 => Attribute::Float(bf16::from_bits(bits as u16).into()),
            ElementType::F32 => Attribute::Float(f32::from_bits(bits as u32).into()),
            ElementType::F64 => Attribute::Float(f64::from_bits(bits)),
            _ => Attribute::Integer(crate::ir::integer_of(element, bits) as i64),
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
        self.plain_string(if let Attribute::Symbol(name) = self.attribute(id)? { name } else { id })
    }

    pub fn text(&self, id: AttributeId) -> Result<String> {
        self.string(id).map(|bytes| String::from_utf8_lossy(bytes).into())
    }

    pub fn integer(&self, id: AttributeId) -> Result<i64> {
        let Attribute::Integer(value) = self.attribute(id)? else {
            return Err(invalid!("it must be an integer"));
        };
        Ok(value)
    }

    pub fn array(&self, id: AttributeId) -> Result<Vec<AttributeId>> {
        let Attribute::Array(items) = self.attribute(id)? else {
            return Err(invalid!("it must be an array"));
        };
        Ok(items)
    }

    pub fn look_up(&self, dictionary: AttributeId, key: &str) -> Result<Option<AttributeId>> {
        let Attribute::Dictionary(pairs) = self.attribute(dictionary)? else {
            return Err(invalid!("it must be a dictionary"));
        };
        Ok(pairs
            .iter()
            .find(|pair| self.string(pair.0).is_ok_and(|name| name == key.as_bytes()))
            .map(|pair| pair.1))
    }

    /// The shape of a tensor, and its bytes as on a device: those of one element if all are alike.
    pub fn dense(&self, id: AttributeId) -> Result<(greenroom_model::Shape, Vec<u8>)> {
        let Attribute::Tensor(type_id, data) = self.attribute(id)? else {
            return Err(invalid!("it must be a tensor"));
        };
        let Ok([shape]) = <[_; 1]>::try_from(self.shapes(type_id)?) else {
            return Err(invalid!("it is a tuple"));
        };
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
        Ok((shape, bytes))
    }

    /// The elements of a tensor of integers or booleans.
    pub fn integers(&self, id: AttributeId) -> Result<Vec<i64>> {
        let (shape, bytes) = self.dense(id)?;
        let (element, count) = (shape.element_type(), shape.element_count());
        ensure!(!crate::ir::is_float(element), "it must hold integers, and is a {shape}");
        ensure!(count <= MAX_LIST, "it may hold at most {MAX_LIST} numbers");
        let value = |bytes| crate::ir::integer_of(element, crate::ir::bits_of(bytes)) as i64;
        Ok(bytes.chunks(element.host_bytes()).map(value).cycle().take(count).collect())
    }

    /// The innermost file and line of a location.
    pub fn line(&self, location: AttributeId) -> Option<(&'a [u8], u64)> {
        let mut pending = vec![location];
        for _ in 0..64 {
            match self.attribute(pending.pop()?).ok()? {
                Attribute::Line { file, line } => return Some((self.string(file).ok()?, line)),
                Attribute::Named { inner, .. } => pending.push(inner),
                Attribute::Locations(parts) => pending.extend(parts.iter().take(8).rev()),
                _ => {}
            }
        }
        None
    }
}

fn dictionary<'a>(cursor: &mut Cursor<'a>) -> Result<Attribute<'a>> {
    cursor.list(|cursor| Ok((cursor.index()?, cursor.index()?))).map(Attribute::Dictionary)
}
