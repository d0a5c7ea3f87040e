//! The simulator's checks between commands, in patterns of access that could be quadratic.
//!
//! A kernel that is given a whole cache touches only its first row, so the work itself is linear.

use std::time::Duration;

use anyhow::Result;
use greenroom::Param::{In, Out};
use greenroom::{Grid, Program, Shape};

use super::cpu::simulated;
use super::kernel;
use super::launches::{THREADS, chain_program, check_count};
use super::loading::advance;
use crate::measure::{Measurement, compare, time_of, timed};

/// Each call writes one more row of a cache, and then reads the cache.
pub fn decode_calls(steps: usize) -> Result<Duration> {
    let (mut p, successor) = (Program::builder("decode"), kernel("successor", [In, Out])?);
    let (vector, rows) = (Shape::of::<u32>([THREADS])?, Shape::of::<u32>([steps, THREADS])?);
    let (token, cache, at) = (p.input(&vector), p.input(&rows), p.scalar_in(0..steps as u32));
    let next = p.new_output(&vector);
    p.sliced(cache.row(at), |p, row| advance(p, &successor, token, row));
    advance(&mut p, &successor, cache, next);
    p.output_must_alias(cache);

    let client = simulated()?;
    let (device, decode) = (client.device(0)?, client.load(p.build()?)?);
    let mut token = device.upload(&[0u32; THREADS], [THREADS])?;
    let mut cache = device.upload(&vec![0u32; steps * THREADS], [steps, THREADS])?;
    let (time, last) = timed(|| {
        for at in 0..steps as u32 {
            [token, cache] = decode.execute((&token, cache.donate(), at))?;
        }
        Ok(token.to_vec().wait()?)
    })?;
    check_count(&last, 2).map(|()| time)
}

/// The same steps in one program.
pub fn decode_program(steps: usize) -> Result<Duration> {
    let (mut p, successor) = (Program::builder("decode"), kernel("successor", [In, Out])?);
    let vector = Shape::of::<u32>([THREADS])?;
    let (mut token, cache) = (p.input(&vector), p.temporary(Shape::of::<u32>([steps, THREADS])));
    for at in 0..steps {
        p.sliced(cache.row(at), |p, row| advance(p, &successor, token, row));
        token = p.temporary(&vector);
        advance(&mut p, &successor, cache, token);
    }
    p.output(token);
    run_once(p.build()?, 2)
}

/// A chain of temporaries, and then a chain that reads them in reverse.
pub fn backward(steps: usize) -> Result<Duration> {
    let (mut p, successor) = (Program::builder("backward"), kernel("successor", [In, Out])?);
    let (add, vector) = (kernel("add", [In, In, Out])?, Shape::of::<u32>([THREADS])?);
    let mut activations = vec![p.input(&vector)];
    for layer in 0..steps {
        activations.push(p.temporary(&vector));
        advance(&mut p, &successor, activations[layer], activations[layer + 1]);
    }
    let mut gradient = activations[steps];
    for &activation in activations[..steps].iter().rev() {
        let next = p.temporary(&vector);
        // SAFETY: each thread reads and writes its own elements.
        unsafe { p.launch(&add, Grid::new(1, THREADS), (gradient, activation, next)) };
        gradient = next;
    }
    p.output(gradient);
    run_once(p.build()?, steps * (steps + 1) / 2)
}

/// Times the first run of a program on a vector of zeros, which is the run that checks its graph.
fn run_once(program: Program, expected: usize) -> Result<Duration> {
    let client = simulated()?;
    let (zeros, program) = (client.device(0)?.upload(&[0u32; THREADS], [THREADS])?, client.load(program)?);
    let (time, result) = timed(|| {
        let [result] = program.execute((&zeros,))?;
        Ok(result.to_vec().wait()?)
    })?;
    check_count(&result, expected).map(|()| time)
}

/// A small launch among 10,000 live allocations, against one among 100.
pub fn allocations() -> Result<Measurement> {
    const LAUNCHES: usize = 2000;
    let side = |live: usize| -> Result<_> {
        let client = simulated()?;
        let (device, successor) = (client.device(0)?, client.load(chain_program(1)?)?);
        let upload = |value| device.upload(&[value as u32; THREADS], [THREADS]);
        let buffers = (0..live).map(upload).collect::<Result<Vec<_>, _>>()?;
        Ok(move || {
            time_of(|| {
                for _ in 1..LAUNCHES {
                    let [_] = successor.execute((&buffers[live / 2],))?;
                }
                let [last] = successor.execute((&buffers[live - 1],))?;
                check_count(&last.to_vec().wait()?, live)
            })
        })
    };
    Ok(compare(LAUNCHES, side(10_000)?, side(100)?)?.noting("10000 allocations against 100".into()))
}
