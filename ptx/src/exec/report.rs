//! Builds faults.

use super::coordinates;
use super::warp::Turn;
use crate::check::race::{Problem, Race};
use crate::lanes::{Mask, first};
use crate::program::{Access, Op, Order, Pc, Program};
use crate::{Fault, FaultKind, Site};

/// Enough to reach the user's code, and too few for a recursion to fill the page.
const CALLERS_SHOWN: usize = 8;

/// How many instructions back to look for one of the user's.
const LINES_SEARCHED: usize = 256;

/// A fault of no particular thread.
pub fn bare(program: &Program, kind: FaultKind, message: String) -> Box<Fault> {
    let (site, place, other, origin, unfinished, output) = Default::default();
    Box::new(Fault {
        kind,
        kernel: program.name().to_owned(),
        message,
        site,
        place,
        other,
        origin,
        unfinished,
        output,
    })
}

fn describe(op: &Op) -> &'static str {
    match (op, op.access().is_some_and(|access| access.order == Order::Volatile)) {
        (Op::Load(_), false) => "read",
        (Op::Load(_), true) => "volatile read",
        (Op::Atomic(..), _) => "atomic update",
        (_, false) => "write",
        (_, true) => "volatile write",
    }
}

impl Turn<'_, '_, '_> {
    /// A thread of this block at an instruction.
    pub fn site(&self, thread: usize, pc: Pc) -> Site {
        let (ast, inst) = (&self.program.ast, &self.program.code[pc as usize]);
        let source: Vec<_> = self.program.source_lines(pc).collect();
        let user_line = |pc| self.program.source_lines(pc).find(|line| !line.is_in_toolkit());
        let is_in_header = !source.is_empty() && user_line(pc).is_none();
        let earlier = (self.program.entry..pc).rev().take(if is_in_header { LINES_SEARCHED } else { 0 });
        Site {
            after: earlier.filter_map(user_line).next(),
            block: self.block.index,
            thread: coordinates(thread as u64, self.grid.launch.block),
            instruction: ast.str(inst.name).to_owned(),
            ptx_line: ast.line_of(inst.name),
            source,
        }
    }

    #[cold]
    pub fn fault(&self, kind: FaultKind, lane: usize, message: impl Into<String>) -> Box<Fault> {
        let mut fault = bare(self.program, kind, message.into());
        let mut site = self.site(self.warp.thread(lane), self.pc);
        let callers = self.warp.calls.callers(lane).take(CALLERS_SHOWN);
        site.source.extend(callers.flat_map(|call| self.program.source_lines(call)));
        fault.site = Some(site);
        fault
    }

    pub fn fault_at(
        &self,
        kind: FaultKind,
        lane: usize,
        address: u64,
        message: impl Into<String>,
    ) -> Box<Fault> {
        let mut fault = self.fault(kind, lane, message);
        fault.place = Some(self.place(address));
        fault
    }

    #[cold]
    pub fn bad_access(&self, access: &Access, address: u64, lane: usize, writes: bool) -> Box<Fault> {
        let (width, place) = (access.width, self.place(address));
        let action = format!("a {width}-byte {}", describe(&self.program.code[self.pc as usize].op));
        let (kind, problem) = if self.extent(address, width, false).is_none() {
            let problem = match place.region {
                crate::Region::Unmapped => "is outside all memory that the kernel was given",
                _ if place.offset < 0 => "starts before the beginning",
                _ => "goes past the end",
            };
            (FaultKind::OutOfBounds, problem.to_owned())
        } else if !address.is_multiple_of(width.into()) {
            (FaultKind::Misaligned, format!("needs an address that is a multiple of {width}"))
        } else if self.extent(address, width, writes).is_none() {
            (FaultKind::ReadOnly, "is not allowed there".to_owned())
        } else {
            (
                FaultKind::OutOfBounds,
                format!("of {} memory has an address in another space", access.space.name()),
            )
        };
        self.fault_at(kind, lane, address, format!("{action} {problem}"))
    }

    #[cold]
    pub fn race(&mut self, problem: Problem, lanes: Mask) -> Box<Fault> {
        let Problem::Race(Race { lane, address, other: (serial, thread, pc) }) = problem else {
            let message = match problem {
                Problem::OutOfMemory => "the host has no memory for the race checker to follow more accesses",
                _ => "the race checker cannot count this many blocks and synchronisations",
            };
            return self.fault(FaultKind::Limit, first(lanes), message);
        };
        let block = coordinates(self.grid.order.index(serial), self.grid.launch.grid);
        let whose = if block != self.block.index {
            "another block"
        } else if thread / crate::lanes::LANES != self.warp.index {
            "another warp"
        } else {
            "another lane of the same warp"
        };
        let [ours, theirs] = [self.pc, pc].map(|pc| describe(&self.program.code[pc as usize].op));
        let message = format!("nothing orders this {ours} after the {theirs} by {whose}");
        let mut fault = self.fault_at(FaultKind::Race, lane, address, message);
        fault.other = Some(Site { block, ..self.site(thread, pc) });
        fault
    }
}
