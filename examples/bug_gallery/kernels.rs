//! Bugs inside kernels. Each is in `kernels.cu`, beside its fix.

use greenroom::Param::{In, Out, Scalar};
use greenroom::{Client, Grid, Module, Program, Result};

use crate::Version;

/// More than a warp, and fewer than the block's threads.
pub const LEN: i32 = 40;

/// Runs one of the kernels on the numbers from 0 to `LEN - 1`.
pub fn run(name: &str, client: &Client, version: Version) -> Result<Vec<i32>> {
    let kernel = Module::from_ptx(include_str!("kernels.ptx"))?.kernel(name, [Out, In, Scalar, Scalar])?;
    let input = client.device(0)?.upload(&Vec::from_iter(0..LEN), [LEN as usize])?.named("input");

    let mut p = Program::builder(name);
    let (from, to) = (p.input(input.shape().clone()), p.new_output(input.shape().clone()));
    let is_fixed = u32::from(version == Version::Fixed);
    // SAFETY: a fixed kernel stays within `LEN` words of each. The others run only on the simulator,
    // which checks that claim.
    unsafe { p.launch(&kernel, Grid::new(1, 64), (to, from, LEN as u32, is_fixed)) };
    let [output] = client.load(p.build()?)?.execute(&input)?;
    output.to_vec().wait()
}
