//! Running one test under many schedules.

mod diagnose;
mod environment;
mod report;
mod run;
mod search;

use std::fmt::{self, Debug};
use std::time::Duration;

use greenroom_model::{Client, ClientOptions, Error, Result};

pub(crate) use self::environment::Environment;
pub(crate) use self::run::environment;
use self::run::{Purpose, Run, Trial};
pub use self::run::{faults, simulator};
use self::search::Search;
use crate::options::seed_from_env;
use crate::threads::{Plan, Schedule};
use crate::{Chooser, SimOptions};

/// Runs `test` once for each of `seeds` seeds, each time with a new client on a new simulator.
///
/// The seed schedules the devices, the runtime's own threads, and those from [`spawn`](crate::spawn),
/// [`scope`](crate::scope) and [`spawn_task`](crate::spawn_task). Every run must return the same
/// value. After each, the client is shut down and checked for leaks. With `GREENROOM_SEED` set, only
/// that seed runs. `GREENROOM_FAULTS`, `GREENROOM_MEMORY_LIMIT`, `GREENROOM_ALLOW` and `GREENROOM_DENY` apply to
/// each run, and `GREENROOM_TRACE` gets the run that failed, or else the last. A warning is printed once, and
/// fails no run. [`Explorer`] takes options, and gives a failure instead of panicking.
///
/// ```
/// greenroom_sim::explore(20, |client| {
///     let x = client.device(0)?.upload(&[1, 2, 3], [3])?;
///     assert_eq!(x.to_vec::<i32>().wait()?, [1, 2, 3]);
///     Ok(())
/// });
/// ```
///
/// # Panics
/// At the first error, panic or finding, with a shrunk schedule and the command that replays it.
#[track_caller]
pub fn explore<T: PartialEq + Debug>(seeds: u64, test: impl FnMut(&Client) -> Result<T>) {
    or_panic(|explorer| explorer.run(seeds, test));
}

/// Runs `test` as [`explore`] does, under the one schedule that `bytes` stand for. Any bytes will do, so they
/// can come from `cargo fuzz` or a proptest strategy. They also decide each [`choose`](crate::choose).
///
/// ```ignore
/// libfuzzer_sys::fuzz_target!(|bytes: &[u8]| greenroom::sim::fuzz(bytes, my_test));
/// ```
///
/// # Panics
/// If the run fails, with a shrunk schedule and the call of [`replay`] that runs it again.
#[track_caller]
pub fn fuzz<T: PartialEq + Debug>(bytes: &[u8], test: impl FnMut(&Client) -> Result<T>) {
    or_panic(|explorer| explorer.fuzz(bytes, test));
}

/// Runs `test` under the seed and the schedule that a report gave. It means the same until the code changes.
///
/// # Panics
/// As [`explore`] does.
#[track_caller]
pub fn replay<T: PartialEq + Debug>(seed: u64, schedule: &str, test: impl FnMut(&Client) -> Result<T>) {
    or_panic(|explorer| explorer.replay(seed, schedule, test));
}

#[track_caller]
fn or_panic(search: impl FnOnce(Explorer) -> Result<()>) {
    let explorer = |options| Explorer { simulator: SimOptions { seed: 0, ..options }, ..Explorer::default() };
    if let Err(error) = SimOptions::from_env().map(explorer).and_then(search) {
        panic!("{}", report::for_a_panic(&error));
    }
}

/// The settings of an exploration.
///
/// Its methods give the first failure. The message says how to replay it, and the
/// [`Finding`](crate::Finding), if there is one, is its cause.
///
/// ```
/// # use greenroom_sim::{Explorer, Finding, FindingKind};
/// let leaky = Explorer::default().run(10, |client| client.device(0)?.upload(&[1], [1]).map(std::mem::forget));
/// assert_eq!(leaky.unwrap_err().find_cause::<Finding>().unwrap().kind, FindingKind::Leak);
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explorer {
    /// The simulator of every run. Its seed is the first one tried, and its `progress` and
    /// `longest_sleep` are not used.
    pub simulator: SimOptions,
    /// The client of every run. Events are always tracked.
    pub client: ClientOptions,
    /// How long, in real time, a thread that is not scheduled may take to end a wait before that
    /// counts as a deadlock. Two seconds by default.
    pub patience: Duration,
    /// How many times the threads may poll, sleep or yield while no work ends, no promise is resolved and
    /// no thread starts or ends. A million by default. Time is then hurried past any deadline, and if
    /// nothing comes of that either, it is a deadlock.
    pub poll_budget: u64,
    /// The most runs spent on shrinking a failure, which also stops after ten seconds. 200 by default.
    pub shrink_runs: usize,
}

impl Default for Explorer {
    fn default() -> Self {
        let (simulator, client) = Default::default();
        Self { simulator, client, patience: Duration::from_secs(2), poll_budget: 1_000_000, shrink_runs: 200 }
    }
}

/// How far an exhaustive search goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bounds {
    /// The most times that one run takes the turn from a thread that could go on.
    pub preemptions: usize,
    /// The search gives up after this many runs: 10,000 by default.
    pub runs: u64,
}

impl Bounds {
    /// Schedules with up to this many preemptions. One or two find most bugs.
    pub fn preemptions(preemptions: usize) -> Self {
        Self { preemptions, runs: 10_000 }
    }
}

/// What an exhaustive search covered without a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "the search may have stopped before it finished"]
#[non_exhaustive]
pub struct Coverage {
    /// The schedules that ran.
    pub runs: u64,
    /// Whether those were all that the bound on preemptions allows. It is false too if a run did
    /// not follow its schedule, as when a thread blocks outside greenroom.
    pub finished: bool,
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict =
            if self.finished { "which is all within the bound" } else { "and others were not tried" };
        write!(f, "{} schedule(s) passed, {verdict}", self.runs)
    }
}

impl Explorer {
    /// As [`explore`].
    pub fn run<T: PartialEq + Debug>(
        &self,
        seeds: u64,
        test: impl FnMut(&Client) -> Result<T>,
    ) -> Result<()> {
        if seeds == 0 {
            return Err(Error::invalid("an exploration needs at least one seed"));
        }
        let (mut search, first) = (Search::new(self, test), self.simulator.seed);
        match (seed_from_env()?, schedule_from_env()?) {
            (None, None) => {
                (0..seeds).try_for_each(|offset| search.check(Trial::drawn(first.wrapping_add(offset))))
            }
            (seed, None) => search.replay(Trial::drawn(first), Trial::drawn(seed.unwrap_or(first))),
            (seed, Some(schedule)) => {
                search.replay(Trial::drawn(first), Trial::written(seed.unwrap_or(first), schedule))
            }
        }?;
        search.keep_last_trace()
    }

    /// Runs `test` under every schedule of its threads and the runtime's within `bounds`, and with
    /// every value of each [`choose`](crate::choose). The devices follow the one seed.
    pub fn exhaust<T: PartialEq + Debug>(
        &self,
        bounds: Bounds,
        test: impl FnMut(&Client) -> Result<T>,
    ) -> Result<Coverage> {
        let (mut search, seed) = (Search::new(self, test), seed_from_env()?.unwrap_or(self.simulator.seed));
        let coverage = match schedule_from_env()? {
            None => search.exhaust(seed, bounds)?,
            Some(schedule) => {
                search.replay(Trial::written(seed, Schedule::default()), Trial::written(seed, schedule))?;
                Coverage { runs: 1, finished: false }
            }
        };
        search.keep_last_trace().map(|()| coverage)
    }

    /// As [`fuzz`].
    pub fn fuzz<T: PartialEq + Debug>(
        &self,
        bytes: &[u8],
        test: impl FnMut(&Client) -> Result<T>,
    ) -> Result<()> {
        let mut search = Search::new(self, test);
        search.fuzz(Trial::fuzzed(bytes)).and_then(|()| search.keep_last_trace())
    }

    /// As [`replay`].
    pub fn replay<T: PartialEq + Debug>(
        &self,
        seed: u64,
        schedule: &str,
        test: impl FnMut(&Client) -> Result<T>,
    ) -> Result<()> {
        let mut search = Search::new(self, test);
        search.replay(Trial::written(seed, Schedule::default()), Trial::written(seed, schedule.parse()?))?;
        search.keep_last_trace()
    }

    /// Runs `test` once, with a fuzzer's bytes making every choice. Even bytes schedule the threads,
    /// and odd ones the devices. Unlike [`fuzz`](Self::fuzz) it gives the test's value, and shrinks nothing.
    pub fn run_bytes<T>(&self, bytes: &[u8], test: impl FnOnce(&Client) -> Result<T>) -> Result<T> {
        let half = |first| Chooser::from_bytes(Vec::from_iter(bytes.iter().copied().skip(first).step_by(2)));
        let trial = Trial { seed: self.simulator.seed, devices: half(1), plan: Plan::drawn(half(0)) };
        let Run { outcome, trace, .. } = self.run_once(trial, Purpose::Search, test);
        let kept = trace.map_or(Ok(()), |trace| trace.keep());
        outcome.and_then(|value| kept.map(|()| value))
    }
}

fn schedule_from_env() -> Result<Option<Schedule>> {
    let text = std::env::var_os("GREENROOM_SCHEDULE").filter(|text| !text.is_empty());
    let schedule = text.map(|text| text.to_string_lossy().parse::<Schedule>());
    schedule.transpose().map_err(|error| error.context("GREENROOM_SCHEDULE"))
}
