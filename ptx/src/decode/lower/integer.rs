//! Integer arithmetic.

use super::{Lowering, Result};
use crate::ir::{Extreme, Half, Operation};
use crate::syntax::Ty;

const HALVES: [(&str, Half); 3] = [("lo", Half::Lo), ("hi", Half::Hi), ("wide", Half::Wide)];

pub(super) fn is_arithmetic(ty: Ty) -> bool {
    ty.is_integer() && ty.bits() >= 16
}

fn is_packed_integer(ty: Ty) -> bool {
    is_arithmetic(ty.element())
}

fn is_word(ty: Ty) -> bool {
    matches!(ty, Ty::U32 | Ty::S32)
}

impl Lowering<'_, '_> {
    pub(super) fn sum(&mut self, subtracts: bool) -> Result<()> {
        let (saturates, ty) = (self.modifiers.take("sat"), self.ty(is_packed_integer)?);
        let operation = match (subtracts, saturates) {
            (false, false) => Operation::Add(ty),
            (true, false) => Operation::Sub(ty),
            (false, true) => Operation::AddSat(ty),
            (true, true) => Operation::SubSat(ty),
        };
        self.operation(operation, ty, &[ty, ty])
    }

    pub(super) fn product(&mut self, adds: bool) -> Result<()> {
        let (half, saturates) = (self.one_of(&HALVES)?, self.modifiers.take("sat"));
        let ty = self.ty(|ty| is_arithmetic(ty) && (half != Half::Wide || ty.bits() < 64))?;
        let result = match (half, ty.bits()) {
            (Half::Wide, 16) => Ty::B32,
            (Half::Wide, _) => Ty::B64,
            _ => ty,
        };
        let operation = match (saturates, adds) {
            (true, _) => Operation::MadSat(half, ty),
            (false, true) => Operation::Mad(half, ty),
            (false, false) => Operation::Mul(half, ty),
        };
        let (dst, mut src) = self.signature(result, &[ty, ty, result][..2 + usize::from(adds)])?;
        src.resize(3, self.constant(0));
        self.compute(operation, &dst, &src);
        Ok(())
    }

    pub(super) fn product24(&mut self, adds: bool) -> Result<()> {
        let (half, sat, ty) = (self.one_of(&HALVES[..2])?, self.modifiers.take("sat"), self.ty(is_word)?);
        self.operation(Operation::Mad24 { half, sat, ty }, ty, &[ty; 3][..2 + usize::from(adds)])
    }

    /// `add`, `sub` or `mad` that reads the carry flag, writes it, or both.
    pub(super) fn with_carry(&mut self, opcode: &str, reads_carry: bool) -> Result<()> {
        let (writes_carry, multiplies, subtracts) =
            (self.modifiers.take("cc"), opcode == "mad", opcode == "sub");
        let half = if multiplies { self.one_of(&HALVES[..2])? } else { Half::Lo };
        let ty = self.ty(|ty| ty.is_integer() && ty.bits() >= 32)?;
        let (mut dst, mut src) = self.signature(ty, &[ty; 3][..2 + usize::from(multiplies)])?;
        if !multiplies {
            src.insert(1, self.constant(1));
        }
        // For a subtraction, a set flag means no borrow.
        src.push(if reads_carry { self.narrow(self.carry) } else { self.constant(subtracts.into()) });
        dst.extend(writes_carry.then_some(self.carry));
        self.compute(
            if subtracts { Operation::SubCarry(ty) } else { Operation::MadCarry(half, ty) },
            &dst,
            &src,
        );
        Ok(())
    }

    pub(super) fn quotient(&mut self, wants_remainder: bool) -> Result<()> {
        let ty = self.ty(is_arithmetic)?;
        self.operation(if wants_remainder { Operation::Rem(ty) } else { Operation::Div(ty) }, ty, &[ty, ty])
    }

    pub(super) fn extreme(&mut self, which: Extreme) -> Result<()> {
        let (relu, ty) = (self.modifiers.take("relu"), self.ty(is_packed_integer)?);
        self.operation(Operation::Extreme { which, relu, ty }, ty, &[ty, ty])
    }

    pub(super) fn sign(&mut self, is_abs: bool) -> Result<()> {
        let ty = self.ty(|ty| is_arithmetic(ty) && ty.is_signed())?;
        self.operation(if is_abs { Operation::Abs(ty) } else { Operation::Neg(ty) }, ty, &[ty])
    }

    pub(super) fn absolute_difference(&mut self) -> Result<()> {
        let ty = self.ty(is_arithmetic)?;
        self.operation(Operation::Sad(ty), ty, &[ty; 3])
    }

    pub(super) fn dot_product(&mut self, of_halves: bool) -> Result<()> {
        let half = of_halves.then(|| self.one_of(&HALVES[..2])).transpose()?;
        let (a, b) = (self.ty(is_word)?, self.ty(is_word)?);
        let operation = half.map_or(Operation::Dp4a(a, b), |half| Operation::Dp2a(half, a, b));
        self.operation(operation, Ty::B32, &[Ty::B32; 3])
    }
}
