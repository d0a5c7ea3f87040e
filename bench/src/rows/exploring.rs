//! Explorations and promises at ten times the size.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use greenroom::sim::{self, Explorer, Finding};
use greenroom::{Client, Event};

use super::cpu::simulated;
use super::growth::tenfold;
use crate::measure::{Measurement, time_of};

/// It gives back its number.
type Task = sim::JoinHandle<greenroom::Result<i32>>;
/// Starts that many tasks.
type Tasks = fn(&Client, i32) -> greenroom::Result<Vec<Task>>;

/// Times the whole of `work`, at `size` and at a tenth of that.
fn scaling(size: usize, work: impl Fn(usize) -> Result<()>) -> Result<Measurement> {
    tenfold(size / 10, |size| time_of(|| work(size)))
}

/// 1,000 tasks against 100, under two seeds.
pub fn tasks(start: Tasks) -> Result<Measurement> {
    scaling(1000, |count| {
        let test = |client: &Client| {
            for (task, number) in start(client, count as i32)?.into_iter().zip(0..) {
                assert_eq!(task.join()?, number);
            }
            Ok(())
        };
        Ok(Explorer::default().run(2, test)?)
    })
}

/// Each task uploads its number and downloads it.
pub fn round_trip(client: &Client, count: i32) -> greenroom::Result<Vec<Task>> {
    after(&Event::succeeded(), client, count)
}

/// The same, once all tasks have started.
pub fn gated(client: &Client, count: i32) -> greenroom::Result<Vec<Task>> {
    let (promise, gate) = client.promise();
    after(&gate, client, count).inspect(|_| promise.succeed())
}

fn after(gate: &Event, client: &Client, count: i32) -> greenroom::Result<Vec<Task>> {
    let device = client.device(0)?;
    let start = |number| {
        let (device, gate) = (device.clone(), gate.clone());
        sim::spawn_task(async move {
            gate.await?;
            Ok(device.upload(&[number], [1])?.to_vec::<i32>().await?[0])
        })
    };
    Ok((0..count).map(start).collect())
}

/// The report of a deadlock behind 20,000 events against 2,000.
pub fn deadlock() -> Result<Measurement> {
    let mut explorer = Explorer::default();
    (explorer.patience, explorer.shrink_runs) = (Duration::ZERO, 0);
    scaling(20_000, |length| {
        let test = |client: &Client| {
            let (_promise, mut last) = client.promise_with_label(|| "first".into());
            // A report looks through events that one line made, and lists those of different lines.
            for _ in 0..length / 4 {
                last = Event::join([&last]);
                last = Event::join([&last]);
            }
            (0..length / 2).fold(last, |last, _| Event::join([&last])).wait()
        };
        let error = explorer.run(1, test).err().context("there was no deadlock")?;
        let finding = error.find_cause::<Finding>().context("there is no finding")?;
        ensure!(finding.message.ends_with("\"first\""), "{finding}");
        Ok(())
    })
}

/// Chains of 100,000 promises against 10,000, which grow at their ends and at their starts.
pub fn promise_chain() -> Result<Measurement> {
    let client = simulated()?;
    scaling(100_000, |length| {
        let (mut first, mut last) = client.promise();
        for _ in 0..length / 2 {
            let ((later, end), (earlier, start)) = (client.promise(), client.promise());
            later.follow(&std::mem::replace(&mut last, end));
            std::mem::replace(&mut first, earlier).follow(&Event::join([&start]));
        }
        first.succeed();
        Ok(last.wait()?)
    })
}
