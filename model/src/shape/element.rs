//! Element types, and the Rust types that hold them on the host.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};

use crate::{Error, Result};

macro_rules! element_types {
    ($($variant:ident $name:literal $bits:literal $host:ident $doc:literal;)+) => {
        /// The type of one element of a buffer.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum ElementType {
            $(#[doc = $doc] $variant,)+
        }

        impl ElementType {
    /// The integer of this type that `bits` represents.
    pub(crate) fn widen(self, bits: u64) -> i128 {
        let spare = 128 - self.bits();
        if self.is_signed_integer() { i128::from(bits) << spare >> spare } else { bits.into() }
    }

            /// Every element type.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The name that `Display` prints and `FromStr` reads, such as `f32`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)+ }
            }

            /// The bits that one element takes on a device.
            pub const fn bits(self) -> usize {
                match self { $(Self::$variant => $bits,)+ }
            }

            /// The type that holds one element on the host. It differs only where Rust has no
            /// such type: sub-byte values take a whole `i8` or `u8`, and small floats travel as
            /// their bits.
            pub const fn host_type(self) -> Self {
                match self { $(Self::$variant => Self::$host,)+ }
            }
        }
    };
}

element_types! {
    Bool "bool" 8 Bool "One byte: zero is false, and anything else is true.";
    I2 "i2" 2 I8 "A signed 2-bit integer, packed four to a byte.";
    I4 "i4" 4 I8 "A signed 4-bit integer, packed two to a byte.";
    I8 "i8" 8 I8 "`i8`.";
    I16 "i16" 16 I16 "`i16`.";
    I32 "i32" 32 I32 "`i32`.";
    I64 "i64" 64 I64 "`i64`.";
    U2 "u2" 2 U8 "An unsigned 2-bit integer, packed four to a byte.";
    U4 "u4" 4 U8 "An unsigned 4-bit integer, packed two to a byte.";
    U8 "u8" 8 U8 "`u8`.";
    U16 "u16" 16 U16 "`u16`.";
    U32 "u32" 32 U32 "`u32`.";
    U64 "u64" 64 U64 "`u64`.";
    F4E2M1 "f4e2m1" 4 U8 "A 4-bit float, packed two to a byte.";
    F8E4M3 "f8e4m3" 8 U8 "An 8-bit float with 4 exponent bits and no infinity.";
    F8E5M2 "f8e5m2" 8 U8 "An 8-bit float with 5 exponent bits.";
    F16 "f16" 16 F16 "IEEE half precision.";
    BF16 "bf16" 16 BF16 "The upper half of an `f32`.";
    F32 "f32" 32 F32 "`f32`.";
    F64 "f64" 64 F64 "`f64`.";
    C64 "c64" 64 C64 "A complex number, held on the host as `[f32; 2]`.";
    C128 "c128" 128 C128 "A complex number, held on the host as `[f64; 2]`.";
    F8E3M4 "f8e3m4" 8 U8 "An 8-bit float with 3 exponent bits.";
    F8E4M3Ieee "f8e4m3ieee" 8 U8 "An 8-bit float with 4 exponent bits and infinities.";
    F8E4M3Fnuz "f8e4m3fnuz" 8 U8 "An 8-bit float with 4 exponent bits, no infinity and no negative zero.";
    F8E4M3B11Fnuz "f8e4m3b11fnuz" 8 U8 "As `F8E4M3Fnuz`, with an exponent bias of 11.";
    F8E5M2Fnuz "f8e5m2fnuz" 8 U8 "An 8-bit float with 5 exponent bits, no infinity and no negative zero.";
    F8E8M0 "f8e8m0" 8 U8 "A power of two in 8 bits, with no sign and no zero.";
}

impl ElementType {
    /// The bytes that one element takes on the host.
    pub const fn host_bytes(self) -> usize {
        self.bits().div_ceil(8)
    }

    /// Whether several elements share a byte on a device.
    pub const fn is_packed(self) -> bool {
        self.bits() < 8
    }

    /// Whether this is a signed integer type.
    pub const fn is_signed_integer(self) -> bool {
        matches!(self, Self::I2 | Self::I4 | Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this is a signed or unsigned integer type.
    pub const fn is_integer(self) -> bool {
        self.is_signed_integer()
            || matches!(self, Self::U2 | Self::U4 | Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for ElementType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|ty| ty.name() == name).ok_or_else(|| {
            let known: Vec<_> = Self::ALL.iter().map(|ty| ty.name()).collect();
            Error::invalid(format!("unknown element type {name:?}; use one of {}", known.join(", ")))
        })
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that holds one element on the host.
pub trait Element:
    sealed::Sealed + bytemuck::NoUninit + bytemuck::Zeroable + fmt::Debug + PartialEq + Send + Sync
{
    /// The element type that this Rust type stands for.
    const TYPE: ElementType;
}

macro_rules! elements {
    ($($rust:ty => $variant:ident),+) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const TYPE: ElementType = ElementType::$variant;
        }
    )+};
}

elements!(
    bool => Bool, i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32,
    u64 => U64, f16 => F16, bf16 => BF16, f32 => F32, f64 => F64, [f32; 2] => C64, [f64; 2] => C128
);
