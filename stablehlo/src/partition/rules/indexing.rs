//! The rules of operations whose positions are data.
//!
//! A dimension that an index picks one step of may be cut: the device that has that step does the work.

use greenroom_model::{ElementType, Shape};

use super::Kind::{Gathered, Parallel, Reduced};
use super::{Rule, combiner_of};
use crate::ir::complement;
use crate::ops::Operation;

/// The dimension numbers of a gather or a scatter.
pub(in crate::partition) struct IndexNumbers {
    /// Dimensions of the operand, with those of the result or the updates that run along them.
    spanned: Vec<(usize, usize)>,
    /// Dimensions of the indices, with those of the result or the updates that run along them.
    pub listed: Vec<(usize, usize)>,
    /// Dimensions of the indices, with those of the operand that they go together with.
    batching: Vec<(usize, usize)>,
    /// The operand's dimension for each component of an index.
    pub targets: Vec<usize>,
    pub vector_dim: usize,
}

impl IndexNumbers {
    /// The dimensions are those of the operand, the indices, and the result or the updates.
    pub fn read(op: &Operation, [operand, indices, other]: [&[usize]; 3]) -> Option<Self> {
        let names = match op.kind() {
            "gather" => {
                "offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims start_index_map"
            }
            _ => {
                "update_window_dims inserted_window_dims input_batching_dims scatter_indices_batching_dims \
                  scatter_dims_to_operand_dims"
            }
        };
        let lists =
            names.split(' ').map(|name| op.attributes.sizes(name).ok()).collect::<Option<Vec<_>>>()?;
        let [window, collapsed, operand_batching, index_batching, targets] = lists.try_into().ok()?;
        let vector_dim = op.attributes.size("index_vector_dim").ok().filter(|&dim| dim <= indices.len())?;
        let spanned = complement(operand.len(), &[collapsed, operand_batching.clone()].concat()).ok()?;
        let listed = Vec::from_iter((0..indices.len()).filter(|&dim| dim != vector_dim));
        let batch = complement(other.len(), &window).ok()?;
        complement(operand.len(), &[&targets[..], &operand_batching].concat()).ok()?;
        let agree = (spanned.len(), listed.len()) == (window.len(), batch.len())
            && indices.get(vector_dim).unwrap_or(&1) == &targets.len();
        let zip = |a: Vec<usize>, b: Vec<usize>| a.into_iter().zip(b).collect();
        agree.then(|| Self {
            spanned: zip(spanned, window),
            listed: zip(listed, batch),
            batching: zip(index_batching, operand_batching),
            targets,
            vector_dim,
        })
    }

    /// The operand's dimension that goes together with one of the indices'.
    fn batched_with(&self, index_dim: usize) -> Option<usize> {
        self.batching.iter().find(|pair| pair.0 == index_dim).map(|pair| pair.1)
    }

    /// The dimension of the result or the updates that runs along one of the operand's.
    fn window_along(&self, dim: usize) -> Option<usize> {
        self.spanned.iter().find(|pair| pair.0 == dim).map(|pair| pair.1)
    }
}

/// Whether a sum over the devices, of which all but one give nothing, keeps that one's bits.
fn can_be_summed(element: ElementType) -> bool {
    use ElementType::*;
    matches!(element, Bool | F16 | BF16 | F32 | F64) || (element.is_integer() && !element.is_packed())
}

pub(super) fn gather(rule: &mut Rule, op: &Operation, shapes: &[Shape]) -> Option<()> {
    let [operand, indices, result] = <&[_; 3]>::try_from(shapes).ok()?.each_ref().map(Shape::dims);
    let numbers = IndexNumbers::read(op, [operand, indices, result]).filter(|_| !operand.contains(&0))?;
    // A batch of tokens stays cut as it is, however large the table of embeddings.
    rule.leader = Some(1);
    for &(dim, along) in &numbers.listed {
        rule.link(
            Parallel,
            [(1, dim), (2, along)].into_iter().chain(numbers.batched_with(dim).map(|own| (0, own))),
        )?;
    }
    for (dim, &size) in operand.iter().enumerate() {
        let along = numbers.window_along(dim);
        let taken = along.map_or(Some(&1), |along| result.get(along)).copied()?;
        if let Some(along) = along.filter(|_| taken == size) {
            rule.link(Parallel, [(0, dim), (2, along)])?;
        } else if taken == 1 && numbers.targets.contains(&dim) && can_be_summed(shapes[0].element_type()) {
            rule.link(Reduced, [(0, dim)])?;
        }
    }
    Some(())
}

pub(super) fn scatter(rule: &mut Rule, op: &Operation, shapes: &[Shape]) -> Option<()> {
    let inputs = Some(op.results.len()).filter(|inputs| op.operands.len() == 2 * inputs + 1)?;
    let [operand, indices, updates] = [0, inputs, inputs + 1].map(|tensor| shapes[tensor].dims());
    let numbers = IndexNumbers::read(op, [operand, indices, updates])?;
    let in_bases = |dim| (0..inputs).flat_map(move |input| [(input, dim), (2 * inputs + 1 + input, dim)]);
    let in_updates = |dim| (0..inputs).map(move |input| (inputs + 1 + input, dim));
    let element = shapes[0].element_type();
    let combines =
        matches!(combiner_of(op.regions.first()?), Some("add" | "maximum" | "minimum" | "and" | "or"))
            && can_be_summed(element)
            && shapes[shapes.len() - 1].element_type() == element;
    for &(dim, along) in &numbers.listed {
        let (batched, places) = (numbers.batched_with(dim), in_updates(along).chain([(inputs, dim)]));
        let kind = batched.map_or(if combines { Reduced } else { Gathered }, |_| Parallel);
        // Indices past the end of an uneven piece would be followed too.
        rule.link(kind, places.chain(batched.into_iter().flat_map(in_bases)))?.must_divide = true;
    }
    for (dim, &size) in
        operand.iter().enumerate().filter(|(dim, _)| numbers.batching.iter().all(|pair| pair.1 != *dim))
    {
        let along = numbers.window_along(dim);
        let taken = along.map_or(Some(&1), |along| updates.get(along)).copied()?;
        match along.filter(|_| taken == size) {
            Some(along) => rule.link(Parallel, in_bases(dim).chain(in_updates(along)))?,
            None if taken == 1 && numbers.targets.contains(&dim) => rule.link(Parallel, in_bases(dim))?,
            None => rule.link(Gathered, in_bases(dim))?,
        };
    }
    Some(())
}

pub(super) fn dynamic_slice(rule: &mut Rule, shapes: &[Shape]) -> Option<()> {
    let (operand, last) = (shapes[0].dims(), shapes.len() - 1);
    let result = Some(shapes[last].dims())
        .filter(|result| [result.len(), last] == [operand.len(), operand.len() + 1])?;
    for (dim, (&size, &taken)) in operand.iter().zip(result).enumerate() {
        if taken == size {
            rule.link(Parallel, [(0, dim), (last, dim)])?;
        } else if taken == 1 && size > 1 && can_be_summed(shapes[0].element_type()) {
            rule.link(Reduced, [(0, dim)])?;
        }
    }
    Some(())
}

pub(super) fn dynamic_update_slice(rule: &mut Rule) -> Option<()> {
    let (operand, update, last) = (rule.dims[0].clone(), rule.dims.get(1)?.clone(), rule.dims.len() - 1);
    ([update.len(), last] == [operand.len(), operand.len() + 2] && rule.operands == last).then_some(())?;
    for (dim, (size, taken)) in operand.into_iter().zip(update).enumerate() {
        match taken {
            _ if taken == size => rule.link(Parallel, [(0, dim), (1, dim), (last, dim)]),
            1 if size > 1 => rule.link(Parallel, [(0, dim), (last, dim)]),
            _ => rule.link(Gathered, [(0, dim), (last, dim)]),
        }?;
    }
    Some(())
}
