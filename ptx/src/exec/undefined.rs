//! Where undefined bits enter registers, and where they become a fault.

use super::Result;
use super::access::Group;
use super::regions::{Storage, memory};
use super::warp::Turn;
use crate::check::registers::{Origin, Undefined};
use crate::lanes::{Mask, Operands, Reg, each, first};
use crate::program::{Access, Inst, Op};
use crate::{Fault, FaultKind};

impl Turn<'_, '_, '_> {
    /// Runs before each instruction while any register of the warp has undefined bits.
    #[cold]
    pub fn follow_undefined(&mut self, inst: &Inst, group: Mask, lanes: Mask) -> Result<()> {
        if let Some(guard) = inst.guard {
            self.require_defined(&[guard.predicate], group, "decides a branch")?;
        }
        let Operands { dst, src } = &inst.operands;
        let (steering, role) = match &inst.op {
            Op::Compute(f, flow) => {
                self.warp.registers.propagate(f, *flow, &inst.operands, lanes);
                return Ok(());
            }
            Op::Collective(_) => return self.require_defined(&src[..1], lanes, "is used as a mask"),
            Op::Call => return self.require_defined(&src[..2], lanes, "is called"),
            Op::Return => return Ok(()),
            Op::Load(_) | Op::Store(_) | Op::AsyncStore(_) => (&src[..2], "is used as an address"),
            _ => (&src[..], "is used as an operand"),
        };
        self.require_defined(steering, lanes, role)?;
        dst.iter().for_each(|&reg| self.warp.registers.define(reg, lanes));
        Ok(())
    }

    fn require_defined(&self, regs: &[Reg], lanes: Mask, role: &str) -> Result<()> {
        let lane = first(self.warp.registers.undefined_in(regs) & lanes);
        match (lane < crate::lanes::LANES).then(|| self.warp.registers.worst(regs, lane)).flatten() {
            Some(undefined) => Err(self.misuse(undefined, lane, role)),
            None => Ok(()),
        }
    }

    fn misuse(&self, undefined: Undefined, lane: usize, role: &str) -> Box<Fault> {
        let Origin { pc, lane: origin, source } = undefined.origin;
        let mut fault = if let Op::Collective(_) = self.program.code[pc as usize].op {
            let message = format!("a value shuffled from lane {source}, which took no part, {role}");
            self.fault(FaultKind::WarpMask, lane, message)
        } else {
            let value = if undefined.is_computed {
                "a value computed from uninitialised bytes"
            } else {
                "an uninitialised value"
            };
            self.fault_at(FaultKind::Uninitialised, lane, source, format!("{value} {role}"))
        };
        fault.other = Some(self.site(self.warp.thread(origin.into()), pc));
        fault
    }

    /// Marks the bits of a load's destinations that will come from uninitialised bytes.
    pub fn note_uninitialised(&mut self, access: &Access, operands: &Operands, group: &Group<'_>) {
        for lane in each(group.footprint.lanes) {
            let (bytes, address) =
                (group.footprint.bytes_of(lane), self.address(access, &operands.src, lane));
            let memory = memory(group.storage, self.grid, &mut self.block.shared, &mut self.warp.locals);
            let gaps = memory.uninitialised(bytes.clone()).flatten();
            let missing = gaps.fold(0u32, |missing, at| missing | 1 << (at - bytes.start));
            let origin = Origin {
                pc: self.pc,
                lane: lane as u8,
                source: address + u64::from(missing.trailing_zeros()),
            };
            for (word, &reg) in operands.dst.iter().enumerate() {
                let bits = each(missing >> (4 * word) & 0xf).fold(0, |bits, byte| bits | 0xff << (8 * byte));
                self.warp.registers.set_undefined(reg, lane, Undefined { bits, is_computed: false, origin });
            }
        }
    }

    /// For an atomic that computes from what is in memory.
    pub fn require_initialised(&mut self, access: &Access, src: &[Reg], group: &Group<'_>) -> Result<()> {
        let memory = self.memory(group.storage);
        match each(group.footprint.lanes)
            .find(|&lane| memory.first_uninitialised(group.footprint.bytes_of(lane)).is_some())
        {
            Some(lane) => {
                let message = "an atomic operation updates a value that was never set";
                Err(self.fault_at(FaultKind::Uninitialised, lane, self.address(access, src, lane), message))
            }
            None => Ok(()),
        }
    }

    /// After a store of `words`: a copy of uninitialised bytes stays so, and a result is a fault.
    #[cold]
    pub fn store_undefined(&mut self, words: &[Reg], group: &Group<'_>) -> Result<()> {
        for lane in each(self.warp.registers.undefined_in(words) & group.footprint.lanes) {
            let (bytes, mut missing, mut cause) = (group.footprint.bytes_of(lane), 0, Undefined::default());
            for (at, byte) in bytes.clone().enumerate() {
                let undefined = self.warp.registers.undefined(words[at / 4], lane);
                if let Some(undefined) = undefined.filter(|it| it.bits >> (at % 4 * 8) & 0xff != 0) {
                    if undefined.is_computed && !matches!(group.storage, Storage::Local(..)) {
                        return Err(self.misuse(undefined, lane, "is stored"));
                    }
                    self.memory(group.storage).discard(byte..byte + 1);
                    (missing, cause) = (missing + 1, undefined);
                }
            }
            let is_output = matches!(group.storage, Storage::Device(_));
            if is_output && missing == bytes.len() && self.grid.stats.uninitialised_copy.is_none() {
                let role = format!("is copied to {}", self.place(group.footprint.address_of(lane)));
                self.grid.stats.uninitialised_copy = Some(self.misuse(cause, lane, &role));
            }
        }
        Ok(())
    }
}
