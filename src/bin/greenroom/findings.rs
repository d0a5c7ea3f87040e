//! Findings, as this command shows them.

use std::path::{Path, PathBuf};

use greenroom::sim::Finding;

/// Prints the findings of one job.
#[derive(Clone)]
pub struct Reporter {
    /// The folder of the job's code, from which PTX may name its source.
    folder: PathBuf,
}

impl Reporter {
    pub fn new(code: Option<&PathBuf>) -> Self {
        Self { folder: code.and_then(|file| file.parent()).map(Into::into).unwrap_or_default() }
    }

    /// Leaves out the lines of this command's own source, and the way to replay a library's run.
    pub fn report(&self, finding: &Finding) {
        let own_folder = Path::new(file!()).parent();
        let mut finding = finding.without_lines(|line| Path::new(&line.file).parent() == own_folder);
        for line in finding.sites.iter_mut().filter_map(|site| site.source.as_mut()) {
            let beside = self.folder.join(&line.file);
            if !Path::new(&line.file).exists() && beside.is_file() {
                line.file = beside.to_string_lossy().into();
            }
        }
        finding.seed = None;
        finding.report();
    }
}
