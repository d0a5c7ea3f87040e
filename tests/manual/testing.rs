//! testing.md.

use std::time::Duration;

use greenroom::faults::{Fault, When};
use greenroom::sim;
use greenroom::sim::{Bounds, Explorer};
use greenroom::{Client, Event, Result};
use proptest::prelude::{ProptestConfig, proptest};
use proptest::test_runner::RngSeed;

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

#[test]
fn locks_and_channels_are_scheduled() {
    use greenroom::sim::sync::{Mutex, mpsc};

    sim::explore(20, |client| {
        let weights = client.device(0)?.zeros("f32[2]")?;
        let (latest, (sender, receiver)) = (Mutex::new(weights), mpsc::channel());
        sim::scope(|s| {
            s.spawn(|| sender.send(latest.lock().unwrap().to_vec::<f32>()).unwrap());
            let mut held = latest.lock().unwrap();
            held.donate_after(&Event::succeeded()).map(|moved| *held = moved)
        })?;
        assert_eq!(receiver.recv().unwrap().wait()?, [0.0; 2]);
        Ok(())
    });
}

#[test]
fn the_crash_is_mended() {
    sim::replay(513, "2@4:1", train);
}

fn train_on(client: &Client, batches: usize) -> Result<()> {
    (0..batches).try_for_each(|_| train(client).map(|weights| assert_eq!(weights, [0.5, 1.5, 2.5])))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 10, rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

    #[test]
    fn any_batch_is_sound(batch in 1..8usize, bytes: Vec<u8>) {
        sim::fuzz(&bytes, |client| train_on(client, batch));
    }
}
