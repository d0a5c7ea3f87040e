//! Simulated allocations.

mod byte_set;
mod copies;
mod shadow;

pub use byte_set::ByteSet;
pub(crate) use byte_set::runs_of;

use crate::Fault;
use copies::Copies;
use shadow::Shadow;
use std::{fmt, ops::Range, sync::Arc};

/// One allocation: its bytes, and which of them are initialised.
///
/// Host pages are committed as they are touched, so a huge allocation is cheap until it is used.
/// Like a slice, every method panics on a range that lies outside the allocation.
#[derive(Clone)]
pub struct Memory {
    len: usize,
    words: Vec<u128>,
    shadow: Shadow,
    pub(crate) copies: Copies,
}

impl Memory {
    /// An allocation of `len` uninitialised bytes, which read as zero.
    ///
    /// # Panics
    /// If the host has no room for it; [`Memory::try_new`] does not.
    pub fn new(len: usize) -> Self {
        Self::try_new(len).expect("the host has room for the simulated allocation")
    }

    /// Like [`Memory::new`], but `None` if the host has no room.
    pub fn try_new(len: usize) -> Option<Self> {
        let words = bytemuck::try_zeroed_vec(len.div_ceil(size_of::<u128>())).ok()?;
        let memory = Self { len, words, shadow: Shadow::new(len)?, copies: Copies::default() };
        crate::room::is_left_after(len).then_some(memory)
    }

    /// The size in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the size is zero.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether every byte is initialised.
    #[inline]
    pub fn is_initialised(&self) -> bool {
        self.shadow.is_full()
    }

    /// Every byte, initialised or not, aligned for any element type.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len]
    }

    /// Every byte. Follow a write through this slice with [`Memory::mark_initialised`].
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.len]
    }

    /// Stores `data` at `offset`.
    pub fn write(&mut self, offset: usize, data: &[u8]) {
        let range = offset..offset + data.len();
        self.bytes_mut()[range.clone()].copy_from_slice(data);
        self.mark_initialised(range);
    }

    /// Fills `out` from `offset`, whether or not those bytes are initialised.
    pub fn read(&self, offset: usize, out: &mut [u8]) {
        out.copy_from_slice(&self.bytes()[offset..offset + out.len()]);
    }

    /// Repeats `pattern` over `range`, cutting the last copy short if need be.
    ///
    /// # Panics
    /// If `pattern` is empty and `range` is not.
    pub fn fill(&mut self, range: Range<usize>, pattern: &[u8]) {
        let bytes = &mut self.bytes_mut()[range.clone()];
        assert!(bytes.is_empty() || !pattern.is_empty(), "a fill needs a pattern");
        let mut done = pattern.len().min(bytes.len());
        bytes[..done].copy_from_slice(&pattern[..done]);
        while done < bytes.len() {
            let more = done.min(bytes.len() - done);
            bytes.copy_within(..more, done);
            done += more;
        }
        self.mark_initialised(range);
    }

    /// Copies `range` of `source` to `offset`. Uninitialised bytes stay so in the copy.
    pub fn copy_from(&mut self, offset: usize, source: &Memory, range: Range<usize>) {
        self.write(offset, &source.bytes()[range.clone()]);
        self.receive(range.start, offset, source.shadow.gaps(range.clone()), source.copied_gaps(range));
    }

    /// Like [`Memory::copy_from`] within one allocation. The two ranges may overlap.
    pub fn copy_within(&mut self, range: Range<usize>, offset: usize) {
        self.bytes_mut().copy_within(range.clone(), offset);
        let gaps: Vec<_> = self.shadow.gaps(range.clone()).collect();
        let copied: Vec<_> = self.copied_gaps(range.clone()).collect();
        self.mark_initialised(offset..offset + range.len());
        self.receive(range.start, offset, gaps, copied);
    }

    /// Takes on the uninitialised runs of what was copied from the offset `from` to `to`.
    fn receive(
        &mut self,
        from: usize,
        to: usize,
        gaps: impl IntoIterator<Item = Range<usize>>,
        copied: impl IntoIterator<Item = (Range<usize>, Arc<Fault>)>,
    ) {
        let moved = |range: Range<usize>| range.start - from + to..range.end - from + to;
        gaps.into_iter().for_each(|gap| self.discard(moved(gap)));
        copied.into_iter().for_each(|(gap, copy)| self.copies.insert(moved(gap), copy));
    }

    fn copied_gaps(&self, range: Range<usize>) -> impl Iterator<Item = (Range<usize>, Arc<Fault>)> {
        let runs = self.copies.within(range);
        runs.flat_map(|(run, copy)| self.shadow.gaps(run).map(|gap| (gap, Arc::clone(copy))))
    }

    /// The first bytes in `range` that a kernel filled with a copy of an uninitialised value, and
    /// that copy. It is no fault until they are used, so ask this before taking them as a result.
    ///
    /// Bytes that nothing has written do not count, nor does the padding of a struct.
    pub fn uninitialised_copy(&self, range: Range<usize>) -> Option<(Range<usize>, Arc<Fault>)> {
        self.check(&range);
        self.copied_gaps(range).next()
    }

    /// Marks `range` as initialised, leaving its bytes as they are.
    #[inline]
    pub fn mark_initialised(&mut self, range: Range<usize>) {
        self.check(&range);
        if !self.shadow.is_surely_set(&range) {
            self.shadow.set(range, true);
        }
    }

    /// Marks `range` as uninitialised, leaving its bytes as they are.
    pub fn discard(&mut self, range: Range<usize>) {
        self.check(&range);
        self.copies.forget(range.clone());
        self.shadow.set(range, false);
    }

    /// The offset, within the allocation, of the first uninitialised byte in `range`.
    #[inline]
    pub fn first_uninitialised(&self, range: Range<usize>) -> Option<usize> {
        self.check(&range);
        if self.shadow.is_surely_set(&range) { None } else { self.shadow.find(range, false) }
    }

    /// The maximal uninitialised runs within `range`, in order.
    pub fn uninitialised(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        self.check(&range);
        self.shadow.gaps(range)
    }

    #[inline]
    fn check(&self, range: &Range<usize>) {
        assert!(range.start <= range.end && range.end <= self.len, "range outside the allocation");
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").field("len", &self.len).finish_non_exhaustive()
    }
}
