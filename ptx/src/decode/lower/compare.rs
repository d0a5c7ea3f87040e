//! Comparisons and selections.

use super::integer::{is_arithmetic, with_integer};
use super::{Lowering, Result, Value};
use crate::lanes::{LaneFn, Reg, map1, map2, map3, scalar, spread};
use crate::numeric::float::{Format, Round};
use crate::numeric::single::Flush;
use crate::program::Flow;
use crate::syntax::{Operand, Ty};

/// The outcomes for which a comparison holds, each all ones or all zeros.
#[derive(Clone, Copy)]
struct Relation {
    less: u32,
    equal: u32,
    greater: u32,
    unordered: u32,
}

impl Relation {
    fn parse(name: &str) -> Option<Self> {
        let outcomes = match name.strip_suffix('u').unwrap_or(name) {
            "eq" => "=",
            "ne" => "<>",
            "lt" | "lo" => "<",
            "le" | "ls" => "<=",
            "gt" | "hi" => ">",
            "ge" | "hs" => ">=",
            "num" => "<=>",
            "nan" => "",
            _ => return None,
        };
        let [less, equal, greater] = ['<', '=', '>'].map(|it| spread(outcomes.contains(it)));
        Some(Self { less, equal, greater, unordered: spread(name.ends_with('u') || name == "nan") })
    }

    #[inline(always)]
    fn of_integers<T: Ord>(self, a: T, b: T) -> u32 {
        let unequal = if a < b { self.less } else { self.greater };
        if a == b { self.equal } else { unequal }
    }

    #[inline(always)]
    fn of_floats<T: PartialOrd>(self, a: T, b: T) -> u32 {
        let not_less = if a > b { self.greater } else { self.unordered };
        let unequal = if a < b { self.less } else { not_less };
        if a == b { self.equal } else { unequal }
    }

    /// Compares values of `ty`, or the halves of pairs that lie at `shift`.
    fn test(self, ty: Ty, flushes: bool, shift: u32) -> LaneFn {
        let flush = Flush::new(flushes);
        match Format::of(ty) {
            None => with_integer!(ty, T => map2(move |a: T, b: T| self.of_integers(a, b))),
            Some(Format::F32) => map2(move |a, b| self.of_floats(flush.input(a), flush.input(b))),
            Some(Format::F64) => map2(move |a: f64, b: f64| self.of_floats(a, b)),
            Some(format) => scalar(move |[a, b, ..]| {
                let value =
                    |x: u64| format.decode(if flushes { format.flush(x >> shift) } else { x >> shift });
                self.of_floats(value(a), value(b))
            }),
        }
    }
}

/// A comparison's modifiers and sources.
struct Comparison {
    relation: Relation,
    flushes: bool,
    ty: Ty,
    sources: [Value; 2],
    /// A truth table, indexed by twice the outcome plus the predicate, and that predicate.
    combination: Option<(u32, Value)>,
}

fn is_comparable(ty: Ty) -> bool {
    is_arithmetic(ty) || super::float::is_computable(ty)
}

fn selection(ty: Ty) -> LaneFn {
    match ty.bits() {
        64 => map3(|a: (u32, u32), b: (u32, u32), p: u32| (a.0 & p | b.0 & !p, a.1 & p | b.1 & !p)),
        _ => map3(|a: u32, b: u32, p: u32| a & p | b & !p),
    }
}

impl Lowering<'_, '_> {
    fn comparison(&mut self) -> Result<Comparison> {
        let relation = self.modifiers.take_with(Relation::parse).ok_or_else(|| self.unsupported())?;
        let table = self.modifiers.choose(&[("and", 0b1000), ("or", 0b1110), ("xor", 0b0110)]);
        let (flushes, ty) = (self.modifiers.take("ftz"), self.ty(is_comparable)?);
        let (a, b, combination) = match (self.operands, table) {
            ([_, a, b], None) => (a, b, None),
            ([_, a, b, c], Some(table)) => (a, b, Some((table, self.read(c, Ty::Pred)?))),
            _ => return Err(self.wrong_count(3 + usize::from(table.is_some()))),
        };
        let sources = [self.read(a, ty)?, self.read(b, ty)?];
        Ok(Comparison { relation, flushes, ty, sources, combination })
    }

    /// Writes the first result of a comparison, or its second: the high half, or the negation.
    fn compare(&mut self, comparison: &Comparison, is_second: bool, dst: Reg) {
        let &Comparison { relation, flushes, ty, sources, combination } = comparison;
        let test = relation.test(ty, flushes, if is_second && ty.is_pair() { 16 } else { 0 });
        let negates = is_second && !ty.is_pair();
        if !negates && combination.is_none() {
            return self.compute(test, Flow::Mixes, &[dst], &sources);
        }
        let outcome = self.derive(test, Flow::Mixes, &sources);
        let (table, other) = combination.unwrap_or((0b1100, outcome));
        let combine = move |outcome: bool, other: bool| {
            table >> (2 * u32::from(outcome != negates) + u32::from(other)) & 1 != 0
        };
        self.compute(map2(combine), Flow::Mixes, &[dst], &[outcome, other]);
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
        self.compute(
            map2(move |low: u32, high: u32| low & truth | (high & truth) << 16),
            Flow::Mixes,
            &dst,
            &outcomes,
        );
        Ok(())
    }

    /// `selp`, or `slct`, which tests the sign of a number.
    pub(super) fn select(&mut self, by_sign: bool) -> Result<()> {
        let ty = self.ty(is_comparable)?;
        let condition = if by_sign { self.ty(|ty| matches!(ty, Ty::S32 | Ty::F32))? } else { Ty::Pred };
        let (dst, mut src) = self.signature(ty, &[ty, ty, condition])?;
        if by_sign {
            let flush = Flush::new(self.modifiers.take("ftz"));
            let test =
                move |x: f32| if condition == Ty::F32 { flush.input(x) >= 0.0 } else { x.is_sign_positive() };
            src[2] = self.derive(map1(test), Flow::Mixes, &src[2..]);
        }
        self.compute(selection(ty), Flow::Moves(2), &dst, &src);
        Ok(())
    }
}
