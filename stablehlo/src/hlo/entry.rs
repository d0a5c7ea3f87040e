//! The entry function, which takes and gives each tensor of the entry computation's tuples by itself.

use std::collections::{BTreeMap, HashMap};

use greenroom_model::Result;

use super::proto;
use super::read::Reader;
use crate::ops::{Attribute, Attributes, Function, Type, Value, tuple_parts};

/// Where a tensor lies: its parameter's number, or 0 for the result, and then its index in each tuple.
type Path = Vec<i64>;

#[derive(Default)]
struct Ports {
    values: Vec<Value>,
    attributes: Vec<Attributes>,
    positions: HashMap<Path, usize>,
}

impl Ports {
    fn add(&mut self, path: &Path, value: Value) {
        self.positions.insert(path.clone(), self.values.len());
        self.values.push(value);
    }

    /// Gives the ports that have none yet the attributes of their tuple, whose sharding is shared out.
    fn describe(&mut self, whole: &Attributes) -> Result<()> {
        let count = self.values.len() - self.attributes.len();
        let text = whole.optional("mhlo.sharding", Attribute::text)?.unwrap_or_default();
        let parts = tuple_parts(&text).filter(|parts| parts.len() == count).unwrap_or_default();
        self.attributes.extend((0..count).map(|position| match parts.get(position) {
            Some(&own) => whole.clone().with("mhlo.sharding", own),
            None => whole.clone(),
        }));
        Ok(())
    }

    fn position(&self, number: i64, index: &[i64]) -> Result<usize> {
        let position = self.positions.get(&[&[number], index].concat()).copied();
        position.ok_or_else(|| invalid!("an alias or a donor names no tensor"))
    }

    fn set(&mut self, position: usize, name: &str, value: impl Into<Attribute>) {
        self.attributes[position] = self.attributes[position].clone().with(name, value);
    }

    /// Takes layouts and memories from the module's frontend attributes, which list them between semicolons.
    fn place(&mut self, frontend: &BTreeMap<String, String>, side: &str) -> Result<()> {
        let count = self.values.len();
        let list = |name: &str| {
            let list = frontend.get(&format!("{side}_{name}")).filter(|text| !text.is_empty());
            let list = list.map_or(Vec::new(), |text| text.split(';').filter(|it| !it.is_empty()).collect());
            ensure!(list.is_empty() || list.len() == count, "{side}_{name} must have {count} entries");
            Ok(list.into_iter().enumerate())
        };
        for (position, mode) in list("layout_modes")? {
            self.set(position, "mhlo.layout_mode", mode);
        }
        for (position, space) in list("memory_spaces")?.filter(|(_, space)| *space != "0") {
            ensure!(space == "5", "there is no memory space {}", space.escape_debug());
            self.set(position, "mhlo.memory_kind", "pinned_host");
        }
        Ok(())
    }
}

impl Reader {
    pub(super) fn entry(
        &mut self,
        module: &proto::Module,
        frontend: &BTreeMap<String, String>,
        inner: &Function,
        root_sharding: Attributes,
    ) -> Result<Function> {
        // An argument that is refused is blamed on the line of its first user.
        self.builder.location = inner.body.operations.iter().find_map(|op| op.location.clone());
        self.builder.open(Vec::<Type>::new());
        let (mut parameters, mut results, mut arguments) = (Ports::default(), Ports::default(), Vec::new());
        for ((number, &value), attributes) in (0..).zip(&inner.body.arguments).zip(&inner.argument_attributes)
        {
            arguments.push(self.assemble(
                self.builder.types[value].clone(),
                &mut vec![number],
                &mut parameters,
            )?);
            parameters.describe(attributes)?;
        }
        let result = self.call(&self.callees[&module.entry_id].clone(), &arguments)?;
        self.take_apart(result, &mut vec![0], &mut results)?;
        results.describe(&root_sharding)?;

        parameters.place(frontend, "arg")?;
        results.place(frontend, "out")?;
        for alias in module.aliases.iter().flat_map(|aliases| &aliases.entries) {
            let result = results.position(0, &alias.result_index)?;
            parameters.set(parameters.position(alias.number, &alias.index)?, "tf.aliasing_output", result);
        }
        for donor in module.donors.iter().flat_map(|donors| &donors.entries) {
            parameters.set(parameters.position(donor.number, &donor.index)?, "jax.buffer_donor", true);
        }
        let mut body = self.builder.close(results.values);
        body.arguments = parameters.values;
        let (argument_attributes, result_attributes) = (parameters.attributes, results.attributes);
        Ok(Function { name: "main".into(), body, argument_attributes, result_attributes, location: None })
    }

    /// A value of this type, made of new parameters.
    fn assemble(&mut self, of: Type, path: &mut Path, ports: &mut Ports) -> Result<Value> {
        self.spend(path.len())?;
        let Type::Tuple(parts) = &of else {
            let value = self.builder.types.define(of);
            ports.add(path, value);
            return Ok(value);
        };
        let mut values = Vec::new();
        for (index, part) in (0..).zip(parts.iter()) {
            path.push(index);
            values.push(self.assemble(part.clone(), path, ports)?);
            path.pop();
        }
        self.emit("tuple", &values, Attributes::default(), Vec::new(), of)
    }

    fn take_apart(&mut self, value: Value, path: &mut Path, ports: &mut Ports) -> Result<()> {
        self.spend(path.len())?;
        let Type::Tuple(parts) = self.builder.types[value].clone() else {
            ports.add(path, value);
            return Ok(());
        };
        for (index, of) in (0i64..).zip(parts.iter()) {
            let at = Attributes::default().with("index", index);
            let part = self.emit("get_tuple_element", &[value], at, Vec::new(), of.clone())?;
            path.push(index);
            self.take_apart(part, path, ports)?;
            path.pop();
        }
        Ok(())
    }
}
