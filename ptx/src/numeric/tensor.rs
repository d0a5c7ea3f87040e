//! The dot products of tensor cores, rounded as an H100 or an H200 rounds them.
//!
//! The terms of a sum are exact. They are aligned to the greatest exponent among them and cut short there, and only
//! then added, so their order does not matter. A column of 16 results is one vector.

use super::float::{Exact, Format, Round, power_of_two};
use super::single::{canonical, from_f16, to_f16};
use crate::syntax::Ty;
use std::ops::Range;

/// The rows of `a` that are multiplied together.
pub const STRIP: usize = 16;
/// One column of results, as `f32` or `s32` bits.
pub type Sums = [u32; STRIP];

/// The bits that a term keeps below the greatest exponent.
const KEPT_BITS: i32 = 25;
/// The same for [`Steps::Short`], whose result has no more.
const SHORT_BITS: i32 = 13;
/// The least exponent that terms are aligned to.
const LEAST_ALIGNMENT: i32 = -133;
/// Stands for the exponent of zero, which takes no part in the alignment.
const NO_EXPONENT: i16 = -1000;
/// Factors with exponents up to this, either way, have exact products in `f32`, also once they are aligned.
const TAME: i16 = 50;

/// How a dot product is split up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Steps {
    /// All at once.
    One,
    /// Four `tf32` products at a time.
    Fours,
    /// For 8-bit floats in `mma`: two steps, which take two products in turn. `c` is added last.
    Interleaved,
    /// For 8-bit floats in `wgmma`: all at once, with few bits.
    Short,
}

/// The elements of an operand. The first of each word comes first, then the second of each, and so on.
#[derive(Default)]
pub struct Factors {
    /// `f32` or `s32` bits. Single bits stay in their words.
    values: Vec<u32>,
    exponents: Vec<i16>,
    /// The words in a line, and the elements in a word.
    words: usize,
    parts: usize,
    is_tame: bool,
    /// For a sparse `a`: the bytes of each row that it has.
    pub present: Option<[u64; STRIP]>,
}

/// What is done with the factors.
#[derive(Clone, Copy, Debug)]
pub struct Arithmetic {
    pub steps: Steps,
    /// The type of the factors, of which only the kind and width count, and that of the results.
    pub factors: Ty,
    pub results: Ty,
    /// For integers.
    pub saturates: bool,
    /// For single bits: whether they are compared, as opposed to multiplied.
    pub differs: bool,
}

#[inline(always)]
fn exponent(value: u32, least: i32) -> i16 {
    if value << 1 == 0 { NO_EXPONENT } else { ((value >> 23 & 0xff) as i32 - 127).max(least) as i16 }
}

#[inline(always)]
fn from_e4m3(bits: u32) -> f32 {
    let value = from_f16((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256.0;
    if bits & 0x7f == 0x7f { f32::NAN } else { value }
}

impl Factors {
    /// `all` holds lines of `words` each: one after the other for `b`, and word by word for a strip of `a`.
    #[inline(always)]
    pub fn decode(&mut self, all: &[u32], words: usize, ty: Ty, steps: Steps) {
        let bits = if ty == Ty::B1 { 32 } else { ty.bits() };
        (self.words, self.parts, self.present) = (words, 32 / bits as usize, None);
        self.values.resize(all.len() * self.parts, 0);
        for (part, values) in (0..).zip(self.values.chunks_exact_mut(all.len())) {
            macro_rules! each {
                (|$word:ident| $value:expr) => {
                    for (value, &$word) in values.iter_mut().zip(all) {
                        *value = $value;
                    }
                };
            }
            let (down, up) = (part * bits, 32 - (part + 1) * bits);
            match ty {
                Ty::F16 => each!(|word| from_f16(word >> down).to_bits()),
                Ty::Bf16 => each!(|word| word >> down << 16),
                Ty::Tf32 => each!(|word| word & !0x1fff),
                Ty::E5m2 => each!(|word| from_f16(word >> down << 8).to_bits()),
                Ty::E4m3 => each!(|word| from_e4m3(word >> down).to_bits()),
                _ if ty.is_signed() => each!(|word| ((word << up) as i32 >> (32 - bits)) as u32),
                _ => each!(|word| word << up >> (32 - bits)),
            }
        }
        let Some(format) = Format::of(ty) else { return };
        let least = if steps == Steps::Interleaved { Format::F16 } else { format }.least_exponent();
        self.exponents.resize(self.values.len(), 0);
        let mut is_wild = false;
        for (to, &value) in self.exponents.iter_mut().zip(&self.values) {
            *to = exponent(value, least);
            is_wild |= (*to != NO_EXPONENT) & (to.abs() > TAME);
        }
        self.is_tame = !is_wild;
    }

    /// Changes the sign of every float.
    pub fn negate(&mut self) {
        self.values.iter_mut().for_each(|value| *value ^= 1 << 31);
    }
}

/// The products of one step: which parts of which words of a line.
struct Terms<'a> {
    a: &'a Factors,
    b: &'a Factors,
    column: usize,
    parts: Range<usize>,
    words: Range<usize>,
}

impl Terms<'_> {
    /// For one part: the rows' factors from `of_a`, and the column's from `of_b`.
    #[inline(always)]
    fn of<'s, T>(
        &self,
        part: usize,
        of_a: &'s [T],
        of_b: &'s [T],
        stride: usize,
    ) -> (&'s [[T; STRIP]], &'s [T]) {
        let (words, len) = (self.a.words, self.words.len());
        let rows = &of_a.as_chunks().0[part * words + self.words.start..][..len];
        (rows, &of_b[part * stride + self.column * words + self.words.start..][..len])
    }
}

impl Arithmetic {
    /// Adds to `sums` the products of a strip of `a` with some columns of `b`, from number `first` on.
    #[inline(always)]
    pub fn accumulate(&self, a: &Factors, b: &Factors, first: usize, sums: &mut [Sums]) {
        let stride = b.values.len() / b.parts;
        for (column, sums) in (first..).zip(sums) {
            let mut terms = Terms { a, b, column, parts: 0..a.parts, words: 0..a.words };
            if self.results == Ty::S32 {
                self.add_integers(&terms, stride, sums);
                continue;
            }
            let (c, is_interleaved) = (*sums, self.steps == Steps::Interleaved);
            if is_interleaved {
                *sums = [0; STRIP];
            }
            for step in 0..if is_interleaved || self.steps == Steps::Fours { 2 } else { 1 } {
                match self.steps {
                    Steps::Fours => terms.words = 4 * step..4 * step + 4,
                    Steps::Interleaved => terms.parts = 2 * step..2 * step + 2,
                    Steps::One | Steps::Short => {}
                }
                if !(a.is_tame && b.is_tame && self.step_in_vectors(&terms, stride, sums)) {
                    self.step_exactly(&terms, stride, sums);
                }
            }
            if is_interleaved {
                for row in 0..STRIP {
                    let sum = canonical(f32::from_bits(sums[row]) + f32::from_bits(c[row]));
                    sums[row] = if self.results == Ty::F16 { from_f16(to_f16(sum)) } else { sum }.to_bits();
                }
            }
        }
    }

    #[inline(always)]
    fn add_integers(&self, terms: &Terms<'_>, stride: usize, sums: &mut Sums) {
        let mut dots = [0u32; STRIP];
        for part in terms.parts.clone() {
            let (rows, column) = terms.of(part, &terms.a.values, &terms.b.values, stride);
            for (a, &b) in rows.iter().zip(column) {
                if self.factors == Ty::B1 {
                    for row in 0..STRIP {
                        dots[row] += if self.differs { a[row] ^ b } else { a[row] & b }.count_ones();
                    }
                } else {
                    for row in 0..STRIP {
                        dots[row] = dots[row].wrapping_add(a[row].wrapping_mul(b));
                    }
                }
            }
        }
        for row in 0..STRIP {
            let (sum, dot) = (sums[row] as i32, dots[row] as i32);
            sums[row] = if self.saturates { sum.saturating_add(dot) } else { sum.wrapping_add(dot) } as u32;
        }
    }

    fn kept_bits(&self) -> i32 {
        if self.steps == Steps::Short { SHORT_BITS } else { KEPT_BITS }
    }

    /// The bits of an `f64` sum that an `f32` result drops.
    fn dropped_bits(&self) -> u64 {
        (1 << (52 - self.kept_bits().min(23))) - 1
    }

    fn least_exponent(&self) -> i32 {
        if self.results == Ty::F16 { Format::F16 } else { Format::F32 }.least_exponent()
    }

    /// One step on tame factors. Gives `false`, having changed nothing, if the sums so far are not tame enough.
    #[inline(always)]
    fn step_in_vectors(&self, terms: &Terms<'_>, stride: usize, sums: &mut Sums) -> bool {
        let (mut tops, mut is_wild, least) = ([0i16; STRIP], false, self.least_exponent());
        for row in 0..STRIP {
            let exponent = exponent(sums[row], least);
            is_wild |= (exponent != NO_EXPONENT) & (exponent.abs() > 2 * TAME);
            tops[row] = exponent.max(-2 * TAME);
        }
        if is_wild {
            return false;
        }
        for part in terms.parts.clone() {
            let (rows, column) = terms.of(part, &terms.a.exponents, &terms.b.exponents, stride);
            for (a, &b) in rows.iter().zip(column) {
                for row in 0..STRIP {
                    tops[row] = tops[row].max(a[row] + b);
                }
            }
        }
        let (mut scales, mut dots, kept) = ([0f32; STRIP], [0i32; STRIP], self.kept_bits());
        for row in 0..STRIP {
            scales[row] = f32::from_bits(((127 + kept - i32::from(tops[row])) as u32) << 23);
        }
        // SAFETY: each value is finite and under twice the power of its exponent, and `tops` has the greatest
        // exponent of any term. So a scaled term is under 2^27.
        let cut = |term: f32| unsafe { term.to_int_unchecked::<i32>() };
        for part in terms.parts.clone() {
            let (rows, column) = terms.of(part, &terms.a.values, &terms.b.values, stride);
            for (a, &b) in rows.iter().zip(column) {
                for row in 0..STRIP {
                    // At most 16 terms of that size are not zero, so the sum fits.
                    let term = cut(f32::from_bits(a[row]) * f32::from_bits(b) * scales[row]);
                    dots[row] = dots[row].wrapping_add(term);
                }
            }
        }
        let (dropped, is_half) = (self.dropped_bits(), self.results == Ty::F16);
        let mut totals = [0u64; STRIP];
        for row in 0..STRIP {
            let c = cut(f32::from_bits(sums[row]) * scales[row]);
            totals[row] = (f64::from(dots[row]) + f64::from(c)).to_bits();
        }
        if is_half {
            // An odd last bit stands for what is cut off, so that rounding again is still correct.
            for total in &mut totals {
                *total = *total & !ODD_BITS | (u64::from(*total & ODD_BITS != 0) * (ODD_BITS + 1));
            }
        } else {
            for total in &mut totals {
                *total &= !dropped;
            }
        }
        for row in 0..STRIP {
            let unit = f32::from_bits((254 << 23) - scales[row].to_bits());
            sums[row] = (f64::from_bits(totals[row]) as f32 * unit).to_bits();
        }
        if is_half {
            for sum in sums {
                *sum = (from_f16(to_f16(f32::from_bits(*sum))) + 0.0).to_bits();
            }
        }
        true
    }

    /// One step on any values, a row at a time.
    #[inline(never)]
    fn step_exactly(&self, terms: &Terms<'_>, stride: usize, sums: &mut Sums) {
        let (a, b, widen) = (terms.a, terms.b, |bits| f64::from(f32::from_bits(bits)));
        for (row, sum) in sums.iter_mut().enumerate() {
            let products = terms.parts.clone().flat_map(|part| {
                let (rows, column) = terms.of(part, &a.values, &b.values, stride);
                let (of_rows, of_column) = terms.of(part, &a.exponents, &b.exponents, stride);
                let byte = move |nth| (terms.words.start + nth) * 4 + part * 4 / a.parts;
                let present = (0..column.len())
                    .filter(move |&nth| a.present.is_none_or(|it| it[row] >> byte(nth) & 1 != 0));
                present.map(move |nth| {
                    (widen(rows[nth][row]) * widen(column[nth]), of_rows[nth][row] + of_column[nth])
                })
            });
            let all = products.chain([(widen(*sum), exponent(*sum, self.least_exponent()))]);
            // Infinity and NaN pass through. All else is summed exactly.
            let top = all.clone().fold(LEAST_ALIGNMENT, |top, (_, exponent)| top.max(exponent.into()));
            let scale = power_of_two(self.kept_bits() - top);
            let total = all.fold(0.0, |total, (term, _)| total + (term * scale).trunc()) / scale;
            *sum = self.round(total);
        }
    }

    fn round(&self, total: f64) -> u32 {
        let rounded = match total.abs() {
            _ if self.results == Ty::F16 => from_f16(Format::F16.encode(total, Round::NearestEven) as u32),
            size if size < power_of_two(128) => {
                let short = f64::from_bits(total.to_bits() & !self.dropped_bits());
                f32::from_bits(Format::F32.round(Exact::from(short), Round::Zero) as u32)
            }
            _ => total as f32,
        };
        canonical(rounded + 0.0).to_bits()
    }
}

/// The bits of an `f64` that lie below those of an `f32`.
const ODD_BITS: u64 = (1 << 29) - 1;

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{Rng, SeedableRng};

    #[test]
    fn vectors_give_the_bits_of_exact_arithmetic() {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
        // Each with the bits that keep its values finite and tame.
        let kinds = [
            (Ty::F16, Steps::One, 0xfbff_fbff, 0),
            (Ty::Bf16, Steps::One, 0x8fff_8fff, 0x3000_3000),
            (Ty::Tf32, Steps::Fours, 0x87ff_ffff, 0x4000_0000),
            (Ty::E4m3, Steps::Interleaved, 0xf7f7_f7f7, 0),
            (Ty::E5m2, Steps::Short, 0xfbfb_fbfb, 0),
        ];
        for (factors, steps, mask, set) in kinds.repeat(200) {
            for results in [Ty::F32, Ty::F16] {
                // Factors that are all alike and great make the largest sums.
                let alike = if random.next_u32() % 4 == 0 { mask & 0x7f7f_7f7f } else { 0 };
                let [mut a, b] = [STRIP, 1].map(|lines| {
                    let words =
                        Vec::from_iter((0..8 * lines).map(|_| (random.next_u32() | alike) & mask | set));
                    let mut decoded = Factors::default();
                    decoded.decode(&words, 8, factors, steps);
                    decoded
                });
                let c: Sums = std::array::from_fn(|_| match results {
                    Ty::F16 => from_f16(random.next_u32() & 0xfbff).to_bits(),
                    _ => (random.next_u32() & 0x9fff_ffff) + 0x3000_0000,
                });
                let arithmetic = Arithmetic { steps, factors, results, saturates: false, differs: false };
                assert!(a.is_tame && b.is_tame);
                let [fast, exact] = [true, false].map(|is_tame| {
                    let mut sums = [c];
                    a.is_tame = is_tame;
                    arithmetic.accumulate(&a, &b, 0, &mut sums);
                    sums
                });
                assert_eq!(fast, exact, "{arithmetic:?}");
            }
        }
    }
}
