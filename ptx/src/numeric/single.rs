//! Branch-free pieces of `f32` arithmetic, which vectorise.

const NAN: u32 = 0x7fff_ffff;
const SIGN: u32 = 1 << 31;

/// A GPU gives one NaN, whatever the operands were.
#[inline(always)]
pub fn canonical(x: f32) -> f32 {
    if x.is_nan() { f32::from_bits(NAN) } else { x }
}

/// Flushes subnormals to zero, or leaves them.
#[derive(Clone, Copy)]
pub struct Flush {
    below: i32,
}

impl Flush {
    pub fn new(enabled: bool) -> Self {
        Self { below: if enabled { f32::MIN_POSITIVE.to_bits() as i32 } else { 0 } }
    }

    #[inline(always)]
    pub fn input(self, x: f32) -> f32 {
        let bits = x.to_bits();
        f32::from_bits(if ((bits & !SIGN) as i32) < self.below { bits & SIGN } else { bits })
    }

    #[inline(always)]
    pub fn output(self, x: f32) -> f32 {
        canonical(self.input(x))
    }

    /// The result of `scaled(1)`, where `scaled(s)` rounds `s` times an exact value. A GPU also
    /// flushes what reaches the least normal value only by the coarser rounding of subnormals.
    #[inline(always)]
    pub fn rounded(self, scaled: impl Fn(f32) -> f32) -> f32 {
        let result = scaled(1.0);
        let is_tiny = self.below != 0 && scaled(2.0).abs() < 2.0 * f32::MIN_POSITIVE;
        self.output(if is_tiny { 0f32.copysign(result) } else { result })
    }
}

/// `2^x`, to far within the last place, and the same on every host.
#[inline(always)]
pub fn exp2(x: f32) -> f32 {
    /// Adding this leaves the nearest integer in the low bits.
    const SHIFTER: f64 = (3u64 << 51) as f64;
    let x = f64::from(x.clamp(-200.0, 200.0));
    let shifted = x + SHIFTER;
    let t = (x - (shifted - SHIFTER)) * std::f64::consts::LN_2;
    let factorials = [40320.0, 5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0];
    let series = factorials.iter().fold(0.0, |sum, factorial| sum * t + 1.0 / factorial);
    (series * f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52)) as f32
}

/// The lesser operand, or the one that is a number. Negative zero is less than positive zero.
#[inline(always)]
pub fn min(a: f32, b: f32) -> f32 {
    let tie = f32::from_bits(a.to_bits() | b.to_bits());
    if a == b {
        tie
    } else if a < b || b.is_nan() {
        a
    } else {
        b
    }
}

#[inline(always)]
pub fn max(a: f32, b: f32) -> f32 {
    -min(-a, -b)
}

#[inline(always)]
pub fn from_f16(bits: u32) -> f32 {
    let widened = (bits & 0x7fff) << 13;
    let magnitude = match bits & 0x7c00 {
        0 => ((bits & 0x3ff) as i32 as f32 / (1 << 24) as f32).to_bits(),
        0x7c00 => widened | f32::INFINITY.to_bits(),
        _ => widened + ((127 - 15) << 23),
    };
    canonical(f32::from_bits(magnitude | (bits & 0x8000) << 16))
}

/// Rounds to nearest, ties to even.
#[inline(always)]
pub fn to_f16(x: f32) -> u32 {
    let magnitude = x.abs().to_bits();
    let rounded = if x.abs() < 1.0 / (1 << 14) as f32 {
        // The last place of 0.5 is the spacing of subnormal halves.
        (x.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits())
    } else {
        round_off(magnitude.wrapping_sub((127 - 15) << 23), 13).min(0x7c00)
    };
    if x.is_nan() { 0x7fff } else { rounded | (x.to_bits() & SIGN) >> 16 }
}

/// Rounds to nearest, ties to even.
#[inline(always)]
pub fn to_bf16(x: f32) -> u32 {
    if x.is_nan() { 0x7fff } else { round_off(x.to_bits(), 16) }
}

#[inline(always)]
fn round_off(bits: u32, dropped: u32) -> u32 {
    bits.wrapping_add((1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped
}

/// The `f32` nearest to `a × b + c`, and whether the exact value is farther from zero, or nearer.
#[inline(always)]
fn fma_with_error(a: f32, b: f32, c: f32) -> (u32, bool, bool) {
    let (product, c) = (f64::from(a) * f64::from(b), f64::from(c));
    let sum = product + c;
    let absorbed = sum - product;
    let lost = (product - (sum - absorbed)) + (c - absorbed);
    let nearest = sum as f32;
    let outward = ((sum - f64::from(nearest)) + lost) * 1f64.copysign(sum);
    (nearest.to_bits(), outward > 0.0, outward < 0.0)
}

/// `a × b + c` with an odd last bit if inexact, so that rounding it again is still correct.
#[inline(always)]
pub fn fma_to_odd(a: f32, b: f32, c: f32) -> f32 {
    let (bits, is_farther, is_nearer) = fma_with_error(a, b, c);
    f32::from_bits(bits.wrapping_sub(is_nearer.into()) | u32::from(is_farther | is_nearer))
}

/// `a × b + c`, rounded toward negative infinity, as every `expf` needs it.
#[inline(always)]
pub fn fma_down(a: f32, b: f32, c: f32) -> f32 {
    // Rounding the negation up gives an exact zero its sign.
    let (bits, is_farther, is_nearer) = fma_with_error(-a, b, -c);
    let step = if bits & SIGN == 0 { u32::from(is_farther) } else { u32::from(is_nearer).wrapping_neg() };
    -f32::from_bits(bits.wrapping_add(step))
}
