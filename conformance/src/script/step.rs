//! One call of a script. Any bytes decode to steps, so proptest and a fuzzer share one generator.

/// A choice among the handles that exist by then, so that every script is valid and shrinks freely.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pick(u8);

impl Pick {
    /// Small numbers pick recent handles, which is where the races are.
    pub(super) fn among(self, count: usize) -> Option<usize> {
        let reach = if self.0 < 192 { count.min(4) } else { count };
        (count > 0).then(|| count - 1 - usize::from(self.0) % reach)
    }
}

/// A memory space, as a device and one of its spaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub(super) device: usize,
    pub(super) space: usize,
}

impl Place {
    /// The first device's own memory.
    pub(super) const FIRST: Self = Self { device: 0, space: 0 };

    /// Mostly the first device's own memory, where programs can meet each other's buffers.
    fn decode(byte: u8) -> Self {
        let (device, space) = match byte % 16 {
            11 | 12 => (0, 1),
            13 => (0, 2),
            14 => (1, 0),
            15 => (1, 1),
            _ => (0, 0),
        };
        Self { device, space }
    }
}

/// A program on vectors of `i32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Function {
    /// `a + b`, in a new buffer.
    Add,
    /// `3a + b`, in place of `a`.
    Mix,
    /// `2a + b`, in a new buffer, by way of a temporary.
    ThroughTemporary,
}

impl Function {
    pub(super) const ALL: [Self; 3] = [Self::Add, Self::Mix, Self::ThroughTemporary];
}

/// How a function is written and loaded, which must not change its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    /// As a graph that all threads share.
    Graph,
    /// Without a graph.
    Eager,
    /// Inside a branch and a loop that device values steer.
    Steered,
    /// On a slice at a device offset, after a warm-up run.
    Sliced,
    /// Loaded from its stored form for one call, and dropped while that runs.
    Stored,
    /// On a column that has a run-time size, and through a table of pointers.
    Strided,
    /// With no program, as one kernel. One of them takes a table of pointers.
    Kernel,
}

/// Where a new buffer's contents come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// An upload that copies.
    Copied,
    /// An upload that keeps the host array until it is done.
    Borrowed,
    /// An upload of every other element, backwards.
    Strided,
    /// The host array itself, where that is possible.
    Shared,
    /// Raw memory, written and then given a shape.
    Raw,
    /// A view of memory that something else owns.
    View {
        /// Whether writes are forbidden.
        read_only: bool,
    },
    /// Zeros, and then a fill.
    Filled,
    /// Nowhere: it is born poisoned.
    Poisoned,
}

/// Where a download goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sink {
    /// A new `Vec`.
    NewVec,
    /// A given `Vec`, awaited as a future.
    Given,
    /// A `Vec` that is asked for when the data is ready.
    Lazy,
    /// A `Vec` of raw bytes.
    Bytes,
    /// A borrowed array, by a call that waits.
    Blocking,
}

/// What a thread does to a buffer that all threads share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    /// Donates it to an execution.
    Donate,
    /// Donates it with a control dependency.
    DonateAfter,
    /// Passes it to an execution that only reads it.
    Read,
    /// Copies it to another memory space.
    CopyTo(Place),
    /// Deletes it.
    Delete,
}

/// One call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each stands for the public call of its name")]
pub enum Step {
    Create {
        place: Place,
        value: u8,
        source: Source,
    },
    Execute {
        function: Function,
        form: Form,
        args: [(Pick, bool); 2],
        after: Option<Pick>,
        queue: Option<usize>,
        retry: Option<bool>,
    },
    CopyTo {
        buffer: Pick,
        place: Place,
    },
    WriteBytes {
        buffer: Pick,
        value: u8,
    },
    Fill {
        buffer: Pick,
        value: u8,
    },
    Download {
        buffer: Pick,
        sink: Sink,
    },
    Clone {
        buffer: Pick,
    },
    Drop {
        buffer: Pick,
    },
    Delete {
        buffer: Pick,
    },
    DonateAfter {
        buffer: Pick,
        event: Pick,
    },
    Ready {
        buffer: Pick,
    },
    ExternalReference {
        buffer: Pick,
    },
    Release {
        buffer: Pick,
    },
    DropReference {
        reference: Pick,
    },
    AllocateAfter {
        place: Place,
        event: Pick,
        value: u8,
    },
    Promise {
        succeeds: bool,
    },
    Resolve {
        promise: Pick,
    },
    Join {
        events: [Pick; 2],
    },
    Wait {
        event: Pick,
    },
    Collect {
        download: Pick,
    },
    ReleaseCaches,
    Synchronize,
    /// An all-gather in a group whose other device is a mock.
    Rehearse {
        value: u8,
    },
    Inspect {
        place: Place,
    },
    OnReady {
        event: Pick,
        uploads: bool,
    },
    TransferManager {
        place: Place,
        value: u8,
        in_chunks: bool,
        succeeds: bool,
    },
    Race {
        how: Move,
        next_value: Option<u8>,
    },
}

impl Step {
    /// The bytes that one step is decoded from.
    pub const BYTES: usize = 5;
    /// The least first byte that stands for a race.
    pub(super) const FIRST_RACE: u8 = 44;

    /// The step that these bytes stand for.
    pub fn decode([kind, a, b, c, flags]: [u8; Self::BYTES]) -> Self {
        let (buffer, flag) = (Pick(a), |bit: u8| flags >> bit & 1 == 1);
        match kind % 52 {
            0..=4 => Self::Create {
                place: Place::decode(a),
                value: b,
                source: match c % 32 {
                    16 | 17 => Source::Filled,
                    18..=20 => Source::Borrowed,
                    21 | 22 => Source::Strided,
                    23 | 24 => Source::Shared,
                    25 | 26 => Source::Raw,
                    27..=30 => Source::View { read_only: flag(0) },
                    31 => Source::Poisoned,
                    _ => Source::Copied,
                },
            },
            5..=16 => Self::Execute {
                function: Function::ALL[usize::from(kind) % 3],
                form: match c % 32 {
                    16..=21 => Form::Kernel,
                    22 | 23 => Form::Strided,
                    24 | 25 => Form::Eager,
                    26..=28 => Form::Steered,
                    29 | 30 => Form::Sliced,
                    31 => Form::Stored,
                    _ => Form::Graph,
                },
                args: [(Pick(a), flag(0)), (Pick(b), flag(1) && flag(2))],
                after: (flag(3) && flag(4)).then_some(Pick(c)),
                queue: flag(5).then_some(usize::from(flag(6))),
                retry: flag(7).then_some(flag(2)),
            },
            17..=19 => Self::CopyTo { buffer, place: Place::decode(b) },
            20 if flag(0) => Self::Fill { buffer, value: b },
            20 => Self::WriteBytes { buffer, value: b },
            21..=23 => Self::Download {
                buffer,
                sink: [Sink::NewVec, Sink::Given, Sink::Lazy, Sink::Bytes, Sink::Blocking]
                    [usize::from(b) % 5],
            },
            24 => Self::Clone { buffer },
            25 => Self::Drop { buffer },
            26 => Self::Delete { buffer },
            27 => Self::DonateAfter { buffer, event: Pick(b) },
            28 => Self::Ready { buffer },
            29 if flag(0) => Self::ExternalReference { buffer },
            29 => Self::Release { buffer },
            30 => Self::DropReference { reference: Pick(a) },
            31 => Self::AllocateAfter { place: Place::decode(a), event: Pick(b), value: c },
            32 => Self::Promise { succeeds: a % 8 != 7 },
            33 | 34 => Self::Resolve { promise: Pick(a) },
            35 => Self::Join { events: [Pick(a), Pick(b)] },
            36 | 37 => Self::Wait { event: Pick(a) },
            39 if flags % 4 == 0 => Self::ReleaseCaches,
            39 if flags % 4 == 1 => Self::Synchronize,
            39 if flags % 4 == 2 => Self::Inspect { place: Place::decode(a) },
            39 if flags % 8 == 3 => Self::Rehearse { value: a },
            40 | 41 => Self::OnReady { event: Pick(a), uploads: flag(0) },
            42 => Self::TransferManager {
                place: Place::decode(a),
                value: b,
                in_chunks: flag(0),
                succeeds: c % 8 != 7,
            },
            43 => Self::Resolve { promise: Pick(a) },
            Self::FIRST_RACE.. => Self::Race {
                how: match a % 8 {
                    0..=2 => Move::Donate,
                    3 => Move::DonateAfter,
                    4 | 5 => Move::Read,
                    6 => Move::CopyTo(Place::decode(b)),
                    _ => Move::Delete,
                },
                next_value: (flags % 4 != 3).then_some(c),
            },
            _ => Self::Collect { download: Pick(a) },
        }
    }

    /// The script that these bytes stand for.
    pub fn decode_all(bytes: &[u8]) -> Vec<Self> {
        bytes.as_chunks().0.iter().copied().map(Self::decode).collect()
    }
}
