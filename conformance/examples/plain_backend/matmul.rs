//! Matrix products, by the definition.

use bytemuck::{Pod, pod_collect_to_vec};
use greenroom::backend::{Matmul, Matrix};
use greenroom::{ElementType, bf16, f16};

use crate::memory::Operands;

pub fn multiply(matmul: &Matmul, operands: &Operands<'_>) {
    let &Matmul { input_type, output_type, batch, m, n, k, .. } = matmul;
    let [lhs, rhs] = [0, 1].map(|operand| widen(input_type, &operands.to_vec(operand)));
    let bias = widen(output_type, &operands.to_vec(3));
    let element = |at: usize| {
        let (product, row, column) = (at / (m * n), at / n % m, at % n);
        let left = |i| lhs[index(matmul.lhs, product, [m, k], [row, i])];
        let right = |i| rhs[index(matmul.rhs, product, [k, n], [i, column])];
        (0..k).map(|i| left(i) * right(i)).sum::<f64>() + bias.get(column).unwrap_or(&0.0)
    };
    let sums: Vec<_> = (0..batch * m * n).map(element).collect();
    operands.change(2, |out| out.copy_from_slice(&narrow(output_type, &sums)));
}

fn index(matrix: Matrix, product: usize, [rows, columns]: [usize; 2], [row, column]: [usize; 2]) -> usize {
    let start = if matrix.broadcast { 0 } else { product * rows * columns };
    start + if matrix.transposed { column * rows + row } else { row * columns + column }
}

fn widen(element_type: ElementType, bytes: &[u8]) -> Vec<f64> {
    match element_type {
        ElementType::F16 => convert(bytes, f16::to_f64),
        ElementType::BF16 => convert(bytes, bf16::to_f64),
        ElementType::F32 => convert(bytes, |x: f32| f64::from(x)),
        _ => pod_collect_to_vec(bytes),
    }
}

fn narrow(element_type: ElementType, values: &[f64]) -> Vec<u8> {
    match element_type {
        ElementType::F16 => convert(values, f16::from_f64),
        ElementType::BF16 => convert(values, bf16::from_f64),
        ElementType::F32 => convert(values, |x: f64| x as f32),
        _ => pod_collect_to_vec(values),
    }
}

/// Takes `from` as values of `A`, and gives the bytes of their images as values of `T`.
fn convert<A: Pod, B: Pod, T: Pod>(from: &[impl Pod], function: fn(A) -> B) -> Vec<T> {
    pod_collect_to_vec(&pod_collect_to_vec(from).into_iter().map(function).collect::<Vec<_>>())
}
