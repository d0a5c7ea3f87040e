//! Comparisons and selections.

use super::integer::with_integer;
use crate::ir::Relation;
use crate::lanes::Lanes;
use crate::numeric::float::Format;
use crate::numeric::single::Flush;
use crate::syntax::Ty;

#[inline(always)]
pub fn integers(relation: Relation, ty: Ty, lanes: Lanes<'_>) {
    let [less, equal, greater, _] = relation.outcomes();
    with_integer!(ty, T => lanes.map2(|a: T, b: T| {
        let unequal = if a < b { less } else { greater };
        if a == b { equal } else { unequal }
    }));
}

#[inline(always)]
fn of_floats<T: PartialOrd>([less, equal, greater, unordered]: [u32; 4], a: T, b: T) -> u32 {
    let not_less = if a > b { greater } else { unordered };
    let unequal = if a < b { less } else { not_less };
    if a == b { equal } else { unequal }
}

#[inline(always)]
pub fn floats(relation: Relation, flushes: bool, is_high: bool, ty: Ty, lanes: Lanes<'_>) {
    let (outcomes, flush, shift) = (relation.outcomes(), Flush::new(flushes), if is_high { 16 } else { 0 });
    match Format::of(ty).unwrap_or(Format::F32) {
        Format::F32 => lanes.map2(|a, b| of_floats(outcomes, flush.input(a), flush.input(b))),
        Format::F64 => lanes.map2(|a: f64, b: f64| of_floats(outcomes, a, b)),
        format => lanes.scalar(|[a, b, ..]| {
            let value = |x: u64| format.decode(if flushes { format.flush(x >> shift) } else { x >> shift });
            of_floats(outcomes, value(a), value(b))
        }),
    }
}

#[inline(always)]
pub fn select(ty: Ty, lanes: Lanes<'_>) {
    match ty.bits() {
        64 => lanes.map3(|a: (u32, u32), b: (u32, u32), p: u32| (a.0 & p | b.0 & !p, a.1 & p | b.1 & !p)),
        _ => lanes.map3(|a: u32, b: u32, p: u32| a & p | b & !p),
    }
}
