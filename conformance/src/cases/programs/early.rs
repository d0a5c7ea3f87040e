//! Rule C7 for launches that start early, and the simulator's findings about them.

use greenroom::Param::{In, Out};
use greenroom::{Array, Builder, Grid, Module, Param, Program, Result};

use super::tools::{Given, Modes, Tools, array, build, number, reloaded, run};
use crate::harness::Rig;
use crate::kernels::vector;

cases![
    c7_a_chain_that_starts_early_runs_in_order,
    c7_an_early_start_follows_several_kinds_of_step,
    c7_launches_start_early_inside_loops_and_branches,
    c7_a_small_while_loop_starts_early_once_a_pass,
    c7_an_early_start_reads_its_offset_after_it_is_written,
    c7_an_empty_grid_breaks_no_chain_of_early_starts,
    c7_touching_unfinished_memory_before_the_wait_is_found,
];

fn early() -> Grid {
    Grid::new(1, 1).start_early()
}

fn launch<const N: usize>(p: &mut Builder, name: &str, grid: Grid, params: [Param; N], arrays: [Array; N]) {
    let kernel = Module::from_ptx(include_str!("early.ptx")).and_then(|module| module.kernel(name, params));
    // SAFETY: each touches the first `i32` of its arrays. Cases that misuse the wait are only simulated.
    unsafe { p.launch(&kernel.expect("early.ptx has this signature"), grid, arrays) };
}

/// `sum = before + after`, where `before` is read ahead of the wait.
fn add(p: &mut Builder, before: Array, after: Array, sum: Array) {
    launch(p, "add_early", early(), [In, In, Out], [before, after, sum]);
}

/// A program whose first two arguments are one `i32` each, and whose result is another.
fn program(write: impl FnOnce(&mut Builder, Array, Array, Array)) -> Result<Program> {
    build(|p| {
        let (step, x, result) = (p.input(vector(1)), p.input(vector(1)), p.new_output(vector(1)));
        write(p, step, x, result);
        Ok(())
    })
}

/// Checks how many launches start early, and the result when the arguments are 3, 100 and a number.
fn check(rig: &Rig, program: &Program, early_starts: usize, rows: &[(Option<i32>, i32)]) -> Result<()> {
    if !rig.capabilities().early_starts {
        return rig.skip("early starts");
    }
    for program in [program, &reloaded(program)?] {
        assert_eq!(program.lowering(rig.device.description())?.early_starts, early_starts, "{program}");
    }
    let mut older = rig.device.description().clone();
    older.capabilities.early_starts = false;
    assert_eq!(program.lowering(&older)?.early_starts, 0);
    let given = |n: Option<i32>| {
        [array(&[3]), array(&[100])].into_iter().chain(n.map(number)).collect::<Vec<Given>>()
    };
    Modes::new(rig)?.check(program, rows.iter().map(|&(n, result)| (given(n), vec![result])))
}

fn c7_a_chain_that_starts_early_runs_in_order(rig: &Rig) -> Result<()> {
    let chain = program(|p, step, mut x, result| {
        for _ in 0..20 {
            let y = p.temporary(vector(1));
            add(p, step, x, y);
            x = y;
        }
        add(p, step, x, result);
    })?;
    check(rig, &chain, 20, &[(None, 163); 3])
}

fn c7_an_early_start_follows_several_kinds_of_step(rig: &Rig) -> Result<()> {
    let joins = program(|p, step, x, result| {
        let (pair, copied, sum) = (p.temporary(vector(2)), p.temporary(vector(1)), p.temporary(vector(1)));
        let [left, right] = [0, 4].map(|offset| p.view(pair, offset, vector(1)));
        add(p, step, step, right);
        add(p, step, x, left);
        p.copy(x, copied);
        // It follows two launches and a copy, and the copy has ended when it starts.
        add(p, copied, pair, sum);
        add(p, step, sum, sum);
        p.blend(sum, right, 0);
        add(p, step, sum, result);
    })?;
    check(rig, &joins, 3, &[(None, (3 * 206 + 6 + 1000) % 11); 2])
}

fn c7_launches_start_early_inside_loops_and_branches(rig: &Rig) -> Result<()> {
    let nested = program(|p, step, x, result| {
        let (rounds, left, more) = (p.scalar::<i32>(), p.temporary(vector(1)), p.temporary("bool[1]"));
        p.copy(x, result);
        p.fill(left, rounds);
        p.fill(more, greenroom::Scalar::from(true));
        p.repeat_while(more, |p| {
            (0..8).for_each(|_| add(p, step, result, result));
            p.count_down(left, more);
        });
        p.if_else(rounds - 1, |p| (0..2).for_each(|_| add(p, step, result, result)), |_| {});
    })?;
    check(rig, &nested, 8, &[(Some(1), 124), (Some(3), 178)])
}

/// The copies that share a pass may return before they wait, so only the original starts early.
fn c7_a_small_while_loop_starts_early_once_a_pass(rig: &Rig) -> Result<()> {
    let gated = program(|p, step, x, result| {
        let (left, more) = (p.temporary(vector(1)), p.temporary("bool[1]"));
        p.copy(x, result);
        p.copy(step, left);
        p.fill(more, greenroom::Scalar::from(true));
        p.repeat_while(more, |p| {
            (0..2).for_each(|_| add(p, step, result, result));
            p.count_down(left, more);
        });
    })?;
    check(rig, &gated, 1, &[(None, 118)])
}

fn c7_an_early_start_reads_its_offset_after_it_is_written(rig: &Rig) -> Result<()> {
    let sliced = program(|p, step, x, result| {
        let (table, at) = (p.constant(&[10, 11, 12, 13, 14, 15, 16, 17], [8]), p.temporary(vector(1)));
        let sum = p.temporary(vector(1));
        add(p, step, step, at);
        add(p, step, at, sum);
        // The first waits for all before it, because the writer of its offset may still be running.
        p.sliced((table.slice((at,), [1]),), |p, (entry,)| {
            add(p, entry, sum, sum);
            add(p, entry, sum, sum);
        });
        add(p, x, sum, result);
    })?;
    check(rig, &sliced, 3, &[(None, 100 + 9 + 2 * 16); 2])
}

fn c7_an_empty_grid_breaks_no_chain_of_early_starts(rig: &Rig) -> Result<()> {
    let optional = program(|p, step, x, result| {
        let blocks = p.scalar_in(0..=1);
        add(p, step, x, result);
        launch(p, "add_early", Grid::new(blocks, 1).start_early(), [In, In, Out], [step, result, result]);
        (0..2).for_each(|_| add(p, step, result, result));
    })?;
    check(rig, &optional, 1, &[(Some(1), 112), (Some(0), 109), (Some(1), 112)])
}

fn c7_touching_unfinished_memory_before_the_wait_is_found(rig: &Rig) -> Result<()> {
    if !rig.capabilities().checks {
        return rig.skip("checks");
    }
    rig.ends_unclean();
    // Each follows `a = step + x; b = step + a`.
    type Mistake = fn(&mut Builder, [Array; 4]);
    let mistakes: [(Mistake, &str); 5] = [
        (|p, [_, _, b, result]| add(p, b, b, result), "this read comes before `griddepcontrol.wait`"),
        (|p, [_, a, b, result]| add(p, a, b, result), "may still be writing"),
        (|p, [x, ..]| launch(p, "store_early", early(), [Out], [x]), "may still be reading"),
        (|p, [_, _, b, to]| launch(p, "copy_non_coherent", early(), [In, Out], [b, to]), "non-coherent"),
        (|p, [x, _, b, _]| launch(p, "copy_without_waiting", early(), [In, Out], [x, b]), "before"),
    ];
    let never_waits: Mistake = |p, [_, _, b, result]| {
        // It follows the writer of `b` without touching it.
        let pair = p.temporary(vector(2));
        let second = p.view(pair, 4, vector(1));
        p.clear(pair);
        launch(p, "add_early", Grid::new(1, 1), [In, In, Out], [b, b, second]);
        launch(p, "copy_without_waiting", early(), [In, Out], [pair, result]);
    };
    for (mistake, expected) in mistakes.into_iter().chain([(never_waits, "never executes")]) {
        let wrong = program(|p, step, x, result| {
            let (a, b) = (p.temporary(vector(1)), p.temporary(vector(1)));
            add(p, step, x, a);
            add(p, step, a, b);
            mistake(p, [x, a, b, result]);
        })?;
        let rig = rig.with_options(|_| {})?;
        let outcome = run(&rig.device, &rig.client.load(wrong)?, &[array(&[3]), array(&[100])]);
        let message = outcome.expect_err(expected).to_string();
        assert!(message.contains(expected), "{message}");
    }
    Ok(())
}
