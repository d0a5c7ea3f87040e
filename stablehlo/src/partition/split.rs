//! Rewrites a module, whose values have their tilings, into the program of one device.

use std::collections::HashMap;

use greenroom_model::Result;

use super::PORT_SHARDING;
use super::annotations::{CONSTRAINT, DEVICE, TO_GLOBAL, TO_LOCAL};
use super::choose::choose;
use super::local::Local;
use super::mesh::{Mesh, Tiling, count};
use super::propagate::{Tilings, is_generator};
use super::rules::{Rule, rule_of};
use super::spmd::Spmd;
use crate::ops::{
    Attribute, Attributes, Blame, Builder, Devices, Function, Module, Operation, Region, Type, Types, Value,
};

pub(super) fn split(module: &Module, mesh: &Mesh, tilings: &Tilings<'_>) -> Result<Module> {
    let (entry, types) = (&module.entry, &module.types);
    let mut builder = Builder::default();
    builder.location = entry.location.clone();
    let arguments = builder.open(piece_types(types, &tilings.values, &entry.body.arguments)?);
    let mut splitter = Splitter {
        types,
        tilings: &tilings.values,
        spmd: Spmd::new(builder, mesh)?,
        pieces: vec![0; types.count()],
        generators: HashMap::new(),
        resharded: vec![HashMap::new()],
        blame: Blame::default(),
    };

    let mut argument_attributes = entry.argument_attributes.clone();
    for ((&value, mut piece), attributes) in
        entry.body.arguments.iter().zip(arguments).zip(&mut argument_attributes)
    {
        let mut sharding = mesh.sharding(&tilings.values[value]);
        if let Some(stated) = attributes.optional(PORT_SHARDING, Attribute::sharding)? {
            if let Devices::Only(device) = stated.devices {
                piece = splitter.spmd.broadcast_from(piece, device)?;
            } else if mesh.stated(stated, types.shape(value).rank())?.is_permuted {
                piece = splitter.spmd.permute(piece, stated, &sharding)?;
                sharding = stated.clone();
            }
        }
        (splitter.pieces[value], *attributes) = (piece, attributes.clone().with(PORT_SHARDING, sharding));
    }
    splitter.operations(&entry.body)?;

    let (mut results, mut result_attributes) = (Vec::new(), entry.result_attributes.clone());
    for (position, (&value, attributes)) in entry.body.results.iter().zip(&mut result_attributes).enumerate()
    {
        let tiling = &tilings.results[position];
        let (mut piece, mut sharding) = (splitter.piece(value, tiling)?, mesh.sharding(tiling));
        if let Some(&stated) = tilings.permuted_results.get(&position) {
            piece = splitter.spmd.permute(piece, &sharding, stated)?;
            sharding = stated.clone();
        }
        results.push(piece);
        *attributes = attributes.clone().with(PORT_SHARDING, sharding);
    }
    let mut builder = splitter.spmd.builder;
    let (name, location) = (entry.name.clone(), entry.location.clone());
    let entry =
        Function { name, body: builder.close(results), argument_attributes, result_attributes, location };
    Ok(Module { name: module.name.clone(), entry, functions: Vec::new(), types: builder.types, ..*module })
}

fn piece_types(types: &Types, tilings: &[Tiling], values: &[Value]) -> Result<Vec<Type>> {
    let of_piece = |&value: &Value| match &types[value] {
        Type::Tensor(shape) => tilings[value].piece(shape).map(Type::Tensor),
        token => Ok(token.clone()),
    };
    values.iter().map(of_piece).collect()
}

struct Splitter<'m> {
    /// The old module's.
    types: &'m Types,
    tilings: &'m [Tiling],
    spmd: Spmd<'m>,
    /// This device's piece of each old value, in that value's tiling.
    pieces: Vec<Value>,
    generators: HashMap<Value, &'m Operation>,
    /// Pieces in other tilings, for each open region.
    resharded: Vec<HashMap<(Value, Tiling), Value>>,
    blame: Blame,
}

impl<'m> Splitter<'m> {
    fn whole_tiling(&self, value: Value) -> Tiling {
        Tiling::whole(self.types.shape(value).rank())
    }

    /// This device's piece of an old value, in any tiling.
    fn piece(&mut self, value: Value, tiling: &Tiling) -> Result<Value> {
        if self.tilings[value] == *tiling {
            return Ok(self.pieces[value]);
        }
        let key = (value, tiling.clone());
        if let Some(&known) = self.resharded.iter().find_map(|known| known.get(&key)) {
            return Ok(known);
        }
        let generator = self.generators.get(&value).and_then(|&op| Some((op, rule_of(op, self.types)?)));
        let piece = match generator {
            Some((op, rule)) => self.by_rule(op, &rule, &[tiling])?[0],
            None => self.spmd.reshard(
                self.pieces[value],
                self.types.shape(value).dims(),
                &self.tilings[value],
                tiling,
            )?,
        };
        self.resharded.last_mut().expect("a region is open").insert(key, piece);
        Ok(piece)
    }

    /// The pieces of `values`, in the tilings of `like`.
    fn pieces_like(&mut self, values: &[Value], like: &[Value]) -> Result<Vec<Value>> {
        values.iter().zip(like).map(|(&value, &like)| self.piece(value, &self.tilings[like])).collect()
    }

    fn wholes(&mut self, values: &[Value]) -> Result<Vec<Value>> {
        values.iter().map(|&value| self.piece(value, &self.whole_tiling(value))).collect()
    }

    /// A region whose results have the tilings of `like`, or else are whole.
    fn region(&mut self, region: &'m Region, like: Option<&[Value]>) -> Result<Region> {
        let arguments = self.spmd.builder.open(piece_types(self.types, self.tilings, &region.arguments)?);
        region.arguments.iter().zip(arguments).for_each(|(&value, piece)| self.pieces[value] = piece);
        self.resharded.push(HashMap::new());
        self.operations(region)?;
        let results = match like {
            Some(like) => self.pieces_like(&region.results, like)?,
            None => self.wholes(&region.results)?,
        };
        self.resharded.pop();
        Ok(self.spmd.builder.close(results))
    }

    fn whole_regions(&mut self, op: &'m Operation) -> Result<Vec<Region>> {
        op.regions.iter().map(|region| self.region(region, None)).collect()
    }

    fn operations(&mut self, region: &'m Region) -> Result<()> {
        let outer = self.spmd.builder.location.clone();
        for op in &region.operations {
            self.spmd.builder.location = op.location.clone();
            let pieces = self.operation(op).map_err(|error| self.blame.on(op, error))?;
            op.results.iter().zip(pieces).for_each(|(&value, piece)| self.pieces[value] = piece);
        }
        self.spmd.builder.location = outer;
        Ok(())
    }

    fn operation(&mut self, op: &'m Operation) -> Result<Vec<Value>> {
        let (operands, regions) = match (op.kind(), &op.operands[..], &op.results[..]) {
            (CONSTRAINT | "sdy.propagation_barrier", [_], [_]) => {
                return self.pieces_like(&op.operands, &op.results);
            }
            ("sdy.sharding_group", [_], []) => return Ok(Vec::new()),
            (TO_LOCAL, &[whole], &[piece]) | (TO_GLOBAL, &[piece], &[whole]) => {
                return Ok(vec![self.cross_boundary(op, whole, piece)?]);
            }
            ("optimization_barrier", ..) => (self.pieces_like(&op.operands, &op.results)?, Vec::new()),
            ("while", ..) => (
                self.pieces_like(&op.operands, &op.results)?,
                vec![self.region(&op.regions[0], None)?, self.region(&op.regions[1], Some(&op.results))?],
            ),
            ("if" | "case", ..) => (
                self.wholes(&op.operands)?,
                op.regions.iter().map(|arm| self.region(arm, Some(&op.results))).collect::<Result<_>>()?,
            ),
            _ => return self.computation(op),
        };
        let results = piece_types(self.types, self.tilings, &op.results)?;
        self.spmd.builder.many(op.name.clone(), &operands, op.attributes.clone(), regions, results)
    }

    fn computation(&mut self, op: &'m Operation) -> Result<Vec<Value>> {
        if is_generator(op, self.types) {
            self.generators.insert(op.results[0], op);
        }
        let (tilings, device) =
            (self.tilings, op.attributes.find(DEVICE).map(Attribute::integer).transpose()?);
        let is_cut = op.operands.iter().chain(&op.results).any(|&value| !tilings[value].is_whole());
        if let Some(rule) = (is_cut && device.is_none()).then(|| rule_of(op, self.types)).flatten() {
            return self.by_rule(op, &rule, &Vec::from_iter(op.results.iter().map(|&value| &tilings[value])));
        }
        let operands = self.wholes(&op.operands)?;
        let results = match device {
            Some(device) => self.on_one_device(op, &operands, device as usize)?,
            None => self.on_wholes(op, &operands)?,
        };
        let cut = |(&value, whole)| {
            self.spmd.reshard(
                whole,
                self.types.shape(value).dims(),
                &self.whole_tiling(value),
                &tilings[value],
            )
        };
        op.results.iter().zip(results).map(cut).collect()
    }

    /// Runs an operation on pieces, and gives its results in the `wanted` tilings.
    fn by_rule(&mut self, op: &'m Operation, rule: &Rule, wanted: &[&Tiling]) -> Result<Vec<Value>> {
        let (types, tilings) = (self.types, self.tilings);
        let held = op.operands.iter().map(|&value| &tilings[value]).chain(wanted.iter().copied());
        let shapes = op.operands.iter().chain(&op.results).map(|&value| types.shape(value));
        let choice = choose(rule, &Vec::from_iter(shapes.zip(held)));
        let (of_operands, of_results) = choice.tilings.split_at(op.operands.len());
        let operands = op.operands.iter().zip(of_operands).map(|(&value, tiling)| self.piece(value, tiling));
        let operands = operands.collect::<Result<_>>()?;
        let results =
            op.results.iter().zip(of_results).map(|(&value, tiling)| tiling.piece(types.shape(value)));
        let results = results.collect::<Result<_>>()?;
        let regions = self.whole_regions(op)?;
        let combiners = if choice.reduced.is_empty() { Vec::new() } else { self.whole_regions(op)? };
        let mut local = Local { op, rule, choice, operands, regions, combiners, results };
        let pieces = local.emit(&mut self.spmd)?;
        let reshard = |(index, piece): (usize, Value)| {
            let (dims, own) =
                (types.shape(op.results[index]).dims(), &local.choice.tilings[op.operands.len() + index]);
            self.spmd.reshard(piece, dims, own, wanted[index])
        };
        pieces.into_iter().enumerate().map(reshard).collect()
    }

    fn on_wholes(&mut self, op: &'m Operation, operands: &[Value]) -> Result<Vec<Value>> {
        let (regions, types) =
            (self.whole_regions(op)?, op.results.iter().map(|&value| self.types[value].clone()));
        self.spmd.builder.many(
            op.name.clone(),
            operands,
            op.attributes.clone().without(DEVICE),
            regions,
            types,
        )
    }

    /// One partition runs the operation, and sends the others its results.
    fn on_one_device(&mut self, op: &'m Operation, operands: &[Value], device: usize) -> Result<Vec<Value>> {
        ensure!(device < self.spmd.mesh.partitions, "there is no partition {device}");
        let (is_chosen, types) = (self.spmd.is_partition(device)?, self.types);
        self.spmd.builder.open(Vec::<Type>::new());
        let results = self.on_wholes(op, operands)?;
        let runs = self.spmd.builder.close(results);
        let skips = self.spmd.builder.region(Vec::<Type>::new(), |builder, _| {
            let stand_in = |&value: &Value| match &types[value] {
                Type::Tensor(shape) => builder.splat(shape.element_type(), 0, shape.dims()),
                _ => {
                    Ok(builder.many("create_token", &[], Attributes::default(), Vec::new(), [Type::Token])?
                        [0])
                }
            };
            op.results.iter().map(stand_in).collect()
        })?;
        let types = op.results.iter().map(|&value| types[value].clone());
        let results =
            self.spmd.builder.many("if", &[is_chosen], Attributes::default(), vec![runs, skips], types)?;
        results.into_iter().map(|result| self.spmd.broadcast_from(result, device)).collect()
    }

    /// At an end of a manual region, a piece of the whole array is a piece of the local one too.
    fn cross_boundary(&mut self, op: &'m Operation, whole: Value, local: Value) -> Result<Value> {
        let (mesh, shapes) = (self.spmd.mesh, [whole, local].map(|value| self.types.shape(value)));
        let boundary = mesh.boundary(&op.attributes, shapes)?;
        let (mut inner, mut outer) = (Tiling::whole(shapes[1].rank()), boundary.manual.clone());
        for (dim, axes) in self.tilings[local].dims.iter().enumerate().filter(|_| !boundary.is_permuted) {
            let fits = |&end: &usize| {
                shapes[1].dims()[dim].is_multiple_of(count(&axes[..end])) && !outer.uses(axes[end - 1])
            };
            inner.dims[dim] = axes[..(1..=axes.len()).take_while(fits).count()].to_vec();
            outer.dims[dim].extend(&inner.dims[dim]);
        }
        let ours = mesh.sharding(&outer);
        if op.kind() == TO_LOCAL {
            let mut piece = self.piece(whole, &outer)?;
            if boundary.is_permuted {
                piece = self.spmd.permute(piece, &ours, boundary.sharding)?;
            }
            return self.spmd.reshard(piece, shapes[1].dims(), &inner, &self.tilings[local]);
        }
        let mut piece = self.piece(local, &inner)?;
        if boundary.is_permuted {
            piece = self.spmd.permute(piece, boundary.sharding, &ours)?;
        }
        self.spmd.reshard(piece, shapes[0].dims(), &outer, &self.tilings[whole])
    }
}
