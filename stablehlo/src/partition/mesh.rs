//! The one mesh that a module is partitioned over.
//!
//! Its axes have prime sizes, and each axis of the module's own meshes is a run of them. So two axes
//! are either the same or apart, and a part of an axis needs no case of its own.

use std::collections::{BTreeMap, BTreeSet};

use greenroom_model::{Result, Shape};

use super::PORT_SHARDING;
use super::annotations::{TO_GLOBAL, TO_LOCAL};
use crate::ir::tensor;
use crate::ops::{Attribute, Attributes, Axis, Devices, DimSharding, Module, Sharding};

/// How many pieces some axes cut a dimension into.
pub(super) fn count(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.size).product()
}

/// The number of a place's piece among those that `axes` cut.
pub(super) fn piece_at(axes: &[Axis], place: usize) -> usize {
    axes.iter().fold(0, |piece, axis| piece * axis.size + axis.coordinate(place))
}

/// Joins neighbours that make up a larger axis.
pub(super) fn merged(axes: &[Axis]) -> Vec<Axis> {
    let runs = axes.chunk_by(|major, minor| major.stride == minor.end());
    runs.map(|run| Axis { stride: run[run.len() - 1].stride, size: count(run) }).collect()
}

/// A sharding in the axes of the [`Mesh`]. No axis comes twice.
///
/// Where the pieces do not divide a dimension, each is rounded up, and what lies past the end is arbitrary.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    /// The axes that cut each dimension, the major one first.
    pub dims: Vec<Vec<Axis>>,
    /// The array is the sum over these. They are sorted.
    pub unreduced: Vec<Axis>,
}

impl Tiling {
    pub fn whole(rank: usize) -> Self {
        Self { dims: vec![Vec::new(); rank], unreduced: Vec::new() }
    }

    pub fn axes(&self) -> impl Iterator<Item = Axis> {
        self.dims.iter().flatten().chain(&self.unreduced).copied()
    }

    pub fn is_whole(&self) -> bool {
        self.axes().next().is_none()
    }

    pub fn uses(&self, axis: Axis) -> bool {
        self.axes().any(|own| own == axis)
    }

    pub fn counts(&self) -> Vec<usize> {
        self.dims.iter().map(|axes| count(axes)).collect()
    }

    pub fn piece_dims(&self, whole: &[usize]) -> Vec<usize> {
        whole.iter().zip(&self.dims).map(|(size, axes)| size.div_ceil(count(axes))).collect()
    }

    pub fn piece(&self, whole: &Shape) -> Result<Shape> {
        tensor(whole.element_type(), &self.piece_dims(whole.dims()))
    }

    /// Cut further along some of `spare`, so that the dimensions have these counts of pieces.
    pub fn refined(&self, counts: &[usize], spare: impl IntoIterator<Item = Axis>) -> Option<Self> {
        let mut refined = self.clone();
        for axis in spare {
            let lacks = |dim: &usize| counts[*dim].is_multiple_of(count(&refined.dims[*dim]) * axis.size);
            if let Some(dim) = (0..counts.len()).find(lacks).filter(|_| !refined.uses(axis)) {
                refined.dims[dim].push(axis);
            }
        }
        (refined.counts() == counts).then_some(refined)
    }
}

/// A stated sharding, in the axes of the [`Mesh`].
#[derive(Clone, Debug)]
pub(super) struct Stated {
    pub tiling: Tiling,
    pub is_open: Vec<bool>,
    pub replicated: Vec<Axis>,
    /// Whether only the shape of the pieces is as stated, and they lie on other devices.
    pub is_permuted: bool,
}

impl Stated {
    pub fn whole(rank: usize, is_open: bool) -> Self {
        Self {
            tiling: Tiling::whole(rank),
            is_open: vec![is_open; rank],
            replicated: Vec::new(),
            is_permuted: false,
        }
    }
}

/// An end of a manual region.
pub(super) struct Boundary<'m> {
    pub sharding: &'m Sharding,
    /// What the manual axes make of the whole array.
    pub manual: Tiling,
    pub is_permuted: bool,
}

pub(super) struct Mesh {
    pub partitions: usize,
    pub devices: Devices,
    /// The major one first.
    primes: Vec<Axis>,
    /// The axes that the module's shardings name.
    named: BTreeSet<Axis>,
}

impl Mesh {
    /// The first shardings decide: those of manual regions, which cannot be adapted as freely, and then the ports'.
    pub fn of(module: &Module) -> Self {
        let (mut of_boundaries, mut others) = (Vec::new(), Vec::new());
        module.entry.body.walk(&mut |op| {
            let list =
                if matches!(op.kind(), TO_LOCAL | TO_GLOBAL) { &mut of_boundaries } else { &mut others };
            list.extend(op.attributes.find("sharding"));
        });
        let ports = module.entry.argument_attributes.iter().chain(&module.entry.result_attributes);
        let all =
            of_boundaries.into_iter().chain(ports.filter_map(|port| port.find(PORT_SHARDING))).chain(others);

        let partitions = module.partitions;
        let (mut devices, mut cuts, mut named) = (None, BTreeSet::from([1, partitions]), BTreeSet::new());
        for sharding in all.filter_map(|attribute| attribute.sharding().ok()) {
            let axes = Vec::from_iter(placing_axes(sharding).chain(sharding.replicated.iter().copied()));
            let is_mesh = !axes.is_empty() && !matches!(sharding.devices, Devices::Only(_));
            if !is_mesh || *devices.get_or_insert(&sharding.devices) != &sharding.devices {
                continue;
            }
            for axis in axes {
                let nests =
                    |new: usize| cuts.iter().all(|&old: &usize| old.max(new).is_multiple_of(old.min(new)));
                if axis.end() <= partitions && nests(axis.stride) && nests(axis.end()) {
                    cuts.extend([axis.stride, axis.end()]);
                    named.insert(axis);
                }
            }
        }
        let (mut primes, mut end) = (Vec::new(), partitions);
        for &cut in cuts.iter().rev() {
            while let Some(size) = (2..=end / cut).find(|&size| (end / cut).is_multiple_of(size)) {
                end /= size;
                primes.push(Axis { stride: end, size });
            }
        }
        Self { partitions, devices: devices.cloned().unwrap_or_default(), primes, named }
    }

    pub fn device_at(&self, place: usize) -> usize {
        device_at(&self.devices, place)
    }

    /// The mesh's own axes that make up these, if any do.
    fn primes_of(&self, axes: &[Axis]) -> Option<Vec<Axis>> {
        let within = |axis: &Axis| {
            let primes = Vec::from_iter(self.primes.iter().copied().filter(|prime| prime.overlaps(*axis)));
            (merged(&primes) == [*axis]).then_some(primes)
        };
        axes.iter().map(within).collect::<Option<Vec<_>>>().map(|primes| primes.concat())
    }

    pub fn stated(&self, sharding: &Sharding, rank: usize) -> Result<Stated> {
        let mut axes = Vec::from_iter(placing_axes(sharding));
        if axes.is_empty() && sharding.dims.len() != rank {
            return Ok(Stated::whole(rank, false));
        }
        axes.sort_unstable();
        let ends = axes.iter().try_fold(1, |end, axis| axis.stride.is_multiple_of(end).then(|| axis.end()));
        ensure!(
            ends.is_some_and(|end| self.partitions.is_multiple_of(end)),
            "the axes of a sharding overlap"
        );
        ensure!([rank, 0].contains(&sharding.dims.len()), "a sharding has another rank than its array");

        let mut stated = Stated::whole(rank, false);
        let dims: Option<Vec<_>> = sharding.dims.iter().map(|dim| self.primes_of(&dim.axes)).collect();
        match dims.zip(self.primes_of(&sharding.unreduced)) {
            Some((mut dims, mut unreduced)) if axes.is_empty() || sharding.devices == self.devices => {
                dims.resize(rank, Vec::new());
                unreduced.sort_unstable();
                stated.tiling = Tiling { dims, unreduced };
                stated
                    .is_open
                    .iter_mut()
                    .zip(&sharding.dims)
                    .for_each(|(is_open, dim)| *is_open = dim.is_open);
                let is_barred = |prime: &Axis| sharding.replicated.iter().any(|axis| axis.overlaps(*prime));
                stated.replicated = self.primes.iter().copied().filter(is_barred).collect();
            }
            _ => {
                let counts = Vec::from_iter(sharding.dims.iter().map(|dim| count(&dim.axes)));
                let alike = || stated.tiling.refined(&counts, self.primes.iter().copied());
                stated.tiling = sharding.unreduced.is_empty().then(alike).flatten().ok_or_else(|| {
                    unsupported!("a sharding with unreduced axes must be on the same mesh as the others")
                })?;
                stated.is_permuted = true;
            }
        }
        Ok(stated)
    }

    pub fn boundary<'m>(
        &self,
        attributes: &'m Attributes,
        [whole, piece]: [&Shape; 2],
    ) -> Result<Boundary<'m>> {
        let (sharding, axes) = (
            attributes.get("sharding", Attribute::sharding)?,
            attributes.get("manual_axes", Attribute::axes)?,
        );
        let Stated { tiling: mut manual, is_permuted, .. } = self.stated(sharding, whole.rank())?;
        if axes.iter().try_fold(1usize, |count, axis| count.checked_mul(axis.size)) != Some(self.partitions) {
            let primes = self.primes_of(axes).filter(|_| !is_permuted && sharding.devices == self.devices);
            let primes = primes.or(axes.is_empty().then(Vec::new)).ok_or_else(|| {
                unsupported!(
                    "a shard_map that leaves some axes automatic must be on the same mesh as the others"
                )
            })?;
            for dim in &mut manual.dims {
                let rest = dim.split_off(dim.iter().take_while(|axis| primes.contains(axis)).count());
                ensure!(
                    !rest.iter().any(|axis| primes.contains(axis)),
                    "manual axes must come before the others"
                );
            }
            manual.unreduced.retain(|axis| primes.contains(axis));
        }
        let divides =
            whole.dims().iter().zip(manual.counts()).all(|(size, count)| size.is_multiple_of(count));
        ensure!(divides && manual.piece(whole)? == *piece, "the manual axes do not cut {whole} into {piece}");
        Ok(Boundary { sharding, is_permuted: is_permuted && !manual.is_whole(), manual })
    }

    /// Drops from the end of each dimension what a caller cannot express: uneven pieces, and parts of
    /// axes. What was `stated` stays.
    pub fn trim_for_port(&self, tiling: &mut Tiling, stated: &Tiling, whole: &[usize]) {
        for ((axes, stated), size) in tiling.dims.iter_mut().zip(&stated.dims).zip(whole) {
            let mut kept = stated.len();
            for end in kept + 1..=axes.len() {
                let is_named = matches!(merged(&axes[kept..end])[..], [axis] if self.named.contains(&axis));
                if is_named && size.is_multiple_of(count(&axes[..end])) {
                    kept = end;
                }
            }
            axes.truncate(kept);
        }
    }

    pub fn sharding(&self, tiling: &Tiling) -> Sharding {
        Sharding {
            devices: if tiling.is_whole() { Devices::InOrder } else { self.devices.clone() },
            dims: tiling.dims.iter().map(|axes| DimSharding { axes: merged(axes), is_open: false }).collect(),
            replicated: Vec::new(),
            unreduced: tiling.unreduced.iter().rev().copied().collect(),
        }
    }

    /// Sources and targets that take the pieces of one sharding to the devices of another with as many.
    /// A piece moves only along axes that one of them names, if both have the same devices.
    pub fn moves(&self, from: &Sharding, to: &Sharding) -> Vec<[usize; 2]> {
        let cutting =
            [from, to].map(|side| Vec::from_iter(side.dims.iter().flat_map(|dim| dim.axes.clone())));
        let is_ours = from.devices == to.devices && cutting.iter().all(|axes| self.primes_of(axes).is_some());
        let is_idle = |prime: &Axis| is_ours && !cutting.iter().flatten().any(|axis| axis.overlaps(*prime));
        let idle = Vec::from_iter(self.primes.iter().copied().filter(is_idle));
        let mut holders = BTreeMap::<_, [BTreeSet<usize>; 2]>::new();
        for (side, sharding) in [from, to].into_iter().enumerate() {
            for place in 0..self.partitions {
                let key = (piece_at(&cutting[side], place), piece_at(&idle, place));
                holders.entry(key).or_default()[side].insert(device_at(&sharding.devices, place));
            }
        }
        let mut moves = Vec::new();
        for [sources, targets] in holders.values() {
            moves.extend(sources.intersection(targets).map(|&device| [device; 2]));
            moves.extend(
                sources.difference(targets).zip(targets.difference(sources)).map(|(&from, &to)| [from, to]),
            );
        }
        moves.sort_unstable();
        moves
    }
}

fn device_at(devices: &Devices, place: usize) -> usize {
    if let Devices::Listed(order) = devices { order[place] } else { place }
}

/// The axes along which devices hold different data.
fn placing_axes(sharding: &Sharding) -> impl Iterator<Item = Axis> {
    sharding.dims.iter().flat_map(|dim| &dim.axes).chain(&sharding.unreduced).copied()
}
