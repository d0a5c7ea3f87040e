//! Logic, shifts and bit fields.

use super::integer::is_arithmetic;
use super::{Lowering, Result};
use crate::ir::Operation;
use crate::syntax::Ty;

fn is_word(ty: Ty) -> bool {
    ty.is_integer() && ty.bits() >= 32
}

impl Lowering<'_, '_> {
    pub(super) fn logic(&mut self, opcode: &str) -> Result<()> {
        let ty = self.ty(|ty| is_arithmetic(ty) || ty == Ty::Pred && opcode != "cnot")?;
        let operation = match opcode {
            "cnot" => return self.operation(Operation::CNot, ty, &[ty]),
            "and" => Operation::And(ty),
            "or" => Operation::Or(ty),
            _ => Operation::Xor(ty),
        };
        let (dst, mut src) = self.signature(ty, &[ty; 2][usize::from(opcode == "not")..])?;
        src.resize(2, self.constant(if ty == Ty::Pred { Ty::B32 } else { ty }.mask()));
        self.compute(operation, &dst, &src);
        Ok(())
    }

    pub(super) fn lookup_logic(&mut self) -> Result<()> {
        let ty = self.ty(|ty| ty == Ty::B32)?;
        let [.., table] = self.exactly::<5>()?;
        let table = self.immediate(table)? as u8;
        self.operands = &self.operands[..4];
        self.operation(Operation::Lop3 { table }, ty, &[ty; 3])
    }

    pub(super) fn shift(&mut self, is_left: bool) -> Result<()> {
        let ty = self.ty(is_arithmetic)?;
        self.operation(if is_left { Operation::Shl(ty) } else { Operation::Shr(ty) }, ty, &[ty, Ty::U32])
    }

    fn clamps(&mut self) -> Result<bool> {
        self.one_of(&[("clamp", true), ("wrap", false)])
    }

    pub(super) fn funnel_shift(&mut self) -> Result<()> {
        let (left, clamp) = (self.one_of(&[("l", true), ("r", false)])?, self.clamps()?);
        let ty = self.ty(|ty| ty == Ty::B32)?;
        self.operation(Operation::Shf { left, clamp }, ty, &[ty; 3])
    }

    pub(super) fn scan_bits(&mut self, opcode: &str) -> Result<()> {
        let ty = self.ty(is_word)?;
        let operation = match opcode {
            "brev" => return self.operation(Operation::Brev(ty), ty, &[ty]),
            "popc" => Operation::Popc,
            "clz" => Operation::Clz(ty),
            _ => Operation::Bfind { shiftamt: self.modifiers.take("shiftamt"), ty },
        };
        self.operation(operation, Ty::U32, &[ty])
    }

    pub(super) fn bit_field(&mut self, inserts: bool) -> Result<()> {
        let ty = self.ty(is_word)?;
        let operation = if inserts { Operation::Bfi } else { Operation::Bfe(ty) };
        self.operation(operation, ty, &[ty, ty, Ty::U32, Ty::U32][usize::from(!inserts)..])
    }

    /// `bmsk` or `szext`.
    pub(super) fn low_bits(&mut self, is_mask: bool) -> Result<()> {
        let (clamp, ty) = (self.clamps()?, self.ty(|ty| is_word(ty) && ty.bits() == 32)?);
        let operation = if is_mask { Operation::Bmsk { clamp } } else { Operation::Szext { clamp, ty } };
        self.operation(operation, ty, &[ty, Ty::U32])
    }

    pub(super) fn find_nth(&mut self) -> Result<()> {
        let ty = self.ty(|ty| ty == Ty::B32)?;
        self.operation(Operation::Fns, ty, &[ty; 3])
    }

    pub(super) fn permute_bytes(&mut self) -> Result<()> {
        let ty = self.ty(|ty| ty == Ty::B32)?;
        let selectors = self.modifiers.choose(&[
            ("f4e", [0x3210, 0x4321, 0x5432, 0x6543]),
            ("b4e", [0x5670, 0x6701, 0x7012, 0x0123]),
            ("rc8", [0x0000, 0x1111, 0x2222, 0x3333]),
            ("ecl", [0x3210, 0x3211, 0x3222, 0x3333]),
            ("ecr", [0x0000, 0x1110, 0x2210, 0x3210]),
            ("rc16", [0x1010, 0x3232, 0x1010, 0x3232]),
        ]);
        let (dst, mut src) = self.signature(ty, &[ty; 3])?;
        if let Some(selectors) = selectors {
            src[2] = self.derive(Operation::Selector(selectors), &src[2..]);
        }
        self.compute(Operation::Prmt, &dst, &src);
        Ok(())
    }
}
