//! `cvt`.

use super::float::Clamps;
use super::operands::Target;
use super::{Lowering, Result};
use crate::lanes::{LaneFn, map1, map2, scalar};
use crate::numeric::float::{Format, Round};
use crate::numeric::single::{self, Flush};
use crate::program::Flow;
use crate::syntax::Ty;

/// A conversion to or from a float type, one element at a time.
#[derive(Clone, Copy)]
struct Conversion {
    to: Ty,
    from: Ty,
    round: Round,
    /// Whether the value is rounded to an integer.
    is_integral: bool,
    clamps: Clamps,
    stays_finite: bool,
}

impl Conversion {
    /// `.ftz` concerns `f32` alone, and a GPU ignores it when converting to `f16`.
    fn clamps_for(self, format: Format) -> Clamps {
        Clamps { flushes: self.clamps.flushes && format == Format::F32 && self.to != Ty::F16, ..self.clamps }
    }

    fn element(self, bits: u64) -> u64 {
        let (to, round) = (Format::of(self.to), self.round);
        let Some(from) = Format::of(self.from) else {
            let format = to.unwrap_or(Format::F32);
            return self.clamps_for(format).output(format, format.round(self.from.value(bits).into(), round));
        };
        let mut value = self.clamps_for(from).input(from, bits);
        if self.is_integral && !value.is_nan() {
            value = round.to_integer(value);
        }
        let Some(format) = to else {
            let nan = if self.to.bits() == 64 || from == Format::F64 { 1 << (self.to.bits() - 1) } else { 0 };
            return if value.is_nan() { self.to.value(nan) } else { self.to.saturate(value as i128) } as u64;
        };
        if self.round == Round::NearestAway && !value.is_finite() {
            // A GPU does this rounding with integer instructions, which mangle NaN.
            return (bits >> 13).wrapping_sub(self.stays_finite.into()) << 13;
        }
        if self.stays_finite {
            value = value.clamp(-format.greatest(), format.greatest());
        }
        let clamps = self.clamps_for(format);
        let result = clamps.output(
            format,
            match from {
                Format::F64 if value.is_nan() => format.narrowed_nan(bits),
                _ => clamps.rounded(format, |scale| format.encode(value * scale, round)),
            },
        );
        if format == Format::TF32 { result << 13 } else { result }
    }

    /// The vectorised form, for the conversions that kernels are full of.
    fn vectorised(self, width: u32) -> Option<LaneFn> {
        let Self { to, from, round, is_integral, clamps, stays_finite } = self;
        if stays_finite || clamps.rectifies || width != to.bits() {
            return None;
        }
        let flush = Flush::new(clamps.flushes);
        let is_nearest = round == Round::NearestEven && !is_integral;
        Some(match (to, from) {
            (Ty::S32, Ty::F32) => map1(move |a| round.to_integer(flush.input(a).into()) as i32),
            (Ty::F32, Ty::F32) if clamps.saturates && !is_integral => {
                map1(move |a: f32| if flush.input(a) > 0.0 { a.min(1.0) } else { 0.0 })
            }
            (Ty::U32, Ty::F32) => map1(move |a| round.to_integer(flush.input(a).into()) as u32),
            (Ty::F32, Ty::F32) if is_integral && !clamps.saturates => {
                map1(move |a| single::canonical(round.to_integer(flush.input(a).into()) as f32))
            }
            _ if clamps != Clamps::default() || !is_nearest => return None,
            (Ty::F64, Ty::F32) => map1(|a: f32| {
                let quiet = u64::from(a.to_bits() >> 31) << 63 | 0x7ff8 << 48 | u64::from(a.to_bits()) << 29;
                if a.is_nan() { quiet } else { f64::from(a).to_bits() }
            }),
            (Ty::F32, Ty::F64) => map1(|a: f64| {
                if a.is_nan() { Format::F32.narrowed_nan(a.to_bits()) as u32 } else { (a as f32).to_bits() }
            }),
            (Ty::F32, Ty::S16) => map1(|a: i16| f32::from(a)),
            (Ty::F32, Ty::U16) => map1(|a: u16| f32::from(a)),
            (Ty::F32, Ty::S64) => map1(|a: i64| a as f32),
            (Ty::F32, Ty::U64) => map1(|a: u64| a as f32),
            (Ty::F64, Ty::S64) => map1(|a: i64| a as f64),
            (Ty::F64, Ty::U32) => map1(|a: u32| f64::from(a)),
            (Ty::F32, Ty::S32) => map1(|a: i32| a as f32),
            (Ty::F32, Ty::U32) => map1(|a: u32| a as f32),
            (Ty::F64, Ty::S32) => map1(|a: i32| f64::from(a)),
            (Ty::F32, Ty::F16) => map1(single::from_f16),
            (Ty::F16, Ty::F32) => map1(single::to_f16),
            (Ty::Bf16, Ty::F32) => map1(single::to_bf16),
            (Ty::F32, Ty::Bf16) => map1(|a: u32| a << 16),
            (Ty::F16x2, Ty::F32) => map2(|a, b| single::to_f16(a) << 16 | single::to_f16(b)),
            (Ty::Bf16x2, Ty::F32) => map2(|a, b| single::to_bf16(a) << 16 | single::to_bf16(b)),
            _ => return None,
        })
    }
}

impl Lowering<'_, '_> {
    pub(super) fn convert(&mut self) -> Result<()> {
        if self.modifiers.take("pack") {
            return self.pack_saturated();
        }
        let is_number = |ty: Ty| ty.is_integer() || ty.is_float() && ty.bits() >= 16;
        let to = self.ty(is_number)?;
        let from = self.ty(|ty| is_number(ty) && ty != Ty::Tf32 && (to.is_pair() || !ty.is_pair()))?;
        let packs = to.is_pair() && !from.is_pair();
        let operands = self.operands;
        if operands.len() != 2 + usize::from(packs) {
            return Err(self.wrong_count(2 + usize::from(packs)));
        }
        let target = self.target(&operands[0], to)?;
        let src = operands[1..].iter().map(|it| self.read(it, from)).collect::<Result<Vec<_>>>()?;
        if to.is_integer() && from.is_integer() {
            self.convert_integer(&target, to, from, src[0]);
            return Ok(());
        }

        let integral = self.modifiers.integer_rounding();
        let round = integral.or_else(|| self.modifiers.rounding()).unwrap_or(Round::NearestEven);
        let (clamps, stays_finite) = (self.clamps_of_result(), self.modifiers.take("satfinite"));
        let is_integral = integral.is_some();
        if to.is_integer() && !is_integral || from.is_integer() && is_integral {
            return Err(self.unsupported());
        }
        let conversion = Conversion { to, from, round, is_integral, clamps, stays_finite };
        let (to_half, from_half, mask) = (to.bits() / 2, from.bits() / 2, !0 >> (64 - target.bits));
        let f = conversion.vectorised(target.bits).unwrap_or_else(|| {
            scalar(move |[a, b, ..]| {
                let (high, low) = if packs { (a, b) } else { (a >> from_half, a) };
                let low = conversion.element(low) & mask;
                if to.is_pair() { conversion.element(high) << to_half | low } else { low }
            })
        });
        let flow = if packs && to.bits() == 32 { Flow::Pack } else { Flow::Mixes };
        self.compute(f, flow, &target.rows, &src);
        Ok(())
    }

    fn convert_integer(&mut self, target: &Target, to: Ty, from: Ty, value: super::Value) {
        let (saturates, mask) = (self.modifiers.take("sat"), !0u64 >> (64 - target.bits));
        // Sign-extending to `to` and then zero-extending to a wider register takes two steps.
        let is_one_step = to.bits() <= from.bits() || to.bits() == target.bits;
        if saturates || !is_one_step {
            let f = scalar(move |[a, ..]| {
                let exact = if saturates { to.saturate(from.value(a)) } else { from.value(a) };
                to.value(exact as u64) as u64 & mask
            });
            self.compute(f, if saturates { Flow::Mixes } else { Flow::Moves(1) }, &target.rows, &[value]);
        } else {
            let narrower = if to.bits() <= from.bits() { to } else { from };
            self.unpack(std::slice::from_ref(target), narrower, &value, 0);
        }
    }

    fn pack_saturated(&mut self) -> Result<()> {
        self.one_of(&[("sat", ())])?;
        let to = self.ty(|ty| !ty.is_float() && (4..=16).contains(&ty.bits()))?;
        let from = self.ty(|ty| ty == Ty::S32)?;
        let has_rest = to.bits() < 16 && self.ty(|ty| ty == Ty::B32).is_ok();
        let f = scalar(move |[a, b, rest, _]| {
            let part = |x| to.saturate(from.value(x)) as u64 & to.mask();
            (rest << to.bits() | part(a)) << to.bits() | part(b)
        });
        self.operation(f, Flow::Mixes, Ty::B32, &[from; 3][..2 + usize::from(has_rest)])
    }
}
