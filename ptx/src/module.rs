//! Modules and their kernels. Only the interface: no PTX is accepted yet.

use crate::{Fault, KernelError, Launch, Memory, ParseError, Stats, Window};

#[derive(Clone, Debug)]
enum Never {}

/// Parsed PTX. Cheap to clone, `Send` and `Sync`.
#[derive(Clone, Debug)]
pub struct Module(Never);

/// A decoded entry point. Cheap to clone, `Send` and `Sync`.
#[derive(Clone, Debug)]
pub struct Kernel(Never);

/// A module's variables on one device, and working storage that its launches reuse. `Send`.
#[derive(Debug)]
pub struct Instance(Never);

/// Where a parameter lies in [`Launch::params`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Param {
    /// Its first byte.
    pub offset: usize,
    /// Its size in bytes.
    pub size: usize,
}

impl Module {
    /// Parses PTX text.
    pub fn parse(_text: &str) -> Result<Self, ParseError> {
        Err(ParseError { line: 1, column: 1, message: "this build has no parser".into() })
    }
    /// The names of the kernels, in the order of the text.
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        std::iter::empty()
    }
    /// The kernel called `name`, decoded on first use.
    pub fn kernel(&self, _name: &str) -> Result<Kernel, KernelError> {
        match self.0 {}
    }
    /// The module's variables, at their initial values.
    pub fn instantiate(&self) -> Instance {
        match self.0 {}
    }
}

impl Kernel {
    /// The entry's name.
    pub fn name(&self) -> &str {
        match self.0 {}
    }
    /// The parameters, in order.
    pub fn params(&self) -> &[Param] {
        match self.0 {}
    }
    /// The size of [`Launch::params`].
    pub fn param_bytes(&self) -> usize {
        match self.0 {}
    }
    /// The bytes of shared memory that the kernel declares with a size.
    pub fn static_shared_bytes(&self) -> usize {
        match self.0 {}
    }
    /// `.maxntid`: a block may have at most the product of these in threads.
    pub fn max_threads(&self) -> Option<[u32; 3]> {
        match self.0 {}
    }
    /// `.reqntid`: the only block shape allowed.
    pub fn required_threads(&self) -> Option<[u32; 3]> {
        match self.0 {}
    }
}

/// Runs `kernel` to its end. `memories` holds each allocation with its base address.
pub fn launch(
    _kernel: &Kernel,
    instance: &mut Instance,
    _launch: &Launch<'_>,
    _memories: &mut [(u64, &mut Memory)],
    _windows: &[Window],
) -> Result<Stats, Box<Fault>> {
    match instance.0 {}
}
