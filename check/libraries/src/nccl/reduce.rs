//! NCCL's types and reductions.

use half::{bf16, f16};

use crate::status::{Result, Status};

const TYPES: [(&str, usize); 10] = [
    ("int8", 1),
    ("uint8", 1),
    ("int32", 4),
    ("uint32", 4),
    ("int64", 8),
    ("uint64", 8),
    ("float16", 2),
    ("float32", 4),
    ("float64", 8),
    ("bfloat16", 2),
];
const OPERATORS: [&str; 5] = ["sum", "product", "maximum", "minimum", "average"];

/// A `ncclDataType_t`.
#[derive(Clone, Copy)]
pub(super) struct Type(usize);

impl Type {
    pub fn of(code: u32) -> Result<Self> {
        match code as usize {
            code if code < TYPES.len() => Ok(Self(code)),
            10 | 11 => Err(Status::lacking("8-bit floats")),
            _ => Err(Status::INVALID_VALUE),
        }
    }

    pub fn name(self) -> &'static str {
        TYPES[self.0].0
    }

    pub fn bytes(self, count: usize) -> Result<usize> {
        count.checked_mul(TYPES[self.0].1).filter(|&it| it < 1 << 48).ok_or(Status::INVALID_VALUE)
    }
}

/// A `ncclRedOp_t` on a type.
#[derive(Clone, Copy)]
pub(super) struct Reduction(Type, usize);

impl Reduction {
    pub fn of(kind: Type, code: u32) -> Result<Self> {
        Status::INVALID_VALUE.unless((code as usize) < OPERATORS.len()).map(|()| Self(kind, code as usize))
    }

    pub fn name(self) -> &'static str {
        OPERATORS[self.1]
    }

    /// Combines the ranks' parts, in their order. They have one length.
    pub fn apply(self, mut parts: Vec<Vec<u8>>) -> Vec<u8> {
        let (ranks, mut result) = (parts.len(), parts.remove(0));
        macro_rules! combine {
            ($type:ty, $add:expr, $multiply:expr, $divide:expr) => {{
                const SIZE: usize = size_of::<$type>();
                let operator: fn($type, $type) -> $type =
                    [$add, $multiply, <$type>::max, <$type>::min, $add][self.1];
                for (index, place) in result.as_chunks_mut::<SIZE>().0.iter_mut().enumerate() {
                    let others = parts.iter().map(|part| <$type>::from_le_bytes(part.as_chunks().0[index]));
                    let value = others.fold(<$type>::from_le_bytes(*place), operator);
                    *place = if self.name() == "average" { $divide(value) } else { value }.to_le_bytes();
                }
            }};
            (integer $type:ty) => {
                combine!($type, <$type>::wrapping_add, <$type>::wrapping_mul, |sum| (sum as i128
                    / ranks as i128)
                    as $type)
            };
            (float $type:ty, $ranks:expr) => {
                combine!($type, std::ops::Add::add, std::ops::Mul::mul, |sum: $type| sum / $ranks)
            };
        }
        match self.0.0 {
            0 => combine!(integer i8),
            1 => combine!(integer u8),
            2 => combine!(integer i32),
            3 => combine!(integer u32),
            4 => combine!(integer i64),
            5 => combine!(integer u64),
            6 => combine!(float f16, f16::from_f32(ranks as f32)),
            7 => combine!(float f32, ranks as f32),
            8 => combine!(float f64, ranks as f64),
            _ => combine!(float bf16, bf16::from_f32(ranks as f32)),
        }
        result
    }
}
