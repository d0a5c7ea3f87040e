//! How to compile, and the compiler's flags for it.

use std::path::{Path, PathBuf};

use crate::{Compiler, Error};

/// How to compile. Start from the default and set what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The oldest compute capability that the PTX must run on; `(8, 0)` by default. For one that
    /// NVRTC does not know, the next older one that it knows is taken.
    pub compute_capability: (u32, u32),
    /// Allows the instructions of exactly that capability, as `compute_90a` does.
    pub architecture_specific: bool,
    /// Records source lines, which the simulator's findings show. It is on by default.
    pub line_info: bool,
    /// What messages and line information call text that is in no file; `source.cu` by default.
    pub source_name: String,
    /// Macros, as names and values.
    pub defines: Vec<(String, String)>,
    /// Folders of headers, searched before those that were installed with NVRTC.
    pub include_folders: Vec<PathBuf>,
    /// Further flags, such as `--use_fast_math`. One that names headers turns the cache off.
    pub flags: Vec<String>,
    /// Where results are kept, or `None` for nowhere. By default it is `nvrtc` in
    /// `GREENROOM_CACHE_DIR`, `$XDG_CACHE_HOME/greenroom` or `~/.cache/greenroom`.
    pub cache_folder: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            compute_capability: (8, 0),
            architecture_specific: false,
            line_info: true,
            source_name: "source.cu".into(),
            defines: Vec::new(),
            include_folders: Vec::new(),
            flags: Vec::new(),
            cache_folder: greenroom_toolkit::cache_folder("nvrtc"),
        }
    }
}

impl Options {
    pub(crate) fn to_flags(&self, compiler: &dyn Compiler) -> Result<Vec<String>, Error> {
        let (major, minor) = self.compute_capability;
        let wanted = major.saturating_mul(10).saturating_add(minor);
        let older = compiler.architectures().iter().copied().filter(|&known| known <= wanted).max();
        let mut flags = vec![match older {
            _ if self.architecture_specific => format!("--gpu-architecture=compute_{wanted}a"),
            Some(known) => format!("--gpu-architecture=compute_{known}"),
            None => {
                return Err(Error::Invalid(format!(
                    "this NVRTC is too new for compute capability {major}.{minor}"
                )));
            }
        }];
        if self.line_info {
            flags.push("--generate-line-info".into());
        }
        flags.extend(self.defines.iter().map(|(name, value)| format!("--define-macro={name}={value}")));
        for folder in &self.include_folders {
            flags.push(include_flag(folder)?);
        }
        flags.extend_from_slice(&self.flags);
        Ok(flags)
    }
}

pub(crate) fn include_flag(folder: &Path) -> Result<String, Error> {
    let text = folder.to_str().ok_or_else(|| Error::Invalid(format!("the path {folder:?} is not UTF-8")))?;
    Ok(format!("--include-path={text}"))
}
