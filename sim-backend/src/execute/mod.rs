//! Commands that the host's own code computes: matrix products, collectives and the stand-ins of custom calls.

mod collective;
mod matmul;
mod operands;

pub(crate) use collective::{Contributions, write_share};
pub(crate) use matmul::{multiply, operand_bytes as matmul_operand_bytes};
pub(crate) use operands::{Operands, stand_in};

use crate::{Finding, FindingKind};

/// Running work has no call to refuse, so the host's want of memory stops its device.
pub(crate) fn out_of_memory(error: greenroom_model::Error) -> Box<Finding> {
    Finding::new(FindingKind::Limit, format!("the simulator cannot go on: {}", error.message()))
}
