//! What each [`Operation`] computes. Common forms are vectorised, and the rest run a lane at a time.

mod atomic;
mod bits;
mod compare;
mod convert;
mod float;
mod integer;
mod mbarrier;
mod video;
mod warp;

use crate::address;
use crate::ir::Operation;
use crate::lanes::{Lanes, spread, widely};
use crate::numeric::micro::Micro;
use crate::numeric::single::{Flush, canonical};
use crate::syntax::Ty;
pub use mbarrier::MemoryBarrier;

impl Operation {
    /// What kernels are mostly made of is inlined into the warp's loop, which already has wide vectors.
    #[inline(always)]
    pub fn apply(&self, lanes: Lanes<'_>) {
        use Operation::*;
        match *self {
            Mov => lanes.map1(|x: u32| x),
            Mov64 => lanes.map1(|x: (u32, u32)| x),
            Add(ty) if !ty.is_pair() => integer::add(ty, lanes),
            Sub(ty) if !ty.is_pair() => integer::subtract(ty, lanes),
            Mul(half, ty) => integer::multiply(half, ty, lanes),
            Mad(half, ty) => integer::multiply_add(half, ty, lanes),
            FAdd => lanes.map2(|a: f32, b: f32| canonical(a + b)),
            FSub => lanes.map2(|a: f32, b: f32| canonical(a - b)),
            FMul => lanes.map2(|a: f32, b: f32| canonical(a * b)),
            Fma(round, clamps, Ty::F32) if float::is_native(round, clamps) => {
                lanes.map3(|a: f32, b, c| canonical(a.mul_add(b, c)))
            }
            And(ty) => bits::bitwise(ty, lanes, |a, b| a & b),
            Or(ty) => bits::bitwise(ty, lanes, |a, b| a | b),
            Xor(ty) => bits::bitwise(ty, lanes, |a, b| a ^ b),
            Shl(ty) => bits::shift_left(ty, lanes),
            Shr(ty) => bits::shift_right(ty, lanes),
            SetP { relation, ty, .. } if ty.is_integer() => compare::integers(relation, ty, lanes),
            SelP(ty) => compare::select(ty, lanes),
            Extract { shift, bits, signed, width } => bits::extract(shift, bits, signed, width, lanes),
            _ => widely(
                #[inline(always)]
                || self.apply_rarer(lanes),
            ),
        }
    }

    /// Like [`apply`](Self::apply), for callers that are not hot.
    #[inline(never)]
    pub fn evaluate(&self, lanes: Lanes<'_>) {
        self.apply(lanes);
    }

    #[inline(always)]
    fn apply_rarer(&self, lanes: Lanes<'_>) {
        use Operation::*;
        match *self {
            Add(ty) => integer::on_values(ty, lanes, |[a, b, _]| a + b),
            Sub(ty) => integer::on_values(ty, lanes, |[a, b, _]| a - b),
            AddSat(ty) => integer::on_values(ty, lanes, |[a, b, _]| ty.element().saturate(a + b)),
            SubSat(ty) => integer::on_values(ty, lanes, |[a, b, _]| ty.element().saturate(a - b)),
            MadSat(half, ty) => {
                integer::on_values(ty, lanes, |[a, b, c]| ty.saturate(integer::part(half, ty, a, b) + c))
            }
            Mad24 { half, sat, ty } => integer::multiply_add_24(half, sat, ty, lanes),
            MadCarry(half, ty) => integer::with_carry(half, false, ty, lanes),
            SubCarry(ty) => integer::with_carry(crate::ir::Half::Lo, true, ty, lanes),
            Div(ty) => integer::divide(ty, false, lanes),
            Rem(ty) => integer::divide(ty, true, lanes),
            Extreme { which, relu, ty } => integer::extreme(which, relu, ty, lanes),
            Abs(ty) => integer::sign(ty, true, lanes),
            Neg(ty) => integer::sign(ty, false, lanes),
            Sad(ty) => integer::on_values(ty, lanes, |[a, b, c]| (a - b).abs() + c),
            Video(video) => video.apply(lanes),
            Dp4a(a, b) => integer::dot_product::<8>(0, [a, b], lanes),
            Dp2a(half, a, b) => integer::dot_product::<16>(integer::skipped(half), [a, b], lanes),

            Fma(round, clamps, ty) => float::fused(round, clamps, ty, lanes),
            FDiv(precision, clamps, ty) => float::divide(precision, clamps, ty, lanes),
            Rcp(precision, clamps, ty) => float::reciprocal(precision, clamps, ty, lanes),
            Sqrt(precision, clamps, ty) => float::square_root(precision, clamps, ty, lanes),
            Approx(function, clamps, ty) => float::approximate(function, clamps, ty, lanes),
            FExtreme { which, nan, xorsign, clamps, ty } => {
                float::extremes(which, nan, xorsign, clamps, ty, lanes)
            }
            FAbs(clamps, ty) => float::sign(true, clamps, ty, lanes),
            FNeg(clamps, ty) => float::sign(false, clamps, ty, lanes),
            CopySign(Ty::F32) => lanes.map2(|sign: f32, value: f32| value.copysign(sign)),
            CopySign(_) => lanes.map2(|sign: f64, value: f64| value.copysign(sign)),
            TestP(class, ty) => float::classify(class, ty, lanes),

            CNot => lanes.scalar(|[a, ..]| a == 0),
            Lop3 { table } => bits::look_up(table, lanes),
            Shf { left, clamp } => bits::funnel_shift(left, clamp, lanes),
            Brev(ty) => lanes.scalar(|[a, ..]| a.reverse_bits() >> (64 - ty.bits())),
            Popc => lanes.map1(u64::count_ones),
            Clz(ty) => lanes.scalar(|[a, ..]| a.leading_zeros() - (64 - ty.bits())),
            Bfind { shiftamt, ty } => bits::find_highest(shiftamt, ty, lanes),
            Bfi => bits::insert_field(lanes),
            Bfe(ty) => bits::extract_field(ty, lanes),
            Bmsk { clamp } => bits::mask(clamp, lanes),
            Szext { clamp, ty } => bits::extend(clamp, ty, lanes),
            Fns => bits::find_nth(lanes),
            Prmt => bits::permute_bytes(lanes),

            SetP { relation, ftz, high, ty } => compare::floats(relation, ftz, high, ty, lanes),
            Cvt(conversion) => conversion.apply(lanes),
            CvtInt { sat, to, from, width } => convert::integer(sat, to, from, width, lanes),
            CvtPack(to) => convert::pack(to, lanes),
            ToMicro { format: Micro::Ue8m0, rounds_up, satfinite, .. } => {
                lanes.scalar(|[a, ..]| Micro::encode_scale(f32::from_bits(a as u32), rounds_up, satfinite))
            }
            ToMicro { format, relu, .. } => {
                lanes.scalar(|[a, ..]| format.encode(f32::from_bits(a as u32), relu))
            }
            FromMicro(format) => lanes.scalar(|[a, ..]| format.decode(a as u32).to_bits()),
            Texture(step) => lanes.words(&|src, dst| step.apply(src, dst)),
            IsSpaceP(space) => lanes.scalar(|[at, ..]| spread(address::is_in(space, at))),

            Insert { shift, bits } => {
                let mask = u32::MAX >> (32 - bits) << shift;
                lanes.map2(|word: u32, part: u32| word & !mask | part << (shift % 32) & mask);
            }
            Selector(selectors) => lanes.scalar(|[mode, ..]| selectors[mode as usize % 4]),
            IsPositive { ftz, ty: Ty::F32 } => lanes.map1(|x| Flush::new(ftz).input(x) >= 0.0),
            IsPositive { .. } => lanes.map1(|x: i32| x >= 0),
            Truths { truth } => lanes.map2(|low: u32, high: u32| low & truth | (high & truth) << 16),
            InRange { start, end, negated } => {
                lanes.map2(|x: u32, guard: u32| spread((start <= x) & (x < end)) & (guard ^ spread(negated)));
            }
            Locate { fragment, element, contiguous } => lanes.scalar(|[base, stride, lane, _]| {
                let (line, place) = fragment.position(lane as u32, element);
                let (major, minor) = if contiguous { (line, place) } else { (place, line) };
                let index = u64::from(major) * stride + u64::from(minor);
                base.wrapping_add(index * u64::from(fragment.ty.bits()) / 8)
            }),
            BarrierPending => lanes.scalar(|[state, ..]| MemoryBarrier::from_bits(state).pending),
            MapShared => lanes.map2(|at: u32, rank: u32| {
                at & ((1 << address::RANK_SHIFT) - 1) | rank.min(u8::MAX.into()) << address::RANK_SHIFT
            }),

            Mov
            | Mov64
            | Mul(..)
            | Mad(..)
            | FAdd
            | FSub
            | FMul
            | And(_)
            | Or(_)
            | Xor(_)
            | Shl(_)
            | Shr(_)
            | SelP(_)
            | Extract { .. } => unreachable!("`apply` has every form of these"),
        }
    }
}
