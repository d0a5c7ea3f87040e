//! Picks the tiling that an operation runs in, where those of its operands and results disagree.
//!
//! Each candidate follows some of the tensors, in some order. The one that moves the fewest bytes wins.

use greenroom_model::Shape;

use super::mesh::{Tiling, count};
use super::reshard::cost;
use super::rules::{Kind, Linear, Rule};
use crate::ops::Axis;

/// What it costs to read or write a byte, beside receiving one.
const LOCAL_BYTE: f64 = 1.0 / 16.0;
/// Of more tensors than this, only the first so many lead a candidate.
const MOST_LEADERS: usize = 8;

pub(super) struct Choice {
    /// Of the operands and then the results, as the operation takes and gives them.
    pub tilings: Vec<Tiling>,
    /// The axes along which devices have partial results. They are among the results' unreduced ones.
    pub reduced: Vec<Axis>,
}

/// `tensors` are the operands and then the results, with the tilings that they have or must get.
pub(super) fn choose(rule: &Rule, tensors: &[(&Shape, &Tiling)]) -> Choice {
    let sums = sums_kept(rule, tensors);
    let price = |choice: &Choice| {
        let (mut moved, mut touched) = (0.0, 0.0);
        for (tensor, (&(shape, own), used)) in tensors.iter().zip(&choice.tilings).enumerate() {
            let (from, to) = if tensor < rule.operands { (own, used) } else { (used, own) };
            let width = shape.element_type().host_bytes() as f64;
            moved += width * cost(shape.dims(), from, to);
            touched +=
                width * used.piece_dims(shape.dims()).into_iter().map(|size| size as f64).product::<f64>();
        }
        (moved, moved + touched * LOCAL_BYTE)
    };
    let all = Vec::from_iter((rule.operands..tensors.len()).chain(0..rule.operands));
    let mut best = following(rule, tensors, &all, &sums, false);
    let (moved, mut least) = price(&best);
    if moved == 0.0 {
        return best;
    }
    let leaders = Vec::from_iter(
        all.iter().copied().filter(|&tensor| !tensors[tensor].1.is_whole()).take(MOST_LEADERS),
    );
    let mut orders = vec![Vec::new()];
    for &first in &leaders {
        orders.push(vec![first]);
        for &second in leaders.iter().filter(|&&second| second != first) {
            orders.extend([vec![first, second], [&[first, second], &leaders[..]].concat()]);
        }
    }
    for (order, relocates) in orders.into_iter().map(|order| (order, false)).chain([(all, true)]) {
        let choice = following(rule, tensors, &order, &sums, relocates);
        let (_, total) = price(&choice);
        if total < least {
            (best, least) = (choice, total);
        }
    }
    best
}

/// For each operand, the axes along which it goes in unreduced, because the result is wanted so.
fn sums_kept(rule: &Rule, tensors: &[(&Shape, &Tiling)]) -> Vec<Vec<Axis>> {
    let mut sums = vec![Vec::new(); rule.operands];
    for &axis in &tensors[rule.operands].1.unreduced {
        match ((0..rule.operands).find(|&operand| tensors[operand].1.unreduced.contains(&axis)), rule.linear)
        {
            (Some(_), Linear::Jointly) => sums.iter_mut().for_each(|axes| axes.push(axis)),
            (Some(operand), Linear::Separately) => sums[operand].push(axis),
            _ => {}
        }
    }
    sums
}

/// Takes the axes of some tensors, one after another, as far as they agree with those taken before.
///
/// If it `relocates`, an axis that is left over cuts some other dimension. An operation along a cut
/// dimension, such as a slice or a sort, then runs between two all-to-alls, and nothing is gathered.
fn following(
    rule: &Rule,
    tensors: &[(&Shape, &Tiling)],
    order: &[usize],
    sums: &[Vec<Axis>],
    relocates: bool,
) -> Choice {
    let (mut axes, mut taken) = (vec![Vec::new(); rule.factors.len()], sums.concat());
    for &tensor in order {
        let dims = rule.tensors[tensor].iter().zip(&tensors[tensor].1.dims);
        for (index, offered) in dims.flat_map(|(factors, axes)| rule.project(factors, axes)) {
            let (factor, own) = (rule.factors[index], &mut axes[index]);
            if factor.kind == Kind::Gathered || !offered.starts_with(own) {
                continue;
            }
            for &axis in &offered[own.len()..] {
                if taken.contains(&axis)
                    || (factor.must_divide && !factor.size.is_multiple_of(count(own) * axis.size))
                {
                    break;
                }
                own.push(axis);
                taken.push(axis);
            }
        }
    }
    for &axis in
        order.iter().filter(|_| relocates).flat_map(|&tensor| tensors[tensor].1.dims.iter().flatten())
    {
        let has_room = |&index: &usize| {
            let factor = rule.factors[index];
            factor.kind == Kind::Parallel && factor.size.is_multiple_of(count(&axes[index]) * axis.size)
        };
        if let Some(index) = (0..axes.len()).find(has_room).filter(|_| !taken.contains(&axis)) {
            axes[index].push(axis);
            taken.push(axis);
        }
    }
    while let Some(factor) = stranded(rule, &axes) {
        axes[factor].clear();
    }

    let of_reduced = rule.factors.iter().zip(&axes).filter(|(factor, _)| factor.kind == Kind::Reduced);
    let reduced = Vec::from_iter(of_reduced.flat_map(|(_, axes)| axes.clone()));
    let mut partial = [sums.concat(), reduced.clone()].concat();
    partial.sort_unstable();
    partial.dedup();
    let tiling = |tensor| Tiling {
        unreduced: sums.get(tensor).unwrap_or(&partial).clone(),
        ..rule.tiling(tensor, &axes)
    };
    Choice { tilings: (0..tensors.len()).map(tiling).collect(), reduced }
}

/// A factor that is cut while a major one of the same dimension is not cut through. Its pieces would have gaps.
fn stranded(rule: &Rule, axes: &[Vec<Axis>]) -> Option<usize> {
    rule.tensors.iter().flatten().find_map(|factors| {
        let is_through = |factor: &&usize| count(&axes[**factor]) == rule.factors[**factor].size;
        factors.iter().skip_while(is_through).skip(1).copied().find(|&factor| !axes[factor].is_empty())
    })
}
