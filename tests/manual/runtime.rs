//! runtime.md and simulator.md.

use std::sync::Arc;

use greenroom::faults::{Fault, Faults, When};
use greenroom::sim::{self, SimOptions, Simulator};
use greenroom::{Client, ClientOptions, Program, Result};

#[test]
fn a_call() -> Result<()> {
    let mut p = Program::builder("fill");
    let (x, value) = (p.input("f32[2,2]"), p.scalar::<f32>());
    p.fill(x, value);
    p.output(x);
    let program = p.build()?;
    sim::block_on(async {
        let client = greenroom::client()?;
        let (device, step) = (client.device(0)?, client.load(program)?);
        let x = device.upload(&[1.0f32, 2.0, 3.0, 4.0], [2, 2])?.named("x");
        let [y] = step.execute((x.donate(), 0.1f32))?;
        let values: Vec<f32> = y.to_vec().await?;
        assert_eq!(values, [0.1; 4]);
        Ok(())
    })
}

#[test]
fn faults_around_a_backend() -> Result<()> {
    let (seed, mut options) = (0, SimOptions::default());
    options.devices = 2;
    let backend = Arc::new(Simulator::new(options)?);

    let faults = Faults::new(seed);
    let client = Client::new(faults.wrap(backend), ClientOptions::default())?;
    faults.inject(Fault::Launch, When::Nth(3));
    faults.on_device(1).inject(Fault::DeviceAllocation, When::Rate(0.1));

    assert_eq!([(); 4].map(|()| crate::descend(&client).is_ok()), [true, true, false, true]);
    Ok(())
}

#[test]
fn one_kernel() {
    use greenroom::Param::{In, InOut, Scalar};
    use greenroom::{Grid, Module};

    greenroom::sim::explore(2, |client| {
        let (device, module, n) = (client.device(0)?, Module::from_ptx(include_str!("sgd.ptx"))?, 300usize);
        let (w, g) = (device.zeros("f32[300]")?, device.upload(&[10f32; 300], [n])?);

        let sgd = module.kernel("sgd", [InOut, In, Scalar, Scalar])?;
        // SAFETY: both buffers have `n` elements.
        let [w] = unsafe { device.launch(&sgd, Grid::cover(n, 256), (w.donate(), &g, 0.1f32, n)) }?;

        assert_eq!(w.to_vec::<f32>().wait()?, [-1.0; 300]);
        Ok(())
    });
}
