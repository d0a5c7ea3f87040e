//! The simulator's own memory does not grow with history.

use std::sync::Arc;

use greenroom_model::{Client, ClientOptions, Grid, Module, Param, Program, Result};
use greenroom_sim::{SimOptions, Simulator, explore};
use peak_alloc::PeakAlloc;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const WARM_UP: usize = 500;

fn duplicate() -> Result<Program> {
    let mut p = Program::builder("duplicate");
    let (x, y) = (p.input("u8[256]"), p.new_output("u8[256]"));
    p.copy(x, y);
    p.build()
}

/// Makes five calls in each round, and gives the bytes by which the heap grew after the warm-up.
fn growth_over(client: &Client, rounds: usize) -> Result<isize> {
    let (device, duplicate, mut warm) = (client.device(0)?, client.load(duplicate()?)?, 0);
    for round in 0..WARM_UP + rounds {
        let (x, (promise, gate)) = (device.upload(&[round as u8; 256], [256])?, client.promise());
        let run = duplicate.call(x.donate()).after(&gate).run()?;
        promise.succeed();
        assert_eq!(run.outputs[0].read_bytes(round % 256, 1).wait()?, [round as u8]);
        if round == WARM_UP {
            warm = HEAP.current_usage() as isize;
        }
    }
    Ok(HEAP.current_usage() as isize - warm)
}

/// The same for launches that each touch new bytes of one buffer, with the next one always submitted.
fn growth_over_launches(client: &Client, rounds: usize) -> Result<isize> {
    let module = Module::from_ptx(include_str!("backend/sharing.ptx"))?;
    let store = module.kernel("store", [Param::InOut, Param::Out, Param::Scalar])?;
    let mut p = Program::builder("store");
    let (rows, unused, at) = (p.input("i32[4096]"), p.new_output("i32[1]"), p.scalar::<i32>());
    // SAFETY: the one thread writes an element of `rows`, and `at` stays within it.
    unsafe { p.launch(&store, Grid::new(1, 1), (rows, unused, at)) };
    p.output_must_alias(rows);
    let (store, mut warm) = (client.load(p.build()?)?, 0);
    let mut rows = client.device(0)?.upload(&[0; 4096], [4096])?;
    let mut last = rows.ready();
    for round in 0..WARM_UP + rounds {
        let [done, next] = store.execute((rows.donate(), round as i32))?;
        std::mem::replace(&mut last, done.ready()).wait()?;
        rows = next;
        if round == WARM_UP {
            warm = HEAP.current_usage() as isize;
        }
    }
    Ok(HEAP.current_usage() as isize - warm)
}

/// The same for programs that are loaded, perhaps run, and dropped, with no wait at all.
fn growth_over_loads(seed: u64, rounds: usize, runs: bool) -> Result<isize> {
    let client = Client::new(Arc::new(Simulator::new(SimOptions::seeded(seed))?), ClientOptions::default())?;
    let (x, mut warm) = (client.device(0)?.upload(&[0u8; 256], [256])?, 0);
    for round in 0..WARM_UP + rounds {
        let duplicate = client.load(duplicate()?)?;
        if runs {
            duplicate.call(&x).run()?;
        }
        if round == WARM_UP {
            warm = HEAP.current_usage() as isize;
        }
    }
    Ok(HEAP.current_usage() as isize - warm)
}

#[test]
fn a_steady_loop_holds_steady_memory() {
    const ROUNDS: usize = 2000;
    explore(3, |client| {
        let growth = growth_over(client, ROUNDS)?;
        assert!(growth < 4 * ROUNDS as isize, "{growth} bytes more after {ROUNDS} rounds");
        // The check drops touches in batches. To keep them all would take 160 bytes for each.
        let growth = growth_over_launches(client, ROUNDS)?;
        assert!(growth < 16 * ROUNDS as isize, "{growth} bytes more after {ROUNDS} launches");
        Ok(())
    });
    // Outside `explore` no thread runs the unloads. A few may be pending, and each keeps over a kilobyte.
    for (seed, runs) in (0..4).map(|seed| (seed, seed > 0)) {
        let growth = growth_over_loads(seed, ROUNDS, runs).unwrap();
        assert!(growth < 64 * ROUNDS as isize, "{growth} bytes more after {ROUNDS} loads, on seed {seed}");
    }
}

#[test]
#[ignore = "the long form; it counts the whole process, so it runs alone"]
fn ten_million_calls_hold_steady_memory() -> Result<()> {
    let simulator = Simulator::new(SimOptions::default())?;
    let client = Client::new(Arc::new(simulator.clone()), ClientOptions::default())?;
    let growth = growth_over(&client, 2_000_000)?;
    println!("the heap grew by {growth} bytes");
    assert!(growth < 16 << 10);
    client.shutdown()?;
    simulator.finish()
}
