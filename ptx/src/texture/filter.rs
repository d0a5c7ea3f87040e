//! From texels and their weights to a result.

use super::{Lookup, Texture};
use crate::numeric::single::from_f16;

/// A texel's size, its weight and its four words.
type Tap = [u32; 6];

impl Texture {
    pub(super) fn filter(&self, lookup: Lookup, taps: &[Tap]) -> [u32; 4] {
        if let (Some(channel), [a, b, c, d]) = (lookup.gathered, taps) {
            // Anticlockwise, from the lower left of a picture whose first row is its top.
            return [c, d, b, a].map(|tap| self.channel(tap, channel.into()));
        }
        let used = taps.iter().filter(|tap| f32::from_bits(tap[1]) != 0.0);
        std::array::from_fn(|channel| match used.clone().next() {
            Some(only) if f32::from_bits(only[1]) == 1.0 => self.channel(only, channel),
            _ => {
                let term =
                    |tap: &Tap| [tap[1], self.channel(tap, channel)].map(|it| f64::from(f32::from_bits(it)));
                (used.clone().map(term).map(|[weight, value]| weight * value).sum::<f64>() as f32).to_bits()
            }
        })
    }

    fn channel(&self, [size, _, words @ ..]: &Tap, channel: usize) -> u32 {
        if channel >= self.channels.into() {
            return 0;
        } else if *size == 0 {
            return self.border[channel];
        }
        let bits = 8 * u32::from(self.channel_bytes.clamp(1, 4));
        let start = channel as u32 * bits;
        let top = words[start as usize / 32] >> (start % 32) << (32 - bits);
        let (value, greatest) = match self.has(Self::SIGNED) {
            true => (i64::from(top as i32 >> (32 - bits)), u32::MAX >> (33 - bits)),
            false => (i64::from(top >> (32 - bits)), u32::MAX >> (32 - bits)),
        };
        match bits {
            16 if self.has(Self::FLOAT) => from_f16(value as _).to_bits(),
            _ if self.has(Self::FRACTIONS) => (value as f32 / greatest as f32).max(-1.0).to_bits(),
            _ => value as u32,
        }
    }
}
