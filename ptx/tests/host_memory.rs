//! How much of the host's memory a launch takes. The allocator counts, so this test runs alone.

#[allow(dead_code, reason = "the other tests use the rest")]
mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use support::harness::Call;

static HELD: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(HELD.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn peak_of(call: &mut Call) -> usize {
    let before = HELD.load(Relaxed);
    PEAK.store(before, Relaxed);
    call.run();
    PEAK.load(Relaxed) - before
}

#[test]
fn memory_grows_with_the_data_written_and_not_with_the_grid() {
    const LEN: usize = 1 << 20;
    let [(mut saxpy, ..), (mut reduce, ..), _] = support::workloads::workloads(LEN, 16);
    let (in_place, read_only) = (peak_of(&mut saxpy), peak_of(&mut reduce));
    assert!(in_place < 5 * size_of::<[f32; LEN]>(), "{in_place}");
    assert!(read_only < 128 << 10, "{read_only} for 4096 blocks");
}
