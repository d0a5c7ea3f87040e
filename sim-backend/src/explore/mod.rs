//! Running one test under many schedules.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use greenroom_model::{Client, ClientOptions, Error, ErrorKind, Result};

use crate::options::seed_from_env;
use crate::{SimOptions, Simulator};

/// Runs `test` once for each of `seeds` seeds, each time with a new client on a new simulator.
///
/// After each run the client is shut down and checked for leaks. With `GREENROOM_SEED` set, only
/// that seed runs. [`Explorer`] takes options, and gives a failure instead of panicking.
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
/// At the first error, panic, finding or leak, with a report that names the seed.
#[track_caller]
pub fn explore(seeds: u64, test: impl FnMut(&Client) -> Result<()>) {
    let explorer = SimOptions::from_env().map(|simulator| Explorer { simulator, ..Explorer::default() });
    if let Err(error) = explorer.and_then(|explorer| explorer.run(seeds, test)) {
        panic!("{error:#}");
    }
}

/// The settings of an exploration.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Explorer {
    /// The simulator of every run. Its seed is the first one tried.
    pub simulator: SimOptions,
    /// The client of every run.
    pub client: ClientOptions,
}

impl Explorer {
    /// As [`explore`], but gives the first failure. Its message says how to replay it, and the
    /// [`Finding`](crate::Finding), if there is one, is its cause.
    pub fn run(&self, seeds: u64, mut test: impl FnMut(&Client) -> Result<()>) -> Result<()> {
        if seeds == 0 {
            return Err(Error::invalid("an exploration needs at least one seed"));
        }
        let (first, count) = seed_from_env()?.map_or((self.simulator.seed, seeds), |only| (only, 1));
        (0..count)
            .map(|offset| first.wrapping_add(offset))
            .try_for_each(|seed| self.run_seed(seed, &mut test).map_err(|error| error.context(replay(seed))))
    }

    fn run_seed(&self, seed: u64, test: &mut impl FnMut(&Client) -> Result<()>) -> Result<()> {
        let simulator = Simulator::new(SimOptions { seed, ..self.simulator.clone() })?;
        let client = Client::new(Arc::new(simulator.clone()), self.client.clone())?;
        // The panic hook has printed a panic's message by now.
        let outcome = catch_unwind(AssertUnwindSafe(|| test(&client)))
            .unwrap_or_else(|_| Err(Error::new(ErrorKind::Internal, "the test panicked")));
        let outcome = outcome.and_then(|()| client.shutdown());
        // A finding comes first, because any other failure probably follows from it.
        match simulator.findings().into_iter().next() {
            Some(finding) => Err(finding.into()),
            None => outcome.and_then(|()| simulator.finish()),
        }
    }
}

fn replay(seed: u64) -> String {
    format!("seed {seed} failed (replay it with GREENROOM_SEED={seed})")
}
