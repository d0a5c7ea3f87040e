//! XLA's own descriptions of devices: `OpSharding`, and the groups of a collective.

use greenroom_model::Result;

use super::proto::{self, Instruction, MeshGroups};
use super::read::Reader;
use super::shardy::{Mesh, part_of};
use crate::ir::complement;
use crate::limits::MAX_LIST;
use crate::ops::{Attribute, Attributes, Axis};

/// The numbers from 0, reshaped, transposed and read in row-major order.
fn iota(reshape: &[i64], transpose: &[i64]) -> Result<Vec<usize>> {
    let mesh = Mesh::new(reshape, Vec::new())?;
    let order = Vec::from_iter(transpose.iter().map(|&dim| dim as usize));
    ensure!(complement(mesh.axes.len(), &order)?.is_empty(), "{transpose:?} is no order of {reshape:?}");
    let axes = Vec::from_iter(order.iter().map(|&dim| mesh.axes[dim]).filter(|axis| axis.size > 1));
    Ok(Axis::groups(&axes, mesh.size()).concat())
}

fn joined(numbers: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(numbers.into_iter().map(|number| number.to_string())).join(",")
}

impl Reader {
    /// Adds an instruction's sharding in the form that StableHLO has it. In a module of Shardy's, it is
    /// only a copy of that one's.
    pub(super) fn xla_sharding(&mut self, it: &Instruction, attributes: Attributes) -> Result<Attributes> {
        match it.sharding.as_ref().filter(|_| !self.meshes.is_used()) {
            Some(sharding) => Ok(attributes.with("mhlo.sharding", &*self.sharding_text(sharding)?)),
            None => Ok(attributes),
        }
    }

    fn sharding_text(&mut self, sharding: &proto::Sharding) -> Result<String> {
        const KINDS: [&str; 7] =
            ["replicated", "maximal", "tuple", "tiled", "manual", "unknown", "unreduced"];
        let kind =
            |&number: &i64| KINDS.get(number as usize).ok_or_else(|| invalid!("a sharding is malformed"));
        if sharding.is_group || sharding.named.is_some() {
            return Err(unsupported!("named shardings and groups of shardings are not supported"));
        }
        let mut devices = Vec::from_iter(sharding.devices.iter().map(|&device| device as usize));
        if devices.is_empty() && !sharding.reshape.is_empty() {
            devices = iota(&sharding.reshape, &sharding.transpose)?;
        }
        self.spend(1 + devices.len() / 16)?;
        self.partitions =
            devices.iter().fold(self.partitions, |most, device| most.max(device.saturating_add(1)));
        let inside = match *kind(&sharding.kind)? {
            "maximal" => format!("maximal device={}", joined(&devices)),
            "tuple" => sharding
                .parts
                .iter()
                .map(|part| self.sharding_text(part))
                .collect::<Result<Vec<_>>>()?
                .join(", "),
            "tiled" => {
                let last = match sharding.last_kinds.iter().map(kind).collect::<Result<Vec<_>>>()? {
                    _ if sharding.last_is_copies => " last_tile_dim_replicate".into(),
                    kinds if kinds.is_empty() => String::new(),
                    kinds => format!(" last_tile_dims={{{}}}", joined(kinds)),
                };
                format!("devices=[{}]{}{last}", joined(&sharding.tiles), joined(&devices))
            }
            plain => plain.into(),
        };
        Ok(format!("{{{inside}}}"))
    }

    pub(super) fn groups(&mut self, it: &Instruction) -> Result<Attribute> {
        let groups: Vec<Vec<usize>> = if let Some(groups) = &it.mesh_groups {
            mesh_groups(groups)?
        } else if let Some(groups) = &it.iota_groups {
            let size = usize::try_from(groups.size).ok().filter(|&size| size > 0);
            let size = size.ok_or_else(|| invalid!("its groups are empty"))?;
            iota(&groups.reshape, &groups.transpose)?.chunks(size).map(Vec::from).collect()
        } else {
            let listed = it.listed_groups.as_ref().map_or(&it.replica_groups, |listed| &listed.groups);
            listed.iter().map(|group| group.members.iter().map(|&member| member as usize).collect()).collect()
        };
        let count = groups.iter().map(Vec::len).sum::<usize>();
        ensure!(count <= MAX_LIST, "its groups have at most {MAX_LIST} members");
        if groups.iter().any(|group| group.len() != groups[0].len()) {
            return Err(unsupported!("its groups must have one size"));
        }
        self.spend(count + groups.len())?;
        self.note_members(it, groups.iter().flatten().map(|&member| member as i64));
        Ok(groups.into())
    }

    /// Raises the count of whatever a collective's members are.
    pub(super) fn note_members(&mut self, it: &Instruction, members: impl Iterator<Item = i64>) {
        let has_flag = matches!(&*it.opcode, "all-gather" | "all-reduce" | "reduce-scatter");
        let are_replicas = it.channel_id == 0 || (has_flag && it.use_global_device_ids == 0);
        let count = if are_replicas { &mut self.replicas } else { &mut self.partitions };
        // Global ids count replicas too, and so say nothing of a module that has several.
        if are_replicas || !has_flag || self.given_replicas <= 1 {
            *count = members.fold(*count, |most, member| most.max((member as usize).saturating_add(1)));
        }
    }
}

fn mesh_groups(MeshGroups { mesh, axes }: &MeshGroups) -> Result<Vec<Vec<usize>>> {
    let described = mesh.as_ref().ok_or_else(|| invalid!("its groups have no mesh"))?;
    let order = match &described.iota {
        Some(order) => iota(&order.reshape, &order.transpose)?,
        None => described.devices.iter().map(|&device| device as usize).collect(),
    };
    let mesh = Mesh::new(&Vec::from_iter(described.axes.iter().map(|axis| axis.size)), order)?;
    let mut along: Vec<Axis> = Vec::new();
    for named in axes {
        let axis = *mesh.axes.get(named.index as usize).ok_or_else(|| invalid!("its mesh lacks an axis"))?;
        let axis = named.part.as_ref().map_or(Ok(axis), |part| part_of(axis, part.before, part.size))?;
        if axis.size > 1 {
            ensure!(!along.iter().any(|other| other.overlaps(axis)), "its axes overlap");
            along.push(axis);
        }
    }
    let device =
        |place: usize| if mesh.order.is_empty() { Some(place) } else { mesh.order.get(place).copied() };
    let groups =
        Axis::groups(&along, mesh.size()).into_iter().map(|group| group.into_iter().map(device).collect());
    groups.collect::<Option<_>>().ok_or_else(|| invalid!("its mesh lacks a device"))
}
