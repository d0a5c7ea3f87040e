//! Shapes and constants.

use greenroom_model::ElementType::{self, *};
use greenroom_model::{Result, Shape, host_memory};
use prost::Message;
use prost::bytes::Bytes;

use super::proto::{self, Layout, Literal};
use super::read::{decode, decode_small};
use crate::ir::tensor;
use crate::limits::{MAX_LIST, MAX_NESTING};
use crate::ops::{Dense, Type};

const TUPLE: i64 = 13;
const TOKEN: i64 = 17;

/// `PrimitiveType`. One that greenroom lacks is given by name.
#[rustfmt::skip]
const ELEMENTS: [(i64, Result<ElementType, &str>); 32] = [
    (1, Ok(Bool)), (2, Ok(I8)), (3, Ok(I16)), (4, Ok(I32)), (5, Ok(I64)), (6, Ok(U8)), (7, Ok(U16)),
    (8, Ok(U32)), (9, Ok(U64)), (10, Ok(F16)), (11, Ok(F32)), (12, Ok(F64)), (15, Ok(C64)), (16, Ok(BF16)),
    (18, Ok(C128)), (19, Ok(F8E5M2)), (20, Ok(F8E4M3)), (21, Ok(I4)), (22, Ok(U4)), (23, Ok(F8E4M3B11Fnuz)),
    (24, Ok(F8E5M2Fnuz)), (25, Ok(F8E4M3Fnuz)), (26, Ok(I2)), (27, Ok(U2)), (28, Ok(F8E4M3Ieee)),
    (29, Ok(F8E3M4)), (30, Err("s1")), (31, Err("u1")), (32, Ok(F4E2M1)), (33, Ok(F8E8M0)),
    (35, Err("f6e3m2fn")), (36, Err("f6e2m3fn")),
];

pub(super) fn read_type(shape: &proto::Shape) -> Type {
    nested_type(shape, 0, &mut 0).unwrap_or_else(Type::Refused)
}

fn nested_type(shape: &proto::Shape, depth: usize, parts: &mut usize) -> Result<Type> {
    match shape.element_type {
        TOKEN => Ok(Type::Token),
        TUPLE => {
            *parts += shape.parts.len();
            ensure!(depth < MAX_NESTING, "tuples nest at most {MAX_NESTING} deep");
            ensure!(*parts <= MAX_LIST, "a tuple has at most {MAX_LIST} parts");
            shape
                .parts
                .iter()
                .map(|part| nested_type(part, depth + 1, parts))
                .collect::<Result<_>>()
                .map(Type::Tuple)
        }
        _ => read_tensor(shape).map(Type::Tensor),
    }
}

fn read_tensor(shape: &proto::Shape) -> Result<Shape> {
    let known = ELEMENTS.iter().find(|entry| entry.0 == shape.element_type);
    let element =
        known.ok_or_else(|| unsupported!("the element type {} cannot be compiled", shape.element_type))?;
    let element = element.1.map_err(|name| unsupported!("the type {name} cannot be compiled"))?;
    let dims: Option<Vec<_>> = shape.dims.iter().map(|&size| size.try_into().ok()).collect();
    let dims = dims.filter(|_| !shape.is_dynamic.contains(&true));
    tensor(
        element,
        &dims.ok_or_else(|| unsupported!("dynamic shapes, bounded or unbounded, cannot be compiled"))?,
    )
}

/// The order of each tensor's dimensions, fastest first.
pub(super) fn layouts<'s>(shapes: impl IntoIterator<Item = &'s proto::Shape>) -> Vec<Vec<i64>> {
    let of = |shape: &proto::Shape| match &shape.layout {
        _ if shape.element_type == TUPLE => layouts(&shape.parts),
        Some(layout) => vec![layout.minor_to_major.clone()],
        None => vec![(0..shape.dims.len() as i64).rev().collect()],
    };
    shapes.into_iter().flat_map(of).collect()
}

pub(super) enum Constant {
    /// As it lies in memory, with the dimension of the tensor that each of its own is.
    Tensor(Dense, Vec<usize>),
    Tuple(Vec<Bytes>),
}

pub(super) fn read_literal(bytes: Bytes) -> Result<Constant> {
    // A number of one byte can stand for eight.
    host_memory::check_room(bytes.len().saturating_mul(8))?;
    let literal: Literal = decode(bytes, "a constant", MAX_LIST)?;
    let described: proto::Shape = decode_small(literal.shape.clone(), "a constant's shape")?;
    if described.element_type == TUPLE {
        return Ok(Constant::Tuple(literal.parts));
    }
    let shape = read_tensor(&described)?;
    macro_rules! bytes_of {
        ($numbers:expr) => {
            $numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
        };
    }
    let bytes: Vec<u8> = match shape.element_type() {
        Bool => literal.preds.into_iter().map(u8::from).collect(),
        I32 => bytes_of!(literal.s32s),
        I64 => bytes_of!(literal.s64s),
        U32 => bytes_of!(literal.u32s),
        U64 => bytes_of!(literal.u64s),
        F32 => bytes_of!(literal.f32s),
        F64 => bytes_of!(literal.f64s),
        C64 => bytes_of!(literal.c64s),
        C128 => bytes_of!(literal.c128s),
        element => std::mem::take(narrow_field(&mut { literal }, element)).into(),
    };
    let due = shape.element_count() * shape.element_type().host_bytes();
    ensure!(bytes.len() == due, "{} bytes cannot be a {shape}", bytes.len());
    let layout = Vec::from_iter(layouts([&described]).concat().into_iter().map(|dim| dim as usize));
    let order = Vec::from_iter(shape.clone().with_layout(layout)?.layout().iter().rev().copied());
    let stored = tensor(shape.element_type(), &crate::ir::pick(shape.dims(), &order))?;
    Ok(Constant::Tensor(Dense { shape: stored, bytes: bytes.into() }, order))
}

fn narrow_field(literal: &mut Literal, element: ElementType) -> &mut Bytes {
    match element {
        I2 => &mut literal.s2s,
        I4 => &mut literal.s4s,
        I8 => &mut literal.s8s,
        I16 => &mut literal.s16s,
        U2 => &mut literal.u2s,
        U4 => &mut literal.u4s,
        U16 => &mut literal.u16s,
        F4E2M1 => &mut literal.f4e2m1s,
        F8E4M3 => &mut literal.f8e4m3s,
        F8E5M2 => &mut literal.f8e5m2s,
        F8E3M4 => &mut literal.f8e3m4s,
        F8E4M3Ieee => &mut literal.f8e4m3ieees,
        F8E4M3Fnuz => &mut literal.f8e4m3fnuzs,
        F8E4M3B11Fnuz => &mut literal.f8e4m3b11fnuzs,
        F8E5M2Fnuz => &mut literal.f8e5m2fnuzs,
        F8E8M0 => &mut literal.f8e8m0s,
        F16 => &mut literal.f16s,
        BF16 => &mut literal.bf16s,
        _ => &mut literal.u8s,
    }
}

pub(super) fn write_type(of: &Type) -> proto::Shape {
    match of {
        Type::Tensor(shape) => write_tensor(shape),
        Type::Tuple(parts) => tuple(parts.iter().map(write_type).collect()),
        Type::Token | Type::Refused(_) => proto::Shape { element_type: TOKEN, ..Default::default() },
    }
}

pub(super) fn write_tensor(shape: &Shape) -> proto::Shape {
    let signed = |numbers: &[usize]| numbers.iter().map(|&number| number as i64).collect();
    proto::Shape {
        element_type: ELEMENTS
            .iter()
            .find(|entry| entry.1 == Ok(shape.element_type()))
            .map_or(0, |entry| entry.0),
        dims: signed(shape.dims()),
        layout: Some(Layout { minor_to_major: signed(shape.layout()), memory_space: 0 }),
        is_dynamic: vec![false; shape.rank()],
        parts: Vec::new(),
    }
}

pub(super) fn tuple(parts: Vec<proto::Shape>) -> proto::Shape {
    proto::Shape { element_type: TUPLE, parts, ..Default::default() }
}

/// `bytes` are those of every element.
pub(super) fn write_literal(shape: &Shape, bytes: &[u8]) -> Bytes {
    macro_rules! numbers {
        ($type:ty) => {
            bytes.as_chunks().0.iter().map(|&bytes| <$type>::from_le_bytes(bytes)).collect()
        };
    }
    let mut literal = Literal { shape: write_tensor(shape).encode_to_vec().into(), ..Default::default() };
    match shape.element_type() {
        Bool => literal.preds = bytes.iter().map(|&byte| byte != 0).collect(),
        I32 => literal.s32s = numbers!(i32),
        I64 => literal.s64s = numbers!(i64),
        U32 => literal.u32s = numbers!(u32),
        U64 => literal.u64s = numbers!(u64),
        F32 => literal.f32s = numbers!(f32),
        F64 => literal.f64s = numbers!(f64),
        C64 => literal.c64s = numbers!(f32),
        C128 => literal.c128s = numbers!(f64),
        element => *narrow_field(&mut literal, element) = Bytes::copy_from_slice(bytes),
    }
    literal.encode_to_vec().into()
}
