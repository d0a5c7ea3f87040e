//! Findings, as data.

mod fault;
mod json;
mod kind;
mod levels;
mod names;
mod render;
mod source;
mod warnings;

use std::panic::Location;

use greenroom_model::{Error, ErrorKind};
pub use greenroom_ptx::SourceLine;

pub use self::kind::FindingKind;
pub use self::levels::{Level, Levels};
pub use self::names::demangled;
pub use self::warnings::wants_colour;
pub(crate) use self::warnings::{Reporter, Warnings};

/// The result of a check.
pub(crate) type Checked<T = ()> = Result<T, Box<Finding>>;

/// A bug that the simulator found. It prints like a compiler's diagnostic.
///
/// The error that a device returns holds it as a cause: see [`Error::find_cause`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The kind of bug.
    pub kind: FindingKind,
    /// Whether it is an error or a warning.
    pub level: Level,
    /// What happened, in one line.
    pub message: String,
    /// The operations involved, the offending one first.
    pub sites: Vec<Site>,
    /// The memory concerned.
    pub buffer: Option<BufferInfo>,
    /// Further facts.
    pub notes: Vec<String>,
    /// What to do about it.
    pub help: Option<String>,
    /// The device that it is about, which an error stops. A finding about the host, such as a leak, has none.
    pub device: Option<usize>,
    /// The seed that replays it, unless a fuzzer's bytes made the choices.
    pub seed: Option<u64>,
}

/// One operation's part in a [`Finding`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Site {
    /// What it did.
    pub description: String,
    /// Where it is written, in Rust or in a kernel's source.
    pub source: Option<SourceLine>,
    /// The instruction, if it is in a kernel.
    pub ptx: Option<PtxLine>,
    /// The other lines that it is at: those of its callers, and of the headers that it called.
    stack: Vec<SourceLine>,
}

/// An instruction of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PtxLine {
    /// The kernel's name in the PTX, which may be mangled.
    pub kernel: String,
    /// The line in the PTX, from 1.
    pub line: u32,
    /// The instruction with its operands, as far as they are on that line.
    pub text: String,
}

/// The buffer that a [`Finding`] is about.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BufferInfo {
    /// What the user calls it.
    pub name: Option<String>,
    /// Its allocation's number, counted from 1 in the order of allocation. A module's variable has 0.
    pub allocation: u64,
    /// Its size.
    pub bytes: usize,
    /// Whether it is in pinned host memory.
    pub pinned: bool,
    /// Whether that is managed memory, which only a checked program has.
    pub managed: bool,
    /// The call that made it.
    pub created: Option<Site>,
}

impl Finding {
    /// A finding from a check of the caller's own, with its kind's level and advice.
    pub fn custom(kind: FindingKind, message: impl Into<String>) -> Self {
        *Self::new(kind, message)
    }

    /// The finding less the source lines that `is_hidden` picks, such as those of a tool's own code.
    pub fn without_lines(&self, is_hidden: impl Fn(&SourceLine) -> bool) -> Self {
        let mut finding = self.clone();
        let creation = finding.buffer.iter_mut().flat_map(|buffer| &mut buffer.created);
        for site in finding.sites.iter_mut().chain(creation) {
            site.source.take_if(|line| is_hidden(line));
        }
        finding
    }

    /// Blames a result that differs between seeds on an `activemask` that one of them split.
    #[doc(hidden)]
    pub fn blame_split_mask(&mut self, site: Site) {
        let help = "if the result follows from that mask, take one from `__ballot_sync` before the branch";
        self.sites.push(site);
        self.help = Some(help.into());
    }

    #[cold]
    pub(crate) fn new(kind: FindingKind, message: impl Into<String>) -> Box<Self> {
        let (level, message, help) = (kind.level(), demangled(message.into()), kind.help().map(Into::into));
        let (sites, buffer, notes, device, seed) = Default::default();
        Box::new(Self { kind, level, message, sites, buffer, notes, help, device, seed })
    }

    /// Replaces its kind's advice.
    pub(crate) fn help(mut self: Box<Self>, help: impl Into<String>) -> Box<Self> {
        self.help = Some(demangled(help.into()));
        self
    }

    pub(crate) fn at(mut self: Box<Self>, sites: impl IntoIterator<Item = Site>) -> Box<Self> {
        self.sites.extend(sites);
        self
    }

    pub(crate) fn about(mut self: Box<Self>, buffer: impl Into<Option<BufferInfo>>) -> Box<Self> {
        self.buffer = buffer.into();
        self
    }

    /// The message of the error that it causes.
    pub(crate) fn summary(&self) -> String {
        format!("{}: {}", self.kind.code(), render::printable_lines(&self.message))
    }

    pub(crate) fn replayed_by(self: Box<Self>, seed: Option<u64>) -> Self {
        Self { seed, ..*self }
    }

    pub(crate) fn note(mut self: Box<Self>, note: impl Into<String>) -> Box<Self> {
        self.notes.push(demangled(note.into()));
        self
    }
}

/// What a GPU would report too is a `DeviceFault`; what only the simulator sees is a `Finding`.
impl From<Finding> for Error {
    fn from(finding: Finding) -> Self {
        let kind = match finding.kind {
            FindingKind::Trap | FindingKind::Assertion | FindingKind::CustomCallFailed => {
                ErrorKind::DeviceFault
            }
            _ => ErrorKind::Finding,
        };
        Self::new(kind, finding.summary()).caused_by(finding)
    }
}

impl std::error::Error for Finding {}

impl Site {
    pub(crate) fn new(description: String, location: Option<&Location<'_>>) -> Self {
        let source = location.map(SourceLine::from);
        Self { description: demangled(description), source, ptx: None, stack: Vec::new() }
    }

    /// A site at the first of some lines, which the rest called.
    pub(crate) fn of_lines(mut description: String, stack: Vec<SourceLine>) -> Self {
        const CALLERS_SHOWN: usize = 2;
        description.extend(stack.iter().skip(1).take(CALLERS_SHOWN).map(|it| format!(", called from {it}")));
        Self { description: demangled(description), source: stack.first().cloned(), ptx: None, stack }
    }
}
