//! From the file's operations and tables to the op-level IR.
//!
//! Each attribute and type is converted once and then shared. One that cannot be converted becomes
//! its error, which matters only if something reads it.

use std::collections::HashMap;
use std::rc::Rc;

use greenroom_model::{Error, Result};

use super::attribute::{AttributeId, Encoded};
use super::types::{EncodedType, TypeId};
use super::{File, HOW_TO_CONVERT, operation};
use crate::limits::{MAX_LIST, MAX_NESTING, MAX_OPERATIONS};
use crate::ops::{
    Attribute, Attributes, Dense, Function, Location, Module, Operation, Region, Type, Types, short_text,
};

/// A tensor of so few integers, outside a constant, becomes an array.
const SHORT_LIST: usize = 64;

pub(super) struct Converter<'f, 'a> {
    pub file: &'f File<'a>,
    pub partitions: usize,
    /// The attribute of each mesh that has a name.
    pub meshes: HashMap<&'a [u8], AttributeId>,
    /// With the count of their parts, since a part that is shared can make that exponential.
    attributes: HashMap<AttributeId, (Attribute, usize)>,
    types: HashMap<TypeId, (Type, Extent)>,
    constants: HashMap<AttributeId, Attribute>,
    /// By the address of their bytes in the file.
    strings: HashMap<*const u8, Rc<[u8]>>,
    names: HashMap<*const u8, Rc<str>>,
    work: usize,
}

#[derive(Clone, Copy, Default)]
struct Extent {
    parts: usize,
    depth: usize,
}

pub(super) fn convert<'a>(file: &File<'a>, module: &operation::Operation<'a>) -> Result<Module> {
    let (meshes, attributes, types, constants, strings, names) = Default::default();
    Converter { file, partitions: 1, meshes, attributes, types, constants, strings, names, work: 0 }
        .module(module)
}

impl<'a> Converter<'_, 'a> {
    fn module(&mut self, module: &operation::Operation<'a>) -> Result<Module> {
        let (file, symbols) = (self.file, &module.regions[0].operations);
        ensure!(
            symbols.iter().all(|op| op.dialect != "func"),
            "this is MLIR bytecode, but not a portable artifact; {HOW_TO_CONVERT}"
        );
        let attributes = self.attributes_of(module)?;
        let count = |name| {
            let count = attributes.optional(name, Attribute::integer)?.unwrap_or(1);
            usize::try_from(count)
                .ok()
                .filter(|&count| count > 0)
                .ok_or_else(|| invalid!("{name} is {count}"))
        };
        let (replicas, partitions) = (count("mhlo.num_replicas")?, count("mhlo.num_partitions")?);
        ensure!(
            replicas.saturating_mul(partitions) <= MAX_LIST,
            "a module runs on at most {MAX_LIST} devices"
        );
        let name = short_text(attributes.optional("sym_name", Attribute::string)?.unwrap_or(b"main"));

        // Shardings depend on the partitions and the meshes, so those read so far are forgotten.
        self.partitions = partitions;
        self.attributes.clear();
        for op in symbols.iter().filter(|op| (op.dialect, op.name) == ("sdy", "mesh")) {
            let entries = file.attributes_of(op)?;
            if let (Some(name), Some(mesh)) = (find(&entries, "sym_name"), find(&entries, "mesh")) {
                self.meshes.insert(file.string(name)?, mesh);
            }
        }

        let mut types = Types::default();
        for &type_id in &file.value_types {
            types.define(self.value_type(type_id));
        }
        let has_body =
            |op: &operation::Operation<'_>| matches!(&op.regions[..], [body] if !body.operations.is_empty());
        let functions = symbols.iter().filter(|op| op.kind() == "func" && has_body(op));
        let mut functions = functions.map(|op| self.function(op)).collect::<Result<Vec<_>>>()?;
        let main = functions.iter().rposition(|function| &*function.name == "main");
        let main = main.or((functions.len() == 1).then_some(0));
        let entry = functions.remove(main.ok_or_else(|| invalid!("the module has no function named main"))?);
        Ok(Module { name, replicas, partitions, entry, functions, types })
    }

    fn function(&mut self, op: &operation::Operation<'a>) -> Result<Function> {
        let attributes = self.attributes_of(op)?;
        let dictionaries = |name, count| {
            let listed = attributes.array(name)?;
            let nth = |position| listed.get(position).map(Attribute::dictionary).transpose();
            (0..count)
                .map(|position| Ok(nth(position)?.cloned().unwrap_or_default()))
                .collect::<Result<Vec<_>>>()
        };
        let body = self.region(&op.regions[0])?;
        let mut argument_attributes: Vec<Attributes> = dictionaries("arg_attrs", body.arguments.len())?;
        for (attributes, &location) in argument_attributes.iter_mut().zip(&op.regions[0].argument_locations) {
            if let Some(Encoded::Named { name, .. }) =
                location.map(|id| self.file.attribute(id)).transpose()?
            {
                self.spend(attributes.entries().len())?;
                *attributes = attributes.clone().with("name", &*short_text(self.file.string(name)?));
            }
        }
        let name = attributes.get("sym_name", Attribute::text)?;
        self.spend(name.len() / 64)?;
        Ok(Function {
            name: name.into(),
            result_attributes: dictionaries("res_attrs", body.results.len())?,
            argument_attributes,
            body,
            location: self.location(op.location),
        })
    }

    fn region(&mut self, region: &operation::Region<'a>) -> Result<Region> {
        let last = region.operations.split_last().filter(|(last, _)| last.kind() == "return");
        let (last, others) =
            last.ok_or_else(|| invalid!("a region or a function does not end with a return"))?;
        let operations = others.iter().map(|op| self.operation(op)).collect::<Result<_>>()?;
        Ok(Region { arguments: region.arguments.clone(), operations, results: last.operands.clone() })
    }

    fn operation(&mut self, op: &operation::Operation<'a>) -> Result<Operation> {
        let mut new = Operation {
            name: if op.dialect == "vhlo" {
                op.kind().into()
            } else {
                format!("{}.{}", op.dialect, op.name).into()
            },
            operands: op.operands.clone(),
            results: op.results.clone(),
            attributes: Attributes::default(),
            regions: op.regions.iter().map(|region| self.region(region)).collect::<Result<_>>()?,
            location: self.location(op.location),
        };
        new.attributes = self.attributes_of(op).map_err(|error| new.blame(error))?;
        Ok(new)
    }

    fn attributes_of(&mut self, op: &operation::Operation<'a>) -> Result<Attributes> {
        let entries = self.file.attributes_of(op)?;
        self.spend(entries.len())?;
        let entry = |&(name, id): &(&'a [u8], AttributeId)| {
            let attribute = match (op.kind(), name) {
                ("constant", b"value") => self.constant(id),
                ("manual_computation", b"manual_axes") => {
                    let shardings = ["in_shardings", "out_shardings"].map(|name| find(&entries, name));
                    self.manual_axes(id, shardings).unwrap_or_else(Attribute::Refused)
                }
                _ => self.attribute(id, 0).0,
            };
            (self.name(name), attribute)
        };
        Ok(entries.iter().map(entry).collect())
    }

    fn constant(&mut self, id: AttributeId) -> Attribute {
        let read = || self.file.dense(id).map_or_else(Attribute::Refused, Attribute::from);
        self.constants.entry(id).or_insert_with(read).clone()
    }

    fn attribute(&mut self, id: AttributeId, depth: usize) -> (Attribute, usize) {
        if let Some(known) = self.attributes.get(&id) {
            return known.clone();
        }
        // This also ends a cycle.
        self.attributes.insert(id, (Attribute::Refused(too_deep()), 1));
        let converted = self.new_attribute(id, depth).unwrap_or_else(|error| (Attribute::Refused(error), 1));
        self.attributes.insert(id, converted.clone());
        converted
    }

    fn new_attribute(&mut self, id: AttributeId, depth: usize) -> Result<(Attribute, usize)> {
        if depth >= MAX_NESTING {
            return Err(too_deep());
        }
        let (file, mut parts) = (self.file, 1usize);
        let mut part = |converter: &mut Self, id| {
            let (attribute, own) = converter.attribute(id, depth + 1);
            parts += own;
            attribute
        };
        let attribute = match file.attribute(id)? {
            Encoded::Integer(value) => Attribute::Integer(value),
            Encoded::Float(value) => Attribute::Float(value),
            Encoded::String | Encoded::Symbol(_) => {
                let bytes = file.string(id)?;
                Attribute::String(self.strings.entry(bytes.as_ptr()).or_insert_with(|| bytes.into()).clone())
            }
            Encoded::Array(items) => Attribute::Array(items.into_iter().map(|id| part(self, id)).collect()),
            Encoded::Dictionary(pairs) => {
                let entry = |(key, value)| Ok((self.name(file.string(key)?), part(self, value)));
                Attribute::Dictionary(pairs.into_iter().map(entry).collect::<Result<_>>()?)
            }
            Encoded::Tensor(..) => {
                let tensor = self.constant(id);
                let is_short = |dense: &Dense| matches!(dense.shape.dims(), &[0..=SHORT_LIST]);
                let list = tensor.dense().is_ok_and(is_short).then(|| tensor.integers().ok()).flatten();
                list.map_or(tensor, Attribute::from)
            }
            Encoded::Type(id) => Attribute::Element(file.element_type(id)?),
            Encoded::Alias { result, operand, within_operand } => Attribute::Dictionary(
                Attributes::default()
                    .with("output_tuple_indices", result)
                    .with("operand_index", operand)
                    .with("operand_tuple_indices", within_operand),
            ),
            Encoded::Sharding(sharding) => self.sharding(&sharding)?.into(),
            Encoded::Groups { mesh, axes } => self.groups(mesh, axes)?,
            _ => return Err(unsupported!("it is an attribute of an unknown kind")),
        };
        ensure!(parts <= MAX_OPERATIONS, "an attribute has at most {MAX_OPERATIONS} parts");
        Ok((attribute, parts))
    }

    fn value_type(&mut self, id: TypeId) -> Type {
        self.nested_type(id, 0).map_or_else(
            |error| self.types.entry(id).or_insert((Type::Refused(error), Extent::default())).0.clone(),
            |(known, _)| known,
        )
    }

    /// An error is not remembered here, since it may come from the depth at which the type is met.
    fn nested_type(&mut self, id: TypeId, depth: usize) -> Result<(Type, Extent)> {
        if let Some(known) = self.types.get(&id) {
            return Ok(known.clone());
        }
        let mut extent = Extent::default();
        let converted = match self.file.read_type(id)? {
            EncodedType::Token => Type::Token,
            EncodedType::Tuple(ids) => {
                ensure!(depth < MAX_NESTING, "tuples nest at most {MAX_NESTING} deep");
                self.spend(ids.len())?;
                let mut parts = Vec::new();
                for id in ids {
                    let (part, own) = self.nested_type(id, depth + 1)?;
                    extent = Extent {
                        parts: extent.parts + own.parts + 1,
                        depth: extent.depth.max(own.depth + 1),
                    };
                    parts.push(part);
                }
                ensure!(extent.depth <= MAX_NESTING, "tuples nest at most {MAX_NESTING} deep");
                ensure!(extent.parts <= MAX_LIST, "a tuple has at most {MAX_LIST} parts");
                Type::Tuple(parts.into())
            }
            _ => Type::Tensor(self.file.shape(id)?),
        };
        self.types.insert(id, (converted.clone(), extent));
        Ok((converted, extent))
    }

    fn location(&mut self, location: AttributeId) -> Option<Location> {
        let (name, line) = self.file.line(location).filter(|(name, _)| !name.is_empty())?;
        Some(Location { file: self.name(name), line })
    }

    fn name(&mut self, bytes: &[u8]) -> Rc<str> {
        self.names.entry(bytes.as_ptr()).or_insert_with(|| short_text(bytes).into()).clone()
    }

    /// Bounds the work on entries that many others share.
    pub fn spend(&mut self, work: usize) -> Result<()> {
        const MOST: usize = 4 * MAX_OPERATIONS;
        self.work += work;
        ensure!(self.work <= MOST, "a module's attributes and types have at most {MOST} parts");
        Ok(())
    }
}

fn too_deep() -> Error {
    invalid!("attributes nest at most {MAX_NESTING} deep")
}

fn find(entries: &[(&[u8], AttributeId)], name: &str) -> Option<AttributeId> {
    entries.iter().find(|entry| entry.0 == name.as_bytes()).map(|entry| entry.1)
}
