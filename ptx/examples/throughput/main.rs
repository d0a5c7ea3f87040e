//! Prints the interpreter's speed on one core: `cargo run --release -p greenroom-ptx --example throughput`.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/support/mod.rs"]
mod support;

use greenroom_ptx::Checks;
use std::time::Instant;
use support::workloads;

/// The median of the values of 15 rounds.
fn median(mut round: impl FnMut() -> f64) -> f64 {
    let mut values: Vec<f64> = (0..15).map(|_| round()).collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() {
    println!("million thread instructions a second");
    println!("{:8} {:>9} {:>9}", "", "no races", "races");
    for (mut call, result, expected) in workloads::workloads(1 << 19, 128) {
        let threads: u32 = call.config.grid.iter().chain(&call.config.block).product();
        let per_thread = call.run().thread_instructions as f64 / f64::from(threads);
        assert_eq!(call.values::<f32>(result), expected);
        let rates = [Checks::NO_RACES, Checks::ALL].map(|checks| {
            call.config.checks = checks;
            median(|| {
                let start = Instant::now();
                call.run().thread_instructions as f64 / start.elapsed().as_secs_f64() / 1e6
            })
        });
        let (name, [without, with]) = (call.kernel.name(), rates);
        println!("{name:8} {without:9.0} {with:9.0}   {:.2} million threads/s with races", with / per_thread);
    }

    let [(mut saxpy, ..), ..] = workloads::workloads(1, 16);
    saxpy.config.block = [1; 3];
    let nanoseconds = median(|| {
        let start = Instant::now();
        (0..1000).for_each(|_| drop(saxpy.run()));
        start.elapsed().as_secs_f64() * 1e6
    });
    println!("a launch of one thread: {nanoseconds:.0} ns");
}
