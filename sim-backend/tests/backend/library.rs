//! Matrix products, and the stand-ins of custom calls.

use greenroom_model::backend::{Access, Action, Heap, Matmul, Matrix, Region};
use greenroom_model::{CustomCall, ElementType, Error, ErrorKind, Result, Shape, StandInCall, bf16};
use greenroom_sim::{Finding, FindingKind, SimOptions};
use insta::assert_snapshot;

use crate::rig::*;

fn product() -> Matmul {
    Matmul::new(ElementType::F32, 2, 2, 3)
}

fn multiply(rig: &Rig, matmul: Matmul, [lhs, rhs, bias]: [Region; 3]) -> Result<Vec<f32>> {
    let out = rig.buffer("out", matmul.batch * 16);
    let (read, write) = (Access::Read, Access::Write);
    let operands =
        [(lhs, read), (rhs, read), (out, write), (bias, read), (rig.buffer("workspace", 1024), write)];
    rig.submit(rig.a, command(Action::Matmul(rig.device.prepare_matmul(&matmul)?), &operands))?;
    rig.download(out)
}

#[test]
fn a_batched_transposed_product_with_a_bias() -> Result<()> {
    let rig = Rig::new(SimOptions::default());
    let halves = |values: &[f32]| values.iter().map(|&value| bf16::from_f32(value)).collect::<Vec<_>>();
    let lhs = rig.upload("lhs", &halves(&[1., 2., 3., 4., 5., 6., 1., 0., 0., 0., 0., 1.]))?;
    let rhs = rig.upload("rhs", &halves(&[1., 10., 100., 2., 0., -1.]))?;
    let bias = rig.upload("bias", &[0.5f32, 0.25])?;
    let shared = Matrix { transposed: true, broadcast: true };
    let mut matmul = product();
    (matmul.input_type, matmul.batch, matmul.rhs, matmul.bias) = (ElementType::BF16, 2, shared, true);
    assert_eq!(
        multiply(&rig, matmul, [lhs, rhs, bias])?,
        [321.5, -0.75, 654.5, 2.25, 1.5, 2.25, 100.5, -0.75]
    );
    Ok(())
}

#[test]
fn a_product_reads_only_what_was_written() {
    assert_snapshot!(twins(|rig, buggy| {
        let (lhs, rhs) = (rig.upload("lhs", &[1f32, 4., 2., 5., 3., 6.])?, rig.buffer("rhs", 24));
        let ones = part(rhs, 0, if buggy { 20 } else { 24 });
        rig.submit(rig.a, greenroom_model::backend::Command::fill(ones, 1f32.to_bits(), 4))?;
        let mut matmul = product();
        matmul.lhs.transposed = true;
        assert_eq!(multiply(rig, matmul, [lhs, rhs, Region::default()])?, [6., 6., 15., 15.]);
        Ok(())
    }));
}

/// Twins whose stand-in doubles one `i32` into pinned memory, and in the buggy form also misbehaves.
fn stand_in_twins(misbehave: fn(&mut StandInCall<'_>) -> Result<()>) -> Finding {
    twins(|rig, buggy| {
        let call = CustomCall::new("double").stand_in(move |call| {
            if buggy {
                misbehave(call)?;
            }
            let value = call.read::<i32>(0)?[0];
            call.write(1, 0, &[2 * value])
        });
        let (x, y) = (rig.upload("x", &[21])?, part(rig.allocate(Heap::PinnedHost, 12), 8, 4));
        let shapes = vec![Shape::new(ElementType::I32, [1])?; 2].into();
        let action = Action::Custom { call, shapes, attributes: [].into() };
        rig.submit(rig.a, command(action, &[(x, Access::Read), (y, Access::Write)]))?;
        assert_eq!(rig.download::<i32>(y)?, [42]);
        Ok(())
    })
}

#[test]
fn a_stand_in_is_held_to_its_declared_accesses() {
    assert_snapshot!(stand_in_twins(|call| call.write(0, 0, &[1])));
    let ignored_overrun = stand_in_twins(|call| call.write(1, 1, &[1]).or(Ok(())));
    assert_eq!(ignored_overrun.kind, FindingKind::OutOfBounds);
}

#[test]
fn a_stand_in_that_fails_is_a_device_fault() {
    let error = Error::from(stand_in_twins(|_| Err(Error::invalid("no such mode"))));
    assert!(error.kind() == ErrorKind::DeviceFault && error.message().contains("no such mode"), "{error}");
}
