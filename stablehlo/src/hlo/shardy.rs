//! Shardy's meshes and shardings, which HLO carries as text in its frontend attributes.

use std::collections::HashMap;
use std::rc::Rc;

use greenroom_model::{Error, Result};

use super::read::Reader;
use crate::limits::MAX_LIST;
use crate::ops::{Axis, Devices, DimSharding, Sharding};

/// An axis may have the size 1 here.
#[derive(Default)]
pub(super) struct Mesh {
    pub axes: Vec<Axis>,
    names: HashMap<String, usize>,
    pub order: Vec<usize>,
}

impl Mesh {
    pub fn new(sizes: &[i64], order: Vec<usize>) -> Result<Self> {
        let (mut axes, mut stride) = (Vec::new(), 1usize);
        for &size in sizes.iter().rev() {
            let size = usize::try_from(size).unwrap_or(0);
            axes.push(Axis { stride, size });
            stride = stride.saturating_mul(size);
            ensure!(
                (1..=MAX_LIST).contains(&stride),
                "a mesh has at least one device, and at most {MAX_LIST}"
            );
        }
        axes.reverse();
        Ok(Self { axes, names: HashMap::new(), order })
    }

    pub fn size(&self) -> usize {
        self.axes.first().map_or(1, |axis| axis.end())
    }

    fn named(&self, name: &str) -> Result<Axis> {
        let position = self.names.get(name).ok_or_else(|| invalid!("the mesh has no axis {name:?}"))?;
        Ok(self.axes[*position])
    }

    /// A mesh with no axes may name one device.
    fn devices(&self) -> Result<Devices> {
        match self.order[..] {
            [] => Ok(Devices::InOrder),
            [only] if self.axes.is_empty() => Ok(Devices::Only(only)),
            _ => Devices::listed(self.order.clone(), self.size()),
        }
    }
}

/// The part of an axis that has this size, after parts whose sizes multiply to `before`.
pub(super) fn part_of(axis: Axis, before: i64, size: i64) -> Result<Axis> {
    let through = before.checked_mul(size).filter(|&it| size > 0 && it > 0 && axis.size as i64 % it == 0);
    let through = through.ok_or_else(|| invalid!("a part of an axis does not divide it"))?;
    Ok(Axis { stride: axis.end() / through as usize, size: size as usize })
}

/// A module's meshes.
#[derive(Default)]
pub(super) struct Meshes {
    named: HashMap<String, Rc<Mesh>>,
    /// The size of those that have axes.
    size: Option<usize>,
    /// The last device that any names by itself.
    last_device: usize,
}

impl Meshes {
    /// Reads `{mesh = #sdy.mesh<["x"=2, "y"=2]>}`.
    pub fn parse(text: &str) -> Result<Self> {
        let mut meshes = Self::default();
        Text(text).list("{", "}", |text| {
            let name = text.name()?;
            text.expect("=")?;
            text.expect("#sdy.mesh")?;
            let mesh = meshes.admit(text.mesh()?)?;
            meshes.named.insert(name.into(), mesh);
            Ok(())
        })?;
        Ok(meshes)
    }

    pub fn admit(&mut self, mesh: Mesh) -> Result<Rc<Mesh>> {
        if let [only] = mesh.order[..] {
            self.last_device = self.last_device.max(only);
        }
        if !mesh.axes.is_empty() {
            ensure!(*self.size.get_or_insert(mesh.size()) == mesh.size(), "its meshes differ in size");
        }
        Ok(mesh.into())
    }

    pub fn is_used(&self) -> bool {
        !self.named.is_empty()
    }

    pub fn devices(&self) -> usize {
        self.size.unwrap_or(1).max(self.last_device.saturating_add(1))
    }

    pub fn check_devices(&self, partitions: usize) -> Result<()> {
        let size = self.size.unwrap_or(partitions);
        ensure!(size == partitions, "a mesh has {size} devices, and the module has {partitions} partitions");
        ensure!(self.last_device < partitions, "a mesh names a device that the module lacks");
        Ok(())
    }
}

impl Reader {
    /// Reads `#sdy.sharding<@mesh, [{"x"}, {?}]>`.
    pub(super) fn sharding(&mut self, text: &str) -> Result<Sharding> {
        let mut text = Text(text);
        text.expect("#sdy.sharding")?;
        Ok(self.one_sharding(&mut text)?.0)
    }

    /// Reads `#sdy.sharding_per_value<[<@mesh, [{"x"}]>]>`.
    pub(super) fn shardings(&mut self, text: &str) -> Result<Vec<Sharding>> {
        Ok(self.with_meshes(text)?.into_iter().map(|pair| pair.0).collect())
    }

    /// Reads `#sdy<manual_axes{"x"}>`, whose names are of the mesh of any of these shardings.
    pub(super) fn manual_axes(&mut self, text: &str, shardings: &str) -> Result<Option<Vec<Axis>>> {
        let mut meshes = self.with_meshes(shardings)?.into_iter().map(|pair| pair.1);
        let Some(mesh) = meshes.find(|mesh| !mesh.axes.is_empty()) else { return Ok(None) };
        let mut text = Text(text);
        text.expect("#sdy<manual_axes")?;
        Ok(Some(text.axes(&mesh)?.axes))
    }

    fn with_meshes(&mut self, text: &str) -> Result<Vec<(Sharding, Rc<Mesh>)>> {
        let mut text = Text(text);
        text.expect("#sdy.sharding_per_value<")?;
        text.list("[", "]", |text| self.one_sharding(text))
    }

    fn one_sharding(&mut self, text: &mut Text<'_>) -> Result<(Sharding, Rc<Mesh>)> {
        text.expect("<")?;
        let mesh = if text.take("@") {
            let name = text.name()?;
            self.meshes.named.get(name).cloned().ok_or_else(|| invalid!("there is no mesh {name:?}"))?
        } else {
            text.expect("mesh")?;
            self.meshes.admit(text.mesh()?)?
        };
        self.partitions = self.partitions.max(self.meshes.devices());
        self.spend(1 + mesh.order.len())?;
        text.expect(",")?;
        let dim = |text: &mut Text<'_>| {
            let dim = text.axes(&mesh)?;
            // A priority only orders propagation.
            if text.take("p") {
                text.number()?;
            }
            Ok(dim)
        };
        let mut sharding =
            Sharding { devices: mesh.devices()?, dims: text.list("[", "]", dim)?, ..Sharding::default() };
        while text.take(",") {
            let list = match text.name()? {
                "replicated" => &mut sharding.replicated,
                "unreduced" => &mut sharding.unreduced,
                _ => return Err(text.malformed()),
            };
            text.expect("=")?;
            *list = text.axes(&mesh)?.axes;
        }
        text.expect(">")?;
        Ok((sharding, mesh))
    }
}

/// What is left to read.
struct Text<'t>(&'t str);

impl<'t> Text<'t> {
    fn malformed(&self) -> Error {
        invalid!("an attribute of Shardy's is malformed at {:?}", String::from_iter(self.0.chars().take(20)))
    }

    fn take(&mut self, token: &str) -> bool {
        self.0 = self.0.trim_start();
        self.0.strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.take(token) { Ok(()) } else { Err(self.malformed()) }
    }

    /// A word, or a string.
    fn name(&mut self) -> Result<&'t str> {
        let is_quoted = self.take("\"");
        let ends =
            |it: char| if is_quoted { it == '"' } else { !it.is_alphanumeric() && !"_.$".contains(it) };
        let name;
        (name, self.0) = self.0.split_at(self.0.find(ends).ok_or_else(|| self.malformed())?);
        if is_quoted {
            self.expect("\"")?;
        }
        Ok(name)
    }

    fn number(&mut self) -> Result<i64> {
        self.name()?.parse().map_err(|_| self.malformed())
    }

    fn list<T>(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.expect(open)?;
        let mut items = Vec::new();
        while !self.take(close) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            ensure!(items.len() < MAX_LIST, "a list has at most {MAX_LIST} items");
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Reads `<["x"=2, "y"=2], device_ids=[3, 2, 1, 0]>`.
    fn mesh(&mut self) -> Result<Mesh> {
        self.expect("<")?;
        let axes = self.list("[", "]", |text| {
            let name = text.name()?;
            text.expect("=")?;
            Ok((name, text.number()?))
        })?;
        let mut order = Vec::new();
        if self.take(",") {
            self.expect("device_ids=")?;
            order = self.list("[", "]", |text| Ok(text.number()? as usize))?;
        }
        self.expect(">")?;
        let names = axes.iter().enumerate().map(|(position, axis)| (axis.0.into(), position)).collect();
        Ok(Mesh { names, ..Mesh::new(&Vec::from_iter(axes.iter().map(|axis| axis.1)), order)? })
    }

    /// Reads `{"x", "y":(1)2, ?}`, and leaves out the axes of one device.
    fn axes(&mut self, mesh: &Mesh) -> Result<DimSharding> {
        let mut dim = DimSharding::default();
        self.list("{", "}", |text| {
            if text.take("?") {
                dim.is_open = true;
                return Ok(());
            }
            let mut axis = mesh.named(text.name()?)?;
            if text.take(":(") {
                let before = text.number()?;
                text.expect(")")?;
                axis = part_of(axis, before, text.number()?)?;
            }
            dim.axes.extend((axis.size > 1).then_some(axis));
            Ok(())
        })?;
        Ok(dim)
    }
}
