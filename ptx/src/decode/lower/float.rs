//! Floating-point arithmetic. Common forms are vectorised, and the rest use `numeric::float`.

use super::{Lowering, Result};
use crate::lanes::{LaneFn, map1, map2, map3, scalar, spread};
use crate::numeric::float::{Format, Round, power_of_two};
use crate::numeric::single::{self, Flush, canonical};
use crate::program::Flow;
use crate::syntax::Ty;
use std::num::FpCategory;

pub(super) fn is_computable(ty: Ty) -> bool {
    matches!(ty.element(), Ty::F16 | Ty::Bf16 | Ty::F32 | Ty::F64)
}

fn is_full_width(ty: Ty) -> bool {
    matches!(ty, Ty::F32 | Ty::F64)
}

fn flow(ty: Ty) -> Flow {
    if ty.is_pair() { Flow::Halves } else { Flow::Mixes }
}

/// What is done to results, and for `.ftz` to operands too.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Clamps {
    pub flushes: bool,
    pub saturates: bool,
    pub rectifies: bool,
}

impl Clamps {
    pub fn input(self, format: Format, bits: u64) -> f64 {
        format.decode(if self.flushes { format.flush(bits) } else { bits })
    }

    pub fn output(self, format: Format, bits: u64) -> u64 {
        let bits = if self.flushes { format.flush(bits) } else { bits };
        if !self.saturates && !self.rectifies {
            return bits;
        }
        match format.decode(bits) {
            value if value.is_nan() => {
                if self.saturates {
                    0
                } else {
                    bits
                }
            }
            value if value <= 0.0 => 0,
            value if value > 1.0 && self.saturates => format.encode(1.0, Round::NearestEven),
            _ => bits,
        }
    }

    /// [`Flush::rounded`] for any format.
    pub fn rounded(self, format: Format, scaled: impl Fn(f64) -> u64) -> u64 {
        let (result, least) = (scaled(1.0), 1 << format.fraction_bits);
        let magnitude = |bits: u64| bits & !format.sign_bit();
        let is_tiny = self.flushes && magnitude(result) == least && magnitude(scaled(2.0)) < 2 * least;
        if is_tiny { result - least } else { result }
    }

    /// An operation on up to three values of `ty`, or on each half of pairs.
    fn around(self, ty: Ty, f: impl Fn(Format, [f64; 3]) -> u64 + Send + Sync + 'static) -> LaneFn {
        let format = Format::of(ty).unwrap_or(Format::F32);
        scalar(move |[a, b, c, _]| {
            let part = |shift: u32| {
                self.output(format, f(format, [a, b, c].map(|x| self.input(format, x >> shift)))) << shift
            };
            if ty.is_pair() { part(0) | part(16) } else { part(0) }
        })
    }
}

/// `min` or `max`: a number wins over NaN, and negative zero is less than positive zero.
pub(super) fn extreme(format: Format, a: f64, b: f64, is_max: bool) -> u64 {
    let takes_b = a.is_nan() || !b.is_nan() && a.total_cmp(&b).is_lt() == is_max;
    format.encode(if takes_b { b } else { a }, Round::NearestEven)
}

/// The NaN that a GPU would give, if `result` is one.
#[inline(always)]
fn with_gpu_nan<const N: usize>(result: f64, by_priority: [f64; N]) -> u64 {
    let pick = |nan, operand: &f64| if operand.is_nan() { operand.to_bits() | 1 << 51 } else { nan };
    if result.is_nan() { by_priority.iter().rev().fold(Format::F64.nan(), pick) } else { result.to_bits() }
}

/// A correctly rounded `fma` on both halves of pairs. `mask` keeps the halves that are wanted.
fn half_fma(
    widen: impl Fn(u32) -> f32 + Send + Sync + 'static,
    narrow: impl Fn(f32) -> u32 + Send + Sync + 'static,
    mask: u32,
) -> LaneFn {
    map3(
        #[inline(always)]
        move |a: u32, b: u32, c: u32| {
            let low = single::fma_to_odd(widen(a), widen(b), widen(c));
            let high = single::fma_to_odd(widen(a >> 16), widen(b >> 16), widen(c >> 16));
            (narrow(low) | narrow(high) << 16) & mask
        },
    )
}

fn fused(ty: Ty, round: Round, clamps: Clamps) -> LaneFn {
    let (flush, mask) = (Flush::new(clamps.flushes), ty.mask() as u32);
    let is_plain = clamps == Clamps::default();
    match (ty.element(), round) {
        (Ty::F32, Round::NearestEven) if is_plain => map3(|a: f32, b, c| canonical(a.mul_add(b, c))),
        (Ty::F64, Round::NearestEven) if is_plain => {
            map3(|a: f64, b, c| with_gpu_nan(a.mul_add(b, c), [b, c, a]))
        }
        (Ty::F16, Round::NearestEven) if is_plain => half_fma(single::from_f16, single::to_f16, mask),
        (Ty::Bf16, Round::NearestEven) if is_plain => {
            half_fma(|x| f32::from_bits(x << 16), single::to_bf16, mask)
        }
        (Ty::F32, Round::NearestEven) if !clamps.saturates => map3(move |a, b, c| {
            flush.rounded(|scale| (flush.input(a) * scale).mul_add(flush.input(b), flush.input(c) * scale))
        }),
        (Ty::F32, Round::Down) if is_plain => map3(|a, b, c| canonical(single::fma_down(a, b, c))),
        _ => clamps.around(ty, move |format, [a, b, c]| {
            clamps.rounded(format, |scale| format.fma(a * scale, b, c * scale, round))
        }),
    }
}

impl Lowering<'_, '_> {
    pub(super) fn clamps_of_result(&mut self) -> Clamps {
        let [flushes, saturates, rectifies] = ["ftz", "sat", "relu"].map(|name| self.modifiers.take(name));
        Clamps { flushes, saturates, rectifies }
    }

    fn flush_only(&mut self) -> Clamps {
        Clamps { flushes: self.modifiers.take("ftz"), ..Clamps::default() }
    }

    /// Sums and products are fused multiply-adds with a constant, unless the host has them as is.
    pub(super) fn float_arithmetic(&mut self, opcode: &str) -> Result<()> {
        let round = self.modifiers.rounding().unwrap_or(Round::NearestEven);
        let (clamps, ty) = (self.clamps_of_result(), self.ty(is_computable)?);
        let is_fused = matches!(opcode, "fma" | "mad");
        let (dst, mut src) = self.signature(ty, &[ty; 3][..2 + usize::from(is_fused)])?;
        let is_native = round == Round::NearestEven && clamps == Clamps::default();
        let f = match (opcode, ty) {
            ("add", Ty::F32) if is_native => map2(|a: f32, b: f32| canonical(a + b)),
            ("sub", Ty::F32) if is_native => map2(|a: f32, b: f32| canonical(a - b)),
            ("mul", Ty::F32) if is_native => map2(|a: f32, b: f32| canonical(a * b)),
            _ => {
                let mut constant = |value: f64| {
                    let bits = Format::of(ty).map_or(0, |format| format.encode(value, round));
                    self.constant(if ty.is_pair() { bits << 16 | bits } else { bits })
                };
                match opcode {
                    "add" => src.insert(1, constant(1.0)),
                    "sub" => src = vec![src[1], constant(-1.0), src[0]],
                    // The zero that leaves the sign of a zero product alone.
                    "mul" => src.push(constant(if round == Round::Down { 0.0 } else { -0.0 })),
                    _ => {}
                }
                fused(ty, round, clamps)
            }
        };
        self.compute(f, flow(ty), &dst, &src);
        Ok(())
    }

    /// `div`, `rcp` and `sqrt`. The approximate forms are rounded correctly here.
    pub(super) fn float_quotient(&mut self, opcode: &str) -> Result<()> {
        let is_approximate = self.modifiers.take("approx");
        let round = match self.modifiers.rounding() {
            Some(round) => round,
            None if is_approximate || self.modifiers.take("full") => Round::NearestEven,
            None => return Err(self.unsupported()),
        };
        let (clamps, ty) = (self.flush_only(), self.ty(is_full_width)?);
        let (flush, is_native) = (Flush::new(clamps.flushes), ty == Ty::F32 && round == Round::NearestEven);
        let is_double = ty == Ty::F64 && round == Round::NearestEven && !clamps.flushes;
        let f = match opcode {
            "div" if is_native => {
                // `div.approx` multiplies by a reciprocal, which flushes to zero past this.
                let huge = if is_approximate { power_of_two(126) as f32 } else { f32::INFINITY };
                map2(move |a, b: f32| {
                    let b = if b.abs() > huge { b * f32::INFINITY } else { flush.input(b) };
                    flush.rounded(|scale| flush.input(a) * scale / b)
                })
            }
            "rcp" if is_native => map1(move |a| flush.output(1.0 / flush.input(a))),
            "sqrt" if is_native => map1(move |a| flush.output(flush.input(a).sqrt())),
            "rcp" if is_approximate => coarse(f64::recip),
            "div" if is_double => map2(|a: f64, b: f64| with_gpu_nan(a / b, [a, b])),
            "rcp" if is_double => map1(|a: f64| with_gpu_nan(a.recip(), [a])),
            "sqrt" if is_double => map1(|a: f64| with_gpu_nan(a.sqrt(), [a])),
            "div" => clamps.around(ty, move |format, [a, b, _]| {
                clamps.rounded(format, |scale| format.div(a * scale, b, round))
            }),
            "rcp" => clamps.around(ty, move |format, [a, ..]| {
                clamps.rounded(format, |scale| format.div(scale, a, round))
            }),
            _ => clamps.around(ty, move |format, [a, ..]| format.sqrt(a, round)),
        };
        self.operation(f, Flow::Mixes, ty, &[ty; 2][usize::from(opcode != "div")..])
    }

    pub(super) fn approximation(&mut self, opcode: &str) -> Result<()> {
        self.one_of(&[("approx", ())])?;
        let (clamps, ty) = (self.flush_only(), self.ty(is_computable)?);
        let flush = Flush::new(clamps.flushes);
        let exact: fn(f64) -> f64 = match opcode {
            "rsqrt" => |x| x.sqrt().recip(),
            "sin" => f64::sin,
            "cos" => f64::cos,
            "lg2" => f64::log2,
            "ex2" => f64::exp2,
            _ => f64::tanh,
        };
        let f = match (opcode, ty) {
            ("ex2", Ty::F32) => map1(move |a| flush.output(single::exp2(a))),
            ("rsqrt", Ty::F32) => map1(move |a| canonical(f64::from(flush.input(a)).sqrt().recip() as f32)),
            (_, Ty::F32) => scalar(move |[a, ..]| {
                flush.output(exact(flush.input(f32::from_bits(a as u32)).into()) as f32).to_bits()
            }),
            ("rsqrt", Ty::F64) if clamps.flushes => coarse(exact),
            _ => clamps.around(ty, move |format, [a, ..]| format.special(exact(a), &[a])),
        };
        self.operation(f, flow(ty), ty, &[ty])
    }

    pub(super) fn float_extreme(&mut self, is_max: bool) -> Result<()> {
        let (keeps_nan, of_magnitudes) = (self.modifiers.take("NaN"), self.modifiers.take("xorsign"));
        if of_magnitudes {
            self.one_of(&[("abs", ())])?;
        }
        let (clamps, ty) = (self.flush_only(), self.ty(is_computable)?);
        let flush = Flush::new(clamps.flushes);
        let f = match ty {
            Ty::F32 if !keeps_nan && !of_magnitudes => map2(move |a, b| {
                let (a, b) = (flush.input(a), flush.input(b));
                canonical(if is_max { single::max(a, b) } else { single::min(a, b) })
            }),
            _ => clamps.around(ty, move |format, [a, b, _]| {
                let nans = u32::from(a.is_nan()) + u32::from(b.is_nan());
                if ty != Ty::F64 && (nans == 2 || nans == 1 && keeps_nan) {
                    format.nan()
                } else if of_magnitudes {
                    let is_negative = a.is_sign_negative() != b.is_sign_negative();
                    extreme(format, a.abs(), b.abs(), is_max) | format.sign(is_negative)
                } else {
                    extreme(format, a, b, is_max)
                }
            }),
        };
        self.operation(f, flow(ty), ty, &[ty, ty])
    }

    pub(super) fn float_sign(&mut self, is_abs: bool) -> Result<()> {
        let (clamps, ty) = (self.flush_only(), self.ty(is_computable)?);
        let flush = Flush::new(clamps.flushes);
        let f = match ty {
            Ty::F32 => map1(move |a: f32| flush.output(if is_abs { a.abs() } else { -a })),
            Ty::F64 if !clamps.flushes => {
                map1(move |a: f64| with_gpu_nan(if is_abs { a.abs() } else { -a }, [a]))
            }
            _ => clamps
                .around(ty, move |format, [a, ..]| format.special(if is_abs { a.abs() } else { -a }, &[a])),
        };
        self.operation(f, flow(ty), ty, &[ty])
    }

    pub(super) fn copysign(&mut self) -> Result<()> {
        let ty = self.ty(is_full_width)?;
        let f = match ty {
            Ty::F32 => map2(|sign: f32, value: f32| value.copysign(sign)),
            _ => map2(|sign: f64, value: f64| value.copysign(sign)),
        };
        self.operation(f, Flow::Mixes, ty, &[ty, ty])
    }

    pub(super) fn classify(&mut self) -> Result<()> {
        use FpCategory::*;
        let accepted: &[FpCategory] = self.one_of(&[
            ("finite", &[Zero, Subnormal, Normal][..]),
            ("infinite", &[Infinite]),
            ("number", &[Zero, Subnormal, Normal, Infinite]),
            ("notanumber", &[Nan]),
            ("normal", &[Zero, Normal]),
            ("subnormal", &[Subnormal]),
        ])?;
        let ty = self.ty(is_full_width)?;
        let f = scalar(move |[a, ..]| {
            let class = if ty == Ty::F32 {
                f32::from_bits(a as u32).classify()
            } else {
                f64::from_bits(a).classify()
            };
            spread(accepted.contains(&class))
        });
        self.operation(f, Flow::Mixes, Ty::Pred, &[ty])
    }
}

/// An `f64` approximation that reads and writes only the high word, and flushes.
fn coarse(exact: fn(f64) -> f64) -> LaneFn {
    const HIGH: u64 = !0 << 32;
    scalar(move |[a, ..]| {
        let result = exact(f64::from_bits(Format::F64.flush(a & HIGH)));
        HIGH & if result.is_nan() { !0 >> 1 } else { Format::F64.flush(result.to_bits()) }
    })
}
