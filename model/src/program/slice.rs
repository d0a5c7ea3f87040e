//! Asking for windows on arrays.

use super::{Array, ArrayShape, Builder, Index, IntoShape, List, RunTimeSize, ScalarInput, Storage, Window};
use crate::error::ensure;
use crate::{Result, Shape};

/// A part of an array, for [`Builder::sliced`].
#[derive(Clone, Debug)]
pub struct Slice {
    of: Array,
    offsets: Vec<Index>,
    size: Size,
    run_time_sizes: Vec<RunTimeSize>,
}

#[derive(Clone, Debug)]
enum Size {
    Dims(Vec<usize>),
    Shape(Result<Shape>),
    Row,
    Rows,
}

impl Array {
    /// The part with sizes `dims` that starts at `offsets`, one of each for every dimension. Each
    /// offset is clamped so that the part lies within the array. A kernel or a call is given a dense
    /// copy of a part that is not contiguous, which is copied back if it may be written.
    pub fn slice(self, offsets: impl List<Index>, dims: impl AsRef<[usize]>) -> Slice {
        Slice::new(self, offsets.into_items(), Size::Dims(dims.as_ref().to_vec()))
    }

    /// Like [`slice`](Self::slice), given the shape that the part is expected to have.
    pub fn slice_as(self, offsets: impl List<Index>, shape: impl IntoShape) -> Slice {
        Slice::new(self, offsets.into_items(), Size::Shape(shape.into_shape()))
    }

    /// What lies at `index`, clamped, along the first dimension. It lacks that dimension.
    pub fn row(self, index: impl Into<Index>) -> Slice {
        Slice::new(self, vec![index.into()], Size::Row)
    }

    /// `count` rows from `start` on, which is clamped.
    pub fn rows(self, start: impl Into<Index>, count: ScalarInput) -> Slice {
        Slice::new(self, vec![start.into()], Size::Rows).sized(0, count)
    }
}

/// The arguments of [`Builder::sliced`]: a [`Slice`], an [`Array`] to pass whole, an `Option` that
/// may be absent, or a tuple, array or `Vec` of those. Other crates cannot implement it.
pub trait Slices {
    /// What the body is given: the same, with an [`Array`] in place of each slice.
    type Arrays;

    /// Declares each window, and adds it to `windows`.
    #[doc(hidden)]
    #[track_caller]
    fn open(self, builder: &mut Builder, windows: &mut Windows) -> Self::Arrays;
}

/// No other crate can name this, which seals [`Slices`].
#[derive(Debug, Default)]
pub struct Windows(pub(super) Vec<Window>);

impl Slice {
    fn new(of: Array, offsets: Vec<Index>, size: Size) -> Self {
        Self { of, offsets, size, run_time_sizes: Vec::new() }
    }

    /// Takes the size along one of the array's dimensions from each execution. The size that the slice
    /// was given there is its bound.
    #[must_use]
    pub fn sized(mut self, dim: usize, size: ScalarInput) -> Self {
        self.run_time_sizes.push(RunTimeSize { dim, scalar: size, factor: 1 });
        self
    }

    fn window_shape(&self, whole: &Shape) -> Result<Shape> {
        let dims = match &self.size {
            Size::Shape(shape) => return shape.clone(),
            Size::Dims(dims) => dims.clone(),
            Size::Row | Size::Rows => {
                ensure!(whole.rank() > 0, "{whole} has no rows");
                let rows = if matches!(self.size, Size::Row) { 1 } else { whole.dims()[0] };
                [&[rows], &whole.dims()[1..]].concat()
            }
        };
        let shape = Shape::new(whole.element_type(), dims)?;
        // Validation reports a wrong rank, and names the step.
        if shape.rank() == whole.rank() { shape.with_layout(whole.layout()) } else { Ok(shape) }
    }
}

fn without_first_dimension(shape: &Shape) -> Result<Shape> {
    let layout: Vec<_> = shape.layout().iter().filter_map(|dim| dim.checked_sub(1)).collect();
    Shape::new(shape.element_type(), shape.dims().get(1..).unwrap_or_default())?.with_layout(layout)
}

impl Slices for Slice {
    type Arrays = Array;

    fn open(mut self, builder: &mut Builder, windows: &mut Windows) -> Array {
        let shape = builder.shape(self.of).and_then(|whole| self.window_shape(&whole));
        let mut sizes = std::mem::take(&mut self.run_time_sizes);
        if matches!(self.size, Size::Row | Size::Rows) {
            // The other dimensions are whole, whatever their sizes.
            let is_free = |size: &RunTimeSize| size.dim > 0 && sizes.iter().all(|own| own.dim != size.dim);
            sizes.extend(Vec::from_iter(builder.sizes(self.of).iter().copied().filter(is_free)));
            self.offsets.resize(shape.as_ref().map_or(1, Shape::rank), 0.into());
        }
        // A tight bound keeps a dense copy small.
        let tighten = |shape: Shape, size: &RunTimeSize| match shape.dims().get(size.dim) {
            Some(&bound) => {
                shape.with_dim(size.dim, bound.min(builder.most_of(size.scalar).saturating_mul(size.factor)))
            }
            None => Ok(shape),
        };
        let shape = shape.and_then(|shape| sizes.iter().try_fold(shape, tighten));
        let array =
            builder.declare(ArrayShape { shape: shape.clone(), sizes }, Storage::Window { of: self.of });
        let mut given = array;
        if let (Size::Row, Ok(shape)) = (&self.size, shape) {
            given = builder.view(array, 0, without_first_dimension(&shape));
        }
        windows.0.push(Window { array, offsets: self.offsets });
        given
    }
}

impl Slices for Array {
    type Arrays = Array;

    fn open(self, _: &mut Builder, _: &mut Windows) -> Array {
        self
    }
}

impl<S: Slices> Slices for Option<S> {
    type Arrays = Option<S::Arrays>;

    fn open(self, builder: &mut Builder, windows: &mut Windows) -> Self::Arrays {
        Some(self?.open(builder, windows))
    }
}

impl<S: Slices> Slices for Vec<S> {
    type Arrays = Vec<S::Arrays>;

    fn open(self, builder: &mut Builder, windows: &mut Windows) -> Self::Arrays {
        self.into_iter().map(|slice| slice.open(builder, windows)).collect()
    }
}

impl<S: Slices, const N: usize> Slices for [S; N] {
    type Arrays = [S::Arrays; N];

    fn open(self, builder: &mut Builder, windows: &mut Windows) -> Self::Arrays {
        self.map(|slice| slice.open(builder, windows))
    }
}

macro_rules! tuples {
    ($(($($item:ident)+))+) => {$(
        #[allow(non_snake_case)]
        impl<$($item: Slices),+> Slices for ($($item,)+) {
            type Arrays = ($($item::Arrays,)+);

            fn open(self, builder: &mut Builder, windows: &mut Windows) -> Self::Arrays {
                let ($($item,)+) = self;
                ($($item.open(builder, windows),)+)
            }
        }
    )+};
}

tuples!((A)(A B)(A B C)(A B C D)(A B C D E)(A B C D E F));
