//! The simulator's speed.

use std::sync::Arc;

use anyhow::Result;
use greenroom::sim::{SimOptions, Simulator};
use greenroom::{Client, ClientOptions};

use super::launches::{THREADS, chain_program, check_count, increment_program};
use crate::measure::{Measurement, alone, time_of};

pub fn simulated() -> Result<Client> {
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
