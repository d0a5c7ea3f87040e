//! `cvt`.

use super::operands::Target;
use super::{Lowering, Result};
use crate::ir::{Conversion, Operation};
use crate::numeric::float::Round;
use crate::syntax::Ty;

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
        let (clamps, satfinite) = (self.clamps_of_result(), self.modifiers.take("satfinite"));
        let integral = integral.is_some();
        if to.is_integer() && !integral || from.is_integer() && integral {
            return Err(self.unsupported());
        }
        let conversion = Conversion { round, integral, clamps, satfinite, to, from, width: target.bits };
        self.compute(Operation::Cvt(conversion), &target.rows, &src);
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
