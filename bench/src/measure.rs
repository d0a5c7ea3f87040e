//! Timing: rounds that alternate between the two sides, after one that warms both up.

use std::time::{Duration, Instant};

use anyhow::Result;

const ROUNDS: usize = 9;

/// Medians, in microseconds for each unit of work.
#[derive(Clone)]
pub struct Measurement {
    pub ours: f64,
    pub baseline: Option<f64>,
    pub note: String,
}

/// One round. It times its own work, and checks the results outside that time.
pub trait Round: FnMut() -> Result<Duration> {}
impl<F: FnMut() -> Result<Duration>> Round for F {}

pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(Duration, T)> {
    let start = Instant::now();
    let value = work()?;
    Ok((start.elapsed(), value))
}

pub fn time_of(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    timed(work).map(|(time, ())| time)
}

/// Measures two sides whose rounds each do `units` of work.
pub fn compare(units: usize, mut ours: impl Round, mut baseline: impl Round) -> Result<Measurement> {
    let [ours, baseline] = medians(units, [&mut ours, &mut baseline])?;
    Ok(Measurement { ours, baseline: Some(baseline), note: String::new() })
}

pub fn alone(units: usize, mut ours: impl Round) -> Result<Measurement> {
    let [ours] = medians(units, [&mut ours])?;
    Ok(Measurement { ours, baseline: None, note: String::new() })
}

/// Measures any number of sides, in microseconds for each unit.
pub fn medians<const N: usize>(units: usize, mut sides: [&mut dyn Round; N]) -> Result<[f64; N]> {
    let mut times = [[Duration::ZERO; ROUNDS + 1]; N];
    for round in 0..=ROUNDS {
        for (side, times) in sides.iter_mut().zip(&mut times) {
            times[round] = side()?;
        }
    }
    Ok(times.map(|[_warm_up, mut rounds @ ..]| {
        rounds.sort();
        rounds[ROUNDS / 2].as_secs_f64() * 1e6 / units as f64
    }))
}

impl Measurement {
    pub fn noting(self, note: String) -> Self {
        Self { note, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sides_alternate_and_the_warm_up_is_left_out() {
        let calls = std::cell::Cell::new(0);
        let round = || Ok(Duration::from_secs(calls.replace(calls.get() + 1)));
        let measurement = compare(1_000_000, round, round).unwrap();
        assert_eq!((measurement.ours, measurement.baseline), (10.0, Some(11.0)));
    }
}
