//! `alloca`. Each function that has it gets a local variable, which fills from its end.

use super::{Lowering, Result, Value};
use crate::decode::SlotOwner;
use crate::ir::Operation;
use crate::syntax::{Space, Ty};
use crate::{address, limits};

impl Lowering<'_, '_> {
    /// Starts a function with an empty stack, if it uses one.
    pub(super) fn open_stack(&mut self) -> Result<()> {
        let uses_stack = |name: &str| name.starts_with("alloca") || name.starts_with("stack");
        if self.function.body.iter().any(|it| uses_stack(it.name.of(self.text))) {
            let (owner, size) = (SlotOwner::Stack(self.function.name.start), limits::ALLOCA_BYTES);
            let spacing = address::local_stride(size, 1024);
            let index = self.slot(owner, Space::Local, "alloca", Some(size), spacing)?;
            let end = self.local_address(index, spacing, size as u32);
            self.stack = Some(self.derive(Operation::Mov, &[end]));
        }
        Ok(())
    }

    pub(super) fn stack(&mut self, opcode: &str) -> Result<()> {
        let (ty, top) =
            (self.ty(|ty| matches!(ty, Ty::U32 | Ty::U64))?, self.stack.ok_or_else(|| self.unsupported())?);
        match (opcode, self.operands) {
            ("stackrestore", [saved]) => {
                let saved = self.read(saved, ty)?;
                self.copy(&top[..1], &saved);
                return Ok(());
            }
            ("alloca", [_, size]) => self.grow(top, size, 8)?,
            ("alloca", [_, size, alignment]) => self.grow(top, size, self.immediate(alignment)?)?,
            ("stacksave", [_]) => {}
            _ => return Err(self.wrong_count(1 + usize::from(opcode == "alloca"))),
        }
        let dst = self.write(&self.operands[0], ty)?;
        self.copy(&dst, &top);
        Ok(())
    }

    fn grow(&mut self, top: Value, size: &crate::syntax::Operand, alignment: u32) -> Result<()> {
        if !alignment.is_power_of_two() {
            return Err(self.invalid("needs an alignment that is a power of two"));
        }
        let src = [top, self.read(size, Ty::U32)?];
        let src = [
            self.derive(Operation::Sub(Ty::U32), &src),
            self.constant(alignment.max(8).wrapping_neg().into()),
        ];
        self.compute(Operation::And(Ty::B32), &top[..1], &src);
        Ok(())
    }
}
