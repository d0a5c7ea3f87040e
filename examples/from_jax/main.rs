//! Fits a sine with a small network that was written in JAX, and that `export.py` exported.
//!
//! `cargo run --example from_jax` needs NVRTC, but neither Python nor a GPU.

use greenroom::{Error, Result};

fn main() -> Result<()> {
    let client = greenroom::client()?;
    let device = client.device(0)?;
    let initialise =
        client.load(greenroom::stablehlo::compile(include_bytes!("initialise.mlirbc"))?.into())?;
    let train = client.load(greenroom::stablehlo::compile(include_bytes!("train.mlirbc"))?.into())?;

    let x: Vec<f32> = (-64..64).map(|step| step as f32 / 20.0).collect();
    let y: Vec<f32> = x.iter().map(|x| x.sin()).collect();
    let (x, y) = (device.upload(&x, [128])?, device.upload(&y, [128])?);

    let [mut slopes, mut offsets, mut heights] = initialise.execute(&device.upload(&[7], [])?)?;
    let mut last = f32::NAN;
    for round in 1..=6 {
        let loss;
        [slopes, offsets, heights, loss] =
            train.execute((slopes.donate(), offsets.donate(), heights.donate(), &x, &y))?;
        last = loss.to_vec::<f32>().wait()?[0];
        println!("step {} loss {last:.5}", round * 50);
    }
    if last < 0.05 { Ok(()) } else { Err(Error::invalid("the network did not learn")) }
}
