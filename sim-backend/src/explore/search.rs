//! Judging runs against each other, enumerating schedules, and shrinking one that fails.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use greenroom_model::{Client, Error, ErrorKind, Result};

use super::environment::Trace;
use super::report::Replay;
use super::run::{Purpose, Run, Trial};
use super::{Bounds, Coverage, Explorer, diagnose, report};
use crate::threads::{Decision, Occasion, Record, Schedule};
use crate::{Finding, FindingKind, Level, Site};

const LONGEST_SHRINK: Duration = Duration::from_secs(10);

pub(super) struct Search<'a, T, F> {
    explorer: &'a Explorer,
    test: F,
    /// The first run's seed and value.
    expected: Option<(u64, T, Option<Site>)>,
    /// Of the last run that passed.
    trace: Option<Trace>,
}

/// A run that failed.
pub(super) struct Failure {
    pub error: Error,
    pub record: Record,
    pub trace: Option<Trace>,
}

/// A run whose later decisions have alternatives that are still to be tried.
struct Branch {
    schedule: Schedule,
    preemptions: usize,
    untried: Vec<Decision>,
}

impl<'a, T: PartialEq + Debug, F: FnMut(&Client) -> Result<T>> Search<'a, T, F> {
    pub fn new(explorer: &'a Explorer, test: F) -> Self {
        Self { explorer, test, expected: None, trace: None }
    }

    pub fn keep_last_trace(&self) -> Result<()> {
        self.trace.iter().try_for_each(Trace::keep)
    }

    pub fn check(&mut self, trial: Trial) -> Result<()> {
        self.check_for(trial, Purpose::Search).map(drop)
    }

    /// As [`replay`](Self::replay), beside the plain order of the same seed.
    pub fn fuzz(&mut self, trial: Trial) -> Result<()> {
        if size_of::<T>() > 0 {
            self.check_for(Trial::written(trial.seed, Schedule::default()), Purpose::Fuzz)?;
        }
        self.check_for(trial, Purpose::Fuzz).map(drop)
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
        let started = Instant::now();
        let Run { outcome, record, trace, .. } = self.run(trial.clone(), purpose);
        let Err(error) = outcome else {
            self.trace = trace;
            return Ok(record);
        };
        let is_slow = started.elapsed() > LONGEST_SHRINK.saturating_add(self.explorer.patience);
        let (first, way) = (Failure { error, record, trace }, Replay::after(purpose));
        if let Some(escape) = first.record.escape.clone() {
            return Err(report::unsteady(first, &trial, &escape, way));
        }
        if is_slow || first.record.has_stalled {
            return Err(report::unshrunk(first, &trial, way));
        }
        Err(match self.fails_again(trial.clone(), &first.error) {
            Some(failure) => report::shrunk(self.shrink(trial.seed, failure), trial.seed, way),
            None => report::unsteady(first, &trial, "it did not fail in the same way a second time", way),
        })
    }

    fn run(&mut self, trial: Trial, purpose: Purpose) -> Run<()> {
        let seed = trial.seed;
        let Run { outcome, record, trace, split_mask } =
            self.explorer.run_once(trial, purpose, &mut self.test);
        Run {
            outcome: outcome.and_then(|value| self.compare(seed, value, split_mask.clone())),
            record,
            trace,
            split_mask,
        }
    }

    fn compare(&mut self, seed: u64, value: T, split_mask: Option<Site>) -> Result<()> {
        let Some((first_seed, first, first_split_mask)) = &self.expected else {
            self.expected = Some((seed, value, split_mask));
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
        let mut difference = diagnose::difference([*first_seed, seed], &texts);
        if let Some(site) = split_mask.or_else(|| first_split_mask.clone()) {
            difference.blame_split_mask(site);
        }
        let difference = difference.replayed_by(Some(seed));
        let mut levels = self.explorer.simulator.levels.clone();
        levels.add_from_env()?;
        if levels.of(&difference) == Level::Allow { Ok(()) } else { Err(difference.into()) }
    }

    fn fails_again(&mut self, trial: Trial, like: &Error) -> Option<Failure> {
        let Run { outcome, record, trace, .. } = self.run(trial, Purpose::Shrink);
        let is_alike = |error: &Error| kind_of(error) == kind_of(like) && record.escape.is_none();
        outcome.err().filter(is_alike).map(|error| Failure { error, record, trace })
    }

    /// Takes out ever smaller stretches of departures, for as long as the run still fails.
    fn shrink(&mut self, seed: u64, mut best: Failure) -> Failure {
        let count = |record: &Record| record.decisions.iter().filter(|at| at.is_departure()).count();
        let (started, mut stretch, mut end) = (Instant::now(), count(&best.record), count(&best.record));
        for _ in (0..self.explorer.shrink_runs).take_while(|_| started.elapsed() < LONGEST_SHRINK) {
            if end == 0 {
                end = count(&best.record);
                stretch = if stretch > 1 { stretch.div_ceil(2).min(end) } else { 0 };
            }
            if stretch == 0 {
                break;
            }
            // From the back, where taking one out disturbs the fewest others.
            let removed = end.saturating_sub(stretch)..end;
            let departures = best.record.decisions.iter().filter(|at| at.is_departure()).enumerate();
            let kept = departures.filter(|(index, _)| !removed.contains(index)).map(|(_, decision)| decision);
            best = self.fails_again(Trial::written(seed, Schedule::of(kept)), &best.error).unwrap_or(best);
            end = removed.start.min(count(&best.record));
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
