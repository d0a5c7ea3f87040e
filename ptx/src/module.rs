//! Modules, their kernels, and their variables on a device.

use crate::exec::Scratch;
use crate::program::Program;
use crate::syntax::{self, Ast, Space, Symbol};
use crate::{KernelError, Memory, ParseError, address, decode};
use std::fmt;
use std::sync::{Arc, OnceLock};

/// Parsed PTX. Cheap to clone.
#[derive(Clone)]
pub struct Module {
    ast: Arc<Ast>,
    /// By index in the module's functions.
    kernels: Arc<[OnceLock<Result<Kernel, KernelError>>]>,
}

/// A decoded entry point. Cheap to clone.
#[derive(Clone)]
pub struct Kernel(pub(crate) Arc<Program>);

/// A module's variables on one device, and working storage that its launches reuse.
pub struct Instance {
    pub(crate) variables: Variables,
    /// What `%globaltimer` and `%clock64` read at the start of the next launch.
    pub(crate) clock: u64,
    pub(crate) scratch: Scratch,
}

/// Global and constant variables, each made when it is first used.
pub(crate) struct Variables {
    pub ast: Arc<Ast>,
    memories: Vec<Option<Memory>>,
}

/// Where a parameter lies in [`Launch::params`](crate::Launch::params).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Param {
    /// Its first byte.
    pub offset: usize,
    /// Its size in bytes.
    pub size: usize,
}

impl Module {
    /// Parses PTX text. CRLF line ends and trailing NULs are fine.
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        let ast = Arc::new(syntax::parse(text)?);
        Ok(Self { kernels: ast.functions.iter().map(|_| OnceLock::new()).collect(), ast })
    }

    /// The names of the kernels, in the order of the text.
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        let kernels = self.ast.functions.iter().filter(|it| it.is_entry && it.is_defined);
        kernels.map(|kernel| self.ast.str(kernel.name))
    }

    /// The kernel called `name`, decoded on first use.
    pub fn kernel(&self, name: &str) -> Result<Kernel, KernelError> {
        match self.ast.symbols.get(name) {
            Some(&Symbol::Function(index))
                if self.ast.functions[index].is_entry && self.ast.functions[index].is_defined =>
            {
                let decode = || decode::decode(&self.ast, index).map(|it| Kernel(Arc::new(it)));
                self.kernels[index].get_or_init(decode).clone()
            }
            _ => Err(KernelError::NotFound {
                name: name.to_owned(),
                available: self.kernel_names().map(str::to_owned).collect(),
            }),
        }
    }

    /// The module's variables, at their initial values.
    pub fn instantiate(&self) -> Instance {
        let memories = vec![None; self.ast.globals.len()];
        let variables = Variables { ast: Arc::clone(&self.ast), memories };
        Instance { variables, clock: 0, scratch: Scratch::default() }
    }
}

impl Kernel {
    /// The entry's name.
    pub fn name(&self) -> &str {
        self.0.name()
    }

    /// The parameters, in order.
    pub fn params(&self) -> &[Param] {
        &self.0.params
    }

    /// The size of [`Launch::params`](crate::Launch::params).
    pub fn param_bytes(&self) -> usize {
        self.0.param_bytes()
    }

    /// The bytes of shared memory that the kernel declares with a size.
    pub fn static_shared_bytes(&self) -> usize {
        self.0.slots.bytes(Space::Shared) as usize
    }

    /// `.maxntid`: a block may have at most the product of these in threads.
    pub fn max_threads(&self) -> Option<[u32; 3]> {
        self.0.ast.functions[self.0.kernel].max_threads
    }

    /// `.reqntid`: the only block shape allowed.
    pub fn required_threads(&self) -> Option<[u32; 3]> {
        self.0.ast.functions[self.0.kernel].required_threads
    }
}

impl Instance {
    /// The global or constant variable called `name`, to read or to set between launches.
    pub fn variable(&mut self, name: &str) -> Option<&mut Memory> {
        match self.variables.ast.symbols.get(name)? {
            &Symbol::Global(index) => Some(self.variables.memory(index)),
            _ => None,
        }
    }
}

impl Variables {
    #[inline]
    pub fn memory(&mut self, index: usize) -> &mut Memory {
        self.memories[index].get_or_insert_with(|| initial_memory(&self.ast, index))
    }

    /// The size of a variable: its declared one, unless the host has replaced its memory.
    pub fn len(&self, index: usize) -> u64 {
        self.memories[index].as_ref().map_or(self.ast.globals[index].size, |it| it.len() as u64)
    }
}

#[cold]
fn initial_memory(ast: &Ast, index: usize) -> Memory {
    let variable = &ast.globals[index];
    let mut memory = Memory::new(variable.size as usize);
    memory.mark_initialised(0..memory.len());
    for (offset, bytes) in &variable.data {
        memory.write(*offset as usize, bytes);
    }
    for pointer in &variable.pointers {
        let target = ast.symbol(pointer.target).and_then(|it| address::of_symbol(ast, it));
        let bytes = target.unwrap_or(0).wrapping_add_signed(pointer.addend).to_le_bytes();
        memory.write(pointer.offset as usize, &bytes[pointer.bytes.clone()]);
    }
    memory
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Module").field(&self.kernel_names().collect::<Vec<_>>()).finish()
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.name()).finish()
    }
}

impl fmt::Debug for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Instance").finish_non_exhaustive()
    }
}
