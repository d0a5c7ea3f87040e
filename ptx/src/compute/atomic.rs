//! What atomics do to memory.

use crate::ir::{Reduction, Update};
use crate::lanes::spread;
use crate::numeric::float::{Format, Round};
use crate::syntax::Ty;

impl Reduction {
    pub fn combine(self, ty: Ty, a: u64, b: u64) -> u64 {
        let (a, b) = (ty.value(a), ty.value(b));
        let result = match self {
            Self::Add => a + b,
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::Inc if a >= b => 0,
            Self::Inc => a + 1,
            Self::Dec if a == 0 || a > b => b,
            Self::Dec => a - 1,
        };
        result as u64 & ty.mask()
    }
}

impl Update {
    /// The new value. Only `cas` has a second operand.
    #[inline(never)]
    pub fn apply(self, old: u128, operand: u128, second: u128, is_shared: bool) -> u128 {
        match self {
            Self::Exch => operand,
            Self::Cas if old == operand => second,
            Self::Cas => old,
            Self::Integer(reduction, ty) => reduction.combine(ty, old as u64, operand as u64).into(),
            Self::Arrive { drop } => {
                MemoryBarrier::from_bits(old as u64).arrive(operand as u32, drop).to_bits()
            }
            Self::Float { extreme, ty, count } => {
                let format = Format::of(ty).unwrap_or(Format::F32);
                // The adder in front of global memory flushes; shared memory has none, and uses a loop.
                let flush = |x| if ty == Ty::F32 && !is_shared { format.flush(x) } else { x };
                (0..ty.bits() * count).step_by(ty.element().bits() as usize).fold(0, |new, shift| {
                    let [a, b] = [old, operand].map(|x| format.decode(flush((x >> shift) as u64)));
                    let result = match extreme {
                        Some(which) => super::float::extreme(which, format, a, b),
                        None => format.add(a, b, Round::NearestEven),
                    };
                    new | u128::from(flush(result)) << shift
                })
            }
        }
    }
}

/// An `mbarrier` object, which is also the token that arriving at it gives.
#[derive(Clone, Copy)]
pub struct MemoryBarrier {
    pub phase: u32,
    expected: u32,
    pub pending: u32,
}

impl MemoryBarrier {
    const COUNT: u32 = (1 << 20) - 1;

    pub fn expecting(count: u32) -> Self {
        Self { phase: 0, expected: count, pending: count }
    }

    pub fn from_bits(bits: u64) -> Self {
        let field = |shift: u32| (bits >> shift) as u32 & Self::COUNT;
        Self { pending: field(0), expected: field(20), phase: field(40) }
    }

    pub fn to_bits(self) -> u128 {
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
