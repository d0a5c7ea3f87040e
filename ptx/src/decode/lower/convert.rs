//! `cvt`.

use super::operands::Target;
use super::{Lowering, Result};
use crate::ir::{Conversion, Operation};
use crate::numeric::float::Round;
use crate::numeric::micro::Micro;
use crate::syntax::Ty;

const MICRO_PAIRS: [(&str, Micro); 4] =
    [("e2m1x2", Micro::E2m1), ("e2m3x2", Micro::E2m3), ("e3m2x2", Micro::E3m2), ("ue8m0x2", Micro::Ue8m0)];

fn exactly(to: Ty, from: Ty) -> Conversion {
    Conversion {
        round: Round::NearestEven,
        integral: false,
        clamps: Default::default(),
        satfinite: false,
        to,
        from,
        width: 32,
    }
}

impl Lowering<'_, '_> {
    pub(super) fn convert(&mut self) -> Result<()> {
        if self.modifiers.take("pack") {
            return self.pack_saturated();
        }
        if let Some(format) = self.modifiers.choose(&MICRO_PAIRS) {
            let is_source = self
                .name
                .of(self.text)
                .rsplit('.')
                .next()
                .is_some_and(|last| MICRO_PAIRS.iter().any(|it| it.0 == last));
            return if is_source { self.widen_micro(format) } else { self.narrow_to_micro(format) };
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
        let (clamps, satfinite) = (self.clamps_of_result(), self.modifiers.take("satfinite"));
        let integral = integral.is_some();
        if to.is_integer() && !integral || from.is_integer() && integral {
            return Err(self.unsupported());
        }
        let conversion = Conversion { round, integral, clamps, satfinite, to, from, width: target.bits };
        self.compute(Operation::Cvt(conversion), &target.rows, &src);
        Ok(())
    }

    /// An `f16` or a `bf16`, as an `f32`.
    pub(super) fn widen(&mut self, value: super::Value, from: Ty) -> super::Value {
        self.derive(Operation::Cvt(exactly(Ty::F32, from)), &[value])
    }

    /// The low and the high part of a pair.
    fn halves(&mut self, pair: super::Value, bits: u32) -> [super::Value; 2] {
        [0, bits]
            .map(|shift| self.derive(Operation::Extract { shift, bits, signed: false, width: 32 }, &[pair]))
    }

    fn widen_micro(&mut self, format: Micro) -> Result<()> {
        self.one_of(&[("rn", ())])?;
        let (clamps, to) = (self.clamps_of_result(), self.ty(|ty| matches!(ty, Ty::F16x2 | Ty::Bf16x2))?);
        let (dst, src) = self.signature(to, &[if format.width() == 4 { Ty::B8 } else { Ty::B16 }])?;
        let [low, high] = self
            .halves(src[0], format.width())
            .map(|code| self.derive(Operation::FromMicro(format), &[code]));
        self.compute(Operation::Cvt(Conversion { clamps, ..exactly(to, Ty::F32) }), &dst, &[high, low]);
        Ok(())
    }

    fn narrow_to_micro(&mut self, format: Micro) -> Result<()> {
        let roundings: &[_] =
            if format == Micro::Ue8m0 { &[("rz", false), ("rp", true)] } else { &[("rn", false)] };
        let (rounds_up, from) =
            (self.one_of(roundings)?, self.ty(|ty| matches!(ty, Ty::F32 | Ty::F16x2 | Ty::Bf16x2))?);
        let [relu, satfinite] = ["relu", "satfinite"].map(|name| self.modifiers.take(name));
        let (to, values) = if from == Ty::F32 {
            let [to, high, low] = self.exactly()?;
            (to, [self.read(low, from)?, self.read(high, from)?])
        } else {
            let [to, pair] = self.exactly()?;
            let pair = self.read(pair, from)?;
            (to, self.halves(pair, 16).map(|half| self.widen(half, from.element())))
        };
        let [low, high] = values
            .map(|value| self.derive(Operation::ToMicro { format, relu, rounds_up, satfinite }, &[value]));
        let (pair, ty) = (self.temporary(), if format.width() == 4 { Ty::B8 } else { Ty::B16 });
        self.insert(pair, low[0], high[0], format.width(), format.width());
        let target = self.target(to, ty)?;
        self.unpack(&[target], ty, &[pair], 0);
        Ok(())
    }

    fn convert_integer(&mut self, target: &Target, to: Ty, from: Ty, value: super::Value) {
        let (sat, width) = (self.modifiers.take("sat"), target.bits);
        // Sign-extending to `to` and then zero-extending to a wider register takes two steps.
        let is_one_step = to.bits() <= from.bits() || to.bits() == width;
        if sat || !is_one_step {
            self.compute(Operation::CvtInt { sat, to, from, width }, &target.rows, &[value]);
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
        self.operation(Operation::CvtPack(to), Ty::B32, &[from; 3][..2 + usize::from(has_rest)])
    }
}
