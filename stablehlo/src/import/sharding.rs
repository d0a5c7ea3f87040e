//! Shardy's meshes and shardings.
//!
//! Every device runs the whole program. An array that is split among them can pass into and out of
//! a manual computation, which `shard_map` makes, but nothing else can compute with it: that would
//! take a partitioner.

use greenroom_model::{ElementType, Error, Result};

use super::{Importer, Site};
use crate::Split;
use crate::ir::{Binary, Coordinate, Id, Op, tensor};
use crate::ops::{Attribute, Axis, Devices};

pub(crate) fn needs_partitioner(what: &str) -> Error {
    unsupported!("automatic partitioning is not supported, and {what}; write that part with shard_map")
}

impl<'m> Importer<'m> {
    /// Refuses an operation on a split array, unless it only hands the array on.
    pub(super) fn check_whole(&self, site: &Site<'m>) -> Result<()> {
        let hands_on = site.op.kind().contains('.');
        match site.operands.iter().any(|&id| matches!(self.graph[id].op, Op::Split(_))) {
            true if !hands_on => Err(needs_partitioner("an operand is split among devices")),
            _ => Ok(()),
        }
    }

    pub(super) fn manual_computation(&mut self, site: &Site<'m>) -> Result<Vec<Id>> {
        let list = |name| site.attributes.get(name, Attribute::array);
        let (of_operands, of_results) = (list("in_shardings")?, list("out_shardings")?);
        ensure!(
            (of_operands.len(), of_results.len()) == (site.operands.len(), site.results.len()),
            "it lacks shardings"
        );
        let manual = site.attributes.get("manual_axes", Attribute::axes)?;
        let mut pieces = Vec::new();
        for (&operand, sharding) in site.operands.iter().zip(of_operands) {
            let splits = self.splits(sharding, Some(manual))?;
            pieces.push(self.piece(operand, &splits)?);
        }
        let pieces = self.inline(site.region(0)?, &pieces)?;
        ensure!(pieces.len() == of_results.len(), "its body gives {} results", pieces.len());
        let whole = |(piece, sharding)| {
            self.splits(sharding, Some(manual)).and_then(|splits| self.whole(piece, splits))
        };
        pieces.into_iter().zip(of_results).map(whole).collect()
    }

    /// How a sharding cuts an array: along the axes that `only` names, or along all.
    pub(super) fn splits(&mut self, sharding: &Attribute, only: Option<&[Axis]>) -> Result<Vec<Split>> {
        let sharding = sharding.sharding()?;
        if !sharding.unreduced.is_empty() || matches!(sharding.devices, Devices::Listed(_)) {
            return Err(needs_partitioner("a sharding has unreduced axes or an order of devices"));
        }
        let mut splits = Vec::new();
        for (dim, own) in sharding.dims.iter().enumerate() {
            let axes = own
                .axes
                .iter()
                .filter(|axis| only.is_none_or(|only| only.iter().any(|other| other.overlaps(**axis))));
            splits.extend(axes.map(|&Axis { stride, size }| Split { dim, stride, pieces: size }));
        }
        Ok(splits)
    }

    /// The array that each device's `piece` is part of.
    pub(super) fn whole(&mut self, piece: Id, splits: Vec<Split>) -> Result<Id> {
        let mut dims = self.graph.dims(piece);
        for split in &splits {
            let size = dims
                .get_mut(split.dim)
                .ok_or_else(|| invalid!("a sharding has another rank than its array"))?;
            *size = size.saturating_mul(split.pieces);
        }
        match self.graph[piece].op {
            _ if splits.is_empty() => Ok(piece),
            Op::Split(_) => Err(needs_partitioner("an array is split twice over")),
            _ => self.graph.add(Op::Split(splits), vec![piece], tensor(self.graph[piece].element(), &dims)?),
        }
    }

    /// This device's piece of an array, which is split in that way already or not at all.
    pub(super) fn piece(&mut self, whole: Id, splits: &[Split]) -> Result<Id> {
        match &self.graph[whole].op {
            Op::Split(own) if own == splits => return Ok(self.graph[whole].operands[0]),
            Op::Split(_) => return Err(needs_partitioner("an array would have to be split in another way")),
            _ => {}
        }
        let mut piece = whole;
        for split in splits {
            let (size, dims) = (self.graph.dims(piece), piece_dims(self.graph[piece].dims(), &[*split])?);
            let (digit, graph) = (self.device_digit(split.stride, split.pieces)?, &mut self.graph);
            let digit = graph.convert(digit, ElementType::U64)?;
            let start = graph.with_integer(Binary::Multiply, digit, dims[split.dim] as u64)?;
            let (start, mut coordinates) =
                (graph.spread(start, &dims)?, Vec::from_iter((0..dims.len()).map(Coordinate::along)));
            coordinates[split.dim].start = Some(size[split.dim] - dims[split.dim]);
            piece = graph.view(piece, &dims, coordinates, &[start])?;
        }
        Ok(piece)
    }

    /// `device / stride % size`, where a device's number is `replica * partitions + partition`.
    pub(super) fn device_digit(&mut self, stride: usize, size: usize) -> Result<Id> {
        if size == 1 {
            return self.graph.splat(ElementType::U32, 0, &[]);
        }
        let device = self.graph.add(Op::Device, Vec::new(), tensor(ElementType::U32, &[])?)?;
        let outer = self.graph.with_integer(Binary::Divide, device, stride as u64)?;
        self.graph.with_integer(Binary::Remainder, outer, size as u64)
    }
}

pub(super) fn piece_dims(whole: &[usize], splits: &[Split]) -> Result<Vec<usize>> {
    let mut dims = whole.to_vec();
    for &Split { dim, pieces, .. } in splits {
        let size = dims.get_mut(dim).filter(|size| size.is_multiple_of(pieces));
        *size.ok_or_else(|| {
            unsupported!("{whole:?} cannot be cut into {pieces} equal pieces along dimension {dim}")
        })? /= pieces;
    }
    Ok(dims)
}
