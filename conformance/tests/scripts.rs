//! Random scripts against the reference, on the simulator. `PROPTEST_CASES` makes the search longer.

use greenroom::Platform;
use greenroom_conformance::Target;
use greenroom_conformance::script::{self, Conditions, Step};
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
        script::play(Target::of(Platform::Sim).start(seed)?, &conditions, &[steps])?;
    }
}

#[test]
fn scripts_on_several_threads_agree_with_the_reference() {
    for seed in 0..100 {
        let played = script::swarm(Target::of(Platform::Sim).start(seed).unwrap(), seed, 3, 100);
        assert_eq!(played, Ok(()), "seed {seed}");
    }
}
