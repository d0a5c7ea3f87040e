//! The rules of operations that sum over dimensions.

use super::Kind::{Gathered, Parallel, Reduced};
use super::Rule;
use crate::ir::complement;
use crate::ops::Operation;

pub(super) fn reduce(rule: &mut Rule, op: &Operation) -> Option<()> {
    let (inputs, reduced) = (op.results.len(), op.attributes.sizes("dimensions").ok()?);
    let is_due = rule.operands == 2 * inputs && op.regions.len() == 1;
    let kept = complement(rule.dims[0].len(), &reduced).ok().filter(|_| is_due)?;
    for (place, &dim) in kept.iter().enumerate() {
        rule.link(Parallel, (0..inputs).flat_map(|input| [(input, dim), (2 * inputs + input, place)]))?;
    }
    reduced
        .into_iter()
        .try_for_each(|dim| rule.link(Reduced, (0..inputs).map(|input| (input, dim))).map(drop))
}

pub(super) fn dot(rule: &mut Rule, op: &Operation) -> Option<()> {
    let sizes = |name| op.attributes.sizes(name).ok();
    let [lhs, rhs, _] = <[_; 3]>::try_from(rule.dims.clone()).ok()?.map(|dims| dims.len());
    let contracted = match op.kind() {
        "dot" => [vec![lhs.checked_sub(1)?], vec![0]],
        _ => [sizes("lhs_contracting_dimensions")?, sizes("rhs_contracting_dimensions")?],
    };
    let (batch, mut places) = ([sizes("lhs_batching_dimensions")?, sizes("rhs_batching_dimensions")?], 0..);
    for (&a, &b) in batch[0].iter().zip(&batch[1]) {
        rule.link(Parallel, [(0, a), (1, b), (2, places.next()?)])?;
    }
    for (side, rank) in [lhs, rhs].into_iter().enumerate() {
        for dim in complement(rank, &[&batch[side][..], &contracted[side]].concat()).ok()? {
            rule.link(Parallel, [(side, dim), (2, places.next()?)])?;
        }
    }
    contracted[0]
        .iter()
        .zip(&contracted[1])
        .try_for_each(|(&a, &b)| rule.link(Reduced, [(0, a), (1, b)]).map(drop))
}

pub(super) fn convolution(rule: &mut Rule, op: &Operation) -> Option<()> {
    let size = |name: &str| op.attributes.size(name).ok();
    let place = |tensor, name: &str| Some((tensor, size(&format!("{name}_dimension"))?));
    let [batch, feature] = [place(0, "input_batch")?, place(0, "input_feature")?];
    let [kernel_in, kernel_out] = [place(1, "kernel_input_feature")?, place(1, "kernel_output_feature")?];
    let [out_batch, out_feature] = [place(2, "output_batch")?, place(2, "output_feature")?];
    let extent = |(tensor, dim): (usize, usize)| rule.dims.get(tensor)?.get(dim).copied();
    let (batches, inputs, outputs) = (extent(out_batch)?, extent(kernel_in)?, extent(kernel_out)?);

    // The groups are the major part of the output's features, and of the input's batch or features.
    let groups = match (size("batch_group_count")?, size("feature_group_count")?) {
        (1, 1) => None,
        (groups @ 2.., 1) => Some((groups, batch)),
        (1, groups @ 2..) => Some((groups, feature)),
        _ => return None,
    };
    if let Some((groups, grouped)) = groups {
        rule.part(Parallel, groups, [grouped, kernel_out, out_feature])?;
        rule.part(Parallel, batches, [batch, out_batch])?;
        rule.part(Parallel, outputs / groups, [kernel_out, out_feature])?;
        rule.part(Reduced, inputs, [feature, kernel_in])?;
    } else {
        rule.link(Parallel, [batch, out_batch])?;
        rule.link(Parallel, [kernel_out, out_feature])?;
        rule.link(Reduced, [feature, kernel_in])?;
    }
    let [own, out] =
        ["input_spatial_dimensions", "output_spatial_dimensions"].map(|name| op.attributes.sizes(name).ok());
    own?.into_iter().zip(out?).try_for_each(|(own, out)| rule.link(Gathered, [(0, own), (2, out)]).map(drop))
}
