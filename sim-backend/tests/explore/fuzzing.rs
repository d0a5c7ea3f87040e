//! Schedules from a fuzzer's bytes or a proptest strategy.

use greenroom_model::{Client, Event, Result};
use greenroom_sim::{Explorer, scope};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, TestError, TestRng, TestRunner};

/// A reader checks that the buffer is there, and then reads it, while another thread donates it.
fn check_then_use(client: &Client) -> Result<()> {
    let x = client.device(0)?.zeros("i32[4]")?;
    scope(|s| {
        s.spawn(|| x.donate_after(&Event::succeeded()));
        if x.is_deleted() { Ok(()) } else { x.to_vec::<i32>().wait().map(drop) }
    })
}

#[test]
fn a_failing_input_shrinks_to_a_schedule_that_replays() {
    let config = Config { cases: 2000, failure_persistence: None, max_shrink_iters: 20, ..Config::default() };
    let mut runner =
        TestRunner::new_with_rng(config.clone(), TestRng::deterministic_rng(config.rng_algorithm));
    let fuzz = |bytes: Vec<u8>| Explorer::default().fuzz(&bytes, check_then_use);
    let outcome =
        runner.run(&any::<Vec<u8>>(), |bytes| fuzz(bytes).map_err(|it| TestCaseError::fail(it.to_string())));
    let Err(TestError::Fail(report, _)) = outcome else { panic!("{outcome:?}") };

    let call = report.message().split_once("replay: sim::replay(").unwrap().1;
    let (seed, schedule) =
        (call.split(',').next().unwrap().parse().unwrap(), call.split('"').nth(1).unwrap());
    assert!(schedule.split(',').count() <= 3, "{report}");
    let replayed = Explorer::default().replay(seed, schedule, check_then_use).unwrap_err();
    assert!(replayed.message().contains("the buffer was donated"), "{replayed}");
    greenroom_sim::replay(seed, "none", check_then_use);
}

#[test]
fn random_bytes_soon_find_a_lost_update_in_a_small_test() {
    use greenroom_sim::sync::atomic::{AtomicU32, Ordering::SeqCst};

    let lose_an_update = |_: &Client| {
        let count = AtomicU32::new(0);
        scope(|s| (0..2).for_each(|_| _ = s.spawn(|| count.store(count.load(SeqCst) + 1, SeqCst))));
        Ok(count.into_inner())
    };
    let (mut runner, explorer) = (TestRunner::deterministic(), Explorer::default());
    let inputs = (0..256).map(|_| any::<Vec<u8>>().new_tree(&mut runner).unwrap().current());
    assert!(inputs.filter(|bytes| explorer.fuzz(bytes, lose_an_update).is_err()).count() >= 5);
}

#[test]
fn bytes_decide_choices_and_any_will_do() {
    let picks = |bytes: &[u8]| {
        let mut picked = 0;
        greenroom_sim::fuzz(bytes, |_| {
            picked = greenroom_sim::choose(10);
            Ok(())
        });
        picked
    };
    assert_eq!([picks(&[0, 0, 0, 0, 7]), picks(&[9, 9, 0, 0, 3])], [7, 3]);
    let of_one_byte = std::collections::BTreeSet::from_iter((0..100).map(|byte| picks(&[byte])));
    assert_eq!((of_one_byte.len(), picks(&[])), (10, picks(&[0])), "the seed decides what bytes do not");
    assert!(
        Explorer::default().replay(0, "1@", check_then_use).unwrap_err().message().contains("THREAD@POINT")
    );
}
