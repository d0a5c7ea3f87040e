//! Rules C1 to C6 and C9 to C11: how graphs are built, patched and evicted.

use greenroom::Param::InOut;
use greenroom::faults::{BackendCall, Fault, When};
use greenroom::trace;
use greenroom::{Client, ClientOptions, Device, Executable, GraphStats, Grid, Result};

use super::tools::{Tools, Way, array, build, kernel, number, register_calls, run};
use crate::harness::Rig;
use crate::kernels::{Steps, read, vector};

cases![
    c1_a_graph_is_built_once_on_each_device,
    c2_an_unchanged_launch_updates_nothing,
    c3_only_the_commands_of_a_moved_buffer_are_updated,
    c3_a_library_call_is_captured_again,
    c4_a_failed_update_poisons_only_its_run,
    c5_launches_in_flight_keep_their_arguments,
    c6_scalars_and_grids_patch_the_graph,
    c6_values_beyond_a_range_or_a_limit_are_refused,
    c9_tracing_changes_no_result_or_counter,
    c10_the_least_recently_used_graph_is_evicted,
    c11_a_graph_outlives_its_eviction_and_its_executable,
];

/// Updates `count` vectors of one element in place, vector `n` by `n + 1` commands.
fn counters(client: &Client, count: usize) -> Result<Executable> {
    client.load(build(|p| {
        for commands in 1..=count {
            let x = p.input(vector(1));
            p.output(x);
            (0..commands).try_for_each(|_| p.increase(x, 1u32))?;
        }
        Ok(())
    })?)
}

fn stats(executable: &Executable, device: &Device) -> Result<GraphStats> {
    device.synchronize()?;
    executable.graph_stats(device)
}

fn c1_a_graph_is_built_once_on_each_device(rig: &Rig) -> Result<()> {
    let step = counters(&rig.client, 2)?;
    for device in rig.client.devices() {
        for value in 0..5 {
            assert_eq!(run(&device, &step, &[array(&[value]), array(&[0])])?, [value + 1, 2]);
        }
        let stats = stats(&step, &device)?;
        assert_eq!((stats.builds, stats.launches, stats.evictions, stats.eager_commands), (1, 5, 0, 0));
    }
    assert_eq!(rig.faults.count(BackendCall::BuildGraph), rig.client.devices().len() as u64);
    Ok(())
}

fn c2_an_unchanged_launch_updates_nothing(rig: &Rig) -> Result<()> {
    let step = rig.load("increase", |p| {
        let (x, by) = (p.input(vector(1)), p.scalar::<u32>());
        p.output(x);
        p.increase(x, by)
    })?;
    let mut x = rig.ints(&[0])?;
    for _ in 0..4 {
        [x] = step.execute((x.donate(), 3u32))?;
    }
    assert_eq!(read(&x)?, [12]);
    let stats = stats(&step, &rig.device)?;
    assert_eq!((stats.hits, stats.updated_commands, rig.faults.count(BackendCall::UpdateGraph)), (3, 0, 0));
    Ok(())
}

fn c3_only_the_commands_of_a_moved_buffer_are_updated(rig: &Rig) -> Result<()> {
    let step = counters(&rig.client, 3)?;
    let [a, b, c] =
        step.execute([rig.ints(&[0])?.donate(), rig.ints(&[0])?.donate(), rig.ints(&[0])?.donate()])?;
    let [a, moved, c] = step.execute([a.donate(), rig.ints(&[10])?.donate(), c.donate()])?;
    assert_eq!([read(&a)?, read(&b)?, read(&moved)?, read(&c)?], [[2], [2], [12], [6]]);
    let stats = stats(&step, &rig.device)?;
    assert_eq!((stats.builds, stats.updated_commands), (1, 2));
    Ok(())
}

fn c3_a_library_call_is_captured_again(rig: &Rig) -> Result<()> {
    if !rig.runs_calls() {
        return rig.skip("stand-ins");
    }
    register_calls(rig)?;
    let step = rig.load("calls", |p| {
        let (from, to) = (p.input(vector(2)), p.new_output(vector(2)));
        let (matrix, square) = (p.input("f32[1,1]"), p.new_output("f32[1,1]"));
        p.combine(Way::Call, to, from, 0);
        p.matmul(matrix, matrix, square);
        Ok(())
    })?;
    let mut kept = Vec::new();
    for value in 1..4i16 {
        let (from, matrix) = (rig.ints(&[value.into(), 0])?, rig.device.upload(&[f32::from(value)], [1, 1])?);
        kept.push((value, step.execute::<2>((&from, &matrix))?, from, matrix));
    }
    for (value, [to, square], ..) in &kept {
        assert_eq!(read(to)?, [5, (*value).into()]);
        assert_eq!(square.to_vec::<f32>().wait()?, [f32::from(value * value)]);
    }
    assert_eq!(stats(&step, &rig.device)?.eager_commands, 0);
    Ok(())
}

fn c4_a_failed_update_poisons_only_its_run(rig: &Rig) -> Result<()> {
    fail_an_update(rig)?;
    // Retrying evicts every graph, which would hide one that was wrongly kept.
    fail_an_update(&rig.with_options(|options| options.retry_out_of_memory = false)?)
}

fn fail_an_update(rig: &Rig) -> Result<()> {
    let (step, a, b) = (rig.add(1)?, rig.ints(&[1])?, rig.ints(&[2])?);
    let [first] = step.execute((&a, &a))?;
    assert_eq!(read(&first)?, [2]);
    // The rebuild that could hide the failure fails too.
    rig.faults.inject(Fault::GraphUpdate, When::Always);
    rig.faults.inject(Fault::GraphBuild, When::Always);
    let [failed] = step.execute((&b, &b))?;
    assert!(read(&failed).is_err());
    drop(failed);

    rig.faults.clear();
    let [same_addresses] = step.execute((&b, &b))?;
    assert_eq!((read(&same_addresses)?, read(&first)?), (vec![4], vec![2]));
    Ok(())
}

fn c5_launches_in_flight_keep_their_arguments(rig: &Rig) -> Result<()> {
    let step = rig.load("slow", |p| {
        let (from, by, to) = (p.input(vector(1)), p.scalar::<u32>(), p.new_output(vector(1)));
        p.slow_copy(to, from, if rig.is_slow() { 20 } else { 1_000_000 })?;
        p.increase(to, by)
    })?;
    let inputs = (0..20).map(|value| rig.ints(&[value])).collect::<Result<Vec<_>>>()?;
    let outputs = (0u32..).zip(&inputs).map(|(index, input)| step.execute((input, 100 * index)));
    for (index, [output]) in (0..).zip(outputs.collect::<Result<Vec<_>>>()?) {
        assert_eq!(read(&output)?, [101 * index]);
    }
    assert_eq!(stats(&step, &rig.device)?.builds, 1);
    Ok(())
}

/// Counts the threads of a grid of `ceil(columns / 4)` by `rows` blocks of 4.
fn thread_counter(rig: &Rig) -> Result<Executable> {
    rig.load("count threads", |p| {
        let (columns, rows, start) = (p.scalar_in(0..=100), p.scalar::<i64>(), p.scalar::<i32>());
        let total = p.new_output(vector(1));
        p.fill(total, start);
        // SAFETY: every thread adds to the one element.
        unsafe {
            p.launch(&kernel("count_threads", [InOut])?, Grid::new((columns.div_ceil(4), rows), 4), [total])
        };
        Ok(())
    })
}

fn c6_scalars_and_grids_patch_the_graph(rig: &Rig) -> Result<()> {
    let step = thread_counter(rig)?;
    for (columns, rows, start, total) in
        [(0, 1i64, 7, 7), (5, 1, 0, 8), (100, 3, -1, 299), (4, 0, 2, 2), (1, 2, 0, 8)]
    {
        assert_eq!(run(&rig.device, &step, &[number(columns), number(rows), number(start)])?, [total]);
    }
    assert_eq!(stats(&step, &rig.device)?.builds, 1);
    Ok(())
}

fn c6_values_beyond_a_range_or_a_limit_are_refused(rig: &Rig) -> Result<()> {
    let step = thread_counter(rig)?;
    let too_many = i64::from(rig.device.description().limits.grid[1]) + 1;
    assert_error!(step.execute::<1>((101, 1i64, 0)), InvalidArgument, "101", "0..=100");
    assert_error!(step.execute::<1>((1, too_many, 0)), InvalidArgument, "grid");
    assert_error!(step.execute::<1>((1, -1i64, 0)), InvalidArgument, "grid");
    assert_error!(step.execute::<1>((1, 1i64, 0f32)), InvalidArgument, "i32", "f32");
    assert_eq!(stats(&step, &rig.device)?.launches, 0);
    Ok(())
}

fn c9_tracing_changes_no_result_or_counter(rig: &Rig) -> Result<()> {
    let work = |client: &Client| {
        let (step, device) = (counters(client, 2)?, client.device(0)?);
        let fresh = [device.upload(&[10], [1])?, device.upload(&[20], [1])?, device.upload(&[30], [1])?];
        let mut kept = vec![device.upload(&[0], [1])?];
        for buffer in fresh {
            let outputs = step.execute::<2>((kept.remove(0).donate(), buffer.donate()))?;
            kept.splice(0..0, outputs);
        }
        Ok::<_, greenroom::Error>((
            kept.iter().map(read).collect::<Result<Vec<_>>>()?,
            stats(&step, &device)?,
        ))
    };
    let file = tempfile::NamedTempFile::new().expect("a temporary file");
    let traced =
        Client::new(trace::record(rig.spare_backend()?.backend, file.path())?, ClientOptions::default())?;
    let (results, stats) = work(&traced)?;
    traced.shutdown()?;
    assert_eq!(results, [[3], [32], [22], [12]]);
    assert_eq!((results, stats), work(&rig.client)?);
    assert!(std::fs::read_to_string(file.path()).is_ok_and(|trace| trace.contains("\"case\"")));
    Ok(())
}

fn c10_the_least_recently_used_graph_is_evicted(rig: &Rig) -> Result<()> {
    let rig = rig.with_options(|options| options.graph_budget = 2)?;
    let steps = [rig.increment(1)?, rig.increment(1)?, rig.increment(1)?];
    let use_steps = |order: &[usize]| {
        for &index in order {
            assert_eq!(run(&rig.device, &steps[index], &[array(&[1])])?, [2]);
        }
        steps.iter().map(|step| Ok(stats(step, &rig.device)?.evictions)).collect::<Result<Vec<_>>>()
    };
    assert_eq!(use_steps(&[0, 1, 0])?, [0, 0, 0]);
    let _loaded_and_not_run = rig.add(1)?;
    assert_eq!(use_steps(&[])?, [0, 0, 0]);
    assert_eq!(use_steps(&[2])?, [0, 1, 0]);
    assert_eq!(use_steps(&[1])?, [1, 1, 0]);
    assert_eq!(rig.device.graph_stats().cached, 2);
    Ok(())
}

fn c11_a_graph_outlives_its_eviction_and_its_executable(rig: &Rig) -> Result<()> {
    let rig = rig.with_options(|options| options.graph_budget = 1)?;
    let (slow, other, x) = (rig.slow_copy(1)?, rig.increment(1)?, rig.ints(&[7])?);
    let [evicted_in_flight] = slow.execute(&x)?;
    let [y] = other.execute(&x)?;
    let [dropped_in_flight] = slow.execute(&y)?;
    let rebuilds = slow.graph_stats(&rig.device)?.rebuilds;
    drop(slow);
    assert_eq!((read(&evicted_in_flight)?, read(&dropped_in_flight)?, rebuilds), (vec![7], vec![8], 1));
    Ok(())
}
