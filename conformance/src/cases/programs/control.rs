//! Rules C15 to C18: loops and branches.

use greenroom::faults::BackendCall;
use greenroom::program::{Index, Strategy};
use greenroom::{Builder, Program, Result};

use super::tools::{Modes, Tools, Way, array, build, logged, new_log, number, register_calls, run, start};
use crate::harness::{Rig, is_pending};
use crate::kernels::{Steps, read, vector};

cases![
    c15_a_while_loop_tests_before_each_iteration,
    c15_any_integer_is_a_condition,
    c16_counts_of_every_kind_run_that_often,
    c16_a_loop_too_long_to_unroll_counts_right: once,
    c16_a_device_count_is_read_once,
    c17_one_arm_runs_and_the_last_takes_the_rest,
    c17_a_bool_picks_between_two_arms,
    c17_a_later_arm_s_temporary_spares_an_earlier_arm_s,
    c18_nested_control_flow_is_one_launch,
    c18_uncapturable_calls_are_driven_from_the_host,
];

fn c15_a_while_loop_tests_before_each_iteration(rig: &Rig) -> Result<()> {
    let program = build(|p| {
        let (left, more, log) = (p.input("i32[]"), p.input("bool[]"), new_log(p, 12));
        p.repeat_while(more, |p| {
            p.append(log, 9);
            p.count_down(left, more);
        });
        Ok(())
    })?;
    let row = |n: i32| (vec![array(&[n]), array(&[n > 0])], logged(vec![9; n as usize], 12));
    Modes::new(rig)?.check(&program, [0, 1, 2, 3, 11, 0].map(row))
}

fn c15_any_integer_is_a_condition(rig: &Rig) -> Result<()> {
    let program = build(|p| {
        let (flags, at, log) = (p.input("i64[2]"), p.input("u8[]"), new_log(p, 2));
        p.sliced(flags.row(at), |p, more| {
            p.repeat_while(more, |p| {
                p.append(log, 9);
                p.clear(more);
            });
        });
        Ok(())
    })?;
    let row =
        |(at, runs): (u8, usize)| (vec![array(&[0, 1i64 << 40]), array(&[at])], logged(vec![9; runs], 2));
    Modes::new(rig)?.check(&program, [(0, 0), (1, 1)].map(row))
}

/// Logs the counter of a loop.
fn counting(capacity: usize, count: impl FnOnce(&mut Builder) -> Index) -> Result<Program> {
    build(|p| {
        let (count, log) = (count(p), new_log(p, capacity));
        p.repeat(count, |p, i| p.append(log, i));
        Ok(())
    })
}

fn c16_counts_of_every_kind_run_that_often(rig: &Rig) -> Result<()> {
    let modes = Modes::new(rig)?;
    let counts = [3, 0, -1, i32::MIN, 1, 15, 16, 17, 35];
    for count in [-1, 0, 1, 5] {
        modes.check(&counting(40, |_| count.into())?, [(vec![], logged(0..count, 40))])?;
    }
    modes.check(
        &counting(40, |p| p.scalar::<i32>().into())?,
        counts.map(|n| (vec![number(n)], logged(0..n, 40))),
    )?;
    modes.check(
        &counting(40, |p| p.input("i32[]").into())?,
        counts.map(|n| (vec![array(&[n])], logged(0..n, 40))),
    )
}

fn c16_a_loop_too_long_to_unroll_counts_right(rig: &Rig) -> Result<()> {
    const COUNT: usize = 4999;
    let program = counting(COUNT, |_| COUNT.into())?;
    let lowering = program.lowering(rig.device.description())?;
    assert!(matches!(lowering.decisions[0].strategy, Strategy::UnrolledInPart { .. }), "{lowering}");
    Modes::new(rig)?.check(&program, [(vec![], logged(0..COUNT as i32, COUNT))])
}

fn c16_a_device_count_is_read_once(rig: &Rig) -> Result<()> {
    let program = build(|p| {
        let count = p.input(vector(1));
        p.output(count);
        let mut added = Ok(());
        p.repeat(count, |p, _| added = p.increase(count, 10u32));
        added
    })?;
    Modes::new(rig)?.check(&program, [(vec![array(&[3])], vec![33])])
}

fn c17_one_arm_runs_and_the_last_takes_the_rest(rig: &Rig) -> Result<()> {
    // Arm 1 is empty.
    let branching = |index: &dyn Fn(&mut Builder) -> Index| {
        build(|p| {
            let (index, log) = (index(p), new_log(p, 2));
            p.branch(index, 4, |p, arm| {
                if arm != 1 {
                    p.append(log, arm);
                }
            });
            Ok(())
        })
    };
    let taken = |index: i64| {
        logged(
            [if (0..4).contains(&index) { index as i32 } else { 3 }].into_iter().filter(|&arm| arm != 1),
            2,
        )
    };
    let (modes, indices) = (Modes::new(rig)?, [0, 1, 2, 3, 4, -1, i32::MIN, i32::MAX]);
    modes.check(
        &branching(&|p| p.input("i32[]").into())?,
        indices.map(|n| (vec![array(&[n])], taken(n.into()))),
    )?;
    modes.check(
        &branching(&|p| p.scalar::<i32>().into())?,
        indices.map(|n| (vec![number(n)], taken(n.into()))),
    )?;
    modes.check(
        &branching(&|p| p.input("i64[]").into())?,
        [2, 1 << 32, i64::MIN].map(|n| (vec![array(&[n])], taken(n))),
    )?;
    [-1, 2].into_iter().try_for_each(|n| modes.check(&branching(&|_| n.into())?, [(vec![], taken(n))]))
}

fn c17_a_later_arm_s_temporary_spares_an_earlier_arm_s(rig: &Rig) -> Result<()> {
    let program = build(|p| {
        let (index, result) = (p.input("i32[]"), p.new_output("i32[]"));
        // The first arm is the last use of one, and the last arm is the first use of the other.
        let (old, new) = (p.temporary("i32[]"), p.temporary("i32[]"));
        p.fill(old, 10);
        p.branch(index, 3, |p, arm| match arm {
            0 => p.copy(old, result),
            1 => p.fill(result, 11),
            _ => {
                p.fill(new, 12);
                p.copy(new, result);
            }
        });
        Ok(())
    })?;
    Modes::new(rig)?.check(&program, [0, 1, 2].map(|index| (vec![array(&[index])], vec![10 + index])))
}

fn c17_a_bool_picks_between_two_arms(rig: &Rig) -> Result<()> {
    let program = build(|p| {
        let (condition, result) = (p.input("bool[]"), p.new_output(vector(1)));
        p.if_else(condition, |p| p.fill(result, 1), |p| p.fill(result, 2));
        Ok(())
    })?;
    Modes::new(rig)?.check(&program, [(vec![array(&[true])], vec![1]), (vec![array(&[false])], vec![2])])
}

/// For each `left` from the argument down to 1, counts to `left`: 0 as 100, and the rest as they are.
fn nested(innermost: Way) -> Result<Program> {
    build(|p| {
        let (left, more, log, unused) =
            (p.input("i32[]"), p.temporary("bool[]"), new_log(p, 30), p.temporary(vector(1)));
        p.fill(unused, 0);
        p.repeat_while(left, |p| {
            p.repeat(left, |p, i| {
                p.if_else(i, |p| p.append(log, i), |p| p.append(log, 100));
                p.combine(innermost, unused, unused, 0);
            });
            p.count_down(left, more);
        });
        Ok(())
    })
}

fn nested_log(rounds: i32) -> Vec<i32> {
    logged((1..=rounds).rev().flat_map(|left| [100].into_iter().chain(1..left)), 30)
}

fn c18_nested_control_flow_is_one_launch(rig: &Rig) -> Result<()> {
    let program = nested(Way::Kernel)?;
    Modes::new(rig)?.check(&program, [0, 1, 6].map(|n| (vec![array(&[n])], nested_log(n))))?;
    if !rig.capabilities().conditional_nodes {
        return rig.skip("conditional nodes");
    }
    let step = rig.client.load(program)?;
    assert!(!step.lowering(&rig.device)?.is_host_driven());
    let cost = |rounds: i32| {
        let counts = || {
            [BackendCall::LaunchGraph, BackendCall::Launch, BackendCall::Transfer]
                .map(|call| rig.faults.count(call))
        };
        let before = counts();
        assert_eq!(run(&rig.device, &step, &[array(&[rounds])])?, nested_log(rounds));
        Ok::<_, greenroom::Error>([0, 1, 2].map(|call| counts()[call] - before[call]))
    };
    let (short, long) = (cost(1)?, cost(7)?);
    assert_eq!((short, &short[..2]), (long, &[1, 0][..]));
    Ok(())
}

fn c18_uncapturable_calls_are_driven_from_the_host(rig: &Rig) -> Result<()> {
    if !rig.runs_calls() {
        return rig.skip("stand-ins");
    }
    register_calls(rig)?;
    let step = rig.client.load(nested(Way::Uncaptured)?)?;
    let lowering = step.lowering(&rig.device)?;
    assert!(lowering.is_host_driven() && lowering.to_string().contains("run outside graphs"), "{lowering}");

    // With the device's progress hidden the loop cannot advance, and the caller still gets its buffers.
    let hold = rig.faults.hold_queues("");
    let outputs = start(&rig.device, &step, &[array(&[4])])?;
    assert!(is_pending(&outputs[0].ready()));
    drop(hold);
    assert_eq!(read(&outputs[0])?, nested_log(4));
    Ok(())
}
