//! Runs the snippets of the manual, and holds each page to the code that runs it.

mod cluster;
mod compiling;
mod pages;
mod programs;
mod runtime;
mod testing;

use greenroom::Param::{In, InOut, Scalar};
use greenroom::{Client, Grid, Module, Program, Result};

/// `w - rate * g`, for vectors of three.
fn descend(client: &Client) -> Result<Vec<f32>> {
    let sgd = Module::from_ptx(include_str!("sgd.ptx"))?.kernel("sgd", [InOut, In, Scalar, Scalar])?;
    let mut p = Program::builder("step");
    let (w, g) = (p.input("f32[3]"), p.input("f32[3]"));
    // SAFETY: `sgd` updates `w` and reads `g`, within their 3 elements.
    unsafe { p.launch(&sgd, Grid::cover(3, 32), (w, g, 0.5f32, 3)) };
    p.output(w);
    let device = client.device(0)?;
    let (w, g) = (device.upload(&[1f32, 2.0, 3.0], [3])?, device.upload(&[1f32; 3], [3])?);
    let [w] = client.load(p.build()?)?.execute((w.donate(), &g))?;
    w.to_vec().wait()
}

#[test]
fn descent_is_right() {
    greenroom::sim::explore(200, |client| {
        assert_eq!(descend(client)?, [0.5, 1.5, 2.5]);
        Ok(())
    });
}
