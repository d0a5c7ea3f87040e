//! What the parser and the interpreter accept. Past a limit, they refuse and name it.

pub use crate::syntax::limits::{MODULE_VARIABLES, NESTING, TEXT_BYTES, VARIABLE_BYTES};

/// Decoded instructions in a kernel and the functions that it calls.
pub const INSTRUCTIONS: usize = 1 << 21;
/// 32-bit registers that a kernel and its functions name, counting those that pass arguments.
pub const REGISTERS: usize = 1 << 22;
/// 32-bit registers and distinct constants that a thread holds at one time.
pub const LIVE_REGISTERS: usize = 1 << 15;
/// Bytes of a kernel's or a function's parameters.
pub const PARAM_BYTES: u64 = 32_764;
/// Bytes of a block's shared memory, static and dynamic.
pub const SHARED_BYTES: u64 = 256 << 10;
/// Bytes of a thread's local memory, and of the registers that its recursive calls save.
pub const LOCAL_BYTES: u64 = 512 << 10;
/// Shared variables in a kernel, and likewise local variables and addressed parameters.
pub const KERNEL_VARIABLES: usize = 1023;
/// Depth of calls.
pub const CALL_DEPTH: usize = 2048;
/// Threads in a block.
pub const BLOCK_THREADS: u64 = 1024;
/// Blocks in a cluster.
pub const CLUSTER_BLOCKS: u64 = 16;
/// Blocks in a grid. A GPU takes more, but the interpreter would not reach their end.
pub const GRID_BLOCKS: u64 = u32::MAX as u64;
/// Multiprocessors of the simulated GPU, as on an H100.
pub const MULTIPROCESSORS: u32 = 132;
/// Blocks that run side by side while they wait for each other.
pub const RESIDENT_BLOCKS: usize = MULTIPROCESSORS as usize * 32;
/// Host bytes for the registers and memory of the blocks that run side by side.
pub const RESIDENT_BYTES: u64 = 4 << 30;
/// Bytes that a launch prints. Later output is dropped, as on a GPU.
pub const OUTPUT_BYTES: usize = 8 << 20;
/// The bytes that one call of a function may take with `alloca`. A GPU's whole stack has 1 KiB by default.
pub const ALLOCA_BYTES: u64 = 16 << 10;
