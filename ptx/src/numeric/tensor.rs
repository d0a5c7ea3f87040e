//! The dot products of tensor cores, rounded as an H100 rounds them.
//!
//! The terms of a sum are exact. They are aligned to the greatest exponent among them and cut
//! short there, and only then added.

use super::float::{Exact, Format, Round, power_of_two};

/// The bits that a term keeps below the greatest exponent.
const KEPT_BITS: i32 = 25;
/// Stands for the exponent of zero, which takes no part in the alignment.
const NO_EXPONENT: i32 = -1000;

/// A value with the exponent that its encoding has.
#[derive(Clone, Copy, Default)]
pub struct Term {
    value: f64,
    exponent: i32,
}

impl Term {
    pub fn new(value: f64, format: Format) -> Self {
        let exponent = (value.abs().to_bits() >> 52) as i32 - 1023;
        let exponent = if value == 0.0 { NO_EXPONENT } else { exponent.max(format.least_exponent()) };
        Self { value, exponent }
    }
}

/// `c + a · b` in one step of the hardware, as bits of `format`.
pub fn dot(a: &[Term], b: &[Term], c: Term, format: Format) -> u64 {
    let products =
        a.iter().zip(b).map(|(a, b)| Term { value: a.value * b.value, exponent: a.exponent + b.exponent });
    let terms = products.chain([c]);
    let (rough, top) = terms
        .clone()
        .fold((0.0, -133), |(sum, top): (f64, i32), term| (sum + term.value, top.max(term.exponent)));
    if !rough.is_finite() {
        return format.encode(rough, Round::NearestEven);
    }
    let scale = power_of_two(KEPT_BITS - top);
    let sum: i64 = terms.map(|term| (term.value * scale) as i64).sum();
    let exact = Exact { exponent: top - KEPT_BITS, ..Exact::from(i128::from(sum)) };
    let overflows = (sum as f64 / scale).abs() >= power_of_two(128);
    let truncates = format == Format::F32 && !overflows;
    format.round(exact, if truncates { Round::Zero } else { Round::NearestEven })
}
