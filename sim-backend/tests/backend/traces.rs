//! The tracing wrapper.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use greenroom_model::backend::{Heap, Origin};
use greenroom_model::faults::{BackendCall, Faults};
use greenroom_model::trace;
use greenroom_sim::{SimOptions, Simulator};
use serde_json::Value;

use crate::rig::*;

const AWKWARD: &str = "say \"hi\"\\\n\u{1}é";

fn traced(seed: u64, path: &Path) -> Rig {
    Rig::wrapped(SimOptions::seeded(seed), |backend| trace::record(backend, path).unwrap())
}

/// Uploads on one queue what a graph on the other consumes.
fn pipeline(rig: &Rig, rounds: usize) {
    let (staging, x, y) =
        (rig.allocate(Heap::PinnedHost, 4096), rig.buffer("x", 4096), rig.buffer("y", 4096));
    let graph = checked!(rig.device.build_graph(&[node("consume", copy(x, y), 0, &[])])).unwrap();
    for _ in 0..rounds {
        checked!(rig.device.submit(rig.b, &copy(staging, x), Origin::new(AWKWARD))).unwrap();
        rig.order(rig.b, rig.a).unwrap();
        rig.launch(graph).and_then(|()| rig.finish(rig.a)).unwrap();
    }
}

fn events(path: &Path, phase: &str) -> Vec<Value> {
    let trace: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == phase).cloned().collect()
}

#[test]
fn a_trace_has_tracks_slices_and_arrows() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let rig = traced(0, file.path());
    pipeline(&rig, 1);
    rig.backend.flush().unwrap();
    let mut slices = events(file.path(), "X");
    slices.sort_by_key(|slice| slice["cat"] != "copy");
    let (start, end) = (&events(file.path(), "s")[0], &events(file.path(), "f")[0]);
    assert_eq!((&slices[0]["name"], &start["id"]), (&AWKWARD.into(), &end["id"]));
    let number = |event: &Value, key| event[key].as_f64().unwrap();
    for (slice, arrow) in slices.iter().zip([start, end]) {
        assert_eq!(slice["tid"], arrow["tid"]);
        assert!((0.0..number(slice, "dur")).contains(&(number(arrow, "ts") - number(slice, "ts"))));
    }
    assert!(number(&slices[0], "ts") + number(&slices[0], "dur") <= number(&slices[1], "ts") + 1e-6);
    assert_eq!(events(file.path(), "M").len(), 3);
}

#[test]
fn a_long_trace_is_written_as_it_goes_and_completed_on_drop() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let rig = traced(1, file.path());
    pipeline(&rig, 1000);
    assert!(events(file.path(), "X").len() > 1000);
    drop(rig);
    assert_eq!((events(file.path(), "X").len(), events(file.path(), "f").len()), (2000, 1000));
}

#[test]
fn tracing_changes_neither_the_schedule_nor_the_calls() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for seed in 0..SEEDS {
        let [plain, traced] = [false, true].map(|tracing| {
            let faults = Faults::default();
            let rig = Rig::wrapped(SimOptions::seeded(seed), |backend| match faults.wrap(backend) {
                counted if tracing => trace::record(counted, file.path()).unwrap(),
                counted => counted,
            });
            pipeline(&rig, 70);
            (rig.backend.host().now(), faults.count(BackendCall::Poll), faults.count(BackendCall::Signal))
        });
        assert_eq!(plain, traced);
    }
}

#[test]
fn recordings_are_added_to_a_trace_with_numbers_of_their_own() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let recording = trace::Recording::default();
    pipeline(&Rig::wrapped(SimOptions::seeded(0), |backend| recording.record(backend, "seed 0")), 1);
    (0..2).for_each(|_| recording.add_to(file.path()).unwrap());
    let arrows =
        || Vec::from_iter(events(file.path(), "f").iter().map(|it| format!("{} {}", it["pid"], it["id"])));
    assert_eq!(arrows(), ["1 1", "2 2"]);
    assert!(events(file.path(), "M")[0]["args"]["name"].as_str().unwrap().starts_with("seed 0, device 0"));
    recording.save(file.path()).unwrap();
    assert_eq!(arrows(), ["1 1"]);
}

#[test]
fn a_path_that_cannot_be_written_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let simulator = Arc::new(Simulator::new(SimOptions::default()).unwrap());
    let error = trace::record(simulator, folder.path().join("missing/out.json")).err().unwrap();
    assert!(error.message().contains("out.json"), "{error}");
}
