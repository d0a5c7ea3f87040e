//! Builds faults.

use super::warp::Turn;
use super::{Result, coordinates};
use crate::ir::{Access, Mbarrier, Op, Order, Pc, Program};
use crate::lanes::{Mask, first};
use crate::{Fault, FaultKind, Level, Region, Site};

/// Enough to reach the user's code, and too few for a recursion to fill the page.
const CALLERS_SHOWN: usize = 8;

/// How many instructions back to look for one of the user's.
const LINES_SEARCHED: usize = 256;

/// Warnings that one launch keeps.
const MOST_WARNINGS: usize = 256;

/// The most bytes of PTX that are shown on each side of an instruction's start.
const LONGEST_STATEMENT: usize = 200;

/// The fault for running out of the host's memory.
pub fn no_room(program: &Program, purpose: &str) -> Box<Fault> {
    let mut fault = bare(program, FaultKind::Limit, format!("the host has no memory for {purpose}"));
    fault.help = Some("launch fewer threads or use less data, or give the process more memory");
    fault
}

/// What the line of PTX has of the statement that is around `at`.
fn statement(text: &str, at: usize) -> &str {
    let first = text.ceil_char_boundary(at.saturating_sub(LONGEST_STATEMENT));
    let last = text.floor_char_boundary(at + LONGEST_STATEMENT);
    let start = text[first..at].rfind(['\n', ';', '{', '}']).map_or(at, |end| first + end + 1);
    let end = text[at..last].find(['\n', ';']).map_or(last, |end| at + end + 1);
    text[start..end].trim()
}

/// A fault of no particular thread.
pub fn bare(program: &Program, kind: FaultKind, message: String) -> Box<Fault> {
    let (help, site, place, other, origin, unfinished, output) = Default::default();
    Box::new(Fault {
        kind,
        level: Level::Deny,
        help,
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

pub fn describe(op: &Op, writes: bool) -> &'static str {
    match (op, op.access().is_some_and(|access| access.order == Order::Volatile)) {
        (Op::Bulk(..), _) if writes => "bulk copy's write",
        (Op::Bulk(..), _) => "bulk copy's read",
        (Op::Wgmma(..), _) => "`wgmma` product's read",
        (Op::Mbarrier(_, Mbarrier::Init), _) => "initialisation of an `mbarrier`",
        (Op::Mbarrier(..), _) => "use of an `mbarrier`",
        (Op::Load(access), _) if access.is_async => "asynchronous copy's read",
        (Op::AsyncStore(_), _) => "asynchronous copy's write",
        (Op::Load(_) | Op::Use(_), false) => "read",
        (Op::Load(_), true) => "volatile read",
        (Op::Atomic(..), _) => "atomic update",
        (_, false) => "write",
        (_, true) => "volatile write",
    }
}

/// A thread at an instruction.
pub fn site(program: &Program, pc: Pc, block: [u32; 3], thread: [u32; 3]) -> Site {
    let (ast, inst) = (&program.ast, &program.code[pc as usize]);
    let source: Vec<_> = program.source_lines(pc).collect();
    let user_line = |pc| program.source_lines(pc).find(|line| !line.is_in_toolkit());
    let is_in_header = !source.is_empty() && user_line(pc).is_none();
    let earlier = (program.entry..pc).rev().take(if is_in_header { LINES_SEARCHED } else { 0 });
    Site {
        after: earlier.filter_map(user_line).next(),
        block,
        thread,
        instruction: ast.str(inst.name).to_owned(),
        ptx_line: ast.line_of(inst.name),
        ptx_text: statement(&ast.text, inst.name.start as usize).to_owned(),
        source,
    }
}

impl Turn<'_> {
    /// A thread of this block at an instruction.
    pub fn site(&self, thread: usize, pc: Pc) -> Site {
        site(self.program, pc, self.block.index, coordinates(thread as u64, self.grid.launch.block))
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

    /// Counts bytes that the instruction may allocate, and stops the launch if the host is short of them.
    #[inline(always)]
    pub fn take_room(&mut self, bytes: usize, lanes: Mask, purpose: &str) -> Result<()> {
        self.grid.room.take(bytes).ok_or_else(|| self.no_room(lanes, purpose))
    }

    #[cold]
    pub fn no_room(&self, lanes: Mask, purpose: &str) -> Box<Fault> {
        let mut fault = no_room(self.program, purpose);
        fault.site = self.fault(FaultKind::Limit, first(lanes), "").site;
        fault
    }

    pub fn fault_at(
        &mut self,
        kind: FaultKind,
        lane: usize,
        address: u64,
        message: impl Into<String>,
    ) -> Box<Fault> {
        let mut fault = self.fault(kind, lane, message);
        fault.place = Some(self.place(address));
        fault
    }

    /// Stops a cluster that cannot run in isolation. The launch starts again, a cluster at a time, so nobody sees this.
    #[cold]
    pub fn leave_isolation(&self) -> Box<Fault> {
        bare(self.program, FaultKind::Limit, String::new())
    }

    /// Raises a finding between this instruction and `other`, unless its level lets the launch go on.
    #[cold]
    pub fn tolerate(
        &mut self,
        kind: FaultKind,
        other: Pc,
        build: impl FnOnce(&mut Self) -> Box<Fault>,
    ) -> Result<()> {
        if self.grid.overlay.is_some() {
            return Err(self.leave_isolation());
        }
        let (pair, count) = ((kind, self.pc.min(other), self.pc.max(other)), self.grid.tolerated.len());
        if self.grid.tolerated.contains(&pair) {
            return Ok(());
        }
        let mut fault = build(self);
        fault.level = self.grid.launch.policy.as_ref().map_or(fault.level, |policy| policy(&fault));
        match fault.level {
            Level::Deny if !self.grid.launch.goes_on => return Err(fault),
            Level::Deny | Level::Warn if count < MOST_WARNINGS => self.grid.stats.warnings.push(*fault),
            _ => {}
        }
        self.grid.tolerated.insert(pair);
        Ok(())
    }

    #[cold]
    pub fn bad_access(&mut self, access: &Access, address: u64, lane: usize, writes: bool) -> Box<Fault> {
        let (width, place) = (access.width, self.place(address));
        let action = format!("a {width}-byte {}", describe(&self.program.code[self.pc as usize].op, writes));
        let variable = self.variable_around(address).filter(|it| it.allows(address, width, false));
        if variable.is_some_and(|it| self.provide(&it).is_none()) {
            return self.no_room(1 << lane, "the threads' local memory");
        }
        let (kind, problem) = if self.extent(address, width, false).is_none() {
            let is_within = place.offset >= 0 && place.offset as u64 + u64::from(width) <= place.len;
            let problem = match place.region {
                Region::Unmapped => "is outside all memory that the kernel was given",
                _ if is_within => "is to memory that the kernel was not given",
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
}
