//! A kernel's parameters as its code declares them, and the numbers that suit each.

use std::fmt;

use crate::error::ensure;
use crate::program::narrowing::largest_in;
use crate::{ElementType, Result};

pub(crate) struct Declared {
    pub name: Box<str>,
    pub offset: u32,
    pub size: u32,
    pub kind: Kind,
}

/// What a declared type says about the values that suit it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Integer,
    Float,
    Bits,
}

impl Declared {
    pub fn end(&self) -> u32 {
        self.offset + self.size
    }

    /// For a parameter that leads to an array: whether it does so by a tensor map, and not by a pointer.
    pub fn is_tensor_map(&self) -> bool {
        self.size as usize == greenroom_ptx_syntax::tensor_map::BYTES
    }

    #[inline]
    pub fn check_reference(&self, is_tensor_map: bool) -> Result<()> {
        let names = ["a pointer", "a tensor map"];
        let (wanted, given) = (names[usize::from(self.is_tensor_map())], names[usize::from(is_tensor_map)]);
        ensure!(self.is_tensor_map() == is_tensor_map, "the kernel takes {wanted}, not {given}");
        Ok(())
    }

    pub fn check_type(&self, ty: ElementType) -> Result<()> {
        let is_float = matches!(ty, ElementType::F32 | ElementType::F64);
        ensure!(
            ty.host_bytes() == self.size as usize
                && (self.kind == Kind::Bits || is_float == (self.kind == Kind::Float)),
            "the kernel takes {self}, not a value of type {ty}"
        );
        Ok(())
    }

    pub fn check_size(&self, size: u64) -> Result<()> {
        ensure!(self.kind != Kind::Float, "the kernel takes {self}, not a usize");
        ensure!(
            self.size <= 8 && u128::from(size) >> (self.size * 8) == 0,
            "the kernel takes {self}, which cannot hold the size {size}"
        );
        Ok(())
    }

    /// Apart from [`check_size`](Self::check_size), because a stored program with such a size must still open.
    pub fn check_sign(&self, size: u64) -> Result<()> {
        ensure!(
            size <= largest_in(self.size) || self.size >= 8,
            "the kernel takes {self}, where the size {size} is negative if that is signed: if it is not, pass an \
             unsigned number of that width"
        );
        Ok(())
    }
}

impl fmt::Display for Declared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Integer => write!(f, "a {}-bit integer", self.size * 8),
            Kind::Float => write!(f, "an f{}", self.size * 8),
            Kind::Bits => write!(f, "a {}-byte value", self.size),
        }
    }
}
