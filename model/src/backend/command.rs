//! What a queue or a graph is told to do.

use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Collective, CommunicatorId, KernelId, Matmul, MatmulId, Window};
use crate::{CustomCall, Shape};

/// A range of device or pinned host memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Region {
    /// The first byte. It may be anything, zero included, where `len` is zero.
    pub address: u64,
    /// The number of bytes.
    pub len: usize,
}

/// What a command does with an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// It only reads.
    Read,
    /// It writes, and reads only what it wrote. Bytes that it does not write keep their values.
    Write,
    /// It reads and writes.
    ReadWrite,
}

impl Access {
    /// Whether the memory may change.
    pub fn writes(self) -> bool {
        self != Self::Read
    }
}

/// Memory that a command touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Operand {
    /// Where it lies.
    pub region: Region,
    /// What is done to it.
    pub access: Access,
    /// Its position among the arguments of the kernel or call, for messages, or [`Operand::VARIABLE`].
    pub argument: u32,
}

impl Operand {
    /// The `argument` of a variable that a rewritten kernel shares with the module that it came from.
    pub const VARIABLE: u32 = u32::MAX;

    /// The operand at position `argument`.
    pub fn new(region: Region, access: Access, argument: u32) -> Self {
        Self { region, access, argument }
    }
}

/// Who asked for an operation, for findings and traces.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Origin<'a> {
    /// A program's name, or a word such as `upload`. It may hold any text.
    pub label: &'a str,
    /// The user's call.
    pub location: &'static Location<'static>,
}

impl<'a> Origin<'a> {
    /// An origin at the line that calls this.
    #[track_caller]
    pub fn new(label: &'a str) -> Self {
        Self { label, location: Location::caller() }
    }
}

/// One operation, with all the memory that it touches.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Command {
    /// What to do.
    pub action: Action,
    /// The memory, in the order that the action gives.
    pub operands: SmallVec<[Operand; 2]>,
}

impl Command {
    /// An action on these operands.
    pub fn new(action: Action, operands: impl IntoIterator<Item = Operand>) -> Self {
        Self { action, operands: operands.into_iter().collect() }
    }

    /// A copy of `len` bytes.
    pub fn copy(from: u64, to: u64, len: usize) -> Self {
        let operand =
            |address, access, argument| Operand { region: Region { address, len }, access, argument };
        Self {
            action: Action::Copy,
            operands: [operand(from, Access::Read, 0), operand(to, Access::Write, 1)].into(),
        }
    }

    /// A fill of `region` with a pattern of `width` bytes.
    pub fn fill(region: Region, pattern: u32, width: u8) -> Self {
        let operand = Operand { region, access: Access::Write, argument: 0 };
        Self { action: Action::Fill { pattern, width }, operands: smallvec::smallvec![operand] }
    }
}

/// The kinds of command.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Action {
    /// Runs a kernel. The operands are what its pointers may reach, beyond its own module's variables.
    Launch(Launch),
    /// Copies the first operand to the second. They are disjoint, and not empty. Either may be
    /// pinned host memory, except in a graph.
    Copy,
    /// Repeats a value through the operand, which is not empty and is aligned to `width`.
    Fill {
        /// The value, in the low bytes.
        pattern: u32,
        /// Its size: 1, 2 or 4 bytes.
        width: u8,
    },
    /// Multiplies matrices. The operands are `lhs`, `rhs`, `out`, `bias` (empty if there is none)
    /// and the workspace.
    Matmul(MatmulId),
    /// As [`Action::Matmul`], for sizes that change from run to run. If any is zero, it does nothing.
    UnpreparedMatmul(Box<Matmul>),
    /// Calls a registered function. In a graph a stand-in runs at each launch; a function for a GPU
    /// is captured, and captured again on each update.
    Custom {
        /// The function.
        call: CustomCall,
        /// The shape of each operand.
        shapes: Arc<[Shape]>,
        /// Bytes that the program passes through unread.
        attributes: Arc<[u8]>,
    },
    /// Exchanges data with the other ranks of a communicator that has been prepared for it. The
    /// operands are the input and the output: disjoint, or for an all-reduce or a broadcast perhaps
    /// the same. A permute leaves out an empty one. No graph holds it.
    Collective {
        /// This device's end.
        communicator: CommunicatorId,
        /// What to do.
        collective: Collective,
    },
    /// Tells a checking backend that the operand holds nothing from here on, because a new
    /// temporary takes its place. It is ordered like a write, and sent to no other backend.
    Discard,
    /// In a graph: runs `body` for as long as the operand, one byte that is read before each
    /// iteration, is not zero.
    While {
        /// The [`Node::body`] of the nodes to repeat. There is at least one.
        body: u32,
    },
    /// In a graph: runs the arm that the operand, an `i32`, picks. Out of range, it picks the last.
    Branch {
        /// The [`Node::body`] of each arm. There is at least one arm; an arm may have no nodes.
        arms: Range<u32>,
    },
}

/// A kernel with its configuration and the values of its parameters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Launch {
    /// The kernel.
    pub kernel: KernelId,
    /// The blocks. A grid with a zero in it runs nothing.
    pub grid: [u32; 3],
    /// The threads of a block.
    pub block: [u32; 3],
    /// The blocks of a cluster, unless there are none or the kernel says so itself.
    pub cluster: Option<[u32; 3]>,
    /// The dynamic shared memory of a block.
    pub shared_bytes: u32,
    /// Whether all blocks must run at once, so that they can wait for each other.
    pub cooperative: bool,
    /// In a graph: whether it may start before the launches that it follows have ended. It waits
    /// for them itself. Neither it nor they are cooperative, or ever have an empty grid.
    pub starts_early: bool,
    /// The parameters, laid out as the kernel declares them.
    pub parameters: Vec<u8>,
    /// Where each parameter starts in `parameters`.
    pub parameter_offsets: Arc<[u32]>,
    /// Where those start that are tensor maps. They are encoded as `greenroom_ptx_syntax::tensor_map` has it, and
    /// a backend turns them into what its device reads.
    pub tensor_maps: Option<Arc<[u32]>>,
    /// For a checking backend: the operands of which the kernel may touch only a window.
    pub windows: Option<Arc<[Window]>>,
}

impl Launch {
    /// A plain launch with no parameters.
    pub fn new(kernel: KernelId, grid: [u32; 3], block: [u32; 3]) -> Self {
        Self {
            kernel,
            grid,
            block,
            cluster: None,
            shared_bytes: 0,
            cooperative: false,
            starts_early: false,
            parameters: Vec::new(),
            parameter_offsets: Arc::default(),
            tensor_maps: None,
            windows: None,
        }
    }
}

/// A command in a graph. A graph is a flat list of these.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Node {
    /// What the node does.
    pub command: Command,
    /// 0 at the top level; otherwise the body of a loop or an arm that stands earlier in the list.
    pub body: u32,
    /// The earlier nodes of the same body that must end first, but for [`Launch::starts_early`].
    /// Nothing else orders nodes.
    pub after: SmallVec<[u32; 2]>,
    /// A short description, such as the kernel's name. It may hold any text.
    pub label: Arc<str>,
    /// Where the user added the step, unless the program was read from storage.
    pub location: Option<&'static Location<'static>>,
}

impl Node {
    /// A node of `body`, added at the line that calls this.
    #[track_caller]
    pub fn new(label: &str, command: Command, body: u32, after: &[u32]) -> Self {
        Self { command, body, after: after.into(), label: label.into(), location: Some(Location::caller()) }
    }

    /// Whether it is a launch that [starts early](Launch::starts_early).
    pub fn starts_early(&self) -> bool {
        matches!(&self.command.action, Action::Launch(launch) if launch.starts_early)
    }
}
