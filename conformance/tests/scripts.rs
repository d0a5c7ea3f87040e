//! Random scripts against the reference, on the simulator. `PROPTEST_CASES` makes the search longer.

use std::process::Command;

use greenroom::internal::RARE_PATHS;
use greenroom::{Platform, Result};
use greenroom_conformance::Target;
use greenroom_conformance::script::{Conditions, Play, Step};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_script_agrees_with_the_reference(
        // Other seeds run real threads, and a failure could not be shrunk.
        seed in (0u64..1 << 32).prop_filter("replays", |seed| seed % 4 != 3),
        conditions in any::<u32>().prop_map(Conditions::decode),
        steps in prop::collection::vec(any::<[u8; Step::BYTES]>().prop_map(Step::decode), 0..150),
    ) {
        Play { conditions, scripts: vec![steps] }.on(Target::of(Platform::Sim).start(seed)?)?;
    }
}

#[test]
fn scripts_on_scheduled_threads_agree_with_the_reference() -> Result<()> {
    let overlaps = (0..30).map(|seed| Ok(Play::drawn(seed, 3, 100).scheduled(seed)?.overlaps));
    let overlaps = overlaps.sum::<Result<u64>>()?;
    assert!(overlaps >= 30, "threads met on the shared buffer only {overlaps} times");
    Ok(())
}

#[test]
fn scripts_on_the_systems_threads_agree_with_the_reference() {
    for seed in 0..30 {
        let played = Play::drawn(seed, 3, 100).on(Target::of(Platform::Sim).start(seed).unwrap());
        assert_eq!(played.map(drop), Ok(()), "seed {seed}");
    }
}

#[test]
fn the_swarm_reaches_every_rare_path() {
    let mut swarm = Command::new(env!("CARGO_BIN_EXE_greenroom-conformance"));
    let output = swarm.args(["swarm", "--backend=sim", "--seeds=100", "--marks"]).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.lines().count() > RARE_PATHS.len(), "{printed}");
}

#[test]
fn a_seed_replays_in_another_process() -> Result<()> {
    let mut swarm = Command::new(env!("CARGO_BIN_EXE_greenroom-conformance"));
    swarm.args(["swarm", "--backend=sim", "--seeds=6", "--threads=3", "--steps=100", "--verbose"]);
    let printed = String::from_utf8(swarm.output().unwrap().stdout).unwrap();
    let mut expected = String::new();
    for seed in 0..6 {
        expected += &format!("seed {seed}: {:?}\n", Play::drawn(seed, 3, 100).scheduled(seed)?);
    }
    assert_eq!(printed, expected + "6 passed, 0 failed\n");

    let play = Play::drawn(0, 3, 100);
    assert_ne!(play.scheduled(0)?, play.scheduled(1)?, "a summary must tell two schedules apart");
    Ok(())
}

#[test]
fn a_join_may_fail_early_with_a_promise_s_error_when_a_device_is_lost() {
    Play::drawn(29806, 2, 200).scheduled(29806).unwrap();
}
