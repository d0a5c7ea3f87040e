//! Shardy's meshes and shardings, with the names of axes resolved.

use greenroom_model::Result;

use super::attribute::{AttributeId, DeviceOrder, Encoded, EncodedSharding};
use super::convert::Converter;
use crate::ops::{Attribute, Axis, Devices, DimSharding, Sharding};

struct Mesh<'a> {
    /// An axis may have the size 1 here.
    axes: Vec<(&'a [u8], Axis)>,
    devices: Devices,
}

impl Mesh<'_> {
    fn axis(&self, name: &[u8]) -> Result<Axis> {
        let found = self.axes.iter().find(|axis| axis.0 == name).map(|axis| axis.1);
        found.ok_or_else(|| invalid!("the mesh has no axis \"{}\"", name.escape_ascii()))
    }
}

impl<'a> Converter<'_, 'a> {
    pub fn sharding(&mut self, encoded: &EncodedSharding) -> Result<Sharding> {
        if self.partitions == 1 {
            return Ok(Sharding {
                dims: vec![DimSharding::default(); encoded.dims.len()],
                ..Sharding::default()
            });
        }
        if !encoded.is_sum {
            return Err(unsupported!("unreduced axes must stand for a sum"));
        }
        let (mesh, mut dims) = (self.mesh(encoded.mesh)?, Vec::new());
        for &dim in &encoded.dims {
            let Encoded::DimSharding { axes, is_closed } = self.file.attribute(dim)? else {
                return Err(invalid!("a sharding is malformed"));
            };
            dims.push(DimSharding { axes: self.axes(&mesh, &axes)?, is_open: !is_closed });
        }
        let (replicated, unreduced) =
            (self.axes(&mesh, &encoded.replicated)?, self.axes(&mesh, &encoded.unreduced)?);
        Ok(Sharding { devices: mesh.devices, dims, replicated, unreduced })
    }

    /// The names are of the mesh of any of the computation's shardings. With none of those, all axes are manual.
    pub fn manual_axes(
        &mut self,
        names: AttributeId,
        shardings: [Option<AttributeId>; 2],
    ) -> Result<Attribute> {
        let file = self.file;
        let lists =
            shardings.into_iter().flatten().map(|list| file.array(list)).collect::<Result<Vec<_>>>()?;
        self.spend(lists.iter().map(Vec::len).sum())?;
        let mut axes = vec![Axis { stride: 1, size: self.partitions }];
        for sharding in lists.into_iter().flatten().filter(|_| axes[0].size > 1).collect::<Vec<_>>() {
            let Encoded::Sharding(sharding) = file.attribute(sharding)? else {
                return Err(invalid!("a sharding is malformed"));
            };
            let (mesh, names) = (self.mesh(sharding.mesh)?, file.array(names)?);
            self.spend(names.len() * (1 + mesh.axes.len()))?;
            if !mesh.axes.is_empty() {
                axes = names.into_iter().map(|name| mesh.axis(file.string(name)?)).collect::<Result<_>>()?;
                break;
            }
        }
        Ok(Attribute::Axes(axes.into_iter().filter(|axis| axis.size > 1).collect()))
    }

    /// The replica groups whose members differ only along some axes of a mesh.
    pub fn groups(&mut self, mesh: AttributeId, axes: AttributeId) -> Result<Attribute> {
        let mesh = self.mesh(mesh)?;
        let axes = self.axes(&mesh, &self.file.array(axes)?)?;
        let members = axes.iter().fold(1, |count: usize, axis| count.saturating_mul(axis.size));
        ensure!(members <= self.partitions, "its axes overlap");
        let Devices::Listed(order) = mesh.devices else { return Ok(Attribute::Axes(axes.into())) };
        self.spend(self.partitions * members)?;
        let listed = |group: Vec<usize>| group.into_iter().map(|place| order.get(place).copied()).collect();
        let groups: Option<Vec<Vec<usize>>> =
            Axis::groups(&axes, self.partitions).into_iter().map(listed).collect();
        groups.map(Attribute::from).ok_or_else(|| invalid!("its axes overlap"))
    }

    /// Those of these axes that have more than one device.
    fn axes(&mut self, mesh: &Mesh<'a>, ids: &[AttributeId]) -> Result<Vec<Axis>> {
        self.spend(1 + ids.len() * (1 + mesh.axes.len()))?;
        let mut axes = Vec::new();
        for &id in ids {
            let Encoded::Axis { name, part } = self.file.attribute(id)? else {
                return Err(invalid!("an axis is malformed"));
            };
            let mut axis = mesh.axis(name)?;
            if let Some(Encoded::AxisPart { before, size }) =
                part.map(|id| self.file.attribute(id)).transpose()?
            {
                let through = before
                    .checked_mul(size)
                    .filter(|&through| size > 0 && through > 0 && axis.size as i64 % through == 0);
                let through = through.ok_or_else(|| invalid!("a part of an axis does not divide it"))?;
                axis = Axis { stride: axis.end() / through as usize, size: size as usize };
            }
            axes.extend((axis.size > 1).then_some(axis));
        }
        Ok(axes)
    }

    fn mesh(&mut self, mut id: AttributeId) -> Result<Mesh<'a>> {
        let partitions = self.partitions;
        if let Ok(name) = self.file.string(id) {
            id = *self
                .meshes
                .get(name)
                .ok_or_else(|| invalid!("there is no mesh \"{}\"", name.escape_ascii()))?;
        }
        let Encoded::Mesh { axes: listed, order } = self.file.attribute(id)? else {
            return Err(invalid!("a mesh is malformed"));
        };
        let order = match order {
            DeviceOrder::Listed(order) => order,
            DeviceOrder::Tensor(id) => Attribute::from(self.file.dense(id)?).integers()?,
        };
        self.spend(listed.len() + order.len() + 1)?;
        let (mut axes, mut stride) = (Vec::new(), 1usize);
        for &id in listed.iter().rev() {
            let Encoded::MeshAxis { name, size: size @ 1.. } = self.file.attribute(id)? else {
                return Err(invalid!("a mesh is malformed"));
            };
            axes.push((name, Axis { stride, size: size as usize }));
            stride = stride.saturating_mul(size as usize);
        }
        ensure!(
            axes.is_empty() || stride == partitions,
            "a mesh has {stride} devices, and the module has {partitions} partitions"
        );
        let order = Vec::from_iter(order.into_iter().map(|device| device as usize));
        let devices = match order[..] {
            [device] if axes.is_empty() && device < partitions => Devices::Only(device),
            [] => Devices::InOrder,
            _ => Devices::listed(order, partitions)?,
        };
        Ok(Mesh { axes, devices })
    }
}
