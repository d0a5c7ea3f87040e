//! The bytes that a warp's lanes touch, and moving them to and from rows.

use crate::lanes::{LANES, Mask, Row, each, first, lanes_where};
use std::ops::Range;

/// Lanes move this many at a time where they allow it, as those along a tile's row do.
const CHUNK: usize = 8;

#[derive(Clone, Copy)]
pub struct Footprint<'a> {
    /// What to add to an offset, with wrapping, for its generic address and for its place in memory.
    pub address: u64,
    pub start: usize,
    pub offsets: &'a Row,
    pub lanes: Mask,
    pub width: u32,
}

/// `0, step, 2 × step...`, for a step of 0 or of a power of two up to 32.
#[inline(always)]
fn ramp(step: u32) -> &'static Row {
    static RAMPS: [Row; 7] = {
        let (mut ramps, mut at) = ([Row::ZERO; 7], 0);
        while at < 6 * LANES {
            ramps[at / LANES].0[at % LANES] = ((at % LANES) as u32) << (at / LANES);
            at += 1;
        }
        ramps
    };
    // An optimiser that sees the first 0 treats that lane apart, and spoils the vectors.
    std::hint::black_box(&RAMPS[step.trailing_zeros().min(6) as usize])
}

/// The little-endian value of `N` bytes, up to four.
#[inline(always)]
fn word<const N: usize>(bytes: &[u8], at: usize) -> u32 {
    let mut word = [0; 4];
    word[..N].copy_from_slice(&bytes[at..at + N]);
    u32::from_le_bytes(word)
}

/// The values of a chunk whose bytes are consecutive.
#[inline(always)]
fn run<const N: usize>(bytes: &[u8], at: usize) -> [u32; CHUNK] {
    let (bytes, mut values) = (&bytes[at..at + N * CHUNK], [0; CHUNK]);
    if N == 4 && cfg!(target_endian = "little") {
        return bytemuck::pod_read_unaligned(bytes);
    }
    for (nth, value) in values.iter_mut().enumerate() {
        *value = word::<N>(bytes, N * nth);
    }
    values
}

impl Footprint<'_> {
    #[inline(always)]
    pub fn address_of(&self, lane: usize) -> u64 {
        self.address.wrapping_add(self.offsets[lane].into())
    }

    #[inline(always)]
    fn at(&self, lane: usize) -> usize {
        self.start.wrapping_add(self.offsets[lane] as usize)
    }

    #[inline(always)]
    pub fn bytes_of(&self, lane: usize) -> Range<usize> {
        self.at(lane)..self.at(lane) + self.width as usize
    }

    /// From the first byte touched to the last.
    #[inline(always)]
    pub fn span(&self) -> Range<usize> {
        let (least, greatest) = (self.offsets.least(self.lanes), self.offsets.greatest(self.lanes));
        self.start.wrapping_add(least as usize)
            ..self.start.wrapping_add(greatest as usize) + self.width as usize
    }

    /// Whether the lanes are consecutive, and so are their bytes.
    #[inline(always)]
    pub fn is_dense(&self) -> bool {
        let (lead, ramp) = (first(self.lanes) % LANES, ramp(self.width));
        let origin = self.offsets[lead].wrapping_sub(ramp[lead]);
        let in_step = lanes_where(|lane| self.offsets[lane] == origin.wrapping_add(ramp[lane]));
        let run = self.lanes >> lead;
        self.lanes & !in_step == 0 && run & run.wrapping_add(1) == 0
    }

    /// Whether all of a chunk's lanes are active, and their offsets rise as `ramp` does.
    #[inline(always)]
    fn follows(&self, chunk: usize, ramp: &Row) -> bool {
        let (offsets, mut strays) = (&self.offsets.as_chunks::<CHUNK>().0[chunk], 0);
        for nth in 0..CHUNK {
            strays |= offsets[nth] ^ offsets[0].wrapping_add(ramp[nth]);
        }
        (self.lanes >> (chunk * CHUNK)) as u8 == !0 && strays == 0
    }

    #[inline(always)]
    fn lanes_of(&self, chunk: usize) -> impl Iterator<Item = usize> {
        each(self.lanes & 0xff << (chunk * CHUNK))
    }

    /// Reads word number `word` of each lane's bytes.
    #[inline(always)]
    pub fn gather(&self, bytes: &[u8], word: usize, row: &mut Row) {
        match self.width {
            1 => self.gather_as::<1>(bytes, row),
            2 => self.gather_as::<2>(bytes, row),
            _ => self.gather_as::<4>(&bytes[4 * word..], row),
        }
    }

    /// Writes word number `word` of each lane's bytes, and gives the lanes that changed something.
    #[inline(always)]
    pub fn scatter(&self, bytes: &mut [u8], word: usize, row: &Row) -> Mask {
        match self.width {
            1 => self.scatter_as::<1>(bytes, row),
            2 => self.scatter_as::<2>(bytes, row),
            _ => self.scatter_as::<4>(&mut bytes[4 * word..], row),
        }
    }

    #[inline(always)]
    fn gather_as<const N: usize>(&self, bytes: &[u8], row: &mut Row) {
        let (rising, level) = (ramp(N as u32), ramp(0));
        for (chunk, values) in row.as_chunks_mut::<CHUNK>().0.iter_mut().enumerate() {
            if self.follows(chunk, rising) {
                *values = run::<N>(bytes, self.at(chunk * CHUNK));
            } else if self.follows(chunk, level) {
                *values = [word::<N>(bytes, self.at(chunk * CHUNK)); CHUNK];
            } else {
                for lane in self.lanes_of(chunk) {
                    values[lane % CHUNK] = word::<N>(bytes, self.at(lane));
                }
            }
        }
    }

    #[inline(always)]
    fn scatter_as<const N: usize>(&self, bytes: &mut [u8], row: &Row) -> Mask {
        let (rising, new, mut old) = (ramp(N as u32), *row, *row);
        for (chunk, old) in old.as_chunks_mut::<CHUNK>().0.iter_mut().enumerate() {
            if self.follows(chunk, rising) {
                let at = self.at(chunk * CHUNK);
                *old = run::<N>(bytes, at);
                let bytes = &mut bytes[at..at + N * CHUNK];
                for nth in 0..CHUNK {
                    bytes[N * nth..][..N].copy_from_slice(&new[chunk * CHUNK + nth].to_le_bytes()[..N]);
                }
            } else {
                for lane in self.lanes_of(chunk) {
                    let at = self.at(lane);
                    old[lane % CHUNK] = word::<N>(bytes, at);
                    bytes[at..at + N].copy_from_slice(&new[lane].to_le_bytes()[..N]);
                }
            }
        }
        lanes_where(|lane| (old[lane] ^ new[lane]) << (32 - 8 * N) != 0)
    }
}
