//! The operations that only compute. `compute` gives them their meaning.

use crate::lanes::spread;
use crate::numeric::float::{Clamps, Round};
use crate::numeric::matrix::{Fragment, Product};
use crate::numeric::micro::Micro;
use crate::syntax::{Space, Ty};
use std::fmt;

/// An operation within each lane. Each of its sources is two rows, low then high.
///
/// Most are PTX's own, with the modifiers parsed. The last group serves the lowering of others.
#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Add(Ty),
    Sub(Ty),
    AddSat(Ty),
    SubSat(Ty),
    /// Like `Mad` with a third source of zero.
    Mul(Half, Ty),
    Mad(Half, Ty),
    MadSat(Half, Ty),
    Mad24 {
        half: Half,
        sat: bool,
        ty: Ty,
    },
    /// The fourth source is the carry, and the result is followed by the next.
    MadCarry(Half, Ty),
    SubCarry(Ty),
    Div(Ty),
    Rem(Ty),
    Extreme {
        which: Extreme,
        relu: bool,
        ty: Ty,
    },
    Abs(Ty),
    Neg(Ty),
    Sad(Ty),
    Video(super::Video),
    Dp4a(Ty, Ty),
    Dp2a(Half, Ty, Ty),

    /// In `f32`, to nearest. Other sums and products are an `Fma` with a constant.
    FAdd,
    FSub,
    FMul,
    Fma(Round, Clamps, Ty),
    FDiv(Precision, Clamps, Ty),
    Rcp(Precision, Clamps, Ty),
    Sqrt(Precision, Clamps, Ty),
    Approx(Approximation, Clamps, Ty),
    FExtreme {
        which: Extreme,
        nan: bool,
        xorsign: bool,
        clamps: Clamps,
        ty: Ty,
    },
    FAbs(Clamps, Ty),
    FNeg(Clamps, Ty),
    CopySign(Ty),
    TestP(Class, Ty),

    And(Ty),
    Or(Ty),
    Xor(Ty),
    CNot,
    Lop3 {
        table: u8,
    },
    Shl(Ty),
    Shr(Ty),
    Shf {
        left: bool,
        clamp: bool,
    },
    Brev(Ty),
    Popc,
    Clz(Ty),
    Bfind {
        shiftamt: bool,
        ty: Ty,
    },
    Bfi,
    Bfe(Ty),
    Bmsk {
        clamp: bool,
    },
    Szext {
        clamp: bool,
        ty: Ty,
    },
    Fns,
    Prmt,

    /// Of pairs, compares the low halves or the `high` ones.
    SetP {
        relation: Relation,
        ftz: bool,
        high: bool,
        ty: Ty,
    },
    SelP(Ty),
    Cvt(Conversion),
    /// Between integers, into a register of `width` bits.
    CvtInt {
        sat: bool,
        to: Ty,
        from: Ty,
        width: u32,
    },
    CvtPack(Ty),
    /// From one `f32`, and to one.
    ToMicro {
        format: Micro,
        relu: bool,
        rounds_up: bool,
        satfinite: bool,
    },
    FromMicro(Micro),
    IsSpaceP(Space),

    Mov,
    Mov64,
    /// The first source, with `bits` of the second put at `shift`.
    Insert {
        shift: u32,
        bits: u32,
    },
    /// Extends the `bits` at `shift` to `width` bits.
    Extract {
        shift: u32,
        bits: u32,
        signed: bool,
        width: u32,
    },
    /// The selector of a `Prmt` that a mode picks from four.
    Selector([u16; 4]),
    /// Whether a number is zero or more, as `slct` sees it.
    IsPositive {
        ftz: bool,
        ty: Ty,
    },
    /// `truth` in each half whose predicate holds.
    Truths {
        truth: u32,
    },
    /// Whether a number is in a range, and a guard passes.
    InRange {
        start: u32,
        end: u32,
        negated: bool,
    },
    /// From a matrix's address, its stride and the lane: the address of one of that lane's elements.
    Locate {
        fragment: Fragment,
        element: u32,
        contiguous: bool,
    },
    /// The arrivals that an `mbarrier`'s token says were pending.
    BarrierPending,
    /// A shared address, in the block of some rank.
    MapShared,
    /// Its sources are single rows.
    Texture(crate::texture::Step),
}

/// Which part of a product is kept, or of a source is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Half {
    Lo,
    Hi,
    Wide,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extreme {
    Min,
    Max,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    Approx,
    Exact(Round),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Approximation {
    Rsqrt,
    Sin,
    Cos,
    Lg2,
    Ex2,
    Tanh,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Finite,
    Infinite,
    Number,
    NotANumber,
    Normal,
    Subnormal,
}

/// The outcomes for which a comparison holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Relation(u8);

impl Relation {
    pub const EQUAL: Self = Self(2);

    /// By the set of outcomes: less, equal, greater and unordered, from the lowest bit.
    const NAMES: [&str; 15] =
        ["", "lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"];

    pub fn parse(name: &str) -> Option<Self> {
        let name = match name {
            "" => return None,
            "lo" => "lt",
            "ls" => "le",
            "hi" => "gt",
            "hs" => "ge",
            name => name,
        };
        Self::NAMES.iter().position(|&it| it == name).map(|outcomes| Self(outcomes as u8))
    }

    /// For less, equal, greater and unordered: all ones if it holds.
    #[inline(always)]
    pub fn outcomes(self) -> [u32; 4] {
        let holds = |bit: u8| spread(self.0 & bit != 0);
        [holds(1), holds(2), holds(4), holds(8)]
    }
}

impl fmt::Debug for Relation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[usize::from(self.0)])
    }
}

/// A conversion to or from a float type.
#[derive(Clone, Copy, Debug)]
pub struct Conversion {
    pub round: Round,
    /// Whether the value is rounded to an integer.
    pub integral: bool,
    pub clamps: Clamps,
    pub satfinite: bool,
    pub to: Ty,
    pub from: Ty,
    /// The bits of the destination register.
    pub width: u32,
}

impl Conversion {
    /// Whether two sources become one pair.
    pub fn packs(self) -> bool {
        self.to.is_pair() && !self.from.is_pair()
    }
}

/// How `atom`, `red` and `redux` combine two integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
    Inc,
    Dec,
}

/// What an atomic does to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update {
    Exch,
    Cas,
    Integer(Reduction, Ty),
    /// On each of `count` elements: their sum, or else an extreme.
    Float {
        extreme: Option<Extreme>,
        ty: Ty,
        count: u32,
    },
}

impl Update {
    /// Whether it sets, and does not accumulate, so that a thread may test first whether it is needed.
    pub fn is_idempotent(self) -> bool {
        matches!(
            self,
            Self::Exch
                | Self::Cas
                | Self::Integer(Reduction::Min | Reduction::Max, _)
                | Self::Float { extreme: Some(_), .. }
        )
    }
}

/// An operation that lanes wait for each other to do.
#[derive(Clone, Debug)]
pub enum Collective {
    /// `bar.warp.sync`, the only one that orders memory.
    Sync,
    /// Brings a whole warp together for a matrix instruction.
    Converge,
    /// `s[1..]` = value, lane operand, clamp and segment mask. `d` = value, whether in range.
    Shuffle(ShuffleMode),
    /// Every result depends on every source.
    Tally(Tally),
    /// Moves bits between lanes.
    Permute(Permutation),
    Mma(Box<Product>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShuffleMode {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, Debug)]
pub enum Tally {
    All,
    Any,
    Uni,
    Ballot,
    MatchAny,
    MatchAll,
    Redux(Reduction, Ty),
    FRedux { which: Extreme, nan: bool },
    Elect,
}

/// Of 8 by 8 matrices of halfwords, each in one row.
#[derive(Clone, Copy, Debug)]
pub enum Permutation {
    Move {
        trans: bool,
    },
    /// From the 16-byte lines that eight lanes have each loaded, and back.
    FromLines {
        trans: bool,
    },
    ToLines {
        trans: bool,
    },
}

/// How undefined bits pass through an [`Operation`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// The destination is the first source.
    Copy,
    /// The operation only moves bits of its first so many sources, as the others direct.
    Moves(u8),
    And,
    Or,
    /// Each bit of the result depends on the same bit of each source.
    Bitwise,
    /// Each half of the result depends on the same half of each source.
    Halves,
    /// The low half of the result depends on the second source, and the high half on the first.
    Pack,
    /// Every bit depends on every other.
    Mixes,
}

impl Operation {
    pub fn flow(self) -> Flow {
        use Operation::*;
        match self {
            Mov | Mov64 => Flow::Copy,
            And(_) => Flow::And,
            Or(_) => Flow::Or,
            Xor(_) | Lop3 { .. } => Flow::Bitwise,
            Shl(_)
            | Shr(_)
            | Brev(_)
            | Bfe(_)
            | Szext { .. }
            | Extract { .. }
            | CvtInt { sat: false, .. } => Flow::Moves(1),
            Shf { .. } | Bfi | Prmt | SelP(_) | Insert { .. } => Flow::Moves(2),
            Fma(.., ty) | Approx(.., ty) | FExtreme { ty, .. } | FAbs(_, ty) | FNeg(_, ty)
                if ty.is_pair() =>
            {
                Flow::Halves
            }
            Cvt(conversion) if conversion.packs() && conversion.to.bits() == 32 => Flow::Pack,
            _ => Flow::Mixes,
        }
    }

    /// Whether the result is its source as an integer of another width.
    pub fn resizes(self) -> bool {
        matches!(self, Self::Extract { shift: 0, .. } | Self::CvtInt { sat: false, .. })
    }
}
