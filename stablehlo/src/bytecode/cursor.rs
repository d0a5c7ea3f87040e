//! The primitives of MLIR bytecode.

use greenroom_model::{Error, Result};

pub(super) fn corrupt(what: impl std::fmt::Display) -> Error {
    invalid!("the bytecode is truncated or corrupt: {what}")
}

/// What is left of some part of the file.
#[derive(Clone, Copy, Default)]
pub(super) struct Cursor<'a> {
    rest: &'a [u8],
    /// The offset of `rest` in the file, which padding is relative to.
    position: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(file: &'a [u8]) -> Self {
        Self { rest: file, position: 0 }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn take(&mut self, count: usize) -> Result<Self> {
        let position = self.position;
        let Some((taken, rest)) = self.rest.split_at_checked(count) else {
            return Err(corrupt(format_args!("it ends early, at byte {}", position + self.rest.len())));
        };
        *self = Self { rest, position: position + count };
        Ok(Self { rest: taken, position })
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?.rest[0])
    }

    /// The trailing zeros of the first byte count the bytes that follow.
    pub fn unsigned(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let more = first.trailing_zeros() as usize;
        let mut bytes = [0; 8];
        bytes[..more].copy_from_slice(self.take(more)?.rest);
        let high = u64::from_le_bytes(bytes);
        Ok(if more == 8 { high } else { (high << 8 | u64::from(first)) >> (more + 1) })
    }

    pub fn signed(&mut self) -> Result<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn index(&mut self) -> Result<usize> {
        self.unsigned().map(|index| usize::try_from(index).unwrap_or(usize::MAX))
    }

    /// A number whose lowest bit is a flag.
    pub fn flagged(&mut self) -> Result<(usize, bool)> {
        self.index().map(|both| (both >> 1, both & 1 == 1))
    }

    /// So many items. Each takes a byte at least, so a false count ends with the input.
    pub fn items<T>(&mut self, count: usize, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..count).map(|_| item(self)).collect()
    }

    pub fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let count = self.index()?;
        self.items(count, item)
    }

    pub fn blob(&mut self) -> Result<Self> {
        let length = self.index()?;
        self.take(length)
    }

    pub fn terminated(&mut self) -> Result<&'a [u8]> {
        let length = self.rest.iter().position(|&byte| byte == 0).unwrap_or(self.rest.len());
        Ok(&self.take(length + 1)?.rest[..length])
    }

    /// The number and contents of a section.
    pub fn section(&mut self) -> Result<(u8, Self)> {
        let (header, length) = (self.byte()?, self.index()?);
        if header & 0x80 != 0 {
            let alignment = self.index()?;
            if !alignment.is_power_of_two() {
                return Err(corrupt(format_args!("a section is aligned to {alignment} bytes")));
            }
            self.take(self.position.wrapping_neg() & (alignment - 1))?;
        }
        Ok((header & 0x7f, self.take(length)?))
    }
}

pub(super) fn entry<'t, T>(table: &'t [T], index: usize, what: &str) -> Result<&'t T> {
    table.get(index).ok_or_else(|| corrupt(format_args!("there is no {what} {index}")))
}
