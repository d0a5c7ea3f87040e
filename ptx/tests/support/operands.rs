//! Edge and random values of each PTX type.

use rand::Rng;
use rand_chacha::ChaCha8Rng;

/// How many edge values each type has.
pub const EDGES: usize = 32;

/// The type of an operand or a result.
#[derive(Clone, Copy, PartialEq)]
pub struct Type {
    /// Bits of its register; 1 for a predicate.
    pub register_bits: u32,
    /// Bits of each element.
    pub bits: u32,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Integer,
    /// A shift or a bit position.
    Count,
    /// With so many fraction bits.
    Float(u32),
    Angle,
}

impl Type {
    pub fn parse(name: &str) -> Self {
        let (element, copies) = name.strip_suffix("x2").map_or((name, 1), |element| (element, 2));
        let (bits, kind, copies) = match element {
            "pred" => return Self { register_bits: 1, bits: 64, kind: Kind::Integer },
            "n" => (32, Kind::Count, 1),
            "angle" => (32, Kind::Angle, 1),
            "e4m3" => (8, Kind::Float(3), 4),
            "e5m2" => (8, Kind::Float(2), 4),
            "f16" => (16, Kind::Float(10), copies),
            "bf16" => (16, Kind::Float(7), copies),
            "f32" => (32, Kind::Float(23), 1),
            "f64" => (64, Kind::Float(52), 1),
            _ => (element[1..].parse().unwrap_or_else(|_| panic!("no type {name}")), Kind::Integer, copies),
        };
        Self { register_bits: (bits * copies).max(16), bits, kind }
    }

    pub fn mask(self) -> u64 {
        !0 >> (64 - self.bits)
    }

    /// The value of the float in the low bits.
    pub fn float(self, bits: u64) -> f64 {
        let Kind::Float(fraction_bits) = self.kind else { panic!("not a float") };
        let (magnitude, top) = (bits & self.mask() >> 1, self.mask() >> (fraction_bits + 1));
        let (scale, fraction) = (magnitude >> fraction_bits, magnitude & !(!0 << fraction_bits));
        let value = match (scale == top, fraction) {
            (true, 0) => f64::INFINITY,
            (true, _) => f64::NAN,
            _ => {
                let significand = fraction as f64 / (1u64 << fraction_bits) as f64 + f64::from(scale != 0);
                significand * 2f64.powi(scale.max(1) as i32 - (top / 2) as i32)
            }
        };
        if magnitude == bits & self.mask() { value } else { -value }
    }

    /// Edge value number `index`. Odd ones are the negations of even ones.
    pub fn edge(self, index: usize) -> u64 {
        let (sign, nth, is_negative) = (1u64 << (self.bits - 1), index / 2, index % 2 == 1);
        let value = match self.kind {
            Kind::Count => {
                [0, 1, 2, 7, 8, 15, 16, 17, 24, 31, 32, 33, 63, 64, 65, 255][nth]
                    + u64::from(is_negative && nth % 4 == 3) * 256
            }
            Kind::Integer => {
                let edges = [
                    0,
                    1,
                    2,
                    3,
                    127,
                    128,
                    255,
                    256,
                    32_767,
                    65_535,
                    1 << 23,
                    (1 << 24) + 1,
                    1 << 31,
                    0xffff_ffff,
                    sign - 1,
                    sign,
                ];
                if is_negative { edges[nth].wrapping_neg() } else { edges[nth] }
            }
            Kind::Angle => ((index as f32 - 16.0) * std::f32::consts::FRAC_PI_8).to_bits().into(),
            Kind::Float(fraction_bits) => {
                let unit = 1u64 << fraction_bits;
                let (one, infinity, half) = (sign / 2 - unit, sign - unit, unit / 2);
                let power = |exponent: u64| (one + exponent * unit).min(infinity - unit);
                let edges = [
                    0,
                    1,
                    unit - 1,
                    unit,
                    one - unit,
                    one - 1,
                    one,
                    one + 1,
                    one + half,
                    power(1) + half / 2,
                    power(31),
                    power(63),
                    infinity - 1,
                    infinity,
                    infinity + 1,
                    infinity + half + 1,
                ];
                edges[nth] | if is_negative { sign } else { 0 }
            }
        };
        value & self.mask()
    }

    /// A random value. `style` picks the range, so that the operands of one case are alike.
    pub fn random(self, style: usize, rng: &mut ChaCha8Rng) -> u64 {
        let (bits, choice) = (rng.next_u64(), rng.next_u64());
        let value = match self.kind {
            Kind::Count => bits % 70,
            Kind::Angle => ((bits as i32 as f32 / i32::MAX as f32) * std::f32::consts::TAU).to_bits().into(),
            _ if style.is_multiple_of(8) => bits,
            Kind::Integer if style % 8 == 1 => style as u64 / 8,
            Kind::Integer => (bits as i64 >> (64 - self.bits) >> (choice % u64::from(self.bits))) as u64,
            Kind::Float(fraction_bits) => {
                let (top, sign) = ((self.mask() >> (fraction_bits + 1)) as i64, 1 << (self.bits - 1));
                let bias = top / 2;
                let ranges = [
                    (bias - 2, 4),
                    (bias - 1, 2),
                    (bias - 4, 70),
                    (bias - 27, 45),
                    (bias - 152, 30),
                    (0, 3),
                    (bias / 2 - 3, 6),
                ];
                let (least, count) = ranges[style % 8 - 1];
                let scale = (least + (choice % count) as i64).clamp(0, top - 1) as u64;
                // Short fractions make ties.
                let zeros = if choice >> 63 == 0 { 0 } else { (choice >> 32) as u32 % fraction_bits };
                bits & sign | scale << fraction_bits | bits & !(!0 << fraction_bits) & !0 << zeros
            }
        };
        value & self.mask()
    }
}
