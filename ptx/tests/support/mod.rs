//! What the tests and the examples have in common.

pub mod forms;
pub mod gallery;
pub mod harness;
pub mod operands;
pub mod workloads;

/// FNV-1a. A recording holds this of each result that must match bit for bit.
pub fn digest(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}
