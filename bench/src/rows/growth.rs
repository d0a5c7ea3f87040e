//! Ten times the devices, modules, buffers or cached results, against one tenth of them.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use greenroom::Param::Out;
use greenroom::sim::{SimOptions, Simulator};
use greenroom::{Client, ClientOptions, Executable, Grid, Module, Program, Shape, nvrtc};

use super::cpu::simulated;
use crate::measure::{Measurement, compare, time_of, timed};

const HEADER: &str = ".version 8.0\n.target sm_80\n.address_size 64\n";

/// Compares `work(10 * size)` with `work(size)`, in rounds of equal length, which meet the same noise.
pub fn tenfold(size: usize, work: impl Fn(usize) -> Result<Duration>) -> Result<Measurement> {
    let small = || Ok((0..10).map(|_| work(size)).sum::<Result<Duration>>()? / 10);
    Ok(compare(1, || work(10 * size), small)?.noting(format!("{} against {size}", 10 * size)))
}

/// A new client, and an upload and a download on each of its devices, so many `at_once`.
pub fn devices(count: usize, at_once: usize) -> Result<Duration> {
    let mut options = SimOptions::default();
    options.devices = count;
    let (time, _client) = timed(|| {
        let client = Client::new(Arc::new(Simulator::new(options)?), ClientOptions::default())?;
        let start = |&index: &usize| Ok(client.device(index)?.upload(&[index as u32], [1])?.to_vec::<u32>());
        for batch in Vec::from_iter(0..count).chunks(at_once) {
            for (&index, download) in batch.iter().zip(batch.iter().map(start).collect::<Result<Vec<_>>>()?) {
                ensure!(download.wait()? == [index as u32]);
            }
        }
        Ok(client)
    })?;
    Ok(time)
}

/// A module whose kernel `store_N` writes N, for each of these numbers.
fn module_of(numbers: std::ops::Range<usize>) -> Result<Module> {
    let mut text = HEADER.to_owned();
    for number in numbers {
        let body = format!(".reg .b64 %to; ld.param.u64 %to, [to]; st.u32 [%to], {number}; ret;");
        writeln!(text, ".visible .entry store_{number}(.param .u64 to) {{ {body} }}")?;
    }
    Ok(Module::from_ptx(text)?)
}

/// Loads a program that stores `number` in the row that its input names, or else in the only row.
fn load_store(client: &Client, module: &Module, number: usize, device_picks: bool) -> Result<Executable> {
    let (mut p, kernel) = (Program::builder("store"), module.kernel(&format!("store_{number}"), [Out])?);
    let (at, rows) = (p.input("u32[]"), p.new_output("u32[2,1]"));
    p.clear(rows);
    let row = if device_picks { rows.row(at) } else { rows.row(1) };
    // SAFETY: the kernel writes the one element of its row.
    p.sliced(row, |p, to| unsafe { p.launch(&kernel, Grid::new(1, 1), (to,)) });
    Ok(client.load(p.build()?)?)
}

/// Times the loading of `count` programs that are all kept, and their release.
fn load_all(count: usize, load: impl Fn(&Client, usize) -> Result<Executable>) -> Result<Duration> {
    let client = simulated()?;
    let (loading, programs) = timed(|| (0..count).map(|n| load(&client, n)).collect::<Result<Vec<_>>>())?;
    let [rows] = programs[count - 1].execute((&client.device(0)?.upload(&[1u32], [])?,))?;
    ensure!(rows.to_vec::<u32>().wait()? == [0, count as u32 - 1]);
    drop(rows);
    Ok(loading
        + time_of(|| {
            drop(programs);
            Ok(client.shutdown()?)
        })?)
}

/// Programs that each have a module of their own.
pub fn modules(count: usize) -> Result<Duration> {
    load_all(count, |client, number| load_store(client, &module_of(number..number + 1)?, number, false))
}

/// Programs that each rewrite one kernel, of a module that has one for each of them.
pub fn rewrites(count: usize) -> Result<Duration> {
    let module = module_of(0..count)?;
    load_all(count, |client, number| load_store(client, &module, number, true))
}

/// As [`rewrites`], where each kernel reads a variable of its own, and its program also runs it as it is.
pub fn rewrites_with_variables(count: usize) -> Result<Duration> {
    let mut text = HEADER.to_owned();
    for number in 0..count {
        writeln!(
            text,
            ".global .u32 value_{number} = {number};\n.visible .entry store_{number}(.param .u64 to) {{"
        )?;
        writeln!(text, ".reg .b64 %to; .reg .b32 %x; ld.param.u64 %to, [to];")?;
        writeln!(text, "ld.global.u32 %x, [value_{number}]; st.u32 [%to], %x; ret;\n}}")?;
    }
    let module = Module::from_ptx(text)?;
    load_all(count, |client, number| {
        let (mut p, kernel) = (Program::builder("store"), module.kernel(&format!("store_{number}"), [Out])?);
        let (at, rows) = (p.input("u32[]"), p.new_output("u32[2,1]"));
        p.clear(rows);
        for row in [rows.row(1), rows.row(at)] {
            // SAFETY: the kernel writes the one element of its row.
            p.sliced(row, |p, to| unsafe { p.launch(&kernel, Grid::new(1, 1), (to,)) });
        }
        Ok(client.load(p.build()?)?)
    })
}

/// The statistics are read after each allocation, and then after each drop. The time includes the
/// client's end, which frees what its cache has kept: all of a small round, and a tenth of a large one.
pub fn memory_stats(count: usize) -> Result<Duration> {
    let (device, mut live) = (simulated()?.device(0)?, Vec::new());
    time_of(|| {
        (1..=count).try_for_each(|made| {
            live.push(device.memory().allocate(&Shape::of::<u8>([256])?)?);
            ensure!(device.memory_stats()?.bytes_in_use == made * 256);
            Ok(())
        })?;
        (0..count).rev().try_for_each(|left| {
            live.pop();
            ensure!(device.memory_stats()?.bytes_in_use == left * 256);
            Ok(())
        })?;
        drop(device);
        Ok(())
    })
}

/// A miss of NVRTC's cache among 20,000 entries, against one among 200.
pub fn cache_miss() -> Result<Measurement> {
    let side = |entries: usize| -> Result<_> {
        let (folder, mut options, mut serial) = (tempfile::tempdir()?, nvrtc::Options::default(), 0);
        (0..entries).try_for_each(|n| std::fs::write(folder.path().join(format!("{n}.nvrtc")), "old"))?;
        Ok(move || {
            (serial, options.cache_folder) = (serial + 1, Some(folder.path().into()));
            let (time, output) = timed(|| {
                Ok(nvrtc::compile(&format!("__global__ void k{serial}_{entries}() {{}}"), &options)?)
            })?;
            ensure!(!output.was_cached);
            Ok(time)
        })
    };
    Ok(compare(1, side(20_000)?, side(200)?)?.noting("20000 entries against 200".into()))
}
