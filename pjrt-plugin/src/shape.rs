//! Element types, dimensions and layouts.

use greenroom::ElementType::*;
use greenroom::{ElementType, Error, Result, Shape};

use crate::abi::{Cursor, Input, Output, Plain, slice_of};
use crate::error::unimplemented;

const TOKEN: i32 = 23;

/// `PJRT_Buffer_Type`, in order. A type that greenroom lacks is given by name.
#[rustfmt::skip]
const TYPES: [Result<ElementType, &str>; 34] = [
    Err("invalid"), Ok(Bool), Ok(I8), Ok(I16), Ok(I32), Ok(I64), Ok(U8), Ok(U16), Ok(U32), Ok(U64),
    Ok(F16), Ok(F32), Ok(F64), Ok(BF16), Ok(C64), Ok(C128), Ok(F8E5M2), Ok(F8E4M3),
    Ok(F8E4M3B11Fnuz), Ok(F8E5M2Fnuz), Ok(F8E4M3Fnuz), Ok(I4), Ok(U4), Err("token"),
    Ok(I2), Ok(U2), Ok(F8E4M3Ieee), Ok(F8E3M4), Ok(F8E8M0), Ok(F4E2M1), Err("int1"),
    Err("uint1"), Err("float6_e2m3fn"), Err("float6_e3m2fn"),
];

pub(crate) fn type_code(element_type: ElementType) -> i32 {
    (0..).zip(TYPES).find(|(_, known)| *known == Ok(element_type)).map_or(0, |(code, _)| code)
}

/// A count or a position that the API gives as a signed number.
pub(crate) fn unsigned(what: &str, number: impl Into<i64>) -> Result<usize> {
    let number = number.into();
    usize::try_from(number).map_err(|_| Error::invalid(format!("{what} cannot be {number}")))
}

fn all_unsigned(what: &str, numbers: &[i64]) -> Result<Vec<usize>> {
    numbers.iter().map(|&number| unsigned(what, number)).collect()
}

/// The same dimensions as the API's numbers. They fit, because a shape has under 2⁶² bytes.
pub(crate) fn signed(dims: &[usize]) -> impl Iterator<Item = i64> {
    dims.iter().map(|&dim| dim as i64)
}

pub(crate) fn shape_of(code: i32, dims: &[i64], Layout(layout): Layout) -> Result<Shape> {
    if code == TOKEN {
        return Shape::new(Bool, [0]);
    }
    let known = usize::try_from(code).ok().and_then(|index| TYPES.get(index));
    let element_type = known.ok_or_else(|| Error::invalid(format!("there is no element type {code}")))?;
    let element_type =
        element_type.map_err(|name| unimplemented(format!("greenroom has no arrays of {name} elements")))?;
    let shape = Shape::new(element_type, all_unsigned("a dimension", dims)?)?;
    layout.map_or(Ok(shape.clone()), |minor_to_major| shape.with_layout(minor_to_major))
}

/// The dimensions, the element type and the layout, as several structs have them in a row.
impl Input for Shape {
    fn take(cursor: &mut Cursor) -> Result<Self> {
        let (dims, code, layout) = Input::take(cursor)?;
        shape_of(code, dims, layout)
    }
}

/// `PJRT_Buffer_MemoryLayout`, in its tiled form. The strided one is shorter.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct MemoryLayout {
    header: [usize; 2],
    tiled_header: [usize; 2],
    minor_to_major: *const i64,
    rank: usize,
    tile_dims: usize,
    tile_dim_sizes: usize,
    tile_count: usize,
    kind: i32,
}

const TILED: i32 = 0;

impl MemoryLayout {
    pub fn new(minor_to_major: &[i64]) -> Self {
        Self {
            header: [std::mem::offset_of!(Self, kind) + size_of::<i32>(), 0],
            tiled_header: [std::mem::offset_of!(Self, kind) - std::mem::offset_of!(Self, tiled_header), 0],
            minor_to_major: minor_to_major.as_ptr(),
            rank: minor_to_major.len(),
            tile_dims: 0,
            tile_dim_sizes: 0,
            tile_count: 0,
            kind: TILED,
        }
    }
}

impl Output for MemoryLayout {
    type Fields = Self;

    fn into_fields(self) -> Self {
        self
    }
}

/// A pointer to a caller's layout, which may be null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct LayoutPointer(*const MemoryLayout);

// SAFETY: it is a raw pointer.
unsafe impl Plain for LayoutPointer {}

/// The order of dimensions that the caller asks for, fastest first.
#[derive(Default)]
pub(crate) struct Layout(pub Option<Vec<usize>>);

impl LayoutPointer {
    pub fn read(self) -> Result<Layout> {
        if self.0.is_null() {
            return Ok(Layout(None));
        }
        // SAFETY: it came from a caller's struct. XLA sets neither header, nor the tiles of a strided
        // layout, so only the fields that `kind` calls for are read.
        unsafe {
            if (*self.0).kind != TILED || (*self.0).tile_count > 0 {
                return Err(unimplemented(
                    "a layout can only order the dimensions: it has no tiles or strides",
                ));
            }
            let order = slice_of((*self.0).minor_to_major, (*self.0).rank)?;
            all_unsigned("a layout's dimension", order).map(|order| Layout(Some(order)))
        }
    }
}

impl Input for Layout {
    fn take(cursor: &mut Cursor) -> Result<Self> {
        cursor.read::<LayoutPointer>()?.read()
    }
}
