//! The types of VHLO, and the builtin ones that Shardy's operations use.

use greenroom_model::ElementType::{self, *};
use greenroom_model::{Result, Shape};

use super::File;
use super::cursor::{Cursor, corrupt, entry};
use crate::ir::tensor;
use crate::limits::{MAX_LIST, MAX_NESTING};

pub(crate) type TypeId = usize;

pub(crate) enum Type {
    Element(ElementType),
    Tensor(Vec<i64>, TypeId),
    Tuple(Vec<TypeId>),
    Token,
    Unsupported(String),
}

fn named(name: &str) -> Type {
    Type::Unsupported(name.into())
}

impl File<'_> {
    pub fn read_type(&self, id: TypeId) -> Result<Type> {
        let entry = entry(&self.types, id, "type")?;
        let mut cursor = entry.bytes;
        match (entry.dialect, entry.is_binary) {
            ("vhlo", true) => vhlo(&mut cursor),
            ("builtin", true) => builtin(&mut cursor),
            (dialect, true) => Ok(Type::Unsupported(format!("types of the dialect {dialect}"))),
            (_, false) => Ok(Type::Unsupported(format!("the type {}", cursor.terminated()?.escape_ascii()))),
        }
    }

    pub fn element_type(&self, id: TypeId) -> Result<ElementType> {
        match self.read_type(id)? {
            Type::Element(element) => Ok(element),
            Type::Unsupported(name) => Err(unsupported!("{name} cannot be compiled")),
            _ => Err(invalid!("a number is due, and the type is a tensor, a tuple or a token")),
        }
    }

    /// The tensors that make up a value, in order. A token is a tensor of no elements.
    pub fn shapes(&self, id: TypeId) -> Result<Vec<Shape>> {
        let (mut shapes, mut pending, mut visited) = (Vec::new(), vec![(id, 0)], 0);
        while let Some((id, depth)) = pending.pop() {
            match self.read_type(id)? {
                Type::Tensor(dims, element) => {
                    let dims: Option<Vec<_>> = dims.into_iter().map(|size| size.try_into().ok()).collect();
                    let dims = dims.ok_or_else(|| {
                        unsupported!("dynamic shapes, bounded or unbounded, cannot be compiled")
                    })?;
                    shapes.push(tensor(self.element_type(element)?, &dims)?);
                }
                Type::Token => shapes.push(tensor(Bool, &[0])?),
                Type::Tuple(parts) => {
                    visited += parts.len();
                    ensure!(depth < MAX_NESTING, "tuples nest at most {MAX_NESTING} deep");
                    ensure!(visited <= MAX_LIST, "a tuple has at most {MAX_LIST} parts");
                    pending.extend(parts.into_iter().rev().map(|part| (part, depth + 1)));
                }
                Type::Element(element) => {
                    return Err(invalid!("a value has the type {element}, which is no tensor"));
                }
                Type::Unsupported(name) => return Err(unsupported!("{name} cannot be compiled")),
            }
        }
        Ok(shapes)
    }
}

fn ranked(cursor: &mut Cursor<'_>, has_encoding: bool) -> Result<Type> {
    if has_encoding {
        cursor.index()?;
    }
    Ok(Type::Tensor(cursor.list(Cursor::signed)?, cursor.index()?))
}

fn vhlo(cursor: &mut Cursor<'_>) -> Result<Type> {
    Ok(match cursor.index()? {
        0 => Type::Element(Bool),
        1 => named("complex numbers"),
        code @ 2..=5 => Type::Element([BF16, F16, F32, F64][code - 2]),
        6 => named("the type f8E4M3FN"),
        7 => named("the type f8E5M2"),
        8 => named("functions as values"),
        9 => Type::Element(I64),
        10 | 15 => named("4-bit integers"),
        code @ 11..=14 => Type::Element([I8, I16, I32, I64][code - 11]),
        code @ 16..=19 => Type::Element([U8, U16, U32, U64][code - 16]),
        code @ (20 | 21) => ranked(cursor, code == 21)?,
        22 => Type::Token,
        23 => Type::Tuple(cursor.list(Cursor::index)?),
        24 | 30 => named("quantised types"),
        25 => named("unranked shapes"),
        26 => named("witnesses"),
        27 => named("the type f8E4M3FNUZ"),
        28 => named("the type f8E5M2FNUZ"),
        29 => named("the type f8E4M3B11FNUZ"),
        31 | 32 => named("2-bit integers"),
        code @ 33..=42 => {
            let names = "none tf32 f8E4M3 f8E3M4 f4E2M1FN f6E2M3FN f6E3M2FN f8E8M0FNU buffer future";
            Type::Unsupported(format!("the type {}", names.split(' ').nth(code - 33).unwrap_or_default()))
        }
        code => return Err(corrupt(format_args!("VHLO has no type {code}"))),
    })
}

fn builtin(cursor: &mut Cursor<'_>) -> Result<Type> {
    const UNSIGNED: usize = 2;
    Ok(match cursor.index()? {
        0 => match cursor.index().map(|both| (both >> 2, both & 3))? {
            (1, _) => Type::Element(Bool),
            (width @ (8 | 16 | 32 | 64), sign) => {
                let types = if sign == UNSIGNED { [U8, U16, U32, U64] } else { [I8, I16, I32, I64] };
                Type::Element(types[width.ilog2() as usize - 3])
            }
            (width, _) => Type::Unsupported(format!("{width}-bit integers")),
        },
        1 => Type::Element(I64),
        code @ 3..=6 => Type::Element([BF16, F16, F32, F64][code - 3]),
        9 => named("complex numbers"),
        code @ (13 | 14) => ranked(cursor, code == 14)?,
        15 => Type::Tuple(cursor.list(Cursor::index)?),
        18 => named("unranked shapes"),
        code => Type::Unsupported(format!("the builtin type number {code}")),
    })
}
