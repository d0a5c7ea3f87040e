//! Predicting a group's next run from its earlier ones.
//!
//! Only a run that was predicted may start before the replicas have compared it. Replicas with the
//! same history make the same prediction, so two different programs never both start. A poor
//! prediction costs time, and is never wrong.

use std::collections::VecDeque;

/// Loops of up to half as many runs are learned.
const MOST_RUNS: usize = 4096;

/// Expects each run to repeat the one that came a fixed number of runs before.
#[derive(Default)]
pub(super) struct Predictor {
    /// The digests of the latest runs' signatures, newest first.
    history: VecDeque<u64>,
    /// Where the expected digest is in `history`.
    expected: usize,
}

impl Predictor {
    /// Adds a run to the history, and says whether it was predicted. A new signature never is.
    pub fn observe(&mut self, digest: u64) -> bool {
        let is_predicted = self.history.get(self.expected) == Some(&digest);
        self.history.truncate(MOST_RUNS - 1);
        self.history.push_front(digest);
        if !is_predicted {
            self.expected = period(self.history.make_contiguous()) - 1;
        }
        is_predicted
    }
}

/// The shift at which the most of the first items repeat, or 1 if none does. It is the Z algorithm.
///
/// The largest shift wins a tie. The smallest would expect a long stretch of one program to end at
/// every run, because the previous stretch ended after each of its suffixes.
fn period(items: &[u64]) -> usize {
    let (mut matches, mut known) = (vec![0; items.len()], 0..0);
    for shift in 1..items.len() {
        let least = if shift < known.end { matches[shift - known.start].min(known.end - shift) } else { 0 };
        let more = items[least..].iter().zip(&items[shift + least..]).take_while(|(a, b)| a == b).count();
        matches[shift] = least + more;
        if shift + matches[shift] > known.end {
            known = shift..shift + matches[shift];
        }
    }
    (1..items.len()).filter(|&shift| matches[shift] > 0).max_by_key(|&shift| matches[shift]).unwrap_or(1)
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn misses(predictor: &mut Predictor, runs: &[u64]) -> usize {
        runs.iter().filter(|&&digest| !predictor.observe(digest)).count()
    }

    /// Every list of so many runs of three programs.
    fn all_lists(len: u32) -> impl Iterator<Item = Vec<u64>> {
        (0..3u64.pow(len)).map(move |list| (0..len).map(|place| list / 3u64.pow(place) % 3).collect())
    }

    #[test]
    fn at_most_one_program_is_predicted_and_never_a_new_one() {
        for history in (0..7).flat_map(all_lists) {
            let is_predicted = |&next: &u64| {
                let mut predictor = Predictor::default();
                misses(&mut predictor, &history);
                predictor.observe(next)
            };
            let predicted = Vec::from_iter((0..4).filter(is_predicted));
            assert!(predicted.len() <= 1 && predicted.iter().all(|it| history.contains(it)), "{history:?}");
        }
    }

    #[test]
    fn a_new_program_is_expected_to_run_again() {
        assert_eq!(misses(&mut Predictor::default(), &[1, 2, 3, 3]), 3);
    }

    #[test]
    fn a_loop_is_learned_in_two_rounds() {
        let accumulate = [vec![1; 7], vec![2]].concat();
        let nested = [accumulate.repeat(100), vec![3; 50], vec![4]].concat();
        let longest = Vec::from_iter(0..MOST_RUNS as u64 / 2);
        for body in (1..8).flat_map(all_lists).chain([nested, longest]) {
            let mut predictor = Predictor::default();
            misses(&mut predictor, &[&[8, 9], &body[..], &body[..]].concat());
            assert_eq!(misses(&mut predictor, &body.repeat(4)), 0, "{body:?}");
        }
    }

    #[test]
    fn a_break_in_a_loop_costs_a_few_misses() {
        for body in [&[1][..], &[1, 2], &[1, 1, 1, 2]] {
            let mut predictor = Predictor::default();
            misses(&mut predictor, &body.repeat(10));
            for rounds in [300, 20, 5000, 5000, 700, 9000] {
                let count = misses(&mut predictor, &[&[7], &body.repeat(rounds)[..]].concat());
                assert!(count <= 6, "{count} misses in {rounds} rounds of {body:?}");
            }
            assert_eq!(predictor.history.len(), MOST_RUNS);
        }
    }
}
