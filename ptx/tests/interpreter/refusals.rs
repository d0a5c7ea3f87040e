//! Malformed and unsupported PTX, bad launches, and the stated limits.

use crate::support::harness::scalar;
use crate::{module_text, snippet};
use greenroom_ptx::{FaultKind, KernelError, Module};

/// The first error in getting the kernel `k`.
#[track_caller]
fn refusal(text: &str) -> String {
    match Module::parse(text) {
        Ok(module) => module.kernel("k").unwrap_err().to_string(),
        Err(error) => error.to_string(),
    }
}

#[test]
fn malformed_ptx_is_refused_with_its_line_and_column() {
    let cases = [
        ("add.u32 %r0, %r1 %r2;", "column 18: expected `;`, found `%r2`"),
        ("  add.u32 %r0, %r1;", "column 3: `add.u32` takes 3 operands, not 2"),
        ("add.u32 %r0, %r1, %r8;", "column 19: `%r8` is not declared"),
        ("add.u64 %d0, %r1, 1;", "column 14: `%r1` is not a 64-bit register"),
        ("@%r0 ret;", "column 2: `%r0` is not a predicate"),
        ("bra nowhere;", "column 5: `nowhere` is not declared"),
        ("here: here: ret;", "column 7: `here` is declared twice"),
        ("mov.u32 %r0, 99999999999999999999;", "column 14: malformed or oversized number"),
        ("mov.u32 %r0, 1 / 0;", "column 16: this constant expression has no value"),
        (
            "ld.param.u64 %d0, [b+8];",
            "column 1: `ld.param.u64` is misaligned or reaches outside its parameter",
        ),
        (".reg .u33 x;", "column 6: `.u33` is not a type"),
        ("ret; /* open", "column 6: this comment never ends"),
        ("ret; é", "column 6: unexpected character 'é'"),
    ];
    for (body, expected) in cases {
        assert_eq!(refusal(&module_text("", body)), format!("PTX line 8, {expected}"));
    }
    assert_eq!(
        refusal(""),
        "PTX line 1, column 1: expected `.version`, which starts a PTX module, but the text ends"
    );
    assert_eq!(refusal(".version 8.0\n.entry j() {}"), "the module has no kernel `k`; it has j");
}

#[test]
fn ordinary_variants_of_a_file_are_the_same() {
    let text = module_text("", "ret;\nbogus;");
    for variant in [text.replace('\n', "\r\n"), format!("{text}\0"), text.replace(' ', "\t")] {
        assert_eq!(refusal(&variant), "kernel `k` uses unsupported instruction `bogus` (PTX line 9)");
    }
}

#[test]
fn what_is_unsupported_is_refused_by_name_for_its_kernel_only() {
    let before = ".global .texref image; .extern .func (.param .b64 r) lookup(.param .b64 n);
                  .func helper() { tcgen05.fence::before_thread_sync; } .entry plain() { ret; }";
    let cases = [
        (
            "tex.2d.v4.f32.f32 {%r0, %r1, %r2, %r3}, [image, {%r4, %r5}];",
            "texture or surface reference `image`",
        ),
        ("call helper;", "instruction `tcgen05.fence::before_thread_sync`"),
        (
            "tex.2dms.v4.f32.s32 {%r0, %r1, %r2, %r3}, [%a, {0, 0, 0, 0}];",
            "instruction `tex.2dms.v4.f32.s32`",
        ),
        ("multimem.st.f32 [%a], %r0;", "instruction `multimem.st.f32`"),
        ("cvt.rs.f16x2.f32 %r0, %r1, %r2, %r3;", "instruction `cvt.rs.f16x2.f32`"),
        ("add.rs.f32 %r0, %r0, %r0;", "instruction `add.rs.f32`"),
        ("mov.u32 %r0, %pm0;", "register `%pm0`"),
        ("call (%d0), lookup, (%d1);", "external function `lookup`"),
    ];
    for (body, expected) in cases {
        let module = Module::parse(&module_text(before, body)).unwrap();
        assert!(
            matches!(module.kernel("k"), Err(KernelError::Unsupported { feature, .. }) if feature == expected),
            "{body}"
        );
        assert!(module.kernel("plain").is_ok());
    }
}

#[test]
fn huge_declarations_and_deep_nesting_meet_limits() {
    let deep = |open: &str| open.repeat(100_000);
    let many_arguments = format!(".param .b8 x[32000]; {}", "call f, (x);".repeat(1000));
    let cases = [
        ("", deep("{"), "nesting is over the limit of 128"),
        ("", format!("mov.u32 %r0, {}1;", deep("(-")), "nesting is over the limit of 128"),
        ("", format!("mov.u32 %r0, {}", deep("{[")), "nesting is over the limit of 128"),
        (".global .b8 x[4000000000][4000000000][4000000000];", String::new(), "`x` is over the limit of"),
        (".global .b8 x[2000000000], y[2000000000];", String::new(), "the module is over the limit of"),
        (".shared .b8 x[300000];", "mov.u32 %r0, x;".into(), "262144 bytes of shared memory"),
        ("", ".local .b8 x[600000]; mov.u64 %d0, x;".into(), "524288 bytes of local memory"),
        ("", ".param .b8 x[40000];".into(), "32764 bytes of parameters"),
        (".func f(.param .b8 x[32000]) { ret; }", many_arguments, "4194304 registers"),
    ];
    for (before, body, expected) in cases {
        let message = refusal(&module_text(before, &body));
        assert!(message.contains(expected), "{message}");
    }
    let unused = [scalar(0u64), scalar(0u64)];
    snippet("", ".reg .b64 %many<4000000000>; mov.u64 %many3999999999, %a;", 1, unused.clone()).run();
    let endless_recursion = snippet(".func f() { call f; }", "call f;", 32, unused).try_run();
    assert_eq!(endless_recursion.unwrap_err().kind, FaultKind::Limit);
}

#[test]
fn a_launch_that_a_driver_would_refuse_is_refused() {
    let module =
        Module::parse(".version 8.0 .entry most() .maxntid 8, 2 {} .entry exact() .reqntid 4 {}").unwrap();
    let cases = [
        ("most", [0, 1, 1], [1, 1, 1], 0, "the grid"),
        ("most", [1, 70_000, 1], [1, 1, 1], 0, "the grid"),
        ("most", [1, 1, 1], [17, 1, 1], 0, "from 1 to 16 threads"),
        ("exact", [1, 1, 1], [u32::MAX; 3], 0, "from 1 to 1024 threads"),
        ("exact", [1, 1, 1], [2, 2, 1], 0, "requires the block [4, 1, 1]"),
        ("exact", [1, 1, 1], [4, 1, 1], u32::MAX, "bytes of shared memory"),
    ];
    for (name, grid, block, shared, expected) in cases {
        let mut call = crate::Call::new(&module, name, 1, 1, []);
        (call.config.grid, call.config.block, call.config.dynamic_shared_bytes) = (grid, block, shared);
        let fault = call.try_run().unwrap_err();
        assert!(fault.kind == FaultKind::InvalidLaunch && fault.message.contains(expected), "{fault}");
    }
    let mut call = snippet("", "", 1, [scalar(0u64), scalar(0u64)]);
    call.instance = module.instantiate();
    assert_eq!(call.try_run().unwrap_err().message, "the instance belongs to another module");
}
