//! Spreads the stated shardings along the factors of each operation, forwards and backwards, until
//! nothing changes. A dimension only ever gains axes, so that ends.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};

use greenroom_model::Result;

use super::PORT_SHARDING;
use super::annotations::{CONSTRAINT, TO_GLOBAL, TO_LOCAL};
use super::mesh::{Mesh, Stated, Tiling, count};
use super::rules::{Kind, Rule, is_elementwise, rule_of};
use crate::ops::{Attribute, Axis, Blame, Module, Operation, Region, Sharding, Types, Value};

pub(super) struct Tilings<'m> {
    /// Of each value.
    pub values: Vec<Tiling>,
    pub results: Vec<Tiling>,
    /// The shardings of the results whose pieces lie on other devices than their tiling says.
    pub permuted_results: HashMap<usize, &'m Sharding>,
}

/// When a link starts to work. Those that cannot add communication come first, so they settle conflicts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    PassThrough,
    /// All but the factors that are summed over.
    Parallel,
    Reduced,
    /// A broadcast's small operand has no say until its large result has heard from its users.
    Broadcasts,
}

struct Link {
    rule: Rule,
    /// The state of each of the rule's tensors.
    slots: Vec<usize>,
    /// From when operands hear from results, and results from operands.
    backwards: Option<Stage>,
    forwards: Option<Stage>,
    /// Whether it carries a value through a loop or a branch, which leaves partial sums as they are.
    is_carrier: bool,
}

/// Whether a device can make any piece of the result without help. Such a value is made afresh in the
/// tiling that each user wants, so that it does not tie unrelated users together.
pub(super) fn is_generator(op: &Operation, types: &Types) -> bool {
    match (op.kind(), &op.operands[..]) {
        ("constant" | "iota", []) => op.results.len() == 1,
        ("broadcast_in_dim", &[x]) => types.shape(x).rank() == 0 && op.results.len() == 1,
        _ => false,
    }
}

pub(super) fn propagate<'m>(
    module: &'m Module,
    mesh: &Mesh,
    open_parameters: &[bool],
) -> Result<Tilings<'m>> {
    let (types, entry, values) = (&module.types, &module.entry, module.types.count());
    let mut graph = Graph {
        types,
        mesh,
        states: (0..values).map(|value| Stated::whole(types.shape(value).rank(), true)).collect(),
        slots: (0..values).collect(),
        is_fixed: vec![false; values],
        generators: HashSet::new(),
        links: Vec::new(),
        groups: HashMap::new(),
        permuted: HashMap::new(),
        blame: Blame::default(),
    };
    let is_open = |position| open_parameters == [true] || open_parameters.get(position) == Some(&true);
    let mut ports = Vec::new();
    for (position, (&value, attributes)) in
        entry.body.arguments.iter().zip(&entry.argument_attributes).enumerate()
    {
        let stated = match attributes.optional(PORT_SHARDING, Attribute::sharding)? {
            Some(sharding) => graph
                .stated(sharding, value)
                .map_err(|error| graph.blame.on_argument(entry, position, error))?,
            None => Stated::whole(types.shape(value).rank(), is_open(position)),
        };
        ports.push((value, value, stated.tiling.clone()));
        graph.fix(value, stated);
    }
    graph.region(&entry.body)?;

    let mut permuted_results = HashMap::new();
    for (position, (&value, attributes)) in
        entry.body.results.iter().zip(&entry.result_attributes).enumerate()
    {
        let sharding =
            attributes.optional(PORT_SHARDING, Attribute::sharding)?.or(graph.permuted.get(&value).copied());
        let stated = sharding.map(|sharding| graph.stated(sharding, value)).transpose();
        let stated = stated.map_err(|error| error.context(format_args!("result {position}")))?;
        let stated = stated.unwrap_or(Stated::whole(types.shape(value).rank(), true));
        permuted_results.extend(sharding.filter(|_| stated.is_permuted).map(|sharding| (position, sharding)));
        ports.push((values + position, value, stated.tiling.clone()));
        graph.states.push(stated);
        graph.slots.push(values + position);
        // What the caller asks for goes first.
        graph.hand_on(value, values + position, false);
    }
    graph.links.rotate_right(entry.body.results.len());
    graph.run();

    for (slot, value, stated) in ports {
        mesh.trim_for_port(&mut graph.states[slot].tiling, &stated, types.shape(value).dims());
    }
    let mut values = Vec::from_iter(graph.slots.iter().map(|&slot| graph.states[slot].tiling.clone()));
    Ok(Tilings { results: values.split_off(types.count()), values, permuted_results })
}

struct Graph<'m, 'g> {
    types: &'m Types,
    mesh: &'g Mesh,
    states: Vec<Stated>,
    /// The state of each value. A loop's arguments share their result's.
    slots: Vec<usize>,
    /// Whether a value's state has been given, so that no constraint on it replaces that.
    is_fixed: Vec<bool>,
    generators: HashSet<Value>,
    links: Vec<Link>,
    /// The first member of each sharding group.
    groups: HashMap<i64, Value>,
    /// The values that are stated to lie on the devices in another order than the mesh's.
    permuted: HashMap<Value, &'m Sharding>,
    blame: Blame,
}

impl<'m> Graph<'m, '_> {
    fn stated(&self, sharding: &Sharding, value: Value) -> Result<Stated> {
        self.mesh.stated(sharding, self.types.shape(value).rank())
    }

    fn fix(&mut self, value: Value, stated: Stated) {
        (self.states[value], self.is_fixed[value]) = (stated, true);
    }

    fn keep_whole(&mut self, value: Value) {
        self.fix(value, Stated::whole(self.types.shape(value).rank(), false));
    }

    fn link(&mut self, rule: Rule, values: &[Value], stage: Stage) -> &mut Link {
        let (slots, stage) = (values.iter().map(|&value| self.slots[value]).collect(), Some(stage));
        self.links.push(Link { rule, slots, backwards: stage, forwards: stage, is_carrier: false });
        self.links.last_mut().expect("one has just been added")
    }

    /// Links two values of the same shape.
    fn hand_on(&mut self, from: Value, to: Value, is_carrier: bool) -> &mut Link {
        let link = self.link(Rule::identity(self.types.shape(from).dims()), &[from, to], Stage::PassThrough);
        link.is_carrier = is_carrier;
        link
    }

    fn check_alike(&self, due: &[Value], found: &[Value]) -> Result<()> {
        let [due, found] = [due, found].map(|values| self.types.shapes(values));
        ensure!(due == found, "{due:?} are due, and it has {found:?}");
        Ok(())
    }

    fn carry(&mut self, from: &[Value], to: &[Value]) -> Result<()> {
        self.check_alike(to, from)?;
        from.iter().zip(to).for_each(|(&from, &to)| _ = self.hand_on(from, to, true));
        Ok(())
    }

    fn region(&mut self, region: &'m Region) -> Result<()> {
        region
            .operations
            .iter()
            .try_for_each(|op| self.operation(op).map_err(|error| self.blame.on(op, error)))
    }

    fn operation(&mut self, op: &'m Operation) -> Result<()> {
        match (op.kind(), &op.operands[..], &op.results[..]) {
            ("while", ..) => {
                ensure!(op.regions.len() == 2, "it must have two regions");
                for region in &op.regions {
                    self.check_alike(&op.results, &region.arguments)?;
                    for (&argument, &result) in region.arguments.iter().zip(&op.results) {
                        (self.slots[argument], self.is_fixed[argument], self.is_fixed[result]) =
                            (result, true, true);
                    }
                }
                self.carry(&op.operands, &op.results)?;
                op.regions.iter().try_for_each(|region| self.region(region))?;
                return self.carry(&op.regions[1].results, &op.results);
            }
            ("if" | "case", ..) => {
                for arm in &op.regions {
                    self.check_alike(&[], &arm.arguments)?;
                    self.region(arm)?;
                    self.carry(&arm.results, &op.results)?;
                }
                return Ok(());
            }
            ("optimization_barrier", ..) => self.carry(&op.operands, &op.results)?,
            ("sdy.propagation_barrier", &[x], &[result]) => {
                const FORWARDS: i64 = 1;
                const BACKWARDS: i64 = 2;
                self.check_alike(&[x], &[result])?;
                let (allowed, link) =
                    (op.attributes.integer("allowed_direction")?, self.hand_on(x, result, false));
                link.forwards = link.forwards.filter(|_| allowed == FORWARDS);
                link.backwards = link.backwards.filter(|_| allowed == BACKWARDS);
            }
            ("sdy.sharding_group", &[x], []) => {
                let first = *self.groups.entry(op.attributes.integer("group_id")?).or_insert(x);
                ensure!(
                    self.types.shape(x).dims() == self.types.shape(first).dims(),
                    "its members differ in shape"
                );
                self.hand_on(first, x, false);
                // A generator is in a group to be given its tiling.
                if self.generators.contains(&x) {
                    self.states[x].is_open.fill(true);
                }
            }
            (CONSTRAINT, &[x], &[result]) => {
                let stated = self.state(op, result)?;
                if !self.is_fixed[x] && !stated.is_open.contains(&true) {
                    self.fix(x, stated);
                }
                self.hand_on(x, result, false);
            }
            (TO_LOCAL, &[whole], &[piece]) | (TO_GLOBAL, &[piece], &[whole]) => {
                let shapes = [whole, piece].map(|value| self.types.shape(value));
                let boundary = self.mesh.boundary(&op.attributes, shapes)?;
                if op.kind() == TO_GLOBAL {
                    self.state(op, whole)?;
                }
                self.link(
                    Rule::boundary(shapes[0].dims(), &boundary.manual),
                    &[whole, piece],
                    Stage::PassThrough,
                );
            }
            (_, _, &[result]) if is_generator(op, self.types) => {
                self.generators.insert(result);
                self.keep_whole(result);
            }
            _ => self.link_by_rule(op),
        }
        for region in &op.regions {
            region.arguments.iter().for_each(|&argument| self.keep_whole(argument));
            self.region(region)?;
        }
        Ok(())
    }

    /// Gives a value the sharding that an operation states.
    fn state(&mut self, op: &'m Operation, value: Value) -> Result<Stated> {
        let sharding = op.attributes.get("sharding", Attribute::sharding)?;
        let stated = self.stated(sharding, value)?;
        self.permuted.extend(stated.is_permuted.then_some((value, sharding)));
        self.fix(value, stated.clone());
        Ok(stated)
    }

    fn link_by_rule(&mut self, op: &Operation) {
        let Some(rule) = rule_of(op, self.types) else { return };
        let sizes = Vec::from_iter(rule.dims.iter().map(|dims| dims.iter().product::<usize>()));
        let is_broadcast = op.kind() == "broadcast_in_dim";
        let expands = is_broadcast && sizes[0] != sizes[1];
        let passes_through =
            is_elementwise(op) || matches!(op.kind(), "reshape" | "transpose") || (is_broadcast && !expands);
        let stage = if passes_through { Stage::PassThrough } else { Stage::Parallel };
        let link = self.link(rule, &[&op.operands[..], &op.results].concat(), stage);
        if expands {
            link.forwards = Some(Stage::Broadcasts);
        }
    }

    fn run(&mut self) {
        let mut users = vec![Vec::new(); self.states.len()];
        for (index, link) in self.links.iter().enumerate() {
            link.slots.iter().for_each(|&slot| users[slot].push(index));
        }
        // Whatever a product has settled passes through all that it can before the next product decides.
        let turn = |index: usize| (self.links[index].backwards != Some(Stage::PassThrough), index);
        for stage in [Stage::PassThrough, Stage::Parallel, Stage::Reduced, Stage::Broadcasts] {
            let mut queue = BTreeSet::from_iter((0..self.links.len()).map(turn));
            while let Some((_, index)) = queue.pop_first() {
                for slot in self.links[index].spread(&mut self.states, stage) {
                    queue.extend(users[slot].iter().map(|&user| turn(user)));
                }
            }
        }
    }
}

/// The axes that some tensor has along a factor.
struct Offer {
    factor: usize,
    axes: Vec<Axis>,
    /// Larger tensors cost more to move, and so win.
    rank: (bool, usize, usize, Reverse<usize>),
}

impl Link {
    /// Gives the slots that have changed.
    fn spread(&self, states: &mut [Stated], stage: Stage) -> Vec<usize> {
        let [backwards, forwards] =
            [self.backwards, self.forwards].map(|from| from.is_some_and(|from| from <= stage));
        if !(backwards || forwards) || self.slots.iter().all(|&slot| states[slot].tiling.is_whole()) {
            return Vec::new();
        }
        let (rule, mut changed) = (&self.rule, Vec::new());
        if self.is_carrier && carry_sums(states, [self.slots[0], self.slots[1]]) {
            changed.push(self.slots[1]);
        }
        let (operands, results) = (0..rule.operands, rule.operands..self.slots.len());
        for Offer { factor, mut axes, .. } in self.offers(states, stage) {
            for tensor in results.clone().filter(|_| forwards) {
                changed.extend(self.extend(states, tensor, factor, &axes));
            }
            // An operand takes only what a result has, or it would be cut for nothing.
            let of_results = results.clone().filter_map(|tensor| self.along(states, tensor, factor));
            let shared = |own: &[Axis]| own.iter().zip(&axes).take_while(|(a, b)| a == b).count();
            axes.truncate(of_results.map(shared).max().unwrap_or(axes.len()));
            for tensor in operands.clone().filter(|_| backwards) {
                changed.extend(self.extend(states, tensor, factor, &axes));
            }
        }
        changed
    }

    /// The best for each factor, and of those the best first.
    fn offers(&self, states: &[Stated], stage: Stage) -> Vec<Offer> {
        let mut all = Vec::new();
        for (tensor, mapping) in self.rule.tensors.iter().enumerate() {
            let (elements, tiling) =
                (self.rule.dims[tensor].iter().product(), &states[self.slots[tensor]].tiling);
            let shares =
                mapping.iter().zip(&tiling.dims).flat_map(|(factors, axes)| self.rule.project(factors, axes));
            for (factor, axes) in shares.filter(|share| !share.1.is_empty()) {
                if stage >= Stage::Reduced || self.rule.factors[factor].kind != Kind::Reduced {
                    // Among equals a result's own wins, which is what its users want.
                    let place = if tensor < self.rule.operands { tensor + 1 } else { 0 };
                    all.push(Offer {
                        factor,
                        axes: axes.to_vec(),
                        rank: (self.rule.leader == Some(tensor), elements, count(axes), Reverse(place)),
                    });
                }
            }
        }
        all.sort_by_key(|offer| Reverse(offer.rank));
        let mut best: Vec<Offer> = Vec::new();
        for offer in all {
            match best.iter_mut().find(|known| known.factor == offer.factor) {
                Some(known) if offer.axes.starts_with(&known.axes) => known.axes = offer.axes,
                Some(_) => {}
                None => best.push(offer),
            }
        }
        best
    }

    fn dim_of(&self, tensor: usize, factor: usize) -> Option<usize> {
        self.rule.tensors[tensor].iter().position(|factors| factors.contains(&factor))
    }

    /// A tensor's axes along a factor, if it has that factor.
    fn along<'s>(&self, states: &'s [Stated], tensor: usize, factor: usize) -> Option<&'s [Axis]> {
        let dim = self.dim_of(tensor, factor)?;
        let shares =
            self.rule.project(&self.rule.tensors[tensor][dim], &states[self.slots[tensor]].tiling.dims[dim]);
        Some(shares.into_iter().find(|share| share.0 == factor).map_or(&[], |share| share.1))
    }

    /// Adds as many of the offered axes to a tensor as it can take. Gives its slot if that is any.
    fn extend(&self, states: &mut [Stated], tensor: usize, factor: usize, offered: &[Axis]) -> Option<usize> {
        let (slot, dim) = (self.slots[tensor], self.dim_of(tensor, factor)?);
        let (state, factors) = (&mut states[slot], &self.rule.tensors[tensor][dim]);
        let shares = self.rule.project(factors, &state.tiling.dims[dim]);
        let own = shares.iter().find(|share| share.0 == factor)?.1;
        let through: usize =
            shares.iter().take_while(|share| share.0 != factor).map(|share| share.1.len()).sum();
        if !state.is_open[dim]
            || through + own.len() != state.tiling.dims[dim].len()
            || !offered.starts_with(own)
        {
            return None;
        }
        let size =
            if factors.len() == 1 { self.rule.dims[tensor][dim] } else { self.rule.factors[factor].size };
        let fits = |&index: &usize| {
            let is_free = !state.tiling.uses(offered[index]) && !state.replicated.contains(&offered[index]);
            let divides = size.is_multiple_of(count(&offered[..=index]));
            is_free && count(&offered[..index]) < size && (divides || !self.rule.factors[factor].must_divide)
        };
        let new = own.len()..(own.len()..offered.len()).take_while(fits).last()? + 1;
        state.tiling.dims[dim].extend(&offered[new]);
        Some(slot)
    }
}

fn carry_sums(states: &mut [Stated], [from, to]: [usize; 2]) -> bool {
    let (axes, tiling) = (states[from].tiling.unreduced.clone(), &mut states[to].tiling);
    let takes =
        !axes.is_empty() && tiling.unreduced.is_empty() && !axes.iter().any(|&axis| tiling.uses(axis));
    if takes {
        tiling.unreduced = axes;
    }
    takes
}
