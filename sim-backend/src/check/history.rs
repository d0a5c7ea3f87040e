//! The accesses to a range of bytes that a later access could still race with.

use std::collections::BTreeMap;
use std::ops::Range;

use smallvec::SmallVec;

/// A recorded access.
pub(crate) trait Stamp: Clone {
    /// The sequence that it belongs to. Accesses of one lane are ordered among themselves.
    fn lane(&self) -> usize;
}

/// For each byte, its last write and each lane's last read since.
pub(crate) struct History<T> {
    /// Disjoint spans, by their first byte.
    spans: BTreeMap<u64, Box<Span<T>>>,
    /// Spans visited since the last sweep, which pays for the next.
    visits: usize,
}

#[derive(Clone)]
struct Span<T> {
    end: u64,
    write: Option<T>,
    /// Sorted by lane.
    reads: SmallVec<[T; 1]>,
}

impl<T> Default for History<T> {
    fn default() -> Self {
        Self { spans: BTreeMap::new(), visits: 0 }
    }
}

impl<T: Stamp> Span<T> {
    fn empty(end: u64) -> Box<Self> {
        Box::new(Self { end, write: None, reads: SmallVec::new() })
    }

    fn record(&mut self, writes: bool, stamp: T) {
        if writes {
            self.write = Some(stamp);
            self.reads.clear();
            return;
        }
        match self.reads.binary_search_by_key(&stamp.lane(), T::lane) {
            Ok(at) => self.reads[at] = stamp,
            Err(at) => self.reads.insert(at, stamp),
        }
    }
}

impl<T: Stamp> History<T> {
    /// An earlier access that conflicts with this one and is not `ordered` before it, with some of
    /// the bytes that they share.
    pub fn conflict(
        &self,
        bytes: Range<u64>,
        writes: bool,
        mut ordered: impl FnMut(&T) -> bool,
    ) -> Option<(&T, Range<u64>)> {
        let before_end = self.spans.range(..bytes.end).rev();
        before_end.take_while(|(_, span)| span.end > bytes.start).find_map(|(&start, span)| {
            let reads = if writes { &span.reads[..] } else { &[] };
            let earlier = reads.iter().chain(&span.write).find(|stamp| !ordered(stamp))?;
            Some((earlier, start.max(bytes.start)..span.end.min(bytes.end)))
        })
    }

    /// Records an access to `bytes`, which is not empty and has no conflict.
    pub fn record(&mut self, bytes: Range<u64>, writes: bool, stamp: T) {
        if let Some(span) = self.spans.get_mut(&bytes.start).filter(|span| span.end == bytes.end) {
            return span.record(writes, stamp);
        }
        self.split_at(bytes.start);
        self.split_at(bytes.end);
        if writes {
            self.spans.extract_if(bytes.clone(), |_, _| true).for_each(drop);
        }
        let mut at = bytes.start;
        while at < bytes.end {
            let next = self.spans.range(at..bytes.end).next().map_or(bytes.end, |(&start, _)| start);
            let span = self.spans.entry(at).or_insert_with(|| Span::empty(next));
            span.record(writes, stamp.clone());
            at = span.end;
            self.visits += 1;
        }
    }

    /// Now and then drops the spans whose accesses are all `settled`: ordered before all to come.
    pub fn tidy(&mut self, settled: impl Fn(&T) -> bool) {
        if self.visits > self.spans.len() / 2 + 8 {
            self.spans.retain(|_, span| !span.reads.iter().chain(&span.write).all(&settled));
            self.visits = 0;
        }
    }

    fn split_at(&mut self, at: u64) {
        if let Some((_, span)) = self.spans.range_mut(..at).next_back().filter(|(_, span)| span.end > at) {
            let tail = span.clone();
            span.end = at;
            self.spans.insert(at, tail);
        }
    }
}
