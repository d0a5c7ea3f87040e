//! Findings, as data.

mod render;

use std::panic::Location;

use greenroom_model::{Error, ErrorKind};
pub use greenroom_ptx::SourceLine;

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
    /// What happened, in one line.
    pub message: String,
    /// The operations involved, the offending one first.
    pub sites: Vec<Site>,
    /// The memory concerned.
    pub buffer: Option<BufferInfo>,
    /// Further facts.
    pub notes: Vec<String>,
    /// The device that it stopped. A finding about the host, such as a leak, stops none.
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
}

/// The buffer that a [`Finding`] is about.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BufferInfo {
    /// What the user calls it.
    pub name: Option<String>,
    /// Its allocation's number, counted from 1 in the order of allocation.
    pub allocation: u64,
    /// Its size.
    pub bytes: usize,
    /// Whether it is in pinned host memory.
    pub pinned: bool,
    /// The call that made it.
    pub created: Option<Site>,
}

macro_rules! kinds {
    ($($(#[$doc:meta])+ $variant:ident = $code:literal,)+) => {
        /// The kinds of [`Finding`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum FindingKind {
            $($(#[$doc])+ $variant,)+
        }

        impl FindingKind {
            /// The stable name of this kind in diagnostics and JSON.
            pub fn code(self) -> &'static str {
                match self {
                    $(Self::$variant => $code,)+
                }
            }
        }
    };
}

kinds! {
    /// Two accesses to the same bytes, one a write, with nothing to order them.
    Race = "race",
    /// Memory, a queue, a graph or a kernel was used after its release.
    UseAfterFree = "use-after-free",
    /// Something was released before the host knew that its uses had ended.
    FreeWhileInUse = "free-while-in-use",
    /// Something was released twice.
    DoubleFree = "double-free",
    /// An access outside its allocation or its argument.
    OutOfBounds = "out-of-bounds",
    /// An address that is no multiple of what the access needs.
    Misaligned = "misaligned",
    /// A write to something that was declared as read.
    ReadOnly = "read-only",
    /// A value that nothing had written was used.
    Uninitialised = "uninitialised",
    /// The threads of a block disagree about a barrier.
    BarrierDivergence = "barrier-divergence",
    /// A warp-wide instruction with a wrong mask or source lane.
    WarpMask = "warp-mask",
    /// A wait that nothing can end.
    Deadlock = "deadlock",
    /// The replicas of a group disagree about a collective, or about the graph that it runs from.
    CollectiveMismatch = "collective-mismatch",
    /// A kernel or a graph's loops ran past their budget.
    Endless = "endless",
    /// Something was never released.
    Leak = "leak",
    /// A test gave different results under two schedules.
    ScheduleDependent = "schedule-dependent",
    /// A call, a launch or a jump that is not valid.
    InvalidOperation = "invalid-operation",
    /// A kernel went past a limit of the simulator, such as the depth of calls.
    Limit = "limit",
    /// A kernel executed `trap`.
    Trap = "trap",
    /// A kernel's `assert` failed.
    Assertion = "assertion",
    /// A custom call's stand-in returned an error or panicked.
    CustomCallFailed = "custom-call-failed",
    /// Collectives that share a device have no order, or not the same one on all devices.
    CollectiveOrder = "collective-order",
    /// One thread makes a call for two ranks, though the first call may wait for the second.
    CollectiveThread = "collective-thread",
    /// A collective's memory is closed to a rank in the same process.
    PeerAccess = "peer-access",
}

impl Finding {
    #[cold]
    pub(crate) fn new(kind: FindingKind, message: impl Into<String>) -> Box<Self> {
        let message = message.into();
        Box::new(Self { kind, message, sites: vec![], buffer: None, notes: vec![], device: None, seed: None })
    }

    pub(crate) fn at(mut self: Box<Self>, sites: impl IntoIterator<Item = Site>) -> Box<Self> {
        self.sites.extend(sites);
        self
    }

    pub(crate) fn about(mut self: Box<Self>, buffer: impl Into<Option<BufferInfo>>) -> Box<Self> {
        self.buffer = buffer.into();
        self
    }

    pub(crate) fn replayed_by(self: Box<Self>, seed: Option<u64>) -> Self {
        Self { seed, ..*self }
    }

    pub(crate) fn note(mut self: Box<Self>, note: impl Into<String>) -> Box<Self> {
        self.notes.push(note.into());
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
        Self::new(kind, format!("{}: {}", finding.kind.code(), finding.message)).caused_by(finding)
    }
}

impl std::error::Error for Finding {}

impl Site {
    pub(crate) fn new(description: String, location: Option<&Location<'_>>) -> Self {
        Self { description, source: location.map(SourceLine::from) }
    }
}
