//! Everything before NVRTC. `greenroom-conformance stablehlo` runs the modules in `data/checked`.

use greenroom_model::ErrorKind::{self, InvalidArgument, Unimplemented};
use greenroom_stablehlo::cuda_sources;

fn data(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/data/{name}.mlirbc", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// The text of each kernel.
fn kernels(name: &str) -> Vec<String> {
    let sources = cuda_sources(&data(name)).unwrap();
    sources.iter().flat_map(|source| source.split("__global__").skip(1)).map(String::from).collect()
}

#[track_caller]
fn assert_refused(bytes: &[u8], kind: ErrorKind, words: &str) {
    let error = cuda_sources(bytes).unwrap_err();
    assert!(error.kind() == kind && error.message().contains(words), "{error:?}");
}

#[test]
fn what_is_not_supported_is_named_with_its_line() {
    for (name, words) in [
        ("quantised", "model.py:12: stablehlo.uniform_quantize: quantised types"),
        ("unbounded", "model.py:12: stablehlo.negate: argument 0: dynamic shapes"),
        ("operation", "model.py:12: stablehlo.outfeed: this operation is not supported"),
        ("recursion", "model.py:12: stablehlo.call: a function that calls itself"),
    ] {
        assert_refused(&data(&format!("refused_{name}")), Unimplemented, words);
    }
}

#[test]
fn each_limit_is_named() {
    assert_refused(&data("refused_oversized"), InvalidArgument, "at most 17592186044416 elements");
    assert_refused(&data("refused_nesting"), InvalidArgument, "nest at most 60 deep");
    assert_refused(&data("refused_doubling"), InvalidArgument, "with its calls inlined");
}

#[test]
fn other_kinds_of_file_are_told_apart() {
    assert_refused(b"", InvalidArgument, "empty");
    assert_refused(b"\xef\xbb\xbf\r\nmodule @jit_f {}", InvalidArgument, "serialize_portable_artifact_str");
    assert_refused(b"\x89PNG", InvalidArgument, "magic number");
    assert_refused(b"ML\xefR\x0dStableHLO_v1.21.0\0", Unimplemented, "StableHLO 1.21");
    assert_refused(b"ML\xefR\x03StableHLO_v0.9.0\0", Unimplemented, "versions 1.0 to 1.20");
}

#[test]
fn every_truncation_is_refused_and_no_changed_byte_breaks_the_compiler() {
    for name in ["scale_and_sum", "false_uniqueness", "custom_call"] {
        let bytes = data(name);
        (1..bytes.len()).for_each(|length| assert_refused(&bytes[..length], InvalidArgument, "truncated"));
        for (at, change) in (0..bytes.len()).flat_map(|at| [1, 2, 0x84].map(|change| (at, change))) {
            let mut changed = bytes.clone();
            changed[at] ^= change;
            if let Err(error) = cuda_sources(&changed) {
                assert!(
                    matches!(error.kind(), InvalidArgument | Unimplemented),
                    "{name}, byte {at}: {error}"
                );
            }
        }
    }
}

#[test]
fn a_name_never_becomes_code() {
    let [kernel] = &kernels("hostile_name")[..] else { panic!("one operation is one kernel") };
    let lines: Vec<_> = kernel.lines().filter(|line| line.contains("injected")).collect();
    assert_eq!(lines, [r#"#line 12 "/<relative>/a%22%EF%BF%BD%23error injected%EF%BF%BD%2A/ %3F%3F/%5C""#]);
}

#[test]
fn a_producer_and_its_reduction_are_one_kernel_in_place_without_dead_code() {
    let [kernel] = &kernels("scale_and_sum")[..] else { panic!("they were not fused") };
    assert!(
        kernel.contains("(f32* p0, const f32* __restrict__ p1, f32* p2)") && !kernel.contains("cos"),
        "{kernel}"
    );
}

#[test]
fn a_chain_of_32768_operations_needs_no_deep_stack_and_few_distinct_kernels() {
    let kernels = kernels("deep");
    assert!((1..=3).contains(&kernels.len()) && kernels[0].contains("sinf"), "{}", kernels.len());
}

#[test]
fn the_same_module_gives_the_same_source() {
    for name in ["mlp_adam", "control_flow", "collectives", "windows"] {
        assert_eq!(kernels(&format!("checked/{name}")), kernels(&format!("checked/{name}")));
    }
}
