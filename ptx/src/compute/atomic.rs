//! What atomics do to memory.

use crate::ir::{Reduction, Update};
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
