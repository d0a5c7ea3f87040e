//! `compile`, `run` and `inspect` on StableHLO.

use crate::Folder;

pub const MODULE: &[u8] = include_bytes!("../../stablehlo/tests/data/scale_and_sum.mlirbc");
pub const STORED: &[u8] = include_bytes!("../../stablehlo/tests/data/scale_and_sum.version-1");

fn check_runs(folder: &Folder, program: &str) {
    folder.save("x.npy", &[1f32, 2.0, 3.0, 4.0], &[4]);
    folder.save("by.npy", &[3f32], &[]);
    folder.run(0, &format!("run {program} inout:x.npy:y.npy in:by.npy out:f32[]:sum.npy"));
    folder.assert_holds("y.npy", &[3f32, 6.0, 9.0, 12.0], &[4]);
    folder.assert_holds("sum.npy", &[30f32], &[]);
    folder.run(0, &format!("run {program} inout:x.npy:y.npy f32:2 out:f32[]:sum.npy"));
    folder.assert_holds("sum.npy", &[20f32], &[]);
    assert!(folder.run(0, &format!("inspect {program}")).contains("launch reduce_0(inout"));
}

#[test]
fn a_module_runs_directly_and_after_another_process_has_compiled_it() {
    let folder = Folder::new();
    folder.write("m.mlirbc", MODULE);
    assert!(folder.run(0, "compile m.mlirbc --cuda").contains("__global__"));
    if greenroom::nvrtc::version().is_err() && std::env::var_os("GREENROOM_REQUIRE_NVRTC").is_none() {
        return folder.fails(2, "compile m.mlirbc -o m.program", "pip install");
    }
    check_runs(&folder, "m.mlirbc");
    folder.fails(2, "compile m.mlirbc -o absent/m.program", "cannot write");
    folder.run(0, "compile m.mlirbc -o m.program");
    check_runs(&folder, "m.program");
}

#[test]
fn a_compiled_module_needs_no_compiler() {
    let folder = Folder::new();
    folder.write("m.program", STORED);
    check_runs(&folder, "m.program");
}

#[test]
fn text_and_damage_are_explained() {
    let folder = Folder::new();
    folder.write("m.mlir", "module @jit_f {}");
    folder.write("cut.mlirbc", &MODULE[..100]);
    folder.fails(2, "run m.mlir", "stablehlo-translate --serialize");
    folder.fails(2, "inspect cut.mlirbc", "truncated or corrupt");
}
