//! The 64 bits of an `mbarrier`.

/// An `mbarrier` object, which is also the token that arriving at it gives.
#[derive(Clone, Copy, PartialEq)]
pub struct MemoryBarrier {
    pub phase: u32,
    /// The arrivals that a phase needs, and those that this one still does.
    pub expected: u32,
    pub pending: u32,
    /// The bytes that were announced, less those that have landed.
    pub bytes: i32,
}

impl MemoryBarrier {
    /// The greatest count of arrivals or of bytes.
    pub const MOST: u32 = (1 << 20) - 1;

    pub fn from_bits(bits: u64) -> Self {
        let field = |shift: u32| (bits >> shift) as u32 & Self::MOST;
        Self {
            pending: field(0),
            expected: field(20),
            phase: field(40) & 7,
            bytes: (bits as i64 >> 43) as i32,
        }
    }

    pub fn to_bits(self) -> u64 {
        let Self { phase, expected, pending, bytes } = self;
        u64::from(pending)
            | u64::from(expected) << 20
            | u64::from(phase & 7) << 40
            | (i64::from(bytes) as u64) << 43
    }

    /// The barrier after some arrivals and a change in its bytes, or why a GPU would fault.
    pub fn after(self, arrivals: u32, drops: bool, bytes: i64) -> Result<Self, String> {
        let (Some(pending), bytes) = (self.pending.checked_sub(arrivals), i64::from(self.bytes) + bytes)
        else {
            let Self { pending, expected, .. } = self;
            return Err(format!(
                "{arrivals} more arrive at an `mbarrier` that waits for only {pending} of its {expected}"
            ));
        };
        if bytes.unsigned_abs() > Self::MOST.into() {
            return Err(format!("an `mbarrier` counts {bytes} bytes, and has room for {}", Self::MOST));
        }
        let expected = self.expected.saturating_sub(if drops { arrivals } else { 0 });
        Ok(match (pending, bytes) {
            (0, 0) => Self { phase: self.phase + 1, expected, pending: expected, bytes: 0 },
            _ => Self { expected, pending, bytes: bytes as i32, ..self },
        })
    }

    /// What its phase still waits for.
    pub fn lacks(self) -> String {
        let Self { phase, expected, pending, bytes } = self;
        let arrivals = (pending > 0).then(|| format!("lacks {pending} of its {expected} arrivals"));
        let bytes = match bytes {
            0 => None,
            1.. => Some(format!("expects {bytes} bytes more than were copied")),
            _ => Some(format!("was sent {} bytes more than it expects", -bytes)),
        };
        format!(
            "its phase of parity {} {}",
            phase & 1,
            Vec::from_iter(arrivals.into_iter().chain(bytes)).join(", and ")
        )
    }
}
