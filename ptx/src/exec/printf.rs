//! `printf` and `assert`.

use super::Result;
use super::format::{self, Arguments};
use super::regions::Storage;
use super::warp::Turn;
use crate::lanes::{Mask, Operands, Reg, each, join};
use crate::{Fault, FaultKind, limits};

/// Strings are cut short here.
const LONGEST_STRING: usize = 1 << 16;

/// One thread's arguments, as they lie in memory.
struct Packed<'p, 't> {
    turn: &'p mut Turn<'t>,
    lane: usize,
    next: u64,
    count: u32,
}

impl Arguments for Packed<'_, '_> {
    type Error = Box<Fault>;

    fn take(&mut self, size: u64) -> Result<u64> {
        let at = self.next.wrapping_add(size - 1) & !(size - 1);
        (self.next, self.count) = (at.wrapping_add(size), self.count + 1);
        (0..size).try_fold(0, |value, i| Ok(value | u64::from(self.turn.byte(at + i, self.lane)?) << (8 * i)))
    }

    fn string(&mut self, address: u64, most: usize) -> Result<String> {
        self.turn.string(address, most, self.lane)
    }
}

impl Turn<'_> {
    fn pointer(&self, rows: &[Reg], lane: usize) -> u64 {
        join(self.warp.registers[rows[0]][lane], self.warp.registers[rows[1]][lane])
    }

    fn byte(&mut self, address: u64, lane: usize) -> Result<u8> {
        if self.grid.overlay.is_some() {
            return Err(self.leave_isolation());
        }
        let Some(extent) = self.extent(address, 1, false) else {
            return Err(self.fault_at(
                FaultKind::OutOfBounds,
                lane,
                address,
                "a string or an argument to print is out of bounds",
            ));
        };
        let copy = if let Storage::Local(..) = extent.storage { lane * extent.len as usize } else { 0 };
        let (at, checks) =
            (extent.offset + copy + (address - extent.address) as usize, self.grid.launch.checks);
        self.grid.charge(1);
        if let (Storage::Global(index), true) = (extent.storage, extent.is_host) {
            self.space.fetch(self.grid.mappings.key(index), at..at + 1);
        }
        if checks.uninitialised && self.memory(extent.storage).first_uninitialised(at..at + 1).is_some() {
            self.tolerate(FaultKind::Uninitialised, self.pc, |turn| {
                turn.fault_at(FaultKind::Uninitialised, lane, address, "an uninitialised value is printed")
            })?;
        }
        Ok(self.memory(extent.storage).bytes()[at])
    }

    fn string(&mut self, address: u64, most: usize, lane: usize) -> Result<String> {
        let mut bytes = Vec::new();
        while bytes.len() < most.min(LONGEST_STRING)
            && let byte @ 1.. = self.byte(address + bytes.len() as u64, lane)?
        {
            bytes.push(byte);
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Gives each lane the number of its arguments, or -1 for a null format, as CUDA does.
    pub fn printf(&mut self, Operands { dst, src }: &Operands, lanes: Mask) -> Result<()> {
        for lane in each(lanes) {
            let (template, next) = (self.pointer(src, lane), self.pointer(&src[2..], lane));
            let mut result = !0;
            if template != 0 {
                let template = self.string(template, usize::MAX, lane)?;
                let room = limits::OUTPUT_BYTES.saturating_sub(self.grid.printed_bytes);
                let mut arguments = Packed { turn: self, lane, next, count: 0 };
                let text = format::printf(&template, &mut arguments, room)?;
                result = arguments.count;
                self.grid.printed_bytes += text.len();
                let output = &self.grid.stats.output;
                let is_full = output.capacity() - output.len() < text.len();
                let grown = if is_full { 2 * (output.len() + text.len()) } else { 0 };
                self.take_room(grown, lanes, "what the kernel prints")?;
                self.grid.stats.output += &text;
            }
            dst.iter().for_each(|&reg| self.warp.registers[reg][lane] = result);
        }
        Ok(())
    }

    pub fn failed_assertion(&mut self, src: &[Reg], lane: usize) -> Box<Fault> {
        let line = self.warp.registers[src[4]][lane];
        let [condition, file, function] = [0, 2, 5].map(|at| {
            self.string(self.pointer(&src[at..], lane), usize::MAX, lane).unwrap_or_else(|_| "?".to_owned())
        });
        self.fault(FaultKind::Assertion, lane, format!("`{condition}` at {file}:{line}, in `{function}`"))
    }
}
