use crate::{Folder, KERNELS};

const SAXPY: &str = "launch k.ptx saxpy --grid 2 --block 2";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.save("x.npy", &[1f32, 2.0, 3.0], &[3]);
    folder.save("y.npy", &[10f32, 20.0, 30.0], &[3]);
    folder
}

#[test]
fn a_kernel_runs_from_any_ordinary_form_of_its_ptx() {
    let folder = folder();
    for text in [KERNELS.into(), KERNELS.replace('\n', "\r\n"), format!("\u{feff}{KERNELS}\0")] {
        folder.write("k.ptx", text);
        folder.write("z.npy", "old");
        folder.run(0, &format!("{SAXPY} i32:3 f32:2.0 in:x.npy inout:y.npy:z.npy --trace t.json"));
        folder.assert_holds("z.npy", &[12f32, 24.0, 36.0], &[3]);
    }
    let trace: serde_json::Value =
        serde_json::from_slice(&std::fs::read(folder.path("t.json")).unwrap()).unwrap();
    assert!(trace.to_string().contains("saxpy"));
}

#[test]
fn a_struct_is_its_fields_between_braces() {
    let folder = folder();
    let scale = |arguments| format!("launch k.ptx scale --grid 1 --block 4 {arguments}");
    folder.run(0, &scale("{ i16:3 in:x.npy f32:2 out:f32[3]:z.npy } f32:0.5"));
    folder.assert_holds("z.npy", &[2.5f32, 4.5, 6.5], &[3]);
    folder.fails(1, &scale("{ i16:3 in:x.npy f32:2 in:y.npy } f32:0"), "read-only");
    folder.fails(2, &scale("{ i16:3 } f32:0"), "struct has 32 bytes");
    folder.fails(2, &scale("{ i16:3"), "has no `}`");
    folder.fails(2, &scale("i16:3 }"), "has no `{`");
    folder.fails(2, &scale("{ { i16:3 } }"), "do not nest");
}

#[test]
fn a_cpp_kernel_is_found_by_the_name_in_its_source() {
    let folder = folder();
    // Each is told from the others by its number of parameters.
    let symbols =
        ["_Z4norm4Pair", "_ZN3ops4normEv", "_ZN3ops2v25scaleIfEEvv", "_ZL4copyv", "_Z3addf", "_Z3addi"];
    let entries = symbols.iter().enumerate().map(|(index, symbol)| {
        let parameters: Vec<_> = (0..=index).map(|n| format!(".param .u32 p{n}")).collect();
        format!(".entry {symbol}({}) {{ ret; }}\n", parameters.join(", "))
    });
    folder.write(
        "k.ptx",
        format!(".version 7.0 .target sm_70 .address_size 64\n{}", String::from_iter(entries)),
    );
    for (name, words) in [
        ("norm", "takes 1 arguments"),
        ("ops::norm", "takes 2 arguments"),
        ("scale", "takes 3 arguments"),
        ("ops::v2::scale", "takes 3 arguments"),
        ("copy", "takes 4 arguments"),
        ("_Z3addi", "takes 6 arguments"),
        ("add", "name one of _Z3addf, _Z3addi"),
        ("Pair", "no kernel"),
        ("ops", "no kernel"),
    ] {
        folder.fails(2, &format!("launch k.ptx {name} --grid 1 --block 1"), words);
    }
}

#[test]
fn cuda_c_is_compiled_or_says_what_to_install() {
    let folder = folder();
    folder.write("k.cu", include_str!("data/kernels.cu"));
    folder.write("bad.cu", "__global__ void f() { oops; }");
    let line = "launch k.cu saxpy --grid 1 --block 3 i32:3 f32:1 in:x.npy inout:y.npy:y.npy";
    if greenroom::nvrtc::version().is_err() {
        return folder.fails(2, line, "needs NVRTC");
    }
    folder.run(0, line);
    folder.assert_holds("y.npy", &[11f32, 22.0, 33.0], &[3]);
    folder.fails(2, "launch bad.cu f --grid 1 --block 1", "oops");
}

#[test]
fn cuda_c_compiles_to_ptx_that_launches() {
    let folder = folder();
    folder.write("k.cu", include_str!("data/kernels.cu"));
    folder.fails(2, "compile k.cu -o ./k.cu", "replace its source");
    folder.fails(2, "compile k.cu -o built.ptx --seeds 2", "for `check`, `launch` and `run`");
    folder.fails(2, "compile k.cu --cuda", "for StableHLO");
    folder.fails(2, "compile k.cu -o built.ptx --compute-capability 90", "9.0");
    let line = "compile k.cu -o built.ptx --compute-capability 9.0";
    if greenroom::nvrtc::version().is_err() {
        return folder.fails(2, line, "needs NVRTC");
    }
    folder.run(0, line);
    let ptx = std::fs::read_to_string(folder.path("built.ptx")).unwrap();
    assert!(ptx.contains(".target sm_90") && ptx.contains("\"k.cu\""), "{ptx}");
    std::fs::create_dir(folder.path("headers")).unwrap();
    folder.write("headers/name.h", "#define KERNEL(name) extern \"C\" __global__ void name()");
    folder.write("macros.cu", "#include <name.h>\nKERNEL(NAME) {}");
    let printed =
        folder.run(0, "compile macros.cu -o /dev/stdout -I headers -DNAME=chosen --compute-capability 9.0a");
    assert!(printed.contains(".entry chosen") && printed.contains("sm_90a"), "{printed}");
    folder.run(0, "launch built.ptx saxpy --grid 1 --block 3 i32:3 f32:1 in:x.npy inout:y.npy:y.npy");
    folder.assert_holds("y.npy", &[11f32, 22.0, 33.0], &[3]);
}

#[test]
fn a_finding_is_status_1_and_leaves_outputs_as_they_were() {
    let folder = folder();
    folder.fails(1, &format!("{SAXPY} i32:4 f32:2 in:x.npy inout:y.npy:y.npy --seed 7"), "--seed 7");
    folder.assert_holds("y.npy", &[10f32, 20.0, 30.0], &[3]);
    folder.fails(1, &format!("{SAXPY} i32:3 f32:2 in:x.npy in:y.npy"), "kernels.cu:5");
    folder.fails(1, &format!("{SAXPY} i32:3 f32:2 in:x.npy out:f32[3]:z.npy"), "uninitialised");
    let report = folder.run(1, &format!("{SAXPY} i32:4 f32:2 in:x.npy inout:y.npy:y.npy"));
    assert!(!report.contains(".rs") && report.matches("replay").count() == 1, "{report}");
}

#[test]
fn bad_input_is_status_2_and_names_the_cause() {
    let folder = folder();
    for (arguments, words) in [
        ("i32:3", "takes 4 arguments, not 1"),
        ("f32:3 f32:2 in:x.npy in:y.npy", "argument 0"),
        ("i32:3 in:x.npy in:x.npy in:y.npy", "argument 1"),
        ("i32:3 f32:2 in:none.npy in:y.npy", "cannot read none.npy"),
        ("i32:3 f32:2 in:k.ptx in:y.npy", "not a .npy file"),
        ("i32:3 f32:2 in:x.npy out:f32[3]", "out:TYPE[DIMS]:FILE"),
        ("i32:3 f32:2 in:x.npy inout:y.npy:none/z.npy", "folder does not exist"),
        ("i32:3 f32:2 inout:x.npy:z.npy inout:y.npy:./z.npy", "two outputs"),
        ("i32:3 f32:2 in:x.npy out:f32[99999999999999]:z.npy", "memory"),
        ("i32:3 f32:2 in:x.npy in:y.npy --shared 9999999", "shared memory"),
        ("i32:3 f32:2 in:x.npy in:y.npy --seeds 0", "--seeds"),
    ] {
        folder.fails(2, &format!("{SAXPY} {arguments}"), words);
    }
    folder.fails(2, "launch k.ptx daxpy --grid 1 --block 1", "it has saxpy");
    folder.fails(2, "launch k.ptx saxpy --grid 1,1,1,1 --block 1", "one to three");
    folder.fails(
        2,
        "launch k.ptx saxpy --grid 1 --block 2048 i32:0 f32:0 in:x.npy in:y.npy",
        "limit of 1024",
    );
    folder.write("k.ptx", KERNELS.replace("fma.rn.f32", "frob.f32"));
    folder.fails(2, &format!("{SAXPY} i32:3 f32:2 in:x.npy inout:y.npy:z.npy"), "frob");
}

#[test]
fn a_result_that_differs_between_seeds_is_a_finding() {
    let folder = folder();
    folder.save("zero.npy", &[0], &[]);
    let tickets = "launch k.ptx tickets --grid 8 --block 1 inout:zero.npy:n.npy out:i32[8]:order.npy";
    folder.fails(1, &format!("{tickets} --seeds 8"), "order.npy differs between seeds 0 and");
    let report = folder.run(1, &format!("{tickets} --seeds 8"));
    assert!(report.contains("floating-point atomicAdd") && !report.contains("n.npy differs"), "{report}");
    folder.run(0, tickets);
    folder.assert_holds("n.npy", &[8], &[]);
    let report = folder.run(0, &format!("{SAXPY} i32:3 f32:2 in:x.npy inout:y.npy:z.npy --seeds 3"));
    assert_eq!(report, "all 3 runs gave the same results\n");
}

#[test]
fn an_output_that_cannot_be_saved_is_refused_before_the_run() {
    let folder = folder();
    folder.write("kept.npy", "kept");
    let mut permissions = std::fs::metadata(folder.path("kept.npy")).unwrap().permissions();
    permissions.set_readonly(true);
    std::fs::set_permissions(folder.path("kept.npy"), permissions).unwrap();
    for (output, words) in [
        ("kept.npy", "it is read-only"),
        (".", "it is a folder"),
        ("new/", "it names a folder"),
        (&"long".repeat(100), "cannot write"),
        ("z.npy --trace z.npy", "two outputs"),
    ] {
        // The run would end in a finding.
        folder.fails(2, &format!("{SAXPY} i32:4 f32:2 in:x.npy inout:y.npy:{output}"), words);
    }
}

#[cfg(unix)]
#[test]
fn an_output_that_is_a_link_stays_one() {
    let folder = folder();
    for (target, link) in [("y.npy", "link.npy"), ("new.npy", "dangling.npy"), ("cycle.npy", "cycle.npy")] {
        std::os::unix::fs::symlink(target, folder.path(link)).unwrap();
    }
    let saxpy = format!("{SAXPY} i32:3 f32:-1");
    folder.run(0, &format!("{saxpy} inout:x.npy:dangling.npy inout:y.npy:link.npy"));
    folder.assert_holds("y.npy", &[9f32, 18.0, 27.0], &[3]);
    folder.assert_holds("new.npy", &[1f32, 2.0, 3.0], &[3]);
    folder.fails(2, &format!("{saxpy} inout:x.npy:y.npy inout:y.npy:link.npy"), "two outputs");
    folder.fails(2, &format!("{saxpy} in:x.npy inout:y.npy:cycle.npy"), "cannot write cycle.npy");
}
