//! `send` and `recv`, which become custom calls that keep their order.

use greenroom_model::{ElementType, Result};

use crate::ir::Direction;
use crate::ops::{
    Attribute, Attributes, Axis, Builder, Devices, DimSharding, Module, Operation, Sharding, Type, Value,
};

/// An exchange with the host. A module makes it by a custom call, whose arguments are the arrays that
/// are sent or received. Register that with [`on_host`](greenroom_model::CustomCall::on_host).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostTransfer {
    /// `stablehlo.send`, whose call reads its arguments.
    Send,
    /// `stablehlo.recv`, whose call writes them.
    Receive,
}

impl HostTransfer {
    /// Both directions.
    pub const ALL: [Self; 2] = [Self::Send, Self::Receive];

    /// The name of its custom call.
    pub fn name(self) -> &'static str {
        match self {
            Self::Send => "stablehlo.send",
            Self::Receive => "stablehlo.recv",
        }
    }

    /// The channel that the attributes of such a call name.
    pub fn channel(attributes: &[u8]) -> Result<i64> {
        let channel = str::from_utf8(attributes).ok().and_then(|text| text.parse().ok());
        channel.ok_or_else(|| invalid!("the attributes of a transfer must be the number of its channel"))
    }
}

/// This comes before partitioning, which then has only to give each call whole arrays.
pub(crate) fn expand(module: Module) -> Result<Module> {
    let partitions = module.partitions;
    module.rewrite(|builder, op| {
        let transfer = match op.kind() {
            "send" => HostTransfer::Send,
            "recv" => HostTransfer::Receive,
            _ => return Ok(None),
        };
        if !op.attributes.flag("is_host_transfer")? {
            return Err(unsupported!("only transfers to and from the host can be compiled"));
        }
        let (Some((&token, sent)), Some((_, received))) = (op.operands.split_last(), op.results.split_last())
        else {
            return Err(invalid!("it takes and gives a token"));
        };
        let other_way = if transfer == HostTransfer::Send { received } else { sent };
        ensure!(other_way.is_empty(), "it both sends and receives");
        let call = Call {
            attributes: Attributes::default()
                .with("call_target_name", transfer.name())
                .with("backend_config", &*op.attributes.integer("channel_id")?.to_string())
                .with("has_side_effect", true),
            results: received.iter().map(|&value| builder.types[value].clone()).collect(),
        };
        let mut results = match only_partition(op)?.filter(|_| partitions > 1) {
            Some(only) => call.on_one_partition(builder, sent, only, partitions)?,
            None => call.emit(builder, sent)?,
        };
        results.push(token);
        Ok(Some(results))
    })
}

/// The one partition that makes the transfer. Otherwise each does.
fn only_partition(op: &Operation) -> Result<Option<usize>> {
    if let Some(sharding) = op.attributes.array("sdy.sharding")?.first() {
        return Ok(if let Devices::Only(only) = sharding.sharding()?.devices { Some(only) } else { None });
    }
    let text = op.attributes.optional("mhlo.sharding", Attribute::text)?.unwrap_or_default();
    let Some((_, rest)) = text.split_once("maximal device=") else { return Ok(None) };
    let digits = rest.split(|letter: char| !letter.is_ascii_digit()).next().unwrap_or_default();
    digits.parse().map(Some).map_err(|_| invalid!("its sharding names no device"))
}

struct Call {
    attributes: Attributes,
    results: Vec<Type>,
}

impl Call {
    fn emit(&self, builder: &mut Builder, sent: &[Value]) -> Result<Vec<Value>> {
        builder.many("custom_call", sent, self.attributes.clone(), Vec::new(), self.results.clone())
    }

    /// The other partitions skip the call, and get what it has received by a broadcast.
    fn on_one_partition(
        &self,
        builder: &mut Builder,
        sent: &[Value],
        only: usize,
        partitions: usize,
    ) -> Result<Vec<Value>> {
        ensure!(only < partitions, "it is on partition {only}, and the module has {partitions}");
        let types = Vec::from_iter(sent.iter().map(|&value| builder.types[value].clone()));
        let body = builder.region(types, |builder, sent| {
            let makes = builder.region(Vec::<Type>::new(), |builder, _| self.emit(builder, sent))?;
            let skips = builder.region(Vec::<Type>::new(), |builder, _| {
                let shapes = builder.types.shapes(&makes.results);
                shapes.iter().map(|shape| builder.splat(shape.element_type(), 0, shape.dims())).collect()
            })?;
            let scalar = greenroom_model::Shape::scalar(ElementType::U32);
            let own = builder.op("partition_id", &[], Attributes::default(), scalar)?;
            let chosen = builder.splat_like(own, only as u64)?;
            let is_chosen = builder.compare(Direction::Equal, own, chosen)?;
            let received = builder.many(
                "if",
                &[is_chosen],
                Attributes::default(),
                vec![makes, skips],
                self.results.clone(),
            )?;

            // The first of a group is its root.
            let group = Vec::from_iter((only..partitions).chain(0..only));
            let among = Attributes::default().with("channel_id", 1i64).with("replica_groups", vec![group]);
            let share = |&value: &Value| {
                builder.op("collective_broadcast", &[value], among.clone(), builder.shape(value).clone())
            };
            received.iter().map(share).collect()
        })?;
        let whole = |values: &[Value]| {
            let dims = |&value: &Value| vec![DimSharding::default(); builder.shape(value).rank()];
            Vec::from_iter(values.iter().map(|value| Sharding { dims: dims(value), ..Sharding::default() }))
        };
        let attributes = Attributes::default()
            .with("in_shardings", whole(sent))
            .with("manual_axes", Attribute::Axes([Axis { stride: 1, size: partitions }].into()))
            .with("out_shardings", whole(&body.results));
        builder.many("sdy.manual_computation", sent, attributes, vec![body], self.results.clone())
    }
}

#[cfg(test)]
mod tests {
    use insta::assert_snapshot;

    use super::expand;
    use crate::ops::parse;

    #[test]
    fn one_partition_receives_for_all_and_each_sends() {
        let module = parse(
            r#"module "m" replicas 1 partitions 4
            func "main" |%x: f32[2], %start: token| {
              %sent: token = send(%x, %start) {channel_id = 2, is_host_transfer = 1}
              %y: i32[3], %end: token = recv(%sent) {channel_id = 3, is_host_transfer = 1, sdy.sharding = [< only 2>]}
              return %y, %end
            }"#,
        );
        assert_snapshot!(expand(module).unwrap(), @r#"
        module "m" replicas 1 partitions 4
        func "main" |%0: f32[2], %1: token| {
          custom_call(%0) {call_target_name = "stablehlo.send", backend_config = "2", has_side_effect = 1}
          %2: i32[3] = sdy.manual_computation() {in_shardings = [], manual_axes = axes {4@1}, out_shardings = [<{}>]} || {
            %3: u32[] = partition_id()
            %4: u32[] = constant() {value = u32[] [2]}
            %5: bool[] = compare(%3, %4) {compare_type = 0, comparison_direction = 0}
            %6: i32[3] = if(%5) || {
              %7: i32[3] = custom_call() {call_target_name = "stablehlo.recv", backend_config = "3", has_side_effect = 1}
              return %7
            } || {
              %8: i32[3] = constant() {value = i32[3] [0]}
              return %8
            }
            %9: i32[3] = collective_broadcast(%6) {channel_id = 1, replica_groups = [[2, 3, 0, 1]]}
            return %9
          }
          return %2, %1
        }
        "#);
    }

    #[test]
    fn a_transfer_between_devices_is_refused() {
        let module = parse(
            r#"func "main" |%x: f32[2], %start: token| {
              %sent: token = send(%x, %start) {channel_id = 2, is_host_transfer = 0} at "a.py":4
              return %sent
            }"#,
        );
        let message = "a.py:4: stablehlo.send: only transfers to and from the host can be compiled";
        assert_eq!(expand(module).unwrap_err().message(), message);
    }
}
