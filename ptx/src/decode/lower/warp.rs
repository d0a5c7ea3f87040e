//! Shuffles, votes and reductions across a warp.

use super::atomic::REDUCTIONS;
use super::{Lowering, Result};
use crate::ir::{Collective, Op, ShuffleMode, Tally};
use crate::lanes::Reg;
use crate::syntax::{Operand, Ty};

impl Lowering<'_, '_> {
    pub(super) fn collective(
        &mut self,
        collective: Collective,
        mask: &Operand,
        dst: &[Reg],
        src: &[Reg],
    ) -> Result<()> {
        let [mask, _] = self.read(mask, Ty::B32)?;
        self.emit(Op::Collective(collective), dst, &[&[mask], src].concat());
        Ok(())
    }

    /// The forms without `.sync` do not exist from sm_70 on.
    pub(super) fn require_sync(&mut self) -> Result<()> {
        self.one_of(&[("sync", ())])
    }

    pub(super) fn shuffle(&mut self) -> Result<()> {
        use ShuffleMode::*;
        self.require_sync()?;
        let mode = self.one_of(&[("up", Up), ("down", Down), ("bfly", Butterfly), ("idx", Index)])?;
        let ty = self.ty(|ty| ty == Ty::B32)?;
        let [result, value, lane, bounds, mask] = self.exactly()?;
        let src = [self.read(value, ty)?[0], self.read(lane, ty)?[0], self.read(bounds, ty)?[0]];
        let dst = self.write_pair(result, ty)?;
        self.collective(Collective::Shuffle(mode), mask, &dst, &src)
    }

    pub(super) fn vote(&mut self) -> Result<()> {
        self.require_sync()?;
        let tally = self.one_of(&[
            ("all", Tally::All),
            ("any", Tally::Any),
            ("uni", Tally::Uni),
            ("ballot", Tally::Ballot),
        ])?;
        let ty = self.ty(|ty| matches!(ty, Ty::Pred | Ty::B32))?;
        let [result, predicate, mask] = self.exactly()?;
        let (dst, [predicate, _]) = (self.write(result, ty)?, self.read(predicate, Ty::Pred)?);
        self.collective(Collective::Tally(tally), mask, &dst, &[predicate])
    }

    pub(super) fn match_values(&mut self) -> Result<()> {
        self.require_sync()?;
        let tally = self.one_of(&[("any", Tally::MatchAny), ("all", Tally::MatchAll)])?;
        let ty = self.ty(|ty| matches!(ty, Ty::B32 | Ty::B64))?;
        let [result, value, mask] = self.exactly()?;
        let (dst, value) = (self.write_pair(result, Ty::B32)?, self.read(value, ty)?);
        self.collective(Collective::Tally(tally), mask, &dst, &value)
    }

    pub(super) fn reduce(&mut self) -> Result<()> {
        self.require_sync()?;
        if self.modifiers.take("f32") {
            let which = self.one_of(&[("min", crate::ir::Extreme::Min), ("max", crate::ir::Extreme::Max)])?;
            let ([result, value, mask], nan) = (self.exactly()?, self.modifiers.take("NaN"));
            let (dst, mut value) = (self.write(result, Ty::F32)?, self.read(value, Ty::F32)?);
            if self.modifiers.take("abs") {
                value = self.derive(crate::ir::Operation::FAbs(Default::default(), Ty::F32), &[value]);
            }
            return self.collective(Collective::Tally(Tally::FRedux { which, nan }), mask, &dst, &value[..1]);
        }
        let (ty, reduction) = (self.ty(|ty| ty.is_integer() && ty.bits() == 32)?, self.one_of(&REDUCTIONS)?);
        let [result, value, mask] = self.exactly()?;
        let (dst, [value, _]) = (self.write(result, ty)?, self.read(value, ty)?);
        self.collective(Collective::Tally(Tally::Redux(reduction, ty)), mask, &dst, &[value])
    }

    pub(super) fn elect(&mut self) -> Result<()> {
        self.require_sync()?;
        let [result, mask] = self.exactly()?;
        let dst = self.write_pair(result, Ty::B32)?;
        self.collective(Collective::Tally(Tally::Elect), mask, &dst, &[])
    }

    pub(super) fn active_mask(&mut self) -> Result<()> {
        let ty = self.ty(|ty| ty == Ty::B32)?;
        let (dst, _) = self.signature(ty, &[])?;
        self.emit(Op::ActiveMask, &dst, &[]);
        Ok(())
    }
}
