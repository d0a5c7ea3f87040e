//! Integer arithmetic. Common forms are vectorised, and the rest run a lane at a time.

use super::{Lowering, Result};
use crate::lanes::{LaneFn, map1, map2, map3, scalar, spread};
use crate::program::Flow;
use crate::syntax::Ty;

/// Evaluates `$body` with `$T` as the Rust type of an integer type of 16 to 64 bits.
macro_rules! with_integer {
    ($ty:expr, $T:ident => $body:expr) => {
        match ($ty.bits(), $ty.is_signed()) {
            (16, false) => {
                type $T = u16;
                $body
            }
            (16, true) => {
                type $T = i16;
                $body
            }
            (32, false) => {
                type $T = u32;
                $body
            }
            (32, true) => {
                type $T = i32;
                $body
            }
            (_, false) => {
                type $T = u64;
                $body
            }
            (_, true) => {
                type $T = i64;
                $body
            }
        }
    };
}
pub(super) use with_integer;

pub(super) fn is_arithmetic(ty: Ty) -> bool {
    ty.is_integer() && ty.bits() >= 16
}

fn is_packed_integer(ty: Ty) -> bool {
    is_arithmetic(ty.element())
}

#[derive(Clone, Copy, PartialEq)]
enum Half {
    Low,
    High,
    Wide,
}

/// An operation on the values of up to three operands of `ty`, or on each half of pairs.
fn on_values(ty: Ty, f: impl Fn([i128; 3]) -> i128 + Send + Sync + 'static) -> LaneFn {
    let element = ty.element();
    scalar(move |[a, b, c, _]| {
        let part =
            |shift: u32| (f([a, b, c].map(|x| element.value(x >> shift))) as u64 & element.mask()) << shift;
        if ty.is_pair() { part(0) | part(16) } else { part(0) }
    })
}

/// The bits of `a × b` from `shift` up.
fn product_from(a: i128, b: i128, shift: u32) -> i128 {
    a.wrapping_mul(b) >> shift
}

#[inline(always)]
fn add_wide(a: (u32, u32), b: (u32, u32)) -> (u32, u32) {
    let low = a.0.wrapping_add(b.0);
    (low, a.1.wrapping_add(b.1).wrapping_add((low < a.0).into()))
}

/// Divides by way of `f64`, which vectorises, and is too fine to round up to the next integer.
#[inline(always)]
fn divide(a: u32, b: u32, wants_remainder: bool) -> u32 {
    /// Adding this leaves an integer in the low bits.
    const SHIFTER: f64 = (1u64 << 52) as f64;
    let quotient = ((f64::from(a) / f64::from(b)).floor() + SHIFTER).to_bits() as u32;
    let result = if wants_remainder { a.wrapping_sub(quotient.wrapping_mul(b)) } else { quotient };
    result | spread(b == 0)
}

impl Lowering<'_, '_> {
    pub(super) fn sum(&mut self, subtracts: bool) -> Result<()> {
        let (saturates, ty) = (self.modifiers.take("sat"), self.ty(is_packed_integer)?);
        let mask = ty.mask() as u32;
        let f = match (ty.bits(), subtracts) {
            _ if saturates || ty.is_pair() => on_values(ty, move |[a, b, _]| {
                let sum = if subtracts { a - b } else { a + b };
                if saturates { ty.element().saturate(sum) } else { sum }
            }),
            (64, false) => map2(add_wide),
            (64, true) => map2(u64::wrapping_sub),
            (_, false) => map2(move |a: u32, b: u32| a.wrapping_add(b) & mask),
            (_, true) => map2(move |a: u32, b: u32| a.wrapping_sub(b) & mask),
        };
        self.operation(f, Flow::Mixes, ty, &[ty, ty])
    }

    fn half(&mut self) -> Result<Half> {
        self.one_of(&[("lo", Half::Low), ("hi", Half::High), ("wide", Half::Wide)])
    }

    pub(super) fn product(&mut self, adds: bool) -> Result<()> {
        let (half, saturates) = (self.half()?, self.modifiers.take("sat"));
        let ty = self.ty(|ty| is_arithmetic(ty) && (half != Half::Wide || ty.bits() < 64))?;
        let result = match (half, ty.bits()) {
            (Half::Wide, 16) => Ty::B32,
            (Half::Wide, _) => Ty::B64,
            _ => ty,
        };
        let (mask, shift) = (result.mask(), if half == Half::High { ty.bits() } else { 0 });
        let f = match (half, ty) {
            _ if saturates => on_values(ty, move |[a, b, c]| ty.saturate(product_from(a, b, shift) + c)),
            (Half::Low, _) if ty.bits() == 64 => {
                map3(|a: u64, b: u64, c: u64| a.wrapping_mul(b).wrapping_add(c))
            }
            (Half::Low, _) => {
                map3(move |a: u32, b: u32, c: u32| a.wrapping_mul(b).wrapping_add(c) & mask as u32)
            }
            (Half::Wide, Ty::U32) if !adds => map2(|a: u32, b: u32| u64::from(a) * u64::from(b)),
            (Half::Wide, Ty::S32) if !adds => map2(|a: i32, b: i32| i64::from(a) * i64::from(b)),
            (Half::Wide, Ty::U32) => {
                map3(|a: u32, b: u32, c: u64| c.wrapping_add(u64::from(a) * u64::from(b)))
            }
            (Half::Wide, Ty::S32) => {
                map3(|a: i32, b: i32, c: i64| c.wrapping_add(i64::from(a) * i64::from(b)))
            }
            (Half::High, Ty::U32) if !adds => {
                map2(|a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32)
            }
            (Half::High, Ty::S32) if !adds => {
                map2(|a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32)
            }
            (Half::High, Ty::U64) if !adds => {
                map2(|a: u64, b: u64| ((u128::from(a) * u128::from(b)) >> 64) as u64)
            }
            (Half::High, Ty::S64) if !adds => {
                map2(|a: i64, b: i64| ((i128::from(a) * i128::from(b)) >> 64) as i64)
            }
            (Half::Wide, Ty::U16) => {
                map3(|a: u16, b: u16, c: u32| c.wrapping_add(u32::from(a) * u32::from(b)))
            }
            (Half::Wide, Ty::S16) => {
                map3(|a: i16, b: i16, c: i32| c.wrapping_add(i32::from(a) * i32::from(b)))
            }
            _ => scalar(move |[a, b, c, _]| {
                (product_from(ty.value(a), ty.value(b), shift) as u64).wrapping_add(c) & mask
            }),
        };
        let (dst, mut src) = self.signature(result, &[ty, ty, result][..2 + usize::from(adds)])?;
        src.resize(3, self.constant(0));
        self.compute(f, Flow::Mixes, &dst, &src);
        Ok(())
    }

    pub(super) fn product24(&mut self, adds: bool) -> Result<()> {
        let shift = self.one_of(&[("lo", 0), ("hi", 16)])?;
        let (saturates, ty) = (self.modifiers.take("sat"), self.ty(|ty| matches!(ty, Ty::U32 | Ty::S32))?);
        let f = on_values(ty, move |[a, b, c]| {
            let [a, b] = [a, b].map(|x| ty.value((x as u64) << 8) >> 8);
            let sum = product_from(a, b, shift) + c;
            if saturates { ty.saturate(sum) } else { sum }
        });
        self.operation(f, Flow::Mixes, ty, &[ty; 3][..2 + usize::from(adds)])
    }

    /// `add`, `sub` or `mad` that reads the carry flag, writes it, or both.
    pub(super) fn with_carry(&mut self, opcode: &str, reads_carry: bool) -> Result<()> {
        let (writes_carry, multiplies, subtracts) =
            (self.modifiers.take("cc"), opcode == "mad", opcode == "sub");
        let is_high = multiplies && self.one_of(&[("lo", false), ("hi", true)])?;
        let ty = self.ty(|ty| ty.is_integer() && ty.bits() >= 32)?;
        let (mut dst, mut src) = self.signature(ty, &[ty; 3][..2 + usize::from(multiplies)])?;
        if !multiplies {
            src.insert(1, self.constant(1));
        }
        // As in the hardware, subtraction adds the complement, so a set flag means no borrow.
        src.push(if reads_carry { self.narrow(self.carry) } else { self.constant(subtracts.into()) });
        dst.extend(writes_carry.then_some(self.carry));
        let shift = if is_high { ty.bits() } else { 0 };
        let f = scalar(move |[a, b, c, carry]| {
            let product = product_from(ty.value(a), ty.value(b), shift) as u64;
            let terms = [product & ty.mask(), if subtracts { !c } else { c } & ty.mask(), carry & 1];
            terms.into_iter().map(u128::from).sum::<u128>()
        });
        self.compute(f, Flow::Mixes, &dst, &src);
        Ok(())
    }

    /// Division by zero gives all ones, as on a GPU.
    pub(super) fn quotient(&mut self, wants_remainder: bool) -> Result<()> {
        let ty = self.ty(is_arithmetic)?;
        let f = match ty {
            Ty::U32 => map2(move |a: u32, b: u32| divide(a, b, wants_remainder)),
            Ty::S32 => map2(move |a: i32, b: i32| {
                let magnitude = divide(a.unsigned_abs(), b.unsigned_abs(), wants_remainder);
                let is_negative = b != 0 && if wants_remainder { a < 0 } else { (a ^ b) < 0 };
                if is_negative { magnitude.wrapping_neg() } else { magnitude }
            }),
            _ => with_integer!(ty, T => map2(move |a: T, b: T| match b {
                0 => !0,
                _ if wants_remainder => a.wrapping_rem(b),
                _ => a.wrapping_div(b),
            })),
        };
        self.operation(f, Flow::Mixes, ty, &[ty, ty])
    }

    pub(super) fn extreme(&mut self, is_max: bool) -> Result<()> {
        let (clamps, ty) = (self.modifiers.take("relu"), self.ty(is_packed_integer)?);
        let f = if clamps || ty.is_pair() {
            let floor = if clamps { 0 } else { i128::MIN };
            on_values(ty, move |[a, b, _]| floor.max(if is_max { a.max(b) } else { a.min(b) }))
        } else {
            with_integer!(ty, T => map2(move |a: T, b: T| if (a < b) == is_max { b } else { a }))
        };
        self.operation(f, Flow::Mixes, ty, &[ty, ty])
    }

    pub(super) fn sign(&mut self, is_abs: bool) -> Result<()> {
        let ty = self.ty(|ty| is_arithmetic(ty) && ty.is_signed())?;
        let f = match ty {
            Ty::S32 => map1(move |a: i32| if is_abs && a > 0 { a } else { a.wrapping_neg() }),
            Ty::S64 => map1(move |a: i64| if is_abs && a > 0 { a } else { a.wrapping_neg() }),
            _ => on_values(ty, move |[a, ..]| if is_abs { a.abs() } else { -a }),
        };
        self.operation(f, Flow::Mixes, ty, &[ty])
    }

    pub(super) fn absolute_difference(&mut self) -> Result<()> {
        let ty = self.ty(is_arithmetic)?;
        self.operation(on_values(ty, |[a, b, c]| (a - b).abs() + c), Flow::Mixes, ty, &[ty; 3])
    }

    /// The only video instructions that compilers still emit.
    pub(super) fn packed_difference(&mut self, of_halves: bool) -> Result<()> {
        for _ in 0..3 {
            self.ty(|ty| ty == Ty::U32)?;
        }
        let (part, sums) = (if of_halves { Ty::U16 } else { Ty::U8 }, self.modifiers.take("add"));
        let f = scalar(move |[a, b, c, _]| {
            (0..32).step_by(part.bits() as usize).fold(if sums { c } else { 0 }, |result, shift| {
                let difference = (a >> shift & part.mask()).abs_diff(b >> shift & part.mask());
                result + (difference << if sums { 0 } else { shift })
            })
        });
        self.operation(f, Flow::Mixes, Ty::B32, &[Ty::B32; 3])
    }

    pub(super) fn dot_product(&mut self, of_halves: bool) -> Result<()> {
        let skipped = if of_halves { self.one_of(&[("lo", 0), ("hi", 16)])? } else { 0 };
        let mut is_signed = || self.ty(|ty| matches!(ty, Ty::U32 | Ty::S32)).map(Ty::is_signed);
        let (a_signed, b_signed) = (is_signed()?, is_signed()?);
        let part = |x: u32, index: u32, bits: u32, is_signed: bool| {
            let top = x << (32 - bits * (index + 1));
            if is_signed { (top as i32 >> (32 - bits)) as u32 } else { top >> (32 - bits) }
        };
        let dot = move |a: u32, b: u32, c: u32, bits: u32| {
            let term = |i| part(a, i, bits, a_signed).wrapping_mul(part(b >> skipped, i, 8, b_signed));
            (0..32 / bits).map(term).fold(c, u32::wrapping_add)
        };
        let f = if of_halves {
            map3(move |a, b, c| dot(a, b, c, 16))
        } else {
            map3(move |a, b, c| dot(a, b, c, 8))
        };
        self.operation(f, Flow::Mixes, Ty::B32, &[Ty::B32; 3])
    }
}
