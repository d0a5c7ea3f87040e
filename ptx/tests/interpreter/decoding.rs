//! What the decoder's passes make of a kernel, as text.

use crate::module_text;
use greenroom_ptx::Module;

fn listing(before: &str, body: &str) -> String {
    Module::parse(&module_text(before, body)).unwrap().kernel("k").unwrap().to_string()
}

#[test]
fn operations_print_with_their_modifiers() {
    insta::assert_snapshot!(listing(
        "",
        "mad24.lo.sat.s32 %r0, %t, 3, 4; fma.rz.ftz.f32 %r1, %r0, %r0, 0f3F800000; cvt.rn.f16.f32 %h0, %r1;
         setp.ltu.and.f32 %p0|%p1, %r1, %r0, !%p0; lop3.b32 %r2, %r0, %r1, %t, 0xe8; cvt.s64.s32 %d0, %r2;
         @!%p1 atom.acq_rel.cta.global.max.s64 %d1, [%a+8], %d0; redux.sync.add.u32 %r3, %r2, -1;
         fence.sc.gpu; st.global.v2.b16 [%b], {%h0, %h0};"
    ));
}

#[test]
fn a_shared_address_knows_its_variable() {
    insta::assert_snapshot!(listing(
        ".shared .b32 left[8]; .shared .b32 right[8];",
        "mov.u32 %r0, left; mov.u32 %r1, right; mad.lo.u32 %r2, %t, 4, %r1; st.shared.u32 [%r2], %t;
         setp.eq.u32 %p0, %t, 0; selp.u32 %r3, %r0, %r1, %p0; st.shared.u32 [%r3], %t;"
    ));
}

#[test]
fn a_load_behind_a_branch_is_checked_where_it_is_used() {
    insta::assert_snapshot!(listing(
        "",
        "ld.global.u32 %r0, [%a]; setp.ne.u32 %p0, %t, 0; @%p0 bra END; st.global.u32 [%b], %r0; END: ret;"
    ));
}

#[test]
fn the_accesses_of_a_handshake_have_their_roles() {
    insta::assert_snapshot!(listing(
        "",
        "st.volatile.global.u32 [%a], 1;
         SPIN: ld.relaxed.gpu.global.u32 %r0, [%a+4]; setp.eq.u32 %p0, %r0, 0; @%p0 bra SPIN;
         ld.volatile.global.u32 %r1, [%a+8]; st.global.u32 [%b], %r1;"
    ));
}
