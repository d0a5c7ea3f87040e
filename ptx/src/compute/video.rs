//! The video instructions. The scalar ones give what the assembler's code for Hopper gives, which at the ends of their
//! ranges is not always what PTX specifies.

use crate::ir::{Reduction, Video, VideoKind};
use crate::lanes::Lanes;

fn extended(value: i64, bits: u8, is_signed: bool) -> i64 {
    let top = value << (64 - bits);
    if is_signed { top >> (64 - bits) } else { (top as u64 >> (64 - bits)) as i64 }
}

fn greatest(bits: u8, is_signed: bool) -> i64 {
    (1 << (bits - u8::from(is_signed))) - 1
}

fn saturated(value: i64, bits: u8, is_signed: bool) -> i64 {
    let most = greatest(bits, is_signed);
    value.clamp(if is_signed { -most - 1 } else { 0 }, most)
}

impl Video {
    pub fn apply(self, lanes: Lanes<'_>) {
        lanes.scalar(|[a, b, c, _]| {
            let [a, b, c] = [a, b, c].map(|it| it as i64);
            (if self.is_simd { self.in_parts(a, b, c) } else { self.whole(a, b, c) }) as u32
        });
    }

    fn in_parts(self, a: i64, b: i64, c: i64) -> i64 {
        let Self { bits, signed, .. } = self;
        let shifts = (0..4).filter(|part| self.parts >> part & 1 != 0).map(|part| part * bits);
        shifts.fold(c, |all, shift| {
            let exact =
                self.primary(extended(a >> shift, bits, signed[1]), extended(b >> shift, bits, signed[2]), 0);
            let result = if self.sat { saturated(exact, bits, signed[0]) } else { exact };
            let field = greatest(bits, false) << shift;
            if self.secondary.is_some() {
                all.wrapping_add(result)
            } else {
                all & !field | result << shift & field
            }
        })
    }

    fn whole(self, a: i64, b: i64, c: i64) -> i64 {
        let (exact, is_signed) = (self.primary(a, b, c), self.signed[0]);
        let mut result = match self.kind {
            _ if !self.sat => exact,
            VideoKind::Shift { .. } => saturated(extended(exact, 34, true), 32, is_signed),
            VideoKind::Mad { .. } => saturated(exact, 32, is_signed),
            // What is negative counts as too great.
            _ if self.bits < 32 => (exact as u64).min(greatest(self.bits, is_signed) as u64) as i64,
            _ if is_signed => saturated(exact, 32, true),
            _ => exact.max(0),
        };
        if matches!(
            (self.kind, self.sat),
            (VideoKind::Add | VideoKind::Sub, _) | (VideoKind::Shift { .. }, true)
        ) {
            result = extended(result, 32, true);
        }
        let c = extended(c, 32, is_signed);
        let is_less = if is_signed { result < c } else { (result as u64) < c as u64 };
        match self.secondary {
            None => {
                let shift = self.parts.trailing_zeros() * u32::from(self.bits);
                let field = greatest(self.bits, false) << shift;
                // The upper half is taken from where it lies.
                c & !field | (if self.bits == 16 { result } else { result << shift }) & field
            }
            Some(Reduction::Add) => result.wrapping_add(c),
            Some(extreme) if is_less == (extreme == Reduction::Min) => result,
            Some(_) => c,
        }
    }

    fn primary(self, a: i64, b: i64, c: i64) -> i64 {
        match self.kind {
            VideoKind::Add => a + b,
            VideoKind::Sub => a - b,
            VideoKind::Average => (a + b + i64::from(a + b >= 0)) >> 1,
            VideoKind::AbsDiff => (a - b).abs(),
            VideoKind::Min => a.min(b),
            VideoKind::Max => a.max(b),
            VideoKind::Set(relation) => (relation.outcomes()[(a.cmp(&b) as i8 + 1) as usize] & 1).into(),
            VideoKind::Shift { left, clamp } => {
                let count = if clamp { b.clamp(0, 32) } else { b & 31 };
                if left { a << count } else { a >> count }
            }
            VideoKind::Mad { negates_product, negates_addend, plus_one, shift } => {
                let [a, b, c] = [a, b, c].map(|it| extended(it, 32, true));
                let signed = |value: i64, is_negated| if is_negated { -value } else { value };
                let sum = signed(a * b, negates_product) + signed(c, negates_addend) + i64::from(plus_one);
                if self.signed[0] { sum >> shift } else { (sum as u64 >> shift) as i64 }
            }
        }
    }
}
