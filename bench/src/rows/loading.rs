//! Building and loading 100,000 steps against 10,000, in patterns of access that could be quadratic.

use std::time::Duration;

use anyhow::{Context, Result};
use greenroom::Param::{In, InOut, Out};
use greenroom::{Array, Builder, Grid, Kernel, Program, Shape};

use super::cpu::simulated;
use super::kernel;
use super::launches::{THREADS, chain_program, check_count};
use crate::measure::{Measurement, compare, timed};

/// Builds about that many steps. It also gives what the last output holds, for an input of zeros.
type Pattern = fn(usize) -> Result<(Program, usize)>;

/// It first runs the larger program, to see that it computes what it should.
pub fn scaling(pattern: Pattern) -> Result<Measurement> {
    let client = simulated()?;
    let (zeros, (program, expected)) =
        (client.device(0)?.upload(&[0u32; THREADS], [THREADS])?, pattern(100_000)?);
    let last = client.load(program)?.call((&zeros,)).run()?.outputs.pop().context("there is no output")?;
    check_count(&last.to_vec().wait()?, expected)?;

    let client = &client;
    // Rounds of equal length meet the same noise.
    let side = |steps: usize, programs: u32| {
        // Otherwise the allocator would reuse a small program's pages, and give back only a large one's.
        let mut kept = Vec::new();
        let mut one = move || {
            let (time, loaded) = timed(|| Ok(client.load(pattern(steps)?.0)?))?;
            kept.push(loaded);
            Ok(time)
        };
        move || Ok((0..programs).map(|_| one()).sum::<Result<Duration>>()? / programs)
    };
    Ok(compare(1, side(100_000, 1), side(10_000, 10))?.noting("against 10,000 steps".into()))
}

/// A program over vectors of [`THREADS`] integers, one of which is its input.
struct Draft {
    p: Builder,
    vector: Shape,
    input: Array,
    successor: Kernel,
}

impl Draft {
    fn new() -> Result<Self> {
        let (mut p, vector) = (Program::builder("pattern"), Shape::of::<u32>([THREADS])?);
        Ok(Self { input: p.input(&vector), p, vector, successor: kernel("successor", [In, Out])? })
    }
}

/// `to = from + 1`, over the first [`THREADS`] elements.
pub fn advance(p: &mut Builder, successor: &Kernel, from: Array, to: Array) {
    // SAFETY: each thread reads and writes its own element, and no array here is shorter.
    unsafe { p.launch(successor, Grid::new(1, THREADS), (from, to)) };
}

/// Each step reads the temporary that the one before wrote.
pub fn chain(steps: usize) -> Result<(Program, usize)> {
    Ok((chain_program(steps)?, steps))
}

/// Every step updates one buffer.
pub fn in_place(steps: usize) -> Result<(Program, usize)> {
    let (Draft { mut p, input, .. }, increment) = (Draft::new()?, kernel("increment", [InOut])?);
    // SAFETY: each thread updates its own element.
    (0..steps).for_each(|_| unsafe { p.launch(&increment, Grid::new(1, THREADS), (input,)) });
    p.output(input);
    Ok((p.build()?, steps))
}

/// Every step reads what the first wrote, and has an output of its own.
pub fn outputs(steps: usize) -> Result<(Program, usize)> {
    let Draft { mut p, vector, input, successor } = Draft::new()?;
    let shared = p.temporary(&vector);
    advance(&mut p, &successor, input, shared);
    for _ in 1..steps {
        let output = p.new_output(&vector);
        advance(&mut p, &successor, shared, output);
    }
    Ok((p.build()?, 2))
}

/// All temporaries live at once.
pub fn live(steps: usize) -> Result<(Program, usize)> {
    let Draft { mut p, vector, input, successor } = Draft::new()?;
    let (all, output) = (Vec::from_iter((0..steps / 2).map(|_| p.temporary(&vector))), p.new_output(&vector));
    all.iter().for_each(|&to| advance(&mut p, &successor, input, to));
    all.iter().for_each(|&from| advance(&mut p, &successor, from, output));
    Ok((p.build()?, 2))
}

/// The rows of an array are written one by one, and then the whole is read as often.
pub fn slices(steps: usize) -> Result<(Program, usize)> {
    let Draft { mut p, vector, input, successor } = Draft::new()?;
    let (rows, mut last) = (p.temporary(Shape::of::<u32>([steps / 3, THREADS])), input);
    (0..steps / 3).for_each(|row| p.sliced(rows.row(row), |p, to| advance(p, &successor, input, to)));
    for _ in 0..steps / 3 {
        last = p.temporary(&vector);
        advance(&mut p, &successor, rows, last);
    }
    p.output(last);
    Ok((p.build()?, 2))
}

/// Every kernel writes a row that the device picks.
pub fn offsets(steps: usize) -> Result<(Program, usize)> {
    let Draft { mut p, vector, input, successor } = Draft::new()?;
    let (rows, at) = (p.temporary(Shape::of::<u32>([64, THREADS])), p.view(input, 0, "u32[]"));
    (0..steps / 2).for_each(|_| p.sliced(rows.row(at), |p, to| advance(p, &successor, input, to)));
    let first_row = p.view(rows, 0, &vector);
    p.output(first_row);
    Ok((p.build()?, 1))
}
