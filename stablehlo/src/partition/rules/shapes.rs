//! The rules of operations that move elements by their positions.

use super::{Kind, Rule};
use crate::ops::Operation;

pub(super) fn broadcast(rule: &mut Rule, op: &Operation) -> Option<()> {
    let along = op.attributes.sizes("broadcast_dimensions").ok()?;
    let [operand, result] = <[_; 2]>::try_from(rule.dims.clone()).ok()?;
    for (dim, size) in result.iter().enumerate() {
        let source =
            along.iter().position(|&target| target == dim).filter(|&own| operand.get(own) == Some(size));
        rule.link(Kind::Parallel, [(1, dim)].into_iter().chain(source.map(|own| (0, own))))?;
    }
    Some(())
}

pub(super) fn transpose(rule: &mut Rule, op: &Operation) -> Option<()> {
    let order = op.attributes.sizes("permutation").ok()?;
    order
        .into_iter()
        .enumerate()
        .try_for_each(|(dim, own)| rule.link(Kind::Parallel, [(0, own), (1, dim)]).map(drop))
}

/// Walks both shapes from the major end, and takes what their next dimensions have in common.
pub(super) fn reshape(rule: &mut Rule) -> Option<()> {
    let mut left = <[_; 2]>::try_from(rule.dims.clone()).ok().filter(|both| !both.concat().contains(&0))?;
    let next = |dims: &[usize]| dims.iter().position(|&size| size > 1);
    while let (Some(a), Some(b)) = (next(&left[0]), next(&left[1])) {
        let (common, places) = (greatest_common_divisor(left[0][a], left[1][b]), [(0, a), (1, b)]);
        if [rule.dims[0][a], rule.dims[1][b]] == [common; 2] {
            rule.link(Kind::Parallel, places)?;
        } else if common > 1 {
            rule.part(Kind::Parallel, common, places)?;
        } else {
            // Nothing lines up until both sides have covered the same elements.
            let mut covered = [1, 1];
            while covered == [1, 1] || covered[0] != covered[1] {
                let side = usize::from(covered[1] < covered[0]);
                let dim = next(&left[side])?;
                rule.part(Kind::Gathered, left[side][dim], [(side, dim)])?;
                covered[side] *= std::mem::replace(&mut left[side][dim], 1);
            }
            continue;
        }
        left[0][a] /= common;
        left[1][b] /= common;
    }
    Some(())
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

pub(super) fn slice(rule: &mut Rule, op: &Operation) -> Option<()> {
    let [operand, result] = <[_; 2]>::try_from(rule.dims.clone()).ok()?;
    let limits = op.attributes.sizes("limit_indices").ok().filter(|limits| limits.len() == operand.len())?;
    rule.dimensionwise(|dim| operand.get(dim) != result.get(dim) || operand.get(dim) != limits.get(dim))
}

pub(super) fn pad(rule: &mut Rule, op: &Operation) -> Option<()> {
    let [low, high, interior] = ["edge_padding_low", "edge_padding_high", "interior_padding"]
        .map(|name| op.attributes.integers(name).ok());
    let lists = [low?, high?, interior?];
    rule.dimensionwise(|dim| lists.iter().any(|list| list.get(dim) != Some(&0)))
}

/// Whether a window takes one element at a time along a dimension, but for its size.
fn plain_steps(op: &Operation, dilations: [&str; 2]) -> Option<impl Fn(usize) -> bool> {
    let [strides, base, window, padding] = ["window_strides", dilations[0], dilations[1], "padding"]
        .map(|name| op.attributes.integers(name).ok());
    let (factors, padding) = ([strides?, base?, window?], padding?);
    Some(move |dim: usize| {
        factors.iter().all(|list| list.get(dim).is_none_or(|&factor| factor == 1))
            && padding.iter().skip(2 * dim).take(2).all(|&edge| edge == 0)
    })
}

pub(super) fn windows(rule: &mut Rule, op: &Operation) -> Option<()> {
    let sizes = op.attributes.sizes("window_dimensions").ok()?;
    let is_plain = plain_steps(op, ["base_dilations", "window_dilations"])?;
    rule.dimensionwise(|dim| sizes.get(dim) != Some(&1) || !is_plain(dim))
}
