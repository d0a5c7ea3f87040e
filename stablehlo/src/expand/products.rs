//! A product or a convolution of complex numbers, as four of real ones, which the matmul step can run.
//!
//! Three would do, but they lose the smaller part of a result to cancellation.

use greenroom_model::Result;

use super::{parts, signature};
use crate::ir::{is_complex, part_of, tensor};
use crate::ops::{Attributes, Builder, Operation, Value};

pub(super) fn expand(builder: &mut Builder, op: &Operation) -> Result<Option<Vec<Value>>> {
    let ([lhs, rhs], result) = signature(op)?;
    let shape = builder.shape(result).clone();
    if !is_complex(shape.element_type()) {
        return Ok(None);
    }
    let part = tensor(part_of(shape.element_type()), shape.dims())?;
    let ([a, b], [c, d]) = (parts(builder, lhs)?, parts(builder, rhs)?);
    let mut product = |x, y| builder.op(op.kind(), &[x, y], op.attributes.clone(), part.clone());
    let (ac, bd, ad, bc) = (product(a, c)?, product(b, d)?, product(a, d)?, product(b, c)?);
    let sums = [builder.binary("subtract", ac, bd)?, builder.binary("add", ad, bc)?];
    Ok(Some(vec![builder.op("complex", &sums, Attributes::default(), shape)?]))
}
