//! Times building and lowering programs of 10,000 and 100,000 steps, in shapes that could be quadratic.

use std::env;
use std::process::Command;

use greenroom_model::Param::{In, InOut};
use greenroom_model::backend::DeviceDescription;
use greenroom_model::{Array, Builder, Grid, Module, Program, Shape};

const PTX: &str =
    ".version 7.0 .target sm_70 .address_size 64 .entry step(.param .u64 to, .param .u64 from) { ret; }";
const ROUNDS: usize = 5;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
type Launch<'a> = &'a dyn Fn(&mut Builder, Array, Array);
type Pattern = fn(&mut Builder, usize, Launch<'_>);

const PATTERNS: [(&str, Pattern); 6] = [
    ("one buffer", |p, steps, launch| {
        let x = p.input("i32[]");
        (0..steps).for_each(|_| launch(p, x, x));
    }),
    ("a chain of temporaries", |p, steps, launch| {
        (0..steps).fold(p.input("i32[]"), |from, _| {
            let to = p.temporary("i32[]");
            launch(p, to, from);
            to
        });
    }),
    ("many readers, many outputs", |p, steps, launch| {
        let from = p.input("i32[]");
        launch(p, from, from);
        for _ in 0..steps {
            let to = p.new_output("i32[]");
            launch(p, to, from);
        }
    }),
    ("temporaries that all live at once", |p, steps, launch| {
        let (x, all) = (p.input("i32[]"), (0..steps / 2).map(|_| p.temporary("i32[]")).collect::<Vec<_>>());
        all.iter().for_each(|&to| launch(p, to, x));
        all.iter().for_each(|&from| launch(p, x, from));
    }),
    ("disjoint slices, then whole reads", |p, steps, launch| {
        let (x, rows) = (p.input("i32[]"), p.input(Shape::of::<i32>([steps])));
        (0..steps / 3).for_each(|row| p.sliced(rows.row(row), |p, to| launch(p, to, x)));
        for _ in 0..steps / 3 {
            let to = p.temporary("i32[]");
            launch(p, to, rows);
        }
    }),
    ("device offsets", |p, steps, launch| {
        let (at, rows) = (p.input("i32[]"), p.input("i32[64]"));
        (0..steps / 2).for_each(|_| p.sliced(rows.row(at), |p, to| launch(p, to, at)));
    }),
];

/// The processor time of this thread, which a busy machine does not inflate.
#[cfg(unix)]
fn milliseconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6
}

#[cfg(not(unix))]
fn milliseconds() -> f64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64() * 1e3
}

fn time(pattern: usize, steps: usize) -> Result<f64> {
    let kernel = Module::from_ptx(PTX)?.kernel("step", [InOut, In])?;
    // SAFETY: the kernel does nothing.
    let launch: Launch<'_> = &|p, to, from| unsafe { p.launch(&kernel, Grid::new(1, 1), (to, from)) };
    let (start, mut p) = (milliseconds(), Program::builder("scaling"));
    PATTERNS[pattern].1(&mut p, steps, launch);
    p.build()?.lowering(&DeviceDescription::default())?;
    Ok(milliseconds() - start)
}

/// As a program that loads once meets it: with no memory mapped or cached yet.
fn time_in_new_process(pattern: usize, steps: usize) -> Result<f64> {
    let output = Command::new(env::current_exe()?).args([pattern.to_string(), steps.to_string()]).output()?;
    Ok(String::from_utf8(output.stdout)?.trim().parse()?)
}

fn summary(measure: impl Fn(usize) -> Result<f64>) -> Result<String> {
    let mut times = [Vec::new(), Vec::new()];
    for (size, steps) in [(0, 10_000), (1, 100_000)].repeat(ROUNDS) {
        times[size].push(measure(steps)?);
    }
    let [small, large] = times.map(|mut times| *times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1);
    Ok(format!("{small:5.1} ms, {large:5.1} ms, ratio {:4.1}", large / small))
}

fn main() -> Result<()> {
    if let [pattern, steps] = &env::args().skip(1).collect::<Vec<_>>()[..] {
        println!("{}", time(pattern.parse()?, steps.parse()?)?);
        return Ok(());
    }
    for (pattern, (name, _)) in PATTERNS.iter().enumerate() {
        let first = summary(|steps| time_in_new_process(pattern, steps))?;
        println!("{name:34} first: {first}   repeated: {}", summary(|steps| time(pattern, steps))?);
    }
    Ok(())
}
