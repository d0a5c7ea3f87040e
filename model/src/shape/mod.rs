//! Shapes: an element type, dimensions and a layout.

mod element;
mod scalar;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

pub use element::{Element, ElementType};
pub use scalar::Scalar;

use crate::error::ensure;
use crate::{Error, Result};

/// The element type, dimensions and layout of an array. Cheap to clone.
///
/// A shape that exists is valid: its size in bytes does not overflow.
///
/// ```
/// use greenroom_model::Shape;
///
/// let shape = Shape::of::<f32>([2, 3])?;
/// assert_eq!(shape.byte_size(), 24);
/// assert_eq!(shape.with_layout([0, 1])?.to_string(), "f32[2,3]{0,1}");
/// # Ok::<(), greenroom_model::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Shape(Arc<Parts>);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Parts {
    element_type: ElementType,
    dims: Box<[usize]>,
    minor_to_major: Box<[usize]>,
    /// Bit `d` is set where dimension `d` is only a bound.
    dynamic: u64,
    element_count: usize,
}

impl Shape {
    /// The most dimensions that a shape may have.
    pub const MAX_RANK: usize = 64;
    /// The most bytes that a shape may take, on the host or on a device.
    pub const MAX_BYTES: usize = isize::MAX as usize / 2;

    /// A dense row-major shape.
    pub fn new(element_type: ElementType, dims: impl AsRef<[usize]>) -> Result<Self> {
        let dims = dims.as_ref();
        let rank = dims.len();
        ensure!(rank <= Self::MAX_RANK, "a shape has at most {} dimensions, not {rank}", Self::MAX_RANK);
        // Empty dimensions count as 1 here, so that no stride overflows either.
        let span = dims.iter().try_fold(element_type.host_bytes(), |n, &d| n.checked_mul(d.max(1)));
        ensure!(
            span.is_some_and(|bytes| bytes <= Self::MAX_BYTES),
            "the size of {element_type}{dims:?} overflows"
        );
        Ok(Self(Arc::new(Parts {
            element_type,
            dims: dims.into(),
            minor_to_major: (0..rank).rev().collect(),
            dynamic: 0,
            element_count: dims.iter().product(),
        })))
    }

    /// A dense row-major shape of the Rust type `T`.
    pub fn of<T: Element>(dims: impl AsRef<[usize]>) -> Result<Self> {
        Self::new(T::TYPE, dims)
    }

    /// The shape of a single value.
    pub fn scalar(element_type: ElementType) -> Self {
        Self::new(element_type, []).expect("one element cannot overflow")
    }

    /// Bytes that are known to exist, such as those of another shape or of a slice.
    pub(crate) fn of_bytes(len: usize) -> Self {
        let (dims, minor_to_major) = ([len].into(), [0].into());
        Self(Arc::new(Parts {
            element_type: ElementType::U8,
            dims,
            minor_to_major,
            dynamic: 0,
            element_count: len,
        }))
    }

    /// The same array in another dimension order, listed from the fastest-varying to the slowest.
    pub fn with_layout(&self, minor_to_major: impl AsRef<[usize]>) -> Result<Self> {
        let order = minor_to_major.as_ref();
        ensure!(
            order.len() == self.rank() && (0..self.rank()).all(|dim| order.contains(&dim)),
            "the layout {order:?} is not a permutation of the {} dimensions of {self}",
            self.rank()
        );
        Ok(Self(Arc::new(Parts { minor_to_major: order.into(), ..Parts::clone(&self.0) })))
    }

    /// The same shape with dimension `dim` as an upper bound, whose real size lives on the device.
    ///
    /// Elements lie where they would if every dimension were at its bound. One `i32` for each
    /// dimension follows them, at [`Shape::sizes_offset`].
    pub fn with_dynamic_dim(&self, dim: usize) -> Result<Self> {
        ensure!(dim < self.rank(), "{self} has no dimension {dim}");
        ensure!(
            self.dims().iter().all(|&size| i32::try_from(size).is_ok()),
            "the dimensions of a dynamic shape must fit in an i32, and those of {self} do not"
        );
        Ok(Self(Arc::new(Parts { dynamic: self.0.dynamic | 1 << dim, ..Parts::clone(&self.0) })))
    }

    /// The type of each element.
    pub fn element_type(&self) -> ElementType {
        self.0.element_type
    }

    /// The size of each dimension, or its bound where it is dynamic.
    pub fn dims(&self) -> &[usize] {
        &self.0.dims
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.0.dims.len()
    }

    /// The dimensions in memory order, from the fastest-varying to the slowest.
    pub fn layout(&self) -> &[usize] {
        &self.0.minor_to_major
    }

    /// Whether the last dimension varies fastest, and so on to the first.
    pub fn is_row_major(&self) -> bool {
        self.layout().iter().copied().eq((0..self.rank()).rev())
    }

    /// Whether any dimension is only a bound.
    pub fn is_dynamic(&self) -> bool {
        self.0.dynamic != 0
    }

    /// Whether dimension `dim` is only a bound.
    pub fn is_dynamic_dim(&self, dim: usize) -> bool {
        dim < self.rank() && self.0.dynamic >> dim & 1 == 1
    }

    /// The number of elements, with dynamic dimensions at their bounds.
    pub fn element_count(&self) -> usize {
        self.0.element_count
    }

    /// For each dimension, how many elements apart its neighbours lie in memory.
    pub fn strides(&self) -> Vec<usize> {
        let mut strides = vec![0; self.rank()];
        let mut stride = 1;
        for &dim in self.layout() {
            strides[dim] = stride;
            stride *= self.0.dims[dim].max(1);
        }
        strides
    }

    /// The bytes that a buffer of this shape takes, in any memory space.
    pub fn byte_size(&self) -> usize {
        self.sizes_offset().map_or(self.data_bytes(), |offset| offset + 4 * self.rank())
    }

    /// Where a dynamic shape keeps the real size of each dimension, in bytes from its start.
    pub fn sizes_offset(&self) -> Option<usize> {
        self.is_dynamic().then(|| self.data_bytes().next_multiple_of(4))
    }

    /// A static shape with another size along one dimension.
    pub(crate) fn with_dim(&self, dim: usize, size: usize) -> Result<Self> {
        if self.dims()[dim] == size {
            return Ok(self.clone());
        }
        let mut dims = self.dims().to_vec();
        dims[dim] = size;
        Self::new(self.element_type(), dims)?.with_layout(self.layout())
    }

    pub(crate) fn data_bytes(&self) -> usize {
        match self.element_type().bits() {
            bits @ ..8 => self.element_count().div_ceil(8 / bits),
            bits => self.element_count() * (bits / 8),
        }
    }
}

/// Prints `f32[2,3]`, with `<=` before a bound and the layout in braces unless it is row-major.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims = self.dims().iter().enumerate();
        let dims =
            dims.map(|(dim, size)| format!("{}{size}", if self.is_dynamic_dim(dim) { "<=" } else { "" }));
        write!(f, "{}[{}]", self.element_type(), dims.collect::<Vec<_>>().join(","))?;
        if !self.is_row_major() {
            let order: Vec<_> = self.layout().iter().map(usize::to_string).collect();
            write!(f, "{{{}}}", order.join(","))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Reads what `Display` prints.
impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed = || Error::invalid(format!("{text:?} is not a shape such as f32[5,1000]"));
        let (element_type, rest) = text.trim().split_once('[').ok_or_else(malformed)?;
        let (dims, layout) = rest.split_once(']').ok_or_else(malformed)?;
        let numbers = |list| -> Result<Vec<usize>> {
            items(list).map(|item| item.trim_start_matches("<=").parse().map_err(|_| malformed())).collect()
        };

        let mut shape = Self::new(element_type.trim().parse()?, numbers(dims)?)?;
        for (dim, _) in items(dims).enumerate().filter(|(_, item)| item.starts_with("<=")) {
            shape = shape.with_dynamic_dim(dim)?;
        }
        if layout.is_empty() {
            return Ok(shape);
        }
        let order = layout.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        shape.with_layout(numbers(order.ok_or_else(malformed)?)?)
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.trim().split_terminator(',').map(str::trim)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_round_trips() {
        for text in ["f32[]", "bf16[0,3]", "i4[5]", "u8[<=4,3]{0,1}", "f64[2,3,4]{0,2,1}"] {
            assert_eq!(text.parse::<Shape>().unwrap().to_string(), text);
        }
        assert_eq!(" f32[5, 1000] ".parse::<Shape>().unwrap().dims(), [5, 1000]);
        for text in ["f32", "f33[1]", "f32[-1]", "f32[,]", "f32[2]{1}", "f32[2]x"] {
            assert!(text.parse::<Shape>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_count_packing_and_dynamic_sizes() {
        let size = |text: &str| text.parse::<Shape>().unwrap().byte_size();
        assert_eq!([size("i4[5]"), size("u2[5]"), size("c128[]"), size("f32[0,9]")], [3, 2, 16, 0]);
        assert_eq!(size("u8[<=3,3]"), 12 + 8);
    }

    #[test]
    fn overflow_is_refused_even_beside_an_empty_dimension() {
        assert!(Shape::of::<f32>([usize::MAX / 4 + 1]).is_err());
        assert!(Shape::of::<u8>([0, usize::MAX, usize::MAX]).is_err());
    }
}
