//! The rows that need no GPU.

use std::sync::Arc;

use anyhow::Result;
use greenroom::sim::{SimOptions, Simulator};
use greenroom::{Client, ClientOptions};

use super::launches::{THREADS, chain_program, check_count, increment_program};
use crate::measure::{Measurement, alone, compare, time_of, timed};

fn simulated() -> Result<Client> {
    Ok(Client::new(Arc::new(Simulator::new(SimOptions::default())?), ClientOptions::default())?)
}

/// Uploads, executions with a donated and with a new output, and downloads, with all checkers on.
pub fn sim_ops() -> Result<Measurement> {
    const CYCLES: usize = 5000;
    const CALLS_IN_A_CYCLE: usize = 4;
    let client = simulated()?;
    let (device, increment) = (client.device(0)?, client.load(increment_program()?)?);
    let successor = client.load(chain_program(1)?)?;
    let cycle = |start: usize| {
        let x = device.upload(&[start as u32; THREADS], [THREADS])?;
        let [x] = increment.execute((x.donate(),))?;
        let [y] = successor.execute((&x,))?;
        check_count(&y.to_vec().wait()?, start + 2)
    };
    let measurement = alone(CYCLES * CALLS_IN_A_CYCLE, || time_of(|| (0..CYCLES).try_for_each(cycle)))?;
    let note = format!("{:.0} a second", 1e6 / measurement.ours);
    Ok(measurement.noting(note))
}

/// Building and loading 100,000 steps, over the same for 10,000.
pub fn load_100k() -> Result<Measurement> {
    let client = simulated()?;
    let zeros = client.device(0)?.upload(&[0u32; THREADS], [THREADS])?;
    let side = |steps: usize| {
        let (client, zeros, mut is_checked) = (&client, &zeros, false);
        move || {
            let (time, chain) = timed(|| Ok(client.load(chain_program(steps)?)?))?;
            // Every round builds the same program, so running the first is enough.
            if !std::mem::replace(&mut is_checked, true) {
                let [y] = chain.execute((zeros,))?;
                check_count(&y.to_vec().wait()?, steps)?;
            }
            Ok(time)
        }
    };
    Ok(compare(1, side(100_000), side(10_000))?.noting("against 10,000 steps".into()))
}
