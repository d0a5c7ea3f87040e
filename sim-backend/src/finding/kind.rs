//! The kinds of finding, and what is true of each.

use super::Level;

macro_rules! kinds {
    ($($(#[$doc:meta])+ $variant:ident = $code:literal,)+) => {
        /// The kinds of [`Finding`](super::Finding).
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum FindingKind {
            $($(#[$doc])+ $variant,)+
        }

        impl FindingKind {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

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
    /// A result reached the host with bytes that nothing had written.
    Unwritten = "unwritten",
    /// A kernel ends only if another runs at the same time, which a GPU does not promise.
    ConcurrentKernels = "concurrent-kernels",
    /// A product reads a tile in another pattern than a tensor copy gave it.
    Swizzle = "swizzle",
}

impl FindingKind {
    /// The level of a finding of this kind, unless its check chooses another.
    pub(super) fn level(self) -> Level {
        match self {
            Self::Unwritten | Self::ConcurrentKernels => Level::Warn,
            _ => Level::Deny,
        }
    }

    /// Whether a run can go on after a finding of this kind, so that it may be allowed.
    pub fn can_be_allowed(self) -> bool {
        matches!(
            self,
            Self::Race
                | Self::Uninitialised
                | Self::BarrierDivergence
                | Self::WarpMask
                | Self::Leak
                | Self::ScheduleDependent
                | Self::Unwritten
                | Self::ConcurrentKernels
                | Self::Swizzle
        )
    }

    /// The advice for a finding that has none of its own.
    pub(super) fn help(self) -> Option<&'static str> {
        Some(match self {
            Self::Race => {
                "order the accesses (in a kernel, with a barrier or atomics), or give each its own memory"
            }
            Self::UseAfterFree | Self::FreeWhileInUse => "release it only after waiting for its last use",
            Self::ReadOnly => "declare the argument as written, or leave it unchanged",
            Self::Uninitialised => "write or fill the memory before it is read",
            Self::BarrierDivergence => "let every thread of the block reach the same barrier",
            Self::ScheduleDependent => "order the calls that the result depends on, or return what does not",
            Self::Unwritten => "write every element, or fill the array first: a GPU leaves old data there",
            Self::ConcurrentKernels => "put both parts in one cooperative launch, or order the kernels",
            _ => return None,
        })
    }
}
