//! Races between launches, which are judged on the bytes that they touch.

use greenroom_model::Result;
use greenroom_sim::{Chooser, FindingKind, Pace};
use insta::assert_snapshot;

use crate::rig::*;
use crate::sharing::*;

#[test]
fn launches_may_share_a_buffer_but_not_its_bytes() {
    assert_snapshot!(twins(|rig, buggy| {
        let it = Sharing::load(rig)?;
        it.launch(rig.a, "store", 8, 0)?;
        it.launch(rig.b, "store", 8, 8 - i32::from(buggy))?;
        assert_eq!(it.read(it.a)?, [1; 16]);
        Ok(())
    }));
}

#[test]
fn scattered_bytes_are_told_apart() {
    for (rival, threads) in [("store_column", 128), ("store", 1)] {
        let finding = twins(|rig, buggy| {
            let it = Sharing::load(rig)?;
            (0..30).try_for_each(|column| it.launch(rig.a, "store_column", 128, column))?;
            it.launch(rig.b, rival, threads, if buggy { 3 } else { 30 })
        });
        assert_eq!(finding.kind, FindingKind::Race);
    }
}

#[test]
fn atomics_may_meet_each_other_but_no_plain_access() {
    for plain in ["load", "store"] {
        let finding = twins(|rig, buggy| {
            let it = Sharing::load(rig)?;
            it.launch(rig.a, "count", 32, 1)?;
            it.launch(rig.b, "count", 32, 2)?;
            it.launch(rig.b, plain, 1, (!buggy).into())?;
            assert_eq!((it.read(it.a)?, warnings(rig)), ([96], vec![]));
            Ok(())
        });
        assert!(finding.kind == FindingKind::Race && finding.to_string().contains("atomically"), "{finding}");
    }
}

#[test]
fn a_launch_follows_what_the_host_knew_when_it_was_submitted() {
    let finding = twins(|rig, buggy| {
        let it = Sharing::load(rig)?;
        it.launch(rig.a, "store", 1, 0)?;
        if !buggy {
            rig.finish(rig.a)?;
        }
        it.launch(rig.b, "load", 1, 0)?;
        // Under some seeds the host learns of the store, and much else, before the load runs.
        (0..3).try_for_each(|_| it.launch(rig.a, "store", 1, 9).and_then(|()| rig.finish(rig.a)))
    });
    assert_eq!(finding.kind, FindingKind::Race);
}

#[test]
fn a_launch_and_a_copy_race_on_what_they_declare() {
    let finding = twins(|rig, buggy| {
        let it = Sharing::load(rig)?;
        it.launch(rig.a, "store", 1, 0)?;
        rig.submit(if buggy { rig.b } else { rig.a }, fill(part(it.a, 64, 4), 1))
    });
    assert_eq!(finding.kind, FindingKind::Race);
}

#[test]
fn a_read_that_overtakes_the_first_write_is_a_race() -> Result<()> {
    for seed in 0..SEEDS {
        let mut options = quiet(seed);
        options.pace = Some(Pace::Lazy);
        let rig = Rig::new(options);
        let it = Sharing { a: rig.buffer("new", 4), ..Sharing::load(&rig)? };
        it.launch(rig.a, "store", 1, 0)?;
        it.launch(rig.b, "load", 1, 0)?;
        rig.simulator.finish().unwrap_err();
        assert_eq!(rig.simulator.findings()[0].kind, FindingKind::Race);
    }
    Ok(())
}

#[test]
fn a_flag_orders_launches_only_with_a_release_and_an_acquire() {
    for (producer, releases, acquires) in [("produce", 0, 1), ("produce", 1, 0), ("produce_too_early", 1, 1)]
    {
        let finding = twins(|rig, buggy| {
            let it = Sharing::load(rig)?;
            it.launch(rig.a, "consume", 1, if buggy { acquires } else { 1 })?;
            it.launch(rig.b, if buggy { producer } else { "produce" }, 1, if buggy { releases } else { 1 })?;
            assert_eq!(it.read(it.b)?, [42, 43]);
            Ok(())
        });
        assert_eq!((finding.kind, finding.buffer.unwrap().name), (FindingKind::Race, Some("b".into())));
    }
}

#[test]
fn what_a_launch_acquired_passes_on_through_waits_and_the_host() {
    for through_host in [false, true] {
        let finding = twins(|rig, buggy| {
            let (it, c) = (Sharing::load(rig)?, rig.device.create_queue("c", 0)?);
            it.launch(rig.b, "store", 1, 9)?;
            it.launch(rig.b, "produce", 1, 1)?;
            it.launch(rig.a, "consume", 1, 1)?;
            match through_host {
                _ if buggy => {}
                true => rig.finish(rig.a)?,
                false => rig.order(rig.a, c)?,
            }
            it.launch(c, "store", 1, 9)?;
            rig.finish(c)
        });
        assert_eq!(finding.kind, FindingKind::Race);
    }
}

#[test]
fn an_allowed_race_between_launches_lets_them_end() -> Result<()> {
    let mut options = quiet(0);
    options.levels.allow("race")?;
    let rig = Rig::new(options);
    let it = Sharing::load(&rig)?;
    [rig.a, rig.b].into_iter().try_for_each(|queue| it.launch(queue, "store", 2, 0))?;
    assert_eq!(it.read(it.a)?, [1, 1, 0]);
    Ok(())
}

/// Compares the checker with a record of every launch, on random scripts.
#[test]
fn races_between_launches_agree_with_a_pairwise_check() -> Result<()> {
    let mut raced = 0;
    for seed in 0..100 {
        let (mut random, rig) = (Chooser::from_seed(seed), Rig::new(quiet(seed)));
        let (it, queues) = (Sharing::load(&rig)?, [rig.a, rig.b]);
        let sides = [it, Sharing { b: rig.buffer("sink", 64), ..it }];
        // For each queue, the elements that the other has not waited for.
        let (mut unordered, mut races) = ([Vec::<(usize, usize, bool)>::new(), Vec::new()], false);
        let mut play = || {
            for _ in 0..200 {
                let (q, start, len, kind) =
                    (random.below(2), random.below(4000), 1 + random.below(16), random.below(24));
                match kind {
                    0 => rig.order(queues[1 - q], queues[q]).map(|()| unordered[1 - q].clear())?,
                    1 => rig.finish(queues[q]).map(|()| unordered[q].clear())?,
                    _ => {
                        let writes = kind < 6;
                        races |= unordered[1 - q]
                            .iter()
                            .any(|&(s, l, w)| (w || writes) && s < start + len && start < s + l);
                        unordered[q].push((start, len, writes));
                        sides[q].launch(
                            queues[q],
                            if writes { "store" } else { "load" },
                            len as u32,
                            start as i32,
                        )?;
                    }
                }
            }
            queues.into_iter().try_for_each(|queue| rig.finish(queue))
        };
        assert_eq!(play().is_err(), races, "seed {seed}");
        raced += u32::from(races);
    }
    assert!((30..95).contains(&raced), "{raced} scripts raced");
    Ok(())
}
