//! The cases, grouped by subject.

mod allocating;
mod buffers;
mod cluster;
mod compiling;
mod donation;
mod events;
mod execution;
mod foreign;
mod hopper;
mod launches;
mod managed;
mod memory;
mod process;
mod programs;
mod transfers;

use crate::Case;

/// Every case, in the order of the rules.
pub fn all() -> Vec<Case> {
    let mut cases = [
        buffers::CASES,
        memory::CASES,
        allocating::CASES,
        launches::CASES,
        hopper::CASES,
        foreign::CASES,
        transfers::CASES,
        managed::CASES,
        events::CASES,
        execution::CASES,
        donation::CASES,
        process::CASES,
        compiling::CASES,
        &programs::all(),
        &cluster::all(),
    ]
    .concat();
    cases.sort_by_key(|case| rule_of(case.name()));
    cases
}

/// The position of a name's family, and its number.
fn rule_of(name: &str) -> (Option<usize>, u32) {
    let (family, rest) = name.split_at(1);
    ("btexcsvdu".find(family), rest.split('_').next().and_then(|number| number.parse().ok()).unwrap_or(0))
}
