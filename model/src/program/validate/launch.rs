//! Checks a launch against its kernel's signature, and a fill against its array.

use super::Checker;
use crate::error::ensure;
use crate::program::kernel::{Declared, Kind};
use crate::program::{Definition, Extent, Field, Grid, KernelArg, Launch, Param, Struct, Value, values_of};
use crate::{ElementType, Error, Result};

/// The bytes that each field of a checked struct takes in it.
pub(crate) fn struct_layout<'a>(
    definition: &'a Definition,
    members: &'a Struct,
) -> impl Iterator<Item = (std::ops::Range<usize>, &'a Field)> {
    members.fields.iter().scan(0usize, |end, field| {
        let size = match field {
            Field::Value(Value::Constant(value)) => value.element_type().host_bytes(),
            Field::Value(Value::Scalar(scalar)) => definition.scalars[scalar.index].element_type.host_bytes(),
            Field::Value(_) | Field::Pointer(..) => 8,
            Field::Bytes(bytes) => bytes.len(),
        };
        let start = if matches!(field, Field::Bytes(_)) { *end } else { end.next_multiple_of(size) };
        *end = start + size;
        Some((start..*end, field))
    })
}

impl Checker<'_> {
    pub(super) fn launch(&self, launch: &Launch) -> Result<()> {
        self.grid(&launch.grid)?;
        let (params, args) = (launch.kernel.params(), &launch.args);
        ensure!(
            args.len() == params.len(),
            "the kernel takes {} arguments, not {}",
            params.len(),
            args.len()
        );
        for (position, declared) in launch.kernel.entry().parameters.iter().enumerate() {
            self.argument(&args[position], params[position], declared)
                .map_err(|error| error.context(format_args!("argument {position}")))?;
        }
        Ok(())
    }

    fn grid(&self, grid: &Grid) -> Result<()> {
        for (axis, (blocks, threads)) in "xyz".chars().zip(grid.blocks.0.iter().zip(grid.threads.0)) {
            let Extent::Fixed(threads) = threads else {
                return Err(Error::invalid("the threads of a block cannot depend on a run-time scalar"));
            };
            ensure!(
                u32::try_from(threads).is_ok_and(|n| n > 0),
                "a block cannot have {threads} threads along {axis}"
            );
            match *blocks {
                Extent::Fixed(n) => {
                    ensure!(u32::try_from(n).is_ok(), "a grid cannot have {n} blocks along {axis}")
                }
                Extent::Scalar { scalar, divisor } => {
                    let ty = self.definition.scalar(scalar)?.element_type;
                    ensure!(
                        ty.is_integer(),
                        "the grid depends on {scalar}, which is an {ty} and not an integer"
                    );
                    ensure!(divisor > 0, "the grid divides {scalar} by zero");
                }
            }
        }
        Ok(())
    }

    fn argument(&self, arg: &KernelArg, param: Param, declared: &Declared) -> Result<()> {
        match (arg, param) {
            (KernelArg::Array(_) | KernelArg::Table(_) | KernelArg::Null, _) if param.access().is_some() => {
                declared.check_reference(false)
            }
            (KernelArg::TensorMap(map, array), _) if param.access().is_some() => {
                declared.check_reference(true)?;
                let info = self.definition.array(*array)?;
                ensure!(info.sizes.is_empty(), "a tensor map needs an array whose size is fixed");
                map.encode(&info.shape).map(drop)
            }
            (KernelArg::Value(value), Param::Scalar) => self.scalar_argument(value, declared),
            (KernelArg::Struct(members), Param::ByValue) => {
                for field in &members.fields {
                    if let Field::Value(value) = field {
                        self.type_of(value)?;
                    }
                }
                let size = struct_layout(self.definition, members).last().map_or(0, |(bytes, _)| bytes.end);
                let padded = |align: &usize| size.max(1).next_multiple_of(*align) == declared.size as usize;
                ensure!(
                    [1, 2, 4, 8, 16].iter().any(padded),
                    "the kernel's struct has {} bytes, and these fields take {size}",
                    declared.size
                );
                Ok(())
            }
            (_, Param::Scalar) => Err(Error::invalid("its `Param` is `Scalar`, so it must be a number")),
            (_, Param::ByValue) => Err(Error::invalid("its `Param` is `ByValue`, so it must be a struct")),
            _ => Err(Error::invalid("its `Param` is a pointer, so it must be an array")),
        }
    }

    /// The type of a value, unless it takes that of its destination.
    fn type_of(&self, value: &Value) -> Result<Option<ElementType>> {
        match *value {
            Value::Constant(constant) => Ok(Some(constant.element_type())),
            Value::Scalar(scalar) => Ok(Some(self.definition.scalar(scalar)?.element_type)),
            Value::Counter(counter) => self.counter(counter).map(|()| None),
            Value::Size(_) => Ok(None),
        }
    }

    fn scalar_argument(&self, value: &Value, declared: &Declared) -> Result<()> {
        match (self.type_of(value)?, *value) {
            (Some(ty), _) => declared.check_type(ty)?,
            (_, Value::Size(size)) => declared.check_size(size)?,
            _ => ensure!(
                declared.kind != Kind::Float && matches!(declared.size, 4 | 8),
                "the kernel takes {declared}, not a counter"
            ),
        }
        Ok(())
    }

    pub(super) fn fill(&self, wanted: ElementType, value: &Value) -> Result<()> {
        match (self.type_of(value)?, *value) {
            (Some(ty), _) => ensure!(ty == wanted, "the array holds {wanted}, and the value is of type {ty}"),
            (_, Value::Size(size)) => ensure!(
                wanted.is_integer() && values_of(wanted).contains(&size.into()),
                "the array holds {wanted}, which cannot hold the size {size}"
            ),
            _ => {
                ensure!(wanted.is_integer() && wanted.bits() >= 32, "the array holds {wanted}, not counters")
            }
        }
        Ok(())
    }
}
