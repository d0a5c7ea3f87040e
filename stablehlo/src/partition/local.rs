//! One operation on pieces. Most stay as they are but for their shapes.

use greenroom_model::{ElementType, Result, Shape};

use super::choose::Choice;
use super::mesh::count;
use super::rules::{IndexNumbers, Kind, Rule, combiner_of};
use super::spmd::{INDEX, Spmd};
use crate::ir::{Direction, pick};
use crate::ops::{Attributes, Axis, Operation, Region, Value};

/// An operation whose operands have been brought into the chosen tilings.
pub(super) struct Local<'l> {
    pub op: &'l Operation,
    pub rule: &'l Rule,
    pub choice: Choice,
    pub operands: Vec<Value>,
    pub regions: Vec<Region>,
    /// A second copy of the regions, if there are partial results to combine.
    pub combiners: Vec<Region>,
    /// The shapes of the results' pieces.
    pub results: Vec<Shape>,
}

impl Local<'_> {
    /// Gives the results, whose tilings are then those of `choice`.
    pub fn emit(&mut self, spmd: &mut Spmd<'_>) -> Result<Vec<Value>> {
        let (attributes, dims) = (self.op.attributes.clone(), self.results[0].dims().to_vec());
        match self.op.kind() {
            "iota" => self.iota(spmd),
            "slice" => {
                let mut limits = attributes.sizes("limit_indices")?;
                self.cut_dims(0).for_each(|(dim, _)| limits[dim] = dims[dim]);
                self.plain(spmd, attributes.with("limit_indices", limits))
            }
            "dot" | "dot_general" | "convolution" => self.product(spmd),
            "reduce" => self.reduce(spmd),
            "dynamic_slice" => self.dynamic_slice(spmd),
            "dynamic_update_slice" => self.dynamic_update_slice(spmd),
            "gather" => self.gather(spmd),
            "scatter" => self.scatter(spmd),
            _ => self.plain(spmd, attributes),
        }
    }

    fn plain(&self, spmd: &mut Spmd<'_>, attributes: Attributes) -> Result<Vec<Value>> {
        spmd.builder.many(
            self.op.name.clone(),
            &self.operands,
            attributes,
            self.regions.clone(),
            self.results.clone(),
        )
    }

    /// The dimensions of a tensor that are cut, with their axes.
    fn cut_dims(&self, tensor: usize) -> impl Iterator<Item = (usize, Vec<Axis>)> + use<> {
        self.choice.tilings[tensor].dims.clone().into_iter().enumerate().filter(|(_, axes)| !axes.is_empty())
    }

    /// Those of the first operand that `other` does not run along, so that an index picks a step of them.
    fn picked_dims(&self, other: usize) -> Vec<(usize, Vec<Axis>)> {
        let is_shared = |dim: usize| self.rule.tensors[other].contains(&self.rule.tensors[0][dim]);
        self.cut_dims(0).filter(|&(dim, _)| !is_shared(dim)).collect()
    }

    fn iota(&self, spmd: &mut Spmd<'_>) -> Result<Vec<Value>> {
        let (shape, along) = (&self.results[0], self.op.attributes.size("iota_dimension")?);
        let Some((dim, axes)) = self.cut_dims(self.operands.len()).find(|&(dim, _)| dim == along) else {
            return self.plain(spmd, self.op.attributes.clone());
        };
        let positions = spmd.positions(shape.dims(), dim, &axes)?;
        Ok(vec![spmd.builder.convert(positions, shape.element_type())?])
    }

    /// Puts a scalar, by default zero, past the end of an operand's uneven dimensions that are summed over.
    fn mask(&mut self, spmd: &mut Spmd<'_>, operand: usize, fill: Option<Value>) -> Result<()> {
        for (dim, axes) in self.cut_dims(operand) {
            let (x, size) = (self.operands[operand], self.rule.dims[operand][dim]);
            let is_reduced = |&factor: &usize| self.rule.factors[factor].kind == Kind::Reduced;
            if size.is_multiple_of(count(&axes)) || !self.rule.tensors[operand][dim].iter().any(is_reduced) {
                continue;
            }
            let dims = spmd.builder.dims(x);
            let positions = spmd.positions(&dims, dim, &axes)?;
            let is_inside = spmd.compare_with(Direction::Less, positions, size)?;
            let fill = match fill {
                Some(fill) => spmd.spread(fill, &dims)?,
                None => spmd.builder.splat_like(x, 0)?,
            };
            self.operands[operand] = spmd.builder.select(is_inside, x, fill)?;
        }
        Ok(())
    }

    fn product(&mut self, spmd: &mut Spmd<'_>) -> Result<Vec<Value>> {
        (0..self.operands.len()).try_for_each(|operand| self.mask(spmd, operand, None))?;
        let mut attributes = self.op.attributes.clone();
        for name in ["batch_group_count", "feature_group_count"] {
            if let Ok(groups @ 2..) = attributes.size(name) {
                // The groups are the major factor of the kernel's output features.
                let dim = attributes.size("kernel_output_feature_dimension")?;
                let pieces = self.choice.tilings[1].dims.get(dim).map_or(1, |axes| count(axes));
                attributes = attributes.with(name, groups / pieces.min(groups));
            }
        }
        self.plain(spmd, attributes)
    }

    fn reduce(&mut self, spmd: &mut Spmd<'_>) -> Result<Vec<Value>> {
        let inputs = self.results.len();
        (0..inputs).try_for_each(|input| self.mask(spmd, input, Some(self.operands[inputs + input])))?;
        let partial = self.plain(spmd, self.op.attributes.clone())?;
        if inputs == 1 || self.choice.reduced.is_empty() {
            return self.combine(spmd, partial);
        }
        // No collective combines several arrays at once, so each device reduces all the partial results.
        let mut operands = Vec::new();
        for x in partial {
            let row = spmd.builder.reshape(x, &[&[1], &spmd.builder.dims(x)[..]].concat())?;
            operands.push(spmd.all_gather(row, 0, &self.choice.reduced)?);
        }
        self.operands.splice(..inputs, operands);
        self.regions = std::mem::take(&mut self.combiners);
        self.mark_combined();
        self.plain(spmd, Attributes::default().with("dimensions", vec![0usize]))
    }

    /// Combines partial results by the operation's region. Sums are left to resharding, which may scatter them.
    fn combine(&mut self, spmd: &mut Spmd<'_>, partial: Vec<Value>) -> Result<Vec<Value>> {
        if self.choice.reduced.is_empty() || combiner_of(&self.regions[0]) == Some("add") {
            return Ok(partial);
        }
        self.mark_combined();
        Ok(vec![spmd.all_reduce(partial[0], &self.choice.reduced, self.combiners.remove(0))?])
    }

    fn mark_combined(&mut self) {
        self.choice.tilings.iter_mut().for_each(|tiling| tiling.unreduced.clear());
    }

    /// An index along a dimension of the first operand, as one into this device's piece.
    fn shifted(
        &self,
        spmd: &mut Spmd<'_>,
        index: Value,
        (dim, axes): &(usize, Vec<Axis>),
        clamps: bool,
    ) -> Result<Value> {
        let (size, piece) = (self.rule.dims[0][*dim], spmd.builder.dims(self.operands[0])[*dim]);
        let mut index = widened(spmd, index)?;
        if clamps {
            index = spmd.builder.with_bits("maximum", index, 0)?;
            index = spmd.builder.with_bits("minimum", index, size as u64 - 1)?;
        }
        let offset = spmd.offset(axes, piece)?;
        let offset = spmd.spread(offset, &spmd.builder.dims(index))?;
        spmd.builder.binary("subtract", index, offset)
    }

    /// Shifts the index of each picked dimension, and gives whether all of those lie in this device's piece.
    fn localize(
        &self,
        spmd: &mut Spmd<'_>,
        indices: &mut [(usize, Value)],
        other: usize,
    ) -> Result<Option<Value>> {
        let mut is_here = None;
        for picked in self.picked_dims(other) {
            let Some((_, index)) = indices.iter_mut().find(|entry| entry.0 == picked.0) else { continue };
            *index = self.shifted(spmd, *index, &picked, true)?;
            let piece = spmd.builder.dims(self.operands[0])[picked.0];
            for (direction, bound) in [(Direction::GreaterOrEqual, 0), (Direction::Less, piece)] {
                let holds = spmd.compare_with(direction, *index, bound)?;
                is_here =
                    Some(is_here.map_or(Ok(holds), |others| spmd.builder.binary("and", others, holds))?);
            }
        }
        Ok(is_here)
    }

    /// As [`localize`](Self::localize), for the scalars among the operands from `first` on.
    fn localize_starts(&mut self, spmd: &mut Spmd<'_>, first: usize, other: usize) -> Result<Option<Value>> {
        let mut starts = Vec::from_iter(self.operands[first..].iter().copied().enumerate());
        let is_here = self.localize(spmd, &mut starts, other)?;
        self.operands.splice(first.., starts.into_iter().map(|(_, start)| start));
        Ok(is_here)
    }

    fn dynamic_slice(&mut self, spmd: &mut Spmd<'_>) -> Result<Vec<Value>> {
        let is_here = self.localize_starts(spmd, 1, self.rule.operands)?;
        let x = self.plain(spmd, self.op.attributes.clone().with("slice_sizes", self.results[0].dims()))?[0];
        Ok(vec![is_here.map_or(Ok(x), |is_here| spmd.or_nothing(is_here, x))?])
    }

    fn dynamic_update_slice(&mut self, spmd: &mut Spmd<'_>) -> Result<Vec<Value>> {
        if let Some(is_here) = self.localize_starts(spmd, 2, 1)? {
            let (b, update) = (&mut spmd.builder, self.operands[1]);
            let old = b.dynamic_slice(self.operands[0], &self.operands[2..], &b.dims(update))?;
            self.operands[1] = b.select(is_here, update, old)?;
        }
        self.plain(spmd, self.op.attributes.clone())
    }

    /// The numbers of a gather or a scatter, and each component of its indices with its dimension of the operand.
    fn components(&self, spmd: &mut Spmd<'_>, indices: usize) -> Result<(IndexNumbers, Vec<(usize, Value)>)> {
        let numbers =
            IndexNumbers::read(self.op, [0, indices, indices + 1].map(|tensor| &self.rule.dims[tensor][..]));
        let numbers = numbers.ok_or_else(|| invalid!("its dimension numbers do not fit"))?;
        let (all, mut components) = (widened(spmd, self.operands[indices])?, Vec::new());
        let mut dims = spmd.builder.dims(all);
        dims.extend((numbers.vector_dim == dims.len()).then_some(1));
        let all = spmd.builder.reshape(all, &dims)?;
        for (component, &dim) in numbers.targets.iter().enumerate() {
            components.push((dim, spmd.builder.narrow(all, numbers.vector_dim, component, 1)?));
        }
        Ok((numbers, components))
    }

    fn gather(&mut self, spmd: &mut Spmd<'_>) -> Result<Vec<Value>> {
        let (mut sizes, piece) =
            (self.op.attributes.sizes("slice_sizes")?, spmd.builder.dims(self.operands[0]));
        sizes.iter_mut().zip(piece).for_each(|(size, piece)| *size = piece.min(*size));
        let attributes = self.op.attributes.clone().with("slice_sizes", sizes);
        if self.picked_dims(2).is_empty() {
            return self.plain(spmd, attributes);
        }
        let (numbers, mut components) = self.components(spmd, 1)?;
        let is_here =
            self.localize(spmd, &mut components, 2)?.ok_or_else(|| invalid!("it has no indices"))?;
        self.operands[1] = joined(spmd, &components, numbers.vector_dim)?;
        let (x, dims) = (self.plain(spmd, attributes)?[0], self.results[0].dims());
        let along = Vec::from_iter(numbers.listed.iter().map(|pair| pair.1));
        let is_here = spmd.builder.reshape(is_here, &pick(dims, &along))?;
        let is_here = spmd.builder.broadcast(is_here, dims, &along)?;
        Ok(vec![spmd.or_nothing(is_here, x)?])
    }

    /// An update that belongs to another device falls outside this one's piece, and so is dropped.
    fn scatter(&mut self, spmd: &mut Spmd<'_>) -> Result<Vec<Value>> {
        let indices = self.results.len();
        let picked = self.picked_dims(indices + 1);
        if !picked.is_empty() {
            let (numbers, mut components) = self.components(spmd, indices)?;
            for (dim, index) in &mut components {
                if let Some(picked) = picked.iter().find(|picked| picked.0 == *dim) {
                    *index = self.shifted(spmd, *index, picked, false)?;
                }
            }
            self.operands[indices] = joined(spmd, &components, numbers.vector_dim)?;
        }
        // The other combiners give the same however often they meet the old values.
        if !self.choice.reduced.is_empty() && combiner_of(&self.regions[0]) == Some("add") {
            self.operands[0] = spmd.unreduce(self.operands[0], &self.choice.reduced)?;
        }
        let partial = self.plain(spmd, self.op.attributes.clone())?;
        self.combine(spmd, partial)
    }
}

/// Indices in a type that offsets can be taken from. Those that it cannot hold stay out of bounds.
fn widened(spmd: &mut Spmd<'_>, mut indices: Value) -> Result<Value> {
    let shape = spmd.builder.shape(indices);
    ensure!(shape.element_type().is_integer(), "its indices must be integers, and are {shape}");
    if shape.element_type() == ElementType::U64 {
        indices = spmd.builder.with_bits("minimum", indices, i64::MAX as u64)?;
    }
    spmd.builder.convert(indices, INDEX)
}

fn joined(spmd: &mut Spmd<'_>, components: &[(usize, Value)], vector_dim: usize) -> Result<Value> {
    spmd.builder.concatenate(&Vec::from_iter(components.iter().map(|component| component.1)), vector_dim)
}
