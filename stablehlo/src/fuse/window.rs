//! Operands that a matrix product reads where they lie, such as one layer's weights in a stack.

use crate::ir::{Binary, BlockId, Counting, Graph, Id, Op, integer_of};

/// A range along the first dimension of a value that is in memory.
#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub source: Id,
    pub length: usize,
    /// Where it starts, before clamping: here, plus a step for each iteration of a counted loop.
    pub start: i64,
    pub counter: Option<(BlockId, i64)>,
}

impl Window {
    pub fn of(graph: &Graph, value: Id) -> Option<Self> {
        let node = &graph[graph.base(value)];
        let Op::View(coordinates) = &node.op else { return None };
        let (source, (&length, rest)) = (node.operands[0], node.dims().split_first()?);
        let is_straight = |(dim, coordinate): (usize, &crate::ir::Coordinate)| {
            (node.dims()[dim] == 1 && coordinate.terms.is_empty()) || coordinate.terms == [(dim, 1)]
        };
        let is_range =
            graph[source].dims().get(1..) == Some(rest) && coordinates.iter().enumerate().all(is_straight);
        if !is_range || graph[graph.base(source)].op.is_fusible() {
            return None;
        }
        match node.operands[1..] {
            [] => Some(Self { source, length, start: coordinates[0].offset, counter: None }),
            [start]
                if coordinates[0].offset == 0
                    && coordinates[0].start == Some(graph[source].dims()[0] - length) =>
            {
                let (block, Counting { start, step, .. }) = counting(graph, start, 8)?;
                Some(Self { source, length, start, counter: Some((block, step)) })
            }
            _ => None,
        }
    }
}

/// How a value follows from a loop's counter, if it takes at most `depth` operations.
fn counting(graph: &Graph, value: Id, depth: usize) -> Option<(BlockId, Counting)> {
    let (node, depth) = (&graph[value], depth.checked_sub(1)?);
    let (inner, sign, addend) = match (&node.op, &node.operands[..]) {
        (&Op::Counter(counting), _) => return Some((node.block, counting)),
        (Op::Reshape | Op::View(_) | Op::Convert, &[inner]) => (inner, 1, 0),
        (Op::Binary(Binary::Add), &[a, b]) => (a, 1, graph.integer(b)?),
        (Op::Binary(Binary::Subtract), &[a, b]) => match graph.integer(b) {
            Some(b) => (a, 1, -b),
            None => (b, -1, graph.integer(a)?),
        },
        _ => return None,
    };
    let (block, Counting { start, step, count }) = counting(graph, inner, depth)?;
    let (start, step) = (sign * i128::from(start) + addend, sign * i128::from(step));
    let fits = |value: i128| node.element().is_integer() && integer_of(node.element(), value as u64) == value;
    let (is_exact, start, step) = (
        fits(start) && fits(start + step * (i128::from(count) - 1)),
        i32::try_from(start),
        i32::try_from(step),
    );
    is_exact.then_some((block, Counting { start: start.ok()?.into(), step: step.ok()?.into(), count }))
}
