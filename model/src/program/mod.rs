//! Programs: validated trees of steps over numbered allocations.

/// A validated program.
#[derive(Clone, Debug)]
pub struct Program {}
