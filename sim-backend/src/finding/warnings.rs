//! Deciding whether a finding stops a run, and keeping those that do not.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Mutex;

use super::{Checked, Finding, FindingKind, Level};
use crate::SimOptions;
use crate::host::lock;

/// A run that goes on can find warnings without end, so later ones are dropped.
const MOST_WARNINGS: usize = 256;

/// The warnings that this process has printed. One set serves every seed, client and node.
static PRINTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// The first warning at each site.
#[derive(Default)]
pub(crate) struct Warnings {
    sites: BTreeSet<String>,
    kept: Vec<Finding>,
}

impl Warnings {
    /// Gives the finding back if it is an error. Otherwise the run goes on, and a warning is kept and printed.
    pub fn judge(&mut self, mut finding: Box<Finding>, options: &SimOptions) -> Checked {
        finding.level = options.levels.of(&finding);
        match finding.level {
            Level::Deny => return Err(finding),
            Level::Warn if self.kept.len() < MOST_WARNINGS && self.sites.insert(finding.identity()) => {
                if options.print_warnings {
                    finding.report();
                }
                self.kept.push(*finding);
            }
            Level::Warn | Level::Allow => {}
        }
        Ok(())
    }

    pub fn all(&self) -> &[Finding] {
        &self.kept
    }
}

impl Finding {
    /// Prints it to stderr. A process prints a warning only once for each site, and at most 256 in all.
    pub fn report(&self) {
        let mut is_last = false;
        if self.level != Level::Deny {
            let mut printed = lock(&PRINTED);
            if printed.len() == MOST_WARNINGS || !printed.insert(self.identity()) {
                return;
            }
            is_last = printed.len() == MOST_WARNINGS;
        }
        let last = if is_last { "greenroom: no more warnings will be printed\n" } else { "" };
        // Not `eprintln`, which a test harness hides when the test passes.
        _ = std::io::stderr().write_all(format!("{self}\n{last}").as_bytes());
    }

    /// What two findings share if they are one mistake, whichever threads, bytes and seeds they name.
    fn identity(&self) -> String {
        let mut places: Vec<_> = self.sites.iter().filter_map(|site| site.source.as_ref()).collect();
        places.sort_by_key(|place| (&place.file, place.line, place.column));
        // One line may download many results.
        let result = self.buffer.as_ref().filter(|_| self.kind == FindingKind::Unwritten);
        format!("{:?}", (self.kind, places, result.map(|buffer| &buffer.name)))
    }
}
