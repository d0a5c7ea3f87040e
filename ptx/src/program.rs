//! A decoded kernel: what `decode` makes and `exec` runs.

use crate::lanes::{LaneFn, Mask, Operands, Reg, Row};
use crate::syntax::{Ast, Space, Span};
use crate::{Param, SourceLine};
use rustc_hash::FxHashMap;
use std::{ops::Range, sync::Arc};

/// An index into [`Program::code`].
pub type Pc = u32;

/// A kernel, linked with every function that it may call.
pub struct Program {
    pub ast: Arc<Ast>,
    /// The kernel's index in [`Ast::functions`].
    pub kernel: usize,
    /// Callees come before their callers, so that lanes in a call catch up with the rest.
    pub code: Vec<Inst>,
    pub entry: Pc,
    /// For each instruction and the end, how many PTX instructions come before it.
    pub counts: Vec<u32>,
    /// The instruction of each [`Access::site`].
    pub sites: Vec<Pc>,
    /// By index in [`Ast::functions`].
    pub functions: FxHashMap<usize, Function>,
    /// The first rows of a warp, which no instruction writes.
    pub preloads: Vec<Preload>,
    pub rows: usize,
    pub params: Vec<Param>,
    pub slots: Slots,
    pub arena: Arena,
    /// Whether one thread alone can race: with its own copies, or its own non-coherent loads.
    pub races_with_itself: bool,
    /// Whether it has strong accesses that could be both sides of a handshake.
    pub may_handshake: bool,
    /// Whether any of its accesses [polls](Access::polls).
    pub polls: bool,
    pub inlined_calls: Vec<InlinedCall>,
}

/// A call whose function was put in its place.
pub struct InlinedCall {
    pub location: Option<u32>,
    /// The inlined call that this one stands in.
    pub within: Option<u32>,
}

pub struct Function {
    /// Its [`Op::Enter`].
    pub entry: Pc,
    /// The rows that a recursive call must save.
    pub rows: Range<Reg>,
    pub result_rows: usize,
}

/// The variables that have 32-bit addresses.
#[derive(Default)]
pub struct Slots {
    pub shared: Vec<Slot>,
    pub local: Vec<Slot>,
    /// The parameters whose addresses are taken.
    pub params: Vec<Slot>,
}

pub struct Slot {
    pub name: String,
    /// `None` for dynamic shared memory.
    pub size: Option<u64>,
    /// Whether a shared variable starts as zeros, as only the part that CUDA reserves does.
    pub is_zeroed: bool,
    /// For a local variable, the distance to its next copy; for a shared one, its alignment; for a
    /// parameter, its offset.
    pub spacing: u64,
}

/// A block's shared memory, in which a shared address is an offset.
pub struct Arena {
    /// For each shared variable, its start and its size, unless it is the dynamic one.
    pub variables: Vec<(u32, Option<u32>)>,
    /// Their indices, by start.
    pub order: Vec<usize>,
}

impl Arena {
    #[inline(always)]
    pub fn bounds(&self, variable: usize, dynamic_bytes: u32) -> Range<u32> {
        let (start, size) = self.variables[variable];
        start..start + size.unwrap_or(dynamic_bytes)
    }

    pub fn bytes(&self, dynamic_bytes: u32) -> u32 {
        self.order.last().map_or(0, |&last| self.bounds(last, dynamic_bytes).end)
    }

    /// The variable that holds `address`, or else the nearest.
    #[inline(always)]
    pub fn variable_near(&self, address: u32, dynamic_bytes: u32) -> Option<usize> {
        let address = address.cast_signed().max(0).cast_unsigned();
        let next = self.order.partition_point(|&it| self.variables[it].0 <= address);
        let (&below, above) = (self.order.get(next.saturating_sub(1))?, self.order.get(next));
        let past = address.saturating_sub(self.bounds(below, dynamic_bytes).end);
        Some(*above.filter(|&&it| self.variables[it].0 - address < past).unwrap_or(&below))
    }
}

impl Slots {
    pub fn of(&self, space: Space) -> &[Slot] {
        match space {
            Space::Shared => &self.shared,
            Space::Local => &self.local,
            _ => &self.params,
        }
    }

    /// The size of all the sized variables in `space`.
    pub fn bytes(&self, space: Space) -> u64 {
        self.of(space).iter().filter_map(|slot| slot.size).sum()
    }
}

/// A value that stays the same while a thread runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Preload {
    Constant(u32),
    /// Four bytes of the parameters, at this offset.
    Param(u32),
    /// A word of the address of a global variable, plus an offset.
    Global {
        variable: u32,
        offset: i64,
        is_high: bool,
    },
    /// The address of a shared variable, plus an offset.
    Shared {
        variable: u16,
        offset: u32,
    },
    ThreadIndex(u8),
    BlockSize(u8),
    BlockIndex(u8),
    GridSize(u8),
    Lane,
    Warp,
    Multiprocessor,
    DynamicSharedBytes,
    /// The high word of the workspace's address in a cooperative launch, and otherwise 0.
    Workspace,
}

pub struct Inst {
    pub op: Op,
    pub guard: Option<Guard>,
    pub operands: Operands,
    /// The PTX instruction that this is a part of.
    pub name: Span,
    pub location: Option<u32>,
    /// An index into [`Program::inlined_calls`].
    pub within: Option<u32>,
    /// How many PTX instructions this counts as.
    pub weight: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    pub predicate: Reg,
    /// All lanes if the guard is negated, and otherwise none.
    pub flip: Mask,
}

/// In the comments, `d` are an instruction's destination rows and `s` its source rows. An
/// address is two rows.
pub enum Op {
    Compute(LaneFn, Flow),
    /// `d` = the words at address `s`. Any further sources are the guards of [`Access::users`].
    Load(Access),
    /// Checks for races the earlier load whose value is about to be used. `s` = its address.
    Use(Access),
    /// `s` = address, words.
    Store(Access),
    /// `d` = the old words, if they are wanted. `s` = address, one or two operands.
    Atomic(Access, Box<Update>),
    /// Starts the store of a `cp.async`; `s` as for a store.
    AsyncStore(Access),
    AsyncCommit,
    /// Completes all but this many of the latest groups, or else every copy.
    AsyncWait(Option<u32>),
    /// Leaves the copies so far to whoever waits on the `mbarrier` at address `s`.
    AsyncHandOver(Access),
    Fence(Scope, Order),
    /// `s[0]` = the lanes that take part.
    Collective(Box<Collective>),
    ActiveMask,
    /// `s` = the barrier's number, the thread count or 0, and a predicate to reduce into `d`.
    Barrier(Barrier),
    /// Reads the clock into two rows.
    Clock,
    Sleep,
    Branch(Pc),
    /// `s[0]` chooses the target.
    Switch(Box<[Pc]>),
    /// `s` = the function's address, arguments. `d` = results.
    Call,
    /// Heads a function. A call sets its `d`: the depth of recursion, then the parameters.
    Enter,
    /// `s` = results.
    Return,
    Exit,
    Trap,
    /// `s` = the arguments of `vprintf`.
    Printf,
    /// `s` = the arguments of `__assertfail`.
    AssertFail,
    /// Waits for the kernels before this one to end.
    GridWait,
    Nop,
}

/// How undefined bits pass through an [`Op::Compute`].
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

#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub space: Space,
    /// In bytes: a power of two.
    pub width: u32,
    pub offset: i64,
    pub order: Order,
    pub scope: Scope,
    /// Whether the value read steers a branch, so that the thread may be waiting for another.
    pub polls: bool,
    /// Whether this volatile load watches a flag, as opposed to fetching data.
    pub is_flag: bool,
    /// Whether this load is `.nc`, which promises that nothing writes the memory meanwhile.
    pub is_non_coherent: bool,
    /// Whether it is the load or the store of a volatile update, such as `*p += x`.
    pub is_update: bool,
    /// Whether this load is `.cg`, which in practice sees what other blocks have written.
    pub skips_nearest_cache: bool,
    /// Whether it is the load or the store of a `cp.async`.
    pub is_async: bool,
    /// Whether this store's value is computed in floating point from a butterfly of shuffles.
    pub is_reduction: bool,
    /// Whether this load's value goes into a vote, a shuffle or a matrix instruction.
    pub feeds_warp: bool,
    /// The shared variable that the address is computed from, if that is known.
    pub variable: Option<u16>,
    pub roles: Roles,
    pub users: Users,
    /// Numbers the kernel's accesses densely.
    pub site: u32,
}

/// What a strong access to global memory may be in a handshake between blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Roles {
    /// Whether no loaded value goes into its address.
    pub has_fixed_address: bool,
    /// Whether it is a load, or an atomic with an operand of zero that stands for one.
    pub only_fetches: bool,
    /// Whether it fetches a value that is taken as final.
    pub fetches_data: bool,
    /// Whether it stores a fixed value at a fixed address.
    pub raises_flag: bool,
}

/// Which lanes use what they load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Users {
    /// Those in which one of some guards holds.
    #[default]
    GuardedLanes,
    /// Every lane of a warp that has one such.
    GuardedWarps,
    All,
    /// Those that reach an [`Op::Use`].
    Later,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Plain,
    Volatile,
    Relaxed,
    Acquire,
    Release,
    AcquireRelease,
    /// Of a fence: all such are in one order.
    Sequential,
}

impl Order {
    pub fn acquires(self) -> bool {
        matches!(self, Self::Acquire | Self::AcquireRelease | Self::Sequential)
    }

    pub fn releases(self) -> bool {
        matches!(self, Self::Release | Self::AcquireRelease | Self::Sequential)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Block,
    Device,
}

/// An atomic operation.
pub struct Update {
    /// From the old value, the operands, and whether the memory is shared.
    pub apply: Box<dyn Fn(u128, u128, u128, bool) -> u128 + Send + Sync>,
    pub kind: UpdateKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpdateKind {
    Exchange,
    CompareAndSwap,
    /// A minimum or a maximum.
    Extreme,
    Other,
}

/// From the sources after the mask, and the lanes that take part, to the destinations.
pub type WarpFn = Box<dyn Fn(&[Row], Mask, &mut [Row]) + Send + Sync>;

/// An operation that lanes wait for each other to do.
pub enum Collective {
    /// `bar.warp.sync`, the only one that orders memory.
    Sync,
    /// Brings a whole warp together for a matrix instruction.
    Converge,
    /// `s[1..]` = value, lane operand, clamp and segment mask. `d` = value, whether in range.
    Shuffle(ShuffleMode),
    /// Every result depends on every source.
    Reduce(WarpFn),
    /// Moves bits between lanes.
    Permute(WarpFn),
    /// An operation, and the same on masks of undefined bits.
    Matrix(WarpFn, WarpFn),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShuffleMode {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Barrier {
    pub mode: BarrierMode,
    /// Whether all of a warp must arrive at the same instruction.
    pub aligned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BarrierMode {
    Sync,
    Arrive,
    Count,
    All,
    Any,
}

impl Op {
    pub fn access(&self) -> Option<&Access> {
        match self {
            Self::Load(it) | Self::Use(it) | Self::Store(it) | Self::Atomic(it, _) | Self::AsyncStore(it) => {
                Some(it)
            }
            _ => None,
        }
    }

    pub fn access_mut(&mut self) -> Option<&mut Access> {
        match self {
            Self::Load(it) | Self::Use(it) | Self::Store(it) | Self::Atomic(it, _) | Self::AsyncStore(it) => {
                Some(it)
            }
            _ => None,
        }
    }

    pub fn targets(&self) -> &[Pc] {
        match self {
            Self::Branch(target) => std::slice::from_ref(target),
            Self::Switch(targets) => targets,
            _ => &[],
        }
    }

    pub fn targets_mut(&mut self) -> &mut [Pc] {
        match self {
            Self::Branch(target) => std::slice::from_mut(target),
            Self::Switch(targets) => targets,
            _ => &mut [],
        }
    }
}

impl Inst {
    /// Every row that the instruction reads, its guard included.
    pub fn reads(&self) -> impl Iterator<Item = Reg> {
        self.operands.src.iter().copied().chain(self.guard.map(|guard| guard.predicate))
    }

    pub fn reads_mut(&mut self) -> impl Iterator<Item = &mut Reg> {
        self.operands.src.iter_mut().chain(self.guard.as_mut().map(|guard| &mut guard.predicate))
    }

    pub fn falls_through(&self) -> bool {
        use Op::*;
        self.guard.is_some() || !matches!(self.op, Branch(_) | Switch(_) | Return | Exit | Trap | AssertFail)
    }
}

impl Program {
    pub fn name(&self) -> &str {
        self.ast.str(self.ast.functions[self.kernel].name)
    }

    pub fn param_bytes(&self) -> usize {
        self.params.last().map_or(0, |last| last.offset + last.size)
    }

    pub fn op_at(&self, site: usize) -> &Op {
        &self.code[self.sites[site] as usize].op
    }

    pub fn access_at(&self, site: usize) -> Option<&Access> {
        self.op_at(site).access()
    }

    /// Whether two instructions are one in the PTX, though inlining may have copied it.
    pub fn is_same_text(&self, a: Pc, b: Pc) -> bool {
        a == b || self.code[a as usize].name == self.code[b as usize].name
    }

    /// The source lines of an instruction, from the innermost, through the calls that were inlined.
    pub fn source_lines(&self, pc: Pc) -> impl Iterator<Item = SourceLine> {
        let (inst, call) = (&self.code[pc as usize], |index: u32| &self.inlined_calls[index as usize]);
        let calls = std::iter::successors(inst.within.map(call), move |it| it.within.map(call));
        let locations = [inst.location].into_iter().chain(calls.map(|it| it.location));
        let lines = locations.flat_map(|location| self.ast.source_lines(location));
        lines.map(|(file, line, column)| SourceLine { file: file.into(), line, column })
    }

    /// Whether some path within one function leads from `from` to `to`.
    pub fn reaches(&self, from: Pc, to: Pc) -> bool {
        let mut seen = vec![false; self.code.len()];
        let mut pending = vec![from];
        while let Some(pc) = pending.pop() {
            if !std::mem::replace(&mut seen[pc as usize], true) {
                let inst = &self.code[pc as usize];
                pending.extend(inst.op.targets());
                pending.extend(inst.falls_through().then_some(pc + 1));
            }
        }
        seen[to as usize]
    }
}
