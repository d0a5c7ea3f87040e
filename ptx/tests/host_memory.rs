//! How much of the host's memory a launch takes. The allocator counts, so this test runs alone.

#[allow(dead_code, reason = "the other tests use the rest")]
mod support;

use greenroom_ptx::Module;
use peak_alloc::PeakAlloc;
use support::harness::{Call, in_out};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

fn peak_of(call: &mut Call) -> usize {
    let before = HEAP.current_usage();
    HEAP.reset_peak_usage();
    call.run();
    HEAP.peak_usage() - before
}

fn memory_grows_with_the_data_written_and_not_with_the_grid() {
    const LEN: usize = 1 << 20;
    let [(mut saxpy, ..), (mut reduce, ..), _] = support::workloads::workloads(LEN, 16);
    let (in_place, read_only) = (peak_of(&mut saxpy), peak_of(&mut reduce));
    assert!(in_place < 5 * size_of::<[f32; LEN]>(), "{in_place}");
    assert!(read_only < 128 << 10, "{read_only} for 4096 blocks");
}

fn shadow_is_at_most_eight_times_the_data() {
    const LEN: u32 = 1 << 18;
    // `%i` becomes an element's index, from the thread's index in the grid `%g` and its block `%t`.
    let patterns = [
        ("in order", "mov.u32 %i, %g;"),
        ("transposed", "shr.u32 %i, %g, 9; mad.lo.u32 %i, %g, 512, %i;"),
        ("scattered", "mul.lo.u32 %i, %g, 0x9e3779b9;"),
    ];
    for (ty, width) in [("b8", 1), ("b16", 2), ("b32", 4), ("b64", 8)] {
        for (name, index) in patterns {
            let at = |neighbour: u32| {
                format!(
                    "xor.b32 %g, %t, {neighbour}; mad.lo.u32 %g, %block, 256, %g; {index}
                     and.b32 %i, %i, {}; mad.wide.u32 %p, %i, {width}, %base;",
                    LEN - 1
                )
            };
            // One thread writes each element and two others read it, which fills all that is remembered.
            let (own, left, right) = (at(0), at(1), at(64));
            let text = format!(
                ".version 8.0\n.target sm_80\n.address_size 64\n.entry k(.param .u64 data) {{
                 .reg .b32 %t, %g, %i, %block; .reg .b64 %base, %p, %v;
                 ld.param.u64 %base, [data]; mov.u32 %t, %tid.x; mov.u32 %block, %ctaid.x;
                 {own} st.global.{ty} [%p], %base; bar.sync 0;
                 {left} ld.global.{ty} %v, [%p]; {right} ld.global.{ty} %v, [%p]; }}"
            );
            let bytes = (LEN * width) as usize;
            // The blocks of a cooperative launch do not run in isolation.
            let [isolated, in_turn] = [false, true].map(|cooperative| {
                let mut call = Call::new(
                    &Module::parse(&text).unwrap(),
                    "k",
                    LEN / 256,
                    256,
                    [in_out(&vec![0u8; bytes])],
                );
                call.config.cooperative = cooperative;
                let initialisation = bytes / 8;
                (peak_of(&mut call) + initialisation) as f64 / bytes as f64
            });
            println!("{ty} {name}: {isolated:.2} in isolation, {in_turn:.2} in turn");
            let ratio = isolated.max(in_turn);
            // The one exception: just to name three arbitrary threads of this grid takes 7 bytes.
            let most = if (width, name) == (1, "scattered") { 9.0 } else { 8.0 };
            assert!(ratio <= most, "{ty} {name}: {ratio:.2} times the data");
        }
    }
}

#[test]
fn a_launch_takes_little_of_the_hosts_memory() {
    memory_grows_with_the_data_written_and_not_with_the_grid();
    shadow_is_at_most_eight_times_the_data();
}
