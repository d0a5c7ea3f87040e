//! When two arrays count as the same. Integers and booleans must always be equal.

use greenroom::{Buffer, ElementType, Error, Result, bf16, f16};

#[derive(Clone, Copy, Debug)]
pub(super) enum Rule {
    Equal,
    /// At most so many representable values apart, counting through zero.
    Ulps(u64),
    Absolute(f64),
    /// Apart by at most this fraction of the expected value's size plus the array's mean size.
    Relative(f64),
}

impl Rule {
    /// The rules of StableHLO's own test data.
    pub fn named(call: &str) -> Option<Self> {
        match call {
            "check.expect_eq" => Some(Self::Equal),
            "check.expect_close" => Some(Self::Ulps(3)),
            "check.expect_almost_eq" => Some(Self::Absolute(0.001)),
            _ => None,
        }
    }

    pub fn check(self, actual: &Buffer, expected: &Buffer) -> Result<()> {
        if actual.shape() != expected.shape() {
            return Err(Error::invalid(format!("it is {}, not {}", actual.shape(), expected.shape())));
        }
        // Each part of a complex number is an element of its own.
        let element = match actual.shape().element_type() {
            ElementType::C64 => ElementType::F32,
            ElementType::C128 => ElementType::F64,
            real => real,
        };
        let (actual, expected) = (bits(actual, element)?, bits(expected, element)?);
        let sizes =
            expected.iter().filter_map(|&bits| float(element, bits)).filter(|value| value.is_finite());
        let mean = sizes.map(f64::abs).sum::<f64>() / expected.len() as f64;
        let mut wrong =
            (0..actual.len()).filter(|&at| !self.holds(element, [actual[at], expected[at]], mean));
        let Some(first) = wrong.next() else { return Ok(()) };
        let show = |bits| float(element, bits).map_or(format!("{bits:#x}"), |value| format!("{value:e}"));
        let (count, found, due) = (wrong.count() + 1, show(actual[first]), show(expected[first]));
        Err(Error::invalid(format!(
            "{count} of {} elements break {self:?}; element {first} is {found}, not {due}",
            actual.len()
        )))
    }

    fn holds(self, element: ElementType, bits: [u64; 2], mean: f64) -> bool {
        let [Some(actual), Some(expected)] = bits.map(|bits| float(element, bits)) else {
            return bits[0] == bits[1];
        };
        let sign = 1u64 << (element.bits() - 1);
        let [a, b] =
            bits.map(|bits| if bits & sign == 0 { i128::from(bits) } else { -i128::from(bits ^ sign) });
        match self {
            Self::Equal => actual == expected,
            _ if !(actual.is_finite() && expected.is_finite()) => {
                actual == expected || (actual.is_nan() && expected.is_nan())
            }
            Self::Ulps(most) => a.abs_diff(b) <= most.into(),
            Self::Absolute(most) => (actual - expected).abs() <= most,
            Self::Relative(most) => (actual - expected).abs() <= most * (expected.abs() + mean),
        }
    }
}

fn bits(buffer: &Buffer, element: ElementType) -> Result<Vec<u64>> {
    let bytes = buffer.read_bytes(0, buffer.byte_size()).wait()?;
    let elements = bytes.chunks(element.host_bytes());
    Ok(elements.map(|bytes| bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))).collect())
}

fn float(element: ElementType, bits: u64) -> Option<f64> {
    match element {
        ElementType::F16 => Some(f16::from_bits(bits as u16).into()),
        ElementType::BF16 => Some(bf16::from_bits(bits as u16).into()),
        ElementType::F32 => Some(f32::from_bits(bits as u32).into()),
        ElementType::F64 => Some(f64::from_bits(bits)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_has_its_edge() {
        let holds = |rule: Rule, a: f32, b: f32| {
            rule.holds(ElementType::F32, [a, b].map(|x| x.to_bits().into()), 1.0)
        };
        let (tiny, nan) = (f32::from_bits(1), f32::NAN);
        assert!(
            holds(Rule::Equal, 0.0, -0.0) && !holds(Rule::Equal, nan, nan) && !holds(Rule::Equal, 0.0, tiny)
        );
        assert!(holds(Rule::Ulps(3), -tiny, 2.0 * tiny) && !holds(Rule::Ulps(3), -2.0 * tiny, 2.0 * tiny));
        assert!(holds(Rule::Ulps(3), nan, -nan) && !holds(Rule::Ulps(3), f32::MAX, f32::INFINITY));
        assert!(holds(Rule::Absolute(0.5), 1.0, 1.5) && !holds(Rule::Absolute(0.5), 1.0, 1.75));
        assert!(holds(Rule::Relative(0.25), 4.0, 3.0) && !holds(Rule::Relative(0.25), 4.5, 3.0));
        assert!(!Rule::Ulps(3).holds(ElementType::I32, [1, 2], 0.0));
    }
}
