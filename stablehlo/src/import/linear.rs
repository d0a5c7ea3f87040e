//! Products, solves and factorisations.

use greenroom_model::{ElementType, Result};

use super::{Importer, Site};
use crate::ir::{Contraction, Graph, Id, Op, computed_as, is_float};
use crate::ops::Attribute;

impl<'m> Importer<'m> {
    pub(super) fn dot(&mut self, site: &Site<'m>) -> Result<Id> {
        let (operands, sizes) = (site.operands()?, |name| site.attributes.sizes(name));
        let contracted = match site.op.kind() {
            "dot" => [vec![self.graph[operands[0]].shape.rank().saturating_sub(1)], vec![0]],
            _ => [sizes("lhs_contracting_dimensions")?, sizes("rhs_contracting_dimensions")?],
        };
        let batch = [sizes("lhs_batching_dimensions")?, sizes("rhs_batching_dimensions")?];
        let contraction = Contraction {
            batch,
            contracted,
            result: site.result()?.element_type(),
            tf32: self.allows_tf32(site)?,
        };
        self.graph.dot(operands, &contraction)
    }

    /// Whether a product asks for less than the highest precision, and names no algorithm that needs more.
    pub(super) fn allows_tf32(&self, site: &Site<'m>) -> Result<bool> {
        const HIGHEST: i64 = 2;
        let precisions = site.attributes.array("precision_config")?;
        let is_highest = precisions.iter().any(|level| matches!(level, Attribute::Integer(HIGHEST)));
        let [operand_type, passes] =
            ["lhs_precision_type", "num_primitive_operations"].map(|name| site.attributes.find(name));
        let needs_more =
            matches!(operand_type, Some(Attribute::Element(ElementType::F32 | ElementType::F64)))
                || matches!(passes, Some(Attribute::Integer(2..)));
        Ok(self.tf32 && !is_highest && !needs_more)
    }

    pub(super) fn triangular_solve(&mut self, site: &Site<'m>) -> Result<Id> {
        const NOT_TRANSPOSED: i64 = 1;
        const ADJOINT: i64 = 3;
        let ([a, b], graph, attributes) = (site.operands()?, &mut self.graph, &site.attributes);
        let (is_left, result) = (attributes.flag("left_side")?, graph[b].shape.clone());
        let (a_shape, rank) = (graph[a].shape.clone(), result.rank());
        let (a, b) = (matrices(graph, a, true)?, matrices(graph, b, false)?);
        let a = if attributes.integer("transpose_a")? == ADJOINT { graph.conjugate(a)? } else { a };

        // `x a = b` is `aᵀ xᵀ = bᵀ`, and an upper triangle is a lower one read backwards.
        let is_transposed = (attributes.integer("transpose_a")? != NOT_TRANSPOSED) == is_left;
        let (a, b) = (swap_if(graph, a, is_transposed)?, swap_if(graph, b, is_left)?);
        let fits = a_shape.element_type() == result.element_type()
            && a_shape.dims()[..a_shape.rank() - 2] == result.dims()[..rank - 2]
            && graph[a].dims()[2] == graph[b].dims()[2];
        ensure!(fits, "{a_shape} cannot be solved for {result}");
        let backwards: &[usize] = if attributes.flag("lower")? == is_transposed { &[2, 1] } else { &[] };
        let unknowns = &backwards[..backwards.len().min(1)];
        let operands = vec![graph.reverse(a, backwards)?, graph.reverse(b, unknowns)?];
        let x = graph.add(
            Op::TriangularSolve { unit_diagonal: attributes.flag("unit_diagonal")? },
            operands,
            graph[b].shape.clone(),
        )?;
        let x = graph.reverse(x, unknowns)?;
        let x = swap_if(graph, x, is_left)?;
        graph.reshape(x, result.dims()).and_then(|x| graph.convert(x, result.element_type()))
    }

    pub(super) fn cholesky(&mut self, site: &Site<'m>) -> Result<Id> {
        let ([a], graph, is_upper) = (site.operands()?, &mut self.graph, !site.attributes.flag("lower")?);
        let (result, a) = (graph[a].shape.clone(), matrices(graph, a, true)?);
        let a = swap_if(graph, a, is_upper)?;
        let factor = graph.add(Op::Cholesky, vec![a], graph[a].shape.clone())?;
        let factor = swap_if(graph, factor, is_upper)?;
        graph.reshape(factor, result.dims()).and_then(|x| graph.convert(x, result.element_type()))
    }
}

/// `x` with one batch dimension, in a type that sums can be kept in.
fn matrices(graph: &mut Graph, x: Id, is_square: bool) -> Result<Id> {
    let (shape, element) = (graph[x].shape.clone(), graph[x].element());
    let split = shape
        .dims()
        .split_last_chunk()
        .filter(|(_, [rows, columns])| is_float(element) && (rows == columns || !is_square));
    let (batch, &[rows, columns]) =
        split.ok_or_else(|| invalid!("{shape} is not a fitting matrix of floats"))?;
    let x = graph.convert(x, computed_as(element))?;
    graph.reshape(x, &[batch.iter().product(), rows, columns])
}

fn swap_if(graph: &mut Graph, x: Id, swaps: bool) -> Result<Id> {
    graph.transpose(x, if swaps { &[0, 2, 1] } else { &[0, 1, 2] })
}
