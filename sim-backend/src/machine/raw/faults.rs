//! What becomes of a finding under a driver.

use crate::finding::Checked;
use crate::machine::Machine;
use crate::{Finding, FindingKind, Level};

impl Machine {
    pub(in crate::machine) fn is_raw(&self) -> bool {
        self.outbox.is_some()
    }

    pub(super) fn report(&mut self, device: usize, outcome: Checked) {
        _ = outcome.or_else(|finding| self.judge(Some(device), finding));
    }

    /// Handles what has ended an operation early. Says whether the device has stopped.
    pub(in crate::machine) fn fail(&mut self, device: usize, mut finding: Box<Finding>) -> bool {
        if !self.is_raw() {
            self.stop(device, finding);
            return true;
        }
        // Tests cause these on purpose, and the program gets the driver's error.
        if matches!(finding.kind, FindingKind::Trap | FindingKind::Assertion) {
            finding.level = Level::Warn;
        }
        let sticks = sticks(&finding);
        self.report(device, Err(finding.clone()));
        if sticks {
            self.stop(device, finding);
        }
        sticks
    }
}

/// Whether a GPU would notice, and then refuse all further work.
fn sticks(finding: &Finding) -> bool {
    use FindingKind::{Assertion, InvalidOperation, Misaligned, OutOfBounds, ReadOnly, Trap, UseAfterFree};
    matches!(
        finding.kind,
        Trap | Assertion | OutOfBounds | UseAfterFree | Misaligned | ReadOnly | InvalidOperation
    ) && finding.sites.iter().any(|site| site.ptx.is_some())
}
