//! Removes the work that compilers leave for a GPU's own assembler to remove.

use crate::ir::{Inst, Op, Operation, Pc, Preload};
use crate::lanes::Reg;
use rustc_hash::{FxHashMap, FxHashSet};

/// Replaces registers that only ever copy a preloaded row, or are never written, by that row or
/// by `zero`, and drops the results of atomics that nothing reads.
pub fn simplify(code: &mut Vec<Inst>, preloads: &[Option<Preload>], zero: Reg) {
    let mut writes = FxHashMap::<Reg, u32>::default();
    for &row in code.iter().flat_map(|inst| &inst.operands.dst) {
        *writes.entry(row).or_default() += 1;
    }
    let is_preloaded = |row: Reg| preloads[row as usize].is_some();
    let mut aliases = FxHashMap::default();
    let rename = |inst: &mut Inst, aliases: &FxHashMap<Reg, Reg>| {
        for row in inst.reads_mut().filter(|row| !is_preloaded(**row)) {
            let unaliased = if writes.contains_key(row) { *row } else { zero };
            *row = aliases.get(row).copied().unwrap_or(unaliased);
        }
    };
    for inst in code.iter_mut() {
        rename(inst, &aliases);
        let pairs = inst.operands.dst.iter().copied().zip(inst.operands.src.iter().copied());
        if matches!(inst.op, Op::Compute(Operation::Mov | Operation::Mov64))
            && pairs.clone().all(|(to, from)| writes[&to] == 1 && is_preloaded(from))
        {
            aliases.extend(pairs);
            (inst.op, inst.guard, inst.operands) = (Op::Nop, None, Default::default());
        }
    }
    code.iter_mut().for_each(|inst| rename(inst, &aliases));

    let read: FxHashSet<Reg> = code.iter().flat_map(Inst::reads).collect();
    for inst in code.iter_mut().filter(|inst| matches!(inst.op, Op::Atomic(..))) {
        if !inst.operands.dst.iter().any(|row| read.contains(row)) {
            inst.operands.dst.clear();
        }
    }
    remove_nops(code);
}

/// Passes each empty instruction's weight to the next, unless branches also lead there.
fn remove_nops(code: &mut Vec<Inst>) {
    let targets = branch_targets(code);
    let mut moved_to = Vec::with_capacity(code.len());
    let (mut kept, mut weight): (Pc, u32) = (0, 0);
    code.retain_mut(|inst| {
        moved_to.push(kept);
        inst.weight += std::mem::take(&mut weight);
        let keep = !matches!(inst.op, Op::Nop) || targets[moved_to.len()];
        if keep {
            kept += 1
        } else {
            weight = inst.weight
        }
        keep
    });
    for target in code.iter_mut().flat_map(|inst| inst.op.targets_mut()) {
        *target = moved_to[*target as usize];
    }
}

/// For each instruction and the end, whether a branch leads there.
pub fn branch_targets(code: &[Inst]) -> Vec<bool> {
    let mut is_target = vec![false; code.len() + 1];
    for &target in code.iter().flat_map(|inst| inst.op.targets()) {
        is_target[target as usize] = true;
    }
    is_target
}
