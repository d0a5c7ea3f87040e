//! The command's options, statuses and files. The checked program is `greenroom launch` on its CUDA backend.

use crate::{Checked, Folder, GREENROOM};

const KERNELS: &str = r#".version 8.0
.target sm_80
.address_size 64
.file 1 "my kernels/k[1].cu"
.entry sound(.param .u64 out) { .reg .b64 %p; ld.param.u64 %p, [out]; st.global.u32 [%p], 7; }
.entry racy(.param .u64 out) {
    .reg .b64 %p; .reg .b32 %t;
    ld.param.u64 %p, [out]; mov.u32 %t, %tid.x;
    .loc 1 12 3
    st.global.u32 [%p], %t;
}
.entry modern(.param .u64 out) { tcgen05.wait::ld.sync.aligned; }
"#;

/// Launches a kernel from a shell that then runs `after`.
fn launch(folder: &Folder, options: &str, kernel: &str, after: &str) -> Checked {
    std::fs::write(folder.path("k.ptx"), KERNELS).unwrap();
    let line =
        format!("\"$0\" launch k.ptx {kernel} --grid 1 --block 2 --backend cuda 'out:i32[1]:x.npy' {after}");
    folder.check(options, &["sh", "-c", &line, GREENROOM])
}

#[test]
fn with_no_finding_the_status_is_the_commands() {
    let folder = Folder::new();
    launch(&folder, "--seeds 3", "sound", "")
        .is_clean()
        .says("3 launches in 3 processes, under seeds 0 to 2");
    launch(&folder, "--seed 5 --seeds 3", "sound", "; exit 7").ends_with(7).says("pass --seed 5");
    folder.check("", &["sh", "-c", "kill -9 $$"]).ends_with(137).says("no process used CUDA");
    folder.check("", &["./absent"]).ends_with(2).says("cannot run ./absent");
}

#[test]
fn a_finding_arrives_though_the_command_hides_it() {
    let hidden = launch(&Folder::new(), "--seed 3", "racy", "2>/dev/null; true");
    assert_eq!(hidden.ends_with(1).says("k[1].cu:12:3").headings(), ["error[race]"]);
    assert_eq!(hidden.json["findings"][0]["seed"], 3);
}

#[test]
fn a_finding_can_be_allowed() {
    launch(&Folder::new(), "--allow race@k[1].cu:12", "racy", "").is_clean();
}

#[test]
fn an_instruction_that_we_lack_is_named() {
    let folder = Folder::new();
    let checked = launch(&folder, "--sarif out.sarif", "modern", "2>/dev/null; true");
    checked
        .ends_with(2)
        .says("cannot check: kernel `modern` uses unsupported instruction `tcgen05.wait::ld.sync.aligned`");
    assert_eq!(folder.read_json("out.sarif")["runs"][0]["invocations"][0]["executionSuccessful"], false);
}

#[test]
fn sarif_places_each_finding() {
    let folder = Folder::new();
    launch(&folder, "--sarif out.sarif", "racy", "").ends_with(1);
    let result = &folder.read_json("out.sarif")["runs"][0]["results"][0];
    let place = &result["locations"][0]["physicalLocation"];
    assert_eq!([&result["ruleId"], &place["artifactLocation"]["uri"]], ["race", "my%20kernels/k%5B1%5D.cu"]);
    assert_eq!(place["region"]["startLine"], 12);
}

#[test]
fn a_trace_has_the_kernel() {
    let folder = Folder::new();
    launch(&folder, "--trace trace.json", "sound", "").is_clean();
    let trace = folder.read_json("trace.json");
    let is_kernel =
        |event: &&serde_json::Value| event["name"] == "kernel \"sound\"" && event["dur"].as_f64() > Some(0.0);
    assert_eq!(trace["traceEvents"].as_array().unwrap().iter().filter(is_kernel).count(), 1);
}

#[test]
fn faults_reach_the_program() {
    let folder = Folder::new();
    launch(&folder, "--faults device_allocation:always", "sound", "").ends_with(2).says("out of memory");
    assert!(launch(&folder, "--faults lost_device", "sound", "").ends_with(1).headings().is_empty());
}

#[test]
fn devices_are_as_many_as_asked_for_and_visible() {
    let list = |visible: &str, gpu: &str| {
        let line = format!("{visible} \"$0\" devices --backend cuda | grep -c {gpu}");
        Folder::new().check(&format!("--devices 3 --gpu {gpu}"), &["sh", "-c", &line, GREENROOM]).output
    };
    assert_eq!([list("", "H100"), list("CUDA_VISIBLE_DEVICES=2,0,7,1", "A100")], ["3\n", "2\n"]);
}

#[test]
fn bad_options_are_refused_before_the_command_runs() {
    let folder = Folder::new();
    std::fs::write(folder.path("input"), "kept").unwrap();
    for (options, words) in [
        ("--devices 0", "--devices"),
        ("--faults launch@4", "--faults"),
        ("--allow nothing", "no finding has the code"),
        ("--sarif ./input", "it would replace the command's file input"),
        ("--sarif report.json", "it would replace the output"),
        ("--trace absent/trace.json", "cannot write absent/trace.json"),
    ] {
        folder.check(options, &["rm", "input"]).ends_with(2).says(words);
    }
    assert_eq!(std::fs::read(folder.path("input")).unwrap(), b"kept");
}
