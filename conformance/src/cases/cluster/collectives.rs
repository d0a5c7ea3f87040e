//! What collectives compute, and how they run between graphs.

use greenroom::faults::{Fault, When};
use greenroom::program::{Exchange, ReplicaGroups, Strategy};
use greenroom::{Buffer, Builder, Element, LoadOptions, Program, Reduction, Result, Shape, bf16, f16};

use crate::harness::{Replica, Rig};
use crate::kernels::{Steps, read, vector};

cases![
    c12_a_step_with_collectives_warms_up_once,
    c12_collectives_run_in_loops_and_around_slices,
    c13_collectives_complete_when_only_some_graphs_change,
    c13_replicas_may_differ_in_their_programs_and_options,
    c13_many_collectives_do_not_overflow_the_graph_cache,
    d21_every_collective_gives_its_result,
    d21_reductions_take_every_type,
    d21_replica_groups_keep_to_themselves,
    d21_one_client_runs_its_own_replicas,
    d21_a_group_of_one_needs_no_other,
    d21_a_wrong_collective_is_refused: once,
];

fn c12_a_step_with_collectives_warms_up_once(rig: &Rig) -> Result<()> {
    rig.hosts(2, 1, |host| {
        let replica = host.replica()?;
        let step = replica.load("step", |p| {
            let x = p.input(vector(2));
            p.increase(x, 1u32)?;
            p.all_reduce(x, x, Reduction::Sum);
            p.output(x);
            Ok(())
        })?;
        let mut x = replica.ints(&[0, host.id as i32])?;
        for (expected, launches) in [([2, 3], 0), ([6, 8], 1), ([14, 18], 2)] {
            x = replica.run(&step, &x)?;
            assert_eq!(read(&x)?, expected);
            let stats = step.graph_stats(&replica.device)?;
            assert_eq!((stats.launches, stats.builds), (launches, launches.min(1)));
            assert_eq!(stats.eager_commands, 2 + launches);
        }
        Ok(())
    })
}

fn c12_collectives_run_in_loops_and_around_slices(rig: &Rig) -> Result<()> {
    rig.hosts(2, 1, |host| {
        let replica = host.replica()?;
        let rows = replica.load("rows", |p| {
            let (x, count, out) = (p.input("i32[3,2]"), p.scalar_in(0..=3), p.new_output("i32[2,2]"));
            p.repeat(count, |p, i| p.sliced(x.row(i), |p, row| p.all_reduce(row, row, Reduction::Sum)));
            p.repeat(2, |p, i| p.sliced(x.row(i), |p, row| p.all_reduce(row, row, Reduction::Sum)));
            p.clear(out);
            let me = p.replica_id();
            p.sliced((x.row(me + 1), out.row(me)), |p, (from, to)| p.permute(from, to, [(0, 1), (1, 0)]));
            p.output(x);
            Ok(())
        })?;
        let decisions =
            Vec::from_iter(rows.lowering(&replica.device)?.decisions.iter().map(|it| it.strategy));
        assert!(
            [Strategy::HostDriven, Strategy::Unrolled, Strategy::ThroughScratch]
                .iter()
                .all(|it| decisions.contains(it))
        );

        let own = [1, 2, 3, 4, 5, 6].map(|value| value * [1, 10][host.id]);
        let start = |count: i32| {
            rows.call((replica.device.upload(&own, [3, 2])?.donate(), count)).in_group(&replica.group).run()
        };
        let (all, one, none) = (start(3)?, start(1)?, start(0)?);
        assert_eq!(read(&all.outputs[1])?, [22, 44, 66, 88, 55, 66]);
        assert_eq!(read(&one.outputs[1])?, [22, 44, 33, 44, own[4], own[5]]);
        assert_eq!(read(&none.outputs[0])?, [[50, 60, 0, 0], [0, 0, 33, 44]][host.id]);
        Ok(())
    })
}

fn c13_collectives_complete_when_only_some_graphs_change(rig: &Rig) -> Result<()> {
    rig.hosts(2, 1, |host| {
        let replica = host.replica()?;
        let sum = replica.load("step", |p| {
            let x = p.input(vector(1));
            p.all_reduce(x, x, Reduction::Sum);
            p.output(x);
            p.increase(x, 1u32)
        })?;
        let (mut x, mut kept) = (replica.ints(&[0])?, Vec::new());
        for run in 1..=8 {
            if host.id == 0 {
                kept.push(x.clone());
                x = x.copy_to(&replica.device.memory())?;
                match run {
                    4 => replica.device.release_caches()?,
                    6 => host.faults.inject(Fault::GraphNeedsRebuild, When::Next),
                    _ => {}
                }
            }
            x = replica.run(&sum, &x)?;
            assert_eq!(read(&x)?, [(1 << run) - 1]);
        }
        let stats = sum.graph_stats(&replica.device)?;
        assert_eq!((stats.builds, stats.patches + stats.hits), [(3, 4), (1, 6)][host.id]);
        assert_eq!(stats.hits, [0, 6][host.id]);
        Ok(())
    })
}

fn c13_replicas_may_differ_in_their_programs_and_options(rig: &Rig) -> Result<()> {
    rig.hosts(3, 1, |host| {
        let (replica, mut p) = (host.replica()?, Program::builder("step"));
        let x = p.input(vector(1));
        if host.id > 0 {
            p.increase(x, 1u32)?;
        }
        p.all_reduce(x, x, Reduction::Sum);
        p.output(x);
        let mut options = LoadOptions::default();
        options.eager = host.id == 2;
        let step = replica.client.load_with(p.build()?, &options)?;
        for _ in 0..3 {
            assert_eq!(replica.count(&step)?, 5);
        }
        assert_eq!(step.graph_stats(&replica.device)?.launches, [0, 2, 0][host.id]);
        Ok(())
    })
}

fn c13_many_collectives_do_not_overflow_the_graph_cache(rig: &Rig) -> Result<()> {
    rig.hosts(1, 1, |host| {
        let replica = Replica::of(host.client_with(|options| options.graph_budget = 40)?)?;
        let layers = replica.load("layers", |p| {
            let x = p.input(vector(1));
            p.output(x);
            (0..50).try_for_each(|_| p.increase(x, 1u32).map(|_| p.all_reduce(x, x, Reduction::Sum)))
        })?;
        for _ in 0..3 {
            assert_eq!(replica.count(&layers)?, 51);
        }
        let stats = layers.graph_stats(&replica.device)?;
        assert_eq!((stats.builds, stats.launches, stats.evictions), (32, 64, 0));
        Ok(())
    })
}

fn d21_every_collective_gives_its_result(rig: &Rig) -> Result<()> {
    rig.hosts(3, 1, |host| {
        let (replica, me) = (host.replica()?, host.id);
        let all = replica.load("all kinds", |p| {
            let (x, empty) = (p.input(vector(3)), p.temporary(vector(0)));
            let [sum, product, least, most, gathered, scattered, swapped, copied, passed] =
                [3, 3, 3, 3, 9, 1, 3, 3, 3].map(|len| p.new_output(vector(len)));
            p.all_reduce(x, sum, Reduction::Sum);
            p.all_reduce(x, product, Reduction::Product);
            p.all_reduce(x, least, Reduction::Min);
            p.all_reduce(x, most, Reduction::Max);
            p.all_gather(x, gathered);
            p.reduce_scatter(x, scattered, Reduction::Sum);
            p.all_to_all(x, swapped);
            p.broadcast(x, copied, 2);
            p.permute(x, passed, [(0, 1), (2, 2)]);
            p.all_gather(empty, empty);
            p.all_to_all(x, x);
            p.output(x);
            let id = p.replica_id();
            p.output(id);
            Ok(())
        })?;
        // SAFETY: the program launches no kernel.
        assert_eq!(unsafe { Program::from_bytes(&all.program().to_bytes()?) }?, *all.program());
        let inputs = [[1, -2, 3], [4, 5, -6], [-7, 8, 9]];
        let (sum, column) = ([-2, 11, 6], inputs.map(|input| input[me]));
        let expected: [&[i32]; 10] = [
            &sum,
            &[-28, -80, -162],
            &[-7, -2, -6],
            &[4, 8, 9],
            inputs.as_flattened(),
            &[sum[me]],
            &column,
            &inputs[2],
            &[[0; 3], inputs[0], inputs[2]][me],
            &column,
        ];
        let x = replica.ints(&inputs[me])?;
        for _ in 0..3 {
            let outputs = all.call(&x).in_group(&replica.group).run()?.outputs;
            assert_eq!(outputs[..10].iter().map(read).collect::<Result<Vec<_>>>()?, expected);
            assert_eq!(outputs[10].to_vec::<u32>().wait()?, [me as u32]);
        }
        Ok(())
    })
}

fn d21_reductions_take_every_type(rig: &Rig) -> Result<()> {
    fn check<T: Element>(replica: &Replica, reduction: Reduction, [a, b, expected]: [T; 3]) -> Result<()> {
        let reduce = replica.load("reduce", |p| {
            let (x, y) = (p.input(Shape::of::<T>([5])), p.new_output(Shape::of::<T>([5])));
            p.all_reduce(x, y, reduction);
            Ok(())
        })?;
        let x = replica.device.upload(&[[a, b][replica.device.id()]; 5], [5])?;
        assert_eq!(replica.run(&reduce, &x)?.to_vec::<T>().wait()?, [expected; 5]);
        Ok(())
    }
    rig.hosts(2, 1, |host| {
        use Reduction::{Max, Min, Product, Sum};
        let replica = &host.replica()?;
        check(replica, Min, [-3i8, 2, -3])?;
        check(replica, Sum, [200u8, 100, 44])?;
        check(replica, Max, [u32::MAX, 1, u32::MAX])?;
        check(replica, Product, [-1i64 << 33, 3, -3 << 33])?;
        check(replica, Min, [u64::MAX, 1, 1])?;
        check(replica, Sum, [1.5, 2.0, 3.5].map(f16::from_f32))?;
        check(replica, Product, [1.5, -2.0, -3.0].map(bf16::from_f32))?;
        check(replica, Max, [-1.5f32, -0.5, -0.5])?;
        check(replica, Sum, [1e-12f64, 1.0, 1.0 + 1e-12])?;
        check(replica, Sum, [[1.0f32, 2.0], [3.0, -5.0], [4.0, -3.0]])?;
        check(replica, Sum, [true, true, true])?;
        check(replica, Product, [true, false, false])
    })
}

fn d21_replica_groups_keep_to_themselves(rig: &Rig) -> Result<()> {
    rig.hosts(3, 1, |host| {
        let client = host.client()?;
        let (group, device) = (client.group("reversed", &[2, 1, 0])?, client.device(0)?);
        let mut p = Program::builder("parts");
        let (x, [first, second]) = (p.input(vector(1)), [1, 1].map(|len| p.new_output(vector(len))));
        p.collective(
            Exchange::AllReduce(Reduction::Sum),
            x,
            first,
            &ReplicaGroups::new([vec![0, 1], vec![2]]),
        );
        p.collective(
            Exchange::Broadcast { root: 0 },
            first,
            second,
            &ReplicaGroups::new([vec![1], vec![2, 0]]),
        );
        let (parts, x) = (client.load(p.build()?)?, device.upload(&[[100, 10, 1][host.id]], [1])?);
        assert_eq!(Vec::from_iter(group.local_replicas()), [(2 - host.id, &device)]);
        for _ in 0..2 {
            let outputs = parts.call(&x).in_group(&group).run()?.outputs;
            assert_eq!(
                [read(&outputs[0])?[0], read(&outputs[1])?[0]],
                [[100, 100], [11, 11], [11, 100]][host.id]
            );
        }
        Ok(())
    })
}

fn d21_one_client_runs_its_own_replicas(rig: &Rig) -> Result<()> {
    if !rig.has_transport() {
        return rig.skip("transport");
    }
    if rig.device.info().ordinal == rig.client.device(1)?.info().ordinal {
        return rig.skip("second GPU");
    }
    let replica = Replica::of(rig.client.clone())?;
    let (sum, group) = (replica.sum(1)?, &replica.group);
    let upload = |(id, device): (usize, &greenroom::Device)| device.upload(&[id as i32 + 1], [1]);
    let mut xs = group.local_replicas().map(upload).collect::<Result<Vec<_>>>()?;
    assert_error!(sum.execute_replicas(group, [xs[0].donate()]), InvalidArgument, "2 replica(s)");
    assert_error!(
        sum.execute_replicas(group, [xs[0].donate(), xs[0].donate()]),
        InvalidArgument,
        "replica 1"
    );
    for _ in 0..20 {
        let runs = sum.execute_replicas(group, xs.iter().map(Buffer::donate))?;
        xs = runs.into_iter().flat_map(|run| run.outputs).collect();
    }
    assert_eq!([read(&xs[0])?, read(&xs[1])?], [[3 << 19]; 2]);

    xs[1].delete();
    assert_error!(sum.execute_replicas(group, &xs), InvalidArgument, "deleted");
    group.check()
}

fn d21_a_group_of_one_needs_no_other(rig: &Rig) -> Result<()> {
    if !rig.has_transport() {
        return rig.skip("transport");
    }
    // More than a device has queues, so those of earlier groups must come back.
    for round in 0..if rig.is_simulated() { 70 } else { 2 } {
        let replica = Replica {
            group: rig.client.group("alone", &[0])?,
            device: rig.device.clone(),
            client: rig.client.clone(),
        };
        let sum = replica.sum(1)?;
        for _ in 0..if round == 0 { 3 } else { 1 } {
            assert_eq!(replica.count(&sum)?, 1);
        }
    }
    Ok(())
}

fn d21_a_wrong_collective_is_refused(rig: &Rig) -> Result<()> {
    let build = |shapes: [&str; 2], add: &dyn Fn(&mut Builder, greenroom::Array, greenroom::Array)| {
        let mut p = Program::builder("wrong");
        let (from, to) = (p.input(shapes[0]), p.new_output(shapes[1]));
        add(&mut p, from, to);
        p.build()
    };
    let reduce = |shapes, reduction| build(shapes, &|p, from, to| p.all_reduce(from, to, reduction));
    assert_error!(
        reduce(["f32[2]", "i32[2]"], Reduction::Sum),
        InvalidArgument,
        "step 0 (all-reduce)",
        "one type"
    );
    assert_error!(reduce(["f32[2]", "f32[3]"], Reduction::Sum), InvalidArgument, "one size");
    assert_error!(reduce(["f32[<=2]"; 2], Reduction::Sum), InvalidArgument, "fixed sizes");
    assert_error!(reduce(["i16[2]"; 2], Reduction::Sum), InvalidArgument, "no all-reduce (sum) of i16");
    assert_error!(reduce(["c64[2]"; 2], Reduction::Max), InvalidArgument, "no all-reduce (max) of c64");
    let pairs = |pairs: [(u32, u32); 2]| build(["u8[1]"; 2], &|p, from, to| p.permute(from, to, pairs));
    assert_error!(pairs([(0, 1), (0, 2)]), InvalidArgument, "rank 0 sends twice");
    assert_error!(pairs([(0, 1), (2, 1)]), InvalidArgument, "rank 1 receives twice");
    let gather = |shapes, groups: &[&[u32]]| {
        let groups = ReplicaGroups::new(groups.iter().map(|list| list.iter().copied()));
        build(shapes, &|p, from, to| p.collective(Exchange::AllGather, from, to, &groups))
    };
    for groups in [&[&[0, 0][..]][..], &[&[0, 2]], &[&[0, 1], &[]]] {
        assert_error!(gather(["u8[1]", "u8[2]"], groups), InvalidArgument, "each replica from 0 up once");
    }
    assert_error!(gather(["u8[1]", "u8[3]"], &[&[0, 1]]), InvalidArgument, "each of 2 rank(s)");
    assert_error!(gather(["i4[1]", "i4[2]"], &[&[0, 1]]), InvalidArgument, "whole bytes");

    if !rig.has_transport() {
        return rig.skip("transport");
    }
    let (group, x) = (rig.client.group("alone", &[0])?, rig.device.upload(&[1u8], [1])?);
    let run = |program: Result<Program>| rig.client.load(program?)?.call(x.donate()).in_group(&group).run();
    assert_error!(run(gather(["u8[1]", "u8[2]"], &[])), InvalidArgument, "each of 1 rank(s)");
    assert_error!(run(gather(["u8[1]", "u8[2]"], &[&[0, 1]])), InvalidArgument, "lists 2 replicas");
    assert_error!(run(pairs([(0, 1), (1, 0)])), InvalidArgument, "no rank 1 among 1");
    let alone = rig.client.load(gather(["u8[1]"; 2], &[])?)?;
    assert_error!(alone.execute::<1>(x.donate()), InvalidArgument, "must run in a group");
    let elsewhere = x.copy_to(&rig.client.device(1)?.memory())?;
    assert_error!(alone.call(&elsewhere).in_group(&group).run(), InvalidArgument, "not in the group");
    assert_error!(rig.client.group("twice", &[0, 0]), InvalidArgument, "device 0 twice");
    assert!(!x.is_deleted() && group.check().is_ok());
    Ok(())
}
