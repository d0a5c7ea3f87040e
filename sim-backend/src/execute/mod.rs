//! Commands that compute: kernels, matrix products and the stand-ins of custom calls.

mod collective;
mod kernel;
mod matmul;
mod operands;

pub(crate) use collective::Contributions;
pub(crate) use kernel::{Kernels, check_result};
pub(crate) use matmul::{multiply, operand_bytes as matmul_operand_bytes};
pub(crate) use operands::{Operands, stand_in};
