//! Floating-point arithmetic. What is not vectorised uses `numeric::float`.

use crate::ir::{Approximation, Class, Extreme, Precision};
use crate::lanes::{Lanes, spread};
use crate::numeric::float::{Clamps, Format, Round, power_of_two};
use crate::numeric::single::{self, Flush, canonical};
use crate::syntax::Ty;
use std::num::FpCategory;

const NEAREST: Precision = Precision::Exact(Round::NearestEven);

/// Whether the host's own arithmetic gives the result.
#[inline(always)]
pub fn is_native(round: Round, clamps: Clamps) -> bool {
    round == Round::NearestEven && clamps == Clamps::default()
}

impl Precision {
    /// The approximate forms are rounded correctly here.
    fn round(self) -> Round {
        if let Self::Exact(round) = self { round } else { Round::NearestEven }
    }
}

/// An operation on up to three values of `ty`, or on each half of pairs.
fn on_values(clamps: Clamps, ty: Ty, lanes: Lanes<'_>, f: impl Fn(Format, [f64; 3]) -> u64) {
    let format = Format::of(ty).unwrap_or(Format::F32);
    lanes.scalar(|[a, b, c, _]| {
        let part = |shift: u32| {
            clamps.output(format, f(format, [a, b, c].map(|x| clamps.input(format, x >> shift)))) << shift
        };
        if ty.is_pair() { part(0) | part(16) } else { part(0) }
    });
}

/// A number wins over NaN, and negative zero is less than positive zero.
pub fn extreme(which: Extreme, format: Format, a: f64, b: f64) -> u64 {
    let takes_b = a.is_nan() || !b.is_nan() && a.total_cmp(&b).is_lt() == (which == Extreme::Max);
    format.encode(if takes_b { b } else { a }, Round::NearestEven)
}

/// The NaN that a GPU would give, if `result` is one.
#[inline(always)]
fn with_gpu_nan<const N: usize>(result: f64, by_priority: [f64; N]) -> u64 {
    let pick = |nan, operand: &f64| if operand.is_nan() { operand.to_bits() | 1 << 51 } else { nan };
    if result.is_nan() { by_priority.iter().rev().fold(Format::F64.nan(), pick) } else { result.to_bits() }
}

/// A correctly rounded `fma` on a 16-bit type, or on both halves of pairs.
#[inline(always)]
fn half_fma(ty: Ty, lanes: Lanes<'_>, widen: impl Fn(u32) -> f32, narrow: impl Fn(f32) -> u32) {
    let mask = ty.mask() as u32;
    lanes.map3(
        #[inline(always)]
        |a: u32, b: u32, c: u32| {
            let low = single::fma_to_odd(widen(a), widen(b), widen(c));
            let high = single::fma_to_odd(widen(a >> 16), widen(b >> 16), widen(c >> 16));
            (narrow(low) | narrow(high) << 16) & mask
        },
    );
}

#[inline(always)]
pub fn fused(round: Round, clamps: Clamps, ty: Ty, lanes: Lanes<'_>) {
    let (flush, is_native) = (Flush::new(clamps.ftz), is_native(round, clamps));
    match (ty.element(), round) {
        (Ty::F64, _) if is_native => lanes.map3(|a: f64, b, c| with_gpu_nan(a.mul_add(b, c), [b, c, a])),
        (Ty::F16, _) if is_native => half_fma(ty, lanes, single::from_f16, single::to_f16),
        (Ty::Bf16, _) if is_native => half_fma(ty, lanes, |x| f32::from_bits(x << 16), single::to_bf16),
        (Ty::F32, Round::NearestEven) if !clamps.sat => lanes.map3(
            #[inline(always)]
            |a, b, c| {
                flush
                    .rounded(|scale| (flush.input(a) * scale).mul_add(flush.input(b), flush.input(c) * scale))
            },
        ),
        (Ty::F32, Round::Down) if clamps == Clamps::default() => lanes.map3(
            #[inline(always)]
            |a, b, c| canonical(single::fma_down(a, b, c)),
        ),
        _ => on_values(clamps, ty, lanes, |format, [a, b, c]| {
            clamps.rounded(format, |scale| format.fma(a * scale, b, c * scale, round))
        }),
    }
}

#[inline(always)]
pub fn divide(precision: Precision, clamps: Clamps, ty: Ty, lanes: Lanes<'_>) {
    let (flush, round) = (Flush::new(clamps.ftz), precision.round());
    match ty {
        Ty::F32 if round == Round::NearestEven => {
            // `div.approx` multiplies by a reciprocal, which flushes to zero past this.
            let huge = if precision == Precision::Approx { power_of_two(126) as f32 } else { f32::INFINITY };
            lanes.map2(
                #[inline(always)]
                |a, b: f32| {
                    let b = if b.abs() > huge { b * f32::INFINITY } else { flush.input(b) };
                    flush.rounded(|scale| flush.input(a) * scale / b)
                },
            );
        }
        _ if is_native(round, clamps) => lanes.map2(|a: f64, b: f64| with_gpu_nan(a / b, [a, b])),
        _ => on_values(clamps, ty, lanes, |format, [a, b, _]| {
            clamps.rounded(format, |scale| format.div(a * scale, b, round))
        }),
    }
}

#[inline(always)]
pub fn reciprocal(precision: Precision, clamps: Clamps, ty: Ty, lanes: Lanes<'_>) {
    let (flush, round) = (Flush::new(clamps.ftz), precision.round());
    match (ty, precision) {
        (Ty::F32, NEAREST | Precision::Approx) => lanes.map1(|a| flush.output(1.0 / flush.input(a))),
        (_, Precision::Approx) => coarse(lanes, f64::recip),
        _ if is_native(round, clamps) => lanes.map1(|a: f64| with_gpu_nan(a.recip(), [a])),
        _ => on_values(clamps, ty, lanes, |format, [a, ..]| {
            clamps.rounded(format, |scale| format.div(scale, a, round))
        }),
    }
}

#[inline(always)]
pub fn square_root(precision: Precision, clamps: Clamps, ty: Ty, lanes: Lanes<'_>) {
    let (flush, round) = (Flush::new(clamps.ftz), precision.round());
    match (ty, round) {
        (Ty::F32, Round::NearestEven) => lanes.map1(|a| flush.output(flush.input(a).sqrt())),
        _ if is_native(round, clamps) => lanes.map1(|a: f64| with_gpu_nan(a.sqrt(), [a])),
        _ => on_values(clamps, ty, lanes, |format, [a, ..]| format.sqrt(a, round)),
    }
}

#[inline(always)]
pub fn approximate(function: Approximation, clamps: Clamps, ty: Ty, lanes: Lanes<'_>) {
    let flush = Flush::new(clamps.ftz);
    let exact: fn(f64) -> f64 = match function {
        Approximation::Rsqrt => |x| x.sqrt().recip(),
        Approximation::Sin => f64::sin,
        Approximation::Cos => f64::cos,
        Approximation::Lg2 => f64::log2,
        Approximation::Ex2 => f64::exp2,
        Approximation::Tanh => f64::tanh,
    };
    match (function, ty) {
        (Approximation::Ex2, Ty::F32) => lanes.map1(
            #[inline(always)]
            |a| flush.output(single::exp2(a)),
        ),
        (Approximation::Rsqrt, Ty::F32) => {
            lanes.map1(|a| canonical(f64::from(flush.input(a)).sqrt().recip() as f32))
        }
        (_, Ty::F32) => lanes.scalar(|[a, ..]| {
            flush.output(exact(flush.input(f32::from_bits(a as u32)).into()) as f32).to_bits()
        }),
        (Approximation::Rsqrt, Ty::F64) if clamps.ftz => coarse(lanes, exact),
        _ => on_values(clamps, ty, lanes, |format, [a, ..]| format.special(exact(a), &[a])),
    }
}

/// An `f64` approximation that reads and writes only the high word, and flushes.
fn coarse(lanes: Lanes<'_>, exact: fn(f64) -> f64) {
    const HIGH: u64 = !0 << 32;
    lanes.scalar(|[a, ..]| {
        let result = exact(f64::from_bits(Format::F64.flush(a & HIGH)));
        HIGH & if result.is_nan() { !0 >> 1 } else { Format::F64.flush(result.to_bits()) }
    });
}

#[inline(always)]
pub fn extremes(
    which: Extreme,
    keeps_nan: bool,
    of_magnitudes: bool,
    clamps: Clamps,
    ty: Ty,
    lanes: Lanes<'_>,
) {
    let flush = Flush::new(clamps.ftz);
    if ty == Ty::F32 && !keeps_nan && !of_magnitudes {
        return lanes.map2(
            #[inline(always)]
            |a, b| {
                let (a, b) = (flush.input(a), flush.input(b));
                canonical(if which == Extreme::Max { single::max(a, b) } else { single::min(a, b) })
            },
        );
    }
    on_values(clamps, ty, lanes, |format, [a, b, _]| {
        let nans = u32::from(a.is_nan()) + u32::from(b.is_nan());
        if ty != Ty::F64 && (nans == 2 || nans == 1 && keeps_nan) {
            format.nan()
        } else if of_magnitudes {
            let is_negative = a.is_sign_negative() != b.is_sign_negative();
            extreme(which, format, a.abs(), b.abs()) | format.sign(is_negative)
        } else {
            extreme(which, format, a, b)
        }
    });
}

#[inline(always)]
pub fn sign(is_abs: bool, clamps: Clamps, ty: Ty, lanes: Lanes<'_>) {
    let flush = Flush::new(clamps.ftz);
    match ty {
        Ty::F32 => lanes.map1(|a: f32| flush.output(if is_abs { a.abs() } else { -a })),
        Ty::F64 if !clamps.ftz => lanes.map1(|a: f64| with_gpu_nan(if is_abs { a.abs() } else { -a }, [a])),
        _ => on_values(clamps, ty, lanes, |format, [a, ..]| {
            format.special(if is_abs { a.abs() } else { -a }, &[a])
        }),
    }
}

pub fn classify(class: Class, ty: Ty, lanes: Lanes<'_>) {
    use FpCategory::*;
    let accepted: &[FpCategory] = match class {
        Class::Finite => &[Zero, Subnormal, Normal],
        Class::Infinite => &[Infinite],
        Class::Number => &[Zero, Subnormal, Normal, Infinite],
        Class::NotANumber => &[Nan],
        Class::Normal => &[Zero, Normal],
        Class::Subnormal => &[Subnormal],
    };
    lanes.scalar(|[a, ..]| {
        let category =
            if ty == Ty::F32 { f32::from_bits(a as u32).classify() } else { f64::from_bits(a).classify() };
        spread(accepted.contains(&category))
    });
}
