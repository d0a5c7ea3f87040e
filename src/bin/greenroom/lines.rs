//! `--coverage` and `--counts`.

use std::path::PathBuf;

use greenroom::sim::LineCounts;
use greenroom::{Result, io};

use crate::say;

#[derive(clap::Args)]
pub struct Lines {
    /// Write the lines and branches of device code that any run reached, as LCOV
    #[arg(long, global = true, value_name = "FILE")]
    pub coverage: Option<PathBuf>,
    /// Print, for each line of device code, its sectors per global request, bank conflicts and divergent branches
    #[arg(long, global = true)]
    counts: bool,
}

impl Lines {
    pub fn are_wanted(&self) -> bool {
        self.counts || self.coverage.is_some()
    }

    pub fn report(&self, counts: &LineCounts) -> Result<()> {
        if self.are_wanted() && counts.is_empty() {
            say("warning: no kernel had line information to count by; compile with -lineinfo");
        } else if self.counts {
            say(counts.table().trim_end());
        }
        self.coverage.iter().try_for_each(|path| io::write_whole(path, counts.lcov().as_bytes()))
    }
}
