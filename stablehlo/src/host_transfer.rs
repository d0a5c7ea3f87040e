//! `send` and `recv`, which become custom calls that keep their order.

use greenroom_model::Result;

use crate::ops::{Attribute, Attributes, Devices, Module, Operation};
use crate::partition::DEVICE;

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

/// This comes before partitioning, which gives each call whole arrays, and runs it where it belongs.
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
        let mut attributes = Attributes::default()
            .with("call_target_name", transfer.name())
            .with("backend_config", &*op.attributes.integer("channel_id")?.to_string())
            .with("has_side_effect", true);
        if let Some(only) = only_partition(op)?.filter(|_| partitions > 1) {
            attributes = attributes.with(DEVICE, only);
        }
        let types = Vec::from_iter(received.iter().map(|&value| builder.types[value].clone()));
        let mut results = builder.many("custom_call", sent, attributes, Vec::new(), types)?;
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
          %2: i32[3] = custom_call() {call_target_name = "stablehlo.recv", backend_config = "3", has_side_effect = 1, mesh.device = 2}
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
