//! What a long-running service needs: many threads, flat memory, and rest when there is no work.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::Gpu;
use super::launches::{THREADS, chain_program, check_count, increment_program, our_chain};
use crate::measure::{Measurement, compare};

/// Eight threads with a chain of donations each, against one thread that makes all the calls.
pub fn threads_8(gpu: &Gpu) -> Result<Measurement> {
    const CALLS: usize = 40_000;
    let (device, step) = (&gpu.device, gpu.client.load(increment_program()?)?);
    let round = |threads: usize| {
        let start_line = Barrier::new(threads);
        let submit = || -> Result<[Instant; 2]> {
            let x = device.upload(&[0u32; THREADS], [THREADS]);
            start_line.wait();
            let (mut x, start) = (x?, Instant::now());
            for _ in 0..CALLS / threads {
                [x] = step.execute((x.donate(),))?;
            }
            x.ready().wait()?;
            let end = Instant::now();
            check_count(&x.to_vec().wait()?, CALLS / threads).map(|()| [start, end])
        };
        let spans = thread::scope(|scope| {
            let handles: Vec<_> = (0..threads).map(|_| scope.spawn(submit)).collect();
            handles
                .into_iter()
                .map(|handle| handle.join().expect("no thread panics"))
                .collect::<Result<Vec<_>>>()
        })?;
        let instants = spans.as_flattened();
        Ok(*instants.iter().max().context("no thread ran")?
            - *instants.iter().min().context("no thread ran")?)
    };
    compare(CALLS, || round(8), || round(1))
}

/// A million calls with a new output each. The last tenth is timed against the first.
pub fn million(gpu: &Gpu) -> Result<Measurement> {
    const TENTH: usize = 100_000;
    /// Less than a byte a call.
    const MOST_GROWTH: i64 = 512 << 10;
    let tenth = our_chain(gpu, chain_program(1)?, 1, TENTH)?;
    let held = || -> Result<[i64; 2]> {
        let (free, total) = gpu.driver.stream.context().mem_get_info()?;
        Ok([resident_bytes()?, (total - free) as i64])
    };
    tenth()?;
    let before = held()?;
    let times = (0..10).map(|_| tenth()).collect::<Result<Vec<_>>>()?;
    let after = held()?;
    let [host, device] = [0, 1].map(|side| after[side] - before[side]);
    let note = format!("host memory grew by {host} bytes, and the device's by {device}");
    ensure!(host <= MOST_GROWTH && device <= 0, note);
    let each = |time: Duration| time.as_secs_f64() * 1e6 / TENTH as f64;
    Ok(Measurement { ours: each(times[9]), baseline: Some(each(times[0])), note })
}

/// The process's CPU time, once every kind of thread has run, while a caller waits behind a promise.
pub fn idle(gpu: &Gpu) -> Result<Measurement> {
    const REST: Duration = Duration::from_secs(3);
    let large = gpu.device.upload(&vec![1u8; 64 << 20], [64 << 20])?;
    large.ready().on_ready(drop);
    large.to_vec::<u8>().wait()?;

    let (step, x) = (gpu.client.load(increment_program()?)?, gpu.device.upload(&[0u32; THREADS], [THREADS])?);
    let (promise, gate) = gpu.client.promise();
    let result = step.call((x.donate(),)).after(&gate).run()?.outputs[0].to_vec();
    let waiter = thread::spawn(|| result.wait());
    thread::sleep(REST / 10);
    let before = cpu_time()?;
    thread::sleep(REST);
    let share = (cpu_time()? - before).div_duration_f64(REST);
    promise.succeed();
    check_count(&waiter.join().expect("waiting does not panic")?, 1)?;
    Ok(Measurement { ours: share * 1e6, baseline: None, note: format!("{:.2}% of a core", share * 100.0) })
}

fn resident_bytes() -> Result<i64> {
    let status = std::fs::read_to_string("/proc/self/status").context("this row needs Linux")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("no resident size")?;
    Ok(line.trim_end_matches("kB").trim().parse::<i64>()? << 10)
}

fn cpu_time() -> Result<Duration> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is valid.
    ensure!(unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) } == 0, "no CPU clock");
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}
