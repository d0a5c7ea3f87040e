//! Moves the race check of a load to where its value is used, if some lanes may never get there.
//!
//! A load with a clamped index reads another thread's element, and its value is then dropped behind a
//! branch or by a select. Such a lane races with nothing. Between two synchronisations it does not matter
//! where an access is checked, so an [`Op::Use`] before each use checks the lanes that reach it.

use super::simplify::branch_targets;
use super::spare_lanes::count;
use crate::ir::{Collective, Guard, Inst, Op, Operation, Order, Pc, Users};
use crate::lanes::{ALL, Operands, Reg};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

/// The most places at which one load is checked.
const MOST_USES: usize = 4;

/// An instruction that needs a value, in the lanes of a guard.
#[derive(Clone, Copy, PartialEq)]
struct Use {
    pc: usize,
    guard: Option<Guard>,
}

type Uses = SmallVec<[Use; MOST_USES]>;

/// The uses of a row from here to the end of the stretch, and the reads that lead to them.
#[derive(Default)]
struct Readers {
    uses: Uses,
    reads: u32,
}

fn merge(uses: &mut Uses, more: &[Use]) {
    for new in more {
        if uses.len() <= MOST_USES && !uses.contains(new) {
            uses.push(*new);
        }
    }
}

/// Whether no check may be moved past this instruction.
fn ends_stretch(inst: &Inst, pc: usize) -> bool {
    match &inst.op {
        Op::Load(access) | Op::Store(access) => access.order != Order::Plain || access.is_async,
        Op::Collective(collective) => matches!(collective, Collective::Sync),
        Op::Branch(_) | Op::Switch(_) => inst.op.targets().iter().any(|&target| target as usize <= pc),
        Op::Compute(..) | Op::Exit | Op::Trap | Op::AssertFail | Op::ActiveMask | Op::Nop => false,
        _ => true,
    }
}

pub fn move_checks(code: &mut Vec<Inst>) {
    let reads = count(code.iter().flat_map(Inst::reads));
    let writes = count(code.iter().flat_map(|inst| inst.operands.dst.iter().copied()));
    let (is_target, mut is_loop_head) = (branch_targets(code), vec![false; code.len() + 1]);
    for (pc, inst) in code.iter().enumerate() {
        inst.op
            .targets()
            .iter()
            .filter(|&&it| it as usize <= pc)
            .for_each(|&it| is_loop_head[it as usize] = true);
    }

    let (mut readers, mut next_write) = <(FxHashMap<Reg, Readers>, FxHashMap<Reg, usize>)>::default();
    // Every lane that runs the instruction at hand runs those up to `straight_end`.
    let (mut straight_end, mut checks) = (0, Vec::new());
    for (pc, inst) in code.iter().enumerate().rev() {
        if is_loop_head[pc + 1] || ends_stretch(inst, pc) {
            (readers, next_write) = Default::default();
        }
        if is_target[pc + 1]
            || !inst.op.targets().is_empty()
            || matches!(inst.op, Op::Exit)
            || pc + 1 == code.len()
        {
            straight_end = pc;
        }
        let Operands { dst, src } = &inst.operands;
        dst.iter().for_each(|&row| _ = next_write.insert(row, pc));
        let mut later = Uses::new();
        let stays_within = dst.iter().all(|row| {
            let Readers { uses, reads: seen } = readers.remove(row).unwrap_or_default();
            merge(&mut later, &uses);
            writes[row] == 1 && seen == reads.get(row).copied().unwrap_or(0)
        });
        let passes_on = stays_within && inst.guard.is_none() && later.len() <= MOST_USES;

        if let Op::Load(access) = &inst.op
            && passes_on
            && access.users == Users::All
            && !later.is_empty()
            && later.iter().all(|it| it.guard.is_some() || it.pc > straight_end)
            && later.iter().all(|it| src.iter().all(|row| next_write.get(row).is_none_or(|&at| at >= it.pc)))
        {
            checks.extend(later.iter().map(|&it| (it, pc)));
        }

        for (nth, row) in inst.reads().enumerate() {
            let here = |guard| -> Uses { smallvec![Use { pc, guard }] };
            let uses = match inst.op {
                _ if nth == src.len() => here(None),
                Op::Compute(Operation::SelP(_)) if inst.guard.is_none() && nth < 4 => {
                    here(Some(Guard { predicate: src[4], flip: if nth < 2 { 0 } else { ALL } }))
                }
                Op::Compute(..) if passes_on => later.clone(),
                _ => here(inst.guard),
            };
            let entry = readers.entry(row).or_default();
            entry.reads += 1;
            merge(&mut entry.uses, &uses);
        }
    }
    insert(code, checks);
}

/// Puts a check before each use, for the load that comes with it.
fn insert(code: &mut Vec<Inst>, mut checks: Vec<(Use, usize)>) {
    if checks.is_empty() {
        return;
    }
    checks.sort_by_key(|&(at, load)| (at.pc, load));
    let mut added = Vec::with_capacity(checks.len());
    for (Use { pc, guard }, load) in checks {
        let load = &mut code[load];
        let Op::Load(access) = &mut load.op else { continue };
        access.users = Users::Later;
        let (op, operands) =
            (Op::Use(*access), Operands { dst: SmallVec::new(), src: load.operands.src.clone() });
        added.push((pc, Inst { op, guard, operands, weight: 0, ..*load }));
    }
    let (mut added, mut moved_to) = (added.into_iter().peekable(), Vec::with_capacity(code.len()));
    for (pc, inst) in std::mem::take(code).into_iter().enumerate() {
        moved_to.push(code.len() as Pc);
        code.extend(std::iter::from_fn(|| added.next_if(|it| it.0 == pc)).map(|it| it.1));
        code.push(inst);
    }
    for target in code.iter_mut().flat_map(|inst| inst.op.targets_mut()) {
        *target = moved_to[*target as usize];
    }
}
