//! Which uninitialised bytes of an allocation a kernel put there, by copying them.

use crate::Fault;
use std::{collections::BTreeMap, ops::Range, sync::Arc};

/// Runs that one allocation remembers. A finding needs only one.
const MOST_RUNS: usize = 4096;

/// Disjoint runs of bytes, by start. A byte that has been initialised since may still be in one.
#[derive(Clone, Default)]
pub(crate) struct Copies(BTreeMap<usize, Run>);

#[derive(Clone)]
struct Run {
    end: usize,
    /// The copy that began the run.
    copy: Arc<Fault>,
}

impl Copies {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The parts of runs that lie in `range`, in order.
    pub fn within(&self, range: Range<usize>) -> impl Iterator<Item = (Range<usize>, &Arc<Fault>)> {
        let first = self.0.range(..range.start).next_back().map_or(range.start, |(&start, _)| start);
        let runs = self.0.range(first..range.end);
        runs.map(move |(&start, run)| (start.max(range.start)..run.end.min(range.end), &run.copy))
            .filter(|(part, _)| !part.is_empty())
    }

    #[inline]
    pub fn forget(&mut self, range: Range<usize>) {
        if !self.is_empty() && !range.is_empty() {
            self.cut(range);
        }
    }

    fn cut(&mut self, range: Range<usize>) {
        while let Some((&start, run)) = self.0.range_mut(..range.end).next_back()
            && run.end > range.start
        {
            let tail = (run.end > range.end).then(|| run.clone());
            run.end = range.start;
            if start >= range.start {
                self.0.remove(&start);
            }
            self.0.extend(tail.map(|tail| (range.end, tail)));
        }
    }

    /// Adds `range`, which is in no run, to the run just before it if `continues` that one's copy.
    pub fn extend(&mut self, range: &Range<usize>, continues: impl Fn(&Fault) -> bool) -> bool {
        let before = self.0.range_mut(..range.start).next_back().map(|(_, run)| run);
        before
            .filter(|run| run.end == range.start && continues(&run.copy))
            .map(|run| run.end = range.end)
            .is_some()
    }

    pub fn has_room(&self) -> bool {
        self.0.len() < MOST_RUNS
    }

    /// Begins a run at `range`, which is in no other.
    pub fn insert(&mut self, range: Range<usize>, copy: Arc<Fault>) {
        if self.has_room() {
            self.0.insert(range.start, Run { end: range.end, copy });
        }
    }
}
