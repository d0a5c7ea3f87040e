//! The arguments of a kernel that is launched with no program.

use crate::execute::args::Value;
use crate::{Arg, Buffer, Scalar, Shape, TensorMap, bf16, f16};

/// One argument of [`Device::launch`](crate::Device::launch).
///
/// | Made from | For | Gives a result |
/// |---|---|---|
/// | `&buffer` | `In` | No |
/// | `buffer.donate()` | `Out` or `InOut`; or `In`, which ends the buffer | The same memory, unless it is `In` |
/// | `&buffer` | `Out` or `InOut` | A copy, which the kernel works on |
/// | `&shape` | `Out` | A new buffer |
/// | A number, or a `usize` that fits | `Scalar` | No |
/// | `(&tensor_map, any of the first four)` | As that | As that |
/// | [`table`](Self::table), [`null`](Self::null), [`bytes`](Self::bytes) | | |
#[derive(Clone, Debug)]
pub struct LaunchArg<'a>(pub(super) Kind<'a>);

#[derive(Clone, Debug)]
pub(super) enum Kind<'a> {
    Buffer { buffer: &'a Buffer, donated: bool },
    New(&'a Shape),
    Null,
    Table(Vec<LaunchArg<'a>>),
    TensorMap(&'a TensorMap, Box<LaunchArg<'a>>),
    Scalar(Scalar),
    Size(u64),
    Bytes(&'a [u8]),
}

impl<'a> LaunchArg<'a> {
    /// The address of a table with the address of each of `members`, which are buffers, shapes or null.
    /// Each is treated as if it were the argument itself, and gives its result in order.
    pub fn table(members: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self(Kind::Table(members.into_iter().map(Into::into).collect()))
    }

    /// A null pointer.
    pub fn null() -> Self {
        Self(Kind::Null)
    }

    /// A struct that is passed by value, and holds no pointers.
    pub fn bytes(bytes: &'a [u8]) -> Self {
        Self(Kind::Bytes(bytes))
    }
}

impl<'a> From<Arg<'a>> for LaunchArg<'a> {
    fn from(arg: Arg<'a>) -> Self {
        Self(match arg.0 {
            Value::Buffer { buffer, donated } => Kind::Buffer { buffer, donated },
            Value::Scalar(value) => Kind::Scalar(value),
        })
    }
}

impl<'a> From<&'a Buffer> for LaunchArg<'a> {
    fn from(buffer: &'a Buffer) -> Self {
        Self(Kind::Buffer { buffer, donated: false })
    }
}

impl<'a> From<Option<&'a Buffer>> for LaunchArg<'a> {
    fn from(buffer: Option<&'a Buffer>) -> Self {
        buffer.map_or_else(Self::null, Self::from)
    }
}

impl<'a> From<&'a Shape> for LaunchArg<'a> {
    fn from(shape: &'a Shape) -> Self {
        Self(Kind::New(shape))
    }
}

impl<'a, T: Into<LaunchArg<'a>>> From<(&'a TensorMap, T)> for LaunchArg<'a> {
    fn from((map, array): (&'a TensorMap, T)) -> Self {
        Self(Kind::TensorMap(map, Box::new(array.into())))
    }
}

impl From<usize> for LaunchArg<'_> {
    fn from(size: usize) -> Self {
        Self(Kind::Size(size as u64))
    }
}

macro_rules! numbers {
    ($($number:ty),+) => {$(
        impl From<$number> for LaunchArg<'_> {
            fn from(value: $number) -> Self {
                Self(Kind::Scalar(value.into()))
            }
        }
    )+};
}

numbers!(Scalar, bool, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64);
