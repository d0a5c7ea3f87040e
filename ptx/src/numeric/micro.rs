//! The formats of microscaling: floats of four and six bits, which are always finite, and their shared scale.

use super::float::power_of_two;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Micro {
    E2m1,
    E2m3,
    E3m2,
    /// A power of two, with no sign.
    Ue8m0,
}

const SCALE_NAN: u32 = 0xff;

impl Micro {
    /// The bits that a value takes in a pair.
    pub fn width(self) -> u32 {
        if self == Self::E2m1 { 4 } else { 8 }
    }

    /// The bits of the exponent and of the fraction.
    fn fields(self) -> (u32, u32) {
        [(2, 1), (2, 3), (3, 2), (8, 0)][self as usize]
    }

    pub fn decode(self, code: u32) -> f32 {
        let (exponent_bits, fraction_bits) = self.fields();
        let (exponent, bias) =
            ((code >> fraction_bits) % (1 << exponent_bits), (1 << (exponent_bits - 1)) - 1);
        if self == Self::Ue8m0 {
            return if exponent == SCALE_NAN {
                f32::NAN
            } else {
                power_of_two(exponent as i32 - bias) as f32
            };
        }
        let significand = code % (1 << fraction_bits) + (u32::from(exponent > 0) << fraction_bits);
        let magnitude =
            significand as f32 * power_of_two(exponent.max(1) as i32 - bias - fraction_bits as i32) as f32;
        if code >> (exponent_bits + fraction_bits) & 1 == 0 { magnitude } else { -magnitude }
    }

    /// To nearest, saturating. NaN gives the greatest value.
    pub fn encode(self, value: f32, relu: bool) -> u32 {
        let sign = 1 << (self.fields().0 + self.fields().1);
        let passes = |&code: &u32| {
            let middle = (self.decode(code - 1) + self.decode(code)) / 2.0;
            value.abs() > middle || value.abs() == middle && code % 2 == 0
        };
        match (1..sign).take_while(passes).count() as u32 {
            _ if value.is_nan() => sign - 1,
            _ if relu && value.is_sign_negative() => 0,
            magnitude => magnitude | if value.is_sign_negative() { sign } else { 0 },
        }
    }

    pub fn encode_scale(value: f32, rounds_up: bool, satfinite: bool) -> u32 {
        let below = value.abs().to_bits() >> 23;
        let code = below + u32::from(rounds_up && value.abs() > Self::Ue8m0.decode(below));
        if value.is_nan() { SCALE_NAN } else { code.min(SCALE_NAN - u32::from(satfinite)) }
    }
}
