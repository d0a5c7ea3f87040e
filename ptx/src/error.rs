//! Why PTX was refused.

use std::fmt;

pub use crate::syntax::ParseError;

/// Why a module cannot give a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KernelError {
    /// The module has no such entry.
    NotFound {
        /// The name asked for.
        name: String,
        /// The module's kernels.
        available: Vec<String>,
    },
    /// The kernel, or a function that it calls, uses something that the interpreter lacks.
    Unsupported {
        /// The kernel's name.
        kernel: String,
        /// The instruction, register or function, by name.
        feature: String,
        /// Its line in the PTX.
        line: u32,
    },
    /// An instruction has wrong operands, or the kernel is past a stated limit.
    Invalid(ParseError),
}

impl fmt::Display for KernelError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 12;
        match self {
            Self::NotFound { name, available } => {
                write!(f, "the module has no kernel `{name}`; it has ")?;
                match available.len() {
                    0 => f.write_str("none"),
                    1..=SHOWN => f.write_str(&available.join(", ")),
                    n => write!(f, "{} and {} more", available[..SHOWN].join(", "), n - SHOWN),
                }
            }
            Self::Unsupported { kernel, feature, line } => {
                write!(f, "kernel `{kernel}` uses unsupported {feature} (PTX line {line})")
            }
            Self::Invalid(error) => error.fmt(f),
        }
    }
}

impl From<ParseError> for KernelError {
    fn from(error: ParseError) -> Self {
        Self::Invalid(error)
    }
}

impl std::error::Error for KernelError {}
