//! Recognises loads that synchronise, from what is done with their values.

use crate::lanes::Reg;
use crate::program::{Inst, Op, Order, Preload, UpdateKind};
use rustc_hash::{FxHashMap, FxHashSet};

/// The longest spin loop, and the farthest that a load may stand before the atomic that it primes.
const REACH: usize = 256;

pub fn recognise(code: &mut [Inst], preloads: &[Option<Preload>]) {
    let is_strong = |inst: &Inst| inst.op.access().is_some_and(|it| it.order != Order::Plain);
    if !code.iter().any(is_strong) {
        return;
    }
    // What a function returns may steer its caller.
    let branches = code.iter().filter(|inst| !inst.op.targets().is_empty() || matches!(inst.op, Op::Return));
    let steering = contributors(code, branches.flat_map(Inst::reads).collect());
    let swaps = code.iter().filter(|inst| update_kind(inst) == Some(UpdateKind::CompareAndSwap));
    let expected = contributors(code, swaps.map(|inst| inst.operands.src[2]).collect());
    let data = used_as_data(code, preloads);
    let feeds = |inst: &Inst, rows: &FxHashSet<Reg>| inst.operands.dst.iter().any(|row| rows.contains(row));

    let spun_on: FxHashSet<_> = (code.iter().enumerate())
        .filter(|&(pc, inst)| is_strong(inst) && feeds(inst, &steering) && is_in_spin_loop(code, pc))
        .filter_map(|(_, inst)| address(inst))
        .collect();
    for pc in 0..code.len() {
        let inst = &code[pc];
        let Some(place) = address(inst) else { continue };
        let steers = feeds(inst, &steering);
        let is_flag = steers && (spun_on.contains(&place) || !feeds(inst, &data));
        // `old = *p; do { atomicCAS(p, old, ...) }` and `if (*p < x) atomicMax(p, x)` read `*p`
        // with a plain load, and are right whichever value they get.
        let primes_atomic = matches!(inst.op, Op::Load(_))
            && (feeds(inst, &expected) || steers && precedes_retry(&code[pc..], place));
        let reads_strongly = is_strong(inst);
        if let Some(access) = code[pc].op.access_mut() {
            (access.polls, access.is_flag) = (reads_strongly && steers, is_flag);
            if primes_atomic {
                access.order = Order::Relaxed;
            }
        }
    }
}

type Address = (Reg, i64);

fn address(inst: &Inst) -> Option<Address> {
    inst.op.access().map(|access| (inst.operands.src[0], access.offset))
}

fn update_kind(inst: &Inst) -> Option<UpdateKind> {
    if let Op::Atomic(_, update) = &inst.op { Some(update.kind) } else { None }
}

fn precedes_retry(code: &[Inst], place: Address) -> bool {
    let mut stretch = code.iter().take(REACH).take_while(|inst| !matches!(inst.op, Op::Barrier(_)));
    stretch.any(|inst| {
        address(inst) == Some(place) && update_kind(inst).is_some_and(|it| it != UpdateKind::Other)
    })
}

/// `rows`, and every row that they are computed from.
fn contributors(code: &[Inst], mut rows: Vec<Reg>) -> FxHashSet<Reg> {
    let mut writers = FxHashMap::<Reg, Vec<&Inst>>::default();
    for inst in code.iter().filter(|inst| matches!(inst.op, Op::Compute(..) | Op::Collective(_))) {
        inst.operands.dst.iter().for_each(|&row| writers.entry(row).or_default().push(inst));
    }
    let mut found = FxHashSet::default();
    while let Some(row) = rows.pop() {
        found.insert(row);
        rows.extend(writers.remove(&row).into_iter().flatten().flat_map(Inst::reads));
    }
    found
}

/// The rows that are used for more than a comparison with a constant that guards an instruction.
fn used_as_data(code: &[Inst], preloads: &[Option<Preload>]) -> FxHashSet<Reg> {
    let guards: FxHashSet<Reg> = code.iter().filter_map(|inst| Some(inst.guard?.predicate)).collect();
    let is_test = |inst: &Inst| {
        let mut variables = inst.operands.src.chunks(2).filter(|it| preloads[it[0] as usize].is_none());
        matches!(inst.op, Op::Compute(..))
            && guards.contains(&inst.operands.dst[0])
            && variables.nth(1).is_none()
    };
    code.iter().filter(|inst| !is_test(inst)).flat_map(|inst| inst.operands.src.clone()).collect()
}

/// Whether the innermost loop around the access at `pc` leaves its address alone, and so rereads it.
fn is_in_spin_loop(code: &[Inst], pc: usize) -> bool {
    let body = (pc..code.len().min(pc + REACH)).find_map(|end| match code[end].op {
        Op::Branch(head) if (pc.saturating_sub(REACH)..=pc).contains(&(head as usize)) => {
            Some(&code[head as usize..end])
        }
        _ => None,
    });
    let base = code[pc].operands.src[0];
    body.is_some_and(|body| !body.iter().any(|inst| inst.operands.dst.contains(&base)))
}
