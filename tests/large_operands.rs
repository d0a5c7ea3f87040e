//! Operands that are handled in pieces, so that they take little of the host's memory.

use greenroom::program::MatmulOptions;
use greenroom::{Config, Platform, Program, Result, Shape};

#[test]
fn each_dimension_of_a_product_may_span_tiles_in_either_layout() -> Result<()> {
    let mut config = Config::default();
    config.platform = Some(Platform::Sim);
    let device = config.build()?.device(0)?;
    // Small integers, whose sums are exact in any order.
    let values =
        |count: usize, period: usize| Vec::from_iter((0..count).map(|at| (at % period) as f32 - 3.0));
    for [m, k, n] in [[515, 3, 2], [2, 1030, 3], [3, 2, 515]] {
        let (lhs, rhs, bias) = (values(2 * m * k, 7), values(2 * k * n, 11), values(n, 13));
        let expected = Vec::from_iter((0..2 * m * n).map(|at| {
            let (batch, row, column) = (at / (m * n), at / n, at % n);
            bias[column] + (0..k).map(|i| lhs[row * k + i] * rhs[(batch * k + i) * n + column]).sum::<f32>()
        }));
        for layout in [[2, 1, 0], [1, 2, 0]] {
            let shapes = [
                Shape::of::<f32>([2, m, k])?.with_layout(layout)?,
                Shape::of::<f32>([2, k, n])?.with_layout(layout)?,
            ];
            let mut p = Program::builder("product");
            let (a, b, out) =
                (p.input(&shapes[0]), p.input(&shapes[1]), p.new_output(Shape::of::<f32>([2, m, n])));
            let options = MatmulOptions::default().bias(p.constant(&bias, [n]));
            p.matmul_with(a, b, out, options);
            let upload = |shape, values| device.memory().upload_as(shape).copy::<f32>(values);
            let [out] =
                device.load(p.build()?)?.execute((&upload(&shapes[0], &lhs)?, &upload(&shapes[1], &rhs)?))?;
            assert_eq!(out.to_vec::<f32>().wait()?, expected, "{m} x {k} x {n} in {layout:?}");
        }
    }
    Ok(())
}

#[test]
fn each_large_constant_lands_in_its_own_place() -> Result<()> {
    let mut config = Config::default();
    config.platform = Some(Platform::Sim);
    let large = Vec::from_iter((0..(1 << 20) + 3).map(|at| (at % 251) as u8));
    let all = [&[1, 2, 3][..], &large, &[1, 2, 3], &large[1..], &[4]];
    let mut p = Program::builder("constants");
    for values in all {
        let constant = p.constant(values, [values.len()]);
        p.output(constant);
    }
    let outputs: [_; 5] = config.build()?.load(p.build()?)?.execute(())?;
    for (output, values) in outputs.iter().zip(all) {
        assert!(output.to_vec::<u8>().wait()? == values);
    }
    Ok(())
}
