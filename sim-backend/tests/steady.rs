//! The simulator's own memory does not grow with history.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicIsize, Ordering};

use greenroom_model::Program;
use greenroom_sim::explore;

static HELD: AtomicIsize = AtomicIsize::new(0);

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.fetch_add(layout.size() as isize, Ordering::Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size() as isize, Ordering::Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_steady_loop_holds_steady_memory() {
    const WARM_UP: usize = 500;
    const ROUNDS: usize = 2000;
    explore(3, |client| {
        let mut p = Program::builder("duplicate");
        let (x, y) = (p.input("u8[4096]"), p.new_output("u8[4096]"));
        p.copy(x, y);
        let (device, duplicate, mut warm) = (client.device(0)?, client.load(p.build()?)?, 0);
        for round in 0..WARM_UP + ROUNDS {
            let [y] = duplicate.execute(&device.upload(&[round as u8; 4096], [4096])?)?;
            assert_eq!(y.read_bytes(round, 1).wait()?, [round as u8]);
            if round == WARM_UP {
                warm = HELD.load(Ordering::Relaxed);
            }
        }
        let growth = HELD.load(Ordering::Relaxed) - warm;
        assert!(growth < 4 * ROUNDS as isize, "{growth} bytes more after {ROUNDS} rounds");
        Ok(())
    });
}
