//! Emits operations, for passes.
//!
//! A method checks only what it needs to give its result a type. `import/` checks the rest.

use std::rc::Rc;

use greenroom_model::{ElementType, Result, Shape};

use super::{Attributes, Blame, Dense, Location, Module, Operation, Region, Type, Types, Value};
use crate::ir::{Direction, complement, pick, tensor};
use crate::limits::MAX_OPERATIONS;

#[derive(Default)]
pub(crate) struct Builder {
    pub types: Types,
    /// What new operations get.
    pub location: Option<Location>,
    /// The last takes new operations.
    open: Vec<Region>,
}

fn attributes() -> Attributes {
    Attributes::default()
}

impl Builder {
    /// A builder in which the values of a module keep their numbers.
    pub fn new(types: Types) -> Self {
        Self { types, ..Self::default() }
    }

    pub fn shape(&self, value: Value) -> &Shape {
        self.types.shape(value)
    }

    pub fn dims(&self, value: Value) -> Vec<usize> {
        self.shape(value).dims().to_vec()
    }

    pub fn element(&self, value: Value) -> ElementType {
        self.shape(value).element_type()
    }

    /// Starts a region, which takes new operations until it is closed, and gives its arguments.
    pub fn open(&mut self, types: impl IntoIterator<Item = impl Into<Type>>) -> Vec<Value> {
        let arguments = Vec::from_iter(types.into_iter().map(|of| self.types.define(of)));
        self.open.push(Region { arguments: arguments.clone(), ..Region::default() });
        arguments
    }

    pub fn close(&mut self, results: Vec<Value>) -> Region {
        Region { results, ..self.open.pop().expect("a region is open") }
    }

    /// The region that `body` builds from arguments of these types.
    pub fn region(
        &mut self,
        types: impl IntoIterator<Item = impl Into<Type>>,
        body: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Region> {
        let arguments = self.open(types);
        let results = body(self, &arguments)?;
        Ok(self.close(results))
    }

    /// Adds an operation as it is.
    pub fn push(&mut self, op: Operation) {
        self.open.last_mut().expect("a region is open").operations.push(op);
    }

    /// Any operation.
    pub fn many(
        &mut self,
        name: impl Into<Rc<str>>,
        operands: &[Value],
        attributes: Attributes,
        regions: Vec<Region>,
        results: impl IntoIterator<Item = impl Into<Type>>,
    ) -> Result<Vec<Value>> {
        let results = Vec::from_iter(results.into_iter().map(|of| self.types.define(of)));
        ensure!(
            self.types.count() <= MAX_OPERATIONS,
            "a module expands to at most {MAX_OPERATIONS} operations"
        );
        let (name, operands, location) = (name.into(), operands.to_vec(), self.location.clone());
        self.push(Operation { name, operands, results: results.clone(), attributes, regions, location });
        Ok(results)
    }

    /// Any operation with one result and no regions.
    pub fn op(
        &mut self,
        name: &str,
        operands: &[Value],
        attributes: Attributes,
        result: Shape,
    ) -> Result<Value> {
        Ok(self.many(name, operands, attributes, Vec::new(), [result])?[0])
    }

    /// An operation whose result has these dimensions, and the elements of its first operand.
    fn shaped(
        &mut self,
        name: &str,
        operands: &[Value],
        attributes: Attributes,
        dims: &[usize],
    ) -> Result<Value> {
        self.op(name, operands, attributes, tensor(self.element(operands[0]), dims)?)
    }

    /// `bytes` are those of every element, or of one.
    pub fn constant(&mut self, shape: Shape, bytes: Vec<u8>) -> Result<Value> {
        let value = Dense { shape: shape.clone(), bytes: bytes.into() };
        self.op("constant", &[], attributes().with("value", value), shape)
    }

    /// These bits in every element. Those of a `c128` are its real part's.
    pub fn splat(&mut self, element: ElementType, bits: u64, dims: &[usize]) -> Result<Value> {
        self.constant(tensor(element, dims)?, u128::from(bits).to_le_bytes()[..element.host_bytes()].to_vec())
    }

    /// These bits in every element of a tensor like `x`.
    pub fn splat_like(&mut self, x: Value, bits: u64) -> Result<Value> {
        self.splat(self.element(x), bits, &self.dims(x))
    }

    pub fn iota(&mut self, element: ElementType, dims: &[usize], dim: usize) -> Result<Value> {
        self.op("iota", &[], attributes().with("iota_dimension", dim), tensor(element, dims)?)
    }

    pub fn binary(&mut self, name: &str, a: Value, b: Value) -> Result<Value> {
        self.shaped(name, &[a, b], attributes(), &self.dims(a))
    }

    /// A binary operation whose second operand has these bits in every element.
    pub fn with_bits(&mut self, name: &str, a: Value, bits: u64) -> Result<Value> {
        let b = self.splat_like(a, bits)?;
        self.binary(name, a, b)
    }

    pub fn compare(&mut self, direction: Direction, a: Value, b: Value) -> Result<Value> {
        let attributes =
            attributes().with("compare_type", 0i64).with("comparison_direction", direction as i64);
        self.op("compare", &[a, b], attributes, tensor(ElementType::Bool, self.shape(a).dims())?)
    }

    /// The condition may be a scalar.
    pub fn select(&mut self, condition: Value, a: Value, b: Value) -> Result<Value> {
        self.op("select", &[condition, a, b], attributes(), self.shape(a).clone())
    }

    pub fn convert(&mut self, x: Value, element: ElementType) -> Result<Value> {
        if self.element(x) == element {
            return Ok(x);
        }
        self.op("convert", &[x], attributes(), tensor(element, self.shape(x).dims())?)
    }

    pub fn reshape(&mut self, x: Value, dims: &[usize]) -> Result<Value> {
        if self.shape(x).dims() == dims { Ok(x) } else { self.shaped("reshape", &[x], attributes(), dims) }
    }

    /// Dimension `i` of `x` becomes dimension `along[i]` of the result.
    pub fn broadcast(&mut self, x: Value, dims: &[usize], along: &[usize]) -> Result<Value> {
        self.shaped("broadcast_in_dim", &[x], attributes().with("broadcast_dimensions", along), dims)
    }

    pub fn transpose(&mut self, x: Value, order: &[usize]) -> Result<Value> {
        let dims = self.dims(x);
        ensure!(complement(dims.len(), order)?.is_empty(), "{order:?} is no order of {dims:?}");
        if order.is_sorted() {
            return Ok(x);
        }
        self.shaped("transpose", &[x], attributes().with("permutation", order), &pick(&dims, order))
    }

    /// The window of these dimensions that starts at `starts`.
    pub fn slice(&mut self, x: Value, starts: &[usize], dims: &[usize]) -> Result<Value> {
        if self.shape(x).dims() == dims {
            return Ok(x);
        }
        let limits = Vec::from_iter(starts.iter().zip(dims).map(|(start, size)| start + size));
        let bounds = attributes().with("start_indices", starts).with("limit_indices", limits);
        self.shaped("slice", &[x], bounds.with("strides", vec![1usize; dims.len()]), dims)
    }

    /// A slice along one dimension.
    pub fn narrow(&mut self, x: Value, dim: usize, start: usize, size: usize) -> Result<Value> {
        let (mut starts, mut dims) = (vec![0; self.shape(x).rank()], self.dims(x));
        ensure!(dim < dims.len(), "{dims:?} has no dimension {dim}");
        (starts[dim], dims[dim]) = (start, size);
        self.slice(x, &starts, &dims)
    }

    /// Puts `x` at `starts` in a tensor of these dimensions, which is otherwise the scalar `fill`.
    pub fn pad(&mut self, x: Value, fill: Value, starts: &[usize], dims: &[usize]) -> Result<Value> {
        let own = self.dims(x);
        if own == dims {
            return Ok(x);
        }
        let after = |((&size, &own), &start)| size as i64 - own as i64 - start as i64;
        let high = Vec::from_iter(dims.iter().zip(&own).zip(starts).map(after));
        let edges = attributes().with("edge_padding_low", starts).with("edge_padding_high", high);
        self.shaped("pad", &[x, fill], edges.with("interior_padding", vec![0usize; dims.len()]), dims)
    }

    pub fn concatenate(&mut self, parts: &[Value], dim: usize) -> Result<Value> {
        let fits = !parts.is_empty() && parts.iter().all(|&part| dim < self.shape(part).rank());
        ensure!(fits, "its operands have no dimension {dim}");
        if let &[only] = parts {
            return Ok(only);
        }
        let mut dims = self.dims(parts[0]);
        dims[dim] = parts.iter().fold(0, |sum, &part| self.shape(part).dims()[dim].saturating_add(sum));
        self.shaped("concatenate", parts, attributes().with("dimension", dim), &dims)
    }

    pub fn dynamic_slice(&mut self, x: Value, starts: &[Value], dims: &[usize]) -> Result<Value> {
        self.shaped("dynamic_slice", &[&[x], starts].concat(), attributes().with("slice_sizes", dims), dims)
    }

    /// The region that applies a binary operation, such as `add`, to two scalars.
    pub fn combiner(&mut self, name: &str, element: ElementType) -> Result<Region> {
        let pair = [element; 2].map(Shape::scalar);
        self.region(pair, |builder, pair| Ok(vec![builder.binary(name, pair[0], pair[1])?]))
    }
}

impl Module {
    /// Offers each operation of an inlined module to `expand`, after those in its regions. That either
    /// builds values of the same types to stand for its results, or builds nothing and gives `None`.
    pub fn rewrite(
        mut self,
        expand: impl FnMut(&mut Builder, &Operation) -> Result<Option<Vec<Value>>>,
    ) -> Result<Self> {
        let replacements = (0..self.types.count()).collect();
        let mut rewriter =
            Rewriter { builder: Builder::new(self.types), replacements, expand, blame: Blame::default() };
        self.entry.body = rewriter.region(self.entry.body)?;
        self.types = rewriter.builder.types;
        Ok(self)
    }
}

struct Rewriter<F> {
    builder: Builder,
    replacements: Vec<Value>,
    expand: F,
    blame: Blame,
}

impl<F: FnMut(&mut Builder, &Operation) -> Result<Option<Vec<Value>>>> Rewriter<F> {
    fn region(&mut self, region: Region) -> Result<Region> {
        self.builder.open.push(Region { arguments: region.arguments, ..Region::default() });
        for mut op in region.operations {
            op.operands = pick(&self.replacements, &op.operands);
            op.regions = op.regions.into_iter().map(|region| self.region(region)).collect::<Result<_>>()?;
            self.builder.location = op.location.clone();
            let Some(new) =
                (self.expand)(&mut self.builder, &op).map_err(|error| self.blame.on(&op, error))?
            else {
                self.builder.push(op);
                continue;
            };
            let [due, found] = [&op.results, &new].map(|values| self.builder.types.shapes(values));
            if due != found {
                return Err(
                    op.blame(invalid!("the results: they are declared as {due:?}, and are {found:?}"))
                );
            }
            op.results.iter().zip(new).for_each(|(&old, new)| self.replacements[old] = new);
        }
        Ok(self.builder.close(pick(&self.replacements, &region.results)))
    }
}
