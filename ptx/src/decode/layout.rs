//! Orders a function's basic blocks so that diverged lanes meet again.
//!
//! Lanes run lowest instruction first. That brings them together only if a block comes after all
//! that lead to it, and a loop before all that follows it. Compilers put cold blocks last.

use super::simplify::branch_targets;
use crate::ir::{Inst, Op, Pc};
use crate::lanes::ALL;

/// Loops that are nested deeper are not kept in one piece.
const DEEPEST: usize = 24;

/// Reorders `code`, and drops what cannot be reached.
pub fn lay_out(code: Vec<Inst>) -> Vec<Inst> {
    let mut blocks = split(code);
    let successors: Vec<Vec<usize>> =
        blocks.iter().enumerate().map(|(index, block)| successors(index, block)).collect();
    let mut graph = Graph {
        predecessors: vec![Vec::new(); blocks.len()],
        depths: vec![0; blocks.len()],
        order: Vec::new(),
    };
    let reachable = reverse_postorder(&successors);
    for &block in &reachable {
        successors[block].iter().for_each(|&next| graph.predecessors[next].push(block));
    }
    let mut ranks = vec![0; blocks.len()];
    reachable.iter().enumerate().for_each(|(rank, &block)| ranks[block] = rank);
    graph.place(&reachable, &ranks, 0);

    let (mut code, mut starts) = (Vec::new(), vec![0; blocks.len()]);
    for (position, &index) in graph.order.iter().enumerate() {
        starts[index] = code.len() as Pc;
        code.append(&mut blocks[index]);
        continue_at(&mut code, index as Pc + 1, graph.order.get(position + 1).map(|&next| next as Pc));
    }
    code.iter_mut()
        .flat_map(|inst| inst.op.targets_mut())
        .for_each(|target| *target = starts[*target as usize]);
    code
}

/// Cuts `code` into basic blocks, whose branches then name blocks.
fn split(code: Vec<Inst>) -> Vec<Vec<Inst>> {
    let (is_target, mut blocks, mut block_of) = (branch_targets(&code), Vec::<Vec<Inst>>::new(), Vec::new());
    for (pc, inst) in code.into_iter().enumerate() {
        let goes_on = |block: &Vec<Inst>| {
            block.last().is_some_and(|it| it.falls_through() && it.op.targets().is_empty())
        };
        match blocks.last_mut() {
            Some(block) if goes_on(block) && !is_target[pc] => block.push(inst),
            _ => blocks.push(vec![inst]),
        }
        block_of.push(blocks.len() as Pc - 1);
    }
    blocks
        .iter_mut()
        .flatten()
        .flat_map(|inst| inst.op.targets_mut())
        .for_each(|target| *target = block_of[*target as usize]);
    blocks
}

fn successors(index: usize, block: &[Inst]) -> Vec<usize> {
    let last = &block[block.len() - 1];
    let targets = last.op.targets().iter().map(|&target| target as usize);
    let mut all: Vec<_> = targets.chain(last.falls_through().then_some(index + 1)).collect();
    all.sort_unstable();
    all
}

/// Visits later blocks first, which keeps the compiler's order where that was good.
fn reverse_postorder(successors: &[Vec<usize>]) -> Vec<usize> {
    let (mut is_seen, mut order) = (vec![false; successors.len()], Vec::new());
    let mut path = vec![(0, successors[0].iter())];
    is_seen[0] = true;
    while let Some((block, rest)) = path.last_mut() {
        if let Some(&next) = rest.rfind(|&&next| !is_seen[next]) {
            is_seen[next] = true;
            path.push((next, successors[next].iter()));
        } else {
            order.push(*block);
            path.pop();
        }
    }
    order.reverse();
    order
}

struct Graph {
    predecessors: Vec<Vec<usize>>,
    /// How many loops each block is known to be in, or `usize::MAX` once it is placed.
    depths: Vec<usize>,
    order: Vec<usize>,
}

impl Graph {
    /// Places the blocks of one loop body, each followed at once by the loop that it heads.
    fn place(&mut self, blocks: &[usize], ranks: &[usize], depth: usize) {
        for &head in blocks {
            if std::mem::replace(&mut self.depths[head], usize::MAX) == usize::MAX {
                continue;
            }
            self.order.push(head);
            let (mut body, mut searched) = (vec![head], 0);
            while let Some(&block) = body.get(searched).filter(|_| depth < DEEPEST) {
                for &earlier in &self.predecessors[block] {
                    if self.depths[earlier] == depth {
                        self.depths[earlier] += 1;
                        body.push(earlier);
                    }
                }
                searched += 1;
            }
            if body.len() > 1 {
                body.sort_unstable_by_key(|&block| ranks[block]);
                self.place(&body, ranks, depth + 1);
            }
        }
    }
}

/// Mends the end of a block that used to be followed by block `old`, and now is by `new`.
fn continue_at(code: &mut Vec<Inst>, old: Pc, new: Option<Pc>) {
    let Some(last) = code.last_mut() else { return };
    let falls_through = last.falls_through();
    match (&mut last.op, &mut last.guard) {
        (Op::Branch(target), None) if Some(*target) == new => last.op = Op::Nop,
        _ if Some(old) == new => {}
        (Op::Branch(target), Some(guard)) if Some(*target) == new => {
            (*target, guard.flip) = (old, guard.flip ^ ALL)
        }
        _ if falls_through => {
            let branch =
                Inst { op: Op::Branch(old), guard: None, operands: Default::default(), weight: 0, ..*last };
            code.push(branch);
        }
        _ => {}
    }
}
