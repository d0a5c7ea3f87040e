//! How a port is spread over the partitions, as XLA's `OpSharding`.

use greenroom::stablehlo::{Port, Split};
use prost::Message;

const REPLICATED: i32 = 0;
const TILED: i32 = 3;
const UNREDUCED: i32 = 6;

/// The default is a copy of the whole array on every device.
#[derive(Clone, PartialEq, Message)]
struct Sharding {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(int64, repeated, tag = "3")]
    tiles: Vec<i64>,
    /// The partitions, in row-major order of their tiles.
    #[prost(int64, repeated, tag = "4")]
    devices: Vec<i64>,
    /// Whether the last count of tiles is that of each one's copies.
    #[prost(bool, tag = "6")]
    last_is_copies: bool,
    /// What the last counts of tiles are, if one of them is not of copies.
    #[prost(int32, repeated, tag = "8")]
    last_kinds: Vec<i32>,
}

pub(super) fn encode(port: &Port, partitions: usize) -> Vec<u8> {
    let of_dim = |dim| Vec::from_iter(port.splits.iter().copied().filter(|split| split.dim == dim));
    let mut cuts = Vec::from_iter((0..port.shape.rank()).map(of_dim));
    cuts.extend(Some(port.unreduced.clone()).filter(|terms| !terms.is_empty()));
    let count = |cuts: &Vec<Split>| cuts.iter().map(|split| split.pieces as i64).product();
    let mut tiles: Vec<i64> = cuts.iter().map(count).collect();
    let copies = partitions as i64 / tiles.iter().product::<i64>();
    if copies == partitions as i64 {
        return Sharding::default().encode_to_vec();
    }
    if count(&port.unreduced) == partitions as i64 {
        return Sharding { kind: UNREDUCED, ..Sharding::default() }.encode_to_vec();
    }
    tiles.extend(Some(copies).filter(|&copies| copies > 1));
    let tile_of = |place: usize| {
        cuts.iter().flatten().fold(0, |tile, split| tile * split.pieces + place / split.stride % split.pieces)
    };
    let mut places = Vec::from_iter(0..partitions);
    places.sort_by_key(|&place| tile_of(place));
    let devices =
        places.into_iter().map(|place| *port.device_order.get(place).unwrap_or(&place) as i64).collect();
    let last_kinds = match (port.unreduced.is_empty(), copies) {
        (true, _) => Vec::new(),
        (false, 1) => vec![UNREDUCED],
        (false, _) => vec![UNREDUCED, REPLICATED],
    };
    let last_is_copies = copies > 1 && last_kinds.is_empty();
    Sharding { kind: TILED, tiles, devices, last_is_copies, last_kinds }.encode_to_vec()
}
