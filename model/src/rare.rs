//! Coverage marks: paths that few runs take, logged so that a test can show that it reached them.

macro_rules! rare_paths {
    ($($variant:ident: $message:literal,)+) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Rare {
            $($variant,)+
        }

        /// The messages that the runtime logs, at the trace level and with the target
        /// `greenroom::rare`, when it takes a path that few runs take. The list may change.
        pub const RARE_PATHS: &[&str] = &[$($message,)+];
    };
}

rare_paths! {
    UnattendedSlotWait: "an execution that was parked waits for a slot",
    CrowdedSlotWait: "a caller waits for a slot while another thread issues",
    SkippedOp: "an op is skipped in its queue, because an input failed",
    DonationCopied: "a donated argument is copied, because it is read-only",
    RefusedAfterReserving: "an execution is refused after taking memory",
    ParkedReadsPruned: "a block forgets reads that are no longer parked",
    ForeignMemoryBusy: "foreign memory loses its last owner while a queue uses it",
    MemoryForNobody: "memory arrives for a buffer that is gone",
    AwaitCachedBlock: "an allocation waits for a cached block that a queue uses",
    AwaitUnissuedUse: "an allocation waits for a block that an unissued op keeps",
    RoomMadeMeanwhile: "an allocation tries again, because another thread made room",
    BackendFull: "graphs are evicted, because the backend refuses an allocation",
    TrimAwaitsBlock: "trimming a cache waits for a block that a queue uses",
    GraphRetry: "a graph is built again after running out of memory",
    CaptureRetry: "a graph is built again after its capture was interrupted",
    GraphDiscarded: "a graph is given up, because an update did not take",
    GraphOutlivesCache: "an evicted graph is kept until its launches end",
    LostWithWorkPending: "a device is lost with work pending",
    AcceptedAfterLoss: "an op is accepted after its device was lost",
    ReleasedAfterLoss: "the host lets go of memory after its device was lost",
}

impl Rare {
    pub fn log(self) {
        log(self as usize);
    }
}

/// The paths taken under a lock, to be logged once it is released: a subscriber is the user's code.
#[derive(Default)]
pub(crate) struct RareSet(u32);

impl RareSet {
    pub fn add_if(&mut self, taken: bool, path: Rare) {
        self.0 |= u32::from(taken) << path as u32;
    }

    pub fn add(&mut self, path: Rare) {
        self.add_if(true, path);
    }

    #[inline]
    pub fn log(self) {
        if self.0 != 0 {
            (0..RARE_PATHS.len()).filter(|index| self.0 >> index & 1 == 1).for_each(log);
        }
    }
}

#[cold]
fn log(index: usize) {
    tracing::trace!(target: "greenroom::rare", "{}", RARE_PATHS[index]);
}
