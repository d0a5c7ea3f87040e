//! Rules C, S and V, and the scenarios about graphs.

mod cache;
mod control;
mod early;
mod inspection;
mod random;
mod scenarios;
mod sizes;
mod slices;
mod steps;
mod tools;
mod variables;
mod windows;

use crate::Case;

pub(super) fn all() -> Vec<Case> {
    [
        cache::CASES,
        steps::CASES,
        control::CASES,
        slices::CASES,
        windows::CASES,
        sizes::CASES,
        early::CASES,
        inspection::CASES,
        random::CASES,
        scenarios::CASES,
        variables::CASES,
    ]
    .concat()
}
