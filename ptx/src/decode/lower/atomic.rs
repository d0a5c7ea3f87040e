//! Atomics, fences, and the barriers that live in memory.

use super::{Lowering, Result, Rows};
use crate::lanes::{Reg, scalar, spread};
use crate::numeric::float::{Format, Round};
use crate::program::{Access, Flow, Op, Order, Scope, Update, UpdateKind};
use crate::syntax::{Number, Operand, Ty};

fn update(
    kind: UpdateKind,
    apply: impl Fn(u128, u128, u128, bool) -> u128 + Send + Sync + 'static,
) -> Box<Update> {
    Box::new(Update { apply: Box::new(apply), kind })
}

/// The operations that `atom`, `red` and `redux` have in common.
pub(super) fn integer_reduction(name: &str, ty: Ty) -> Option<impl Fn(u64, u64) -> u64 + use<>> {
    let combine: fn(i128, i128) -> i128 = match name {
        "add" => |a, b| a + b,
        "min" => i128::min,
        "max" => i128::max,
        "and" => |a, b| a & b,
        "or" => |a, b| a | b,
        "xor" => |a, b| a ^ b,
        "inc" => |a, b| if a >= b { 0 } else { a + 1 },
        "dec" => |a, b| if a == 0 || a > b { b } else { a - 1 },
        _ => return None,
    };
    ty.is_integer().then_some(move |a, b| combine(ty.value(a), ty.value(b)) as u64 & ty.mask())
}

/// A float operation on each of the `count` elements of two vectors.
fn float_update(name: &str, ty: Ty, count: u32) -> Option<Box<Update>> {
    let (format, bits) = (Format::of(ty)?, ty.element().bits());
    let (kind, is_max) = match name {
        "add" => (UpdateKind::Other, false),
        "min" | "max" => (UpdateKind::Extreme, name == "max"),
        _ => return None,
    };
    Some(update(kind, move |old, operand, _, is_shared| {
        // The adder in front of global memory flushes; shared memory has none, and uses a loop.
        let flush = |x| if ty == Ty::F32 && !is_shared { format.flush(x) } else { x };
        (0..ty.bits() * count).step_by(bits as usize).fold(0, |new, shift| {
            let [a, b] = [old, operand].map(|x| format.decode(flush((x >> shift) as u64)));
            let result = match kind {
                UpdateKind::Extreme => super::float::extreme(format, a, b, is_max),
                _ => format.add(a, b, Round::NearestEven),
            };
            new | u128::from(flush(result)) << shift
        })
    }))
}

/// An `mbarrier` object, which is also the token that arriving at it gives.
#[derive(Clone, Copy)]
struct MemoryBarrier {
    phase: u32,
    expected: u32,
    pending: u32,
}

impl MemoryBarrier {
    const COUNT: u32 = (1 << 20) - 1;

    fn from_bits(bits: u64) -> Self {
        let field = |shift: u32| (bits >> shift) as u32 & Self::COUNT;
        Self { pending: field(0), expected: field(20), phase: field(40) }
    }

    fn to_bits(self) -> u128 {
        let field = |value: u32, shift: u32| u128::from(value & Self::COUNT) << shift;
        field(self.pending, 0) | field(self.expected, 20) | field(self.phase, 40)
    }

    fn arrive(self, count: u32, drops: bool) -> Self {
        let expected = self.expected.wrapping_sub(count & spread(drops));
        match self.pending.wrapping_sub(count) {
            0 => Self { phase: self.phase + 1, expected, pending: expected },
            pending => Self { expected, pending, ..self },
        }
    }
}

impl Lowering<'_, '_> {
    pub(super) fn atomic(&mut self, has_result: bool) -> Result<()> {
        let mut access = self.access(Order::Relaxed);
        let count = self.modifiers.vector();
        let ty = self.ty(|ty| ty.bits() >= 16 && ty.bytes() * count <= 16)?;
        self.modifiers.take("noftz");
        let update = self.modifiers.take_with(|name| match name {
            "exch" => Some(update(UpdateKind::Exchange, |_, new, _, _| new)),
            "cas" => Some(update(
                UpdateKind::CompareAndSwap,
                |old, expected, new, _| if old == expected { new } else { old },
            )),
            _ if ty.is_float() => float_update(name, ty, count),
            _ => {
                let combine = integer_reduction(name, ty).filter(|_| count == 1)?;
                let kind =
                    if matches!(name, "min" | "max") { UpdateKind::Extreme } else { UpdateKind::Other };
                Some(update(kind, move |old, operand, _, _| combine(old as u64, operand as u64).into()))
            }
        });
        let update = update.ok_or_else(|| self.unsupported())?;
        let wanted = 2 + usize::from(has_result) + usize::from(update.kind == UpdateKind::CompareAndSwap);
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
                let start = |count| MemoryBarrier { phase: 0, expected: count, pending: count };
                self.compute(
                    scalar(move |[count, ..]| start(count as u32).to_bits()),
                    Flow::Mixes,
                    &words,
                    &[count],
                );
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
                let pending = scalar(|[state, ..]| MemoryBarrier::from_bits(state).pending);
                self.operation(pending, Flow::Mixes, Ty::U32, &[ty])?;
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
        let arrive = update(UpdateKind::Other, move |old, count, _, _| {
            MemoryBarrier::from_bits(old as u64).arrive(count as u32, drops).to_bits()
        });
        self.emit(Op::Atomic(access, arrive), state, [base, count].as_flattened());
        Ok(())
    }

    fn test_phase(&mut self, done: &Operand, object: &Operand, token: &Operand) -> Result<()> {
        let by_parity = self.modifiers.take("parity");
        let (access, base) = self.barrier_object(object, Order::Acquire)?;
        let token = self.read(token, if by_parity { Ty::U32 } else { Ty::B64 })?;
        let (now, done) = ([self.temporary(), self.temporary()], self.write(done, Ty::Pred)?);
        self.emit(Op::Load(access), &now, &base);
        let has_passed = scalar(move |[now, token, ..]| {
            let awaited = if by_parity { token as u32 } else { MemoryBarrier::from_bits(token).phase };
            spread((MemoryBarrier::from_bits(now).phase ^ awaited) & 1 != 0)
        });
        self.compute(has_passed, Flow::Mixes, &done, &[now, token]);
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
