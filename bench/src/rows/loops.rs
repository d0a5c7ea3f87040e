//! Loops that run on the device.

use std::time::Duration;

use anyhow::{Result, ensure};
use greenroom::Param::{In, InOut, Out};
use greenroom::{Buffer, Executable, Grid, Program, Shape};

use super::{Gpu, kernel};
use crate::measure::{Measurement, alone, compare, time_of, timed};
use crate::peer::Peer;

const ITERATIONS: usize = 1000;
const CALLS: usize = 10;
const COLUMNS: usize = 1024;

/// Makes the calls of one round, and gives their time and the last result.
fn run_calls(program: &Executable, input: &Buffer) -> Result<(Duration, Buffer)> {
    timed(|| {
        let mut last = input.clone();
        for _ in 0..CALLS {
            [last] = program.execute(input)?;
        }
        last.ready().wait()?;
        Ok(last)
    })
}

/// Counts up to a limit that only the device knows.
pub fn while_loop(gpu: &Gpu) -> Result<Measurement> {
    let check = |count: Vec<u32>| {
        ensure!(count == [ITERATIONS as u32], "the loop counted to {count:?}");
        Ok(())
    };
    let count_up = kernel("count_up", [InOut, In, Out])?;
    let mut p = Program::builder("count up");
    let (limit, count, again) = (p.input("u32[1]"), p.new_output("u32[1]"), p.temporary("bool[1]"));
    p.fill(count, 0u32);
    p.fill(again, true);
    // SAFETY: one thread touches one element of each.
    p.repeat_while(again, |p| unsafe { p.launch(&count_up, Grid::new(1, 1), (count, limit, again)) });
    let (program, limit) = (gpu.client.load(p.build()?)?, gpu.device.upload(&[ITERATIONS as u32], [1])?);
    let ours = || {
        let (time, count) = run_calls(&program, &limit)?;
        check(count.to_vec().wait()?).map(|()| time)
    };

    let (driver, stream) = (&gpu.driver, &gpu.driver.stream);
    let body = driver.kernel(include_str!("../../kernels/driver.ptx"), "count_up")?;
    let (mut count, limit) = (stream.alloc_zeros::<u32>(1)?, stream.clone_htod(&[ITERATIONS as u32])?);
    let graph = driver.while_node(&body, [driver.address(&count), driver.address(&limit)])?;
    let baseline = || {
        let time = time_of(|| {
            for _ in 0..CALLS {
                stream.memset_zeros(&mut count)?;
                // SAFETY: the kernel and both buffers are live.
                unsafe { graph.launch(driver) }?;
            }
            driver.synchronize()
        })?;
        check(stream.clone_dtoh(&count)?).map(|()| time)
    };
    compare(CALLS * ITERATIONS, ours, baseline)
}

/// Running sums over the rows of a matrix: each iteration reads one row and writes another.
pub fn sliced_loop(gpu: &Gpu) -> Result<Measurement> {
    let (accumulate, shape) =
        (kernel("accumulate", [InOut, In, Out])?, Shape::of::<f32>([ITERATIONS, COLUMNS])?);
    let mut p = Program::builder("running sums");
    let (matrix, sums, sum) =
        (p.input(&shape), p.new_output(&shape), p.temporary(Shape::of::<f32>([COLUMNS])));
    p.fill(sum, 0f32);
    p.repeat(ITERATIONS, |p, i| {
        // SAFETY: the grid has one thread for each column.
        p.sliced((matrix.row(i), sums.row(i)), |p, (row, so_far)| unsafe {
            p.launch(&accumulate, Grid::cover(COLUMNS, 256), (sum, row, so_far));
        });
    });
    let mut values: Vec<_> = (0..ITERATIONS * COLUMNS).map(|index| (index % 7) as f32).collect();
    let (program, matrix) =
        (gpu.client.load(p.build()?)?, gpu.device.upload(&values, [ITERATIONS, COLUMNS])?);
    (COLUMNS..values.len()).for_each(|index| values[index] += values[index - COLUMNS]);
    let ours = || {
        let (time, sums) = run_calls(&program, &matrix)?;
        ensure!(sums.to_vec::<f32>().wait()? == values, "the sums are wrong");
        Ok(time)
    };
    Ok(match Peer::start(include_str!("../../peers/sliced_loop_jax.py"), &[ITERATIONS, COLUMNS, CALLS]) {
        Ok(mut jax) => {
            compare(CALLS * ITERATIONS, ours, || jax.round())?.noting(format!("against {}", jax.name))
        }
        Err(error) => alone(CALLS * ITERATIONS, ours)?.noting(format!("JAX for CUDA is needed: {error}")),
    })
}
