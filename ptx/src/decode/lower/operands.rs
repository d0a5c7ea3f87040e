//! Operands as rows, and values of any width packed into words and out of them.

use super::names::{Named, Register};
use super::{Lowering, Result, Rows, Value};
use crate::ir::Operation;
use crate::lanes::Reg;
use crate::syntax::{Operand, Span, Ty};

/// A register to write, or a sink.
#[derive(Clone)]
pub(super) struct Target {
    pub rows: Rows,
    pub bits: u32,
}

impl<'a> Lowering<'a, '_> {
    /// A source of up to 64 bits. A register may be wider than `ty`.
    pub(super) fn read(&mut self, operand: &Operand, ty: Ty) -> Result<Value> {
        let value = match *operand {
            Operand::Number(number) => self.constant(number.bits(ty)),
            Operand::Not(name) if ty == Ty::Pred => {
                let value = self.read(&Operand::Name(name, 0), ty)?;
                self.negate(value)
            }
            Operand::Name(name, offset) => match self.find(name) {
                Some(Named::Register(register)) if offset == 0 => {
                    let rows = self.source_rows(name, register, ty)?;
                    [rows[0], rows[rows.len().min(2) - 1]]
                }
                None if name.of(self.text) == "%is_explicit_cluster" => self.special_register(name)?,
                _ if ty == Ty::Pred => return Err(self.misused(name, "a predicate")),
                Some(named) => self.address_of(name, named, offset)?.0,
                None => self.special_register(name)?,
            },
            Operand::Vector(ref only) if only.len() == 1 => self.read(&only[0], ty)?,
            _ => return Err(self.invalid("needs a register or a number as a source")),
        };
        Ok(if ty.bits() > 32 { value } else { self.narrow(value[0]) })
    }

    pub(super) fn negate(&mut self, predicate: Value) -> Value {
        let truth = self.constant(u32::MAX.into());
        self.derive(Operation::Xor(Ty::Pred), &[predicate, truth])
    }

    fn source_rows(&mut self, name: Span, register: Register, ty: Ty) -> Result<Rows> {
        self.check_register(name, register, ty)?;
        let mut rows = self.register_rows(register);
        rows.truncate(ty.bits().div_ceil(32) as usize);
        Ok(rows)
    }

    fn check_register(&self, name: Span, register: Register, ty: Ty) -> Result<()> {
        let same_kind = (register.ty == Ty::Pred) == (ty == Ty::Pred);
        if same_kind && register.vector == 1 && register.ty.bits() >= ty.bits() {
            return Ok(());
        }
        Err(self.wrong_register(name, ty))
    }

    fn wrong_register(&self, name: Span, ty: Ty) -> crate::KernelError {
        let wanted = format!("a {}-bit register", ty.bits());
        self.misused(name, if ty == Ty::Pred { "a predicate" } else { &wanted })
    }

    /// A destination of exactly the width of `ty`.
    pub(super) fn write(&mut self, operand: &Operand, ty: Ty) -> Result<Rows> {
        let target = self.target(operand, ty)?;
        match *operand {
            _ if target.bits == ty.bits() => Ok(target.rows),
            Operand::Name(name, _) => Err(self.wrong_register(name, ty)),
            _ => Err(self.invalid("has a destination of the wrong width")),
        }
    }

    /// A destination at least as wide as `ty`.
    pub(super) fn target(&mut self, operand: &Operand, ty: Ty) -> Result<Target> {
        match *operand {
            Operand::Name(name, 0) => match self.find(name) {
                Some(Named::Register(register)) => self.register_target(name, register, ty),
                _ if name.of(self.text) == "_" => {
                    Ok(Target { rows: self.temporaries(ty.bits().div_ceil(32)), bits: ty.bits() })
                }
                _ => Err(self.misused(name, "a register")),
            },
            Operand::Vector(ref only) if only.len() == 1 => self.target(&only[0], ty),
            _ => Err(self.invalid("needs a register as its destination")),
        }
    }

    fn register_target(&mut self, name: Span, register: Register, ty: Ty) -> Result<Target> {
        self.check_register(name, register, ty)?;
        if register.ty.bits() > 64 && ty != Ty::B128 {
            return Err(self.wrong_register(name, ty));
        }
        Ok(Target { rows: self.register_rows(register), bits: register.ty.bits() })
    }

    /// The destinations `d` or `d|p`; the second is a sink if it is absent.
    pub(super) fn write_pair(&mut self, operand: &Operand, ty: Ty) -> Result<Rows> {
        let (mut rows, predicate) = match operand {
            Operand::Pair(first, second) => {
                (self.write(first, ty)?, self.write(&Operand::Name(*second, 0), Ty::Pred)?[0])
            }
            _ => (self.write(operand, ty)?, self.temporary()),
        };
        rows.push(predicate);
        Ok(rows)
    }

    /// The components of an operand that names a whole vector register of `count`.
    fn components(
        &self,
        operand: &Operand,
        count: u32,
    ) -> Option<(Span, impl Iterator<Item = Register> + use<>)> {
        let &Operand::Name(name, 0) = operand else { return None };
        let Some(Named::Register(register)) = self.find(name) else { return None };
        (register.vector == count).then(|| (name, (0..count).map(move |i| register.component(i))))
    }

    pub(super) fn elements<'o>(&self, operand: &'o Operand, count: u32) -> Result<&'o [Operand]> {
        match operand {
            Operand::Vector(elements) if elements.len() == count as usize => Ok(elements),
            _ if count == 1 => Ok(std::slice::from_ref(operand)),
            _ => Err(self.invalid(&format!("needs a vector of {count}"))),
        }
    }

    pub(super) fn targets(&mut self, operand: &Operand, ty: Ty, count: u32) -> Result<Vec<Target>> {
        if let Some((name, components)) = self.components(operand, count) {
            return components.map(|register| self.register_target(name, register, ty)).collect();
        }
        self.elements(operand, count)?.iter().map(|element| self.target(element, ty)).collect()
    }

    /// The rows of `count` destinations of exactly the width of `ty`, which is whole words.
    pub(super) fn write_words(&mut self, operand: &Operand, ty: Ty, count: u32) -> Result<Rows> {
        let targets = self.targets(operand, ty, count)?;
        if targets.iter().any(|target| target.bits != ty.bits()) {
            return Err(self.invalid("has a destination of the wrong width"));
        }
        Ok(targets.into_iter().flat_map(|target| target.rows).collect())
    }

    /// `count` sources, packed into words. Unused high bits of the last word may hold anything.
    pub(super) fn read_words(&mut self, operand: &Operand, ty: Ty, count: u32) -> Result<Rows> {
        let mut rows = Rows::new();
        if let Some((name, components)) = self.components(operand, count) {
            for register in components {
                rows.extend(self.source_rows(name, register, ty)?);
            }
        } else {
            for element in self.elements(operand, count)? {
                if ty != Ty::B128 {
                    rows.extend_from_slice(&self.read(element, ty)?[..ty.bits().div_ceil(32) as usize]);
                } else if let Some((name, mut whole)) = self.components(element, 1)
                    && let Some(register) = whole.next()
                {
                    rows.extend(self.source_rows(name, register, ty)?);
                } else {
                    return Err(self.invalid("needs a 128-bit register"));
                }
            }
        }
        Ok(self.pack(&rows, ty.bits()))
    }

    /// Packs values of `bits` each, one to a row, into whole words.
    pub(super) fn pack(&mut self, rows: &[Reg], bits: u32) -> Rows {
        let words = rows.chunks((32 / bits).max(1) as usize).map(|parts| {
            (1..).zip(&parts[1..]).fold(parts[0], |word, (index, &part)| {
                let wider = self.temporary();
                self.insert(wider, word, part, index * bits, bits);
                wider
            })
        });
        words.collect()
    }

    /// `dst` = `word` with `bits` of `part` put at `shift`.
    pub(super) fn insert(&mut self, dst: Reg, word: Reg, part: Reg, shift: u32, bits: u32) {
        let src = [self.narrow(word), self.narrow(part)];
        self.compute(Operation::Insert { shift, bits }, &[dst], &src);
    }

    /// Hands out consecutive values of `ty`, from `shift` bits into `words`.
    pub(super) fn unpack(&mut self, targets: &[Target], ty: Ty, words: &[Reg], mut shift: u32) {
        for target in targets {
            let rest = &words[shift as usize / 32..];
            if ty.bits() > 32 {
                self.copy(&target.rows, rest);
            } else {
                self.extract(&target.rows, target.bits, rest[0], shift % 32, ty);
            }
            shift += ty.bits();
        }
    }

    /// Extends the value of `ty` that lies at `shift` in `word` to a register of `width` bits.
    pub(super) fn extract(&mut self, dst: &[Reg], width: u32, word: Reg, shift: u32, ty: Ty) {
        let (value, is_signed) = (self.narrow(word), ty.is_signed());
        let bits = ty.bits().min(32 - shift);
        if ty == Ty::Pred || bits == 32 && (width == 32 || !is_signed) {
            return self.copy(dst, &value);
        }
        self.compute(Operation::Extract { shift, bits, signed: is_signed, width }, dst, &[value]);
    }
}
