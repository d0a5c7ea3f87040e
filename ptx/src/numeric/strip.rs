//! Between a warp's registers and the strips that tensor cores work on.
//!
//! A register of an operand holds four words of each of eight lines. One of an accumulator holds four elements of
//! each of eight rows, or four pairs.

use super::matrix::{Fragment, Role};
use super::single::{from_f16, to_f16};
use super::tensor::{Factors, STRIP, Steps, Sums};
use crate::lanes::{Reg, Row};
use crate::syntax::Ty;

/// The most words in a line: 512 bits, in a sparse product or of `b` beside one.
pub const LONGEST_LINE: usize = 16;

/// A strip of `a`, word by word.
pub type Strip = [[u32; STRIP]; LONGEST_LINE];

/// Working storage for products.
#[derive(Default)]
pub struct Operands {
    pub a: Factors,
    pub b: Factors,
}

/// Which lanes of each four hold the metadata of a sparse product.
#[derive(Clone, Copy, Debug)]
pub struct Sparsity {
    pub selector: u32,
}

impl Sparsity {
    /// How many choices of lanes there are, for packed lines of so many words.
    pub fn selectors(ty: Ty, words: u32) -> u32 {
        (if ty.bits() >= 16 { 16 } else { 8 }) / words
    }

    /// Spreads the packed rows over twice as many words, and gives the bytes of each that are present.
    ///
    /// Four bits of metadata place two units among four. A unit is two bytes, or one for types under 16 bits.
    pub fn expand(self, strip: &mut Strip, words: usize, ty: Ty, metadata: &Row) -> [u64; STRIP] {
        let (unit, first) =
            (if ty.bits() >= 16 { 2 } else { 1 }, 4 / Self::selectors(ty, words as u32) * self.selector);
        std::array::from_fn(|row| {
            let packed: [[u8; 4]; LONGEST_LINE] = std::array::from_fn(|word| strip[word][row].to_le_bytes());
            let (mut dense, mut present) = ([[0; 4]; LONGEST_LINE], 0);
            for (nth, bytes) in packed[..words].as_flattened().chunks(unit).enumerate() {
                let (chunk, half) = (nth / 2, row / 8);
                let (lane, nibble) = if unit == 2 {
                    (chunk / 4, half * 4 + chunk % 4)
                } else {
                    (half + chunk / 8 * 2, chunk % 8)
                };
                let index = metadata[row % 8 * 4 + first as usize + lane] >> (4 * nibble + nth % 2 * 2) & 3;
                let at = (4 * chunk + index as usize) * unit;
                dense.as_flattened_mut()[at..at + unit].copy_from_slice(bytes);
                present |= (2 * unit as u64 - 1) << at;
            }
            (0..2 * words).for_each(|word| strip[word][row] = u32::from_le_bytes(dense[word]));
            present
        })
    }
}

impl Fragment {
    #[inline(always)]
    pub fn words(self) -> usize {
        (self.shape.k * self.ty.bits() / 32) as usize
    }

    /// Which of its registers holds a group of eight lines, and of four words of each.
    #[inline(always)]
    fn register(self, lines: usize, words: usize) -> usize {
        match self.role {
            Role::B => lines * (self.words() / 4) + words,
            _ => words * (self.extent().0 as usize / 8) + lines,
        }
    }
}

impl Operands {
    #[inline(always)]
    pub fn read_columns(&mut self, rows: &[Row], (fragment, regs): (Fragment, &[Reg]), steps: Steps) {
        let (lines, words) = (fragment.extent().0 as usize, fragment.words());
        let mut all = [[0; 4]; STRIP * LONGEST_LINE / 4];
        for group in 0..lines / 8 {
            for quad in 0..words / 4 {
                let row = rows[regs[fragment.register(group, quad)] as usize].as_chunks::<4>().0;
                for line in 0..8 {
                    all[(group * 8 + line) * (words / 4) + quad] = row[line];
                }
            }
        }
        self.b.decode(&all.as_flattened()[..lines * words], words, fragment.ty, steps);
    }

    /// Reads strip number `nth` of `a` from registers.
    #[inline(always)]
    pub fn read_strip(
        &mut self,
        rows: &[Row],
        (fragment, regs): (Fragment, &[Reg]),
        nth: usize,
        metadata: Option<(Sparsity, Reg)>,
        steps: Steps,
    ) {
        let mut strip = [[0; STRIP]; LONGEST_LINE];
        for half in 0..(fragment.extent().0 as usize / 8).min(2) {
            for quad in 0..fragment.words() / 4 {
                let row = &rows[regs[fragment.register(2 * nth + half, quad)] as usize];
                for (word, values) in transposed(row).iter().enumerate() {
                    strip[4 * quad + word].as_chunks_mut().0[half] = *values;
                }
            }
        }
        self.decode_strip(&mut strip, fragment, metadata.map(|(it, reg)| (it, &rows[reg as usize])), steps);
    }

    #[inline(always)]
    pub fn decode_strip(
        &mut self,
        strip: &mut Strip,
        of: Fragment,
        metadata: Option<(Sparsity, &Row)>,
        steps: Steps,
    ) {
        let present = metadata.map(|(it, metadata)| it.expand(strip, of.words(), of.ty, metadata));
        let words = of.words() << u32::from(present.is_some());
        self.a.decode(strip[..words].as_flattened(), words, of.ty, steps);
        self.a.present = present;
    }
}

/// For each lane of four, its value in each of the eight groups.
#[inline(always)]
fn transposed(row: &Row) -> [[u32; 8]; 4] {
    let mut columns = [[0; 8]; 4];
    for (group, values) in row.as_chunks::<4>().0.iter().enumerate() {
        for lane in 0..4 {
            columns[lane][group] = values[lane];
        }
    }
    columns
}

/// Eight columns of a strip of results.
#[derive(Clone, Copy)]
pub struct Tile(pub [Sums; 8]);

impl Tile {
    pub const ZERO: Self = Self([[0; STRIP]; 8]);

    /// Reads tile number `nth` of an accumulator, which has one or two `halves` of eight rows.
    #[inline(always)]
    pub fn load(&mut self, rows: &[Row], regs: &[Reg], ty: Ty, nth: usize, halves: usize) {
        for half in 0..halves {
            for odd in 0..2 {
                let row = if ty == Ty::F16 {
                    let pairs = &rows[regs[nth * halves + half] as usize];
                    &Row::from_fn(|lane| from_f16(pairs[lane] >> (16 * odd)).to_bits())
                } else {
                    &rows[regs[2 * (nth * halves + half) + odd] as usize]
                };
                for (lane, values) in transposed(row).iter().enumerate() {
                    self.0[2 * lane + odd].as_chunks_mut().0[half] = *values;
                }
            }
        }
    }

    #[inline(always)]
    pub fn store(&self, rows: &mut [Row], regs: &[Reg], ty: Ty, nth: usize, halves: usize) {
        for half in 0..halves {
            let mut pair = [Row::ZERO; 2];
            for (odd, row) in pair.iter_mut().enumerate() {
                let column = |lane: usize| self.0[2 * lane + odd].as_chunks::<8>().0[half];
                let columns = [column(0), column(1), column(2), column(3)];
                for (group, values) in row.as_chunks_mut::<4>().0.iter_mut().enumerate() {
                    *values = [columns[0][group], columns[1][group], columns[2][group], columns[3][group]];
                }
            }
            if ty == Ty::F16 {
                let half_of = |bits| to_f16(f32::from_bits(bits));
                rows[regs[nth * halves + half] as usize] =
                    Row::from_fn(|lane| half_of(pair[0][lane]) | half_of(pair[1][lane]) << 16);
            } else {
                rows[regs[2 * (nth * halves + half)] as usize] = pair[0];
                rows[regs[2 * (nth * halves + half) + 1] as usize] = pair[1];
            }
        }
    }
}
