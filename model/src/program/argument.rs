//! What a kernel is passed.

use half::{bf16, f16};

use super::{Array, Counter, ScalarInput, TensorMap};
use crate::Scalar;
use crate::backend::Access;

/// A number for a kernel or a fill.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Value {
    /// A constant, whose type must suit its destination.
    Constant(Scalar),
    /// A `usize`, which suits any integer that can hold it.
    Size(u64),
    /// A run-time scalar, whose type must suit its destination.
    Scalar(ScalarInput),
    /// The counter of an enclosing loop, which suits an integer of 64 bits, or one of 32 that can hold it.
    Counter(Counter),
}

impl From<usize> for Value {
    fn from(size: usize) -> Self {
        Self::Size(size as u64)
    }
}

impl From<ScalarInput> for Value {
    fn from(scalar: ScalarInput) -> Self {
        Self::Scalar(scalar)
    }
}

impl From<Counter> for Value {
    fn from(counter: Counter) -> Self {
        Self::Counter(counter)
    }
}

macro_rules! constants {
    ($($rust:ty),+) => {$(
        impl From<$rust> for Value {
            fn from(value: $rust) -> Self {
                Self::Constant(value.into())
            }
        }
    )+};
}

constants!(Scalar, bool, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64);

/// An argument of a launch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KernelArg {
    /// The address of an array.
    Array(Array),
    /// A null pointer, for an array that is absent.
    Null,
    /// A number.
    Value(Value),
    /// A struct.
    Struct(Struct),
    /// The address of a table that holds the address of each array. The parameter says what is done to those.
    Table(Vec<Array>),
    /// A tensor map of an array, whose size is fixed.
    TensorMap(Box<TensorMap>, Array),
}

impl From<(TensorMap, Array)> for KernelArg {
    fn from((map, array): (TensorMap, Array)) -> Self {
        Self::TensorMap(map.into(), array)
    }
}

impl From<Vec<Array>> for KernelArg {
    fn from(arrays: Vec<Array>) -> Self {
        Self::Table(arrays)
    }
}

impl From<&[Array]> for KernelArg {
    fn from(arrays: &[Array]) -> Self {
        Self::Table(arrays.into())
    }
}

impl From<Array> for KernelArg {
    fn from(array: Array) -> Self {
        Self::Array(array)
    }
}

impl From<Option<Array>> for KernelArg {
    fn from(array: Option<Array>) -> Self {
        array.map_or(Self::Null, Self::Array)
    }
}

impl<T: Into<Value>> From<T> for KernelArg {
    fn from(value: T) -> Self {
        Self::Value(value.into())
    }
}

impl From<Struct> for KernelArg {
    fn from(fields: Struct) -> Self {
        Self::Struct(fields)
    }
}

/// A struct passed by value. Its fields are laid out in order, as C does; padding is zero.
///
/// ```
/// # use greenroom_model::{Program, Struct};
/// # let mut p = Program::builder("example");
/// # let (x, y) = (p.input("f32[8]"), p.new_output("f32[8]"));
/// // struct Job { const float* x; int n; float* y; };
/// let job = Struct::new().reads(x).value(8i32).writes(y);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Struct {
    pub(crate) fields: Vec<Field>,
}

/// A member of a [`Struct`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Field {
    /// The address of an array, with what the kernel does to it.
    Pointer(Array, Access),
    /// A number, aligned to its size. A `usize` or a counter takes 8 bytes.
    Value(Value),
    /// Raw bytes, with no alignment.
    Bytes(Vec<u8>),
}

impl Struct {
    /// A struct with no fields yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a pointer to an array that the kernel only reads.
    pub fn reads(self, array: Array) -> Self {
        self.with(Field::Pointer(array, Access::Read))
    }

    /// Adds a pointer to an array that the kernel writes, reading back only what it wrote.
    pub fn writes(self, array: Array) -> Self {
        self.with(Field::Pointer(array, Access::Write))
    }

    /// Adds a pointer to an array that the kernel reads and writes.
    pub fn updates(self, array: Array) -> Self {
        self.with(Field::Pointer(array, Access::ReadWrite))
    }

    /// Adds a number.
    pub fn value(self, value: impl Into<Value>) -> Self {
        self.with(Field::Value(value.into()))
    }

    /// Adds raw bytes, such as a plain nested struct or padding.
    pub fn bytes(self, bytes: impl Into<Vec<u8>>) -> Self {
        self.with(Field::Bytes(bytes.into()))
    }

    /// The fields, in order.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    fn with(mut self, field: Field) -> Self {
        self.fields.push(field);
        self
    }
}

/// Several things that each convert to a `T`: a tuple, an array, a slice or a `Vec`.
pub trait List<T> {
    /// The items, in order.
    fn into_items(self) -> Vec<T>;
}

impl<T, A: Into<T>> List<T> for Vec<A> {
    fn into_items(self) -> Vec<T> {
        self.into_iter().map(Into::into).collect()
    }
}

impl<T, A: Into<T>, const N: usize> List<T> for [A; N] {
    fn into_items(self) -> Vec<T> {
        self.map(Into::into).into()
    }
}

impl<T, A: Into<T> + Clone> List<T> for &[A] {
    fn into_items(self) -> Vec<T> {
        self.iter().cloned().map(Into::into).collect()
    }
}

impl<T, A: Into<T> + Clone> List<T> for &Vec<A> {
    fn into_items(self) -> Vec<T> {
        self.as_slice().into_items()
    }
}

macro_rules! tuples {
    ($($all:ident)*) => {
        #[allow(non_snake_case)]
        impl<T, $($all: Into<T>),*> List<T> for ($($all,)*) {
            fn into_items(self) -> Vec<T> {
                let ($($all,)*) = self;
                vec![$($all.into()),*]
            }
        }
        tuples!(@shorter $($all)*);
    };
    (@shorter) => {};
    (@shorter $first:ident $($rest:ident)*) => { tuples!($($rest)*); };
}

tuples!(A B C D E F G H I J K L M N O P);
