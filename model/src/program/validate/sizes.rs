//! Which arrays may have run-time sizes, and where those must agree.

use super::Checker;
use crate::Result;
use crate::error::ensure;
use crate::program::{Array, ArrayInfo, Definition, Op, Storage};

pub(super) fn declaration(definition: &Definition, array: Array) -> Result<()> {
    let info = &definition.arrays[array.index];
    let (shape, array) = (&info.shape, || definition.describe(array));
    if let Storage::View { of, offset } = info.storage {
        let expected = definition.arrays[of.index].sizes_of_view(offset, shape)?;
        ensure!(info.sizes == expected, "the view {} does not have the sizes of its array", array());
    }
    for (position, size) in info.sizes.iter().enumerate() {
        let (dim, scalar, ty) = (size.dim, size.scalar, definition.scalar(size.scalar)?.element_type);
        ensure!(ty.is_integer(), "a size must be an integer, and {scalar} is of type {ty}");
        ensure!(
            dim < shape.rank() && size.factor > 0,
            "{} has no dimension {dim} for {scalar} to size",
            array()
        );
        ensure!(
            info.sizes[..position].iter().all(|earlier| earlier.dim != dim),
            "dimension {dim} of {} is given two sizes",
            array()
        );
        ensure!(
            shape.element_type().bits() >= 8 && !shape.is_dynamic(),
            "{} is packed or dynamic, so it cannot have a run-time size",
            array()
        );
        match info.storage {
            Storage::View { .. } | Storage::Window { .. } => {}
            Storage::Input | Storage::Output | Storage::Temporary => ensure!(
                info.rows().is_some(),
                "only the dimension of {} that is slowest in memory can have a run-time size",
                array()
            ),
            Storage::Constant(_) => ensure!(false, "the constant {} cannot have a run-time size", array()),
        }
    }
    Ok(())
}

impl Checker<'_> {
    /// The step's arrays have been found usable, and its shapes to fit.
    pub(super) fn sizes(&self, op: &Op) -> Result<()> {
        let (definition, mut sized) = (self.definition, None);
        let info = |array: Array| &definition.arrays[array.index];
        op.own_uses(|array, _| sized = sized.or((!info(array).sizes.is_empty()).then_some(array)));
        let Some(sized) = sized else { return Ok(()) };
        let agree = |is_same: bool, a: Array, b: Array| {
            let [a, b] = [a, b].map(|array| definition.describe(array));
            ensure!(is_same, "the run-time sizes of {a} and {b} must come from the same scalars");
            Ok(())
        };
        match *op {
            Op::Launch(_) | Op::Fill { .. } => Ok(()),
            Op::Copy { from, to } => {
                let sizes = |info: &ArrayInfo| {
                    let dims = (0..info.shape.rank()).map(|dim| (info.size_of(dim), info.shape.dims()[dim]));
                    Vec::from_iter(dims.filter(|&dim| dim != (None, 1)).map(|(size, _)| size))
                };
                agree(sizes(info(from)) == sizes(info(to)), from, to)
            }
            Op::Matmul { lhs, rhs, bias, out, .. } => {
                let from_end =
                    |array: Array, place: usize| info(array).size_of(info(array).shape.rank() - place);
                let same = |(a, i), (b, j)| agree(from_end(a, i) == from_end(b, j), a, b);
                same((lhs, 2), (out, 2))?;
                same((lhs, 1), (rhs, 2))?;
                same((rhs, 1), (out, 1))?;
                bias.map_or(Ok(()), |bias| same((bias, 1), (out, 1)))?;
                let batch = |array: Array| {
                    let (info, dims) = (info(array), info(array).shape.dims());
                    Vec::from_iter((0..dims.len() - 2).map(|dim| info.size_of(dim).ok_or(dims[dim])))
                };
                [lhs, rhs].into_iter().try_for_each(|input| {
                    let own = batch(input);
                    agree(own == batch(out) || own.iter().all(|size| *size == Err(1)), input, out)
                })
            }
            _ => Err(crate::Error::invalid(format!(
                "{} has a run-time size, which only launches, copies, fills and products take",
                definition.describe(sized)
            ))),
        }
    }
}
