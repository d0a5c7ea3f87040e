//! The options of a matrix product.

use super::Array;

/// What [`Builder::matmul_with`](super::Builder::matmul_with) does beyond a plain product.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct MatmulOptions {
    pub(super) bias: Option<Array>,
    pub(super) tf32: bool,
}

impl MatmulOptions {
    /// Adds a vector of `n` elements to every row of the result.
    pub fn bias(self, bias: Array) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Whether a GPU may round `f32` inputs to tf32, which keeps 10 bits of the fraction and runs on
    /// tensor cores. The simulator does not round them.
    pub fn tf32(self, tf32: bool) -> Self {
        Self { tf32, ..self }
    }
}
