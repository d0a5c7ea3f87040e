//! Reads a sharding as XLA prints it, such as `{devices=[2,1,2]<=[2,2]T(1,0) last_tile_dim_replicate}`.

use greenroom_model::Result;

use super::mesh::count;
use crate::ir::complement;
use crate::ops::{Axis, Devices, DimSharding, Sharding, short_text};

#[derive(Clone, Debug, Default)]
pub(super) struct HloSharding {
    /// With no dimensions, if the text gives none.
    pub sharding: Sharding,
    pub manual: Vec<Axis>,
    /// Whether it leaves everything to propagation.
    pub is_unknown: bool,
}

pub(super) fn parse(text: &str, partitions: usize) -> Result<HloSharding> {
    read(text, partitions)
        .map_err(|error| error.context(format_args!("the sharding {}", short_text(text.as_bytes()))))
}

fn read(text: &str, partitions: usize) -> Result<HloSharding> {
    let inner = text.trim().strip_prefix('{').and_then(|text| text.strip_suffix('}'));
    let inner = inner.ok_or_else(|| invalid!("it must be in braces"))?;
    let inner = inner.split("metadata=").next().unwrap_or_default().trim();
    if inner.contains("shard_as") || inner.contains("shard_like") {
        return Err(unsupported!("GSPMD's groups of shardings are not supported; use Shardy"));
    }
    let (mut parsed, all) = (HloSharding::default(), Vec::from_iter([Axis { stride: 1, size: partitions }]));
    match inner {
        "replicated" | "" => {}
        "unknown" => parsed.is_unknown = true,
        "manual" => parsed.manual = all,
        "unreduced" => parsed.sharding.unreduced = all,
        _ => match inner.strip_prefix("maximal device=").map(str::parse) {
            Some(Ok(device)) if device < partitions => parsed.sharding.devices = Devices::Only(device),
            Some(_) => return Err(invalid!("it must name one of {partitions} partitions")),
            None => return tiled(inner, partitions),
        },
    }
    Ok(parsed)
}

fn tiled(text: &str, partitions: usize) -> Result<HloSharding> {
    let split = text.strip_prefix("devices=[").and_then(|text| text.split_once(']'));
    let (tiles, rest) = split.ok_or_else(|| invalid!("its kind is unknown"))?;
    let (tiles, (devices, suffix)) =
        (sizes(tiles, partitions)?, rest.split_once("last_tile_").unwrap_or((rest, "")));
    let kinds: Vec<_> = match suffix.strip_prefix("dims={").and_then(|kinds| kinds.strip_suffix('}')) {
        Some(kinds) => kinds.split(',').map(str::trim).collect(),
        None if suffix == "dim_replicate" => vec!["replicated"],
        None if suffix.is_empty() => Vec::new(),
        None => return Err(invalid!("its last dimensions are malformed")),
    };
    let rank = tiles.len().checked_sub(kinds.len()).ok_or_else(|| invalid!("it has too few dimensions"))?;
    let order = device_list(devices.trim(), partitions)?;
    let (mut axes, devices) = match axes_of(&tiles, &order) {
        Some(axes) => (axes, Devices::InOrder),
        None => {
            (row_major(&tiles).into_iter().map(Vec::from_iter).collect(), Devices::listed(order, partitions)?)
        }
    };
    let mut parsed = HloSharding::default();
    for (kind, axes) in kinds.into_iter().zip(axes.split_off(rank)) {
        match kind {
            "replicated" => {}
            "manual" => parsed.manual.extend(axes),
            "unreduced" => parsed.sharding.unreduced.extend(axes),
            _ => return Err(unsupported!("a dimension of this kind is not supported")),
        }
    }
    parsed.sharding.dims = axes.into_iter().map(|axes| DimSharding { axes, is_open: false }).collect();
    parsed.sharding.devices = devices;
    Ok(parsed)
}

pub(super) fn numbers(text: &str) -> Result<Vec<usize>> {
    let words = text.split(',').map(str::trim).filter(|word| !word.is_empty());
    words.map(|word| word.parse().map_err(|_| invalid!("a number is malformed"))).collect()
}

/// Dimensions that have an element for each partition.
fn sizes(text: &str, partitions: usize) -> Result<Vec<usize>> {
    let sizes = numbers(text)?;
    let product = sizes.iter().try_fold(1usize, |product, &size| product.checked_mul(size));
    ensure!(sizes.len() <= 128, "it has at most 128 dimensions");
    ensure!(product == Some(partitions), "it is not for the module's {partitions} partitions");
    Ok(sizes)
}

/// The axis of each dimension of an array of devices, unless its size is 1.
fn row_major(sizes: &[usize]) -> Vec<Option<Axis>> {
    let axis = |dim: usize| Axis { stride: sizes[dim + 1..].iter().product(), size: sizes[dim] };
    (0..sizes.len()).map(|dim| (sizes[dim] > 1).then(|| axis(dim))).collect()
}

/// A plain list, or `<=[2,2]T(1,0)`: all devices in that shape, transposed.
fn device_list(text: &str, partitions: usize) -> Result<Vec<usize>> {
    let Some((shape, order)) = text.strip_prefix("<=[").and_then(|text| text.split_once(']')) else {
        let order = numbers(text)?;
        return Devices::listed(order.clone(), partitions).map(|_| order);
    };
    let shape = sizes(shape, partitions)?;
    let order = match order.strip_prefix("T(").and_then(|order| order.strip_suffix(')')) {
        Some(order) => numbers(order)?,
        None if order.is_empty() => (0..shape.len()).collect(),
        None => Vec::new(),
    };
    ensure!(
        complement(shape.len(), &order).is_ok_and(|rest| rest.is_empty()),
        "its transposition is malformed"
    );
    let axes = row_major(&shape);
    Ok(Axis::groups(&Vec::from_iter(order.into_iter().filter_map(|dim| axes[dim])), partitions).concat())
}

/// For each dimension of an array of devices, the axes that it runs along, if any give that array.
fn axes_of(tiles: &[usize], devices: &[usize]) -> Option<Vec<Vec<Axis>>> {
    let mut dims = Vec::new();
    for whole in row_major(tiles) {
        let (mut axes, Axis { stride: step, size }) =
            (Vec::new(), whole.unwrap_or(Axis { stride: 1, size: 1 }));
        while count(&axes) < size {
            let (step, left) = (step * count(&axes), size / count(&axes));
            let stride = devices[step];
            let run = (0..left).take_while(|&index| devices[step * index] == stride * index).count();
            let size = (2..=run).rfind(|&size| left.is_multiple_of(size))?;
            axes.insert(0, Axis { stride, size });
        }
        dims.push(axes);
    }
    let mut sorted = dims.concat();
    sorted.sort_unstable();
    let is_mesh =
        sorted.iter().try_fold(1, |stride, axis| (axis.stride == stride).then(|| axis.end())).is_some();
    (is_mesh && Axis::groups(&dims.concat(), devices.len()).concat() == devices).then_some(dims)
}
