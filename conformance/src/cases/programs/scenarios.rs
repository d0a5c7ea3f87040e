//! Scenarios U1 to U8, U15 and U16: the ways in which recorded graphs go wrong elsewhere.

use std::collections::VecDeque;
use std::sync::Barrier;

use greenroom::Param::{In, InOut, Out};
use greenroom::faults::{Fault, When};
use greenroom::{Grid, Result, Shape};

use super::tools::{Tools, array, kernel, number, run};
use crate::harness::Rig;
use crate::kernels::{Steps, read, vector};

cases![
    u1_a_dropped_graph_leaves_nothing_behind,
    u2_a_graph_owns_the_data_that_it_recorded,
    u3_one_recording_serves_every_position,
    u4_a_replay_never_uses_old_scratch,
    u5_a_live_graph_s_temporaries_are_not_lent_out,
    u6_a_rebuild_keeps_the_run_time_parameters,
    u7_a_failed_update_is_never_a_stale_success,
    u8_another_thread_s_drop_stays_out_of_a_recording,
    u15_many_shapes_keep_the_cache_bounded: once,
    u16_a_rebuild_makes_room_for_itself,
];

fn u1_a_dropped_graph_leaves_nothing_behind(rig: &Rig) -> Result<()> {
    let rig = rig.with_options(|options| options.track_events = true)?;
    let (graph, a) = (rig.slow_copy(1)?, rig.ints(&[1])?);
    drop(graph.execute::<1>(&a)?);
    drop(graph);
    drop(a);
    assert_eq!(read(&rig.ints(&[7])?)?, [7]);
    rig.device.synchronize()
}

fn u2_a_graph_owns_the_data_that_it_recorded(rig: &Rig) -> Result<()> {
    let mut items = vec![2, 3];
    let graph = rig.load("product", |p| {
        let (pair, product) = (p.constant(&items, [2]), p.new_output(vector(1)));
        p.single("multiply_pair", [Out, In], [Some(product), Some(pair)]);
        Ok(())
    })?;
    for _ in 0..3 {
        items.fill(9);
        items = vec![9, 9];
        drop(rig.ints(&items)?);
        assert_eq!(run(&rig.device, &graph, &[])?, [6]);
    }
    Ok(())
}

fn u3_one_recording_serves_every_position(rig: &Rig) -> Result<()> {
    let graph = rig.load("lookup", |p| {
        let (table, by_scalar, by_device) =
            (p.constant(&[10, 20, 30, 40], [4]), p.scalar_in(0..4), p.input("i32[]"));
        for slice in [table.row(by_scalar), table.row(by_device)] {
            let found = p.new_output(vector(1));
            p.sliced(slice, |p, item| p.copy(item, found));
        }
        Ok(())
    })?;
    for position in 0..4 {
        assert_eq!(
            run(&rig.device, &graph, &[number(position), array(&[position])])?,
            [10 * (position + 1); 2]
        );
    }
    assert_eq!(graph.graph_stats(&rig.device)?.builds, 1);
    Ok(())
}

fn u4_a_replay_never_uses_old_scratch(rig: &Rig) -> Result<()> {
    let graph = rig.load("scratch", |p| {
        let (scratch, result) = (p.input(vector(256)), p.new_output(vector(256)));
        p.fill(scratch, 3);
        p.add_vectors(result, scratch, scratch)
    })?;
    let replay = |scratch_len: usize| graph.execute::<1>(rig.ints(&vec![0; scratch_len])?.donate());
    assert_eq!(read(&replay(256)?[0])?, [6; 256]);
    assert_error!(replay(1 << 18), InvalidArgument, "i32[256]");
    let nines = rig.ints(&[9; 256])?;
    assert_eq!((read(&replay(256)?[0])?, read(&nines)?), (vec![6; 256], vec![9; 256]));
    Ok(())
}

fn u5_a_live_graph_s_temporaries_are_not_lent_out(rig: &Rig) -> Result<()> {
    let graph = rig.load("double", |p| {
        let (x, t, y) = (p.input(vector(1)), p.temporary(vector(1)), p.new_output(vector(1)));
        p.copy(x, t);
        p.increase(t, 1u32)?;
        p.add_vectors(y, t, t)
    })?;
    assert_eq!(run(&rig.device, &graph, &[array(&[10])])?, [22]);
    // Enough of them to take whatever the first run gave back.
    let others = (0..4).map(|_| rig.ints(&[5])).collect::<Result<Vec<_>>>()?;
    assert_eq!(run(&rig.device, &graph, &[array(&[1])])?, [4]);
    assert_eq!(others.iter().map(read).collect::<Result<Vec<_>>>()?, [[5]; 4]);
    Ok(())
}

fn u6_a_rebuild_keeps_the_run_time_parameters(rig: &Rig) -> Result<()> {
    let rig = rig.with_options(|options| options.graph_budget = 1)?;
    let sum = rig.load("ones", |p| {
        let (total, n) = (p.input(vector(1)), p.scalar_in(0..=8));
        p.fill(total, 0);
        // SAFETY: every thread adds to the one element.
        unsafe { p.launch(&kernel("count_threads", [InOut])?, Grid::new(n, 1), [total]) };
        p.output(total);
        Ok(())
    })?;
    // Nothing differs between the runs, so only the rebuild itself can restore `n`.
    let [total] = sum.execute((rig.ints(&[0])?.donate(), 3))?;
    run(&rig.device, &rig.increment(1)?, &[array(&[0])])?;
    let [total] = sum.execute((total.donate(), 3))?;
    assert_eq!((read(&total)?, sum.graph_stats(&rig.device)?.rebuilds), (vec![3], 1));
    Ok(())
}

fn u7_a_failed_update_is_never_a_stale_success(rig: &Rig) -> Result<()> {
    let (graph, a, b) = (rig.slow_copy(1)?, rig.ints(&[1])?, rig.ints(&[2])?);
    assert_eq!(read(&graph.execute::<1>(&a)?[0])?, [1]);
    rig.faults.inject(Fault::GraphUpdate, When::Next);
    if let Ok(found) = graph.execute(&b).and_then(|[copy]| read(&copy)) {
        assert_eq!(found, [2]);
    }
    assert_eq!(rig.faults.struck(Fault::GraphUpdate), 1);
    assert_eq!(read(&graph.execute::<1>(&b)?[0])?, [2]);
    Ok(())
}

fn u8_another_thread_s_drop_stays_out_of_a_recording(rig: &Rig) -> Result<()> {
    let (x, start) = (rig.ints(&[1])?, Barrier::new(2));
    let before = rig.device.memory_stats()?.bytes_in_use;
    let unrelated = (0..50).map(|_| rig.ints(&[0; 100])).collect::<Result<Vec<_>>>()?;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            start.wait();
            unrelated.into_iter().for_each(|buffer| {
                drop(buffer);
                std::thread::yield_now();
            });
        });
        start.wait();
        let graph = rig.increment(1)?;
        (0..2).try_for_each(|_| read(&graph.execute::<1>(&x)?[0]).map(|y| assert_eq!(y, [2])))
    })?;
    rig.device.synchronize()?;
    assert_eq!(rig.device.memory_stats()?.bytes_in_use, before);
    Ok(())
}

/// `tests/host_memory.rs` runs this again, to watch the memory of the host.
fn u15_many_shapes_keep_the_cache_bounded(rig: &Rig) -> Result<()> {
    const SHAPES: usize = 10_000;
    // The cache of freed memory is small enough for the warm-up to fill it.
    let rig = rig.with_options(|options| (options.graph_budget, options.cache_bytes) = (8, 256 << 10))?;
    let (mut recent, mut warm_bytes) = (VecDeque::new(), 0);
    for index in 0..SHAPES {
        // A permutation, so that the warm-up meets shapes of every size.
        let number = index * 7919 % SHAPES;
        let shape = Shape::of::<i32>([number / 100 + 1, number % 100 + 1])?;
        let graph = rig.load("shape", |p| {
            let (scratch, last) = (p.temporary(&shape), p.new_output(vector(1)));
            let corner = p.view(scratch, shape.byte_size() - 4, vector(1));
            p.fill(corner, index);
            p.copy(corner, last);
            p.increase(last, 1u32)
        })?;
        assert_eq!(run(&rig.device, &graph, &[])?, [index as i32 + 1]);
        recent.push_front(graph);
        recent.truncate(32);

        rig.device.synchronize()?;
        let memory = rig.device.memory_stats()?;
        let bytes = memory.bytes_in_use + memory.bytes_pending_free + memory.bytes_cached;
        warm_bytes = if index < 1000 { warm_bytes.max(bytes) } else { warm_bytes };
        assert!(bytes <= 2 * warm_bytes, "{bytes} bytes after {index} shapes");
        assert!(
            rig.device.graph_stats().cached <= 8 && rig.faults.live_graphs() <= 8,
            "after {index} shapes"
        );
    }
    Ok(())
}

fn u16_a_rebuild_makes_room_for_itself(rig: &Rig) -> Result<()> {
    let rig = rig.with_options(|options| options.memory_limit = Some(1 << 20))?;
    rig.faults.limit_graphs(1);
    rig.faults.inject(Fault::GraphNeedsRebuild, When::Always);
    let graph = rig.load("increase", |p| {
        let (x, by) = (p.input(vector(1)), p.scalar::<u32>());
        p.output(x);
        p.increase(x, by)
    })?;
    let mut x = rig.ints(&[0])?;
    for by in 0..=100u32 {
        [x] = graph.execute((x.donate(), by))?;
    }
    assert_eq!((read(&x)?, graph.graph_stats(&rig.device)?.rebuilds), (vec![5050], 100));

    let greedy = rig.load("greedy", |p| {
        let scratch = p.temporary(vector(1 << 19));
        p.fill(scratch, 0);
        Ok(())
    })?;
    assert_error!(greedy.execute::<0>(()), ResourceExhausted, "2097152", "live", "cached");
    Ok(())
}
