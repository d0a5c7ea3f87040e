//! Shuffles, votes and reductions across a warp.

use super::atomic::integer_reduction;
use super::{Lowering, Result};
use crate::lanes::{Mask, Reg, Row, each, first, lanes_where, spread};
use crate::program::{Collective, Op, ShuffleMode};
use crate::syntax::{Operand, Ty};

fn reduction(f: impl Fn(&[Row], Mask, &mut [Row]) + Send + Sync + 'static) -> Collective {
    Collective::Reduce(Box::new(f))
}

impl Lowering<'_, '_> {
    pub(super) fn collective(
        &mut self,
        collective: Collective,
        mask: &Operand,
        dst: &[Reg],
        src: &[Reg],
    ) -> Result<()> {
        let [mask, _] = self.read(mask, Ty::B32)?;
        self.emit(Op::Collective(Box::new(collective)), dst, &[&[mask], src].concat());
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
        let tally = self.one_of::<fn(Mask, Mask) -> u32>(&[
            ("all", |ayes, lanes| spread(ayes == lanes)),
            ("any", |ayes, _| spread(ayes != 0)),
            ("uni", |ayes, lanes| spread(ayes == 0 || ayes == lanes)),
            ("ballot", |ayes, _| ayes),
        ])?;
        let ty = self.ty(|ty| matches!(ty, Ty::Pred | Ty::B32))?;
        let [result, predicate, mask] = self.exactly()?;
        let (dst, [predicate, _]) = (self.write(result, ty)?, self.read(predicate, Ty::Pred)?);
        let vote = reduction(move |src, lanes, dst| dst[0] = Row::splat(tally(src[0].mask() & lanes, lanes)));
        self.collective(vote, mask, &dst, &[predicate])
    }

    pub(super) fn match_values(&mut self) -> Result<()> {
        self.require_sync()?;
        let needs_all = self.one_of(&[("any", false), ("all", true)])?;
        let ty = self.ty(|ty| matches!(ty, Ty::B32 | Ty::B64))?;
        let [result, value, mask] = self.exactly()?;
        let (dst, value) = (self.write_pair(result, Ty::B32)?, self.read(value, ty)?);
        let compare = reduction(move |src, lanes, dst| {
            for lane in each(lanes) {
                let peers = lanes & lanes_where(|other| src.iter().all(|row| row[other] == row[lane]));
                dst[1][lane] = spread(peers == lanes);
                dst[0][lane] = if needs_all { peers & dst[1][lane] } else { peers };
            }
        });
        self.collective(compare, mask, &dst, &value)
    }

    pub(super) fn reduce(&mut self) -> Result<()> {
        self.require_sync()?;
        let ty = self.ty(|ty| ty.bits() == 32)?;
        let combine =
            self.modifiers.take_with(|name| integer_reduction(name, ty)).ok_or_else(|| self.unsupported())?;
        let [result, value, mask] = self.exactly()?;
        let (dst, [value, _]) = (self.write(result, ty)?, self.read(value, ty)?);
        let reduce = reduction(move |src, lanes, dst| {
            let total = each(lanes).map(|lane| u64::from(src[0][lane])).reduce(&combine);
            dst[0] = Row::splat(total.unwrap_or_default() as u32);
        });
        self.collective(reduce, mask, &dst, &[value])
    }

    pub(super) fn elect(&mut self) -> Result<()> {
        self.require_sync()?;
        let [result, mask] = self.exactly()?;
        let dst = self.write_pair(result, Ty::B32)?;
        let elect = reduction(|_, lanes, dst| {
            dst[0] = Row::splat(first(lanes) as u32);
            dst[1] = Row::from_fn(|lane| spread(lane == first(lanes)));
        });
        self.collective(elect, mask, &dst, &[])
    }

    pub(super) fn active_mask(&mut self) -> Result<()> {
        let ty = self.ty(|ty| ty == Ty::B32)?;
        let (dst, _) = self.signature(ty, &[])?;
        self.emit(Op::ActiveMask, &dst, &[]);
        Ok(())
    }
}
