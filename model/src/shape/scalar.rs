//! One typed value.

use std::fmt;

use half::{bf16, f16};

use super::ElementType;
use crate::Result;
use crate::error::ensure;

/// One value of up to 64 bits, with its type: a kernel argument, a fill value or a run-time scalar.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Scalar {
    element_type: ElementType,
    bits: u64,
}

impl Scalar {
    /// The value of this type whose representation is the low bits of `bits`.
    pub fn from_bits(element_type: ElementType, bits: u64) -> Result<Self> {
        let width = element_type.bits();
        ensure!(width <= 64, "a scalar holds at most 64 bits, and {element_type} has {width}");
        ensure!(width == 64 || bits >> width == 0, "{bits:#x} does not fit in {element_type}");
        Ok(Self { element_type, bits })
    }

    /// The value's type.
    pub fn element_type(self) -> ElementType {
        self.element_type
    }

    /// The value's representation, zero-extended.
    pub fn bits(self) -> u64 {
        self.bits
    }

    /// The value, if its type is an integer type.
    pub fn as_integer(self) -> Option<i128> {
        self.element_type.is_integer().then(|| self.element_type.widen(self.bits))
    }
}

/// Prints as the command line reads it: `i32:5`.
impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:", self.element_type)?;
        match (self.element_type, self.as_integer()) {
            (_, Some(value)) => write!(f, "{value}"),
            (ElementType::Bool, _) => write!(f, "{}", self.bits != 0),
            (ElementType::F16, _) => write!(f, "{:?}", f16::from_bits(self.bits as u16)),
            (ElementType::BF16, _) => write!(f, "{:?}", bf16::from_bits(self.bits as u16)),
            (ElementType::F32, _) => write!(f, "{:?}", f32::from_bits(self.bits as u32)),
            (ElementType::F64, _) => write!(f, "{:?}", f64::from_bits(self.bits)),
            _ => write!(f, "{:#x}", self.bits),
        }
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

macro_rules! scalars {
    ($($rust:ty => $unsigned:ty),+) => {$(
        impl From<$rust> for Scalar {
            fn from(value: $rust) -> Self {
                let bits = bytemuck::cast::<$rust, $unsigned>(value).into();
                Self { element_type: <$rust as super::Element>::TYPE, bits }
            }
        }
    )+};
}

scalars!(
    bool => u8, i8 => u8, i16 => u16, i32 => u32, i64 => u64, u8 => u8, u16 => u16, u32 => u32,
    u64 => u64, f16 => u16, bf16 => u16, f32 => u32, f64 => u64
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signed_values_extend_and_unsigned_ones_never_go_negative() {
        assert_eq!(Scalar::from(-3i8).as_integer(), Some(-3));
        assert_eq!(Scalar::from(-3i8).bits(), 0xfd);
        assert_eq!(Scalar::from(u64::MAX).as_integer(), Some(u64::MAX.into()));
        assert_eq!(Scalar::from(1.5f32).as_integer(), None);
    }

    #[test]
    fn bits_must_fit_the_type() {
        assert!(Scalar::from_bits(ElementType::U4, 16).is_err());
        assert!(Scalar::from_bits(ElementType::C128, 0).is_err());
        assert_eq!(Scalar::from_bits(ElementType::I4, 15).unwrap().to_string(), "i4:-1");
    }
}
