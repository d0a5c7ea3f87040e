//! Collectives. A step moves whole parts of memory, so the dimension that is cut comes first.

use greenroom_model::backend::{Exchange, Reduction};
use greenroom_model::program::ReplicaGroups;
use greenroom_model::{ElementType, Result};

use super::{Importer, Site};
use crate::ir::{Binary, Combiner, Id, Op, complement, is_complex, is_narrow_float, tensor};
use crate::ops::{Attribute, Axis};

/// Lists of devices, all of one length.
struct Groups {
    lists: ReplicaGroups,
    size: usize,
}

impl<'m> Importer<'m> {
    pub(super) fn collective(&mut self, site: &Site<'m>) -> Result<Vec<Id>> {
        site.operands.iter().map(|&x| self.collective_on(site, x)).collect()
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

    fn collective_on(&mut self, site: &Site<'m>, x: Id) -> Result<Id> {
        let (kind, size) = (site.op.kind(), |name| site.attributes.size(name));
        if kind == "collective_permute" {
            return self.permute(site, x);
        }
        let (groups, dims) = (self.groups(site)?, self.graph.dims(x));
        match kind {
            "all_gather" => {
                let parts =
                    self.exchange(Exchange::AllGather, x, &[&[groups.size], &dims[..]].concat(), &groups)?;
                self.join_parts(parts, size("all_gather_dim")?)
            }
            "all_to_all" => {
                let parts = self.cut_parts(x, size("split_dimension")?, groups.size)?;
                let parts = self.exchange(Exchange::AllToAll, parts, &self.graph.dims(parts), &groups)?;
                self.join_parts(parts, size("concat_dimension")?)
            }
            "collective_broadcast" if site.attributes.flag("has_dynamic_root")? => {
                Err(unsupported!("its root must be fixed"))
            }
            "collective_broadcast" => self.exchange(Exchange::Broadcast { root: 0 }, x, &dims, &groups),
            "all_reduce" => self.combine_across(site, x, false, &groups),
            _ => {
                let parts = self.cut_parts(x, size("scatter_dimension")?, groups.size)?;
                self.combine_across(site, parts, true, &groups)
            }
        }
    }

    /// Combines the devices' values. If it `scatters`, each gets its own row of the result.
    fn combine_across(&mut self, site: &Site<'m>, x: Id, scatters: bool, groups: &Groups) -> Result<Id> {
        let (combiner, [x]) = self.combiner(site.region(0)?, [&[x]])?;
        let (element, dims) =
            (self.graph[x[0]].element(), self.graph[x[0]].dims()[usize::from(scatters)..].to_vec());
        // A transport's extremes ignore NaN.
        let has_nan = !element.is_integer() && element != ElementType::Bool;
        let reduction = match (combiner, element) {
            (Combiner::Binary(Binary::Add), _) => Reduction::Sum,
            (Combiner::Binary(Binary::Multiply), _) if !is_complex(element) => Reduction::Product,
            (Combiner::Binary(Binary::Maximum), _) | (Combiner::Binary(Binary::Or), ElementType::Bool)
                if !has_nan =>
            {
                Reduction::Max
            }
            (Combiner::Binary(Binary::Minimum), _) | (Combiner::Binary(Binary::And), ElementType::Bool)
                if !has_nan =>
            {
                Reduction::Min
            }
            // No transport has it, so each device gets what it has to combine.
            _ => {
                let exchange = if scatters { Exchange::AllToAll } else { Exchange::AllGather };
                let all = self.exchange(exchange, x[0], &[&[groups.size], &dims[..]].concat(), groups)?;
                let mut total = self.graph.narrow(all, 0, 0, 1)?;
                for rank in 1..groups.size {
                    let next = self.graph.narrow(all, 0, rank, 1)?;
                    total = self.graph.combine(combiner, &[total], &[next])?[0];
                }
                return self.graph.reshape(total, &dims);
            }
        };
        let exchange =
            if scatters { Exchange::ReduceScatter(reduction) } else { Exchange::AllReduce(reduction) };
        let carrier = match element {
            _ if is_narrow_float(element) => ElementType::F32,
            _ if element.is_integer() && element.bits() == 16 => ElementType::I32,
            _ => crate::ir::unpacked(element),
        };
        let carried = self.graph.convert(x[0], carrier)?;
        let total = self.exchange(exchange, carried, &dims, groups)?;
        self.graph.convert(total, element)
    }

    fn permute(&mut self, site: &Site<'m>, x: Id) -> Result<Id> {
        let ends = site.attributes.sizes("source_target_pairs")?;
        let pairs =
            self.on_every_line(site, ends.as_chunks::<2>().0.iter().map(|pair| pair.to_vec()).collect())?;
        let (size, dims) = (self.replicas * self.partitions, self.graph.dims(x));
        if pairs.is_empty() {
            return self.graph.splat(self.graph[x].element(), 0, &dims);
        }
        let exchange = Exchange::Permute(pairs.iter().map(|pair| (pair[0] as u32, pair[1] as u32)).collect());
        self.exchange(exchange, x, &dims, &Groups { lists: ReplicaGroups::default(), size })
    }

    fn exchange(&mut self, exchange: Exchange, x: Id, dims: &[usize], groups: &Groups) -> Result<Id> {
        if groups.size == 1 {
            return self.graph.reshape(x, dims);
        }
        self.graph.add(
            Op::Collective(exchange, groups.lists.clone()),
            vec![x],
            tensor(self.graph[x].element(), dims)?,
        )
    }

    /// Cuts a dimension into parts, which a new first dimension counts.
    fn cut_parts(&mut self, x: Id, dim: usize, parts: usize) -> Result<Id> {
        let mut dims = self.graph.dims(x);
        let divides = dims.get(dim).is_some_and(|size| size.is_multiple_of(parts));
        ensure!(divides, "{} cannot be cut into {parts} along dimension {dim}", self.graph[x].shape);
        dims[dim] /= parts;
        dims.insert(dim, parts);
        let cut = self.graph.reshape(x, &dims)?;
        self.graph.transpose(cut, &[vec![dim], complement(dims.len(), &[dim])?].concat())
    }

    /// Undoes [`cut_parts`](Self::cut_parts).
    fn join_parts(&mut self, parts: Id, dim: usize) -> Result<Id> {
        let mut dims = self.graph.dims(parts);
        let (order, count) = ([vec![dim], complement(dims.len(), &[dim])?].concat(), dims.remove(0));
        *dims.get_mut(dim).ok_or_else(|| invalid!("its operand has no dimension {dim}"))? *= count;
        let in_place = self.graph.transpose_back(parts, &order)?;
        self.graph.reshape(in_place, &dims)
    }

    fn groups(&mut self, site: &Site<'m>) -> Result<Groups> {
        let (listed, replicas, partitions) =
            (site.attributes.get("replica_groups", Ok)?, self.replicas, self.partitions);
        self.budget.spend(replicas * partitions / 16)?;
        let has_channel = site.attributes.integer("channel_id")? > 0;
        let is_global = site
            .attributes
            .optional("use_global_device_ids", |flag| Ok(flag.integer()? != 0))?
            .filter(|_| has_channel);
        let members = match is_global {
            Some(true) => replicas * partitions,
            None if has_channel => partitions,
            _ => replicas,
        };
        let mut lists = match listed {
            Attribute::Axes(axes) => Axis::groups(axes, members),
            _ => {
                let length = listed.row_length()?.max(1);
                site.attributes.sizes("replica_groups")?.chunks(length).map(<[usize]>::to_vec).collect()
            }
        };
        if lists.is_empty() {
            lists.push((0..members).collect());
        }
        let mut listed = lists.concat();
        listed.sort_unstable();
        ensure!(
            listed.into_iter().eq(0..members),
            "its groups must hold each of {members} replicas or partitions once"
        );
        let in_every_partition = |list: Vec<usize>| {
            (0..partitions)
                .flat_map(|partition| list.iter().map(move |replica| replica * partitions + partition))
                .collect()
        };
        let lists = match is_global {
            Some(true) => lists,
            Some(false) => lists.into_iter().map(in_every_partition).collect(),
            None => self.on_every_line(site, lists)?,
        };
        Ok(Groups {
            size: lists[0].len(),
            lists: ReplicaGroups::new(
                lists.into_iter().map(|list| list.into_iter().map(|device| device as u32)),
            ),
        })
    }

    /// Lists of partitions, as devices in each replica; or without a channel, lists of replicas in each partition.
    fn on_every_line(&self, site: &Site<'m>, lists: Vec<Vec<usize>>) -> Result<Vec<Vec<usize>>> {
        let (replica, partition) = ((self.replicas, self.partitions), (self.partitions, 1));
        let [(members, stride), (lines, line_stride)] = if site.attributes.integer("channel_id")? > 0 {
            [partition, replica]
        } else {
            [replica, partition]
        };
        ensure!(
            lists.len() <= members && lists.iter().flatten().all(|&member| member < members),
            "it names more than its {members} replicas or partitions"
        );
        let on_line = |line: usize| {
            lists
                .iter()
                .map(move |list| list.iter().map(|member| member * stride + line * line_stride).collect())
        };
        Ok((0..lines).flat_map(on_line).collect())
    }
}
