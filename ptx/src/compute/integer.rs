//! Integer arithmetic.

use crate::ir::{Extreme, Half};
use crate::lanes::{Lanes, spread};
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

/// An operation on the values of up to three operands of `ty`, or on each half of pairs.
pub fn on_values(ty: Ty, lanes: Lanes<'_>, f: impl Fn([i128; 3]) -> i128) {
    let element = ty.element();
    lanes.scalar(|[a, b, c, _]| {
        let part =
            |shift: u32| (f([a, b, c].map(|x| element.value(x >> shift))) as u64 & element.mask()) << shift;
        if ty.is_pair() { part(0) | part(16) } else { part(0) }
    });
}

/// `a × b`, or the high half of that.
pub fn part(half: Half, ty: Ty, a: i128, b: i128) -> i128 {
    a.wrapping_mul(b) >> if half == Half::Hi { ty.bits() } else { 0 }
}

/// The low bits that `half` leaves out of a 48-bit product, or of a word of bytes.
pub fn skipped(half: Half) -> u32 {
    if half == Half::Hi { 16 } else { 0 }
}

#[inline(always)]
pub fn add(ty: Ty, lanes: Lanes<'_>) {
    match ty.bits() {
        32 => lanes.map2(u32::wrapping_add),
        16 => lanes.map2(u16::wrapping_add),
        _ => lanes.map2(|a: (u32, u32), b: (u32, u32)| {
            let low = a.0.wrapping_add(b.0);
            (low, a.1.wrapping_add(b.1).wrapping_add((low < a.0).into()))
        }),
    }
}

#[inline(always)]
pub fn subtract(ty: Ty, lanes: Lanes<'_>) {
    match ty.bits() {
        32 => lanes.map2(u32::wrapping_sub),
        16 => lanes.map2(u16::wrapping_sub),
        _ => lanes.map2(u64::wrapping_sub),
    }
}

#[inline(always)]
pub fn multiply(half: Half, ty: Ty, lanes: Lanes<'_>) {
    match (half, ty) {
        (Half::Wide, Ty::U32) => lanes.map2(|a: u32, b: u32| u64::from(a) * u64::from(b)),
        (Half::Wide, Ty::S32) => lanes.map2(|a: i32, b: i32| i64::from(a) * i64::from(b)),
        (Half::Hi, Ty::U32) => lanes.map2(|a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32),
        (Half::Hi, Ty::S32) => lanes.map2(|a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32),
        (Half::Hi, Ty::U64) => lanes.map2(|a: u64, b: u64| ((u128::from(a) * u128::from(b)) >> 64) as u64),
        (Half::Hi, Ty::S64) => lanes.map2(|a: i64, b: i64| ((i128::from(a) * i128::from(b)) >> 64) as i64),
        _ => multiply_add(half, ty, lanes),
    }
}

#[inline(always)]
pub fn multiply_add(half: Half, ty: Ty, lanes: Lanes<'_>) {
    match (half, ty) {
        (Half::Lo, _) if ty.bits() == 64 => {
            lanes.map3(|a: u64, b: u64, c: u64| a.wrapping_mul(b).wrapping_add(c))
        }
        (Half::Lo, _) => {
            let mask = ty.mask() as u32;
            lanes.map3(|a: u32, b: u32, c: u32| a.wrapping_mul(b).wrapping_add(c) & mask);
        }
        (Half::Wide, Ty::U32) => {
            lanes.map3(|a: u32, b: u32, c: u64| c.wrapping_add(u64::from(a) * u64::from(b)))
        }
        (Half::Wide, Ty::S32) => {
            lanes.map3(|a: i32, b: i32, c: i64| c.wrapping_add(i64::from(a) * i64::from(b)))
        }
        (Half::Wide, Ty::S16) => {
            lanes.map3(|a: i16, b: i16, c: i32| c.wrapping_add(i32::from(a) * i32::from(b)))
        }
        (Half::Wide, _) if ty.bits() == 16 => {
            lanes.map3(|a: u16, b: u16, c: u32| c.wrapping_add(u32::from(a) * u32::from(b)));
        }
        _ => lanes.scalar(|[a, b, c, _]| {
            let mask = if half == Half::Wide { !0 } else { ty.mask() };
            (part(half, ty, ty.value(a), ty.value(b)) as u64).wrapping_add(c) & mask
        }),
    }
}

pub fn multiply_add_24(half: Half, saturates: bool, ty: Ty, lanes: Lanes<'_>) {
    on_values(ty, lanes, |[a, b, c]| {
        let [a, b] = [a, b].map(|x| ty.value((x as u64) << 8) >> 8);
        let sum = ((a * b) >> skipped(half)) + c;
        if saturates { ty.saturate(sum) } else { sum }
    });
}

/// As in the hardware, subtraction adds the complement, so a set flag means no borrow.
pub fn with_carry(half: Half, subtracts: bool, ty: Ty, lanes: Lanes<'_>) {
    lanes.scalar(|[a, b, c, carry]| {
        let product = part(half, ty, ty.value(a), ty.value(b)) as u64;
        let terms = [product & ty.mask(), if subtracts { !c } else { c } & ty.mask(), carry & 1];
        terms.into_iter().map(u128::from).sum::<u128>()
    });
}

/// Divides by way of `f64`, which vectorises, and is too fine to round up to the next integer.
#[inline(always)]
fn divide_words(a: u32, b: u32, wants_remainder: bool) -> u32 {
    /// Adding this leaves an integer in the low bits.
    const SHIFTER: f64 = (1u64 << 52) as f64;
    let quotient = ((f64::from(a) / f64::from(b)).floor() + SHIFTER).to_bits() as u32;
    let result = if wants_remainder { a.wrapping_sub(quotient.wrapping_mul(b)) } else { quotient };
    result | spread(b == 0)
}

/// Division by zero gives all ones, as on a GPU.
#[inline(always)]
pub fn divide(ty: Ty, wants_remainder: bool, lanes: Lanes<'_>) {
    match ty {
        Ty::U32 => lanes.map2(|a: u32, b: u32| divide_words(a, b, wants_remainder)),
        Ty::S32 => lanes.map2(|a: i32, b: i32| {
            let magnitude = divide_words(a.unsigned_abs(), b.unsigned_abs(), wants_remainder);
            let is_negative = b != 0 && if wants_remainder { a < 0 } else { (a ^ b) < 0 };
            if is_negative { magnitude.wrapping_neg() } else { magnitude }
        }),
        _ => with_integer!(ty, T => lanes.map2(|a: T, b: T| match b {
            0 => !0,
            _ if wants_remainder => a.wrapping_rem(b),
            _ => a.wrapping_div(b),
        })),
    }
}

#[inline(always)]
pub fn extreme(which: Extreme, rectifies: bool, ty: Ty, lanes: Lanes<'_>) {
    let is_max = which == Extreme::Max;
    if rectifies || ty.is_pair() {
        let floor = if rectifies { 0 } else { i128::MIN };
        on_values(ty, lanes, |[a, b, _]| floor.max(if is_max { a.max(b) } else { a.min(b) }));
    } else {
        with_integer!(ty, T => lanes.map2(|a: T, b: T| if (a < b) == is_max { b } else { a }));
    }
}

#[inline(always)]
pub fn sign(ty: Ty, is_abs: bool, lanes: Lanes<'_>) {
    match ty {
        Ty::S32 => lanes.map1(|a: i32| if is_abs && a > 0 { a } else { a.wrapping_neg() }),
        Ty::S64 => lanes.map1(|a: i64| if is_abs && a > 0 { a } else { a.wrapping_neg() }),
        _ => on_values(ty, lanes, |[a, ..]| if is_abs { a.abs() } else { -a }),
    }
}

/// The parts of `BITS` bits of one source, by the bytes of another after the `skipped` bits.
#[inline(always)]
pub fn dot_product<const BITS: u32>(skipped: u32, types: [Ty; 2], lanes: Lanes<'_>) {
    let [a_signed, b_signed] = types.map(Ty::is_signed);
    let part = |x: u32, index: u32, bits: u32, is_signed: bool| {
        let top = x << (32 - bits * (index + 1));
        if is_signed { (top as i32 >> (32 - bits)) as u32 } else { top >> (32 - bits) }
    };
    lanes.map3(
        #[inline(always)]
        |a: u32, b: u32, c: u32| {
            let term = |i| part(a, i, BITS, a_signed).wrapping_mul(part(b >> skipped, i, 8, b_signed));
            (0..32 / BITS).map(term).fold(c, u32::wrapping_add)
        },
    );
}
