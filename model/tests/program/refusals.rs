use greenroom_model::program::Op;
use greenroom_model::{Builder, Grid, Program};

use crate::{add, gpu};

#[track_caller]
fn refused(expected: &str, write: impl FnOnce(&mut Builder)) {
    let mut p = Program::builder("bad");
    write(&mut p);
    let error = p.build().and_then(|program| program.lowering(&gpu())).unwrap_err();
    assert!(error.message().contains(expected), "{error}");
    assert_eq!(error.location().map(|location| location.file()), Some(file!()), "{error}");
}

#[test]
fn a_wrong_launch_names_its_step_and_argument() {
    let launch = |expected, grid: Grid, last: greenroom_model::program::KernelArg| {
        refused(expected, |p| {
            let x = p.input("i32[1]");
            p.fill(x, 0);
            // SAFETY: it is never run.
            unsafe { p.launch(&add(), grid, (x, x, last)) };
        });
    };
    let one = Grid::new(1, 1);
    launch(
        "step 1 (launch add): argument 2: the kernel takes a 32-bit integer, not a value of type f32",
        one,
        1f32.into(),
    );
    launch("not a value of type i64", one, 1i64.into());
    launch("cannot hold the size 4294967296", one, (1usize << 32).into());
    launch("must be a number", one, None.into());
    launch("cannot have 0 threads", Grid::new(1, 0), 1.into());
    launch("cannot have -1 blocks", Grid::new(-1, 1), 1.into());
    launch("step 1 (launch add): a block of [2048, 1, 1] threads", Grid::new(1, 2048), 1.into());
    launch("65536 blocks along y", Grid::new([1, 65_536], 1), 1.into());
    launch("shared memory", one.shared_memory(1 << 20), 1.into());
}

#[test]
fn arrays_are_used_only_where_and_how_they_may_be() {
    refused("is not a shape", |p| _ = p.input("f32[oops]"));
    refused("takes 8 bytes, and 4 were given", |p| _ = p.constant(&[1], [2]));
    refused("writes the constant", |p| {
        let constant = p.constant(&[1, 2], [2]);
        p.sliced(constant.row(0), |p, item| p.fill(item, 0));
    });
    refused("belongs to another program", |p| {
        p.input("u8[1]");
        p.fill(Program::builder("other").input("u8[1]"), 0u8);
    });
    refused("outside the step that declares it", |p| {
        let mut escaped = None;
        p.repeat(2, |p, _| escaped = Some(p.temporary("u8[1]")));
        p.fill(escaped.unwrap(), 0u8);
    });
    refused("does not fit in", |p| {
        let x = p.input("u8[8]");
        let half = p.view(x, 0, "u8[4]");
        p.view(half, 2, "u8[4]");
    });
    refused("not aligned", |p| {
        let (x, at) = (p.input("u8[9]"), p.input("i32[]"));
        p.sliced(x.slice([at], [4]), |p, bytes| {
            let word = p.view(bytes, 0, "u32[]");
            p.fill(word, 0u32);
        });
    });
    refused("must start and end on a byte", |p| {
        let (x, at) = (p.input("u4[8]"), p.input("i32[]"));
        p.sliced(x.slice([at], [2]), |_, _| {});
    });
    refused("cannot be copied", |p| {
        let (x, y) = (p.input("f32[2,3]"), p.input("f32[2,3]{0,1}"));
        p.copy(x, y);
    });
    refused("f32[2,3] times f32[2,3] is not f32[2,3]", |p| {
        let x = p.input("f32[2,3]");
        p.matmul(x, x, x);
    });
}

#[test]
fn control_flow_must_be_able_to_end() {
    refused("never writes the condition", |p| {
        let more = p.input("bool[]");
        p.repeat_while(more, |_| {});
    });
    refused("at least one arm", |p| p.branch(0, 0, |_, _| {}));
    fn forever(p: &mut Builder) {
        p.sequence("again", forever);
    }
    refused("at most 64 deep", forever);
}

#[test]
fn a_transform_cannot_take_a_counter_past_what_a_launch_was_vouched_for() {
    let mut p = Program::builder("short");
    p.repeat(4, |_, _| {});
    let with_count = |new: i32, program: &Program| {
        program.transform(|_, step| {
            if let Op::Repeat { count, .. } = &mut step.op {
                *count = new.into();
            }
            Ok(())
        })
    };
    let program = p.build().unwrap();
    assert!(with_count(3, &program).is_ok());
    assert!(with_count(5, &program).unwrap_err().message().contains("may exceed 4"));
}
