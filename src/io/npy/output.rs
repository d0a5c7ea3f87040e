//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::invalid;
use crate::Result;

/// A finished file that has yet to take its name. Dropping it removes it.
pub(super) struct Staged(Option<(NamedTempFile, PathBuf)>);

pub(super) fn stage(path: &Path, write: impl FnOnce(&File) -> Result<()>) -> Result<Staged> {
    let existing = fs::metadata(path).ok();
    // A device or a pipe, such as /dev/null, must not be replaced.
    if existing.as_ref().is_some_and(|found| !found.is_file()) {
        return write(&File::create(path).map_err(invalid)?).map(|()| Staged(None));
    }
    // Nor may a link, instead of what it points to.
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path)).map_err(invalid)?;
    // `File::create_new` gives the usual permissions, where a temporary file would be private.
    let file =
        tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), |path| File::create_new(path));
    let file = file.map_err(|error| invalid(error.kind()))?;
    write(file.as_file())?;
    if let Some(existing) = existing {
        file.as_file().set_permissions(existing.permissions()).map_err(invalid)?;
    }
    Ok(Staged(Some((file, path))))
}

impl Staged {
    pub fn commit(self) -> Result<()> {
        self.0.map_or(Ok(()), |(file, path)| file.persist(path).map(drop).map_err(invalid))
    }
}
