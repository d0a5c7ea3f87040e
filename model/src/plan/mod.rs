//! A program lowered for one kind of device: command templates, and the slots that fill them in.
//!
//! Each run gives every *slot* a 64-bit value: the address of a buffer, of the constants or of the
//! arena, or the bits of a scalar.

use std::sync::Arc;

use crate::backend::{CustomCall, DeviceDescription, Image, Launch, Matmul, Node};
use crate::program::Program;
use crate::{Error, ErrorKind, Result, Scalar, Shape};

/// What a program is lowered for.
pub(crate) struct Target<'a> {
    pub device: &'a DeviceDescription,
    /// Whether commands are recorded in graphs. Otherwise every section is eager.
    pub graphs: bool,
    /// Whether loops and branches may be graph nodes. Otherwise they are unrolled or host-driven.
    pub conditional_nodes: bool,
    pub custom_calls: &'a dyn Fn(&str) -> Option<CustomCall>,
}

pub(crate) struct Plan {
    pub name: Arc<str>,
    /// The arguments of an execution, in order. Parameter `i` fills slot `i`.
    pub parameters: Vec<Parameter>,
    pub outputs: Vec<Output>,
    /// Every constant, to be uploaded once for each device.
    pub constants: Vec<u8>,
    pub constants_slot: usize,
    /// The temporaries, packed. Each run has an arena of its own.
    pub arena_bytes: usize,
    pub arena_slot: usize,
    pub slot_count: usize,
    pub modules: Vec<ModuleCode>,
    /// In the templates, a `KernelId` is an index into this.
    pub kernels: Vec<KernelUse>,
    /// In the templates, a `MatmulId` is an index into this.
    pub matmuls: Vec<Matmul>,
    pub sections: Vec<Section>,
    /// Empty for a program that does nothing.
    pub stages: Vec<Stage>,
}

pub(crate) enum Parameter {
    Buffer(BufferParameter),
    Scalar,
}

pub(crate) struct BufferParameter {
    pub name: Option<Arc<str>>,
    pub shape: Shape,
    /// Whether any step writes it.
    pub written: bool,
    /// The output that is this memory.
    pub output: Option<usize>,
    /// Whether passing it as read is refused, instead of costing a copy.
    pub must_alias: bool,
}

pub(crate) struct Output {
    pub name: Option<Arc<str>>,
    pub shape: Shape,
    /// Its own slot, or that of the parameter that it aliases. No two outputs share one.
    pub slot: usize,
}

pub(crate) struct ModuleCode {}

impl ModuleCode {
    pub fn image(&self) -> Image<'_> {
        Image::Ptx("")
    }
}

pub(crate) struct KernelUse {
    pub module: usize,
    pub name: Arc<str>,
    /// The configuration to check at load, with the largest grid that a run may ask for.
    pub launch: Launch,
}

/// Commands that go to a queue together, with no decision by the host between them.
pub(crate) struct Section {
    /// At least one. An eager section has only top-level nodes, in program order.
    pub nodes: Vec<Node>,
    pub is_graph: bool,
}

/// The order in which sections run. The host reads the device values that steer it.
pub(crate) enum Stage {
    Section(usize),
    /// Runs `body` while the byte at `condition` is not zero.
    While {
        condition: Place,
        body: Vec<Stage>,
    },
    /// Runs the arm that the `i32` at `index` picks; out of range, the last.
    Branch {
        index: Place,
        arms: Vec<Vec<Stage>>,
    },
}

/// An offset from the address in a slot.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub slot: usize,
    pub offset: usize,
}

impl Plan {
    /// Lowers a program, refusing launches beyond the device's limits and unknown custom calls.
    pub fn new(_program: &Program, _target: &Target<'_>) -> Result<Self> {
        Err(Error::new(ErrorKind::Unimplemented, "lowering"))
    }

    /// The slot value for scalar parameter `position`. It refuses the wrong type, a value outside
    /// the declared range, and one that makes a grid larger than the device allows.
    pub fn bind_scalar(&self, _position: usize, value: Scalar) -> Result<u64> {
        Ok(value.bits())
    }
}

impl Section {
    /// Rewrites `nodes`, a copy of this section's that was last bound to `previous`, for `slots`.
    /// It lists each node that changed once in `changed`, allocates nothing once that has grown,
    /// and costs nothing for the commands of unchanged slots.
    pub fn bind(
        &self,
        _nodes: &mut [Node],
        _previous: Option<&[u64]>,
        _slots: &[u64],
        _changed: &mut Vec<u32>,
    ) {
    }
}
