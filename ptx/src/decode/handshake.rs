//! Marks the strong accesses that may be one side of a handshake, for `check::race::handshake`.
//!
//! Lock-free algorithms on graphs and tables race on purpose, at addresses that they have loaded. A
//! handshake's flags lie where the launch alone says, or else are set to a constant and waited for.

use super::dataflow::{Dataflow, Kind};
use crate::ir::{Inst, Op, Order, Preload, Roles, Update};
use crate::lanes::Reg;
use crate::syntax::Space;
use rustc_hash::FxHashSet;

/// `data` has the rows that are more than compared with a constant.
pub fn mark(code: &mut [Inst], flow: &Dataflow, data: &FxHashSet<Reg>, preloads: &[Option<Preload>]) {
    let loads = flow.steps.iter().filter(|step| step.kind == Kind::Other);
    let loaded = flow.derived(loads.flat_map(|step| step.dst.iter().copied()));
    let loop_ends = loop_ends(code);
    let exits = code.iter().enumerate().filter(|&(pc, inst)| {
        let leaves = |end| inst.op.targets().iter().any(|&to| to as usize > end || to as usize <= pc);
        loop_ends[pc].is_some_and(|end| leaves(end) || matches!(inst.op, Op::Exit | Op::Return))
    });
    let ends_loops = flow.sources(exits.flat_map(|(_, inst)| inst.reads()), |_| true);

    for (inst, loop_end) in code.iter_mut().zip(loop_ends) {
        let (dst, src) = (&inst.operands.dst, &inst.operands.src);
        let is_fixed = |rows: &[Reg]| !rows.iter().any(|row| loaded.contains(row));
        let is_zero = |&row: &Reg| preloads[row as usize] == Some(Preload::Constant(0));
        let (fetches, sets) = match &inst.op {
            Op::Load(_) => (true, false),
            Op::Store(_) => (false, true),
            Op::Atomic(..) if !dst.is_empty() && src[2..].iter().all(is_zero) => (true, false),
            Op::Atomic(_, update) => (false, *update == Update::Exch),
            _ => continue,
        };
        let (has_fixed_address, has_fixed_value) = (is_fixed(&src[..2]), is_fixed(&src[2..]));
        let ends_a_loop = dst.iter().any(|row| ends_loops.contains(row));
        let is_data = dst.iter().any(|row| data.contains(row));
        let Some(access) = inst.op.access_mut() else { continue };
        if access.order != Order::Plain && matches!(access.space, Space::Global | Space::Generic) {
            // A value that a loop keeps testing may come late.
            let is_watched = ends_a_loop || access.polls && !is_data && loop_end.is_some();
            access.roles = Roles {
                has_fixed_address,
                signals: has_fixed_address || sets && has_fixed_value || ends_a_loop && access.is_flag,
                only_fetches: fetches,
                fetches_data: fetches && !is_watched,
                raises_flag: sets && has_fixed_address && has_fixed_value,
            };
        }
    }
}

/// For each instruction, the last of the innermost loop around it.
fn loop_ends(code: &[Inst]) -> Vec<Option<usize>> {
    let (mut ends, mut open) = (vec![None; code.len()], Vec::<(usize, usize)>::new());
    for (pc, inst) in code.iter().enumerate().rev() {
        while open.pop_if(|&mut (head, _)| head > pc).is_some() {}
        let head = inst.op.targets().iter().map(|&to| to as usize).filter(|&to| to <= pc).min();
        open.extend(head.map(|head| (head, pc)));
        ends[pc] = open.last().map(|&(_, end)| end);
    }
    ends
}
