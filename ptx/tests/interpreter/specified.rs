//! Instructions of which no GPU's answers are on record, against values worked out from PTX's specification.

use crate::snippet;
use crate::support::harness::{in_out, output};
use greenroom_ptx::FaultKind;

/// What `body` leaves in `%r0`, in the first thread of a warp, given `%r1` to `%r3`.
#[track_caller]
fn result(body: &str, [a, b, c]: [u32; 3]) -> u32 {
    let body = format!(
        "mov.b32 %r1, {a}; mov.b32 %r2, {b}; mov.b32 %r3, {c}; {body} setp.eq.u32 %p0, %t, 0; @%p0 st.u32 [%a], %r0;"
    );
    let mut call = snippet("", &body, 32, [output::<u32>(1), output::<u32>(0)]);
    call.run();
    call.values(0)[0]
}

#[test]
fn blackwells_floats_round_and_pack() {
    let (nan, bits) = (f32::NAN, f32::to_bits);
    let pairs = |opcode| {
        format!(
            "mov.b64 %d0, {{%r1, %r2}}; mov.b64 %d1, {{%r3, %r1}}; {opcode}; mov.b64 {{%r4, %r5}}, %d0; sub.f32 %r0, %r4, %r5;"
        )
    };
    let narrow = |form| format!("cvt.{form}.f32 %h0, %r1, %r2; cvt.u32.u16 %r0, %h0;");
    let to_four_bits =
        |form| format!(".reg .b8 %c; cvt.rn.satfinite{form}.e2m1x2.f32 %c, %r1, %r2; cvt.u32.u8 %r0, %c;");
    let cases = [
        (pairs("fma.rn.f32x2 %d0, %d0, %d1, %d1"), [2.0, 3.0, 5.0], bits(15.0 - 8.0)),
        (pairs("sub.rz.ftz.f32x2 %d0, %d0, %d1"), [2.0, 3.0, 5.0], bits(-3.0 - 1.0)),
        ("min.f32 %r0, %r1, %r2, %r3;".into(), [4.0, nan, -7.0], bits(-7.0)),
        ("max.abs.f32 %r0, %r1, %r2, %r3;".into(), [4.0, 1.0, -7.0], bits(7.0)),
        ("max.NaN.f32 %r0, %r1, %r2, %r3;".into(), [4.0, 1.0, nan], 0x7fff_ffff),
        ("cvt.rn.f16.f32 %h0, %r1; sub.f32.f16 %r0, %h0, %r3;".into(), [1.5, 0.0, 0.125], bits(1.375)),
        (
            "cvt.rn.bf16.f32 %h0, %r1; fma.rn.f32.bf16 %r0, %h0, %h0, %r3;".into(),
            [255.0, 0.0, 0.5],
            bits(65025.5),
        ),
        (
            "cvt.rn.f32.u32 %r4, %t; sub.f32 %r4, %r1, %r4; redux.sync.max.abs.f32 %r0, %r4, -1;".into(),
            [1.0; 3],
            bits(30.0),
        ),
        (
            "setp.eq.u32 %p1, %t, 9; selp.b32 %r4, %r1, %r2, %p1; redux.sync.min.f32 %r0, %r4, -1;".into(),
            [2.0, nan, 0.0],
            bits(2.0),
        ),
        (
            "setp.eq.u32 %p1, %t, 9; selp.b32 %r4, %r1, %r2, %p1; redux.sync.min.NaN.f32 %r0, %r4, -1;"
                .into(),
            [nan, 2.0, 0.0],
            0x7fff_ffff,
        ),
        // E2M1 has 0, 0.5, 1, 1.5, 2, 3, 4 and 6. Ties go to an even code.
        (to_four_bits(""), [2.5, -3.5, 0.0], 0x4e),
        (to_four_bits(""), [nan, -1e9, 0.0], 0x7f),
        (to_four_bits(".relu"), [0.26, -1.0, 0.0], 0x10),
        (narrow("rn.satfinite.e2m3x2"), [100.0, -0.125, 0.0], 0x1f21),
        (narrow("rn.satfinite.e3m2x2"), [28.0, 1.0, 0.0], 0x1f0c),
        (narrow("rz.ue8m0x2"), [3.0, nan, 0.0], 0x80ff),
        (narrow("rp.satfinite.ue8m0x2"), [3.0, f32::MAX, 0.0], 0x81fe),
        ("mov.b16 %h0, 0x1f21; cvt.rn.f16x2.e2m3x2 %r0, %h0;".into(), [0.0; 3], 0x4780_b000),
        ("mov.b16 %h0, 0x0081; cvt.rn.bf16x2.ue8m0x2 %r0, %h0;".into(), [0.0; 3], 0x0040_4080),
        (
            "cvt.rn.f16x2.f32 %r4, %r1, %r2; cvt.rn.satfinite.e3m2x2.f16x2 %h0, %r4; cvt.u32.u16 %r0, %h0;"
                .into(),
            [28.0, 1.0, 0.0],
            0x1f0c,
        ),
    ];
    for (body, operands, expected) in cases {
        assert_eq!(result(&body, operands.map(bits)), expected, "{body}");
    }
}

#[test]
fn a_sparse_product_takes_the_rows_that_its_metadata_names() {
    // `a` is all ones, and row k of `b` is all k. Lane l has rows 2l and 2l + 1 of each eight.
    let product = |selector| {
        format!(
        ".reg .b32 %b<2>; and.b32 %r4, %t, 3; setp.eq.u32 %p1, %r4, {selector}; selp.b32 %r5, %r1, %r2, %p1;
         cvt.rn.f32.u32 %r4, %r4; add.f32 %r4, %r4, %r4; add.f32 %r6, %r4, 1.0; cvt.rn.f16x2.f32 %b0, %r6, %r4;
         add.f32 %r4, %r4, 8.0; add.f32 %r6, %r6, 8.0; cvt.rn.f16x2.f32 %b1, %r6, %r4; mov.b32 %r7, 0;
         mma.sp.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {{%r0, %r4, %r6, %r7}}, {{%r3, %r3}}, {{%b0, %b1}},
             {{%r7, %r7, %r7, %r7}}, %r5, {selector};"
    )
    };
    for (metadata, rows) in [(0x4444, [0, 1, 4, 5, 8, 9, 12, 13]), (0xe9c8, [0, 2, 4, 7, 9, 10, 14, 15])] {
        for selector in [0, 3] {
            let sum = result(&product(selector), [0x4444_0000 | metadata, 0xdddd_dddd, 0x3c00_3c00]);
            assert_eq!(f32::from_bits(sum), rows.iter().sum::<u32>() as f32);
        }
    }
}

#[test]
fn a_bulk_store_zeroes_just_its_bytes() {
    let run = |size| {
        let body = format!(
            ".shared .align 8 .b8 s[32]; st.shared.u64 [s], 7; st.bulk.weak.shared::cta [s+8], {size}, 0;
             ld.shared.u64 %d0, [s]; ld.shared.u64 %d1, [s+24]; add.u64 %d0, %d0, %d1; st.u64 [%a], %d0;"
        );
        let mut call = snippet("", &body, 1, [output::<u64>(1), output::<u8>(0)]);
        call.try_run().map(|_| call.values::<u64>(0)[0]).map_err(|fault| fault.kind)
    };
    assert_eq!(
        [24, 16, 32, 20].map(run),
        [Ok(7), Err(FaultKind::Uninitialised), Err(FaultKind::OutOfBounds), Err(FaultKind::Misaligned)]
    );
}

#[test]
fn each_call_has_its_own_stack_which_is_given_back_and_bounded() {
    let sum = ".func (.reg .b32 %s) sum(.reg .b32 %n) { .reg .b32 %m, %v; .reg .b64 %at; .reg .pred %q;
        alloca.u64 %at, 4000, 16; st.local.u32 [%at], %n; mov.u32 %s, 0; setp.eq.u32 %q, %n, 0; @%q ret;
        sub.u32 %m, %n, 1; call (%m), sum, (%m); ld.local.u32 %v, [%at]; add.u32 %s, %m, %v; ret; }";
    let run = |body: &str| {
        let mut call =
            snippet(sum, &format!("{body} st.u32 [%a], %r0;"), 1, [in_out(&[0u32]), output::<u8>(0)]);
        call.try_run().map(|_| call.values::<u32>(0)[0]).map_err(|fault| fault.kind)
    };
    let looped = |end| {
        format!(
            "mov.u32 %r0, 0; again: stacksave.u64 %d1; alloca.u64 %d0, 1000; st.local.u32 [%d0], 1; {end}
        add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 99; @%p0 bra again;"
        )
    };
    assert_eq!(run("mov.u32 %r1, 10; call (%r0), sum, (%r1);"), Ok(55));
    assert_eq!(run(&looped("stackrestore.u64 %d1;")), Ok(99));
    assert_eq!(run(&looped("")), Err(FaultKind::OutOfBounds));
    assert_eq!(run("alloca.u64 %d0, 8; ld.local.u32 %r0, [%d0+8];"), Err(FaultKind::OutOfBounds));
}
