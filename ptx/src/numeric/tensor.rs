//! The dot products of tensor cores, rounded as an H100 or an H200 rounds them.
//!
//! The terms of a sum are exact. They are aligned to the greatest exponent among them and cut
//! short there, and only then added.

use super::float::{Exact, Format, Round, power_of_two};
use crate::lanes::widely;

/// The most products in one step.
const STEP: usize = 16;
/// The bits that a term keeps below the greatest exponent.
const KEPT_BITS: i32 = 25;
/// The least exponent that terms are aligned to.
const LEAST_ALIGNMENT: i32 = -133;
/// Stands for the exponent of zero, which takes no part in the alignment.
const NO_EXPONENT: i32 = -1000;

/// The exponent that a value's encoding has.
fn exponent(value: f64, format: Format) -> i32 {
    let exponent = (value.abs().to_bits() >> 52) as i32 - 1023;
    if value == 0.0 { NO_EXPONENT } else { exponent.max(format.least_exponent()) }
}

/// The factors that one operand brings to one step, padded with zeros.
pub struct Factors {
    values: [f64; STEP],
    exponents: [i32; STEP],
}

impl Factors {
    fn new(given: impl Iterator<Item = f64>, format: Format) -> Self {
        let mut values = [0.0; STEP];
        values.iter_mut().zip(given).for_each(|(value, given)| *value = given);
        Self { values, exponents: values.map(|value| exponent(value, format)) }
    }
}

/// How a dot product is split up.
#[derive(Clone, Copy, Debug)]
pub enum Steps {
    /// So many products at a time.
    Of(usize),
    /// For 8-bit floats: two steps, which take two products in turn. `c` is added last.
    Interleaved,
    /// For an old shape that tensor cores no longer have: four products in plain `f32`.
    Scalar,
}

impl Steps {
    pub fn split(self, line: &[f64], format: Format) -> Vec<Factors> {
        let consecutive = |len| line.chunks(len).map(|it| Factors::new(it.iter().copied(), format)).collect();
        let alternate = |turn| line.chunks(2).skip(turn).step_by(2).flatten().copied();
        match self {
            Self::Of(len) => consecutive(len),
            Self::Scalar => consecutive(STEP),
            Self::Interleaved => [0, 1].map(|turn| Factors::new(alternate(turn), Format::F16)).into(),
        }
    }

    /// `c + a · b`, as bits of `format`.
    pub fn dot(self, a: &[Factors], b: &[Factors], c: f64, format: Format) -> u64 {
        let (mut sum, mut bits) = (if let Self::Of(_) = self { c } else { 0.0 }, 0);
        for (a, b) in a.iter().zip(b) {
            bits = widely(
                #[inline(always)]
                || step(a, b, sum, format),
            );
            sum = format.decode(bits);
        }
        let sum = match self {
            Self::Of(_) => return bits,
            Self::Interleaved => sum as f32 + c as f32,
            Self::Scalar => {
                let [p, q, r, s] = [0, 1, 2, 3].map(|k| (a[0].values[k] * b[0].values[k]) as f32);
                if format == Format::F16 {
                    0.0 + p + q + c as f32 + r + s
                } else {
                    0.0 + p + q + r + s + c as f32
                }
            }
        };
        format.encode(sum.into(), Round::NearestEven)
    }
}

#[inline(always)]
fn step(a: &Factors, b: &Factors, c: f64, format: Format) -> u64 {
    let (mut products, mut top) = ([0.0; STEP], exponent(c, format).max(LEAST_ALIGNMENT));
    for (k, product) in products.iter_mut().enumerate() {
        *product = a.values[k] * b.values[k];
        top = top.max(a.exponents[k] + b.exponents[k]);
    }
    // Infinity and NaN have a great exponent, and pass through. All else is summed exactly.
    let top = top.min(512);
    let (scale, mut sums) = (power_of_two(KEPT_BITS - top), [0.0; 4]);
    for k in 0..STEP {
        sums[k % 4] += (products[k] * scale).trunc();
    }
    let sum = (sums[0] + sums[1] + sums[2] + sums[3] + (c * scale).trunc()) * power_of_two(top - KEPT_BITS);
    let bits = match sum.abs() {
        // Truncation, for the usual case of a normal `f32`.
        size if format == Format::F32 && (power_of_two(-126)..power_of_two(128)).contains(&size) => {
            (f64::from_bits(sum.to_bits() >> 29 << 29) as f32).to_bits().into()
        }
        size if format == Format::F32 && size < 1.0 => format.round(Exact::from(sum), Round::Zero),
        _ => format.encode(sum, Round::NearestEven),
    };
    if bits == format.sign_bit() { 0 } else { bits }
}
