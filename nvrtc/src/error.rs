//! Why a compilation failed.

use std::path::PathBuf;
use std::{fmt, io};

/// Why a compilation failed.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// NVRTC is not installed, or cannot be loaded.
    Unavailable(String),
    /// The source file cannot be read.
    #[non_exhaustive]
    Read {
        /// The file.
        path: PathBuf,
        /// The reason.
        source: io::Error,
    },
    /// The source or an option cannot be given to the compiler.
    Invalid(String),
    /// The compiler refused the source or an option.
    #[non_exhaustive]
    Compilation {
        /// The source's name.
        name: String,
        /// The compiler's messages.
        log: String,
    },
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unavailable(reason) => write!(
                f,
                "compiling CUDA C needs NVRTC: {reason}; install the CUDA toolkit and set CUDA_HOME, or run \
                 `pip install \"cuda-toolkit[nvrtc,cudart,crt,cccl]\"`"
            ),
            Self::Read { path, source } => write!(f, "cannot read {}: {source}", path.display()),
            Self::Invalid(reason) => f.write_str(reason),
            Self::Compilation { name, log } => write!(f, "cannot compile {name}:\n{log}"),
        }
    }
}

impl std::error::Error for Error {}

#[cfg(feature = "model")]
impl From<Error> for greenroom_model::Error {
    fn from(error: Error) -> Self {
        use greenroom_model::ErrorKind::{InvalidArgument, Unavailable};
        let kind = if matches!(error, Error::Unavailable(_)) { Unavailable } else { InvalidArgument };
        Self::new(kind, error.to_string())
    }
}
