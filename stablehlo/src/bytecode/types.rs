//! The types of VHLO, and the builtin ones that Shardy's operations use.

use greenroom_model::ElementType::{self, *};
use greenroom_model::{Result, Shape};

use super::File;
use super::cursor::{Cursor, corrupt, entry};
use crate::ir::tensor;

pub(super) type TypeId = usize;

pub(super) enum EncodedType {
    Element(ElementType),
    Tensor(Vec<i64>, TypeId),
    Tuple(Vec<TypeId>),
    Token,
    Unsupported(String),
}

fn named(name: &str) -> EncodedType {
    EncodedType::Unsupported(name.into())
}

impl File<'_> {
    pub fn read_type(&self, id: TypeId) -> Result<EncodedType> {
        let entry = entry(&self.types, id, "type")?;
        let mut cursor = entry.bytes;
        match (entry.dialect, entry.is_binary) {
            ("vhlo", true) => vhlo(self, &mut cursor),
            ("builtin", true) => builtin(self, &mut cursor),
            // A token that passes through one of Shardy's operations.
            ("stablehlo", true) if cursor.index()? == 0 => Ok(EncodedType::Token),
            (dialect, true) => Ok(EncodedType::Unsupported(format!("types of the dialect {dialect}"))),
            (_, false) => Ok(match cursor.terminated()? {
                b"f8E4M3FN" => EncodedType::Element(F8E4M3),
                b"f8E5M2" => EncodedType::Element(F8E5M2),
                b"f8E4M3" => EncodedType::Element(F8E4M3Ieee),
                b"f8E3M4" => EncodedType::Element(F8E3M4),
                b"f8E4M3FNUZ" => EncodedType::Element(F8E4M3Fnuz),
                b"f8E4M3B11FNUZ" => EncodedType::Element(F8E4M3B11Fnuz),
                b"f8E5M2FNUZ" => EncodedType::Element(F8E5M2Fnuz),
                b"f8E8M0FNU" => EncodedType::Element(F8E8M0),
                b"f4E2M1FN" => EncodedType::Element(F4E2M1),
                b"!stablehlo.token" => EncodedType::Token,
                text => EncodedType::Unsupported(format!("the type {}", text.escape_ascii())),
            }),
        }
    }

    pub fn element_type(&self, id: TypeId) -> Result<ElementType> {
        match self.read_type(id)? {
            EncodedType::Element(element) => Ok(element),
            EncodedType::Unsupported(name) => Err(unsupported!("{name} cannot be compiled")),
            _ => Err(invalid!("a number is due, and the type is a tensor, a tuple or a token")),
        }
    }

    pub fn shape(&self, id: TypeId) -> Result<Shape> {
        match self.read_type(id)? {
            EncodedType::Tensor(dims, element) => {
                let dims: Option<Vec<_>> = dims.into_iter().map(|size| size.try_into().ok()).collect();
                let dims = dims.ok_or_else(|| {
                    unsupported!("dynamic shapes, bounded or unbounded, cannot be compiled")
                })?;
                tensor(self.element_type(element)?, &dims)
            }
            EncodedType::Unsupported(name) => Err(unsupported!("{name} cannot be compiled")),
            _ => Err(invalid!("a tensor is due, and the type is a number, a tuple or a token")),
        }
    }

    /// A complex type names the type of its parts.
    fn complex(&self, part: TypeId) -> Result<EncodedType> {
        let entry = entry(&self.types, part, "type")?;
        Ok(match (entry.dialect, { entry.bytes }.index()?) {
            ("vhlo", 4) | ("builtin", 5) => EncodedType::Element(C64),
            ("vhlo", 5) | ("builtin", 6) => EncodedType::Element(C128),
            _ => named("complex numbers of other parts than f32 and f64"),
        })
    }
}

fn ranked(cursor: &mut Cursor<'_>, has_encoding: bool) -> Result<EncodedType> {
    if has_encoding {
        cursor.index()?;
    }
    Ok(EncodedType::Tensor(cursor.list(Cursor::signed)?, cursor.index()?))
}

fn vhlo(file: &File<'_>, cursor: &mut Cursor<'_>) -> Result<EncodedType> {
    Ok(match cursor.index()? {
        0 => EncodedType::Element(Bool),
        1 => file.complex(cursor.index()?)?,
        code @ 2..=5 => EncodedType::Element([BF16, F16, F32, F64][code - 2]),
        6 => EncodedType::Element(F8E4M3),
        7 => EncodedType::Element(F8E5M2),
        8 => named("functions as values"),
        9 => EncodedType::Element(I64),
        10 => EncodedType::Element(I4),
        15 => EncodedType::Element(U4),
        code @ 11..=14 => EncodedType::Element([I8, I16, I32, I64][code - 11]),
        code @ 16..=19 => EncodedType::Element([U8, U16, U32, U64][code - 16]),
        code @ (20 | 21) => ranked(cursor, code == 21)?,
        22 => EncodedType::Token,
        23 => EncodedType::Tuple(cursor.list(Cursor::index)?),
        24 | 30 => named("quantised types"),
        25 => named("unranked shapes"),
        26 => named("witnesses"),
        27 => EncodedType::Element(F8E4M3Fnuz),
        28 => EncodedType::Element(F8E5M2Fnuz),
        29 => EncodedType::Element(F8E4M3B11Fnuz),
        31 => EncodedType::Element(I2),
        32 => EncodedType::Element(U2),
        35 => EncodedType::Element(F8E4M3Ieee),
        36 => EncodedType::Element(F8E3M4),
        37 => EncodedType::Element(F4E2M1),
        40 => EncodedType::Element(F8E8M0),
        code @ 33..=42 => {
            let names = "none tf32 f8E4M3 f8E3M4 f4E2M1FN f6E2M3FN f6E3M2FN f8E8M0FNU buffer future";
            EncodedType::Unsupported(format!(
                "the type {}",
                names.split(' ').nth(code - 33).unwrap_or_default()
            ))
        }
        code => return Err(corrupt(format_args!("VHLO has no type {code}"))),
    })
}

fn builtin(file: &File<'_>, cursor: &mut Cursor<'_>) -> Result<EncodedType> {
    const UNSIGNED: usize = 2;
    Ok(match cursor.index()? {
        0 => match cursor.index().map(|both| (both >> 2, both & 3))? {
            (1, _) => EncodedType::Element(Bool),
            (width @ (2 | 4 | 8 | 16 | 32 | 64), sign) => {
                let types =
                    if sign == UNSIGNED { [U2, U4, U8, U16, U32, U64] } else { [I2, I4, I8, I16, I32, I64] };
                EncodedType::Element(types[width.ilog2() as usize - 1])
            }
            (width, _) => EncodedType::Unsupported(format!("{width}-bit integers")),
        },
        1 => EncodedType::Element(I64),
        code @ 3..=6 => EncodedType::Element([BF16, F16, F32, F64][code - 3]),
        9 => file.complex(cursor.index()?)?,
        code @ (13 | 14) => ranked(cursor, code == 14)?,
        15 => EncodedType::Tuple(cursor.list(Cursor::index)?),
        18 => named("unranked shapes"),
        code @ 22..=29 => EncodedType::Element(
            [F8E5M2, F8E4M3Ieee, F8E4M3, F8E5M2Fnuz, F8E4M3Fnuz, F8E4M3B11Fnuz, F8E3M4, F4E2M1][code - 22],
        ),
        32 => EncodedType::Element(F8E8M0),
        code => EncodedType::Unsupported(format!("the builtin type number {code}")),
    })
}
