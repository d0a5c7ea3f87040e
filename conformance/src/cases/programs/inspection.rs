//! Rules S12 to S15: looking at programs, changing them and storing them.

use greenroom::program::{Op, Source, Storage};
use greenroom::{Error, Program, Result};

use super::tools::{Given, Modes, Tools, Way, array, build, number, reloaded};
use crate::harness::Rig;
use crate::kernels::vector;

cases![
    s12_a_visit_reaches_each_step_once_in_order,
    s13_a_transform_edits_and_replaces_nested_steps,
    s13_a_transform_is_checked_and_stops_at_its_first_error,
    s14_a_stored_program_is_equal_and_gives_the_same_results,
    s15_damaged_bytes_are_an_error: once,
];

/// Has every kind of step and of offset. With [`arguments`] it gives [`RESULT`].
fn sample() -> Result<Program> {
    build(|p| {
        let (x, at, scalar) = (p.input(vector(8)), p.input("u8[]"), p.scalar_in(0..8));
        p.output(x);
        p.sequence("squares", |p| {
            let (two, four) = (p.constant(&[2f32], [1, 1]), p.temporary("f32[1,1]"));
            p.matmul(two, two, four);
            let bits = p.view(four, 0, "i32[]");
            p.sliced(x.row(0), |p, first| p.copy(bits, first));
        });
        p.repeat(2, |p, i| p.sliced(x.row(i + 1), |p, item| p.fill(item, 11)));
        p.branch(at, 2, |p, arm| match arm {
            0 => p.clear(x),
            _ => p.sliced((x.slice([at], [2]), x.slice([scalar], [2])), |p, (to, from)| {
                p.combine(Way::Call, to, from, 0)
            }),
        });
        p.sliced(x.row(7), |p, left| {
            let more = p.temporary("bool[]");
            p.repeat_while(left, |p| p.count_down(left, more));
        });
        Ok(())
    })
}

fn arguments() -> Vec<Given> {
    vec![array(&[0, 0, 0, 0, 0, 0, 6, 3]), array(&[3u8]), number(6)]
}

const RESULT: [i32; 8] = [4f32.to_bits() as i32, 11, 11, 5, 6, 0, 6, 0];

fn s12_a_visit_reaches_each_step_once_in_order(_: &Rig) -> Result<()> {
    let program = sample()?;
    let titles: Vec<_> = program.steps().map(|step| step.op.title()).collect();
    assert_eq!(
        titles.join(", "),
        "sequence \"squares\", matmul, sliced, copy, repeat, sliced, fill, branch, fill, sliced, call \"stamp\", \
         sliced, while, launch count_down"
    );
    let text = program.to_string();
    assert!(
        titles.iter().enumerate().all(|(number, title)| text.contains(&format!(" {number}: {title}"))),
        "{text}"
    );
    assert!(text.contains("(i32[1]) of a0 at [i0+1]"), "{text}");

    let Some(Op::Sliced { windows, .. }) = program.steps().nth(5).map(|step| &step.op) else {
        panic!("{text}")
    };
    let storage = &program.array(windows[0].array)?.storage;
    assert!(
        matches!(storage, Storage::Window { of, .. } if *of == program.outputs()[0].array),
        "{storage:?}"
    );
    assert!(matches!(windows[0].offsets[0].source, Some(Source::Counter(_))));
    Ok(())
}

fn s13_a_transform_edits_and_replaces_nested_steps(rig: &Rig) -> Result<()> {
    if !rig.runs_calls() {
        return rig.skip("stand-ins");
    }
    let original = sample()?;
    let changed = original.transform(|p, step| {
        match &mut step.op {
            Op::Fill { value, .. } if *value == 11.into() => *value = 12.into(),
            &mut Op::Copy { to, .. } => {
                *step = p.record(|p| {
                    let detour = p.temporary("i32[]");
                    p.fill(detour, 1);
                    p.copy(detour, to);
                });
            }
            _ => {}
        }
        Ok(())
    })?;
    let modes = Modes::new(rig)?;
    modes.check(&changed, [(arguments(), [&[1, 12, 12], &RESULT[3..]].concat())])?;
    modes.check(&original, [(arguments(), RESULT.to_vec())])
}

fn s13_a_transform_is_checked_and_stops_at_its_first_error(_: &Rig) -> Result<()> {
    let wrong_type = sample()?.transform(|_, step| {
        if let Op::Fill { value, .. } = &mut step.op {
            *value = 1f64.into();
        }
        Ok(())
    });
    assert_error!(wrong_type, InvalidArgument, "step 6 (fill)", "f64");

    let mut calls = 0;
    let stopped = sample()?.transform(|_, _| {
        calls += 1;
        if calls == 2 { Err(Error::invalid("stop here")) } else { Ok(()) }
    });
    assert_error!(stopped, InvalidArgument, "stop here");
    assert_eq!(calls, 2);
    Ok(())
}

fn s14_a_stored_program_is_equal_and_gives_the_same_results(rig: &Rig) -> Result<()> {
    if !rig.runs_calls() {
        return rig.skip("stand-ins");
    }
    let (program, stored) = (sample()?, reloaded(&sample()?)?);
    assert!(stored == program && stored != build(|_| Ok(()))?);
    Modes::new(rig)?.check(&stored, [(arguments(), RESULT.to_vec())])
}

fn s15_damaged_bytes_are_an_error(_: &Rig) -> Result<()> {
    // SAFETY: nothing that loads is run.
    let load = |bytes: &[u8]| unsafe { Program::from_bytes(bytes) };
    let bytes = sample()?.to_bytes()?;
    for at in (0..bytes.len()).step_by(7) {
        let mut changed = bytes.clone();
        changed[at] ^= 0x10;
        assert!(load(&changed).is_err() && load(&bytes[..at]).is_err(), "byte {at}");
    }
    // The version is the field after the name of the format.
    let mut newer = bytes.clone();
    newer[2 + usize::from(bytes[1]) + 1] = 100;
    assert_error!(load(&newer), Unimplemented, "version 100");

    // The checksum is right, and the list of outputs names an array that is not there.
    let mut dangling = build(|p| {
        p.new_output("u8[]");
        p.new_output("u8[]");
        Ok(())
    })?
    .to_bytes()?;
    let second_output =
        dangling.windows(4).position(|field| field == [0x42, 2, 8, 1]).expect("field 8 names array 1");
    dangling[second_output + 3] = 99;
    let (covered, checksum) = (dangling.len() - 5, dangling.len() - 4);
    let sum = crc32fast::hash(&dangling[..covered]);
    dangling[checksum..].copy_from_slice(&sum.to_le_bytes());
    assert_error!(load(&dangling), InvalidArgument, "no array 99");
    Ok(())
}
