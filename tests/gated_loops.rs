//! A small while loop runs several iterations in a pass, and must still stop at the right one.

use greenroom::Param::{In, InOut, Out};
use greenroom::program::Strategy;
use greenroom::{Array, Builder, Grid, Module, Program, Result};

const PTX: &str = "
.version 8.0
.target sm_80
.address_size 64
.visible .entry count_up(.param .u64 count, .param .u64 limit, .param .u64 again)
{
    .reg .b32 %n, %most;
    .reg .b64 %at;
    ld.param.u64 %at, [count];
    ld.u32 %n, [%at];
    add.u32 %n, %n, 1;
    st.u32 [%at], %n;
    ld.param.u64 %at, [limit];
    ld.u32 %most, [%at];
    sub.u32 %most, %most, %n;
    ld.param.u64 %at, [again];
    st.u8 [%at], %most;
    ret;
}
.visible .entry idle() { ret; }
.visible .entry keeps_state() { .global .u32 state; ret; }
";

/// Counts to its input. Each iteration starts with `rest`, which gets the count and an array to mark.
fn counting(condition: &str, rest: impl FnOnce(&mut Builder, Array, Array)) -> Result<Program> {
    let count_up = Module::from_ptx(PTX)?.kernel("count_up", [InOut, In, Out])?;
    let mut p = Program::builder("counting");
    let (limit, count, marks) = (p.input("u32[]"), p.new_output("u32[]"), p.new_output("u32[12]"));
    let again = p.temporary(condition);
    [count, marks, again].into_iter().for_each(|array| p.clear(array));
    let [limit_byte, again_byte] = [limit, again].map(|array| p.view(array, 0, "u8[]"));
    p.copy(limit_byte, again_byte);
    p.repeat_while(again, |p| {
        rest(p, count, marks);
        // SAFETY: one thread touches the start of each.
        unsafe { p.launch(&count_up, Grid::new(1, 1), (count, limit, again)) };
    });
    p.build()
}

fn check(program: Program, iterations_in_a_pass: usize, marks_each: bool) -> Result<()> {
    let client = greenroom::client()?;
    let device = client.device(0)?;
    let unrolled =
        program.lowering(device.description())?.decisions.iter().find_map(|it| match it.strategy {
            Strategy::UnrolledInPart { iterations } => Some(iterations),
            _ => None,
        });
    assert_eq!(unrolled.unwrap_or(1), iterations_in_a_pass);
    let counting = client.load(program)?;
    for limit in 0..10u32 {
        let [count, marks] = counting.execute(&device.upload(&[limit], [])?)?;
        let expected: Vec<_> = (0..12).map(|index| u32::from(marks_each && index < limit)).collect();
        assert_eq!((count.to_vec().wait()?, marks.to_vec().wait()?), (vec![limit], expected));
    }
    Ok(())
}

#[test]
fn one_kernel_runs_four_iterations_in_a_pass() -> Result<()> {
    ["u8[]", "i32[]"]
        .into_iter()
        .try_for_each(|condition| check(counting(condition, |_, _, _| {})?, 4, false))
}

#[test]
fn kernels_that_read_offsets_are_gated_too() -> Result<()> {
    let mark =
        |p: &mut Builder, count, marks: Array| p.sliced(marks.row(count), |p, mark| p.fill(mark, 1u32));
    check(counting("u8[]", mark)?, 2, true)
}

#[test]
fn a_kernel_that_cannot_be_copied_or_is_large_keeps_the_plain_loop() -> Result<()> {
    for (name, blocks, iterations) in [("idle", 1, 2), ("idle", 2000, 1), ("keeps_state", 1, 1)] {
        let kernel = Module::from_ptx(PTX)?.kernel(name, [])?;
        // SAFETY: the kernel touches nothing.
        let launch = |p: &mut Builder, _, _| unsafe { p.launch(&kernel, Grid::new(blocks, 1), ()) };
        check(counting("u8[]", launch)?, iterations, false)?;
    }
    Ok(())
}
