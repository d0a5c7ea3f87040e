//! The module, and what its entry function takes and gives.

use greenroom_model::{Result, Shape};

use super::Importer;
use crate::ir::MAIN;
use crate::ops::{Attribute, Attributes, Axis, Devices, Function, Module, short_text};
use crate::partition::PORT_SHARDING;
use crate::{Interface, Port, Split};

impl<'m> Importer<'m> {
    pub(super) fn interface(&mut self) -> Result<Interface> {
        let &Module { ref name, replicas, partitions, ref entry, .. } = self.module;
        self.graph.location = entry.location.clone();
        let ports = self.entry_ports(entry);
        let (parameters, results) =
            ports.map_err(|error| self.blame.on_named("func", entry.location.as_ref(), error))?;
        Ok(Interface { name: name.clone(), parameters, results, replicas, partitions })
    }

    fn entry_ports(&mut self, main: &'m Function) -> Result<(Vec<Port>, Vec<Port>)> {
        let (mut parameters, mut arguments, mut donations) = (Vec::new(), Vec::new(), Vec::new());
        for (position, attributes) in main.argument_attributes.iter().enumerate() {
            let shapes = self.shapes_of(&main.body.arguments[position..=position]);
            let shape = shapes.map_err(|error| self.blame.on_argument(main, position, error))?.remove(0);
            arguments.push(self.graph.argument(&shape)?);
            let target = attributes.optional("tf.aliasing_output", Attribute::integer)?;
            let is_donated = attributes.flag("jax.buffer_donor")? || target.is_some();
            donations.push(target);
            parameters.push(Port { is_donated, ..port(shape, attributes, "name")? });
        }

        let values = self.inline(&main.body, &arguments)?;
        let results = self.graph.shapes(&values).into_iter().zip(&main.result_attributes);
        let results = results.map(|(shape, attributes)| port(shape, attributes, "jax.result_info"));
        let mut results = results.collect::<Result<Vec<_>>>()?;
        self.graph.blocks[MAIN].results =
            values.into_iter().map(|value| self.graph.pack(value)).collect::<Result<_>>()?;
        pair_donations(&mut parameters, &mut results, &donations)?;
        Ok((parameters, results))
    }
}

fn port(shape: Shape, attributes: &Attributes, name_key: &str) -> Result<Port> {
    let name = attributes.optional(name_key, Attribute::string)?.filter(|name| !name.is_empty());
    let memory_kind = attributes.optional("mhlo.memory_kind", Attribute::text)?;
    let mut port = Port { name: name.map(short_text), memory_kind, ..Port::new(shape) };
    if let Some(sharding) = attributes.optional(PORT_SHARDING, Attribute::sharding)? {
        let split = |dim, axis: &Axis| Split { dim, stride: axis.stride, pieces: axis.size };
        for (dim, own) in sharding.dims.iter().enumerate() {
            port.splits.extend(own.axes.iter().map(|axis| split(dim, axis)));
        }
        port.unreduced = sharding.unreduced.iter().map(|axis| split(0, axis)).collect();
        if let Devices::Listed(order) = &sharding.devices {
            port.device_order = order.to_vec();
        }
    }
    Ok(port)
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
