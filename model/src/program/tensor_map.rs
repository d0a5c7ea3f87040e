//! Tensor maps, by which a kernel moves tiles of an array with `cp.async.bulk.tensor`.

use std::fmt;

use greenroom_ptx_syntax::tensor_map::{self as encoded, BYTES, Element, MOST_DIMENSIONS};

use crate::error::ensure;
use crate::{ElementType, Error, Result, Shape};

/// How a kernel moves tiles of an array: what `cuTensorMapEncodeTiled` takes, beyond the array's own shape.
///
/// The kernel declares a `const __grid_constant__ CUtensorMap`, whose [`Param`](crate::Param) says what it does
/// to the array. Its coordinates count from the dimension that is contiguous in memory.
///
/// ```
/// # use greenroom_model::{Program, TensorMap, program::KernelArg};
/// # let mut p = Program::builder("example");
/// let a = p.input("f16[1024,512]");
/// let tiles: KernelArg = (TensorMap::tiles([128, 64]).swizzle(128), a).into();
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub struct TensorMap {
    /// The size of a tile along each of the array's dimensions, from 1 to 256.
    pub tile: Vec<u32>,
    /// The width in bytes of the pattern in shared memory: 32, 64 or 128, or 0 for none.
    pub swizzle: u32,
    /// Whether elements outside the array are loaded as NaN, and not as zero.
    pub fills_nan: bool,
}

impl TensorMap {
    /// Tiles of this size, unswizzled.
    pub fn tiles(tile: impl Into<Vec<u32>>) -> Self {
        Self { tile: tile.into(), swizzle: 0, fills_nan: false }
    }

    /// Swizzles each tile in a pattern of 32, 64 or 128 bytes, which a row of it must not exceed.
    pub fn swizzle(self, bytes: u32) -> Self {
        Self { swizzle: bytes, ..self }
    }

    /// Loads NaN for what lies outside the array.
    pub fn fill_nan(self) -> Self {
        Self { fills_nan: true, ..self }
    }

    /// The parameter for an array of `shape`, whose address then goes in the first eight bytes.
    pub(crate) fn encode(&self, shape: &Shape) -> Result<[u8; BYTES]> {
        let (ty, rank) = (shape.element_type(), shape.rank());
        ensure!(!shape.is_dynamic(), "a tensor map needs an array of a fixed size, not {shape}");
        ensure!(
            rank == self.tile.len() && (1..=MOST_DIMENSIONS).contains(&rank),
            "a tensor map needs 1 to {MOST_DIMENSIONS} dimensions, and a tile with as many: not {:?} of {shape}",
            self.tile
        );
        ensure!(
            matches!(self.swizzle, 0 | 32 | 64 | 128),
            "a swizzle spans 32, 64 or 128 bytes, not {}",
            self.swizzle
        );
        let element = match (ty, ty.bits()) {
            (ElementType::F16, _) => Element::F16,
            (ElementType::BF16, _) => Element::Bf16,
            (ElementType::F32, _) => Element::F32,
            (ElementType::F64, _) => Element::F64,
            (ElementType::I32, _) => Element::S32,
            (ElementType::I64, _) => Element::S64,
            (_, 8) => Element::U8,
            (_, 16) => Element::U16,
            (_, 32) => Element::U32,
            (_, 64) => Element::U64,
            _ => return Err(Error::invalid(format!("a tensor map cannot have elements of type {ty}"))),
        };
        let (dim, strides) = (|nth: usize| shape.layout().get(nth).copied(), shape.strides());
        let map = encoded::TensorMap {
            address: 0,
            element,
            rank,
            sizes: std::array::from_fn(|nth| dim(nth).map_or(1, |dim| shape.dims()[dim] as u64)),
            strides: std::array::from_fn(|nth| {
                dim(nth + 1).map_or(0, |dim| (strides[dim] * ty.host_bytes()) as u64)
            }),
            tile: std::array::from_fn(|nth| dim(nth).map_or(1, |dim| self.tile[dim])),
            steps: [1; MOST_DIMENSIONS],
            swizzle: self.swizzle,
            fills_nan: self.fills_nan,
            corners: None,
        };
        // A store writes whole pieces of 16 bytes. With more dimensions, the strides are held to that.
        let is_ragged = rank == 1 && !shape.byte_size().is_multiple_of(16);
        match map.objection().or_else(|| is_ragged.then(|| "its size is not a multiple of 16 bytes".into())) {
            Some(why) => Err(Error::invalid(format!("{shape} cannot have this tensor map: {why}"))),
            None => Ok(map.encode()),
        }
    }
}

impl fmt::Display for TensorMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "in tiles of {:?}", self.tile)?;
        if self.swizzle != 0 {
            write!(f, " swizzled by {}", self.swizzle)?;
        }
        f.write_str(if self.fills_nan { " padded with NaN" } else { "" })
    }
}
