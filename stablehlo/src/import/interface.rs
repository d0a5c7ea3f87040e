//! The module, and what its entry function takes and gives.

use greenroom_model::Result;

use super::sharding::{needs_partitioner, piece_dims};
use super::{Importer, short_text};
use crate::bytecode::{Attribute, AttributeId, File, HOW_TO_CONVERT, Operation};
use crate::ir::{MAIN, Op, tensor};
use crate::limits::MAX_LIST;
use crate::{Interface, Port, Split};

impl<'f, 'a> Importer<'f, 'a> {
    pub(super) fn module(&mut self, module: &'f Operation<'a>) -> Result<Interface> {
        for op in &module.regions[0].operations {
            ensure!(
                op.dialect != "func",
                "this is MLIR bytecode, but not a portable artifact; {HOW_TO_CONVERT}"
            );
            self.symbols.extend(
                self.file.attributes_of(op)?.optional("sym_name", File::string)?.map(|name| (name, op)),
            );
        }
        let attributes = self.file.attributes_of(module)?;
        let count = |name| {
            let count = attributes.optional(name, File::integer)?.unwrap_or(1);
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
        (self.replicas, self.partitions) = (replicas, partitions);
        let name = short_text(attributes.optional("sym_name", File::string)?.unwrap_or(b"main"));

        let main = self.entry()?;
        self.graph.location = self.location(main.location);
        let (parameters, results) = self.entry_ports(main).map_err(|error| self.blame(error, main))?;
        Ok(Interface { name, parameters, results, replicas, partitions })
    }

    /// `main`, or the only function.
    fn entry(&self) -> Result<&'f Operation<'a>> {
        let mut functions = self.symbols.values().filter(|op| op.kind() == "func");
        let only = functions.next().filter(|_| functions.next().is_none());
        let entry =
            self.symbols.get(&b"main"[..]).or(only).filter(|op| op.kind() == "func" && op.regions.len() == 1);
        entry.copied().ok_or_else(|| invalid!("the module has no function named main"))
    }

    fn entry_ports(&mut self, main: &'f Operation<'a>) -> Result<(Vec<Port>, Vec<Port>)> {
        let (region, attributes) = (&main.regions[0], self.file.attributes_of(main)?);
        let dictionaries = |name| attributes.get(name, File::array);
        let (of_arguments, of_results) = (dictionaries("arg_attrs")?, dictionaries("res_attrs")?);

        let (mut parameters, mut arguments, mut donations) = (Vec::new(), Vec::new(), Vec::new());
        for (position, &value) in region.arguments.iter().enumerate() {
            let dictionary = of_arguments.get(position).copied();
            let name =
                match region.argument_locations[position].map(|id| self.file.attribute(id)).transpose()? {
                    Some(Attribute::Named { name, .. }) => Some(short_text(self.file.string(name)?)),
                    _ => None,
                };
            let shapes = self.shapes_of(&[value]).map_err(|error| {
                // The function has no line of its own, so the argument's first user lends one.
                let mut users = region.operations.iter().filter(|op| op.operands.contains(&value));
                let user = users.clone().find(|op| self.file.line(op.location).is_some()).or(users.next());
                self.blame(error.context(format_args!("argument {position}")), user.unwrap_or(main))
            })?;
            for shape in shapes {
                let splits = self.stated_splits(dictionary)?.unwrap_or_default();
                let shape = tensor(shape.element_type(), &piece_dims(shape.dims(), &splits)?)?;
                let piece = self.graph.parameter(&shape)?;
                arguments.push(self.whole(piece, splits.clone())?);
                let target = self.entry_of(dictionary, "tf.aliasing_output", File::integer)?;
                let is_donor = self
                    .entry_of(dictionary, "jax.buffer_donor", File::integer)?
                    .is_some_and(|flag| flag != 0);
                donations.push(target);
                let memory_kind = self.entry_of(dictionary, "mhlo.memory_kind", File::text)?;
                parameters.push(Port {
                    name: name.clone(),
                    memory_kind,
                    is_donated: is_donor || target.is_some(),
                    splits,
                    ..Port::new(shape)
                });
            }
        }

        let mut values = self.inline(region, &arguments)?;
        let mut results = Vec::new();
        for (position, &value) in region.operations.last().into_iter().flat_map(|op| &op.operands).enumerate()
        {
            let dictionary = of_results.get(position).copied();
            for _ in 0..self.values[value].len() {
                let value = &mut values[results.len()];
                let own =
                    if let Op::Split(splits) = &self.graph[*value].op { splits.clone() } else { Vec::new() };
                let splits = self.stated_splits(dictionary)?.unwrap_or(own);
                *value = self.piece(*value, &splits)?;
                let shape = self.graph[*value].shape.clone();
                let name = self
                    .entry_of(dictionary, "jax.result_info", File::string)?
                    .filter(|name| !name.is_empty());
                let memory_kind = self.entry_of(dictionary, "mhlo.memory_kind", File::text)?;
                results.push(Port { name: name.map(short_text), memory_kind, splits, ..Port::new(shape) });
            }
        }
        self.graph.blocks[MAIN].results = values;
        pair_donations(&mut parameters, &mut results, &donations)?;
        Ok((parameters, results))
    }

    fn stated_splits(&mut self, dictionary: Option<AttributeId>) -> Result<Option<Vec<Split>>> {
        let legacy = self.entry_of(dictionary, "mhlo.sharding", File::text)?;
        if self.partitions > 1 && legacy.is_some_and(|sharding| sharding.contains("devices=")) {
            return Err(needs_partitioner("an argument or a result has a sharding of GSPMD's"));
        }
        self.entry_of(dictionary, "sdy.sharding", |_, id| Ok(id))?
            .map(|sharding| self.splits(sharding, None))
            .transpose()
    }

    fn entry_of<T>(
        &self,
        dictionary: Option<AttributeId>,
        key: &str,
        read: impl FnOnce(&File<'a>, AttributeId) -> Result<T>,
    ) -> Result<Option<T>> {
        let id = dictionary.map(|dictionary| self.file.look_up(dictionary, key)).transpose()?.flatten();
        id.map(|id| read(self.file, id).map_err(|error| error.context(key))).transpose()
    }
}

/// Gives each donated parameter the result that it names, or else the first free one of its shape.
fn pair_donations(parameters: &mut [Port], results: &mut [Port], targets: &[Option<i64>]) -> Result<()> {
    for (position, &target) in targets.iter().enumerate() {
        let Some(target) = target else { continue };
        let result = usize::try_from(target).ok().and_then(|target| results.get_mut(target));
        let result = result.filter(|result| result.alias.is_none());
        let result = result.ok_or_else(|| {
            invalid!("argument {position} aliases result {target}, which is absent or taken")
        })?;
        if result.shape == parameters[position].shape {
            (result.alias, parameters[position].alias) = (Some(position), Some(target as usize));
        }
    }
    let mut free = std::collections::HashMap::<_, Vec<_>>::new();
    for (position, result) in results.iter().enumerate().rev().filter(|(_, result)| result.alias.is_none()) {
        free.entry(result.shape.clone()).or_default().push(position);
    }
    for (position, parameter) in parameters.iter_mut().enumerate() {
        if parameter.is_donated && parameter.alias.is_none() {
            parameter.alias = free.get_mut(&parameter.shape).and_then(Vec::pop);
            parameter.alias.into_iter().for_each(|result| results[result].alias = Some(position));
        }
    }
    Ok(())
}
