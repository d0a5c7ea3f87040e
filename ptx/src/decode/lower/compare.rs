//! Comparisons and selections.

use super::integer::is_arithmetic;
use super::{Lowering, Result, Value};
use crate::ir::{Operation, Relation};
use crate::lanes::Reg;
use crate::numeric::float::{Format, Round};
use crate::syntax::{Operand, Ty};

/// A comparison's modifiers and sources.
struct Comparison {
    relation: Relation,
    flushes: bool,
    ty: Ty,
    sources: [Value; 2],
    /// How the outcome is combined with a predicate, and that predicate.
    combination: Option<(Operation, Value)>,
}

fn is_comparable(ty: Ty) -> bool {
    is_arithmetic(ty) || super::float::is_computable(ty)
}

impl Lowering<'_, '_> {
    fn comparison(&mut self) -> Result<Comparison> {
        let relation = self.modifiers.take_with(Relation::parse).ok_or_else(|| self.unsupported())?;
        let combine = self.modifiers.choose(&[
            ("and", Operation::And(Ty::Pred)),
            ("or", Operation::Or(Ty::Pred)),
            ("xor", Operation::Xor(Ty::Pred)),
        ]);
        let (flushes, ty) = (self.modifiers.take("ftz"), self.ty(is_comparable)?);
        let (a, b, combination) = match (self.operands, combine) {
            ([_, a, b], None) => (a, b, None),
            ([_, a, b, c], Some(combine)) => (a, b, Some((combine, self.read(c, Ty::Pred)?))),
            _ => return Err(self.wrong_count(3 + usize::from(combine.is_some()))),
        };
        let sources = [self.read(a, ty)?, self.read(b, ty)?];
        Ok(Comparison { relation, flushes, ty, sources, combination })
    }

    /// Writes the first result of a comparison, or its second: the high half, or the negation.
    fn compare(&mut self, comparison: &Comparison, is_second: bool, dst: Reg) {
        let &Comparison { relation, flushes, ty, sources, combination } = comparison;
        let test = Operation::SetP { relation, ftz: flushes, high: is_second && ty.is_pair(), ty };
        let negates = is_second && !ty.is_pair();
        if !negates && combination.is_none() {
            return self.compute(test, &[dst], &sources);
        }
        let mut outcome = self.derive(test, &sources);
        if negates {
            outcome = self.negate(outcome);
        }
        match combination {
            Some((combine, other)) => self.compute(combine, &[dst], &[outcome, other]),
            None => self.copy(&[dst], &outcome),
        }
    }

    pub(super) fn set_predicate(&mut self) -> Result<()> {
        let comparison = self.comparison()?;
        let result = &self.operands[0];
        let dst = self.write_pair(result, Ty::Pred)?;
        if matches!(result, Operand::Pair(..)) {
            let both = self.temporaries(2);
            self.compare(&comparison, false, both[0]);
            self.compare(&comparison, true, both[1]);
            self.copy(&dst, &both);
        } else {
            self.compare(&comparison, false, dst[0]);
        }
        Ok(())
    }

    pub(super) fn set_value(&mut self) -> Result<()> {
        let result = self.ty(|ty| is_comparable(ty) && ty.bits() <= 32)?;
        let comparison = self.comparison()?;
        let is_pair = comparison.ty.is_pair();
        let ones = if is_pair { Ty::B16 } else { result }.mask();
        let truth = Format::of(result).map_or(ones, |it| it.encode(1.0, Round::NearestEven)) as u32;
        let mut outcomes = [self.constant(0); 2];
        for (half, outcome) in outcomes.iter_mut().enumerate().take(1 + usize::from(is_pair)) {
            outcome[0] = self.temporary();
            self.compare(&comparison, half == 1, outcome[0]);
        }
        let dst = self.write(&self.operands[0], result)?;
        self.compute(Operation::Truths { truth }, &dst, &outcomes);
        Ok(())
    }

    /// `selp`, or `slct`, which tests the sign of a number.
    pub(super) fn select(&mut self, by_sign: bool) -> Result<()> {
        let ty = self.ty(is_comparable)?;
        let condition = if by_sign { self.ty(|ty| matches!(ty, Ty::S32 | Ty::F32))? } else { Ty::Pred };
        let (dst, mut src) = self.signature(ty, &[ty, ty, condition])?;
        if by_sign {
            let test = Operation::IsPositive { ftz: self.modifiers.take("ftz"), ty: condition };
            src[2] = self.derive(test, &src[2..]);
        }
        self.compute(Operation::SelP(ty), &dst, &src);
        Ok(())
    }
}
