//! Replicas that are late, skip a run, or disagree.

use std::time::Duration;

use greenroom::cluster::RollCall;
use greenroom::faults::{Fault, When};
use greenroom::sim::{Cluster, Finding, FindingKind};
use greenroom::{Reduction, Result};

use crate::harness::{Host, Replica, Rig, injected, is_pending, simulate};
use crate::kernels::{read, vector};

cases![
    d21_runs_keep_the_order_accepted,
    d21_a_rank_that_skips_a_run_aborts_the_group,
    d21_signatures_are_compared_at_first_use,
    d21_known_runs_out_of_order_are_found_on_request,
    d21_the_simulator_finds_known_runs_out_of_order_unasked,
    d21_a_node_that_leaves_fails_only_later_runs,
    u22_a_host_that_never_joins_is_named_at_the_deadline,
    u23_unequal_sizes_fail_on_both_hosts,
];

fn d21_runs_keep_the_order_accepted(rig: &Rig) -> Result<()> {
    rig.hosts(2, 1, |host| {
        let replica = host.replica()?;
        let (sum, (promise, gate)) = (replica.sum(1)?, replica.client.promise());
        assert_eq!(replica.count(&sum)?, 2);
        let [a, b] = [1, 100].map(|value| replica.ints(&[value]));
        let held = if host.id == 0 { a?.donate_after(&gate)? } else { a? };
        let (first, second) = (replica.run(&sum, &held)?, replica.run(&sum, &b?)?);

        // Host 1 is inside the first collective, which holds up nothing else on its device.
        assert_eq!(read(&replica.ints(&[5])?.copy_to(&replica.device.memory())?)?, [5]);
        assert!(is_pending(&second.ready()));
        host.meet("submitted")?;
        promise.succeed();
        assert_eq!([read(&first)?, read(&second)?], [[2], [200]]);
        Ok(())
    })
}

fn d21_a_rank_that_skips_a_run_aborts_the_group(rig: &Rig) -> Result<()> {
    rig.hosts(2, 1, |host| {
        let client = host.client()?;
        for cause in ["bad batch", "the launch failed"] {
            let replica = Replica::of(client.clone())?;
            let (sum, mut x) = (replica.sum(1)?, replica.ints(&[1])?);
            assert_eq!(replica.count(&sum)?, 2);
            match (host.id, cause) {
                (0, _) => {}
                (_, "bad batch") => x = replica.device.memory().poisoned(&vector(1), injected(cause))?,
                _ => host.faults.inject(Fault::Launch, When::Next),
            }
            let skipped = replica.run(&sum, &x).and_then(|x| read(&x));
            // This must not be taken for the run that was skipped.
            let next = replica.count(&sum);
            for error in [skipped.unwrap_err(), next.unwrap_err()] {
                assert!(error.message().contains(cause), "{error}");
                assert!(
                    host.id == 1 || error.message().contains("replica 1 (node 1) skipped run 2"),
                    "{error}"
                );
            }
        }
        Ok(())
    })
}

/// Each of two hosts runs one collective of `f32[4]` and then one of `i32[4]`, or the second differs.
fn disagree(host: &Host<'_>, how: &str) -> Result<()> {
    let replica = host.replica()?;
    let differs = |what| host.id == 1 && how == what;
    let mut shapes = [
        "f32[4]",
        if differs("shape") {
            "i32[2,2]"
        } else if differs("type") {
            "u32[4]"
        } else {
            "i32[4]"
        },
    ];
    shapes.rotate_left(differs("order").into());
    let both = replica.load("both", |p| {
        for shape in shapes {
            let x = p.new_output(shape);
            p.clear(x);
            p.all_reduce(x, x, if differs("reduction") { Reduction::Max } else { Reduction::Sum });
        }
        Ok(())
    })?;
    both.call(()).in_group(&replica.group).run()?.done.wait()
}

fn d21_signatures_are_compared_at_first_use(rig: &Rig) -> Result<()> {
    let differences = [
        (
            "order",
            "collective 1 of run 1: it is all-reduce (sum) of f32[4] on replica 0 (node 0), and all-reduce (sum) of i32[4] on replica 1 (node 1)",
        ),
        (
            "shape",
            "collective 2 of run 1: it is all-reduce (sum) of i32[4] on replica 0 (node 0), and all-reduce (sum) of i32[2,2] on replica 1",
        ),
        ("type", "of u32[4] on replica 1"),
        ("reduction", "all-reduce (max) of f32[4] on replica 1"),
    ];
    rig.hosts(2, 1, |host| {
        for (how, words) in differences {
            let error = assert_error!(disagree(&host.in_job(how), how), InvalidArgument, words);
            let lines = Vec::from_iter(error.find_cause::<RollCall>().into_iter().flat_map(RollCall::lines));
            assert!(
                lines.len() == 2
                    && lines.iter().all(|(_, source)| source.is_some_and(|(file, _)| file == file!())),
                "{error:?}"
            );
        }
        Ok(())
    })?;
    if rig.is_simulated() {
        let failed = rig.explore(|| simulate(Cluster::new(2, 1), &|host| disagree(host, "order")));
        let error = assert_error!(
            failed,
            Finding,
            "replica 0 (node 0): waiting in run 1",
            "replica 1 (node 1): waiting in run 1",
            file!()
        );
        assert_eq!(
            error.find_cause::<Finding>().map(|finding| finding.kind),
            Some(FindingKind::CollectiveMismatch)
        );
    }
    Ok(())
}

fn d21_known_runs_out_of_order_are_found_on_request(rig: &Rig) -> Result<()> {
    rig.hosts(2, 1, |host| {
        let replica = Replica::of(host.client_with(|options| options.cluster.compare_every_run = true)?)?;
        let sums = [replica.sum(1)?, replica.sum(2)?];
        let run = |which: usize| read(&replica.run(&sums[which], &replica.ints(&[1, 1][..=which])?)?);
        assert_eq!((run(0)?, run(1)?), (vec![2], vec![2, 2]));
        assert_error!(run(host.id), InvalidArgument, "run 3", "i32[1] on replica 0", "i32[2] on replica 1");
        Ok(())
    })
}

fn d21_the_simulator_finds_known_runs_out_of_order_unasked(rig: &Rig) -> Result<()> {
    if !rig.is_simulated() {
        return rig.skip("simulator");
    }
    let failed = rig.hosts(2, 1, |host| {
        let replica = Replica::of(host.client_with(|options| options.cluster.compare_every_run = false)?)?;
        let sums = [replica.sum(1)?, replica.sum(2)?];
        let run = |which: usize| read(&replica.run(&sums[which], &replica.ints(&[1, 1][..=which])?)?);
        [0, 1, host.id].into_iter().try_for_each(|which| run(which).map(drop))
    });
    assert_error!(failed, Finding, "collective-mismatch", "rank 0 as all-reduce (sum) of 4", "of 8 byte(s)");
    Ok(())
}

fn d21_a_node_that_leaves_fails_only_later_runs(rig: &Rig) -> Result<()> {
    rig.hosts(2, 1, |host| {
        let replica = host.replica()?;
        let sum = replica.sum(1)?;
        let second = replica.run(&sum, &replica.run(&sum, &replica.ints(&[1])?)?)?;
        if host.id == 1 {
            return Ok(());
        }
        assert_error!(replica.count(&sum), Cancelled, "node 1 left the group \"all\" after 2 run(s)");
        assert_eq!(read(&second)?, [4]);
        Ok(())
    })
}

/// Host 1 stays alive, and never joins the fifth all-reduce.
fn never_join(host: &Host<'_>, deadline: Duration) -> Result<()> {
    let replica = Replica::of(host.client_with(|options| options.cluster.collective_timeout = deadline)?)?;
    let sum = replica.sum(1)?;
    for _ in 0..4 {
        assert_eq!(replica.count(&sum)?, 2);
    }
    if host.id == 1 {
        host.hear("timed out")?;
        return Ok(());
    }
    let fifth = replica.count(&sum);
    host.tell("timed out", &[]).and(fifth).map(drop)
}

fn u22_a_host_that_never_joins_is_named_at_the_deadline(rig: &Rig) -> Result<()> {
    const DEADLINE: Duration = Duration::from_secs(2);
    let words = [
        "after 2s in run 5",
        "all-reduce (sum) of i32[1]",
        "replica 1 (node 1) is behind",
        "not yet given run 5",
    ];
    rig.hosts(2, 1, |host| {
        let outcome = never_join(host, DEADLINE);
        if host.id == 1 {
            return outcome;
        }
        assert_error!(outcome, DeadlineExceeded, words[0], words[1], words[2], words[3]);
        Ok(())
    })?;
    if rig.is_simulated() {
        let failed = rig.explore(|| {
            let outcome = simulate(Cluster::new(2, 1), &|host| never_join(host, DEADLINE));
            // Virtual time, which is the same in every run of a seed.
            assert!((DEADLINE..2 * DEADLINE).contains(&greenroom::sim::now()));
            outcome
        });
        assert_error!(failed, Finding, "error[deadlock]", words[2], format!("GREENROOM_SEED={}", rig.seed));
    }
    Ok(())
}

fn u23_unequal_sizes_fail_on_both_hosts(rig: &Rig) -> Result<()> {
    rig.hosts(2, 1, |host| {
        let (replica, len) = (host.replica()?, [12, 1][host.id]);
        let gather = replica.load("gather", |p| {
            let (x, all) = (p.input(vector(len)), p.new_output(vector(2 * len)));
            p.all_gather(x, all);
            Ok(())
        })?;
        let gathered = replica.run(&gather, &replica.ints(&vec![7; len])?)?;
        let barrier = replica.count(&replica.sum(1)?);
        assert_error!(read(&gathered), InvalidArgument, "all-gather of i32[12]", "all-gather of i32[1] ");
        assert_error!(barrier, InvalidArgument, "all-gather of i32[12]");

        let again = Replica::of(replica.client.clone())?;
        assert_eq!(again.count(&again.sum(1)?)?, 2);
        Ok(())
    })
}
