//! Atomics, fences, and the barriers that live in memory.

use super::{Lowering, Result, Rows};
use crate::ir::{Access, Extreme, Op, Operation, Order, Reduction, Scope, Update};
use crate::lanes::Reg;
use crate::numeric::float::Format;
use crate::syntax::{Number, Operand, Ty};

/// The operations that `atom`, `red` and `redux` have in common.
pub(super) const REDUCTIONS: [(&str, Reduction); 8] = [
    ("add", Reduction::Add),
    ("min", Reduction::Min),
    ("max", Reduction::Max),
    ("and", Reduction::And),
    ("or", Reduction::Or),
    ("xor", Reduction::Xor),
    ("inc", Reduction::Inc),
    ("dec", Reduction::Dec),
];

impl Lowering<'_, '_> {
    pub(super) fn atomic(&mut self, has_result: bool) -> Result<()> {
        let mut access = self.access(Order::Relaxed);
        let count = self.modifiers.vector();
        let ty = self.ty(|ty| ty.bits() >= 16 && ty.bytes() * count <= 16)?;
        self.modifiers.take("noftz");
        let update = match self.modifiers.choose(&[("exch", Update::Exch), ("cas", Update::Cas)]) {
            Some(update) => update,
            None if Format::of(ty).is_some() => {
                let extreme =
                    self.one_of(&[("add", None), ("min", Some(Extreme::Min)), ("max", Some(Extreme::Max))])?;
                Update::Float { extreme, ty, count }
            }
            None if ty.is_integer() && count == 1 => Update::Integer(self.one_of(&REDUCTIONS)?, ty),
            None => return Err(self.unsupported()),
        };
        let wanted = 2 + usize::from(has_result) + usize::from(update == Update::Cas);
        if self.operands.len() != wanted {
            return Err(self.wrong_count(wanted));
        }
        let (result, sources) = self.operands.split_at(has_result.into());
        access.width = ty.bytes() * count;
        let mut src = self.address(&sources[0], &mut access)?.to_vec();
        for source in &sources[1..] {
            src.extend(self.read_words(source, ty, count)?);
        }
        let old = self.temporaries(if has_result { access.width.div_ceil(4) } else { 0 });
        match result {
            [result] if count > 1 && ty.bits() < 32 => {
                self.emit(Op::Atomic(access, update), &old, &src);
                let targets = self.targets(result, ty, count)?;
                self.unpack(&targets, ty, &old, 0);
            }
            [result] => {
                let rows = self.write_words(result, ty, count)?;
                self.emit(Op::Atomic(access, update), &rows, &src);
            }
            _ => self.emit(Op::Atomic(access, update), &[], &src),
        }
        Ok(())
    }

    pub(super) fn fence(&mut self, default: Order) -> Result<()> {
        self.exactly::<0>()?;
        let op = if self.modifiers.take("proxy") {
            // There is only one view of memory here.
            self.modifiers.clear();
            Op::Nop
        } else {
            let order = self.modifiers.choose(&[
                ("sc", Order::Sequential),
                ("acq_rel", Order::AcquireRelease),
                ("release", Order::Release),
                ("acquire", Order::Acquire),
            ]);
            let scope = self.modifiers.scope().ok_or_else(|| self.unsupported())?;
            Op::Fence(scope, order.unwrap_or(default))
        };
        self.emit(op, &[], &[]);
        Ok(())
    }

    /// Takes the modifiers of an access to an `mbarrier`, and gives it with its address.
    fn barrier_object(&mut self, operand: &Operand, order: Order) -> Result<(Access, [Reg; 2])> {
        self.ty(|ty| ty == Ty::B64)?;
        let mut access = Access { width: 8, scope: Scope::Block, ..self.access(order) };
        self.address(operand, &mut access).map(|base| (access, base))
    }

    pub(super) fn memory_barrier(&mut self) -> Result<()> {
        let action = ["init", "inval", "arrive", "arrive_drop", "test_wait", "try_wait", "pending_count"]
            .into_iter()
            .find(|action| self.modifiers.take(action));
        match (action.ok_or_else(|| self.unsupported())?, self.operands) {
            ("init", [object, count]) => {
                let (access, base) = self.barrier_object(object, Order::Plain)?;
                let (count, words) = (self.read(count, Ty::U32)?, self.temporaries(2));
                self.compute(Operation::BarrierInit, &words, &[count]);
                self.emit(Op::Store(access), &[], &[base[0], base[1], words[0], words[1]]);
            }
            ("inval", [object]) => {
                self.barrier_object(object, Order::Plain)?;
                self.emit(Op::Nop, &[], &[]);
            }
            (action @ ("arrive" | "arrive_drop"), [state, object, count @ ..]) if count.len() < 2 => {
                self.modifiers.take("noComplete");
                let state = self.write(state, Ty::B64)?;
                let object = self.barrier_object(object, Order::Release)?;
                self.arrive(object, &state, count.first(), action == "arrive_drop")?;
            }
            ("test_wait" | "try_wait", [done, object, token, ..]) => self.test_phase(done, object, token)?,
            ("pending_count", _) => {
                let ty = self.ty(|ty| ty == Ty::B64)?;
                self.operation(Operation::BarrierPending, Ty::U32, &[ty])?;
            }
            _ => return Err(self.invalid("has the wrong number of operands")),
        }
        Ok(())
    }

    fn arrive(
        &mut self,
        (access, base): (Access, [Reg; 2]),
        state: &[Reg],
        count: Option<&Operand>,
        drops: bool,
    ) -> Result<()> {
        let count = self.read(count.unwrap_or(&Operand::Number(Number::Int(1))), Ty::U32)?;
        self.emit(Op::Atomic(access, Update::Arrive { drop: drops }), state, [base, count].as_flattened());
        Ok(())
    }

    fn test_phase(&mut self, done: &Operand, object: &Operand, token: &Operand) -> Result<()> {
        let by_parity = self.modifiers.take("parity");
        let (access, base) = self.barrier_object(object, Order::Acquire)?;
        let token = self.read(token, if by_parity { Ty::U32 } else { Ty::B64 })?;
        let (now, done) = ([self.temporary(), self.temporary()], self.write(done, Ty::Pred)?);
        self.emit(Op::Load(access), &now, &base);
        self.compute(Operation::BarrierPassed { parity: by_parity }, &done, &[now, token]);
        Ok(())
    }

    /// `cp.async.mbarrier.arrive`, which here arrives at once.
    pub(super) fn arrive_after_copies(&mut self) -> Result<()> {
        self.one_of(&[("arrive", ())])?;
        let count = Operand::Number(Number::Int(self.modifiers.take("noinc").into()));
        let [object] = self.exactly()?;
        let (access, base) = self.barrier_object(object, Order::Release)?;
        self.emit(Op::AsyncHandOver(access), &[], &base);
        self.arrive((access, base), &Rows::new(), Some(&count), false)
    }
}
