//! Turns the operations of a file into a graph, with calls inlined and tuples taken apart.

mod collectives;
mod control;
mod convolution;
mod custom;
mod indexing;
mod interface;
mod linear;
mod normalization;
mod operations;
mod random;
mod sharding;
mod windows;

use std::collections::HashMap;
use std::rc::Rc;

use greenroom_model::{Result, Shape};

pub(crate) use self::sharding::needs_partitioner;
use crate::bytecode::{AttributeId, Attributes, File, Operation, Region, TypeId, ValueId};
use crate::ir::{BlockId, Combiner, Graph, Id, Location};
use crate::limits::{MAX_CALL_DEPTH, MAX_OPERATIONS};
use crate::{Interface, Options};

/// The graph of a module's entry function.
pub(crate) fn import(bytes: &[u8], options: &Options) -> Result<(Graph, Interface)> {
    let (file, module) = File::read(bytes)?;
    let mut importer = Importer {
        file: &file,
        tf32: options.tf32,
        replicas: 1,
        partitions: 1,
        symbols: HashMap::new(),
        graph: Graph::new(),
        values: vec![Rc::default(); file.value_count()],
        shapes: HashMap::new(),
        constants: HashMap::new(),
        file_names: HashMap::new(),
        open_regions: Vec::new(),
        work: 0,
        has_blamed: false,
    };
    let interface = importer.module(&module)?;
    Ok((importer.graph, interface))
}

struct Importer<'f, 'a> {
    file: &'f File<'a>,
    tf32: bool,
    replicas: usize,
    partitions: usize,
    symbols: HashMap<&'a [u8], &'f Operation<'a>>,
    graph: Graph,
    /// The tensors of each value, as of the latest inlining of its function.
    values: Vec<Rc<[Id]>>,
    shapes: HashMap<TypeId, Rc<[Shape]>>,
    constants: HashMap<AttributeId, Id>,
    file_names: HashMap<*const u8, Rc<str>>,
    open_regions: Vec<&'f Region<'a>>,
    work: usize,
    /// Whether the error that is on its way up names an operation yet.
    has_blamed: bool,
}

/// An operation, with the tensors of its operands and the shapes of its results.
struct Site<'f, 'a> {
    op: &'f Operation<'a>,
    attributes: Attributes<'f, 'a>,
    operands: Vec<Id>,
    results: Vec<Shape>,
}

impl<'f, 'a> Site<'f, 'a> {
    fn operands<const N: usize>(&self) -> Result<[Id; N]> {
        self.operands[..]
            .try_into()
            .map_err(|_| invalid!("it takes {N} operands, not {}", self.operands.len()))
    }

    /// The first `N` operands, and the others.
    fn leading<const N: usize>(&self) -> Result<([Id; N], &[Id])> {
        let split = self.operands.split_first_chunk().map(|(first, rest)| (*first, rest));
        split.ok_or_else(|| invalid!("it takes at least {N} operands"))
    }

    fn result(&self) -> Result<&Shape> {
        self.results.last().ok_or_else(|| invalid!("it has no result"))
    }

    fn region(&self, index: usize) -> Result<&'f Region<'a>> {
        self.op.regions.get(index).ok_or_else(|| invalid!("it lacks a region"))
    }
}

impl<'f, 'a> Importer<'f, 'a> {
    /// Adds a region's operations to the open block, and gives what it returns.
    fn inline(&mut self, region: &'f Region<'a>, arguments: &[Id]) -> Result<Vec<Id>> {
        ensure!(
            self.open_regions.len() < MAX_CALL_DEPTH,
            "calls and regions nest at most {MAX_CALL_DEPTH} deep"
        );
        if self.open_regions.iter().any(|&open| std::ptr::eq(open, region)) {
            return Err(unsupported!("a function that calls itself cannot be compiled"));
        }
        let last = region.operations.split_last().filter(|(last, _)| last.kind() == "return");
        let (last, others) =
            last.ok_or_else(|| invalid!("a region or a function does not end with a return"))?;
        self.bind(&region.arguments, arguments).map_err(|error| error.context("the arguments"))?;

        let caller = self.graph.location.clone();
        self.open_regions.push(region);
        for op in others {
            self.graph.location = self.location(op.location).or_else(|| caller.clone());
            self.operation(op).map_err(|error| self.blame(error, op))?;
        }
        self.open_regions.pop();
        self.graph.location = caller;
        self.tensors(&last.operands)
    }

    fn operation(&mut self, op: &'f Operation<'a>) -> Result<()> {
        let operands = self.tensors(&op.operands)?;
        // A type that a call cannot give is blamed on the operation inside that makes it.
        let results = if op.kind() == "call" { Vec::new() } else { self.shapes_of(&op.results)? };
        let site = Site { op, attributes: self.file.attributes_of(op)?, operands, results };
        self.check_whole(&site)?;
        let results = self.translate(&site)?;
        self.bind(&op.results, &results).map_err(|error| error.context("the results"))
    }

    fn blame(&mut self, error: greenroom_model::Error, op: &Operation<'a>) -> greenroom_model::Error {
        if std::mem::replace(&mut self.has_blamed, true) {
            return error;
        }
        let location = self.location(op.location).or(self.graph.location.take());
        location.into_iter().fold(error.context(op.title()), |error, location| error.context(location))
    }

    /// The region of a reduction, a scatter or a sort.
    fn scalar_region(&mut self, region: &'f Region<'a>) -> Result<BlockId> {
        let shapes = self.shapes_of(&region.arguments)?;
        let parameters = self.graph.open(&shapes, true)?;
        let results = self.inline(region, &parameters)?;
        Ok(self.graph.close(results))
    }

    /// A region that combines values. Each of `lists` is converted to its types, which may be wider.
    fn combiner<const N: usize>(
        &mut self,
        region: &'f Region<'a>,
        lists: [&[Id]; N],
    ) -> Result<(Combiner, [Vec<Id>; N])> {
        let block = self.scalar_region(region)?;
        let (combiner, elements) = self.graph.combiner(block)?;
        let mut lists = lists.map(<[Id]>::to_vec);
        for list in &mut lists {
            ensure!(
                list.len() == elements.len(),
                "its region combines {} values, not {}",
                elements.len(),
                list.len()
            );
            for (id, &element) in list.iter_mut().zip(&elements) {
                *id = self.graph.convert(*id, element)?;
            }
        }
        Ok((combiner, lists))
    }

    fn call(&mut self, name: &[u8], arguments: &[Id]) -> Result<Vec<Id>> {
        let function =
            self.symbols.get(name).filter(|op| op.kind() == "func").and_then(|op| op.regions.first());
        self.inline(
            function.ok_or_else(|| invalid!("there is no function \"{}\"", name.escape_ascii()))?,
            arguments,
        )
    }

    fn bind(&mut self, values: &[ValueId], mut tensors: &[Id]) -> Result<()> {
        let (due, found) = (self.shapes_of(values)?, self.graph.shapes(tensors));
        ensure!(due == found, "they are declared as {due:?}, and are {found:?}");
        for &value in values {
            let (own, rest) = tensors.split_at(self.shapes_in(self.file.type_of(value))?.len());
            (self.values[value], tensors) = (own.into(), rest);
        }
        Ok(())
    }

    fn tensors(&mut self, values: &[ValueId]) -> Result<Vec<Id>> {
        self.spend(1 + values.iter().map(|&value| self.values[value].len().max(1)).sum::<usize>())?;
        Ok(values.iter().flat_map(|&value| self.values[value].iter().copied()).collect())
    }

    fn shapes_of(&mut self, values: &[ValueId]) -> Result<Vec<Shape>> {
        let mut shapes = Vec::new();
        for &value in values {
            let own = self.shapes_in(self.file.type_of(value))?;
            self.spend(own.len().abs_diff(1))?;
            shapes.extend_from_slice(&own);
        }
        Ok(shapes)
    }

    fn shapes_in(&mut self, type_id: TypeId) -> Result<Rc<[Shape]>> {
        if !self.shapes.contains_key(&type_id) {
            self.shapes.insert(type_id, self.file.shapes(type_id)?.into());
        }
        Ok(self.shapes[&type_id].clone())
    }

    /// Bounds the work, which calls can make exponential in the size of the file.
    fn spend(&mut self, work: usize) -> Result<()> {
        self.work += work;
        ensure!(
            self.work <= MAX_OPERATIONS,
            "with its calls inlined, a module has at most {MAX_OPERATIONS} operations and operands"
        );
        Ok(())
    }

    fn location(&mut self, location: AttributeId) -> Option<Location> {
        let (name, line) = self.file.line(location).filter(|(name, _)| !name.is_empty())?;
        let printable = || short_text(name).into();
        Some(Location { file: self.file_names.entry(name.as_ptr()).or_insert_with(printable).clone(), line })
    }
}

/// A name from the file, fit for one line of a message.
fn short_text(bytes: &[u8]) -> String {
    const MOST_BYTES: usize = 512;
    String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(MOST_BYTES)..])
        .replace(char::is_control, "\u{fffd}")
}
