//! Logic, shifts and bit fields.

use crate::lanes::{Lanes, each, spread};
use crate::syntax::Ty;

fn low_ones(count: u64) -> u64 {
    !(!0u64).unbounded_shl(count.min(64) as u32)
}

/// The low `len` bits of `field`, extended.
fn extended(field: u64, len: u64, is_signed: bool) -> u64 {
    let is_negative = is_signed && len > 0 && field >> (len - 1) & 1 != 0;
    if is_negative { field | !low_ones(len) } else { field & low_ones(len) }
}

fn limited(count: u64, clamps: bool) -> u64 {
    if clamps { count.min(32) } else { count % 32 }
}

#[inline(always)]
pub fn bitwise(ty: Ty, lanes: Lanes<'_>, f: impl Fn(u32, u32) -> u32) {
    match ty.bits() {
        64 => lanes.map2(|a: (u32, u32), b: (u32, u32)| (f(a.0, b.0), f(a.1, b.1))),
        _ => lanes.map2(f),
    }
}

#[inline(always)]
pub fn look_up(table: u8, lanes: Lanes<'_>) {
    lanes.map3(
        #[inline(always)]
        |a: u32, b: u32, c: u32| {
            let term = |i: u32| {
                let literal = |x: u32, bit: u32| x ^ spread(i & bit == 0);
                literal(a, 4) & literal(b, 2) & literal(c, 1) & spread(table >> i & 1 != 0)
            };
            (0..8).fold(0, |result, i| result | term(i))
        },
    );
}

#[inline(always)]
pub fn shift_left(ty: Ty, lanes: Lanes<'_>) {
    let mask = ty.mask() as u32;
    match ty.bits() {
        64 => lanes.map2(u64::unbounded_shl),
        _ => lanes.map2(|a: u32, by: u32| a.unbounded_shl(by) & mask),
    }
}

#[inline(always)]
pub fn shift_right(ty: Ty, lanes: Lanes<'_>) {
    match ty {
        Ty::S16 => lanes.map2(|a: i16, by: u32| (i32::from(a) >> by.min(15)) as i16),
        Ty::S32 => lanes.map2(|a: i32, by: u32| a >> by.min(31)),
        Ty::S64 => lanes.map2(|a: i64, by: u32| a >> by.min(63)),
        _ if ty.bits() == 64 => lanes.map2(u64::unbounded_shr),
        _ => lanes.map2(u32::unbounded_shr),
    }
}

#[inline(always)]
pub fn funnel_shift(is_left: bool, clamps: bool, lanes: Lanes<'_>) {
    lanes.map3(|low: u32, high: u32, by: u32| {
        let by = if clamps { by.min(32) } else { by % 32 };
        let right = if is_left { 32 - by } else { by };
        low.unbounded_shr(right) | high.unbounded_shl(32 - right)
    });
}

pub fn find_highest(from_top: bool, ty: Ty, lanes: Lanes<'_>) {
    lanes.scalar(|[a, ..]| {
        let value = ty.value(a);
        let position = value.max(!value).checked_ilog2();
        position.map_or(!0, |at| if from_top { ty.bits() - 1 - at } else { at })
    });
}

pub fn insert_field(lanes: Lanes<'_>) {
    lanes.scalar(|[field, base, at, len]| {
        let place = |x: u64| x.unbounded_shl(at as u32 & 0xff);
        let mask = place(low_ones(len & 0xff));
        base & !mask | place(field) & mask
    });
}

#[inline(always)]
pub fn extract_field(ty: Ty, lanes: Lanes<'_>) {
    if ty == Ty::U32 {
        return lanes.map3(|a: u32, at: u32, len: u32| {
            a.unbounded_shr(at & 0xff) & !u32::MAX.unbounded_shl(len & 0xff)
        });
    }
    lanes.scalar(|[a, at, len, _]| {
        let (field, len) = ((ty.value(a) >> (at & 0xff).min(64)) as u64, (len & 0xff).min(64));
        extended(field, len, ty.is_signed())
    });
}

#[inline(always)]
pub fn extract(shift: u32, bits: u32, is_signed: bool, width: u32, lanes: Lanes<'_>) {
    let (left, right) = ((32 - bits - shift) % 32, (32 - bits) % 32);
    let mask = u32::MAX >> (32 - if is_signed { width.min(32) } else { bits });
    let low = |x: u32| ((x << left) as i32 >> right) as u32 & mask;
    if width <= 32 {
        lanes.map1(low);
    } else {
        lanes.map1(|x| (low(x), (low(x) as i32 >> 31) as u32 & spread(is_signed)));
    }
}

pub fn mask(clamps: bool, lanes: Lanes<'_>) {
    lanes.scalar(|[at, len, ..]| low_ones(limited(len, clamps)) << limited(at, clamps));
}

pub fn extend(clamps: bool, ty: Ty, lanes: Lanes<'_>) {
    lanes.scalar(|[a, len, ..]| extended(a, limited(len, clamps), ty.is_signed()));
}

pub fn find_nth(lanes: Lanes<'_>) {
    lanes.scalar(|[mask, base, offset, _]| {
        let (mask, base, offset) = (mask as u32, base as u32 % 32, offset as i32);
        let nth = |bits: u32| each(bits).nth(offset.unsigned_abs().saturating_sub(1) as usize);
        let found = match offset {
            0 => nth(mask & 1 << base),
            1.. => nth(mask >> base << base),
            _ => nth(mask.reverse_bits() >> (31 - base)).map(|below| base as usize - below),
        };
        found.map_or(!0, |at| at as u32)
    });
}

#[inline(always)]
pub fn permute_bytes(lanes: Lanes<'_>) {
    lanes.map3(
        #[inline(always)]
        |a: u32, b: u32, selector: u32| {
            (0..4).fold(0, |result, i| {
                let choice = selector >> (4 * i);
                let byte = if choice & 4 == 0 { a } else { b } >> (choice % 4 * 8);
                let byte = if choice & 8 == 0 { byte } else { spread(byte & 0x80 != 0) };
                result | (byte & 0xff) << (8 * i)
            })
        },
    );
}
