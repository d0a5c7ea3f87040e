//! The video instructions, which compute on bytes and halfwords of registers.

use super::{Reduction, Relation};

/// Each source has been widened to 64 bits, or its parts have been put in their places.
#[derive(Clone, Copy, Debug)]
pub struct Video {
    pub kind: VideoKind,
    /// Whether the result, `a` and `b` are signed.
    pub signed: [bool; 3],
    pub sat: bool,
    /// The width of a part of the result.
    pub bits: u8,
    /// The parts of the result that are computed. The rest come from `c`.
    pub parts: u8,
    pub is_simd: bool,
    /// How the results are combined with `c`, if they are not merged into it.
    pub secondary: Option<Reduction>,
}

#[derive(Clone, Copy, Debug)]
pub enum VideoKind {
    Add,
    Sub,
    Average,
    AbsDiff,
    Min,
    Max,
    Set(Relation),
    Shift { left: bool, clamp: bool },
    Mad { negates_product: bool, negates_addend: bool, plus_one: bool, shift: u8 },
}
