//! The bytes choose the limits and faults, the calls, the thread that makes each, and the schedule
//! of the threads and the devices. Every result must be the reference model's.

#![no_main]

use greenroom_conformance::script::{Conditions, Play, Step};

const THREADS: usize = 3;
/// The bytes that go with each call: its thread, and then a share of the schedule.
const EXTRA: usize = 1 + 10;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((conditions, rest)) = data.split_first_chunk() else { return };
    let (mut scripts, mut schedule) = (vec![Vec::new(); THREADS], Vec::new());
    for record in rest.chunks_exact(Step::BYTES + EXTRA) {
        let (call, extra) = record.split_at(Step::BYTES);
        scripts[usize::from(extra[0]) % THREADS].extend(Step::decode_all(call));
        schedule.extend(&extra[1..]);
    }
    scripts.retain(|script| !script.is_empty());
    // A call passes more switch points than it has bytes, so the schedule is used several times.
    let play = Play { conditions: Conditions::decode(u32::from_le_bytes(*conditions)), scripts };
    play.scheduled_by(&schedule.repeat(8)).unwrap();
});
