//! What Triton and unoptimised builds make of sound code.

use crate::snippet;
use crate::support::harness::{in_out, output};
use greenroom_ptx::FaultKind;

fn verdicts(before: &str, body: &str) -> Vec<Option<FaultKind>> {
    let mut verdicts: Vec<_> = (0..8)
        .map(|seed| {
            let mut call = snippet(before, body, 128, [in_out(&[1u32; 128]), output::<u32>(128)]);
            call.config.seed = seed;
            call.try_run().err().map(|fault| fault.kind)
        })
        .collect();
    verdicts.dedup();
    verdicts
}

#[test]
fn a_thread_that_drops_what_it_loads_races_with_nothing() {
    // Sixteen threads load each of eight elements, and the first of them stores it.
    let update = |work: &str, more: &str| {
        let body = format!(
            "and.b32 %r0, %t, 7; mad.wide.u32 %a, %r0, 4, %a; mad.wide.u32 %b, %t, 4, %b;
             ld.global.b32 %r1, [%a]; {work}
             and.b32 %r3, %t, 120; setp.eq.b32 %p0, %r3, 0; @%p0 st.global.b32 [%a], %r2; {more}"
        );
        verdicts("", &body)
    };
    let add = "add.u32 %r2, %r1, 1;";
    assert_eq!(update(add, ""), [None]);
    assert_eq!(update(add, "st.global.b32 [%b], %t;"), [None]);
    assert_eq!(update("shfl.sync.bfly.b32 %r4, %r1, 1, 31, -1; add.u32 %r2, %r1, %r4;", ""), [None]);
    for used in [
        "st.global.b32 [%b], %r2;",
        "setp.eq.b32 %p1, %t, 77; @%p1 st.global.b32 [%b], %r1;",
        "setp.eq.b32 %p1, %r1, 1; @%p1 st.global.b32 [%b], %t;",
        "@%p0 ret; st.global.b32 [%b], %r1;",
    ] {
        assert_eq!(update(add, used), [Some(FaultKind::Race)], "{used}");
    }
}

#[test]
fn a_load_primes_a_swap_through_the_stack() {
    let body = |expected: &str| {
        format!(
            ".local .align 8 .b8 stack[16]; mov.u64 %d0, stack; cvta.local.u64 %d1, %d0;
             ld.u32 %r0, [%a]; st.u32 [%d1+8], %r0; st.u32 [%d1+12], %t;
             ld.u32 %r1, [%d1+{expected}]; atom.cas.b32 %r2, [%a], %r1, %t;"
        )
    };
    assert_eq!(verdicts("", &body("8")), [None]);
    assert_eq!(verdicts("", &body("12")), [Some(FaultKind::Race)]);
}

#[test]
fn a_spilled_value_is_as_undefined_as_it_was() {
    let body = ".local .b32 stack; ld.global.u32 %r0, [%b]; add.u32 %r1, %r0, 1; st.local.u32 [stack], %r1;
                ld.local.u32 %r2, [stack]; st.global.u32 [%a], %r2;";
    let fault = snippet("", body, 1, [in_out(&[0]), output::<u32>(1)]).try_run().unwrap_err();
    assert_eq!(fault.other.unwrap().instruction, "ld.global.u32");
}

#[test]
fn a_guarded_call_runs_in_its_lanes_alone() {
    let double = ".func (.reg .b32 y) double(.reg .b32 x) {
                  .reg .pred big; mov.u32 y, 99; setp.gt.u32 big, x, 3; @big ret; add.u32 y, x, x; }";
    let body = "mov.u32 %r0, 7; setp.ne.u32 %p0, %t, 1; @%p0 call (%r0), double, (%t);
                call (%r1), double, (%r0); mad.wide.u32 %a, %t, 8, %a; st.global.v2.u32 [%a], {%r0, %r1};";
    let mut call = snippet(double, body, 5, [output::<u32>(10), output::<u32>(0)]);
    call.run();
    assert_eq!(call.values::<u32>(0), [0, 0, 7, 99, 4, 99, 6, 99, 99, 99]);
}

#[test]
fn a_finding_in_a_header_names_the_users_line_before_it() {
    let files = ".file 1 \"/src/kernel.rs\"\n.file 2 \"/rustc/0/library/core/src/ptr/mod.rs\"";
    let body = ".loc 1 7 3\nadd.u64 %a, %a, 4;\n.loc 2 1917 41\nst.global.u32 [%a], %t;";
    let fault = snippet(files, body, 1, [in_out(&[0]), in_out(&[0])]).try_run().unwrap_err();
    assert!(fault.to_string().contains("mod.rs:1917:41, after /src/kernel.rs:7:3"), "{fault}");
}

#[test]
fn a_warp_may_read_the_matrix_that_it_has_stored_and_then_store_another() {
    let read_from = |tile: &str| {
        let body = format!(
            "shr.u32 %r0, %t, 5; mov.u32 %r1, tiles; mad.lo.u32 %r2, %r0, 1024, %r1;
             wmma.store.d.sync.aligned.row.m16n16k16.shared.s32 [%r2], {{%t, %t, %t, %t, %t, %t, %t, %t}}, 16;
             {tile} mad.lo.u32 %r0, %r0, 1024, %r1; ld.shared.b32 %r3, [%r0+1020];
             wmma.store.d.sync.aligned.row.m16n16k16.shared.s32 [%r2], {{%t, %t, %t, %t, %t, %t, %t, %t}}, 16;
             mad.wide.u32 %b, %t, 4, %b; st.global.b32 [%b], %r3;"
        );
        verdicts(".shared .align 32 .b8 tiles[4096];", &body)
    };
    assert_eq!(read_from(""), [None]);
    assert!(!read_from("xor.b32 %r0, %r0, 1;").contains(&None), "another warp's needs a barrier");
}
