//! Conversions.

use crate::ir::Conversion;
use crate::lanes::Lanes;
use crate::numeric::float::{Clamps, Format, Round};
use crate::numeric::single::{self, Flush};
use crate::syntax::Ty;

impl Conversion {
    /// `.ftz` concerns `f32` alone, and a GPU ignores it when converting to `f16`.
    fn clamps_for(self, format: Format) -> Clamps {
        Clamps { ftz: self.clamps.ftz && format == Format::F32 && self.to != Ty::F16, ..self.clamps }
    }

    fn element(self, bits: u64) -> u64 {
        let (to, round) = (Format::of(self.to), self.round);
        let Some(from) = Format::of(self.from) else {
            let format = to.unwrap_or(Format::F32);
            return self.clamps_for(format).output(format, format.round(self.from.value(bits).into(), round));
        };
        let mut value = self.clamps_for(from).input(from, bits);
        if self.integral && !value.is_nan() {
            value = round.to_integer(value);
        }
        let Some(format) = to else {
            let nan = if self.to.bits() == 64 || from == Format::F64 { 1 << (self.to.bits() - 1) } else { 0 };
            return if value.is_nan() { self.to.value(nan) } else { self.to.saturate(value as i128) } as u64;
        };
        if self.round == Round::NearestAway && !value.is_finite() {
            // A GPU does this rounding with integer instructions, which mangle NaN.
            return (bits >> 13).wrapping_sub(self.satfinite.into()) << 13;
        }
        if self.satfinite {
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

    fn lane_by_lane(self, lanes: Lanes<'_>) {
        let (to_half, from_half, mask) = (self.to.bits() / 2, self.from.bits() / 2, !0 >> (64 - self.width));
        lanes.scalar(|[a, b, ..]| {
            let (high, low) = if self.packs() { (a, b) } else { (a >> from_half, a) };
            let low = self.element(low) & mask;
            if self.to.is_pair() { self.element(high) << to_half | low } else { low }
        });
    }

    /// Vectorises the conversions that kernels are full of.
    #[inline(always)]
    pub fn apply(self, lanes: Lanes<'_>) {
        let Self { to, from, round, integral, clamps, satfinite, width } = self;
        if satfinite || clamps.relu || width != to.bits() {
            return self.lane_by_lane(lanes);
        }
        let flush = Flush::new(clamps.ftz);
        let is_nearest = round == Round::NearestEven && !integral;
        match (to, from) {
            (Ty::S32, Ty::F32) => lanes.map1(|a| round.to_integer(flush.input(a).into()) as i32),
            (Ty::F32, Ty::F32) if clamps.sat && !integral => {
                lanes.map1(|a: f32| if flush.input(a) > 0.0 { a.min(1.0) } else { 0.0 })
            }
            (Ty::U32, Ty::F32) => lanes.map1(|a| round.to_integer(flush.input(a).into()) as u32),
            (Ty::F32, Ty::F32) if integral && !clamps.sat => {
                lanes.map1(|a| single::canonical(round.to_integer(flush.input(a).into()) as f32))
            }
            _ if clamps != Clamps::default() || !is_nearest => self.lane_by_lane(lanes),
            (Ty::F64, Ty::F32) => lanes.map1(|a: f32| {
                let quiet = u64::from(a.to_bits() >> 31) << 63 | 0x7ff8 << 48 | u64::from(a.to_bits()) << 29;
                if a.is_nan() { quiet } else { f64::from(a).to_bits() }
            }),
            (Ty::F32, Ty::F64) => lanes.map1(|a: f64| {
                if a.is_nan() { Format::F32.narrowed_nan(a.to_bits()) as u32 } else { (a as f32).to_bits() }
            }),
            (Ty::F32, Ty::S16) => lanes.map1(|a: i16| f32::from(a)),
            (Ty::F32, Ty::U16) => lanes.map1(|a: u16| f32::from(a)),
            (Ty::F32, Ty::S64) => lanes.map1(|a: i64| a as f32),
            (Ty::F32, Ty::U64) => lanes.map1(|a: u64| a as f32),
            (Ty::F64, Ty::S64) => lanes.map1(|a: i64| a as f64),
            (Ty::F64, Ty::U32) => lanes.map1(|a: u32| f64::from(a)),
            (Ty::F32, Ty::S32) => lanes.map1(|a: i32| a as f32),
            (Ty::F32, Ty::U32) => lanes.map1(|a: u32| a as f32),
            (Ty::F64, Ty::S32) => lanes.map1(|a: i32| f64::from(a)),
            (Ty::F32, Ty::F16) => lanes.map1(single::from_f16),
            (Ty::F16, Ty::F32) => lanes.map1(single::to_f16),
            (Ty::Bf16, Ty::F32) => lanes.map1(single::to_bf16),
            (Ty::F32, Ty::Bf16) => lanes.map1(|a: u32| a << 16),
            (Ty::F16x2, Ty::F32) => lanes.map2(|a, b| single::to_f16(a) << 16 | single::to_f16(b)),
            (Ty::Bf16x2, Ty::F32) => lanes.map2(|a, b| single::to_bf16(a) << 16 | single::to_bf16(b)),
            _ => self.lane_by_lane(lanes),
        }
    }
}

pub fn integer(saturates: bool, to: Ty, from: Ty, width: u32, lanes: Lanes<'_>) {
    lanes.scalar(|[a, ..]| {
        let exact = if saturates { to.saturate(from.value(a)) } else { from.value(a) };
        to.value(exact as u64) as u64 & !0 >> (64 - width)
    });
}

pub fn pack(to: Ty, lanes: Lanes<'_>) {
    lanes.scalar(|[a, b, rest, _]| {
        let part = |x| to.saturate(Ty::S32.value(x)) as u64 & to.mask();
        (rest << to.bits() | part(a)) << to.bits() | part(b)
    });
}
