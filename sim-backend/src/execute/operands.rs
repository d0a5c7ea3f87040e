//! Checked access to a command's operands, for work that the host's own code does.

use std::ops::Range;

use greenroom_model::backend::{Operand, Region, StandInMemory};
use greenroom_model::{CustomCall, Error, Result, Shape};
use greenroom_ptx::Memory;

use crate::finding::Checked;
use crate::machine::{AddressSpace, Borrowed};
use crate::{Checks, Finding, FindingKind};

pub(crate) struct Operands<'a> {
    memory: &'a mut Borrowed,
    operands: &'a [Operand],
    checks: Checks,
    /// The address of the first operand that was misused.
    misused: Option<u64>,
}

impl Operands<'_> {
    /// Runs `body` on the operands, and names the buffer in what it finds.
    pub fn lend(
        space: &mut AddressSpace,
        operands: &[Operand],
        checks: Checks,
        body: impl FnOnce(&mut Operands<'_>) -> Checked,
    ) -> Checked {
        let (outcome, misused) = space.take(operands, |memory| {
            let mut operands = Operands { memory, operands, checks, misused: None };
            (body(&mut operands), operands.misused)
        })?;
        outcome.map_err(|finding| finding.about(misused.and_then(|address| space.running_buffer(address))))
    }

    pub fn read(&mut self, index: usize, offset: usize, into: &mut [u8]) -> Checked {
        let checked = self.checks.uninitialised;
        let Some((memory, range)) = self.locate(index, offset, into.len())? else { return Ok(()) };
        memory.read(range.start, into);
        match checked.then(|| memory.first_uninitialised(range.clone())).flatten() {
            None => Ok(()),
            Some(first) => {
                let what =
                    format!("is read at byte {}, which nothing has written", first - range.start + offset);
                Err(self.misuse(index, FindingKind::Uninitialised, &what))
            }
        }
    }

    pub fn write(&mut self, index: usize, offset: usize, from: &[u8]) -> Checked {
        if self.operands.get(index).is_some_and(|operand| !operand.access.writes()) {
            return Err(self.misuse(index, FindingKind::ReadOnly, "is written, but was declared as read"));
        }
        if let Some((memory, range)) = self.locate(index, offset, from.len())? {
            memory.write(range.start, from);
        }
        Ok(())
    }

    fn locate(
        &mut self,
        index: usize,
        offset: usize,
        len: usize,
    ) -> Checked<Option<(&mut Memory, Range<usize>)>> {
        let Some(Operand { region, .. }) = self.operands.get(index) else {
            return Err(Finding::new(FindingKind::OutOfBounds, format!("there is no argument {index}")));
        };
        let end = offset.saturating_add(len);
        if end > region.len {
            let what = format!("has {} bytes, and bytes {offset}..{end} are accessed", region.len);
            return Err(self.misuse(index, FindingKind::OutOfBounds, &what));
        }
        Ok((len > 0).then(|| self.memory.at(Region { address: region.address + offset as u64, len })))
    }

    fn misuse(&mut self, index: usize, kind: FindingKind, what: &str) -> Box<Finding> {
        let Operand { region, argument, .. } = self.operands[index];
        self.misused.get_or_insert(region.address);
        Finding::new(kind, format!("argument {argument} {what}"))
    }
}

/// Runs a custom call's stand-in. A misuse counts even if the stand-in ignores its error.
pub(crate) fn stand_in(
    call: &CustomCall,
    shapes: &[Shape],
    attributes: &[u8],
    operands: &mut Operands<'_>,
) -> Checked {
    let mut memory = StandIn { operands, first_finding: None };
    let outcome = call.run_stand_in(&mut memory, shapes, attributes);
    match memory.first_finding {
        Some(finding) => Err(finding),
        None => outcome.map_err(|error| Finding::new(FindingKind::CustomCallFailed, format!("{error:#}"))),
    }
}

struct StandIn<'a, 'b> {
    operands: &'a mut Operands<'b>,
    first_finding: Option<Box<Finding>>,
}

impl StandIn<'_, '_> {
    fn remember(&mut self, finding: Box<Finding>) -> Error {
        self.first_finding.get_or_insert_with(|| finding.clone());
        (*finding).into()
    }
}

impl StandInMemory for StandIn<'_, '_> {
    fn read(&mut self, operand: usize, offset: usize, into: &mut [u8]) -> Result<()> {
        self.operands.read(operand, offset, into).map_err(|finding| self.remember(finding))
    }

    fn write(&mut self, operand: usize, offset: usize, from: &[u8]) -> Result<()> {
        self.operands.write(operand, offset, from).map_err(|finding| self.remember(finding))
    }
}
