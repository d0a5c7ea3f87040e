//! Rules D19 and D20: compiling StableHLO, and storing the result.

use greenroom::stablehlo::{Compiled, compile};
use greenroom::{CustomCall, ErrorKind, Grid, Module, Program, Result};

use crate::harness::Rig;

cases![
    d19_a_module_compiles_and_runs: once,
    d19_a_custom_call_goes_to_the_registry: once,
    d19_a_finding_names_the_source_line: once,
    d19_a_refusal_names_its_cause: once,
    d20_a_module_from_another_process_runs_without_compiling,
    d20_a_stored_module_is_the_compiled_one: once,
    d20_a_program_for_a_newer_device_is_refused: once,
];

/// The folder is a link, so that the package holds the files.
macro_rules! data {
    ($name:literal) => {
        include_bytes!(concat!("../../modules/", $name))
    };
}

/// Compiles a module, or ends the case as skipped.
macro_rules! compiled {
    ($rig:expr, $name:literal) => {
        match compile(data!($name)) {
            Err(error)
                if error.kind() == ErrorKind::Unavailable
                    && std::env::var_os("GREENROOM_REQUIRE_NVRTC").is_none() =>
            {
                assert!(error.message().contains("pip install"), "{error}");
                return $rig.skip("NVRTC");
            }
            outcome => outcome?,
        }
    };
}

/// Runs `scale_and_sum`, which scales its first argument in place if that is donated.
fn check_scale_and_sum(rig: &Rig, compiled: Compiled) -> Result<()> {
    let interface = compiled.interface();
    let ([x, by], [scaled, sum]) = (&interface.parameters[..], &interface.results[..]) else {
        panic!("{interface:?}")
    };
    assert_eq!(
        (x.is_donated, x.alias, scaled.alias, by.is_donated, sum.alias),
        (true, Some(0), Some(0), false, None)
    );
    assert_eq!(
        [x.name.as_deref(), by.memory_kind.as_deref(), sum.name.as_deref()],
        ["x", "pinned_host", "sum"].map(Some)
    );
    assert_eq!((x.shape.to_string(), interface.replicas, interface.partitions), ("f32[4]".into(), 1, 1));

    let step = rig.client.load(compiled.into())?;
    let (x, by) = (rig.device.upload(&[1f32, 2.0, 3.0, 4.0], [4])?, rig.device.upload(&[2f32], [])?);
    let [kept, _] = step.execute((&x, &by))?;
    let outputs = step.call((x.donate(), &by)).strict_donation().run()?.outputs;
    for scaled in [&kept, &outputs[0]] {
        assert_eq!(scaled.to_vec::<f32>().wait()?, [2.0, 4.0, 6.0, 8.0]);
    }
    assert_eq!(outputs[1].to_vec::<f32>().wait()?, [20.0]);
    Ok(())
}

fn d19_a_module_compiles_and_runs(rig: &Rig) -> Result<()> {
    check_scale_and_sum(rig, compiled!(rig, "scale_and_sum.mlirbc"))
}

fn d19_a_custom_call_goes_to_the_registry(rig: &Rig) -> Result<()> {
    let program = Program::from(compiled!(rig, "custom_call.mlirbc"));
    let error = rig.client.load(program.clone()).expect_err("nothing is registered");
    assert!(error.message().contains("running_sum"), "{error}");
    if !rig.capabilities().stand_ins {
        return Ok(());
    }
    let function = CustomCall::new("running_sum").stand_in(|call| {
        assert_eq!(
            (call.attributes(), call.shapes()[0].to_string()),
            (&br#"{"start":10}"#[..], "f32[2,3]{0,1}".into())
        );
        let sums = call.read::<f32>(0)?.into_iter().scan(10.0, |sum, value| {
            *sum += value;
            Some(*sum)
        });
        call.write(1, 0, &sums.collect::<Vec<_>>())
    });
    // SAFETY: it has no implementation for a GPU.
    unsafe { rig.client.register_custom_call(function) }?;
    let [sums] =
        rig.client.load(program)?.execute(&rig.device.upload(&[1f32, 2.0, 3.0, 4.0, 5.0, 6.0], [2, 3])?)?;
    assert_eq!(sums.to_vec::<f32>().wait()?, [11.0, 17.0, 25.0, 15.0, 22.0, 31.0]);
    Ok(())
}

fn d19_a_finding_names_the_source_line(rig: &Rig) -> Result<()> {
    if !rig.capabilities().checks {
        return rig.skip("checks");
    }
    let scatter = rig.client.load(compiled!(rig, "false_uniqueness.mlirbc").into())?;
    rig.ends_unclean();
    let (x, places) =
        (rig.device.upload(&[1f32, 2.0, 3.0, 4.0], [4])?, rig.device.upload(&[0, 2, 2, 3], [4, 1])?);
    let [y] = scatter.execute((&x, &places))?;
    let report = format!("{:#}", y.ready().wait().expect_err("two updates go to one place"));
    assert!(report.contains("race") && report.contains("--> model.py:31"), "{report}");
    Ok(())
}

fn d19_a_refusal_names_its_cause(_: &Rig) -> Result<()> {
    assert_error!(
        compile(data!("refused_operation.mlirbc")),
        Unimplemented,
        "model.py:12: stablehlo.outfeed"
    );
    assert_error!(compile(data!("refused_quantised.mlirbc")), Unimplemented, "quantised types");
    assert_error!(compile(&data!("scale_and_sum.mlirbc")[..200]), InvalidArgument, "truncated");
    assert_error!(compile(b"module {}"), InvalidArgument, "stablehlo-translate");
    Ok(())
}

fn stored(bytes: &[u8]) -> Result<Compiled> {
    // SAFETY: the compiler made each module that these cases load.
    unsafe { Compiled::from_bytes(bytes) }
}

fn d20_a_module_from_another_process_runs_without_compiling(rig: &Rig) -> Result<()> {
    check_scale_and_sum(rig, stored(data!("scale_and_sum.version-1"))?)
}

fn d20_a_stored_module_is_the_compiled_one(rig: &Rig) -> Result<()> {
    for compiled in [compiled!(rig, "scale_and_sum.mlirbc"), compiled!(rig, "checked/collectives.mlirbc")] {
        let bytes = compiled.to_bytes()?;
        assert_eq!(stored(&bytes)?, compiled);
        assert_error!(stored(&bytes[..bytes.len() - 1]), InvalidArgument, "truncated or corrupt");
    }
    Ok(())
}

fn d20_a_program_for_a_newer_device_is_refused(rig: &Rig) -> Result<()> {
    let ptx = ".version 8.7\n.target sm_990\n.address_size 64\n.visible .entry nothing() { ret; }";
    let mut p = Program::builder("from the future");
    // SAFETY: the kernel does nothing.
    unsafe { p.launch(&Module::from_ptx(ptx)?.kernel("nothing", [])?, Grid::new(1, 1), ()) };
    // SAFETY: it was stored just now.
    let program = unsafe { Program::from_bytes(&p.build()?.to_bytes()?) }?;
    assert_error!(rig.client.load(program), Unimplemented, "compute capability 99.0");
    Ok(())
}
