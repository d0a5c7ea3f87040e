//! Finds loads whose values only guarded stores use.
//!
//! Given more threads than elements, Triton has several threads load each element and one of them
//! store it. A lane that drops what it loaded races with nothing. So such a load gets the guards
//! of those stores as further sources, and only their lanes are checked.

use super::simplify::branch_targets;
use crate::ir::{Inst, Op, Order, Users};
use crate::lanes::Reg;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

/// The most guards that one load is given.
const MOST_GUARDS: usize = 4;

/// Who needs the value in a row.
#[derive(Clone, Default)]
struct Need {
    users: Users,
    guards: SmallVec<[Reg; MOST_GUARDS]>,
}

impl Need {
    fn of(users: Users) -> Self {
        Self { users, guards: SmallVec::new() }
    }

    fn join(&mut self, other: &Self) {
        self.users = self.users.max(other.users);
        for &guard in &other.guards {
            if self.guards.len() == MOST_GUARDS && !self.guards.contains(&guard) {
                self.users = Users::All;
            } else if !self.guards.contains(&guard) {
                self.guards.push(guard);
            }
        }
    }
}

fn is_guarded_store(inst: &Inst) -> bool {
    matches!(inst.op, Op::Store(_)) && inst.guard.is_some_and(|guard| guard.flip == 0)
}

pub fn count(rows: impl Iterator<Item = Reg>) -> FxHashMap<Reg, u32> {
    let mut counts = FxHashMap::default();
    rows.for_each(|row| *counts.entry(row).or_default() += 1);
    counts
}

pub fn mark(code: &mut [Inst]) {
    if !code.iter().any(is_guarded_store) {
        return;
    }
    let reads = count(code.iter().flat_map(Inst::reads));
    let writes = count(code.iter().flat_map(|inst| inst.operands.dst.iter().copied()));
    let is_target = branch_targets(code);
    let is_straight = |inst: &Inst| {
        matches!(inst.op, Op::Compute(..) | Op::Load(_) | Op::Store(_) | Op::Collective(_) | Op::Nop)
    };
    let mut start = 0;
    for end in 1..=code.len() {
        if end == code.len() || is_target[end] || !is_straight(&code[end]) || !is_straight(&code[start]) {
            let stretch = &mut code[std::mem::replace(&mut start, end)..end];
            if stretch.iter().any(is_guarded_store) {
                mark_stretch(stretch, &reads, &writes);
            }
        }
    }
}

/// `code` runs from its start to its end. `reads` and `writes` count those of the whole function.
fn mark_stretch(code: &mut [Inst], reads: &FxHashMap<Reg, u32>, writes: &FxHashMap<Reg, u32>) {
    // The rows that could be computed at the start, and those whose values there are read.
    let (mut early, mut written, mut inherited) =
        <(FxHashSet<Reg>, FxHashSet<Reg>, FxHashSet<Reg>)>::default();
    for inst in code.iter() {
        inherited.extend(inst.reads().filter(|row| !written.contains(row)));
        let dst = &inst.operands.dst;
        if matches!(inst.op, Op::Compute(..))
            && inst.guard.is_none()
            && inst.reads().all(|row| early.contains(&row) || !written.contains(&row))
            && dst.iter().all(|row| writes[row] == 1 && !inherited.contains(row))
        {
            early.extend(dst);
        }
        written.extend(dst);
    }

    let own_reads = count(code.iter().flat_map(Inst::reads));
    let escapes = |row: &&Reg| inherited.contains(row) || own_reads.get(row) != reads.get(row);
    let mut needs: FxHashMap<Reg, Need> =
        written.iter().filter(escapes).map(|&row| (row, Need::of(Users::All))).collect();
    let mut wanted_early = FxHashSet::default();
    for inst in code.iter_mut().rev() {
        let mut need = Need::default();
        inst.operands.dst.iter().filter_map(|row| needs.get(row)).for_each(|it| need.join(it));
        let guard = inst.guard.map(|guard| guard.predicate);
        let is_known_early = guard.is_some_and(|row| early.contains(&row) || !written.contains(&row));
        let data = match inst.op {
            Op::Compute(..) => 0,
            Op::Collective(_) => {
                need.users = need.users.max(Users::GuardedWarps);
                1
            }
            Op::Store(_) if is_guarded_store(inst) && is_known_early => {
                need.guards.extend(guard);
                2
            }
            _ => inst.operands.src.len(),
        };
        let (steering, data) = inst.operands.src.split_at(data);
        data.iter().for_each(|&row| needs.entry(row).or_default().join(&need));
        needs.extend(steering.iter().copied().chain(guard).map(|row| (row, Need::of(Users::All))));
        if let Op::Load(access) = &mut inst.op
            && access.order == Order::Plain
            && need.users != Users::All
            && !need.guards.is_empty()
        {
            access.users = need.users;
            inst.operands.src.extend_from_slice(&need.guards);
            wanted_early.extend(need.guards);
        }
    }
    hoist(code, wanted_early, &early);
}

/// Moves what computes `wanted` to the start, so that a load can read it.
fn hoist(code: &mut [Inst], mut wanted: FxHashSet<Reg>, early: &FxHashSet<Reg>) {
    let computes = |inst: &Inst, wanted: &FxHashSet<Reg>| {
        inst.operands.dst.iter().any(|row| wanted.contains(row) && early.contains(row))
    };
    for inst in code.iter().rev() {
        if computes(inst, &wanted) {
            wanted.extend(inst.reads());
        }
    }
    code.sort_by_key(|inst| !computes(inst, &wanted));
}
