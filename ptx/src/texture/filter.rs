//! From texels and their weights to a result, in the bits of an H200.

use super::{Lookup, Texture, WHOLE};
use crate::numeric::float::{Format, Round, power_of_two};
use crate::numeric::single::from_f16;
use smallvec::SmallVec;

/// A texel's size, its weight and its four words.
type Tap = [u32; 6];

/// The bits that the unit keeps below those of a channel.
const GUARD_BITS: i32 = 4;

/// With a NaN's payload.
fn widened(half: u32) -> f32 {
    let value = from_f16(half);
    if value.is_nan() {
        f32::from_bits((half & 0x8000) << 16 | 0xff << 23 | (half & 0x3ff) << 13)
    } else {
        value
    }
}

/// The weighted sum of floats. Each four, which share a slice, are cut short below the greatest of them.
fn blend_floats(terms: &[(u32, f32)], is_half: bool) -> u32 {
    let (fraction, least) = if is_half { (10, -14) } else { (23, -126) };
    let unit_of = |value: f64| {
        power_of_two(((value.to_bits() >> 52 & 0x7ff) as i32 - 1023).clamp(least, 128) - fraction)
    };
    let flushed = |value: f32| if value.is_subnormal() { 0f32.copysign(value) } else { value };
    let slices = terms.chunks(4).flat_map(|slice| {
        let used = slice
            .iter()
            .filter(|it| it.0 != 0)
            .map(|&(weight, value)| [weight.into(), f64::from(flushed(value))]);
        let unit =
            used.clone().map(|[_, value]| unit_of(value)).fold(0.0, f64::max) / power_of_two(GUARD_BITS);
        used.map(move |[weight, value]| weight * (value / unit).trunc() * unit)
    });
    let sum = slices.sum::<f64>() / f64::from(WHOLE);
    match flushed(((sum / unit_of(sum)).round() * unit_of(sum)) as f32) {
        result if result.is_nan() => !0 >> 1 & !0 << (23 - fraction),
        result => result.to_bits(),
    }
}

impl Texture {
    pub(super) fn filter(&self, lookup: Lookup, taps: &[Tap]) -> [u32; 4] {
        let single = |tap, channel| self.converted(self.stored(lookup, tap, channel));
        if let (Some(channel), [a, b, c, d]) = (lookup.gathered, taps) {
            // Anticlockwise, from the lower left of a picture whose first row is its top.
            return [c, d, b, a].map(|tap| single(tap, channel.into()));
        }
        std::array::from_fn(|channel| match taps.iter().find(|tap| tap[1] != 0) {
            Some(only) if lookup.is_indexed || !self.has(Self::LINEAR | Self::LINEAR_LEVELS) => {
                single(only, channel)
            }
            _ if self.has(Self::FRACTIONS) => self
                .fraction(taps.iter().map(|tap| i64::from(tap[1]) * self.stored(lookup, tap, channel)).sum())
                .to_bits(),
            _ => {
                let terms = taps.iter().map(|tap| (tap[1], f32::from_bits(single(tap, channel))));
                blend_floats(&SmallVec::<[_; 16]>::from_iter(terms), self.bits() == 16)
            }
        })
    }

    fn bits(&self) -> u32 {
        8 * u32::from(self.channel_bytes.clamp(1, 4))
    }

    /// The integer that stands for 1.
    fn greatest(&self) -> i64 {
        (1 << (self.bits() - u32::from(self.has(Self::SIGNED)))) - 1
    }

    /// A channel as the texture holds it. The border is converted to that too.
    fn stored(&self, lookup: Lookup, [size, _, words @ ..]: &Tap, channel: usize) -> i64 {
        let (bits, border) = (self.bits(), f32::from_bits(self.border[channel]));
        let start = channel as u32 * bits;
        let word = match size {
            _ if channel >= self.channels.into() => 0,
            1.. => words[start as usize / 32] >> (start % 32),
            _ if lookup.is_indexed => 0,
            _ if self.has(Self::FRACTIONS) => {
                let least = if self.has(Self::SIGNED) { -1.0 } else { 0.0 };
                let scale = power_of_two(bits as i32 + GUARD_BITS);
                let short = (f64::from(border.clamp(least, 1.0)) * scale).trunc() / scale;
                (short * self.greatest() as f64 + 0.5).floor() as i32 as u32
            }
            _ if self.has(Self::FLOAT) && bits == 16 => Format::F16.encode(border.into(), Round::Zero) as u32,
            _ => border.to_bits(),
        };
        let top = word << (32 - bits);
        if self.has(Self::SIGNED) { (top as i32 >> (32 - bits)).into() } else { (top >> (32 - bits)).into() }
    }

    fn converted(&self, value: i64) -> u32 {
        match self.bits() {
            16 if self.has(Self::FLOAT) => widened(value as u32).to_bits(),
            _ if self.has(Self::FRACTIONS) => (value as f32 / self.greatest() as f32).max(-1.0).to_bits(),
            _ => value as u32,
        }
    }

    /// What a weighted sum of integers stands for, to 16 bits.
    fn fraction(&self, sum: i64) -> f32 {
        let (wide, greatest) = match (self.bits(), self.has(Self::SIGNED)) {
            (8, false) => ((257 * sum + 128) >> 8, 65_535.0),
            (8, true) => (sum + ((257 * (sum >> 4) + 1024) >> 11), 32_767.0),
            _ => ((sum + 128) >> 8, self.greatest() as f32),
        };
        (wide as f32 / greatest).max(-1.0)
    }
}
