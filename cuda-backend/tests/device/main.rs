//! Drives every backend method on a real GPU. Without a driver the tests skip, unless
//! `GREENROOM_REQUIRE_GPU` is set.

mod control_flow;
mod graphs;
mod matmul;
mod process;
mod queues;
mod rig;
