//! Races between queues, and between a queue and the host.

use greenroom_model::backend::{Access, Action, Heap, Operand};
use greenroom_sim::{Chooser, FindingKind, Pace, SimOptions};
use insta::assert_snapshot;

use crate::rig::*;

#[test]
fn read_after_write_needs_a_wait() {
    let finding = twins(|rig, buggy| {
        let (x, y) = (rig.buffer("weights", 64), rig.buffer("y", 16));
        rig.submit(rig.b, fill(part(x, 0, 40), 7))?;
        if !buggy {
            rig.order(rig.b, rig.a)?;
        }
        rig.submit(rig.a, copy(part(x, 32, 16), y))?;
        assert_eq!(rig.download::<u8>(part(y, 0, 8))?, [7; 8]);
        Ok(())
    });
    assert_snapshot!(finding);
    let json: serde_json::Value = serde_json::from_str(&finding.to_json()).unwrap();
    assert_snapshot!("race_as_json", format!("{json:#}"));
}

#[test]
fn a_write_waits_for_every_reader() {
    let finding = twins(|rig, buggy| {
        let c = rig.device.create_queue("c", 0)?;
        let (x, y) = (rig.upload("x", &[1u8; 8])?, rig.buffer("y", 16));
        rig.submit(c, copy(x, part(y, 0, 8)))?;
        rig.submit(rig.b, copy(x, part(y, 8, 8)))?;
        rig.order(rig.b, rig.a)?;
        if !buggy {
            rig.order(c, rig.a)?;
        }
        rig.submit(rig.a, fill(x, 2))
    });
    assert!(finding.sites[1].description.contains("queue \"c\" reads"), "{finding}");
}

#[test]
fn a_wait_covers_only_the_work_before_its_signal() {
    let finding = twins(|rig, buggy| {
        let x = rig.buffer("x", 8);
        let early = rig.signal(rig.a)?;
        rig.submit(rig.a, fill(x, 1))?;
        let late = rig.signal(rig.a)?;
        rig.device.wait(rig.b, rig.a, if buggy { early } else { late })?;
        rig.submit(rig.b, fill(x, 2))
    });
    assert_eq!(finding.kind, FindingKind::Race);
}

#[test]
fn order_passes_through_other_queues_streams_and_the_host() {
    for link in 0..3 {
        let finding = twins(|rig, buggy| {
            let (x, c) = (rig.buffer("x", 8), rig.device.create_queue("c", 0)?);
            rig.submit(rig.a, fill(x, 1))?;
            rig.order(rig.a, c)?;
            match link {
                _ if buggy => {}
                0 => rig.order(c, rig.b)?,
                1 => checked!(rig.device.wait_for_stream(rig.b, rig.device.export_queue(c)?))?,
                _ => rig.finish(c)?,
            }
            rig.submit(rig.b, fill(x, 2))
        });
        assert_eq!(finding.kind, FindingKind::Race);
    }
}

#[test]
fn the_host_must_know_that_a_transfer_has_ended() {
    assert_snapshot!(twins(|rig, buggy| {
        let (staging, x) = (rig.allocate(Heap::PinnedHost, 32), rig.buffer("x", 32));
        rig.submit(rig.a, copy(staging, x))?;
        rig.device.note_host_access(Operand::new(staging, Access::Read, 0), origin());
        if !buggy {
            rig.device.synchronize(rig.a)?;
        }
        rig.device.note_host_access(Operand::new(part(staging, 28, 4), Access::Write, 0), origin());
        Ok(())
    }));
}

#[test]
fn reusing_memory_is_ordered_like_a_write() {
    assert_snapshot!(twins(|rig, buggy| {
        let (x, y) = (rig.upload("old", &[1u8; 8])?, rig.buffer("y", 8));
        rig.submit(rig.b, copy(x, y))?;
        if !buggy {
            rig.order(rig.b, rig.a)?;
        }
        rig.device.note_new_buffer(Some(rig.a), x, origin());
        assert_eq!(rig.download::<u8>(y)?, [1; 8]);
        assert_eq!(rig.download::<u8>(x)?, [0; 8]);
        Ok(())
    }));
}

#[test]
fn a_wait_needs_its_signal() {
    assert_snapshot!(twins(|rig, buggy| rig.device.wait(
        rig.b,
        rig.a,
        rig.signal(rig.a)? + u64::from(buggy)
    )));
}

/// Compares the checker with a record of every access, on random scripts.
#[test]
fn races_agree_with_a_pairwise_check() {
    let mut raced = 0;
    for seed in 0..300 {
        let mut random = Chooser::from_seed(seed);
        let mut options = SimOptions::seeded(seed);
        options.pace = Some(Pace::Eager);
        let rig = Rig::new(options);
        let (queues, x) = ([rig.a, rig.b], rig.buffer("x", 256));
        let sinks = [rig.buffer("sink", 16), rig.buffer("sink", 16)];
        // For each queue, the accesses that the other has not waited for.
        let mut unordered = [Vec::<(usize, usize, bool)>::new(), Vec::new()];
        for _ in 0..100 {
            let (q, start, len) = (random.below(2), random.below(240), 1 + random.below(16));
            let writes = match random.below(16) {
                0..=3 => {
                    rig.order(queues[1 - q], queues[q]).unwrap();
                    unordered[1 - q].clear();
                    continue;
                }
                4 => {
                    rig.finish(queues[q]).unwrap();
                    unordered[q].clear();
                    continue;
                }
                kind => kind < 9,
            };
            let region = part(x, start, len);
            let access = match writes {
                true => command(Action::Discard, &[(region, Access::Write)]),
                false => copy(region, sinks[q]),
            };
            let races =
                unordered[1 - q].iter().any(|&(s, l, w)| (w || writes) && s < start + len && start < s + l);
            assert_eq!(rig.submit(queues[q], access).is_err(), races, "seed {seed}");
            if races {
                raced += 1;
                break;
            }
            unordered[q].push((start, len, writes));
        }
    }
    assert!((100..300).contains(&raced), "{raced} scripts raced");
}
