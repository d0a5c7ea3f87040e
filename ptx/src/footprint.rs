//! The bytes that a warp's lanes touch, and moving them to and from rows.

use crate::lanes::{ALL, LANES, Mask, Reg, Row, each, first, lanes_where};
use bytemuck::{cast_slice, cast_slice_mut};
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
    /// Whether it is a whole warp's, and dense: the usual case.
    is_whole_run: bool,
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

/// Whether each lane's bytes follow those of the lane before.
#[inline(always)]
pub fn is_run(offsets: &Row, width: u32) -> bool {
    if offsets[LANES - 1].checked_sub(offsets[0]) != Some((LANES as u32 - 1) * width) {
        return false;
    }
    let ramp = ramp(width);
    Row::from_fn(|lane| offsets[lane].wrapping_sub(ramp[lane])).is_all(offsets[0])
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

impl<'a> Footprint<'a> {
    #[inline(always)]
    pub fn new(address: u64, start: usize, offsets: &'a Row, lanes: Mask, width: u32) -> Self {
        Self { address, start, offsets, lanes, width, is_whole_run: lanes == ALL && is_run(offsets, width) }
    }

    /// That of a whole warp, whose offsets pass [`is_run`].
    #[inline(always)]
    pub fn of_run((address, start): (u64, usize), offsets: &'a Row, width: u32) -> Self {
        Self { address, start, offsets, lanes: ALL, width, is_whole_run: true }
    }

    /// The same with its byte `first` at `at`.
    #[inline(always)]
    pub fn moved(self, first: usize, at: usize) -> Self {
        Self { start: self.start.wrapping_add(at).wrapping_sub(first), ..self }
    }

    /// The part that belongs to `lanes`.
    #[inline(always)]
    pub fn of_lanes(self, lanes: Mask) -> Self {
        Self { lanes: self.lanes & lanes, is_whole_run: self.is_whole_run && lanes == ALL, ..self }
    }

    /// The same with another copy of its offsets, or with a placeholder while it is stored.
    #[inline(always)]
    pub fn with_offsets(self, offsets: &Row) -> Footprint<'_> {
        let Self { address, start, lanes, width, is_whole_run, .. } = self;
        Footprint { address, start, offsets, lanes, width, is_whole_run }
    }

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
        if self.is_whole_run {
            return self.at(0)..self.at(0) + LANES * self.width as usize;
        }
        let (least, greatest) = (self.offsets.least(self.lanes), self.offsets.greatest(self.lanes));
        self.start.wrapping_add(least as usize)
            ..self.start.wrapping_add(greatest as usize) + self.width as usize
    }

    /// The bytes, if they are a whole warp's and consecutive.
    #[inline(always)]
    pub fn whole_run(&self) -> Option<Range<usize>> {
        self.is_whole_run.then(|| self.at(0)..self.at(0) + LANES * self.width as usize)
    }

    /// Asks the host for the bytes that the block's other warps will probably want. They run in no order
    /// that its own prefetcher could follow.
    #[inline(always)]
    pub fn prefetch_neighbours(&self, bytes: &[u8]) {
        #[cfg(target_arch = "x86_64")]
        if self.is_whole_run {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            const STRETCH: usize = 1024;
            let start = bytes.as_ptr().wrapping_add(self.at(0) / STRETCH * STRETCH);
            for line in 0..STRETCH / 64 {
                // SAFETY: every x86-64 processor has SSE, and a prefetch of any address does no harm.
                unsafe { _mm_prefetch::<_MM_HINT_T0>(start.wrapping_add(64 * line).cast()) };
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        let _ = bytes;
    }

    /// Whether the lanes are consecutive, and so are their bytes.
    #[inline(always)]
    pub fn is_dense(&self) -> bool {
        if self.is_whole_run {
            return true;
        }
        let (lead, ramp) = (first(self.lanes) % LANES, ramp(self.width));
        let origin = self.offsets[lead].wrapping_sub(ramp[lead]);
        let in_step = lanes_where(|lane| self.offsets[lane] == origin.wrapping_add(ramp[lane]));
        let run = self.lanes >> lead;
        self.lanes & !in_step == 0 && run & run.wrapping_add(1) == 0
    }

    /// Gives ranges that together are exactly the bytes touched. Lanes that follow or repeat their
    /// neighbour share one.
    #[inline(always)]
    pub fn for_each_run(&self, mut visit: impl FnMut(Range<usize>)) {
        if self.is_whole_run {
            return visit(self.span());
        }
        let mut before = Row::ZERO;
        before[1..].copy_from_slice(&self.offsets[..LANES - 1]);
        let is_near = |lane: usize| {
            (self.offsets[lane] >= before[lane])
                & (self.offsets[lane].wrapping_sub(before[lane]) <= self.width)
        };
        let continuing = lanes_where(is_near) & self.lanes & self.lanes << 1;
        for (first, last) in each(self.lanes & !continuing).zip(each(self.lanes & !(continuing >> 1))) {
            visit(self.at(first)..self.at(last) + self.width as usize);
        }
    }

    /// For each chunk, the active lanes whose offsets rise from its first by `step`, and those
    /// whose offsets equal its first.
    #[inline(always)]
    fn patterns(&self, step: u32) -> [[u8; LANES / CHUNK]; 2] {
        let mut firsts = Row::ZERO;
        for (chunk, firsts) in firsts.as_chunks_mut::<CHUNK>().0.iter_mut().enumerate() {
            *firsts = [self.offsets[chunk * CHUNK]; CHUNK];
        }
        // As in `ramp`.
        let firsts = std::hint::black_box(&firsts);
        let rise = |lane: usize| self.offsets[lane].wrapping_sub(firsts[lane]);
        let ramp = ramp(step);
        let rising = lanes_where(|lane| rise(lane) == ramp[lane] % (CHUNK as u32 * step));
        [
            (rising & self.lanes).to_le_bytes(),
            (lanes_where(|lane| rise(lane) == 0) & self.lanes).to_le_bytes(),
        ]
    }

    #[inline(always)]
    fn lanes_of(&self, chunk: usize) -> impl Iterator<Item = usize> {
        each(self.lanes & 0xff << (chunk * CHUNK))
    }

    /// Reads each lane's bytes into the rows `words`.
    #[inline(always)]
    pub fn gather(&self, bytes: &[u8], rows: &mut [Row], words: &[Reg]) {
        match self.width {
            1 => self.gather_as::<1>(bytes, &mut rows[words[0] as usize]),
            2 => self.gather_as::<2>(bytes, &mut rows[words[0] as usize]),
            4 => self.gather_as::<4>(bytes, &mut rows[words[0] as usize]),
            8 => self.gather_vectors::<2>(bytes, rows, words),
            _ => {
                for (nth, words) in words.chunks(4).enumerate() {
                    self.gather_vectors::<4>(&bytes[16 * nth..], rows, words);
                }
            }
        }
    }

    /// Writes each lane's bytes from the rows `words`, and gives the lanes that changed something.
    #[inline(always)]
    pub fn scatter(&self, bytes: &mut [u8], rows: &[Row], words: &[Reg]) -> Mask {
        match self.width {
            1 => self.scatter_as::<1>(bytes, &rows[words[0] as usize]),
            2 => self.scatter_as::<2>(bytes, &rows[words[0] as usize]),
            4 => self.scatter_as::<4>(bytes, &rows[words[0] as usize]),
            8 => self.scatter_vectors::<2>(bytes, rows, words),
            _ => {
                let mut changed = 0;
                for (nth, words) in words.chunks(4).enumerate() {
                    changed |= self.scatter_vectors::<4>(&mut bytes[16 * nth..], rows, words);
                }
                changed
            }
        }
    }

    /// Fetches each lane's `N` words at once, and then transposes them.
    #[inline(always)]
    fn gather_vectors<const N: usize>(&self, bytes: &[u8], rows: &mut [Row], words: &[Reg]) {
        let mut vectors = [[0u32; N]; LANES];
        if self.is_whole_run && self.width as usize == 4 * N {
            cast_slice_mut(vectors.as_flattened_mut()).copy_from_slice(&bytes[self.at(0)..][..4 * N * LANES]);
        } else {
            for lane in each(self.lanes) {
                cast_slice_mut(&mut vectors[lane]).copy_from_slice(&bytes[self.at(lane)..][..4 * N]);
            }
        }
        let mut columns = [Row::ZERO; N];
        for (lane, vector) in vectors.iter().enumerate() {
            for word in 0..N {
                columns[word][lane] = u32::from_le(vector[word]);
            }
        }
        for (column, &reg) in columns.iter().zip(words) {
            rows[reg as usize].blend(column, self.lanes);
        }
    }

    #[inline(always)]
    fn scatter_vectors<const N: usize>(&self, bytes: &mut [u8], rows: &[Row], words: &[Reg]) -> Mask {
        let columns: [&Row; N] = std::array::from_fn(|word| &rows[words[word] as usize]);
        let (mut vectors, mut changed) = ([[0u32; N]; LANES], 0);
        for (lane, vector) in vectors.iter_mut().enumerate() {
            for word in 0..N {
                vector[word] = columns[word][lane].to_le();
            }
        }
        for lane in each(self.lanes) {
            let (old, new) = (&mut bytes[self.at(lane)..][..4 * N], cast_slice::<_, u8>(&vectors[lane]));
            changed |= Mask::from(old != new) << lane;
            old.copy_from_slice(new);
        }
        changed
    }

    #[inline(always)]
    fn gather_as<const N: usize>(&self, bytes: &[u8], row: &mut Row) {
        if self.is_whole_run {
            let bytes = &bytes[self.at(0)..][..N * LANES];
            return *row = Row::from_fn(|lane| word::<N>(bytes, N * lane));
        }
        let [rising, level] = self.patterns(N as u32);
        for (chunk, values) in row.as_chunks_mut::<CHUNK>().0.iter_mut().enumerate() {
            if rising[chunk] == !0 {
                *values = run::<N>(bytes, self.at(chunk * CHUNK));
            } else if level[chunk] == !0 {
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
        if self.is_whole_run {
            let bytes = &mut bytes[self.at(0)..][..N * LANES];
            let changed = lanes_where(|lane| (word::<N>(bytes, N * lane) ^ row[lane]) << (32 - 8 * N) != 0);
            for lane in 0..LANES {
                bytes[N * lane..][..N].copy_from_slice(&row[lane].to_le_bytes()[..N]);
            }
            return changed;
        }
        let ([rising, _], new, mut old) = (self.patterns(N as u32), *row, *row);
        for (chunk, old) in old.as_chunks_mut::<CHUNK>().0.iter_mut().enumerate() {
            if rising[chunk] == !0 {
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
