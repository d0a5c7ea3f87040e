//! Findings, as data.

use std::{fmt, panic::Location, sync::Arc};

/// A finding. Most stop the launch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// What went wrong.
    pub kind: FaultKind,
    /// Whether it stops the launch.
    pub level: Level,
    /// The kernel's name.
    pub kernel: String,
    /// The particulars, in a sentence.
    pub message: String,
    /// What to do about it, if more can be said than for its kind.
    pub help: Option<&'static str>,
    /// The thread and instruction at fault. A launch that never started has none.
    pub site: Option<Site>,
    /// The memory concerned.
    pub place: Option<Place>,
    /// The other access of a race, the load of an uninitialised value, or a thread that missed a
    /// barrier.
    pub other: Option<Site>,
    /// In a race with an [unfinished](crate::Launch::unfinished) kernel, the number of its window.
    pub unfinished: Option<usize>,
    /// If a kernel had copied the uninitialised bytes to where they were loaded: the copy that
    /// first read them.
    pub origin: Option<Arc<Fault>>,
    /// What the kernel had printed by then.
    pub output: String,
}

/// What becomes of a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Level {
    /// It is dropped.
    Allow,
    /// It is kept as a warning, and the launch goes on.
    Warn,
    /// It stops the launch.
    Deny,
}

/// The kinds of [`Fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FaultKind {
    /// The grid, block, parameters or windows do not suit the kernel.
    InvalidLaunch,
    /// An access outside every window and variable.
    OutOfBounds,
    /// An address that is no multiple of the access's size.
    Misaligned,
    /// A write to a read-only window or to constant memory.
    ReadOnly,
    /// An uninitialised value decided a branch or an address, or went into a stored result.
    Uninitialised,
    /// Two threads touched the same bytes with nothing to order them, and one wrote.
    Race,
    /// The threads of a block disagree about a barrier.
    BarrierDivergence,
    /// A warp-wide instruction with a wrong mask or source lane.
    WarpMask,
    /// Every thread waits for another.
    Deadlock,
    /// The instruction budget ran out.
    Endless,
    /// The kernel executed `trap`.
    Trap,
    /// An `assert` failed.
    Assertion,
    /// A call or jump to something that is no valid target.
    InvalidTarget,
    /// A tensor map, a descriptor, a count or a handle that its instruction does not take.
    InvalidOperand,
    /// `wgmma` reads a tile in another swizzle than it was copied in.
    Swizzle,
    /// `free` of what `malloc` did not give, or of what was freed before.
    InvalidFree,
    /// The kernel went past a stated limit, such as the depth of calls.
    Limit,
}

/// One thread at one instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Site {
    /// `blockIdx`.
    pub block: [u32; 3],
    /// `threadIdx`.
    pub thread: [u32; 3],
    /// The instruction's name, such as `st.global.f32`.
    pub instruction: String,
    /// Its line in the PTX, from 1.
    pub ptx_line: u32,
    /// The instruction with its operands, as far as they are on that line.
    pub ptx_text: String,
    /// Its source line, then those of the calls that it is in. Empty without line information.
    pub source: Vec<SourceLine>,
    /// If those are all in headers, as they are where a compiler does not record what it inlined:
    /// the nearest of the user's own lines before the instruction.
    pub after: Option<SourceLine>,
}

/// A position in a source file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceLine {
    /// The file, as the compiler named it.
    pub file: String,
    /// The line, from 1.
    pub line: u32,
    /// The column, from 1, or 0 if unknown.
    pub column: u32,
}

/// A position in memory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// The window or variable that holds the address, or else the nearest.
    pub region: Region,
    /// Bytes from the region's start.
    pub offset: i64,
    /// The region's size in bytes.
    pub len: u64,
    /// The generic address.
    pub address: u64,
}

/// Something that a kernel can address.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Region {
    /// The window with this [`argument`](crate::Window::argument) number.
    Argument(usize),
    /// A variable.
    Variable {
        /// Its state space, such as `shared`.
        space: &'static str,
        /// Its name, without any C++ mangling.
        name: String,
    },
    /// An allocation that is no window of the launch, by its address.
    Allocation(u64),
    /// Nothing is near the address.
    Unmapped,
}

impl Site {
    /// The innermost source line that is not in a compiler's or the toolkit's header.
    pub fn user_line(&self) -> Option<&SourceLine> {
        self.source.iter().find(|line| !line.is_in_toolkit()).or(self.source.last())
    }

    /// The calls that led to [`Site::user_line`], from the innermost, but for those in such headers.
    pub fn user_callers(&self) -> impl Iterator<Item = &SourceLine> {
        self.source.iter().filter(|line| !line.is_in_toolkit()).skip(1)
    }
}

impl From<&Location<'_>> for SourceLine {
    fn from(location: &Location<'_>) -> Self {
        Self { file: location.file().to_owned(), line: location.line(), column: location.column() }
    }
}

impl SourceLine {
    /// A position whose column is 0 if it is unknown.
    pub fn new(file: impl Into<String>, line: u32, column: u32) -> Self {
        Self { file: file.into(), line, column }
    }

    /// Without its folder a header cannot be told from the toolkit's, and counts as one of them.
    #[doc(hidden)]
    pub fn is_in_toolkit(&self) -> bool {
        const PREFIXES: [&str; 7] =
            ["sm_", "cuda_", "device_", "__clang_", "math_functions", "mma.h", "cooperative_groups"];
        const FOLDERS: [&str; 9] = [
            "include/thrust",
            "include/crt",
            "include/cuda",
            "include/cccl",
            "include/cub",
            "cooperative_groups",
            "triton/language",
            "rustlib",
            "library/core",
        ];
        let path = self.file.replace('\\', "/");
        let name = path.rsplit('/').next().unwrap_or_default();
        let is_header = name.ends_with(".h") || name.ends_with(".hpp") || !name.contains('.');
        is_header && (name == path || PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
            || FOLDERS.iter().any(|folder| path.contains(&format!("/{folder}/")))
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InvalidLaunch => "invalid launch",
            Self::OutOfBounds => "out of bounds access",
            Self::Misaligned => "misaligned access",
            Self::ReadOnly => "write to read-only memory",
            Self::Uninitialised => "use of uninitialised memory",
            Self::Race => "data race",
            Self::BarrierDivergence => "barrier divergence",
            Self::WarpMask => "bad warp mask or lane",
            Self::Deadlock => "deadlock",
            Self::Endless => "instruction budget exceeded",
            Self::Trap => "trap",
            Self::Assertion => "assertion failed",
            Self::InvalidTarget => "invalid call or jump",
            Self::InvalidOperand => "invalid operand",
            Self::Swizzle => "mismatched swizzle",
            Self::InvalidFree => "invalid free",
            Self::Limit => "limit exceeded",
        })
    }
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)?;
        if self.column == 0 { Ok(()) } else { write!(f, ":{}", self.column) }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([x, y, z], [bx, by, bz]) = (self.thread, self.block);
        write!(f, "thread ({x},{y},{z}) of block ({bx},{by},{bz})")?;
        let user = self.user_line();
        user.iter().try_for_each(|line| write!(f, " at {line}"))?;
        self.user_callers().try_for_each(|line| write!(f, ", called from {line}"))?;
        self.after.iter().try_for_each(|line| write!(f, ", after {line}"))?;
        write!(f, " (`{}`", self.instruction)?;
        if let Some(innermost) = self.source.first().filter(|&line| Some(line) != user) {
            write!(f, " in {innermost}")?;
        }
        write!(f, ", PTX line {})", self.ptx_line)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { offset, len, address, .. } = self;
        match &self.region {
            Region::Argument(n) => write!(f, "offset {offset} of argument {n} ({len} bytes)"),
            Region::Variable { space, name } => {
                write!(f, "offset {offset} of {space} variable `{name}` ({len} bytes)")
            }
            Region::Allocation(start) => {
                write!(f, "offset {offset} of the allocation at {start:#x} ({len} bytes)")
            }
            Region::Unmapped => write!(f, "address {address:#x}, near no buffer or variable"),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in kernel `{}`: {}", self.kind, self.kernel, self.message)?;
        if let Some(place) = &self.place {
            write!(f, "\n  memory: {place}")?;
        }
        if let Some(site) = &self.site {
            write!(f, "\n      by: {site}")?;
        }
        if let Some(other) = &self.other {
            let role = if self.kind == FaultKind::Uninitialised { "  loaded" } else { "   other" };
            write!(f, "\n{role}: {other}")?;
        }
        if let Some(Fault { kernel, place: Some(place), other: Some(load), .. }) = self.origin.as_deref() {
            write!(f, "\n  origin: {place} in kernel `{kernel}`, loaded by {load}")?;
        }
        self.help.iter().try_for_each(|help| write!(f, "\n    help: {help}"))
    }
}

impl std::error::Error for Fault {}
