//! Rule C8 and the S rules together, over random programs.

mod reference;
mod script;
mod translate;

use std::cell::Cell;

use greenroom::{Arg, Buffer, Result};
use proptest::collection::vec;
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestRunner};
use script::{LEN, SCALARS, Step};

use super::tools::{Modes, Way, reloaded};
use crate::harness::Rig;
use crate::kernels::read;

cases![c8_random_programs_agree_with_a_reference_in_every_mode];

const INPUTS: usize = 3;
const CALLS: usize = 3;
/// Programs that run or unroll to more than this are passed over, to keep the case quick.
const MOST_STEPS: usize = 600;

fn c8_random_programs_agree_with_a_reference_in_every_mode(rig: &Rig) -> Result<()> {
    // The simulator repeats the case under many seeds.
    let cases = if rig.is_slow() { 12 } else { 100 };
    let config =
        Config { cases, rng_seed: RngSeed::Fixed(rig.seed), failure_persistence: None, ..Config::default() };
    let (modes, checked) = (Modes::new(rig)?, Cell::new(0));
    let inputs = (script::steps(Way::all(rig)), vec(-3..8, INPUTS * LEN), vec(SCALARS, CALLS));
    let outcome = TestRunner::new(config).run(&inputs, |(script, values, scalars)| {
        let ran = check(rig, &modes, &script, values, &scalars)
            .map_err(|error| TestCaseError::fail(format!("{error:#}")))?;
        checked.set(checked.get() + u32::from(ran));
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
    assert!(checked.get() >= cases / 2, "only {} programs were small enough to check", checked.get());
    Ok(())
}

/// Calls the program once for each scalar, each time on the last call's results in another order,
/// and says whether it was small enough to.
fn check(rig: &Rig, modes: &Modes<'_>, script: &[Step], values: Vec<i32>, scalars: &[i32]) -> Result<bool> {
    let mut states = vec![values];
    for &scalar in scalars {
        let Some(mut next) = reference::run(script, &states[states.len() - 1], scalar, MOST_STEPS) else {
            return Ok(false);
        };
        next.rotate_left(LEN);
        states.push(next);
    }
    let program = translate::program(script, INPUTS)?;
    assert_eq!(reloaded(&program)?, program);
    if program.lowering(rig.device.description())?.commands > MOST_STEPS {
        return Ok(false);
    }

    modes.each(&program, |mode, device, executable| {
        let mut buffers =
            states[0].chunks(LEN).map(|values| device.upload(values, [LEN])).collect::<Result<Vec<_>>>()?;
        let mut kept = Vec::new();
        for (call, &scalar) in scalars.iter().enumerate() {
            // One argument is only read, so its result moves, and it must keep its contents.
            let read_only = call % INPUTS;
            kept.push((buffers[read_only].clone(), &states[call][read_only * LEN..][..LEN]));
            let pass = |(position, buffer)| {
                if position == read_only { Arg::from(buffer) } else { Buffer::donate(buffer) }
            };
            let args: Vec<_> = buffers.iter().enumerate().map(pass).chain([scalar.into()]).collect();
            buffers = executable.execute::<INPUTS>(args)?.into();
            buffers.rotate_left(1);
        }
        for (buffer, expected) in
            kept.into_iter().chain(buffers.into_iter().zip(states[scalars.len()].chunks(LEN)))
        {
            assert_eq!(read(&buffer)?, expected, "{mode}\n{program}");
        }
        Ok(())
    })?;
    Ok(true)
}
