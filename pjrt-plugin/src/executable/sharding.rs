//! How a port is spread over the partitions, as XLA's `OpSharding`.

use greenroom::stablehlo::Port;
use prost::Message;

const TILED: i32 = 3;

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
}

pub(super) fn encode(port: &Port, partitions: usize) -> Vec<u8> {
    let cuts = |dim| port.splits.iter().filter(move |split| split.dim == dim);
    let dims = 0..port.shape.rank();
    let mut tiles: Vec<i64> =
        dims.clone().map(|dim| cuts(dim).map(|split| split.pieces as i64).product()).collect();
    let copies = partitions as i64 / tiles.iter().product::<i64>();
    if copies == partitions as i64 {
        return Sharding::default().encode_to_vec();
    }
    tiles.extend(Some(copies).filter(|&copies| copies > 1));
    let tile_of = |device: usize| {
        let splits = dims.clone().flat_map(cuts);
        splits.fold(0, |tile, split| tile * split.pieces + device / split.stride % split.pieces)
    };
    let mut devices: Vec<_> = (0..partitions as i64).collect();
    devices.sort_by_key(|&device| tile_of(device as usize));
    Sharding { kind: TILED, tiles, devices, last_is_copies: copies > 1 }.encode_to_vec()
}
