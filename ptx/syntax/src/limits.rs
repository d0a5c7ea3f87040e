//! What [`parse`](crate::parse) accepts. Past a limit, it refuses and names it.

/// Bytes of PTX text in a module.
pub const TEXT_BYTES: usize = 256 << 20;
/// Nesting of braces and parentheses.
pub const NESTING: usize = 128;
/// Bytes of one variable, and of all of a module's global and constant variables.
pub const VARIABLE_BYTES: u64 = 2 << 30;
/// Global and constant variables in a module.
pub const MODULE_VARIABLES: usize = 12_000;
