//! Arrays whose sizes each execution gives. An array's shape then holds its bounds.

use super::{Array, ArrayInfo, Definition, IntoShape, ScalarInput};
use crate::error::ensure;
use crate::{Error, Result, Shape};

/// A dimension whose size is `factor * scalar`. An execution that takes it past its bound is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RunTimeSize {
    /// Which of the array's dimensions it is.
    pub dim: usize,
    /// An integer.
    pub scalar: ScalarInput,
    /// It is 1, except where a view has merged dimensions.
    pub factor: usize,
}

/// The shape of a new array: any [`IntoShape`], or what [`ScalarInput::rows_of`] gives.
#[derive(Clone, Debug)]
pub struct ArrayShape {
    pub(super) shape: Result<Shape>,
    pub(super) sizes: Vec<RunTimeSize>,
}

impl<S: IntoShape> From<S> for ArrayShape {
    fn from(shape: S) -> Self {
        Self { shape: shape.into_shape(), sizes: Vec::new() }
    }
}

impl ScalarInput {
    /// This many of the first rows of `bound`. An input or an output has exactly that many in each
    /// execution, and steps touch no more.
    ///
    /// ```
    /// # let mut p = greenroom_model::Program::builder("project");
    /// let batch = p.scalar_in(0..=32);
    /// let (x, w) = (p.input(batch.rows_of("f32[32,8]")), p.input("f32[8,4]"));
    /// let y = p.new_output(batch.rows_of("f32[32,4]"));
    /// p.matmul(x, w, y);
    /// # p.build().unwrap();
    /// ```
    pub fn rows_of(self, bound: impl IntoShape) -> ArrayShape {
        ArrayShape { shape: bound.into_shape(), sizes: vec![RunTimeSize { dim: 0, scalar: self, factor: 1 }] }
    }
}

impl ArrayInfo {
    /// What sets the size of a dimension, unless that is fixed.
    pub(crate) fn size_of(&self, dim: usize) -> Option<(ScalarInput, usize)> {
        self.sizes.iter().find(|size| size.dim == dim).map(|size| (size.scalar, size.factor))
    }

    /// Its one run-time size, if that only decides where its memory ends.
    pub(crate) fn rows(&self) -> Option<RunTimeSize> {
        let [only] = self.sizes[..] else { return None };
        let mut slower = self.shape.layout().iter().rev().take_while(|&&dim| dim != only.dim);
        slower.all(|&dim| self.shape.dims()[dim] == 1).then_some(only)
    }

    /// The run-time sizes of a view of this array.
    pub(super) fn sizes_of_view(&self, offset: usize, view: &Shape) -> Result<Vec<RunTimeSize>> {
        let Some(first) = self.sizes.first() else { return Ok(Vec::new()) };
        let (whole, scalar) = (&self.shape, first.scalar);
        ensure!(
            offset == 0 && view.byte_size() == whole.byte_size(),
            "the size of {whole} depends on {scalar}, so a view must cover all of it: use a slice for a part"
        );
        let merged = self.rows().and_then(|rows| {
            let bound = *whole.dims().get(rows.dim)?;
            let dim = *view.layout().iter().rev().find(|&&dim| bound == 1 || view.dims()[dim] != 1)?;
            let each = view.dims()[dim].checked_div(bound).filter(|each| each * bound == view.dims()[dim])?;
            Some(vec![RunTimeSize { dim, factor: rows.factor.checked_mul(each)?, ..rows }])
        });
        let renamed = || {
            let pairs = matching_dims(whole, view)?;
            let rename = |size: &RunTimeSize| {
                pairs.iter().find(|pair| pair.0 == size.dim).map(|&(_, dim)| RunTimeSize { dim, ..*size })
            };
            self.sizes.iter().map(rename).collect()
        };
        merged.or_else(renamed).ok_or_else(|| {
            Error::invalid(format!("the size of {whole} depends on {scalar}, and no dimension of {view} can"))
        })
    }
}

/// Pairs the dimensions of two shapes that arrange the same elements alike. Those of size 1 may be left out.
pub(crate) fn matching_dims(a: &Shape, b: &Shape) -> Option<Vec<(usize, usize)>> {
    let matched = |keeps_ones: bool| {
        let [ours, theirs] = [a, b].map(|shape| {
            Vec::from_iter(shape.layout().iter().copied().filter(|&dim| keeps_ones || shape.dims()[dim] != 1))
        });
        let is_alike = ours.iter().map(|&dim| a.dims()[dim]).eq(theirs.iter().map(|&dim| b.dims()[dim]));
        is_alike.then(|| ours.into_iter().zip(theirs).collect())
    };
    matched(true).or_else(|| matched(false)).filter(|_| a.element_type().bits() == b.element_type().bits())
}

impl Definition {
    /// The shape of `array` at the largest sizes that all of `others` allow too.
    pub fn shape_among(&self, array: Array, others: &[Array]) -> Result<Shape> {
        let info = &self.arrays[array.index];
        info.sizes.iter().try_fold(info.shape.clone(), |shape, own| {
            let bounds = others.iter().chain([&array]).flat_map(|other| {
                let other = &self.arrays[other.index];
                let same = other.sizes.iter().filter(|size| size.scalar == own.scalar);
                same.map(|size| other.shape.dims()[size.dim] / size.factor)
            });
            shape.with_dim(own.dim, own.factor * bounds.min().unwrap_or(0))
        })
    }
}
