//! The C for one operation on complex elements. `complex.cuh` has the arithmetic.

use greenroom_model::ElementType::{self, Bool};

use super::scalar;
use crate::ir::{Binary, Unary, is_complex, part_of};

pub(super) fn unary(op: Unary, z: &str) -> String {
    match op {
        Unary::Real => format!("{z}.re"),
        Unary::Imaginary => format!("{z}.im"),
        Unary::Negate => format!("-{z}"),
        Unary::Abs => format!("complex_abs({z})"),
        Unary::Sign => format!("complex_sign({z})"),
        Unary::Math(function) => format!("complex_{function}({z})"),
        _ => unreachable!("the graph has no {op:?} of complex numbers"),
    }
}

pub(super) fn binary(op: Binary, a: &str, b: &str) -> String {
    match op {
        Binary::Add => format!("{a} + {b}"),
        Binary::Subtract => format!("{a} - {b}"),
        Binary::Multiply => format!("{a} * {b}"),
        Binary::Divide => format!("{a} / {b}"),
        Binary::Maximum => format!("{a} >= {b} || {a} != {a} ? {a} : {b}"),
        Binary::Minimum => format!("{a} <= {b} || {a} != {a} ? {a} : {b}"),
        Binary::Power => format!("complex_pow({a}, {b})"),
        Binary::Atan2 => format!("complex_atan2({a}, {b})"),
        _ => unreachable!("the graph has no {op:?} of complex numbers"),
    }
}

/// One of the types is complex. A real number gets only the real part.
pub(super) fn convert(from: ElementType, to: ElementType, x: &str) -> String {
    match (is_complex(from), is_complex(to)) {
        (true, true) => format!("{to}({x}.re, {x}.im)"),
        (true, false) if to == Bool => format!("{x}.re != 0 || {x}.im != 0"),
        (true, false) => scalar::convert(part_of(from), to, &format!("{x}.re")),
        (false, _) => format!("{to}({})", scalar::convert(from, part_of(to), x)),
    }
}
