//! cuSOLVER's routines, on matrices that the compiler would never give them.

use greenroom_model::Shape;
use greenroom_model::backend::*;

use crate::rig::*;

#[test]
fn gesvd_fails_on_a_nan_or_an_overflow_and_does_the_rest_of_its_batch() {
    // More than one chunk of the host's look.
    const SIZE: usize = 600;
    let Some(rig) = Rig::new() else { return };
    let diagonal = |scale: f32| {
        let mut matrix = vec![0f32; SIZE * SIZE];
        (0..SIZE).for_each(|at| matrix[at * SIZE + at] = scale * (SIZE - at) as f32);
        matrix
    };
    let spoilt = |element| [&diagonal(1.0)[..SIZE * SIZE - 1], &[element]].concat();
    let matrices =
        [spoilt(f32::NAN), spoilt(f32::INFINITY), vec![1e38; SIZE * SIZE], diagonal(1.0), diagonal(1e30)];
    let batch = matrices.len();

    let shapes =
        [Shape::of::<f32>([batch, SIZE, SIZE]), Shape::of::<f32>([batch, SIZE]), Shape::of::<i32>([batch])];
    let shapes = shapes.map(Result::unwrap);
    let function = rig.device.library_function("gesvd", &shapes).unwrap();
    let lengths = [4 * batch * SIZE, 4 * batch, function.workspace_bytes];
    let [values, info, workspace] = lengths.map(|len| operand(rig.upload(&vec![1u8; len]), len));
    let a = operand(rig.upload(&matrices.concat()), 4 * batch * SIZE * SIZE);
    let action = Action::Custom { call: function.call, shapes: shapes.into(), attributes: [].into() };
    rig.submit(&Command::new(action, [a, values, info, workspace]));

    assert_eq!(rig.read::<i32>(info.region.address, batch), [-1, -1, -1, 0, 0]);
    let values = rig.read::<f32>(values.region.address, batch * SIZE);
    let (failed, found) = values.split_at(3 * SIZE);
    assert!(failed.iter().all(|value| value.is_nan()));
    for (found, scale) in found.chunks(SIZE).zip([1.0, 1e30]) {
        for (at, value) in found.iter().enumerate() {
            assert!((value / scale / (SIZE - at) as f32 - 1.0).abs() < 1e-4, "value {at} is {value}");
        }
    }
}
