//! Brings every way of stating a sharding into one form.
//!
//! | After this pass | Meaning |
//! |---|---|
//! | [`CONSTRAINT`] | Its result has the `sharding` |
//! | [`TO_LOCAL`], [`TO_GLOBAL`] | The ends of a `shard_map`, whose body is now in line. `sharding` is the whole array's |
//! | The attribute [`DEVICE`] | Only this partition runs the operation |
//!
//! With one partition, none of those is left.

use std::collections::HashMap;

use greenroom_model::Result;

use super::PORT_SHARDING;
use super::hlo_sharding::{self, HloSharding};
use crate::ops::{
    Attribute, Attributes, Axis, Blame, Builder, Devices, DimSharding, Module, Operation, Sharding, Type,
    Value, tuple_parts,
};

pub(super) const CONSTRAINT: &str = "sdy.sharding_constraint";
pub(super) const TO_LOCAL: &str = "mesh.to_local";
pub(super) const TO_GLOBAL: &str = "mesh.to_global";
pub(crate) const DEVICE: &str = "mesh.device";
const HLO_SHARDING: &str = "mhlo.sharding";

pub(super) fn normalize(mut module: Module) -> Result<Module> {
    let mut normalizer =
        Normalizer { partitions: module.partitions, parsed: HashMap::new(), stated: HashMap::new() };
    let entry = &mut module.entry;
    for position in 0..entry.argument_attributes.len() {
        let attributes = normalizer.port(&entry.argument_attributes[position]);
        entry.argument_attributes[position] =
            attributes.map_err(|error| Blame::default().on_argument(entry, position, error))?;
    }
    for (position, attributes) in entry.result_attributes.iter_mut().enumerate() {
        *attributes =
            normalizer.port(attributes).map_err(|error| error.context(format_args!("result {position}")))?;
    }
    module.rewrite(|builder, op| normalizer.operation(builder, op))
}

struct Normalizer {
    partitions: usize,
    /// By their text, since reading one takes time for each device.
    parsed: HashMap<String, HloSharding>,
    /// What GSPMD's form says about a value. The ends of its manual regions refer to that.
    stated: HashMap<Value, HloSharding>,
}

impl Normalizer {
    fn port(&mut self, attributes: &Attributes) -> Result<Attributes> {
        let stated = self.stated_by(attributes)?.into_iter().next().filter(|stated| !stated.is_unknown);
        let rest = attributes.clone().without(HLO_SHARDING).without(PORT_SHARDING);
        Ok(stated.into_iter().fold(rest, |rest, stated| rest.with(PORT_SHARDING, stated.sharding)))
    }

    /// The shardings among some attributes: none, one for all results, or one for each.
    fn stated_by(&mut self, attributes: &Attributes) -> Result<Vec<HloSharding>> {
        if self.partitions == 1 {
            return Ok(Vec::new());
        }
        if let Some(stated) = attributes.find(PORT_SHARDING) {
            let plain =
                |one: &Attribute| Ok(HloSharding { sharding: one.sharding()?.clone(), ..Default::default() });
            return stated.array().unwrap_or(std::slice::from_ref(stated)).iter().map(plain).collect();
        }
        let Some(text) = attributes.optional(HLO_SHARDING, Attribute::text)? else {
            let frontend = attributes.find("mhlo.frontend_attributes").and_then(|all| all.dictionary().ok());
            return match frontend.and_then(|frontend| frontend.find("xla.sdy.sharding")) {
                Some(_) => Err(unsupported!(
                    "Shardy's shardings cannot be read from text; serialize for StableHLO 1.11 or later, or turn Shardy off"
                )),
                None => Ok(Vec::new()),
            };
        };
        let parse = |part: &str| {
            if !self.parsed.contains_key(part) {
                const MOST: usize = 1 << 26;
                ensure!(
                    self.parsed.len() * self.partitions <= MOST,
                    "a module's shardings list at most {MOST} devices"
                );
                self.parsed.insert(part.into(), hlo_sharding::parse(part, self.partitions)?);
            }
            Ok(self.parsed[part].clone())
        };
        tuple_parts(&text).unwrap_or(vec![&text]).into_iter().map(parse).collect()
    }

    fn operation(&mut self, builder: &mut Builder, op: &Operation) -> Result<Option<Vec<Value>>> {
        let target = op.attributes.find("call_target_name").filter(|_| op.kind() == "custom_call");
        let (target, is_alone) = (target.and_then(|name| name.string().ok()), self.partitions == 1);
        let value = match (op.kind(), target) {
            ("sdy.manual_computation", _) => return self.manual_computation(builder, op).map(Some),
            ("sdy.sharding_group", _) if is_alone => return Ok(Some(Vec::new())),
            ("sdy.propagation_barrier", _) if is_alone => only_operand(op)?,
            ("sdy.data_flow_edge", _) => only_operand(op)?,
            (CONSTRAINT | "sdy.reshard", _) => self.constrain(
                builder,
                only_operand(op)?,
                op.attributes.get("sharding", Attribute::sharding)?,
            )?,
            (_, Some(b"Sharding" | b"xla.sdy.FuncResultSharding")) => match self.stated_on(builder, op)? {
                Some(stated) => self.constrain_as_stated(builder, only_operand(op)?, stated)?,
                None => return Ok(Some(op.operands.clone())),
            },
            (_, Some(b"SPMDFullToShardShape" | b"SPMDShardToFullShape")) if is_alone => only_operand(op)?,
            (_, Some(name @ (b"SPMDFullToShardShape" | b"SPMDShardToFullShape"))) => {
                let (x, own) = (only_operand(op)?, self.stated_on(builder, op)?);
                let both = own.zip(self.stated.get(&x).cloned());
                let (own, before) = both.ok_or_else(|| invalid!("it and its operand must have shardings"))?;
                let result = builder.types.define(builder.types[op.results[0]].clone());
                self.stated.insert(result, own.clone());
                let (name, global, local) = if name == b"SPMDFullToShardShape" {
                    (TO_LOCAL, before, own)
                } else {
                    (TO_GLOBAL, own, before)
                };
                boundary(builder, name, [x, result], &global.sharding, &local.manual)?;
                result
            }
            _ => return self.annotated(builder, op),
        };
        Ok(Some(vec![value]))
    }

    /// The sharding of one of GSPMD's custom calls, whose configuration lists the open dimensions.
    fn stated_on(&mut self, builder: &Builder, op: &Operation) -> Result<Option<HloSharding>> {
        let Some(mut stated) = self.stated_by(&op.attributes)?.into_iter().next() else { return Ok(None) };
        let config =
            op.attributes.find("backend_config").and_then(|config| config.text().ok()).unwrap_or_default();
        let open = config.strip_prefix("unspecified_dims=[").and_then(|dims| dims.strip_suffix(']'));
        let dims = &mut stated.sharding.dims;
        if dims.is_empty() {
            dims.resize(builder.shape(only_operand(op)?).rank(), DimSharding::default());
        }
        for dim in hlo_sharding::numbers(open.unwrap_or_default())? {
            dims.get_mut(dim).ok_or_else(|| invalid!("its sharding has no dimension {dim}"))?.is_open = true;
        }
        Ok(Some(stated))
    }

    fn constrain_as_stated(&mut self, builder: &mut Builder, x: Value, stated: HloSharding) -> Result<Value> {
        let value = if stated.is_unknown { x } else { self.constrain(builder, x, &stated.sharding)? };
        self.stated.insert(value, stated);
        Ok(value)
    }

    fn constrain(&self, builder: &mut Builder, x: Value, sharding: &Sharding) -> Result<Value> {
        let says_nothing = sharding.unreduced.is_empty() && builder.shape(x).rank() == 0;
        if self.partitions == 1 || says_nothing || matches!(builder.types[x], Type::Token) {
            return Ok(x);
        }
        builder.op(
            CONSTRAINT,
            &[x],
            Attributes::default().with("sharding", sharding.clone()),
            builder.shape(x).clone(),
        )
    }

    /// Any other operation, which may state the shardings of its results.
    fn annotated(&mut self, builder: &mut Builder, op: &Operation) -> Result<Option<Vec<Value>>> {
        let stated = self.stated_by(&op.attributes)?;
        let Some(first) = stated.first() else { return Ok(None) };
        let mut attributes = op.attributes.clone().without(HLO_SHARDING).without(PORT_SHARDING);
        if let (Devices::Only(device), "custom_call") = (&first.sharding.devices, op.kind()) {
            attributes = attributes.with(DEVICE, *device);
        }
        let types = Vec::from_iter(op.results.iter().map(|&result| builder.types[result].clone()));
        let results = builder.many(op.name.clone(), &op.operands, attributes, op.regions.clone(), types)?;
        let (count, due) = (stated.len(), results.len());
        ensure!(count == 1 || count == due || due == 0, "it has {count} shardings for {due} results");
        let constrain = |(result, stated)| self.constrain_as_stated(builder, result, stated);
        results.into_iter().zip(stated.into_iter().cycle()).map(constrain).collect::<Result<_>>().map(Some)
    }

    fn manual_computation(&mut self, builder: &mut Builder, op: &Operation) -> Result<Vec<Value>> {
        let [body] = &op.regions[..] else { return Err(invalid!("it must have one region")) };
        let (of_operands, of_results) =
            (op.attributes.array("in_shardings")?, op.attributes.array("out_shardings")?);
        let fits = [op.operands.len(), body.arguments.len()] == [of_operands.len(); 2]
            && [op.results.len(), body.results.len()] == [of_results.len(); 2];
        ensure!(fits, "its shardings or its body do not fit its operands and results");
        let manual = op.attributes.get("manual_axes", Attribute::axes)?;
        let cross = |builder: &mut Builder, name, [from, to]: [Value; 2], sharding: &Attribute| {
            if self.partitions > 1 {
                return boundary(builder, name, [from, to], sharding.sharding()?, manual);
            }
            let [from_shape, to_shape] = [from, to].map(|value| builder.shape(value));
            ensure!(from_shape == to_shape, "on one device, {from_shape} cannot become {to_shape}");
            define(builder, "reshape", [from, to], Attributes::default());
            Ok(())
        };
        for ((&operand, &argument), sharding) in op.operands.iter().zip(&body.arguments).zip(of_operands) {
            cross(builder, TO_LOCAL, [operand, argument], sharding)?;
        }
        body.operations.iter().for_each(|inner| builder.push(inner.clone()));
        for ((&piece, &result), sharding) in body.results.iter().zip(&op.results).zip(of_results) {
            cross(builder, TO_GLOBAL, [piece, result], sharding)?;
        }
        Ok(op.results.clone())
    }
}

fn only_operand(op: &Operation) -> Result<Value> {
    match (&op.operands[..], op.results.len()) {
        (&[x], 1) => Ok(x),
        _ => Err(invalid!("it must have one operand and one result")),
    }
}

/// Defines `to` as `from` on the other side of an end of a manual region.
fn boundary(
    builder: &mut Builder,
    name: &str,
    [from, to]: [Value; 2],
    sharding: &Sharding,
    manual: &[Axis],
) -> Result<()> {
    // Propagation must not cut the whole array along a manual axis that the sharding leaves out.
    let sharding = Sharding { replicated: [&sharding.replicated, manual].concat(), ..sharding.clone() };
    let attributes = Attributes::default().with("sharding", sharding);
    let from = match name {
        TO_LOCAL => builder.many(
            CONSTRAINT,
            &[from],
            attributes.clone(),
            Vec::new(),
            [builder.types[from].clone()],
        )?[0],
        _ => from,
    };
    define(builder, name, [from, to], attributes.with("manual_axes", Attribute::Axes(manual.into())));
    Ok(())
}

fn define(builder: &mut Builder, name: &str, [from, to]: [Value; 2], attributes: Attributes) {
    let (operands, results, location) = (vec![from], vec![to], builder.location.clone());
    builder.push(Operation {
        name: name.into(),
        operands,
        results,
        attributes,
        regions: Vec::new(),
        location,
    });
}
