//! The shapes that copies, slices and matrix products accept.

use crate::backend::Matrix;
use crate::error::ensure;
use crate::program::{Array, Definition, Index};
use crate::{ElementType, Result, Shape};

/// The size and stride of each dimension that has more or less than one element.
fn arrangement(shape: &Shape) -> Vec<(usize, usize)> {
    shape.dims().iter().copied().zip(shape.strides()).filter(|&(size, _)| size != 1).collect()
}

pub(super) fn copy(from: &Shape, to: &Shape) -> Result<()> {
    let alike = || {
        from.element_type() == to.element_type()
            && !(from.is_dynamic() || to.is_dynamic())
            && arrangement(from) == arrangement(to)
    };
    ensure!(from == to || alike(), "{from} cannot be copied to {to}: the type, sizes and layout must match");
    Ok(())
}

pub(super) fn slice(whole: &Shape, part: &Shape, offsets: &[Index]) -> Result<()> {
    let rank = whole.rank();
    ensure!(part.rank() == rank, "{part} cannot be a slice of {whole}: the rank differs");
    ensure!(offsets.len() == rank, "{whole} has rank {rank}, and {} offsets were given", offsets.len());
    ensure!(
        part.element_type() == whole.element_type(),
        "{part} cannot be a slice of {whole}: the type differs"
    );
    ensure!(!part.is_dynamic(), "the slice {part} must have a fixed size");
    ensure!(
        part.dims().iter().zip(whole.dims()).all(|(part, whole)| part <= whole),
        "the slice {part} is larger than the whole, {whole}"
    );
    if part.element_count() == 0 || whole.element_type().bits() >= 8 {
        return Ok(());
    }
    let (strides, own_strides) = (whole.strides(), part.strides());
    ensure!(
        (0..rank).all(|dim| part.dims()[dim] == 1 || strides[dim] == own_strides[dim]),
        "the slice {part} is not contiguous in {whole}, as one of packed elements must be"
    );
    let per_byte = (8 / whole.element_type().bits()).max(1);
    let starts_on_a_byte = |dim: usize| {
        let room = (whole.dims()[dim] - part.dims()[dim]) as i128;
        let Index { source, start, stride } = offsets[dim];
        let whole_bytes = |at: i128| at * strides[dim] as i128 % per_byte as i128 == 0;
        match source {
            Some(_) if room > 0 => [start, stride, room].into_iter().all(|n| whole_bytes(n % 8)),
            _ => whole_bytes(start.clamp(0, room)),
        }
    };
    ensure!(
        part.dims() == whole.dims()
            || (part.element_count().is_multiple_of(per_byte) && (0..rank).all(starts_on_a_byte)),
        "the slice {part} of {whole} must start and end on a byte, at every offset"
    );
    Ok(())
}

/// The sizes of a matrix product, or their bounds. Any may be zero.
pub(crate) struct Product {
    pub batch: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub lhs: Matrix,
    pub rhs: Matrix,
}

pub(crate) fn product(definition: &Definition, arrays: [Array; 3], bias: Option<Array>) -> Result<Product> {
    let all = [arrays[0], arrays[1], arrays[2], bias.unwrap_or(arrays[2])];
    let [lhs, rhs, out, last] = all.map(|array| definition.shape_among(array, &all));
    product_of(&lhs?, &rhs?, bias.and(Some(&last?)), &out?)
}

fn product_of(lhs: &Shape, rhs: &Shape, bias: Option<&Shape>, out: &Shape) -> Result<Product> {
    use ElementType::{BF16, F16, F32, F64};

    let (input, output) = (lhs.element_type(), out.element_type());
    ensure!(
        matches!(input, F16 | BF16 | F32 | F64) && rhs.element_type() == input,
        "the inputs must both be of f16, bf16, f32 or f64, not {lhs} and {rhs}"
    );
    ensure!(output == input || (output == F32 && input != F64), "a product of {input} cannot be of {output}");

    let (out_batch, [m, n], out_transposed) = matrices(out)?;
    let (lhs_batch, [rows, k], lhs_transposed) = matrices(lhs)?;
    let (rhs_batch, rhs_dims, rhs_transposed) = matrices(rhs)?;
    let in_batch = |batch: &[usize]| batch == out_batch || batch.iter().all(|&size| size == 1);
    ensure!(
        rows == m && rhs_dims == [k, n] && in_batch(lhs_batch) && in_batch(rhs_batch),
        "{lhs} times {rhs} is not {out}"
    );
    ensure!(!out_transposed, "the result {out} must be row-major");
    if let Some(bias) = bias {
        ensure!(*bias == Shape::new(output, [n])?, "the bias must be {output}[{n}], not {bias}");
    }
    let batch = out_batch.iter().product();
    let matrix = |transposed, own: &[usize]| Matrix { transposed, broadcast: batch > 1 && own != out_batch };
    Ok(Product {
        batch,
        m,
        n,
        k,
        lhs: matrix(lhs_transposed, lhs_batch),
        rhs: matrix(rhs_transposed, rhs_batch),
    })
}

/// The batch dimensions, the rows and columns, and whether columns are contiguous.
fn matrices(shape: &Shape) -> Result<(&[usize], [usize; 2], bool)> {
    ensure!(shape.rank() >= 2 && !shape.is_dynamic(), "{shape} is not a matrix of a fixed size");
    let (batch, matrix) = shape.dims().split_at(shape.rank() - 2);
    let row_major = Shape::new(shape.element_type(), shape.dims())?;
    let transposed = arrangement(shape) != arrangement(&row_major);
    if transposed {
        let mut layout = row_major.layout().to_vec();
        layout.swap(0, 1);
        ensure!(
            arrangement(shape) == arrangement(&row_major.with_layout(layout)?),
            "each matrix of {shape} must be contiguous, and the batch row-major"
        );
    }
    Ok((batch, [matrix[0], matrix[1]], transposed))
}
