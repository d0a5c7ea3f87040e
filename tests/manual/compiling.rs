//! cudarc.md and stablehlo.md. Without NVRTC, these check the error instead.

use greenroom::sim::Explorer;
use greenroom::{ErrorKind, Module, Result, nvrtc};

fn needing_nvrtc(test: impl FnOnce() -> Result<()>) -> Result<()> {
    if nvrtc::version().is_ok() || std::env::var_os("GREENROOM_REQUIRE_NVRTC").is_some() {
        return test();
    }
    assert_eq!(test().unwrap_err().kind(), ErrorKind::Unavailable);
    Ok(())
}

#[test]
fn cuda_c() -> Result<()> {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/manual/sgd.cu");
    needing_nvrtc(|| {
        let mut options = nvrtc::Options::default();
        options.defines.push(("TILE".into(), "32".into()));
        let module = Module::from_ptx(nvrtc::compile_file(path, &options)?.ptx)?;
        assert!(module.kernel_names().eq(["sgd"]));
        Ok(())
    })
}

#[test]
fn stablehlo() -> Result<()> {
    // The JAX plugin's `test_manual.py` exports this function.
    let bytecode = include_bytes!("step.mlirbc").to_vec();
    needing_nvrtc(|| {
        Explorer::default().run(1, |client| {
            let device = client.device(0)?;
            let (weights, batch) = (device.upload(&[5f32, 7.0], [2])?, device.upload(&[1f32, 2.0], [2])?);
            let compiled = greenroom::stablehlo::compile(&bytecode)?;
            let step = client.load(compiled.into())?;
            let [weights, loss] = step.execute((weights.donate(), &batch))?;
            assert_eq!((weights.to_vec().wait()?, loss.to_vec().wait()?), (vec![4f32, 5.0], vec![19f32]));
            Ok(())
        })
    })
}
