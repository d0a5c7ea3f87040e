//! The instructions of Hopper's asynchronous units, and of the barriers that they signal.

use super::{Order, Update};
use crate::numeric::matrix::Fragment;
use crate::numeric::strip::Sparsity;
use crate::numeric::tensor::Arithmetic;
use crate::syntax::Ty;

/// What is done to an `mbarrier`. `s` = its address, then a count or a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mbarrier {
    Init,
    /// `d` = a token. If it `expects`, the count is of bytes, and one thread arrives.
    Arrive {
        order: Order,
        drops: bool,
        expects: bool,
        must_not_complete: bool,
    },
    ExpectBytes,
    CompleteBytes,
    /// `d` = whether the phase of a token, or of a parity, is over.
    Test {
        order: Order,
        parity: bool,
    },
}

/// A bulk copy. `s` = an address in shared memory, the other end's address, the `mbarrier`'s, the blocks that it is
/// sent to, and then its size, its words, or its coordinates and im2col offsets.
#[derive(Clone, Copy, Debug)]
pub struct Bulk {
    pub route: Route,
    pub tensor: Option<Tensor>,
    /// How it is combined with what is there. A tensor's map has the type.
    pub reduction: Option<(Update, Ty)>,
    pub is_multicast: bool,
}

impl Bulk {
    pub const OTHER: usize = 2;
    pub const BARRIER: usize = 4;
    pub const BLOCKS: usize = 5;
    pub const REST: usize = 6;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// From global memory, and to it.
    Load,
    Store,
    /// From the block's own shared memory to another's.
    Across,
    /// From registers, as `st.async` does.
    Words,
}

#[derive(Clone, Copy, Debug)]
pub struct Tensor {
    pub rank: usize,
    pub is_im2col: bool,
}

/// `d += a × b` by four warps. `s` = the descriptors of `b` and of `a`, whether to add to `d`, the metadata, and `a`
/// if it is in registers. Then comes `d` again.
#[derive(Clone, Copy, Debug)]
pub struct Wgmma {
    /// A warp's 16 rows.
    pub a: Fragment,
    pub b: Ty,
    pub columns: u32,
    pub arithmetic: Arithmetic,
    pub is_a_shared: bool,
    /// For `a` and `b`: whether its lines run across memory.
    pub transposed: [bool; 2],
    pub negates: bool,
    pub sparsity: Option<Sparsity>,
}

impl Wgmma {
    pub const A: usize = 2;
    pub const ADDS: usize = 4;
    pub const METADATA: usize = 5;
    pub const REGISTERS: usize = 6;
}

/// The instructions that start no work of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    BulkCommit,
    /// Completes all but so many of the latest groups, or only their reading.
    BulkWait {
        pending: u32,
        reads_only: bool,
    },
    WgmmaFence,
    WgmmaCommit,
    WgmmaWait(u32),
    /// Shows what threads have written to the asynchronous units.
    ProxyFence {
        shared: bool,
        global: bool,
    },
    ClusterArrive {
        releases: bool,
    },
    ClusterWait,
    /// `setmaxnreg`.
    Registers {
        count: u32,
        grows: bool,
    },
}
