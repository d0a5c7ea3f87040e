//! Which bytes of an allocation are initialised.

use smallvec::SmallVec;
use std::ops::Range;

pub(super) const PAGE: usize = 4096;
pub(super) const WORD: usize = 64;

/// A count of initialised bytes for each page, over a bit for each byte.
///
/// A page's bits mean something only while the page is partly initialised, so whole pages change
/// state without touching, or committing, their part of the bitmap.
#[derive(Clone)]
pub(super) struct Shadow {
    len: usize,
    /// How many bytes are initialised in all.
    total: usize,
    counts: SmallVec<[u16; 8]>,
    bits: SmallVec<[u64; 4]>,
}

impl Shadow {
    pub fn new(len: usize) -> Option<Self> {
        Some(Self { len, total: 0, counts: zeroed(len.div_ceil(PAGE))?, bits: zeroed(len.div_ceil(WORD))? })
    }

    #[inline]
    fn page_len(&self, page: usize) -> usize {
        PAGE.min(self.len - page * PAGE)
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.total == self.len
    }

    #[inline]
    fn page_is_full(&self, page: usize) -> bool {
        usize::from(self.counts[page]) == self.page_len(page)
    }

    /// A quick test with false negatives: whether all of `range` is initialised.
    #[inline]
    pub fn is_surely_set(&self, range: &Range<usize>) -> bool {
        self.is_full()
            || range.len().wrapping_sub(1) < PAGE
                && self.page_is_full(range.start / PAGE)
                && self.page_is_full((range.end - 1) / PAGE)
    }

    /// The first byte in `range` whose state is `state`.
    pub fn find(&self, range: Range<usize>, state: bool) -> Option<usize> {
        pieces(range, PAGE).find_map(|piece| {
            let page = piece.start / PAGE;
            let full = self.page_is_full(page);
            if full || self.counts[page] == 0 {
                return (full == state).then_some(piece.start);
            }
            pieces(piece, WORD).find_map(|piece| {
                let word = self.bits[piece.start / WORD];
                let hits = if state { word } else { !word } & bit_mask(&piece);
                (hits != 0).then(|| piece.start / WORD * WORD + hits.trailing_zeros() as usize)
            })
        })
    }

    pub fn set(&mut self, range: Range<usize>, state: bool) {
        for piece in pieces(range, PAGE) {
            let page = piece.start / PAGE;
            let page_len = self.page_len(page);
            let (goal, opposite) = if state { (page_len, 0) } else { (0, page_len) };
            let mut count = usize::from(self.counts[page]);
            if count == goal {
                continue;
            }
            if piece.len() == page_len {
                self.recount(page, goal);
                continue;
            }
            if count == opposite {
                let first = page * PAGE / WORD;
                self.bits[first..first + page_len.div_ceil(WORD)].fill(if state { 0 } else { !0 });
            }
            for piece in pieces(piece, WORD) {
                let word = &mut self.bits[piece.start / WORD];
                let flips = if state { !*word } else { *word } & bit_mask(&piece);
                *word ^= flips;
                let flipped = flips.count_ones() as usize;
                count = if state { count + flipped } else { count - flipped };
            }
            self.recount(page, count);
        }
    }

    #[inline]
    fn recount(&mut self, page: usize, count: usize) {
        self.total = self.total + count - usize::from(self.counts[page]);
        self.counts[page] = count as u16;
    }

    /// The maximal uninitialised runs within `range`, in order.
    pub fn gaps(&self, mut range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            let start = self.find(range.clone(), false)?;
            range.start = self.find(start..range.end, true).unwrap_or(range.end);
            Some(start..range.start)
        })
    }
}

/// Zeroed storage: inline when small, and otherwise committed only as it is touched.
fn zeroed<T: bytemuck::Pod, const N: usize>(len: usize) -> Option<SmallVec<[T; N]>> {
    if len <= N {
        return Some(SmallVec::from_buf_and_len([T::zeroed(); N], len));
    }
    bytemuck::try_zeroed_vec(len).ok().map(SmallVec::from_vec)
}

/// Cuts `range` at the multiples of `unit`.
#[inline]
pub(super) fn pieces(mut range: Range<usize>, unit: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let start = range.start;
        (start < range.end).then(|| {
            range.start = range.end.min((start / unit + 1) * unit);
            start..range.start
        })
    })
}

/// The bits of a non-empty range that lies within one word.
#[inline]
pub(super) fn bit_mask(piece: &Range<usize>) -> u64 {
    (!0 >> (WORD - piece.len())) << (piece.start % WORD)
}
