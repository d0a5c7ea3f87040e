//! Puts our library, and the stubs that have NVIDIA's names, into a folder.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol};
use tempfile::TempDir;

use crate::names::{LIBRARIES, Library};
use crate::stub::Stub;

const OURS: &str = "libgreenroom-check.so";
/// The stub for the functions of other libraries that we intercept.
const HOOKS: &str = "libgreenroom-hooks.so";

/// A folder of libraries.
pub enum Installed {
    /// Build systems remember where they found a library, so the folder is kept where it can be.
    Cached(PathBuf),
    Temporary(TempDir),
}

impl Installed {
    pub fn new(library: &[u8]) -> io::Result<Self> {
        if library.is_empty() {
            return Err(io::Error::other("this build of greenroom lacks the libraries; build it with Cargo"));
        }
        if let Some(folder) = cache().and_then(|cache| install(&cache, library).ok()) {
            return Ok(Self::Cached(folder));
        }
        let folder = tempfile::tempdir()?;
        write(folder.path(), library)?;
        Ok(Self::Temporary(folder))
    }

    pub fn folder(&self) -> &Path {
        match self {
            Self::Cached(folder) => folder,
            Self::Temporary(folder) => folder.path(),
        }
    }

    /// What every process loads first. A library that is loaded already wins over one in a program's `RPATH`.
    pub fn preloads(&self) -> impl Iterator<Item = OsString> {
        let names = [HOOKS, OURS].into_iter().chain(LIBRARIES.iter().map(|it| it.soname));
        names.map(|name| self.folder().join(name).into())
    }
}

fn cache() -> Option<PathBuf> {
    let folder = greenroom_toolkit::cache_folder("check")?;
    // `LD_PRELOAD` has no way to quote these.
    std::path::absolute(folder).ok().filter(|it| it.to_str().is_some_and(|it| !it.contains([' ', ':', '$'])))
}

fn install(cache: &Path, library: &[u8]) -> io::Result<PathBuf> {
    let version = env!("CARGO_PKG_VERSION");
    let folder = cache.join(format!("{version}-{:08x}-{:x}", crc32fast::hash(library), library.len()));
    if !folder.join(OURS).exists() {
        fs::create_dir_all(cache)?;
        let draft = tempfile::tempdir_in(cache)?;
        write(draft.path(), library)?;
        // Another command may have come first, with the same files.
        fs::rename(draft.path(), &folder)
            .or_else(|error| fs::metadata(folder.join(OURS)).map(drop).or(Err(error)))?;
    }
    Ok(folder)
}

fn write(folder: &Path, library: &[u8]) -> io::Result<()> {
    let file = ElfFile64::<Endianness>::parse(library).map_err(io::Error::other)?;
    let defined = file.dynamic_symbols().filter(|it| !it.is_undefined());
    let ours = BTreeSet::from_iter(defined.filter_map(|it| it.name().ok()));
    let save = |name: &str, bytes: &[u8]| {
        fs::write(folder.join(name), bytes)?;
        fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o755))
    };
    let save_stub = |stub: Stub<'_>| save(stub.soname, &stub.to_elf().map_err(io::Error::other)?);

    for it in &LIBRARIES {
        let Library { soname, is_versioned, refusal, .. } = *it;
        save_stub(Stub { soname, is_versioned, needs: OURS, functions: functions(it, &ours), refusal })?;
        it.link_name.iter().try_for_each(|name| symlink(soname, folder.join(name)))?;
    }
    let hooks =
        ours.iter().filter_map(|&it| Some((it.strip_prefix("greenroom_hook_")?.into(), Some(it.into()))));
    save_stub(Stub {
        soname: HOOKS,
        is_versioned: false,
        needs: OURS,
        functions: hooks.collect(),
        refusal: 0,
    })?;
    save(OURS, library)
}

/// Each symbol of a library, with our function for it.
fn functions(library: &Library, ours: &BTreeSet<&str>) -> Vec<(String, Option<String>)> {
    let find = |symbol: &str, suffix: &str| {
        let mut candidates =
            [library.variant, ""].into_iter().map(|it| format!("greenroom_{symbol}{it}{suffix}"));
        candidates.find(|name| ours.contains(name.as_str()))
    };
    let mut functions = Vec::new();
    for function in library.functions() {
        for (symbol, _) in function.forms() {
            let per_thread = function.per_thread_suffix();
            functions.extend(per_thread.map(|suffix| (format!("{symbol}_{suffix}"), find(&symbol, "_ptsz"))));
            functions.push((symbol.clone(), find(&symbol, "")));
        }
    }
    functions
}
