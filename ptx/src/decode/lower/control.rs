//! Branches, calls, block barriers, and instructions with nothing to compute.

use super::names::Named;
use super::{Lowering, Result, Rows};
use crate::address;
use crate::decode::signature;
use crate::ir::{Barrier, BarrierMode, Collective, Op, Pc, SystemCall};
use crate::syntax::{Operand, Span, Symbol, Ty};

impl<'a> Lowering<'a, '_> {
    /// The rows of the function's own parameters, or of its results, which follow them.
    fn formal_rows(&mut self, declarations: std::ops::Range<usize>) -> Result<Rows> {
        let (mut rows, scope) = (Rows::new(), std::mem::take(&mut self.scope));
        for declaration in &self.function.declarations[declarations] {
            rows.extend(self.passed_rows(&Operand::Name(declaration.name, 0), None)?);
        }
        self.scope = scope;
        Ok(rows)
    }

    /// The rows of an argument or a result. A literal has the type of its `formal`.
    fn passed_rows(&mut self, operand: &Operand, formal: Option<Ty>) -> Result<Rows> {
        let rows = match (operand, formal) {
            (&Operand::Name(name, 0), _) => match self.find(name) {
                Some(Named::Param(declaration, it)) if self.kernel_param(declaration).is_none() => {
                    self.param_rows(declaration, 0..it.size.div_ceil(4))
                }
                Some(Named::Register(register)) if register.vector == 1 => self.register_rows(register),
                _ => return Err(self.misused(name, "a parameter or a register")),
            },
            (Operand::Number(_), Some(ty)) => self.read_words(operand, ty, 1)?,
            _ => return Err(self.invalid("needs parameters or registers as arguments")),
        };
        // Count every passing, so that many calls with large parameters meet the limit.
        self.temporaries(rows.len() as u32);
        self.check_size().map(|()| rows)
    }

    pub(super) fn enter(&mut self) -> Result<()> {
        if !self.function.is_entry {
            let mut rows = self.formal_rows(0..self.function.params.len())?;
            if let Some(caller) = self.caller {
                self.copy(&rows, caller.arguments);
            } else {
                rows.insert(0, self.depth);
                self.emit(Op::Enter, &rows, &[]);
            }
        }
        Ok(())
    }

    pub(super) fn leave(&mut self) -> Result<()> {
        let (params, results) = (self.function.params.len(), self.function.results.len());
        let rows = self.formal_rows(params..params + results)?;
        if let Some(caller) = self.caller {
            self.copy(caller.results, &rows);
            self.emit(Op::Branch(self.function.body.len() as Pc + 1), &[], &[]);
        } else {
            self.emit(if self.function.is_entry { Op::Exit } else { Op::Return }, &[], &rows);
        }
        Ok(())
    }

    pub(super) fn branch(&mut self, is_indexed: bool) -> Result<()> {
        self.modifiers.take("uni");
        match self.operands {
            &[Operand::Name(label, 0)] if !is_indexed => self.emit(Op::Branch(self.label(label)?), &[], &[]),
            [index, Operand::Name(table, 0)] if is_indexed && self.modifiers.take("idx") => {
                let Some(Named::Labels(labels)) = self.find(*table) else {
                    return Err(self.misused(*table, "a list of branch targets"));
                };
                self.linker.instructions += labels.len();
                let targets = labels.iter().map(|&label| self.label(label)).collect::<Result<_>>()?;
                let [index, _] = self.read(index, Ty::U32)?;
                self.emit(Op::Switch(targets), &[], &[index]);
            }
            _ => return Err(self.invalid("needs a label")),
        }
        Ok(())
    }

    pub(super) fn call(&mut self) -> Result<()> {
        self.modifiers.take("uni");
        let list = |operands: &'a [Operand]| match operands {
            [Operand::List(items), rest @ ..] => (&items[..], rest),
            _ => (&[][..], operands),
        };
        let (results, rest) = list(self.operands);
        let Some((target @ &Operand::Name(name, 0), rest)) = rest.split_first() else {
            return Err(self.invalid("needs a function"));
        };
        let callee = match self.find(name) {
            Some(Named::Symbol(Symbol::Function(index))) => Some(index),
            _ => None,
        };
        let formals = callee.map_or(&[][..], |index| &self.linker.ast.functions[index].params);
        let (mut dst, mut src) = (Rows::new(), Rows::new());
        for result in results {
            dst.extend(self.passed_rows(result, None)?);
        }
        for (index, argument) in list(rest).0.iter().enumerate() {
            src.extend(self.passed_rows(argument, formals.get(index).and_then(|it| it.ty))?);
        }
        let address = match callee {
            Some(index) if !self.linker.ast.functions[index].is_defined => {
                return self.call_builtin(name, &dst, &src);
            }
            Some(index) => {
                let function = &self.linker.ast.functions[index];

                if function.is_entry || signature(function) != (src.len(), dst.len()) {
                    return Err(self.misused(name, "a function with these parameters and results"));
                }
                if self.inline(index, &dst, &src)? {
                    return Ok(());
                }
                self.linker.require(index);
                self.constant(address::of_function(index))
            }
            None => {
                self.linker.require_indirect((src.len(), dst.len()));
                self.read(target, Ty::U64)?
            }
        };
        self.emit(Op::Call, &dst, &[&address[..], &src].concat());
        Ok(())
    }

    fn call_builtin(&mut self, name: Span, dst: &[u32], src: &[u32]) -> Result<()> {
        let op = match (name.of(self.text), dst.len(), src.len()) {
            ("vprintf", 0 | 1, 4) => Op::Printf,
            ("__assertfail", 0, 9) => Op::AssertFail,
            ("malloc", 0 | 2, 2) => Op::System(SystemCall::Malloc),
            ("free", 0, 2) => Op::System(SystemCall::Free),
            ("cudaGraphSetConditional", 0, 3) => Op::System(SystemCall::SetConditional),
            _ => return Err(self.linker.unsupported("external function", name)),
        };
        self.emit(op, dst, src);
        Ok(())
    }

    pub(super) fn barrier(&mut self, is_aligned: bool) -> Result<()> {
        if self.modifiers.take("warp") {
            self.one_of(&[("sync", ())])?;
            let [mask] = self.exactly()?;
            return self.collective(Collective::Sync, mask, &[], &[]);
        }
        self.modifiers.take("cta");
        let aligned = self.modifiers.take("aligned") || is_aligned;
        let (mut operands, mut dst, mut vote) = (self.operands, Rows::new(), self.constant(0));
        let mode = if self.modifiers.take("red") {
            let [result, rest @ .., predicate] = operands else { return Err(self.wrong_count(3)) };
            let mode = self.one_of(&[
                ("popc", BarrierMode::Count),
                ("and", BarrierMode::All),
                ("or", BarrierMode::Any),
            ])?;
            let ty = self.ty(|ty| ty == if mode == BarrierMode::Count { Ty::U32 } else { Ty::Pred })?;
            (operands, dst, vote) = (rest, self.write(result, ty)?, self.read(predicate, Ty::Pred)?);
            mode
        } else {
            self.one_of(&[("sync", BarrierMode::Sync), ("arrive", BarrierMode::Arrive)])?
        };
        let (number, count) = match operands {
            [number] if mode != BarrierMode::Arrive => (number, self.constant(0)),
            [number, count] => (number, self.read(count, Ty::U32)?),
            _ => return Err(self.invalid("needs a barrier's number and perhaps a thread count")),
        };
        let number = self.read(number, Ty::U32)?;
        self.emit(Op::Barrier(Barrier { mode, aligned }), &dst, &[number[0], count[0], vote[0]]);
        Ok(())
    }

    pub(super) fn simple(&mut self, opcode: &str) -> Result<()> {
        let op = match opcode {
            "ret" => {
                self.modifiers.take("uni");
                self.exactly::<0>()?;
                return self.leave();
            }
            "nanosleep" => {
                let (ty, [time]) = (self.ty(|ty| ty == Ty::U32)?, self.exactly()?);
                let [time, _] = self.read(time, ty)?;
                self.emit(Op::Sleep, &[], &[time]);
                return Ok(());
            }
            "exit" => Op::Exit,
            "trap" | "brkpt" => Op::Trap,
            "griddepcontrol" => {
                let waits = self.one_of(&[("wait", true), ("launch_dependents", false)])?;
                if waits { Op::GridWait } else { Op::Nop }
            }
            // Hints. A cache policy that is never written reads as zero.
            "prefetch" | "prefetchu" | "applypriority" | "createpolicy" | "pmevent" | "discard" => {
                self.modifiers.clear();
                Op::Nop
            }
            _ => return Err(self.unsupported()),
        };
        self.emit(op, &[], &[]);
        Ok(())
    }
}
