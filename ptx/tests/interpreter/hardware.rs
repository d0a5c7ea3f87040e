//! The interpreter against a GPU's recorded answers, which the `hardware` example writes.

use crate::support::{digest, forms::forms, gallery::exhibits};

fn recording() -> std::collections::HashMap<&'static str, Vec<u64>> {
    let lines = include_str!("../hardware/answers.txt").lines().skip(1);
    let entries = lines.map(|line| line.split_once(' ').unwrap());
    entries
        .map(|(key, values)| {
            (key, values.split(' ').map(|it| u64::from_str_radix(it, 16).unwrap()).collect())
        })
        .collect()
}

#[test]
fn every_instruction_form_agrees_with_the_gpu() {
    let (recording, forms) = (recording(), forms());
    let differing =
        forms.iter().filter(|form| !recording.get(&*form.key()).is_some_and(|it| form.matches_recording(it)));
    assert!(forms.len() > 1000);
    assert_eq!(
        differing.map(|form| &form.text).collect::<Vec<_>>(),
        [""; 0],
        "these differ, or were never recorded"
    );
}

#[test]
fn every_sound_kernel_gives_the_gpus_bytes() {
    let recording = recording();
    let sound = exhibits().into_iter().filter(|it| it.bug.is_none());
    let differing = sound
        .filter(|it| (0..3).any(|seed| recording.get(&*it.kernel) != Some(&vec![digest(&it.results(seed))])));
    assert_eq!(
        differing.map(|it| it.kernel).collect::<Vec<_>>(),
        [""; 0],
        "these differ, or were never recorded"
    );
}
