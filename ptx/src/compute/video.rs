//! The video instructions.

use crate::ir::{Reduction, Video, VideoKind};
use crate::lanes::Lanes;

fn extended(value: u64, bits: u8, is_signed: bool) -> i128 {
    let top = value << (64 - bits);
    if is_signed { (top as i64 >> (64 - bits)).into() } else { (top >> (64 - bits)).into() }
}

impl Video {
    pub fn apply(self, lanes: Lanes<'_>) {
        lanes.scalar(|[a, b, c, _]| {
            let (Self { bits, signed, .. }, addend) = (self, extended(c, 32, self.signed[0]));
            let shifts = (0..4).filter(|part| self.parts >> part & 1 != 0).map(|part| part * bits);
            shifts.fold(addend, |all, shift| {
                let [a, b] = match self.is_simd {
                    true => [extended(a >> shift, bits, signed[1]), extended(b >> shift, bits, signed[2])],
                    false => [a, b].map(|it| i128::from(it as i64)),
                };
                let (exact, most) = (self.primary(a, b, addend), (1 << (bits - u8::from(signed[0]))) - 1);
                let result =
                    if self.sat { exact.clamp(if signed[0] { -most - 1 } else { 0 }, most) } else { exact };
                let field = ((1 << bits) - 1) << shift;
                match self.secondary {
                    None => all & !field | result << shift & field,
                    Some(Reduction::Min) => all.min(result),
                    Some(Reduction::Max) => all.max(result),
                    Some(_) => all + result,
                }
            }) as u32
        });
    }

    fn primary(self, a: i128, b: i128, c: i128) -> i128 {
        match self.kind {
            VideoKind::Add => a + b,
            VideoKind::Sub => a - b,
            VideoKind::Average => (a + b + i128::from(a + b >= 0)) >> 1,
            VideoKind::AbsDiff => (a - b).abs(),
            VideoKind::Min => a.min(b),
            VideoKind::Max => a.max(b),
            VideoKind::Set(relation) => (relation.outcomes()[(a.cmp(&b) as i8 + 1) as usize] & 1).into(),
            VideoKind::Shift { left, clamp } => {
                let count = if clamp { b.min(32) } else { b & 31 };
                if left { a << count } else { a >> count }
            }
            VideoKind::Mad { negates_product, negates_addend, plus_one, shift } => {
                let signed = |value: i128, is_negated| if is_negated { -value } else { value };
                (signed(a * b, negates_product) + signed(c, negates_addend) + i128::from(plus_one)) >> shift
            }
        }
    }
}
