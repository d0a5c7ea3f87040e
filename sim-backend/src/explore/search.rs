//! Judging runs against each other, enumerating schedules, and shrinking one that fails.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use greenroom_model::{Client, Error, ErrorKind, Result};

use super::run::{Purpose, Run, Trial};
use super::{Bounds, Coverage, Explorer, diagnose, report};
use crate::threads::{Decision, Occasion, Record, Schedule};
use crate::{Finding, FindingKind};

const LONGEST_SHRINK: Duration = Duration::from_secs(10);

pub(super) struct Search<'a, T, F> {
    explorer: &'a Explorer,
    test: F,
    /// The first run's seed and value.
    expected: Option<(u64, T)>,
}

/// A run whose later decisions have alternatives that are still to be tried.
struct Branch {
    schedule: Schedule,
    preemptions: usize,
    untried: Vec<Decision>,
}

impl<'a, T: PartialEq + Debug, F: FnMut(&Client) -> Result<T>> Search<'a, T, F> {
    pub fn new(explorer: &'a Explorer, test: F) -> Self {
        Self { explorer, test, expected: None }
    }

    pub fn check(&mut self, trial: Trial) -> Result<()> {
        self.check_for(trial, Purpose::Search).map(drop)
    }

    /// Runs one trial alone, after the one that gives the value to compare with, if values can differ.
    pub fn replay(&mut self, first: Trial, trial: Trial) -> Result<()> {
        if size_of::<T>() > 0 {
            self.check(first)?;
        }
        self.check(trial)
    }

    /// Depth first: each schedule is an earlier one with one more departure, after its last.
    pub fn exhaust(&mut self, seed: u64, bounds: Bounds) -> Result<Coverage> {
        let (mut runs, mut is_faithful) = (0, true);
        let (mut branches, mut next) = (Vec::new(), Some((Schedule::default(), 0)));
        while let Some((schedule, preemptions)) = next.take_if(|_| runs < bounds.runs) {
            let record = self.check_for(Trial::written(seed, schedule.clone()), Purpose::Enumerate)?;
            runs += 1;
            is_faithful &= record.escape.is_none() && Schedule::of(&record.decisions).0 == schedule.0;

            let mut untried = record.decisions;
            untried.drain(..untried.iter().rposition(Decision::is_departure).map_or(0, |last| last + 1));
            untried.retain(|at| at.occasion != Occasion::Preemption || preemptions < bounds.preemptions);
            untried.reverse();
            branches.push(Branch { schedule, preemptions, untried });
            while next.is_none()
                && let Some(branch) = branches.last_mut()
            {
                next = branch.take_alternative();
                branches.pop_if(|_| next.is_none());
            }
        }
        Ok(Coverage { runs, finished: next.is_none() && is_faithful })
    }

    fn check_for(&mut self, trial: Trial, purpose: Purpose) -> Result<Record> {
        let Run { outcome, record } = self.run(trial.clone(), purpose);
        let Err(error) = outcome else { return Ok(record) };
        if let Some(escape) = record.escape {
            return Err(report::unsteady(error, &trial, &escape));
        }
        Err(match self.fails_again(trial.clone(), &error) {
            Some(failure) => {
                let (error, record) = self.shrink(trial.seed, failure);
                report::shrunk(error, trial.seed, &record)
            }
            None => report::unsteady(error, &trial, "it did not fail in the same way a second time"),
        })
    }

    fn run(&mut self, trial: Trial, purpose: Purpose) -> Run<()> {
        let seed = trial.seed;
        let Run { outcome, record } = self.explorer.run_once(trial, purpose, &mut self.test);
        Run { outcome: outcome.and_then(|value| self.compare(seed, value)), record }
    }

    fn compare(&mut self, seed: u64, value: T) -> Result<()> {
        let Some((first_seed, first)) = &self.expected else {
            self.expected = Some((seed, value));
            return Ok(());
        };
        if *first == value {
            return Ok(());
        }
        let texts = [first, &value].map(|value| format!("{value:?}"));
        // A NaN differs from itself, but prints the same.
        if texts[0] == texts[1] {
            return Ok(());
        }
        Err(diagnose::difference([*first_seed, seed], &texts).replayed_by(Some(seed)).into())
    }

    fn fails_again(&mut self, trial: Trial, like: &Error) -> Option<(Error, Record)> {
        let Run { outcome, record } = self.run(trial, Purpose::Shrink);
        let is_alike = |error: &Error| kind_of(error) == kind_of(like) && record.escape.is_none();
        outcome.err().filter(is_alike).map(|error| (error, record))
    }

    /// Takes out ever smaller stretches of departures, for as long as the run still fails.
    fn shrink(&mut self, seed: u64, mut best: (Error, Record)) -> (Error, Record) {
        let count = |record: &Record| record.decisions.iter().filter(|at| at.is_departure()).count();
        let (started, mut stretch, mut end) = (Instant::now(), count(&best.1), count(&best.1));
        for _ in (0..self.explorer.shrink_runs).take_while(|_| started.elapsed() < LONGEST_SHRINK) {
            if end == 0 {
                end = count(&best.1);
                stretch = if stretch > 1 { stretch.div_ceil(2).min(end) } else { 0 };
            }
            if stretch == 0 {
                break;
            }
            // From the back, where taking one out disturbs the fewest others.
            let removed = end.saturating_sub(stretch)..end;
            let departures = best.1.decisions.iter().filter(|at| at.is_departure()).enumerate();
            let kept = departures.filter(|(index, _)| !removed.contains(index)).map(|(_, decision)| decision);
            best = self.fails_again(Trial::written(seed, Schedule::of(kept)), &best.0).unwrap_or(best);
            end = removed.start.min(count(&best.1));
        }
        best
    }
}

impl Branch {
    fn take_alternative(&mut self) -> Option<(Schedule, usize)> {
        let decision = self.untried.last_mut()?;
        let mut schedule = self.schedule.clone();
        schedule.0.insert(decision.moment, decision.options.remove(1));
        let preemptions = self.preemptions + usize::from(decision.occasion == Occasion::Preemption);
        self.untried.pop_if(|decision| decision.options.len() == 1);
        Some((schedule, preemptions))
    }
}

fn kind_of(error: &Error) -> (ErrorKind, Option<FindingKind>) {
    (error.kind(), error.find_cause::<Finding>().map(|finding| finding.kind))
}
