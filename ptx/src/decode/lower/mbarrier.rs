//! The barriers that live in shared memory.

use super::{Lowering, Result, Value};
use crate::ir::{Access, Mbarrier, Op, Operation, Order};
use crate::syntax::{Number, Operand, Ty};

const ONE: Operand = Operand::Number(Number::Int(1));

impl Lowering<'_, '_> {
    /// Takes the modifiers of an access to an `mbarrier`, and gives it with its address and its order.
    ///
    /// The barrier itself keeps what its phases publish, so to the race checker the access is relaxed.
    fn barrier_object(&mut self, operand: &Operand, order: Order) -> Result<(Access, Value, Order)> {
        self.ty(|ty| ty == Ty::B64)?;
        let asked = self.access(order);
        let order = if asked.order == Order::Plain { Order::Plain } else { Order::Relaxed };
        let mut access = Access { width: 8, order, ..asked };
        self.address(operand, &mut access).map(|base| (access, base, asked.order))
    }

    fn with_count(&mut self, op: Op, dst: &[u32], base: Value, count: &Operand) -> Result<()> {
        let count = self.read(count, Ty::U32)?;
        self.emit(op, dst, [base, count].as_flattened());
        Ok(())
    }

    pub(super) fn memory_barrier(&mut self) -> Result<()> {
        const ACTIONS: [&str; 9] = [
            "init",
            "inval",
            "arrive",
            "arrive_drop",
            "test_wait",
            "try_wait",
            "pending_count",
            "expect_tx",
            "complete_tx",
        ];
        let action = ACTIONS.into_iter().find(|action| self.modifiers.take(action));
        match (action.ok_or_else(|| self.unsupported())?, self.operands) {
            (action @ ("init" | "expect_tx" | "complete_tx"), [object, count]) => {
                let (action, order) = match action {
                    "init" => (Mbarrier::Init, Order::Plain),
                    "expect_tx" => (Mbarrier::ExpectBytes, Order::Relaxed),
                    _ => (Mbarrier::CompleteBytes, Order::Relaxed),
                };
                let (access, base, _) = self.barrier_object(object, order)?;
                self.with_count(Op::Mbarrier(access, action), &[], base, count)
            }
            ("inval", [object]) => {
                self.barrier_object(object, Order::Plain).map(|_| self.emit(Op::Nop, &[], &[]))
            }
            (action @ ("arrive" | "arrive_drop"), [state, object, count @ ..]) if count.len() < 2 => {
                let [must_not_complete, expects] =
                    ["noComplete", "expect_tx"].map(|name| self.modifiers.take(name));
                let (state, (access, base, order)) =
                    (self.write(state, Ty::B64)?, self.barrier_object(object, Order::Release)?);
                let action =
                    Mbarrier::Arrive { order, drops: action == "arrive_drop", expects, must_not_complete };
                self.with_count(Op::Mbarrier(access, action), &state, base, count.first().unwrap_or(&ONE))
            }
            ("test_wait" | "try_wait", [done, object, token, ..]) => {
                let parity = self.modifiers.take("parity");
                let (access, base, order) = self.barrier_object(object, Order::Acquire)?;
                let (token, done) =
                    (self.read(token, if parity { Ty::U32 } else { Ty::B64 })?, self.write(done, Ty::Pred)?);
                self.emit(
                    Op::Mbarrier(access, Mbarrier::Test { order, parity }),
                    &done,
                    [base, token].as_flattened(),
                );
                Ok(())
            }
            ("pending_count", _) => {
                let ty = self.ty(|ty| ty == Ty::B64)?;
                self.operation(Operation::BarrierPending, Ty::U32, &[ty])
            }
            _ => Err(self.invalid("has the wrong number of operands")),
        }
    }

    /// `cp.async.mbarrier.arrive`, which here arrives at once.
    pub(super) fn arrive_after_copies(&mut self) -> Result<()> {
        self.one_of(&[("arrive", ())])?;
        let count = Operand::Number(Number::Int(self.modifiers.take("noinc").into()));
        let [object] = self.exactly()?;
        let (access, base, order) = self.barrier_object(object, Order::Release)?;
        self.emit(Op::AsyncHandOver(access), &[], &base);
        let action = Mbarrier::Arrive { order, drops: false, expects: false, must_not_complete: false };
        self.with_count(Op::Mbarrier(access, action), &[], base, &count)
    }
}
