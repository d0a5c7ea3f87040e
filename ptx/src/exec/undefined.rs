//! Where undefined bits enter registers, and where they become a fault.

use super::Result;
use super::access::Group;
use super::regions::{Storage, memory};
use super::warp::Turn;
use crate::check::registers::{Origin, Undefined};
use crate::lanes::{Mask, Operands, Reg, each, first};
use crate::program::{Access, Inst, Op};
use crate::{Fault, FaultKind};
use std::sync::Arc;

/// What describing a copy costs the budget, in instructions.
const NOTE_COST: u64 = 256;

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

    fn require_defined(&mut self, regs: &[Reg], lanes: Mask, role: &str) -> Result<()> {
        let lane = first(self.warp.registers.undefined_in(regs) & lanes);
        match (lane < crate::lanes::LANES).then(|| self.warp.registers.worst(regs, lane)).flatten() {
            Some(undefined) => Err(self.misuse(undefined, lane, role)),
            None => Ok(()),
        }
    }

    fn misuse(&mut self, undefined: Undefined, lane: usize, role: &str) -> Box<Fault> {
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
            let mut fault = self.fault_at(FaultKind::Uninitialised, lane, source, format!("{value} {role}"));
            fault.origin = self.first_copy(source);
            fault
        };
        fault.other = Some(self.site(self.warp.thread(origin.into()), pc));
        fault
    }

    /// The first of the copies that brought an uninitialised byte to `address`, if any did.
    fn first_copy(&mut self, address: u64) -> Option<Arc<Fault>> {
        let extent = self.extent(address, 1, false)?;
        let at = extent.offset + (address - extent.address) as usize;
        let (_, copy) = self.memory(extent.storage).copies.within(at..at + 1).next()?;
        Some(Arc::clone(copy.origin.as_ref().unwrap_or(copy)))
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
            let spilled = match group.storage {
                Storage::Local(copy) => self.warp.spilled.get(&(copy, bytes.start + first(missing))).copied(),
                _ => None,
            };
            let cause = spilled.unwrap_or(Undefined { bits: 0, is_computed: false, origin });
            for (word, &reg) in operands.dst.iter().enumerate() {
                let bits = each(missing >> (4 * word) & 0xf).fold(0, |bits, byte| bits | 0xff << (8 * byte));
                self.warp.registers.set_undefined(reg, lane, Undefined { bits, ..cause });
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
                let address = self.address(access, src, lane);
                let mut fault = self.fault_at(FaultKind::Uninitialised, lane, address, message);
                fault.origin = self.first_copy(address);
                Err(fault)
            }
            None => Ok(()),
        }
    }

    /// After a store of `words`: a copy of uninitialised bytes stays so, and a result is a fault.
    #[cold]
    pub fn store_undefined(&mut self, words: &[Reg], group: &Group<'_>) -> Result<()> {
        let (footprint, mut holes, mut partial) = (&group.footprint, 0, 0u32);
        for lane in each(self.warp.registers.undefined_in(words) & footprint.lanes) {
            match self.store_undefined_lane(words, group, lane)? {
                0 => {}
                missing if missing == footprint.width => holes |= 1 << lane,
                _ => partial += 1,
            }
        }
        match group.storage {
            Storage::Local(_) => return Ok(()),
            // Several words that are each defined in part are structs, which the warp copies together.
            Storage::Device(_) if footprint.width == 4 && partial > 1 => return Ok(()),
            Storage::Device(memory) => {
                self.warp.records.store_fields(group, footprint.lanes & !holes, self.grid.memories);
                holes = self.warp.records.store_holes(memory, footprint, holes);
            }
            _ => {}
        }
        each(holes).for_each(|lane| self.note_copy(words, group, lane));
        Ok(())
    }

    /// Gives the number of the lane's bytes that are undefined.
    fn store_undefined_lane(&mut self, words: &[Reg], group: &Group<'_>, lane: usize) -> Result<u32> {
        let mut missing = 0;
        for (at, byte) in group.footprint.bytes_of(lane).enumerate() {
            let undefined = self.warp.registers.undefined(words[at / 4], lane);
            let Some(undefined) = undefined.filter(|it| it.bits >> (at % 4 * 8) & 0xff != 0) else {
                continue;
            };
            if let Storage::Local(copy) = group.storage {
                self.warp.spilled.insert((copy, byte), undefined);
            } else if undefined.is_computed {
                return Err(self.misuse(undefined, lane, "is stored"));
            }
            self.memory(group.storage).discard(byte..byte + 1);
            missing += 1;
        }
        Ok(missing)
    }

    /// Has the memory remember where the uninitialised value that a lane stored came from.
    fn note_copy(&mut self, words: &[Reg], group: &Group<'_>, lane: usize) {
        let (bytes, ast) = (group.footprint.bytes_of(lane), &self.program.ast);
        let (cause, line) =
            (self.warp.registers.worst(words, lane), ast.line_of(self.program.code[self.pc as usize].name));
        let is_this_store = |copy: &Fault| copy.site.as_ref().is_some_and(|site| site.ptx_line == line);
        let copies = &mut self.memory(group.storage).copies;
        if !copies.extend(&bytes, is_this_store) && copies.has_room() {
            self.grid.charge(NOTE_COST);
            let role = format!("is copied to {}", self.place(group.footprint.address_of(lane)));
            let copy = self.misuse(cause.unwrap_or_default(), lane, &role);
            self.memory(group.storage).copies.insert(bytes, copy.into());
        }
    }
}
