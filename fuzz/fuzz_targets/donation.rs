//! The bytes choose the limits and faults, the calls and the simulator's schedule. Every result
//! must be the reference model's.

#![no_main]

use std::sync::Arc;

use greenroom::sim::{Chooser, SimOptions, Simulator};
use greenroom_conformance::Instance;
use greenroom_conformance::script::{self, Conditions, Step};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((conditions, rest)) = data.split_first_chunk() else { return };
    let Some((schedule, calls)) = rest.split_first_chunk::<64>() else { return };
    let mut options = SimOptions::default();
    options.devices = 2;
    let simulator = Simulator::with_chooser(options, Chooser::from_bytes(*schedule)).unwrap();
    let instance =
        Instance { backend: Arc::new(simulator.clone()), verdict: Box::new(move || simulator.finish()) };
    script::play(instance, &Conditions::decode(u32::from_le_bytes(*conditions)), &[Step::decode_all(calls)])
        .unwrap();
});
