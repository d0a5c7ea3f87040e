//! The launches on which throughput is measured, with their right answers.

use super::harness::{Call, in_out, input, output, scalar};
use greenroom_ptx::Module;

/// A launch, the argument that holds its result, and what that is after one run.
pub type Workload = (Call, usize, Vec<f32>);

/// Small integers, so that sums are exact in any order.
fn numbers(len: usize, period: usize) -> Vec<f32> {
    (0..len).map(|i| (i * 7 % period) as f32 - 3.0).collect()
}

/// Saxpy and a reduction over `len` elements, and a product of matrices with `side` rows.
pub fn workloads(len: usize, side: usize) -> [Workload; 3] {
    let module = Module::parse(include_str!("../kernels/throughput.ptx")).unwrap();
    let (x, y, blocks) = (numbers(len, 11), numbers(len, 13), len.div_ceil(256));
    let saxpy = Call::new(
        &module,
        "saxpy",
        blocks as u32,
        256,
        [scalar(2f32), input(&x), in_out(&y), scalar(len as i32)],
    );
    let reduce = Call::new(
        &module,
        "reduce",
        blocks as u32,
        256,
        [input(&x), output::<f32>(blocks), scalar(len as i32)],
    );

    let (a, b) = (numbers(side * side, 11), numbers(side * side, 13));
    let mut matmul = Call::new(
        &module,
        "matmul",
        1,
        1,
        [input(&a), input(&b), output::<f32>(side * side), scalar(side as i32)],
    );
    (matmul.config.grid, matmul.config.block) = ([side as u32 / 16, side as u32 / 16, 1], [16, 16, 1]);
    let element = |at: usize| (0..side).map(|k| a[at / side * side + k] * b[k * side + at % side]).sum();
    [
        (saxpy, 2, x.iter().zip(&y).map(|(x, y)| 2.0 * x + y).collect()),
        (reduce, 1, x.chunks(256).map(|chunk| chunk.iter().sum()).collect()),
        (matmul, 2, (0..side * side).map(element).collect()),
    ]
}
