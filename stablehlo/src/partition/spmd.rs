//! Emits what depends on the device: its offsets, and collectives.

use greenroom_model::{ElementType, Result};

use super::mesh::{Mesh, Tiling, count, merged};
use super::reshard::{Step, plan};
use crate::ir::{Direction, tensor};
use crate::ops::{Attribute, Attributes, Axis, Builder, Devices, Region, Sharding, Value};

/// The type of offsets and positions.
pub(super) const INDEX: ElementType = ElementType::I64;
/// The most devices that a module's collectives may list, all together.
const MOST_LISTED: usize = 1 << 26;

pub(super) struct Spmd<'m> {
    pub builder: Builder,
    pub mesh: &'m Mesh,
    /// This device's number among the partitions, and its place in the mesh.
    partition: Value,
    place: Value,
    listed: usize,
}

impl<'m> Spmd<'m> {
    /// The entry function must be open, and have no operations yet.
    pub fn new(mut builder: Builder, mesh: &'m Mesh) -> Result<Self> {
        let partition =
            builder.op("partition_id", &[], Attributes::default(), tensor(ElementType::U32, &[])?)?;
        let mut place = partition;
        if let Devices::Listed(order) = &mesh.devices {
            let mut places = Vec::from_iter(0..order.len() as u32);
            places.sort_by_key(|&place| order[place as usize]);
            let bytes = places.into_iter().flat_map(u32::to_le_bytes).collect();
            let table = builder.constant(tensor(ElementType::U32, &[order.len()])?, bytes)?;
            place = builder.dynamic_slice(table, &[partition], &[1])?;
            place = builder.reshape(place, &[])?;
        }
        Ok(Self { builder, mesh, partition, place, listed: 0 })
    }

    /// Where this device's piece starts, among pieces of this size that `axes` cut.
    pub fn offset(&mut self, axes: &[Axis], size: usize) -> Result<Value> {
        let (b, mut piece) = (&mut self.builder, None);
        for axis in merged(axes) {
            let mut digit = self.place;
            if axis.stride > 1 {
                digit = b.with_bits("divide", digit, axis.stride as u64)?;
            }
            if axis.end() < self.mesh.partitions {
                digit = b.with_bits("remainder", digit, axis.size as u64)?;
            }
            if let Some(major) = piece {
                let major = b.with_bits("multiply", major, axis.size as u64)?;
                digit = b.binary("add", major, digit)?;
            }
            piece = Some(digit);
        }
        let Some(piece) = piece else { return b.splat(INDEX, 0, &[]) };
        let piece = b.convert(piece, INDEX)?;
        if size == 1 { Ok(piece) } else { b.with_bits("multiply", piece, size as u64) }
    }

    pub fn spread(&mut self, scalar: Value, dims: &[usize]) -> Result<Value> {
        if dims.is_empty() { Ok(scalar) } else { self.builder.broadcast(scalar, dims, &[]) }
    }

    /// Where in the whole array each element of a piece lies, along one dimension.
    pub fn positions(&mut self, dims: &[usize], dim: usize, axes: &[Axis]) -> Result<Value> {
        let (within, offset) = (self.builder.iota(INDEX, dims, dim)?, self.offset(axes, dims[dim])?);
        let offset = self.spread(offset, dims)?;
        self.builder.binary("add", within, offset)
    }

    pub fn compare_with(&mut self, direction: Direction, x: Value, number: usize) -> Result<Value> {
        let number = self.builder.splat_like(x, number as u64)?;
        self.builder.compare(direction, x, number)
    }

    /// `x` where the condition holds, and elsewhere [`nothing`].
    pub fn or_nothing(&mut self, condition: Value, x: Value) -> Result<Value> {
        let nothing = self.builder.splat_like(x, nothing(self.builder.element(x)))?;
        self.builder.select(condition, x, nothing)
    }

    /// Makes `x` the sum of what the devices along `axes` hold.
    pub fn unreduce(&mut self, x: Value, axes: &[Axis]) -> Result<Value> {
        let piece = self.offset(axes, 1)?;
        let is_first = self.compare_with(Direction::Equal, piece, 0)?;
        self.or_nothing(is_first, x)
    }

    pub fn is_partition(&mut self, partition: usize) -> Result<Value> {
        self.compare_with(Direction::Equal, self.partition, partition)
    }

    /// The piece of an array of these dimensions in another tiling.
    pub fn reshard(&mut self, mut x: Value, whole: &[usize], from: &Tiling, to: &Tiling) -> Result<Value> {
        let mut before = from.clone();
        for (step, after) in plan(whole, from, to) {
            let (dims, named) = (after.piece_dims(whole), Attributes::default());
            x = match step {
                Step::Slice { dim, axes } => {
                    let x = self.round_up(x, dim, &axes)?;
                    let mut starts = vec![self.builder.splat(INDEX, 0, &[])?; dims.len()];
                    starts[dim] = self.offset(&axes, dims[dim])?;
                    self.builder.dynamic_slice(x, &starts, &dims)?
                }
                Step::ReduceScatter { dim, axes } => {
                    let (x, sum) = (self.round_up(x, dim, &axes)?, self.sum(x)?);
                    self.collective(
                        "reduce_scatter",
                        x,
                        &axes,
                        named.with("scatter_dimension", dim),
                        Some(sum),
                        &dims,
                    )?
                }
                Step::AllReduce(axes) => self.sum(x).and_then(|sum| self.all_reduce(x, &axes, sum))?,
                Step::AllToAll { from, to, axes } => {
                    let (x, mut joined) = (self.round_up(x, to, &axes)?, dims.clone());
                    joined[from] = self.builder.dims(x)[from] * count(&axes);
                    let named = named.with("concat_dimension", from).with("split_dimension", to);
                    let x = self.collective(
                        "all_to_all",
                        x,
                        &axes,
                        named.with("split_count", count(&axes)),
                        None,
                        &joined,
                    )?;
                    self.builder.narrow(x, from, 0, dims[from])?
                }
                Step::Permute => {
                    self.permute(x, &self.mesh.sharding(&before), &self.mesh.sharding(&after))?
                }
                Step::AllGather { dim, axes } => {
                    let x = self.all_gather(x, dim, &axes)?;
                    self.builder.narrow(x, dim, 0, dims[dim])?
                }
                Step::Embed { dim, axes } => {
                    let x = self.embed(x, dim, &axes)?;
                    self.builder.narrow(x, dim, 0, dims[dim])?
                }
                Step::Unreduce(axes) => self.unreduce(x, &axes)?,
            };
            before = after;
        }
        Ok(x)
    }

    /// Pads a dimension, so that `axes` divide it.
    fn round_up(&mut self, x: Value, dim: usize, axes: &[Axis]) -> Result<Value> {
        let mut dims = self.builder.dims(x);
        if dims[dim].is_multiple_of(count(axes)) {
            return Ok(x);
        }
        dims[dim] = dims[dim].next_multiple_of(count(axes));
        let zero = self.builder.splat(self.builder.element(x), 0, &[])?;
        self.builder.pad(x, zero, &vec![0; dims.len()], &dims)
    }

    /// What gathering along `axes` gives, but with nothing in the place of the other devices' pieces.
    fn embed(&mut self, x: Value, dim: usize, axes: &[Axis]) -> Result<Value> {
        let (element, mut dims) = (self.builder.element(x), self.builder.dims(x));
        let mut starts = vec![self.builder.splat(INDEX, 0, &[])?; dims.len()];
        starts[dim] = self.offset(axes, dims[dim])?;
        dims[dim] *= count(axes);
        let around = self.builder.splat(element, nothing(element), &dims)?;
        let operands = [&[around, x], &starts[..]].concat();
        self.builder.op("dynamic_update_slice", &operands, Attributes::default(), tensor(element, &dims)?)
    }

    fn sum(&mut self, x: Value) -> Result<Region> {
        let element = self.builder.element(x);
        self.builder.combiner(if element == ElementType::Bool { "or" } else { "add" }, element)
    }

    pub fn all_reduce(&mut self, x: Value, axes: &[Axis], combiner: Region) -> Result<Value> {
        self.collective("all_reduce", x, axes, Attributes::default(), Some(combiner), &self.builder.dims(x))
    }

    pub fn all_gather(&mut self, x: Value, dim: usize, axes: &[Axis]) -> Result<Value> {
        let mut dims = self.builder.dims(x);
        dims[dim] *= count(axes);
        self.collective("all_gather", x, axes, Attributes::default().with("all_gather_dim", dim), None, &dims)
    }

    /// Moves the pieces of one sharding to the devices of another that has as many.
    pub fn permute(&mut self, x: Value, from: &Sharding, to: &Sharding) -> Result<Value> {
        self.list_devices()?;
        let moves = self.mesh.moves(from, to);
        if moves.iter().all(|[source, target]| source == target) {
            return Ok(x);
        }
        let pairs = Vec::from_iter(moves.into_iter().map(Vec::from));
        self.among_partitions(
            "collective_permute",
            x,
            Attributes::default().with("source_target_pairs", pairs),
        )
    }

    /// Gives every partition what one has.
    pub fn broadcast_from(&mut self, x: Value, root: usize) -> Result<Value> {
        if self.builder.shape(x).element_count() == 0 {
            return Ok(x);
        }
        self.list_devices()?;
        let group = Vec::from_iter(
            [root].into_iter().chain((0..self.mesh.partitions).filter(|&other| other != root)),
        );
        self.among_partitions(
            "collective_broadcast",
            x,
            Attributes::default().with("replica_groups", vec![group]),
        )
    }

    fn among_partitions(&mut self, name: &str, x: Value, attributes: Attributes) -> Result<Value> {
        self.builder.op(name, &[x], with_channel(attributes), self.builder.shape(x).clone())
    }

    fn collective(
        &mut self,
        name: &str,
        x: Value,
        axes: &[Axis],
        attributes: Attributes,
        combiner: Option<Region>,
        dims: &[usize],
    ) -> Result<Value> {
        let mut groups = Attribute::Axes(merged(axes).into());
        if self.mesh.devices != Devices::InOrder {
            self.list_devices()?;
            let devices = |places: Vec<usize>| {
                Vec::from_iter(places.into_iter().map(|place| self.mesh.device_at(place)))
            };
            groups = Vec::from_iter(Axis::groups(axes, self.mesh.partitions).into_iter().map(devices)).into();
        }
        let attributes = with_channel(attributes.with("replica_groups", groups));
        let result = tensor(self.builder.element(x), dims)?;
        Ok(self.builder.many(name, &[x], attributes, Vec::from_iter(combiner), [result])?[0])
    }

    fn list_devices(&mut self) -> Result<()> {
        self.listed += self.mesh.partitions;
        ensure!(self.listed <= MOST_LISTED, "a module's collectives list at most {MOST_LISTED} devices");
        Ok(())
    }
}

/// The bits of what leaves any sum as it is. For floats that is `-0.0`.
fn nothing(element: ElementType) -> u64 {
    use ElementType::{BF16, F16, F32, F64};
    if matches!(element, F16 | BF16 | F32 | F64) { 1 << (element.bits() - 1) } else { 0 }
}

/// With a channel, the numbers in a collective are those of partitions, and each replica runs its own.
fn with_channel(attributes: Attributes) -> Attributes {
    attributes.with("channel_id", 1i64)
}
