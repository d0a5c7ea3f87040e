//! Asking for windows on arrays.

use super::{Array, Builder, Index, IntoShape, List, Storage, Window};
use crate::error::ensure;
use crate::{Result, Shape};

/// A part of an array, for [`Builder::sliced`].
#[derive(Clone, Debug)]
pub struct Slice {
    of: Array,
    offsets: Vec<Index>,
    size: Size,
}

#[derive(Clone, Debug)]
enum Size {
    Dims(Vec<usize>),
    Shape(Result<Shape>),
    Row,
}

impl Array {
    /// The part with sizes `dims` that starts at `offsets`, one of each for every dimension. It must
    /// be contiguous. Each offset is clamped so that the part lies within the array.
    pub fn slice(self, offsets: impl List<Index>, dims: impl AsRef<[usize]>) -> Slice {
        Slice { of: self, offsets: offsets.into_items(), size: Size::Dims(dims.as_ref().to_vec()) }
    }

    /// Like [`slice`](Self::slice), given the shape that the part is expected to have.
    pub fn slice_as(self, offsets: impl List<Index>, shape: impl IntoShape) -> Slice {
        Slice { of: self, offsets: offsets.into_items(), size: Size::Shape(shape.into_shape()) }
    }

    /// What lies at `index`, clamped, along the first dimension. It lacks that dimension.
    pub fn row(self, index: impl Into<Index>) -> Slice {
        Slice { of: self, offsets: vec![index.into()], size: Size::Row }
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
    fn window_shape(&self, whole: &Shape) -> Result<Shape> {
        let dims = match &self.size {
            Size::Shape(shape) => return shape.clone(),
            Size::Dims(dims) => dims.clone(),
            Size::Row => {
                ensure!(whole.rank() > 0, "{whole} has no rows");
                [&[1], &whole.dims()[1..]].concat()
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
        let array = builder.declare(shape.clone(), Storage::Window { of: self.of });
        let mut given = array;
        if let (Size::Row, Ok(shape)) = (&self.size, shape) {
            self.offsets.resize(shape.rank(), 0.into());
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
