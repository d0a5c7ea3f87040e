//! What the command tells about kernels: their outlines, and what a run has reached.

use crate::{Folder, has_nvrtc};

const SAXPY: &str = "launch k.ptx saxpy --grid 1 --block 64 i32:3 f32:2 in:x.npy inout:x.npy:z.npy";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.save("x.npy", &[1f32, 2.0, 3.0], &[3]);
    folder
}

/// The threads that reached each line.
fn reached(folder: &Folder, file: &str) -> Vec<u64> {
    let text = std::fs::read_to_string(folder.path(file)).unwrap();
    text.lines().filter_map(|line| line.strip_prefix("DA:")?.split_once(',')?.1.parse().ok()).collect()
}

#[test]
fn coverage_is_merged_across_seeds_and_has_the_kernels_that_never_ran() {
    let folder = folder();
    let table = folder.run(0, &format!("{SAXPY} --coverage one.info --counts"));
    folder.run(0, &format!("{SAXPY} --coverage three.info --seeds 3"));
    let once = reached(&folder, "one.info");
    assert!(once.contains(&64) && once.contains(&0) && table.contains("bank conflicts"), "{once:?} {table}");
    assert!(reached(&folder, "three.info").into_iter().eq(once.iter().map(|it| 3 * it)));
    for _ in 0..2 {
        folder.run(0, &format!("GREENROOM_COVERAGE=all.info {SAXPY}"));
    }
    assert_eq!(reached(&folder, "all.info"), once.repeat(2));
}

#[test]
fn coverage_replaces_no_file_that_the_run_needs() {
    let folder = folder();
    for (file, words) in [
        ("k.ptx", "its source"),
        ("x.npy", "the input"),
        ("z.npy", "two outputs"),
        ("no/such.info", "cannot write"),
    ] {
        folder.fails(2, &format!("{SAXPY} --coverage {file}"), words);
    }
    folder.fails(2, "devices --counts", "are for `check`");
}

#[test]
fn ptx_is_listed_with_all_that_cannot_run() {
    let folder = Folder::new();
    let text = "\u{feff}.version 8.7\r\n.target sm_100a\r\n.address_size 64\r\n\
                .func far() { tcgen05.wait::ld.sync.aligned; }\r\n\
                .entry _Z4finePfi(.param .u64 p, .param .align 4 .b8 s[12]) { ret; }\r\n\
                .entry hard(.param .f32 x) { multimem.st.f32 [0], 1; multimem.st.f32 [0], 2; call far; }";
    folder.write("new.ptx", text);
    let expected = "fine\n  entry _Z4finePfi\n  .u64     8 bytes  p\n  .b8     12 bytes  s\n\n\
                    hard\n  .f32     4 bytes  x\n  cannot run: instruction `multimem.st.f32` (PTX line 6)\n  \
                    cannot run: instruction `tcgen05.wait::ld.sync.aligned` (PTX line 4)\n\nthe simulator runs 1 of 2 kernels\n";
    assert_eq!(folder.run(0, "inspect new.ptx"), expected);
    let json: serde_json::Value = serde_json::from_str(&folder.run(0, "inspect new.ptx --json")).unwrap();
    assert_eq!(json["kernels"][1]["unsupported"][1]["line"], 4);
    folder.fails(
        2,
        "launch new.ptx fine --grid 1 --block 1 u64:0 { i32:0 i32:0 i32:0 }",
        "compute capability 10.0",
    );
    folder.run(0, "launch new.ptx fine --gpu b200 --grid 1 --block 1 raw:u64:0 { raw:i32:0 i32:0 i32:0 }");
    folder.fails(2, "devices --gpu v100", "A100");
}

#[test]
fn a_launch_takes_macros_headers_and_clusters() {
    let folder = folder();
    folder.fails(2, &format!("{SAXPY} -DN=1"), "for a .cu file");
    if has_nvrtc() {
        std::fs::create_dir(folder.path("headers")).unwrap();
        folder.write("headers/base.h", "constexpr int BASE = 10;");
        folder.write("k.cu", "#include <base.h>\n__global__ void f(int *x) { x[blockIdx.x] = BASE + STEP * __clusterRelativeBlockRank(); }");
        let launch = "launch k.cu f -I headers -DSTEP=3 --grid 4 --cluster 2 --block 1 out:i32[4]:";
        folder.run(0, &format!("{launch}y.npy"));
        folder.assert_holds("y.npy", &[10, 13, 10, 13], &[4]);
        folder.fails(2, &format!("{launch}headers/base.h"), "its source");
    }
}
