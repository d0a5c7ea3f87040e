//! How an array is spread over the partitions, in Shardy's terms.

use std::rc::Rc;

use greenroom_model::Result;

/// An axis of a mesh, or a part of one. The device at place `p` of the mesh has the coordinate
/// `p / stride % size` along it. Without names, the axes of different meshes can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Axis {
    pub stride: usize,
    /// At least 2.
    pub size: usize,
}

impl Axis {
    pub fn coordinate(self, place: usize) -> usize {
        place / self.stride % self.size
    }

    /// The stride of the next larger axis.
    pub fn end(self) -> usize {
        self.stride * self.size
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.stride < other.end() && other.stride < self.end()
    }

    /// Of `places`, the groups that differ only along `axes`, each in row-major order of those.
    pub fn groups(axes: &[Self], places: usize) -> Vec<Vec<usize>> {
        let along = |list: Vec<usize>, axis: &Self| {
            let line = |first| (0..axis.size).map(move |step| first + step * axis.stride);
            list.into_iter().flat_map(line).collect()
        };
        let firsts = (0..places).filter(|&first| axes.iter().all(|axis| axis.coordinate(first) == 0));
        firsts.map(|first| axes.iter().fold(vec![first], along)).collect()
    }
}

/// The partitions of a mesh.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Devices {
    /// Partition `p` is at place `p`.
    #[default]
    InOrder,
    /// The partition at each place.
    Listed(Rc<[usize]>),
    /// One partition has the whole array, or runs the operation.
    Only(usize),
}

impl Devices {
    pub fn listed(order: Vec<usize>, partitions: usize) -> Result<Self> {
        let mut sorted = order.clone();
        sorted.sort_unstable();
        ensure!(
            sorted.into_iter().eq(0..partitions),
            "a mesh must list each of {partitions} partitions once"
        );
        Ok(if order.is_sorted() { Self::InOrder } else { Self::Listed(order.into()) })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct DimSharding {
    /// The axes that cut it, the major one first.
    pub axes: Vec<Axis>,
    /// Whether propagation may add more.
    pub is_open: bool,
}

/// Its reader has checked that each axis ends at a divisor of the count of partitions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sharding {
    pub devices: Devices,
    pub dims: Vec<DimSharding>,
    /// Axes that propagation may not add.
    pub replicated: Vec<Axis>,
    /// The array is the sum of what the devices along these hold.
    pub unreduced: Vec<Axis>,
}

/// The parts of an `mhlo.sharding` such as `{{replicated}, {maximal device=0}}`, if it is a tuple's.
pub(crate) fn tuple_parts(text: &str) -> Option<Vec<&str>> {
    let inner =
        text.trim().strip_prefix('{')?.strip_suffix('}').filter(|inner| inner.trim().starts_with('{'))?;
    let (mut parts, mut depth, mut start) = (Vec::new(), 0usize, 0);
    for (at, bracket) in inner.match_indices(['{', '}']) {
        start = if depth == 0 { at } else { start };
        depth = if bracket == "{" { depth + 1 } else { depth.checked_sub(1)? };
        parts.extend((depth == 0).then(|| &inner[start..=at]));
    }
    Some(parts)
}
