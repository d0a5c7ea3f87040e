//! testing.md.

use std::time::Duration;

use greenroom::faults::{Fault, When};
use greenroom::sim;
use greenroom::sim::{Bounds, Explorer};
use greenroom::{Client, Event, Result};

use crate::descend as train;

#[test]
fn training_is_sound() {
    sim::explore(200, train);
}

#[test]
fn one_donor_wins() {
    sim::explore(100, |client| {
        let x = client.device(0)?.upload(&[1], [1])?;
        let donate = || x.donate_after(&Event::succeeded()).is_ok();
        let [a, b] = sim::scope(|s| [s.spawn(donate), s.spawn(donate)].map(|thread| thread.join()));
        assert!(a != b, "exactly one donor wins");
        Ok(())
    });
}

#[test]
fn faults_strike() {
    sim::explore(4, |client| {
        sim::faults().inject(Fault::DeviceAllocation, When::Rate(0.1));
        sim::faults().inject(Fault::Launch, When::Nth(3));
        sim::faults().inject(Fault::Transfer, When::Nth(1 + sim::choose(20) as u64));
        sim::faults().slow_queues("compute", Duration::from_secs(300));
        sim::faults().lose_device();
        assert!(train(client).is_err());
        Ok(())
    });
}

#[test]
fn with_levels() -> Result<()> {
    let mut explorer = Explorer::default();
    explorer.simulator.levels.allow("race@vendor/scan.cu:41")?.deny("unwritten")?;
    explorer.run(20, train)?;
    Ok(())
}

#[test]
fn every_schedule() -> Result<()> {
    let two_donors = |client: &Client| {
        let x = client.device(0)?.memory().allocate(&"i32[1]".parse()?)?;
        let donate = || x.donate_after(&Event::succeeded()).is_ok();
        let [a, b] = sim::scope(|s| [s.spawn(donate), s.spawn(donate)].map(|thread| thread.join()));
        assert!(a != b);
        Ok(())
    };
    let coverage = Explorer::default().exhaust(Bounds::preemptions(2), two_donors)?;
    assert!(coverage.finished, "{coverage}");
    Ok(())
}
