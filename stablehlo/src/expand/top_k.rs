//! `ApproxTopK`, as a sort and a slice. The result is exact, so it meets any recall.

use greenroom_model::Result;

use crate::ops::{Attribute, Attributes, Builder, Operation, Value};

pub(super) fn expand(builder: &mut Builder, op: &Operation) -> Result<Vec<Value>> {
    let count = op.results.len();
    ensure!(op.operands.len() == 2 * count, "it takes an input and an initial value for each result");
    let config = if op.attributes.find("mhlo.backend_config").is_some() {
        "mhlo.backend_config"
    } else {
        "backend_config"
    };
    let dim = op.attributes.get(config, Attribute::dictionary)?.size("reduction_dim")?;
    let (inputs, order) = (&op.operands[..count], Attributes::default().with("dimension", dim));
    let sorted = builder.many("sort", inputs, order, op.regions.clone(), builder.types.shapes(inputs))?;
    let first = |(all, &result): (Value, &Value)| {
        let dims = builder.dims(result);
        builder.slice(all, &vec![0; dims.len()], &dims)
    };
    sorted.into_iter().zip(&op.results).map(first).collect()
}
