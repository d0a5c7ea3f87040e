//! The kinds of element, and their bits.

use greenroom_model::ElementType::{self, *};
use greenroom_model::{bf16, f16};

/// A complex number counts as one.
pub(crate) fn is_float(element: ElementType) -> bool {
    !element.is_integer() && element != Bool
}

pub(crate) fn is_complex(element: ElementType) -> bool {
    matches!(element, C64 | C128)
}

pub(crate) fn is_half(element: ElementType) -> bool {
    matches!(element, F16 | BF16)
}

/// Whether it is a float of at most 8 bits.
pub(crate) fn is_narrow_float(element: ElementType) -> bool {
    is_float(element) && element.bits() <= 8
}

/// The type that arithmetic on an element is done in.
pub(crate) fn computed_as(element: ElementType) -> ElementType {
    if is_float(element) && element.bits() < 32 { F32 } else { element }
}

/// The type of the real and of the imaginary part. A real type is its own.
pub(crate) fn part_of(element: ElementType) -> ElementType {
    match element {
        C64 => F32,
        C128 => F64,
        real => real,
    }
}

pub(crate) fn complex_of(part: ElementType) -> Option<ElementType> {
    [C64, C128].into_iter().find(|&complex| part_of(complex) == part)
}

/// The unsigned integer type of the same width, or the widest.
pub(crate) fn unsigned(element: ElementType) -> ElementType {
    [U2, U4, U8, U16, U32, U64, U64][element.bits().ilog2() as usize - 1]
}

/// The type that an element has in memory inside a program, where none is packed.
pub(crate) fn unpacked(element: ElementType) -> ElementType {
    if element.is_packed() { element.host_type() } else { element }
}

pub(crate) fn mask(element: ElementType) -> u64 {
    if element == Bool { 1 } else { u64::MAX >> (64 - element.bits().min(64)) }
}

pub(crate) fn bits_of(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

pub(crate) fn integer_of(element: ElementType, bits: u64) -> i128 {
    let spare = 64 - element.bits().min(64);
    if element.is_signed_integer() {
        ((bits << spare) as i64 >> spare).into()
    } else {
        (bits & mask(element)).into()
    }
}

/// The bits of a real number, in a float of at least 16 bits.
pub(crate) fn float_bits(element: ElementType, value: f64) -> u64 {
    debug_assert!(is_float(element) && !is_narrow_float(element));
    match part_of(element) {
        F16 => f16::from_f64(value).to_bits().into(),
        BF16 => bf16::from_f64(value).to_bits().into(),
        F32 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    }
}
