//! Reading the source lines that a finding shows.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::{Finding, SourceLine};

/// How far into a file a line is looked for.
const MOST_BYTES: u64 = 16 << 20;

/// The folders that a finding's relative paths may start from.
pub(super) struct Sources {
    /// Cargo compiles in the workspace's root, and runs a test in its package's folder.
    workspace: Option<PathBuf>,
    /// Those of the finding's Rust files, since a kernel usually lies beside the code that launches it.
    neighbours: Vec<PathBuf>,
}

impl Sources {
    pub fn of(finding: &Finding) -> Self {
        let root_above = |path: PathBuf| {
            path.ancestors().find(|folder| folder.join("Cargo.lock").is_file()).map(Path::to_owned)
        };
        let starts = [std::env::current_exe(), std::env::current_dir()];
        let workspace = starts.into_iter().flatten().find_map(root_above);
        let mut sources = Self { workspace, neighbours: Vec::new() };
        let rust = finding
            .sites
            .iter()
            .filter_map(|site| site.source.as_ref())
            .filter(|it| it.file.ends_with(".rs"));
        let folders = rust.filter_map(|line| Some(sources.find(&line.file)?.parent()?.to_owned()));
        sources.neighbours = folders.collect();
        sources
    }

    /// The text of a line, if its file is still there and has one.
    pub fn line(&self, line: &SourceLine) -> Option<String> {
        let file = File::open(self.find(&line.file)?).ok()?;
        // The system's own files claim to be empty, and reading one may block.
        let size = file.metadata().ok()?.len().min(MOST_BYTES);
        let mut bytes = Vec::new();
        file.take(size).read_to_end(&mut bytes).ok()?;
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        text.split_inclusive('\n').nth(line.line.checked_sub(1)? as usize).map(String::from)
    }

    /// Gives only a regular file, since to open a pipe or a device may block.
    fn find(&self, file: &str) -> Option<PathBuf> {
        let (here, workspace) = (Some(Path::new("")), self.workspace.as_deref());
        let roots = if file.ends_with(".rs") { [workspace, here] } else { [here, workspace] };
        let folders = roots.into_iter().flatten().chain(self.neighbours.iter().map(PathBuf::as_path));
        folders.map(|folder| folder.join(file)).find(|path| fs::metadata(path).is_ok_and(|it| it.is_file()))
    }
}
