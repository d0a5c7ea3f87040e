//! Floating-point arithmetic.

use super::{Lowering, Result, Value};
use crate::ir::{Approximation, Class, Extreme, Operation, Precision};
use crate::lanes::Reg;
use crate::numeric::float::{Clamps, Format, Round};
use crate::syntax::Ty;

pub(super) fn is_computable(ty: Ty) -> bool {
    matches!(ty.element(), Ty::F16 | Ty::Bf16 | Ty::F32 | Ty::F64)
}

fn is_full_width(ty: Ty) -> bool {
    matches!(ty, Ty::F32 | Ty::F64)
}

impl Lowering<'_, '_> {
    pub(super) fn clamps_of_result(&mut self) -> Clamps {
        let [ftz, sat, relu] = ["ftz", "sat", "relu"].map(|name| self.modifiers.take(name));
        Clamps { ftz, sat, relu }
    }

    fn flush_only(&mut self) -> Clamps {
        Clamps { ftz: self.modifiers.take("ftz"), ..Clamps::default() }
    }

    pub(super) fn float_arithmetic(&mut self, opcode: &str) -> Result<()> {
        let round = self.modifiers.rounding().unwrap_or(Round::NearestEven);
        let (clamps, count) = (self.clamps_of_result(), 2 + usize::from(matches!(opcode, "fma" | "mad")));
        if self.modifiers.take("f32x2") {
            let (dst, src) = self.signature(Ty::B64, &[Ty::B64; 3][..count])?;
            for (half, &row) in dst.iter().enumerate() {
                let src = src.iter().map(|it| self.narrow(it[half])).collect();
                self.sum_or_product(opcode, (round, clamps, Ty::F32), &[row], src);
            }
            return Ok(());
        }
        let ty = self.ty(is_computable)?;
        // With mixed precision, all sources but the last are narrow.
        let is_mixed = ty == Ty::F32 && opcode != "mul";
        let narrow =
            is_mixed.then(|| self.modifiers.choose(&[("f16", Ty::F16), ("bf16", Ty::Bf16)])).flatten();
        let (dst, mut src) =
            self.signature(ty, &[narrow.unwrap_or(ty), narrow.unwrap_or(ty), ty][3 - count..])?;
        if let Some(narrow) = narrow {
            src[..count - 1].iter_mut().for_each(|value| *value = self.widen(*value, narrow));
        }
        self.sum_or_product(opcode, (round, clamps, ty), &dst, src);
        Ok(())
    }

    /// Sums and products are fused multiply-adds with a constant, unless the host has them as is.
    fn sum_or_product(
        &mut self,
        opcode: &str,
        (round, clamps, ty): (Round, Clamps, Ty),
        dst: &[Reg],
        mut src: Vec<Value>,
    ) {
        let is_native = (round, clamps, ty) == (Round::NearestEven, Clamps::default(), Ty::F32);
        let operation = match opcode {
            "add" if is_native => Operation::FAdd,
            "sub" if is_native => Operation::FSub,
            "mul" if is_native => Operation::FMul,
            _ => {
                let mut constant = |value: f64| {
                    let bits = Format::of(ty).map_or(0, |format| format.encode(value, round));
                    self.constant(if ty.is_pair() { bits << 16 | bits } else { bits })
                };
                match opcode {
                    "add" => src.insert(1, constant(1.0)),
                    "sub" => src = vec![src[1], constant(-1.0), src[0]],
                    // The zero that leaves the sign of a zero product alone.
                    "mul" => src.push(constant(if round == Round::Down { 0.0 } else { -0.0 })),
                    _ => {}
                }
                Operation::Fma(round, clamps, ty)
            }
        };
        self.compute(operation, dst, &src);
    }

    /// `div`, `rcp` and `sqrt`.
    pub(super) fn float_quotient(&mut self, opcode: &str) -> Result<()> {
        let precision = match self.modifiers.rounding() {
            Some(round) => Precision::Exact(round),
            None => {
                self.one_of(&[("approx", Precision::Approx), ("full", Precision::Exact(Round::NearestEven))])?
            }
        };
        let (clamps, ty) = (self.flush_only(), self.ty(is_full_width)?);
        match opcode {
            "div" => self.operation(Operation::FDiv(precision, clamps, ty), ty, &[ty, ty]),
            "rcp" => self.operation(Operation::Rcp(precision, clamps, ty), ty, &[ty]),
            _ => self.operation(Operation::Sqrt(precision, clamps, ty), ty, &[ty]),
        }
    }

    pub(super) fn approximation(&mut self, function: Approximation) -> Result<()> {
        self.one_of(&[("approx", ())])?;
        let (clamps, ty) = (self.flush_only(), self.ty(is_computable)?);
        self.operation(Operation::Approx(function, clamps, ty), ty, &[ty])
    }

    pub(super) fn float_extreme(&mut self, which: Extreme) -> Result<()> {
        let (nan, xorsign) = (self.modifiers.take("NaN"), self.modifiers.take("xorsign"));
        if xorsign {
            self.one_of(&[("abs", ())])?;
        }
        let (clamps, ty) = (self.flush_only(), self.ty(is_computable)?);
        let extreme = Operation::FExtreme { which, nan, xorsign, clamps, ty };
        if self.operands.len() < 4 || ty != Ty::F32 || xorsign {
            return self.operation(extreme, ty, &[ty, ty]);
        }
        let (dst, mut src) = self.signature(ty, &[ty; 3])?;
        if self.modifiers.take("abs") {
            src.iter_mut().for_each(|value| *value = self.derive(Operation::FAbs(clamps, ty), &[*value]));
        }
        let first = self.derive(extreme, &src[..2]);
        self.compute(extreme, &dst, &[first, src[2]]);
        Ok(())
    }

    pub(super) fn float_sign(&mut self, is_abs: bool) -> Result<()> {
        let (clamps, ty) = (self.flush_only(), self.ty(is_computable)?);
        self.operation(
            if is_abs { Operation::FAbs(clamps, ty) } else { Operation::FNeg(clamps, ty) },
            ty,
            &[ty],
        )
    }

    pub(super) fn copysign(&mut self) -> Result<()> {
        let ty = self.ty(is_full_width)?;
        self.operation(Operation::CopySign(ty), ty, &[ty, ty])
    }

    pub(super) fn classify(&mut self) -> Result<()> {
        let class = self.one_of(&[
            ("finite", Class::Finite),
            ("infinite", Class::Infinite),
            ("number", Class::Number),
            ("notanumber", Class::NotANumber),
            ("normal", Class::Normal),
            ("subnormal", Class::Subnormal),
        ])?;
        let ty = self.ty(is_full_width)?;
        self.operation(Operation::TestP(class, ty), Ty::Pred, &[ty])
    }
}
