//! Finds the shared variable that an address is computed from.
//!
//! Shared variables lie side by side. An access that knows its variable is held to that one, however far
//! it strays.

use crate::ir::{Inst, Op, Operation, Preload};
use crate::lanes::Reg;
use rustc_hash::FxHashMap;

/// Each pass follows values once more around loops. A function that needs more is left as it is.
const MOST_PASSES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// Nothing that writes the row has been seen yet.
    Unseen,
    /// No variable's address went into it.
    Number,
    /// One variable's address, plus numbers.
    Variable(u16),
    Mixed,
}

impl Origin {
    fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unseen, it) | (it, Self::Unseen) => it,
            _ if self == other => self,
            _ => Self::Mixed,
        }
    }

    fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unseen, _) | (_, Self::Unseen) => Self::Unseen,
            (Self::Number, it) | (it, Self::Number) => it,
            _ => Self::Mixed,
        }
    }

    /// After any other arithmetic.
    fn scrambled(self) -> Self {
        if let Self::Variable(_) = self { Self::Mixed } else { self }
    }
}

pub fn mark(code: &mut [Inst], preloads: &[Option<Preload>]) {
    let is_seed = |row: Reg| matches!(preloads[row as usize], Some(Preload::Shared { .. }));
    if !code.iter().flat_map(Inst::reads).any(is_seed) {
        return;
    }
    let mut origins = FxHashMap::<Reg, Origin>::default();
    let origin = |origins: &FxHashMap<Reg, Origin>, row: Reg| match preloads[row as usize] {
        Some(Preload::Shared { variable, .. }) => Origin::Variable(variable),
        Some(_) => Origin::Number,
        None => origins.get(&row).copied().unwrap_or(Origin::Unseen),
    };
    let has_settled = (0..MOST_PASSES).any(|_| {
        let mut has_changed = false;
        for inst in code.iter() {
            for (word, &row) in inst.operands.dst.iter().enumerate() {
                let old = origin(&origins, row);
                let new = old.or(result(inst, word, |row| origin(&origins, row)));
                has_changed |= new != old;
                origins.insert(row, new);
            }
        }
        !has_changed
    });
    for inst in code.iter_mut().filter(|_| has_settled) {
        if let Some(access) = inst.op.access_mut()
            && let Origin::Variable(variable) = origin(&origins, inst.operands.src[0])
        {
            access.variable = Some(variable);
        }
    }
}

/// The origin of one word of an instruction's result.
fn result(inst: &Inst, word: usize, origin: impl Fn(Reg) -> Origin) -> Origin {
    use Operation::*;
    let Op::Compute(operation) = inst.op else { return Origin::Number };
    let src = &inst.operands.src;
    // Each source is two rows, and a shared address is in the low one.
    let source = |nth: usize| src.get(2 * nth).map_or(Origin::Number, |&row| origin(row));
    let scrambled = |sources: std::ops::Range<usize>| {
        sources.map(|it| source(it).scrambled()).fold(Origin::Number, Origin::plus)
    };
    match operation {
        Mov | Mov64 => origin(src[word]),
        Add(_) | Sub(_) | Mad(..) | SelP(_) | Extract { .. } | CvtInt { .. } if word > 0 => Origin::Number,
        Add(_) => source(0).plus(source(1)),
        MapShared => source(0),
        Sub(_) => source(0).plus(scrambled(1..2)),
        Mad(..) => source(2).plus(scrambled(0..2)),
        SelP(_) => source(0).or(source(1)),
        _ if operation.resizes() => source(0),
        _ => src.iter().map(|&row| origin(row).scrambled()).fold(Origin::Number, Origin::plus),
    }
}
