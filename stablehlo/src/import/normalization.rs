//! Batch normalisation, by the formulas of the specification.

use greenroom_model::Result;

use super::{Importer, Site};
use crate::ir::Binary::{self, Add, Divide, Multiply, Subtract};
use crate::ir::{Graph, Id, Unary, complement};
use crate::ops::Attribute;

/// Arithmetic between a tensor and vectors that have an element for each of its features.
struct Features<'g> {
    graph: &'g mut Graph,
    dims: Vec<usize>,
    feature: usize,
}

impl Features<'_> {
    fn apply(&mut self, op: Binary, x: Id, vector: Id) -> Result<Id> {
        let spread = self.graph.broadcast(vector, &self.dims, &[self.feature])?;
        self.graph.binary(op, x, spread)
    }

    fn sum(&mut self, x: Id) -> Result<Id> {
        self.graph.sum(x, &complement(self.dims.len(), &[self.feature])?)
    }

    fn mean(&mut self, x: Id) -> Result<Id> {
        let sum = self.sum(x)?;
        let count =
            self.graph.float_like(sum, self.graph[x].count() as f64 / self.dims[self.feature] as f64)?;
        self.graph.binary(Divide, sum, count)
    }

    /// `x` with a mean of zero and a variance of one, and what it was divided by.
    fn normalize(&mut self, x: Id, [mean, variance]: [Id; 2], epsilon: f64) -> Result<[Id; 2]> {
        let epsilon = self.graph.float_like(variance, epsilon)?;
        let variance = self.graph.binary(Add, variance, epsilon)?;
        let (centred, deviation) =
            (self.apply(Subtract, x, mean)?, self.graph.unary(Unary::Math("sqrt"), variance)?);
        Ok([self.apply(Divide, centred, deviation)?, deviation])
    }
}

impl<'m> Importer<'m> {
    pub(super) fn batch_norm(&mut self, site: &Site<'m>) -> Result<Vec<Id>> {
        let epsilon = site.attributes.get("epsilon", Attribute::float)?;
        let (([x, scale, third], _), feature) = (site.leading()?, site.attributes.size("feature_index")?);
        let mut of = Features { dims: self.graph.dims(x), graph: &mut self.graph, feature };
        let moments = match (site.op.kind(), &site.operands[2..]) {
            ("batch_norm_inference", &[_, mean, variance]) | ("batch_norm_grad", &[mean, variance, _]) => {
                [mean, variance]
            }
            ("batch_norm_training", [_]) => {
                let mean = of.mean(x)?;
                let centred = of.apply(Subtract, x, mean)?;
                let squares = of.graph.binary(Multiply, centred, centred)?;
                [mean, of.mean(squares)?]
            }
            _ => return Err(invalid!("it cannot take {} operands", site.operands.len())),
        };
        let [normal, deviation] = of.normalize(x, moments, epsilon)?;
        if site.op.kind() != "batch_norm_grad" {
            let scaled = of.apply(Multiply, normal, scale)?;
            let result = of.apply(Add, scaled, third)?;
            return Ok([result].into_iter().chain(moments).take(site.results.len()).collect());
        }
        let gradient = site.operands[4];
        let weighted = of.graph.binary(Multiply, gradient, normal)?;
        let (shift, slope) = (of.mean(gradient)?, of.mean(weighted)?);
        let (centred, along) = (of.apply(Subtract, gradient, shift)?, of.apply(Multiply, normal, slope)?);
        let (residual, factor) =
            (of.graph.binary(Subtract, centred, along)?, of.graph.binary(Divide, scale, deviation)?);
        Ok(vec![of.apply(Multiply, residual, factor)?, of.sum(weighted)?, of.sum(gradient)?])
    }
}
