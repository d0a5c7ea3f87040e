//! The description of a matrix product.

use crate::ElementType;

/// `out[i] = lhs[i] × rhs[i] + bias` for each `i` in a batch, accumulated in `f32` (in `f64` for
/// `f64`). No dimension of one that is prepared is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Matmul {
    /// The type of `lhs` and `rhs`: `f16`, `bf16`, `f32` or `f64`.
    pub input_type: ElementType,
    /// The type of `out` and `bias`: the input type, or `f32` for 16-bit inputs.
    pub output_type: ElementType,
    /// The number of products.
    pub batch: usize,
    /// The rows of `lhs` and `out`.
    pub m: usize,
    /// The columns of `rhs` and `out`.
    pub n: usize,
    /// The columns of `lhs`, and the rows of `rhs`.
    pub k: usize,
    /// How `lhs` lies in memory.
    pub lhs: Matrix,
    /// How `rhs` lies in memory. `out` is always dense and row-major.
    pub rhs: Matrix,
    /// Whether a vector of `n` elements is added to every row.
    pub bias: bool,
    /// Whether `f32` inputs may be rounded to tf32.
    pub tf32: bool,
    /// A power of two, at most 256, that divides the address of every operand in every run.
    pub alignment: usize,
}

impl Matmul {
    /// Whether any size is zero.
    pub fn is_empty(&self) -> bool {
        [self.batch, self.m, self.n, self.k].contains(&0)
    }

    /// One product of row-major matrices of one type, with no bias.
    pub fn new(element_type: ElementType, m: usize, n: usize, k: usize) -> Self {
        Self {
            input_type: element_type,
            output_type: element_type,
            batch: 1,
            m,
            n,
            k,
            lhs: Matrix::default(),
            rhs: Matrix::default(),
            bias: false,
            tf32: false,
            alignment: element_type.host_bytes(),
        }
    }
}

/// How a dense input of a [`Matmul`] lies in memory. The default is row-major, and one for each product.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Matrix {
    /// Columns are contiguous, instead of rows.
    pub transposed: bool,
    /// One matrix serves the whole batch.
    pub broadcast: bool,
}
