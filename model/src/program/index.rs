//! Integers that steer a program: slice offsets, trip counts and branch indices.

use std::ops::{Add, Mul, Sub};

use super::{Array, Counter, ScalarInput};

/// The integer `start + stride * source`, computed without overflow.
///
/// Make one from a number, a [`ScalarInput`], a [`Counter`] or an [`Array`] of one integer, and
/// from `+`, `-` and `*` on those: `i * 2 + 1`, `9 - i`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Index {
    /// What it depends on, unless it is a constant.
    pub source: Option<Source>,
    /// The value where the source is zero. It must fit in 64 bits.
    pub start: i128,
    /// What each unit of the source adds. It must fit in 64 bits.
    pub stride: i128,
}

/// What an [`Index`] depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// A run-time scalar.
    Scalar(ScalarInput),
    /// The counter of an enclosing loop.
    Counter(Counter),
    /// The one element of an array, read when the step starts.
    Device(Array),
}

impl Index {
    /// The array that it is read from, if any.
    pub(crate) fn array(&self) -> Option<Array> {
        match self.source {
            Some(Source::Device(array)) => Some(array),
            _ => None,
        }
    }

    fn scaled(self, factor: i128, addend: i128) -> Self {
        let start = self.start.saturating_mul(factor).saturating_add(addend);
        Self { start, stride: self.stride.saturating_mul(factor), ..self }
    }
}

macro_rules! constants {
    ($($integer:ty),+) => {$(
        impl From<$integer> for Index {
            fn from(value: $integer) -> Self {
                Self { source: None, start: value as i128, stride: 0 }
            }
        }
    )+};
}

constants!(i32, i64, u32, u64, usize);

macro_rules! sources {
    ($($handle:ty => $variant:ident),+) => {$(
        impl From<$handle> for Index {
            fn from(handle: $handle) -> Self {
                Self { source: Some(Source::$variant(handle)), start: 0, stride: 1 }
            }
        }
    )+};
}

sources!(ScalarInput => Scalar, Counter => Counter, Array => Device);

macro_rules! operators {
    ($($term:ty),+) => {$(
        operators!(@one Add add $term, i64, |index, number| Index::from(index).scaled(1, number.into()));
        operators!(@one Sub sub $term, i64, |index, number| Index::from(index).scaled(1, -i128::from(number)));
        operators!(@one Mul mul $term, i64, |index, number| Index::from(index).scaled(number.into(), 0));
        operators!(@one Add add i64, $term, |number, index| index + number);
        operators!(@one Mul mul i64, $term, |number, index| index * number);
        operators!(@one Sub sub i64, $term, |number, index| Index::from(index).scaled(-1, number.into()));
    )+};
    (@one $trait:ident $method:ident $left:ty, $right:ty, |$a:ident, $b:ident| $result:expr) => {
        impl $trait<$right> for $left {
            type Output = Index;

            fn $method(self, $b: $right) -> Index {
                let $a = self;
                $result
            }
        }
    };
}

operators!(Index, ScalarInput, Counter, Array);
