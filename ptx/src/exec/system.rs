//! The functions that a driver supplies to kernels.

use super::Result;
use super::warp::Turn;
use crate::FaultKind;
use crate::ir::SystemCall;
use crate::lanes::{Mask, Operands, each, join};

/// What a call costs the budget, in instructions.
const COST: u64 = 64;

impl Turn<'_> {
    pub fn system_call(
        &mut self,
        call: SystemCall,
        Operands { dst, src }: &Operands,
        lanes: Mask,
    ) -> Result<()> {
        for lane in each(lanes) {
            self.grid.charge(COST);
            let argument = join(self.warp.registers[src[0]][lane], self.warp.registers[src[1]][lane]);
            match call {
                SystemCall::Malloc => {
                    let address = self.space.allocate(argument).unwrap_or(0);
                    for (&reg, shift) in dst.iter().zip([0, 32]) {
                        self.warp.registers[reg][lane] = (address >> shift) as u32;
                    }
                }
                SystemCall::Free if argument == 0 => {}
                SystemCall::Free => {
                    self.grid.mappings.report(self.space);
                    if self.space.free(argument) {
                        self.grid.mappings.forget(argument);
                    } else {
                        self.tolerate(FaultKind::InvalidFree, self.pc, |turn| {
                            let message = "`free` is given what is no live block of the device's heap";
                            turn.fault_at(FaultKind::InvalidFree, lane, argument, message)
                        })?;
                    }
                }
                SystemCall::SetConditional => {
                    if !self.space.set_condition(argument, self.warp.registers[src[2]][lane]) {
                        let message = "`cudaGraphSetConditional` is given no handle of a graph";
                        return Err(self.fault(FaultKind::InvalidTarget, lane, message));
                    }
                }
            }
        }
        Ok(())
    }
}
