//! A queue signals after each result that can be asked for, except in a long stream that nobody asks about.

use greenroom::faults::{BackendCall, Faults};
use greenroom::sim::Pace;
use greenroom::{Config, Platform, Program, Result};

const RUNS: u64 = 2000;

/// The signals that a chain of copies costs, if the caller asks about every `ask_every`th result.
fn signals(pace: Pace, ask_every: u64) -> Result<u64> {
    let (faults, mut config) = (Faults::new(0), Config::default());
    (config.platform, config.faults, config.simulator.pace) =
        (Some(Platform::Sim), Some(faults.clone()), Some(pace));
    let client = config.build()?;
    let mut p = Program::builder("copy");
    let (x, y) = (p.input("i32[1]"), p.new_output("i32[1]"));
    p.copy(x, y);
    let copy = client.load(p.build()?)?;

    let mut x = client.device(0)?.upload(&[7], [1])?;
    for run in 1..=RUNS {
        let [y] = copy.execute(&x)?;
        if run % ask_every == 0 {
            assert_eq!(x.to_vec::<i32>().wait()?, [7]);
        }
        x = y;
    }
    Ok(faults.count(BackendCall::Signal))
}

#[test]
fn only_a_stream_that_nobody_asks_about_is_spared_its_signals() -> Result<()> {
    assert!(signals(Pace::Eager, RUNS)? < RUNS / 3);
    assert!(signals(Pace::Eager, 100)? >= RUNS - 1);
    Ok(())
}
