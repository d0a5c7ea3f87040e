//! Computes one element of a value, from those of its operands that it needs.

use greenroom_model::ElementType;
use greenroom_model::backend::Access;

use super::index::Index;
use super::writer::{Key, Writer, code};
use super::{Argument, scalar};
use crate::ir::{BlockId, Combiner, Coordinate, Counting, Id, Op, Padding, unsigned};

impl Writer<'_> {
    /// A variable or a literal that holds the element at a position in row-major order.
    pub(super) fn element(&mut self, id: Id, at: &Index) -> String {
        if let Some(totals) = self.totals.get(&id) {
            return totals[self.row].clone();
        }
        if self.is_too_large() {
            return String::new();
        }
        let at = self.atoms.below(at.clone(), self.graph[id].count());
        self.atoms.largest = self.atoms.largest.max(self.graph[id].count() as i64);
        self.once(Key::Element(id, at.clone()), |writer| {
            // A generator can be an input too, as the base of a scatter that is overwriting it.
            let is_loaded = writer.inputs.contains(&id) && !writer.graph[id].op.is_generator();
            if is_loaded { writer.load(id, &at) } else { writer.compute(id, &at) }
        })
    }

    /// The same, for the sake of `user`, whose line a load is then blamed on.
    pub(super) fn operand(&mut self, user: Id, id: Id, at: &Index) -> String {
        self.blame(user);
        let name = self.element(id, at);
        self.blame(user);
        name
    }

    fn compute(&mut self, id: Id, at: &Index) -> String {
        let (graph, node) = (self.graph, &self.graph[id]);
        let element = node.element();
        match &node.op {
            &Op::Splat(bits) => scalar::literal(element, bits),
            &Op::Iota(dim) => {
                let coordinate = self.atoms.coordinates(at, node.dims()).swap_remove(dim);
                let value = scalar::convert(ElementType::U64, element, &self.text(&coordinate));
                self.variable(element, value)
            }
            &Op::Counter(Counting { start, step, .. }) => {
                let iteration = self.once(Key::Iteration(node.block), |writer| {
                    writer.parameter(Argument::Counter(node.block), ElementType::U32)
                });
                self.variable(element, format_args!("{:#x}ull + {step:#x}ull * {iteration}", start as u64))
            }
            Op::Parameter | Op::Result => {
                let (array, at) = (self.local_array(id), self.text(at));
                self.variable(element, format_args!("{array}[{at}]"))
            }
            Op::Reshape => self.element(node.operands[0], at),
            Op::View(coordinates) => {
                let starts: Vec<_> =
                    node.operands[1..].iter().map(|&start| (start, self.operand(id, start, at))).collect();
                let source =
                    self.locate(coordinates, [node.dims(), graph[node.operands[0]].dims()], at, &starts);
                self.element(node.operands[0], &source)
            }
            Op::Pad(paddings) => self.padded(id, paddings, at),
            &Op::Concatenate(dim) => self.concatenated(id, dim, at),
            op => {
                let operands: Vec<_> =
                    node.operands.iter().map(|&operand| self.operand(id, operand, at)).collect();
                let from = node.operands.last().map_or(element, |&last| graph[last].element());
                self.variable(element, scalar::expression(op, from, element, &operands))
            }
        }
    }

    /// Where `coordinates` take a position among `dims[0]` to, among `dims[1]`. `starts` get clamped.
    pub(super) fn locate(
        &mut self,
        coordinates: &[Coordinate],
        dims: [&[usize]; 2],
        at: &Index,
        starts: &[(Id, String)],
    ) -> Index {
        let (own, mut starts) = (self.atoms.coordinates(at, dims[0]), starts.iter());
        let mut located = Vec::new();
        for coordinate in coordinates {
            let offset = Index::default().offset(coordinate.offset);
            let mut sum =
                coordinate.terms.iter().fold(offset, |sum, &(dim, factor)| sum.plus(&own[dim], factor));
            if let Some((limit, (start, name))) =
                coordinate.start.and_then(|limit| Some((limit, starts.next()?)))
            {
                let wide = unsigned(self.graph[*start].element());
                let clamped =
                    format_args!("{name} <= 0 ? 0 : ({wide}){name} < {limit}u ? (Index){name} : {limit}u");
                sum = sum.plus(&self.index_variable(clamped, limit + 1), 1);
            }
            located.push(sum);
        }
        self.atoms.position(&located, dims[1])
    }

    fn padded(&mut self, id: Id, paddings: &[Padding], at: &Index) -> String {
        let (node, dims) = (&self.graph[id], self.graph[self.graph[id].operands[0]].dims());
        let (mut coordinates, mut conditions) = (self.atoms.coordinates(at, node.dims()), Vec::new());
        for ((coordinate, padding), &size) in coordinates.iter_mut().zip(paddings).zip(dims) {
            let inside = self.inside(coordinate, padding.low, (size - 1) * padding.step + 1, &mut conditions);
            let (place, gap) = self.atoms.divide(&inside, padding.step);
            if gap != Index::default() {
                conditions.push(format!("{} == 0", self.text(&gap)));
            }
            *coordinate = place;
        }
        let source = self.atoms.position(&coordinates, dims);
        if conditions.is_empty() {
            return self.element(node.operands[0], &source);
        }
        let padding = self.operand(id, node.operands[1], &Index::default());
        let result = self.variable(node.element(), padding);
        self.assign_if(&conditions, &result, node.operands[0], &source);
        result
    }

    fn concatenated(&mut self, id: Id, dim: usize, at: &Index) -> String {
        let (graph, node) = (self.graph, &self.graph[id]);
        let mut coordinates = self.atoms.coordinates(at, node.dims());
        let (along, result, mut start) = (coordinates[dim].clone(), self.variable(node.element(), 0), 0);
        let (least, most) = self.atoms.range(&along);
        for &part in &node.operands {
            let (size, mut conditions) = (graph[part].dims()[dim], Vec::new());
            if most >= start as i64 && least < (start + size) as i64 {
                coordinates[dim] = self.inside(&along, start, size, &mut conditions);
                let source = self.atoms.position(&coordinates, graph[part].dims());
                self.assign_if(&conditions, &result, part, &source);
            }
            start += size;
        }
        result
    }

    /// A coordinate's distance from `start`, with the condition that it is within `size` of it.
    fn inside(
        &mut self,
        coordinate: &Index,
        start: usize,
        size: usize,
        conditions: &mut Vec<String>,
    ) -> Index {
        let distance = coordinate.offset(-(start as i64));
        let (least, most) = self.atoms.range(&distance);
        if least < 0 || most >= size as i64 {
            conditions.push(format!("{} < {size}u", self.text(&distance)));
        }
        self.atoms.below(distance, size)
    }

    fn assign_if(&mut self, conditions: &[String], result: &str, id: Id, at: &Index) {
        let condition = if conditions.is_empty() { "true".into() } else { conditions.join(" && ") };
        self.scope(format_args!("if ({condition})"), |writer| {
            let value = writer.element(id, at);
            code!(writer, "{result} = {value};");
        });
    }

    fn load(&mut self, id: Id, at: &Index) -> String {
        let (element, pointer, pack) =
            (self.graph[id].element(), self.pointer(id, Access::Read), self.pack as i64);
        let is_packed = pack > 1
            && self.graph[id].count().is_multiple_of(self.pack)
            && !at.terms.is_empty()
            && at.terms.iter().all(|term| term.1 % pack == 0);
        let value = if is_packed {
            let (first, place) = (at.offset(-at.constant.rem_euclid(pack)), at.constant.rem_euclid(pack));
            let whole = self.once(Key::Pack(id, first.clone()), |writer| {
                let (type_name, first) =
                    (format!("Pack<{}, {pack}>", scalar::stored(element)), writer.text(&first));
                writer.variable(&type_name, format_args!("*(const {type_name}*)({pointer} + {first})"))
            });
            format!("{whole}.at[{place}]")
        } else {
            format!("{pointer}[{}]", self.text(at))
        };
        self.variable(element, value)
    }

    /// Stores neighbouring elements. If there are several, `at` is a multiple of their number.
    pub(super) fn store(&mut self, id: Id, at: &Index, values: &[String]) {
        self.blame(id);
        let (pointer, at, element) =
            (self.pointer(id, Access::Write), self.text(at), scalar::stored(self.graph[id].element()));
        match values {
            [value] => code!(self, "{pointer}[{at}] = {value};"),
            _ => code!(
                self,
                "*(Pack<{element}, {}>*)({pointer} + {at}) = {{{{{}}}}};",
                values.len(),
                values.join(", ")
            ),
        }
    }

    /// Runs a region, and assigns its results to variables, which may be among its arguments.
    pub(super) fn apply(&mut self, region: BlockId, arguments: &[String], results: &[String]) {
        let (graph, block) = (self.graph, &self.graph.blocks[region]);
        self.scope("", |writer| {
            for (&parameter, argument) in block.parameters.iter().zip(arguments) {
                writer.once(Key::Element(parameter, Index::default()), |writer| {
                    writer.variable(graph[parameter].element(), argument)
                });
            }
            let values: Vec<_> =
                block.results.iter().map(|&result| writer.element(result, &Index::default())).collect();
            results.iter().zip(values).for_each(|(result, value)| code!(writer, "{result} = {value};"));
        });
    }

    /// Combines `new` into the variables `totals`, for the reduction or scatter `id`.
    pub(super) fn accumulate(&mut self, id: Id, combiner: Combiner, totals: &[String], new: &[String]) {
        self.blame(id);
        match combiner {
            Combiner::Binary(op) => code!(
                self,
                "{} = {};",
                totals[0],
                scalar::binary(op, self.graph[id].element(), &totals[0], &new[0])
            ),
            Combiner::Replace => code!(self, "{} = {};", totals[0], new[0]),
            Combiner::Region(region) => self.apply(region, &[totals, new].concat(), totals),
        }
    }
}
