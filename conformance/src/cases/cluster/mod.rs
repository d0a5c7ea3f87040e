//! Rules D, C12 and C13, and scenarios U22 and U23: many devices and many hosts.

mod collectives;
mod donation;
mod failures;
mod joining;
mod machine;
mod order;
mod sharing;
mod topology;
mod transfers;

use greenroom::{Executable, Reduction, Result};

use crate::Case;
use crate::harness::Replica;
use crate::kernels::vector;

pub(super) fn all() -> Vec<Case> {
    [
        topology::CASES,
        joining::CASES,
        collectives::CASES,
        order::CASES,
        sharing::CASES,
        machine::CASES,
        failures::CASES,
        transfers::CASES,
        donation::CASES,
    ]
    .concat()
}

impl Replica {
    /// `x -> the sum of every replica's x`, in place.
    fn sum(&self, len: usize) -> Result<Executable> {
        self.load("sum", |p| {
            let x = p.input(vector(len));
            p.all_reduce(x, x, Reduction::Sum);
            p.output(x);
            Ok(())
        })
    }

    /// Runs `sum` on a 1 from each replica, and waits for the result.
    #[track_caller]
    fn count(&self, sum: &Executable) -> Result<i32> {
        Ok(crate::kernels::read(&self.run(sum, &self.ints(&[1])?)?)?[0])
    }
}
