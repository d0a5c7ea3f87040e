//! The fault-injecting wrapper.

use std::time::Duration;

use greenroom_model::ErrorKind;
use greenroom_model::backend::{Heap, Update};
use greenroom_model::faults::{BackendCall, Fault, Faults, When};
use greenroom_sim::{Finding, FindingKind, SimOptions};

use crate::rig::*;

fn faulty(seed: u64) -> (Rig, Faults) {
    let faults = Faults::new(seed);
    (Rig::wrapped(SimOptions::seeded(seed), |backend| faults.wrap(backend)), faults)
}

#[test]
fn only_the_chosen_call_fails() {
    let (rig, faults) = faulty(0);
    faults.inject(Fault::DeviceAllocation, When::Nth(3));
    faults.on_device(1).inject(Fault::DeviceAllocation, When::Always);
    let heaps = [Heap::Device, Heap::PinnedHost, Heap::Device, Heap::Device, Heap::Device];
    let failures = heaps.map(|heap| rig.device.allocate(heap, 8).err().map(|error| error.kind()));
    assert_eq!(failures, [None, None, None, Some(ErrorKind::ResourceExhausted), None]);
    assert_eq!((faults.count(BackendCall::AllocateDevice), faults.struck(Fault::DeviceAllocation)), (4, 1));
    assert_eq!(faults.on_device(1).count(BackendCall::AllocateDevice), 0);
}

#[test]
fn a_rate_follows_its_seed_until_cleared() {
    let failures = |seed| {
        let (rig, faults) = faulty(seed);
        faults.inject(Fault::PinnedAllocation, When::Rate(0.25));
        let fail = |count| (0..count).filter(|_| rig.device.allocate(Heap::PinnedHost, 8).is_err()).collect();
        let failures: Vec<u32> = fail(400);
        faults.clear();
        assert_eq!(fail(50), [0u32; 0]);
        failures
    };
    assert!((70..130).contains(&failures(1).len()));
    assert_eq!(failures(1), failures(1));
    assert_ne!(failures(1), failures(2));
}

#[test]
fn failed_work_queues_nothing() {
    let (rig, faults) = faulty(0);
    let x = rig.upload("x", &[1u8, 2]).unwrap();
    let graph = checked!(rig.device.build_graph(&[node("clear", fill(x, 0), 0, &[])])).unwrap();
    faults.inject(Fault::Launch, When::Next);
    faults.inject(Fault::Transfer, When::Next);
    for outcome in [rig.launch(graph), rig.submit(rig.a, copy(part(x, 0, 1), part(x, 1, 1)))] {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::DeviceFault);
    }
    assert_eq!(rig.download::<u8>(x).unwrap(), [1, 2]);
}

#[test]
fn graphs_can_be_capped_and_their_updates_refused() {
    let (rig, faults) = faulty(0);
    let nodes = [node("clear", fill(rig.buffer("x", 4), 0), 0, &[])];
    faults.limit_graphs(1);
    let graph = checked!(rig.device.build_graph(&nodes)).unwrap();
    assert_eq!(checked!(rig.device.build_graph(&nodes)).unwrap_err().kind(), ErrorKind::ResourceExhausted);

    faults.inject(Fault::GraphUpdate, When::Next);
    faults.inject(Fault::GraphNeedsRebuild, When::Next);
    let updates = [(); 3].map(|()| checked!(rig.device.update_graph(graph, &nodes, &[0])).ok());
    assert_eq!(updates, [None, Some(Update::NeedsRebuild), Some(Update::Applied)]);

    checked!(rig.device.destroy_graph(graph));
    checked!(rig.device.build_graph(&nodes)).unwrap();
    assert_eq!((faults.live_graphs(), faults.count(BackendCall::BuildGraph)), (1, 3));
}

#[test]
fn a_slow_queue_takes_its_delay_in_virtual_time() {
    let (rig, faults) = faulty(0);
    let (host, delay) = (rig.backend.host(), Duration::from_secs(300));
    faults.slow_queues("b", delay);
    rig.finish(rig.a).unwrap();
    assert!(host.now() < delay);
    rig.finish(rig.b).unwrap();
    assert!(host.now() >= delay);
}

#[test]
fn a_held_queue_shows_nothing_until_released() {
    let (rig, faults) = faulty(0);
    let hold = faults.hold_queues("b");
    let value = rig.signal(rig.b).unwrap();
    rig.order(rig.b, rig.a).and_then(|()| rig.finish(rig.a)).unwrap();
    assert_eq!(rig.device.completed(rig.b), Ok(0));
    drop(hold);
    assert!(rig.device.completed(rig.b).unwrap() >= value);
}

#[test]
fn a_lost_device_refuses_work_and_can_be_cleared() {
    for seed in 0..SEEDS {
        let (rig, faults) = faulty(seed);
        let (x, y) = (rig.buffer("x", 4), rig.buffer("y", 4));
        faults.inject(Fault::LostDevice, When::Nth(2));
        rig.submit(rig.a, copy(x, y)).unwrap();
        let error = rig.submit(rig.a, copy(y, x)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        faults.clear();
        assert_eq!(rig.device.completed(rig.b), Err(error));
        rig.device.note_new_buffer(Some(rig.b), x, origin());
        [x, y].into_iter().for_each(|buffer| rig.free(buffer));
        [rig.a, rig.b].into_iter().for_each(|queue| checked!(rig.device.destroy_queue(queue)));
        rig.simulator.finish().unwrap();
    }
}

#[test]
fn a_dropped_wait_is_a_race() {
    for seed in 0..SEEDS {
        let (rig, faults) = faulty(seed);
        let x = rig.buffer("x", 4);
        faults.inject(Fault::DroppedWait, When::Next);
        rig.submit(rig.a, fill(x, 1)).and_then(|()| rig.order(rig.a, rig.b)).unwrap();
        let error = rig.submit(rig.b, fill(x, 2)).unwrap_err();
        assert_eq!(error.find_cause::<Finding>().map(|finding| finding.kind), Some(FindingKind::Race));
    }
}
