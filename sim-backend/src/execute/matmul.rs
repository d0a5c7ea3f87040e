//! Matrix products, through the `matrixmultiply` crate.

use bytemuck::Pod;
use greenroom_model::backend::{Matmul, Matrix};
use greenroom_model::{ElementType, Error, Result, bf16, f16};

use super::Operands;
use crate::finding::Checked;

const LHS: usize = 0;
const RHS: usize = 1;
const OUT: usize = 2;
const BIAS: usize = 3;

/// The sizes of `lhs`, `rhs`, `out` and `bias`, if the product is valid.
pub(crate) fn operand_bytes(matmul: &Matmul) -> Result<[usize; 4]> {
    use ElementType::{BF16, F16, F32, F64};
    let &Matmul { input_type, output_type, batch, m, n, k, lhs, rhs, bias, alignment, .. } = matmul;
    let bytes = |element: ElementType, dims: [usize; 3]| {
        dims.into_iter().try_fold(element.host_bytes(), usize::checked_mul).filter(|&bytes| bytes > 0)
    };
    let count = |matrix: Matrix| if matrix.broadcast { 1 } else { batch };
    let sizes = || {
        Some([
            bytes(input_type, [count(lhs), m, k])?,
            bytes(input_type, [count(rhs), k, n])?,
            bytes(output_type, [batch, m, n])?,
            bytes(output_type, [1, 1, n])? * usize::from(bias),
        ])
    };
    let typed =
        matches!((input_type, output_type), (F16, F16) | (BF16, BF16) | (F16 | BF16 | F32, F32) | (F64, F64));
    let sizes = sizes().filter(|_| typed && alignment.is_power_of_two());
    sizes.ok_or_else(|| Error::invalid(format!("the matrix product is not valid: {matmul:?}")))
}

/// Computes a product whose operands have the sizes that [`operand_bytes`] gives.
pub(crate) fn multiply(matmul: &Matmul, operands: &mut Operands<'_>) -> Checked {
    match (matmul.input_type, matmul.output_type) {
        (ElementType::F16, ElementType::F16) => multiply_as::<f16, f16>(matmul, operands),
        (ElementType::F16, _) => multiply_as::<f16, f32>(matmul, operands),
        (ElementType::BF16, ElementType::BF16) => multiply_as::<bf16, bf16>(matmul, operands),
        (ElementType::BF16, _) => multiply_as::<bf16, f32>(matmul, operands),
        (ElementType::F32, _) => multiply_as::<f32, f32>(matmul, operands),
        _ => multiply_as::<f64, f64>(matmul, operands),
    }
}

type Gemm<T> = unsafe fn(
    usize,
    usize,
    usize,
    T,
    *const T,
    isize,
    isize,
    *const T,
    isize,
    isize,
    T,
    *mut T,
    isize,
    isize,
);

/// An element type, and the type that its products are summed in.
trait Float: Pod + Into<Self::Sum> {
    type Sum: Copy + From<u8>;
    const GEMM: Gemm<Self::Sum>;
    fn round(sum: Self::Sum) -> Self;
}

macro_rules! floats {
    ($($float:ty: $sum:ty, $gemm:ident, $round:expr;)+) => {$(
        impl Float for $float {
            type Sum = $sum;
            const GEMM: Gemm<$sum> = matrixmultiply::$gemm;
            fn round(sum: $sum) -> Self {
                $round(sum)
            }
        }
    )+};
}

floats! {
    f16: f32, sgemm, f16::from_f32;
    bf16: f32, sgemm, bf16::from_f32;
    f32: f32, sgemm, f32::from;
    f64: f64, dgemm, f64::from;
}

fn load<T: Float>(
    operands: &mut Operands<'_>,
    operand: usize,
    index: usize,
    len: usize,
) -> Checked<Vec<T::Sum>> {
    let mut values = vec![T::zeroed(); len];
    operands.read(operand, index * len * size_of::<T>(), bytemuck::cast_slice_mut(&mut values))?;
    Ok(values.into_iter().map(Into::into).collect())
}

fn multiply_as<In: Float, Out: Float<Sum = In::Sum>>(
    matmul: &Matmul,
    operands: &mut Operands<'_>,
) -> Checked {
    let &Matmul { batch, m, n, k, .. } = matmul;
    let strides = |matrix: Matrix, rows: usize, columns: usize| {
        if matrix.transposed { (1, rows as isize) } else { (columns as isize, 1) }
    };
    let ((lhs_row, lhs_column), (rhs_row, rhs_column)) =
        (strides(matmul.lhs, m, k), strides(matmul.rhs, k, n));
    let bias = if matmul.bias { load::<Out>(operands, BIAS, 0, n)? } else { vec![0.into(); n] };
    for index in 0..batch {
        let lhs = load::<In>(operands, LHS, if matmul.lhs.broadcast { 0 } else { index }, m * k)?;
        let rhs = load::<In>(operands, RHS, if matmul.rhs.broadcast { 0 } else { index }, k * n)?;
        let mut sums = bias.repeat(m);
        let (one, a, b, c) = (1.into(), lhs.as_ptr(), rhs.as_ptr(), sums.as_mut_ptr());
        // SAFETY: the three vectors are distinct, and hold dense matrices of m × k, k × n and m × n
        // elements with these strides.
        unsafe {
            In::GEMM(m, k, n, one, a, lhs_row, lhs_column, b, rhs_row, rhs_column, one, c, n as isize, 1)
        };
        let out: Vec<Out> = sums.into_iter().map(Out::round).collect();
        operands.write(OUT, index * m * n * size_of::<Out>(), bytemuck::cast_slice(&out))?;
    }
    Ok(())
}
