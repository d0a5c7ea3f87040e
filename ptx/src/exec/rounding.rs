//! Tells the lanes that store one reduction's result from those that store unrelated values.
//!
//! After a butterfly every lane has the whole sum, but each half of the warp may have rounded it in its
//! own way. Whichever lane's store is the last, the result is right.

use crate::footprint::Footprint;
use crate::lanes::{LANES, Mask, Reg, Row, each};

/// How far two `f32` results may differ, beside their own size and beside that of their terms.
const OF_RESULT: f32 = 1.0 / (1 << 16) as f32;
const OF_TERMS: f32 = 1.0 / (1 << 20) as f32;
const OF_DOUBLE: f64 = 1.0 / (1u64 << 32) as f64;
/// For 16-bit floats, in units of the last place.
const OF_HALF: u16 = 2;

/// How much may have cancelled at each stage of a warp's latest butterfly, which leaves its rounding behind.
#[derive(Default)]
pub struct Terms([f32; LANES.ilog2() as usize]);

impl Terms {
    #[inline(always)]
    pub fn note(&mut self, values: &Row, lanes: Mask) {
        const SIGN: u32 = 1 << 31;
        // Flipping a sign bit makes the magnitudes of one sign the greatest numbers.
        let [negative, positive] = [0, SIGN]
            .map(|flip| Row::from_fn(|lane| values[lane] ^ flip).greatest(lanes).saturating_sub(SIGN));
        self.0.rotate_left(1);
        self.0[0] = f32::from_bits(negative.min(positive));
    }

    /// Before a store of `words`: the lanes that share an address, and nearly store what is there by then.
    pub fn lanes_that_agree(
        &self,
        footprint: &Footprint<'_>,
        bytes: &[u8],
        rows: &[Row],
        words: &[Reg],
    ) -> Mask {
        let largest = self.0.into_iter().filter(|it| it.is_finite()).fold(0.0, f32::max);
        let (width, mut agreed) = (footprint.width as usize, 0);
        for (_, lanes) in footprint.offsets.groups(footprint.lanes).filter(|it| it.1.count_ones() > 1) {
            let mut there = [0u32; 8];
            let place = footprint.bytes_of(crate::lanes::first(lanes));
            bytemuck::bytes_of_mut(&mut there)[..width].copy_from_slice(&bytes[place]);
            let mut first = None;
            for lane in each(lanes) {
                let new =
                    std::array::from_fn(|nth| words.get(nth).map_or(0, |&reg| rows[reg as usize][lane]));
                // Small steps from lane to lane must not add up.
                let others = [&there, &*first.get_or_insert(new)];
                agreed |= Mask::from(others.iter().all(|it| are_close(it, &new, width, largest))) << lane;
                there = new;
            }
        }
        agreed
    }
}

fn are_close(a: &[u32; 8], b: &[u32; 8], width: usize, largest_term: f32) -> bool {
    let singles = |nth: usize| {
        let [x, y] = [a[nth], b[nth]].map(f32::from_bits);
        let tolerance = (OF_RESULT * x.abs().min(y.abs())).max(OF_TERMS * largest_term);
        // A subnormal is far likelier to be a small integer.
        a[nth] == b[nth] || !x.is_subnormal() && !y.is_subnormal() && (x - y).abs() <= tolerance
    };
    let doubles = |nth: usize| {
        let [x, y] = [a, b].map(|it| f64::from_bits(crate::lanes::join(it[2 * nth], it[2 * nth + 1])));
        x.to_bits() == y.to_bits() || x.is_normal() && (x - y).abs() <= OF_DOUBLE * x.abs().min(y.abs())
    };
    match width {
        1 => false,
        2 => (a[0] as u16).abs_diff(b[0] as u16) <= OF_HALF,
        _ => (0..width / 4).all(singles) || width >= 8 && (0..width / 8).all(doubles),
    }
}
