//! Recognises loads that synchronise and stores of reductions, from where values go.

use super::dataflow::{Dataflow, Kind, Step};
use crate::ir::{Collective, Inst, Op, Operation, Order, Preload, Roles, ShuffleMode, Update};
use crate::lanes::Reg;
use rustc_hash::FxHashSet;

/// The longest spin loop, and the farthest that a load may stand before the atomic that it primes.
const REACH: usize = 256;

pub fn recognise(code: &mut [Inst], preloads: &[Option<Preload>]) {
    let (synchronises, exchanges) = (code.iter().any(is_strong), code.iter().any(is_collective));
    if synchronises || exchanges {
        let flow = Dataflow::new(code, preloads);
        mark_exchanged_loads(code, &flow);
        mark_reductions(code, &flow);
        if synchronises {
            let data = used_as_data(code, &flow, preloads);
            let primers = mark_flags(code, &flow, &data);
            super::handshake::mark(code, &flow, &data, preloads);
            mark_updates(code, &flow);
            for pc in primers {
                if let Some(access) = code[pc].op.access_mut().filter(|it| !it.order.acquires()) {
                    (access.order, access.is_non_coherent) = (Order::Relaxed, false);
                    access.roles = Roles::default();
                }
            }
        }
    }
}

fn is_strong(inst: &Inst) -> bool {
    inst.op.access().is_some_and(|it| it.order != Order::Plain)
}

fn is_collective(inst: &Inst) -> bool {
    matches!(inst.op, Op::Collective(_))
}

fn is_butterfly(inst: &Inst) -> bool {
    matches!(inst.op, Op::Collective(Collective::Shuffle(ShuffleMode::Butterfly)))
}

fn mark_exchanged_loads(code: &mut [Inst], flow: &Dataflow) {
    let collectives = code.iter().filter(|inst| is_collective(inst));
    let exchanged =
        flow.sources(collectives.flat_map(|inst| inst.operands.src[1..].iter().copied()), |_| true);
    for inst in code {
        if let Op::Load(access) = &mut inst.op {
            access.feeds_warp = inst.operands.dst.iter().any(|row| exchanged.contains(row));
        }
    }
}

fn mark_reductions(code: &mut [Inst], flow: &Dataflow) {
    let (mut shuffled, mut rounded) = <(FxHashSet<Reg>, FxHashSet<Reg>)>::default();
    for (inst, Step { kind, dst, src }) in code.iter_mut().zip(&flow.steps) {
        let (is_shuffled, is_rounded) =
            (src.iter().any(|it| shuffled.contains(it)), src.iter().any(|it| rounded.contains(it)));
        if let (Op::Store(access), Kind::Other) = (&mut inst.op, kind) {
            access.is_reduction = src[2..].iter().any(|it| rounded.contains(it));
        } else if *kind != Kind::Other {
            let rounds = matches!(
                inst.op,
                Op::Compute(Operation::FAdd | Operation::FSub | Operation::FMul | Operation::Fma(..))
            );
            shuffled.extend(dst.iter().filter(|_| is_shuffled || is_butterfly(inst)));
            rounded.extend(dst.iter().filter(|_| is_rounded || is_shuffled && rounds));
        }
    }
}

/// Gives the loads that prime an atomic.
fn mark_flags(code: &mut [Inst], flow: &Dataflow, data: &FxHashSet<Reg>) -> Vec<usize> {
    let mut primers = Vec::new();
    // What a function returns may steer its caller.
    let branches = code.iter().filter(|inst| !inst.op.targets().is_empty() || matches!(inst.op, Op::Return));
    let steering = flow.sources(branches.flat_map(Inst::reads), |_| true);
    let swaps = code.iter().filter(|inst| matches!(inst.op, Op::Atomic(_, Update::Cas)));
    let expected = flow.sources(swaps.map(|inst| inst.operands.src[2]), |_| true);
    let feeds = |inst: &Inst, rows: &FxHashSet<Reg>| inst.operands.dst.iter().any(|row| rows.contains(row));

    let spun_on: FxHashSet<_> = (code.iter().enumerate())
        .filter(|&(pc, inst)| is_strong(inst) && feeds(inst, &steering) && is_in_spin_loop(code, flow, pc))
        .filter_map(|(pc, _)| flow.places[pc])
        .collect();
    for pc in 0..code.len() {
        let inst = &code[pc];
        let Some(place) = flow.places[pc] else { continue };
        let steers = feeds(inst, &steering);
        let is_flag = steers && (spun_on.contains(&place) || !feeds(inst, data));
        // `old = *p; do { atomicCAS(p, old, ...) }` and `if (*p < x) atomicMax(p, x)` read `*p`
        // with a plain load, and are right whichever value they get.
        let primes_atomic = matches!(inst.op, Op::Load(_))
            && (feeds(inst, &expected) || steers && precedes_retry(code, flow, pc));
        let reads_strongly = is_strong(inst);
        if let Some(access) = code[pc].op.access_mut() {
            (access.polls, access.is_flag) = (reads_strongly && steers, is_flag);
        }
        primers.extend(primes_atomic.then_some(pc));
    }
    primers
}

fn mark_updates(code: &mut [Inst], flow: &Dataflow) {
    for store in 0..code.len() {
        for pc in updated_load(code, flow, store).into_iter().flat_map(|load| [load, store]) {
            code[pc].op.access_mut().into_iter().for_each(|access| access.is_update = true);
        }
    }
}

/// For a volatile store, the volatile load of the same place that its value is computed from, or that
/// decides on it as in `if (x > *p) *p = x`.
fn updated_load(code: &[Inst], flow: &Dataflow, store: usize) -> Option<usize> {
    let is_volatile = |pc: usize| code[pc].op.access().is_some_and(|it| it.order == Order::Volatile);
    if !is_volatile(store) || !matches!(code[store].op, Op::Store(_)) || flow.places[store].is_none() {
        return None;
    }
    let mut rows: FxHashSet<Reg> = code[store].operands.src[2..].iter().copied().collect();
    (0..store).rev().take(REACH).find(|&pc| {
        let Step { kind, dst, src } = &flow.steps[pc];
        let contributes = dst.iter().filter(|row| rows.remove(row)).count() > 0;
        rows.extend(src.iter().filter(|_| contributes && *kind != Kind::Other));
        // Label propagation does that on purpose, but at addresses that it has loaded.
        let decides =
            code[pc].op.access().is_some_and(|it| it.polls && !it.is_flag && it.roles.has_fixed_address);
        (contributes || decides) && is_volatile(pc) && flow.places[pc] == flow.places[store]
    })
}

fn precedes_retry(code: &[Inst], flow: &Dataflow, load: usize) -> bool {
    let mut stretch = (load..code.len()).take(REACH).take_while(|&pc| !matches!(code[pc].op, Op::Barrier(_)));
    stretch.any(|pc| {
        flow.places[pc] == flow.places[load]
            && matches!(code[pc].op, Op::Atomic(_, update) if update.is_idempotent())
    })
}

/// The rows that are used for more than a comparison with a constant that guards an instruction.
fn used_as_data(code: &[Inst], flow: &Dataflow, preloads: &[Option<Preload>]) -> FxHashSet<Reg> {
    let guards = flow.sources(code.iter().filter_map(|inst| Some(inst.guard?.predicate)), |_| true);
    let is_test = |inst: &Inst| {
        let mut variables = inst.operands.src.chunks(2).filter(|it| preloads[it[0] as usize].is_none());
        matches!(inst.op, Op::Compute(Operation::SetP { .. }))
            && inst.operands.dst.iter().any(|row| guards.contains(row))
            && variables.nth(1).is_none()
    };
    let uses = code.iter().zip(&flow.steps).filter(|(inst, step)| step.kind != Kind::Copy && !is_test(inst));
    flow.sources(uses.flat_map(|(_, step)| step.src.iter().copied()), |kind| kind == Kind::Copy)
}

/// Whether the innermost loop around the access at `pc` leaves its address alone, and so rereads it.
fn is_in_spin_loop(code: &[Inst], flow: &Dataflow, pc: usize) -> bool {
    let body = (pc..code.len().min(pc + REACH)).find_map(|end| match code[end].op {
        Op::Branch(head) if (pc.saturating_sub(REACH)..=pc).contains(&(head as usize)) => {
            Some(head as usize..end)
        }
        _ => None,
    });
    let Some(body) = body else { return false };
    // What the loop writes varies, unless it is computed afresh from what does not.
    let mut varying: FxHashSet<Reg> = flow.steps[body.clone()].iter().flat_map(|it| it.dst.clone()).collect();
    for Step { kind, dst, src } in &flow.steps[body.start..pc] {
        let varies = *kind == Kind::Other || src.iter().any(|row| varying.contains(row));
        for row in dst {
            _ = if varies { varying.insert(*row) } else { varying.remove(row) };
        }
    }
    !varying.contains(&code[pc].operands.src[0])
}
