//! The passes that rewrite operations that `import/` does not know in terms of those that it does.

mod fft;
mod products;
#[cfg(test)]
mod tests;
mod top_k;

use greenroom_model::Result;

use crate::ir::{part_of, tensor};
use crate::ops::{Attribute, Attributes, Builder, Module, Operation, Value};

/// What is partitioned best in its expanded form.
pub(crate) fn before_partitioning(module: Module) -> Result<Module> {
    module.rewrite(|builder, op| match op.kind() {
        "custom_call" if op.attributes.get("call_target_name", Attribute::string)? == b"ApproxTopK" => {
            top_k::expand(builder, op).map(Some)
        }
        _ => Ok(None),
    })
}

/// The rest, in the shapes that one device has.
pub(crate) fn after_partitioning(module: Module) -> Result<Module> {
    module.rewrite(|builder, op| match op.kind() {
        "fft" => fft::expand(builder, op).map(|result| Some(vec![result])),
        "dot" | "dot_general" | "convolution" => products::expand(builder, op),
        _ => Ok(None),
    })
}

/// The operands of an operation that has `N` of them and one result, and that result.
fn signature<const N: usize>(op: &Operation) -> Result<([Value; N], Value)> {
    match (op.operands[..].try_into(), &op.results[..]) {
        (Ok(operands), &[result]) => Ok((operands, result)),
        _ => Err(invalid!("it takes {N} operands and gives one result")),
    }
}

/// The real and the imaginary part.
fn parts(builder: &mut Builder, z: Value) -> Result<[Value; 2]> {
    let part = tensor(part_of(builder.element(z)), &builder.dims(z))?;
    let mut take = |name| builder.op(name, &[z], Attributes::default(), part.clone());
    Ok([take("real")?, take("imag")?])
}
