//! The litmus tests of `tests/litmus`, against the memory model and against what a GPU did.

use crate::support::harness::{Call, in_out, scalar};
use greenroom_ptx::{Fault, FaultKind, Module};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

const SEEDS: Range<u32> = 0..12;
const BLOCKS: u32 = 4;
/// So many turns that no spin gives up.
const PATIENCE: u32 = u32::MAX;

static MODULE: LazyLock<Module> =
    LazyLock::new(|| Module::parse(include_str!("../litmus/litmus.ptx")).unwrap());

/// The kernels that the source declares to be of this kind.
fn declared(kind: &str) -> Vec<&'static str> {
    let names = include_str!("../litmus/litmus.cu").lines().filter_map(|line| {
        let mut fields = line.strip_prefix("LITMUS(")?.split(", ");
        fields.next().filter(|&it| it == kind).and(fields.next())
    });
    let names = Vec::from_iter(names);
    assert!(!names.is_empty(), "no kernel is {kind}");
    names
}

#[derive(Debug)]
struct Tally {
    trials: u32,
    wrong: u32,
}

fn on_gpu() -> BTreeMap<&'static str, Tally> {
    let lines = include_str!("../litmus/gpu.txt").lines().filter(|line| !line.starts_with('#'));
    let parse = |line: &'static str| match Vec::from_iter(line.split_whitespace())[..] {
        [name, trials, wrong] => {
            (name, Tally { trials: trials.parse().unwrap(), wrong: wrong.parse().unwrap() })
        }
        _ => panic!("gpu.txt has a bad line: {line}"),
    };
    lines.map(parse).collect()
}

/// Gives the tally and the warnings, or the error.
fn simulate(name: &str, seed: u32) -> Result<(Tally, Vec<Fault>), Box<Fault>> {
    let cells = in_out(&[0; 1024 * BLOCKS as usize]);
    let mut call =
        Call::new(&MODULE, name, BLOCKS, 64, [cells, in_out(&[0; 2]), scalar(seed), scalar(PATIENCE)]);
    call.config.seed = seed.into();
    let warnings = call.try_run()?.warnings;
    let tally = call.values(1);
    Ok((Tally { trials: tally[0], wrong: tally[1] }, warnings))
}

/// Those of `names` that pass under some seed.
fn missed<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let is_race = |name, seed| simulate(name, seed).is_err_and(|fault| fault.kind == FaultKind::Race);
    names.into_iter().filter(|name| !SEEDS.clone().all(|seed| is_race(*name, seed))).collect()
}

#[test]
fn every_kernel_has_run_on_a_gpu() {
    let mut names = ["sound", "racy", "weak"].map(declared).concat();
    names.sort_unstable();
    let recorded = on_gpu().into_iter().filter(|(_, tally)| tally.trials > 0).map(|(name, _)| name);
    assert_eq!(Vec::from_iter(recorded), names);
}

#[test]
fn whatever_went_wrong_on_a_gpu_is_an_error() {
    let wrong =
        Vec::from_iter(on_gpu().into_iter().filter(|(_, tally)| tally.wrong > 0).map(|(name, _)| name));
    assert!(!wrong.is_empty());
    assert_eq!(missed(wrong), [""; 0]);
}

#[test]
fn sound_kernels_are_right_and_draw_no_finding() {
    let on_gpu = on_gpu();
    for name in declared("sound") {
        assert_eq!(on_gpu[name].wrong, 0, "{name}");
        for seed in SEEDS {
            let (tally, warnings) =
                simulate(name, seed).unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
            assert!(tally.trials > 0 && tally.wrong == 0, "{name}, seed {seed}: {tally:?}");
            assert_eq!(warnings, [], "seed {seed}");
        }
    }
}

/// Also those that did no harm on this GPU.
#[test]
fn races_on_plain_data_are_errors() {
    assert_eq!(missed(declared("racy").into_iter().filter(|name| name.ends_with("_plain"))), [""; 0]);
}
