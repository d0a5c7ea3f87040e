//! Drives every backend method on a real GPU. Without a driver the tests skip, unless
//! `GREENROOM_REQUIRE_GPU` is set.

/// A call on a queue or a graph that the test made.
macro_rules! own {
    ($call:expr) => {
        // SAFETY: each test has a backend to itself, and its nodes name memory that it allocated.
        unsafe { $call }
    };
}

mod control_flow;
mod graphs;
#[allow(dead_code)]
#[path = "../../../sim-backend/src/hang.rs"]
mod hang;
mod libraries;
mod matmul;
mod process;
mod queues;
mod rig;
mod versions;
