//! Operations whose positions are data: gathers, scatters, dynamic slices and sorts.

use greenroom_model::{ElementType, Result, Shape};

use super::{Importer, Site};
use crate::ir::{
    Binary, BlockId, Collisions, Combiner, Coordinate, Direction, Id, Op, Scatter, complement, is_float,
    pick, tensor,
};

/// The most updates that one thread applies in order, where the hardware has an atomic for them.
const IN_ORDER_BESIDE_ATOMICS: usize = 16;
/// The same, where the alternative is a loop around a compare-and-swap.
const IN_ORDER_BESIDE_SWAPS: usize = 128;

/// How the dimensions of a gather's result, or of a scatter's updates, find a place in the operand.
struct Numbers {
    /// Those that run along a window. The others run over the indices.
    window: Vec<usize>,
    /// The operand's dimensions that no window runs along, batching ones aside.
    collapsed: Vec<usize>,
    operand_batching: Vec<usize>,
    index_batching: Vec<usize>,
    /// The operand's dimension for each component of an index.
    targets: Vec<usize>,
    vector_dim: usize,
}

impl Numbers {
    fn read(site: &Site<'_>, names: [&str; 5]) -> Result<Self> {
        let [window, collapsed, operand_batching, index_batching, targets] =
            names.map(|name| site.attributes.sizes(name));
        Ok(Self {
            window: window?,
            collapsed: collapsed?,
            operand_batching: operand_batching?,
            index_batching: index_batching?,
            targets: targets?,
            vector_dim: site.attributes.size("index_vector_dim")?,
        })
    }
}

impl<'m> Importer<'m> {
    pub(super) fn gather(&mut self, site: &Site<'m>) -> Result<Id> {
        let ([x, indices], dims) = (site.operands()?, site.result()?.dims());
        let names = [
            "offset_dims",
            "collapsed_slice_dims",
            "operand_batching_dims",
            "start_indices_batching_dims",
            "start_index_map",
        ];
        if self.graph[x].count() == 0 {
            return self.graph.splat(self.graph[x].element(), 0, dims);
        }
        let (coordinates, starts) = self.locate(x, indices, dims, &Numbers::read(site, names)?)?;
        self.graph.view(x, dims, coordinates, &starts)
    }

    pub(super) fn scatter(&mut self, site: &Site<'m>) -> Result<Vec<Id>> {
        let (bases, rest) = site.operands.split_at(site.operands.len() / 2);
        let (&indices, updates) = rest.split_first().ok_or_else(|| invalid!("it has no operands"))?;
        let (combiner, [bases, updates]) = self.combiner(site.region(0)?, [bases, updates])?;
        let (dims, element) = (self.graph.dims(updates[0]), self.graph[bases[0]].element());
        let alike = |ids: &[Id]| ids.iter().all(|&id| self.graph[id].dims() == self.graph[ids[0]].dims());
        ensure!(alike(&bases) && alike(&updates), "its inputs, or its updates, differ in shape");
        if self.graph[bases[0]].count() == 0 || self.graph[updates[0]].count() == 0 {
            return Ok(bases);
        }
        let names = [
            "update_window_dims",
            "inserted_window_dims",
            "input_batching_dims",
            "scatter_indices_batching_dims",
            "scatter_dims_to_operand_dims",
        ];
        let numbers = Numbers::read(site, names)?;
        let (mut coordinates, starts) = self.locate(bases[0], indices, &dims, &numbers)?;

        // Updates that differ along a dimension that no index shifts can never meet.
        let unshifted = coordinates.iter().filter(|coordinate| coordinate.start.is_none());
        let apart: Vec<_> = unshifted.flat_map(|coordinate| &coordinate.terms).map(|term| term.0).collect();
        let mut run = complement(dims.len(), &apart)?;
        run.sort_by_key(|dim| numbers.window.contains(dim));
        let length = pick(&dims, &run).iter().product();
        let has_atomic = combiner == Combiner::Binary(Binary::Add) && element.bits() >= 32;
        let most = if has_atomic { IN_ORDER_BESIDE_ATOMICS } else { IN_ORDER_BESIDE_SWAPS };
        let (collisions, order) = match length {
            _ if length == 1 || site.attributes.flag("unique_indices")? => {
                (Collisions::Impossible, (0..dims.len()).collect())
            }
            // No atomic covers several arrays, combines with a byte alone, or swaps 16 bytes.
            _ if length <= most
                || bases.len() > 1
                || (element.bits() <= 8 && combiner != Combiner::Replace)
                || (element.bits() > 64 && !has_atomic) =>
            {
                (Collisions::InOrder(length), [apart, run].concat())
            }
            _ => (Collisions::Atomic, (0..dims.len()).collect()),
        };
        for term in coordinates.iter_mut().flat_map(|coordinate| &mut coordinate.terms) {
            term.0 = order.iter().position(|&dim| dim == term.0).unwrap_or_default();
        }
        let mut ordered =
            |ids: &[Id]| ids.iter().map(|&id| self.graph.transpose(id, &order)).collect::<Result<Vec<_>>>();
        let (updates, starts) = (ordered(&updates)?, ordered(&starts)?);
        self.add_scatter(
            &bases,
            &updates,
            &starts,
            Scatter { coordinates, combiner, clamps: false, collisions },
        )
    }

    fn add_scatter(
        &mut self,
        bases: &[Id],
        updates: &[Id],
        starts: &[Id],
        mut scatter: Scatter,
    ) -> Result<Vec<Id>> {
        let dims = self.graph.dims(updates[0]);
        let starts =
            self.graph.addressing(bases[0], &dims, &mut scatter.coordinates, starts, scatter.clamps)?;
        self.graph.add_many(
            Op::Scatter(scatter),
            [bases, updates, &starts].concat(),
            &self.graph.shapes(bases),
        )
    }

    /// The coordinates in `x` of each place in `dims`, and the starts that they take from `indices`.
    fn locate(
        &mut self,
        x: Id,
        indices: Id,
        dims: &[usize],
        numbers: &Numbers,
    ) -> Result<(Vec<Coordinate>, Vec<Id>)> {
        let (own, mut index_dims) = (self.graph.dims(x), self.graph.dims(indices));
        if numbers.vector_dim == index_dims.len() {
            index_dims.push(1);
        }
        let indices = self.graph.reshape(indices, &index_dims)?;
        let (listed, batch) =
            (complement(index_dims.len(), &[numbers.vector_dim])?, complement(dims.len(), &numbers.window)?);
        let spanned = complement(own.len(), &[&numbers.collapsed[..], &numbers.operand_batching].concat())?;
        complement(own.len(), &[&numbers.targets[..], &numbers.operand_batching].concat())?;
        complement(index_dims.len(), &[&numbers.index_batching[..], &[numbers.vector_dim]].concat())?;
        let agree = pick(&index_dims, &listed) == pick(dims, &batch)
            && index_dims[numbers.vector_dim] == numbers.targets.len()
            && spanned.len() == numbers.window.len()
            && pick(&own, &numbers.operand_batching) == pick(&index_dims, &numbers.index_batching);
        ensure!(
            agree,
            "its dimension numbers do not fit {}, {index_dims:?} and {dims:?}",
            self.graph[x].shape
        );

        let mut in_indices = vec![Coordinate::default(); index_dims.len()];
        listed.iter().zip(&batch).for_each(|(&dim, &along)| in_indices[dim] = Coordinate::along(along));
        let (mut coordinates, mut sizes) = (vec![Coordinate::default(); own.len()], vec![1; own.len()]);
        for (&dim, &along) in spanned.iter().zip(&numbers.window) {
            (coordinates[dim], sizes[dim]) = (Coordinate::along(along), dims[along]);
        }
        for (&dim, &paired) in numbers.operand_batching.iter().zip(&numbers.index_batching) {
            coordinates[dim] = in_indices[paired].clone();
        }
        let mut starts = Vec::new();
        for dim in 0..own.len() {
            let Some(component) = numbers.targets.iter().position(|&target| target == dim) else { continue };
            coordinates[dim].start = Some(own[dim].saturating_sub(sizes[dim]));
            in_indices[numbers.vector_dim] = Coordinate::fixed(component);
            starts.push(self.graph.view(indices, dims, in_indices.clone(), &[])?);
        }
        Ok((coordinates, starts))
    }

    pub(super) fn dynamic_slice(&mut self, site: &Site<'m>) -> Result<Id> {
        let (([x], starts), dims) = (site.leading()?, site.attributes.sizes("slice_sizes")?);
        let (coordinates, starts) = self.window_at(x, starts, &dims)?;
        self.graph.view(x, &dims, coordinates, &starts)
    }

    pub(super) fn dynamic_update_slice(&mut self, site: &Site<'m>) -> Result<Id> {
        let ([x, update], starts) = site.leading()?;
        let (coordinates, starts) = self.window_at(x, starts, &self.graph.dims(update))?;
        let [whole, part] = [x, update].map(|id| &self.graph[id].shape);
        ensure!(whole.element_type() == part.element_type(), "{part} cannot be written into {whole}");
        if part.element_count() == 0 || part == whole {
            return Ok(if part == whole { update } else { x });
        }
        let scatter = Scatter {
            coordinates,
            combiner: Combiner::Replace,
            clamps: true,
            collisions: Collisions::Impossible,
        };
        Ok(self.add_scatter(&[x], &[update], &starts, scatter)?[0])
    }

    /// As [`locate`](Self::locate), for one window that starts at these scalars.
    fn window_at(&mut self, x: Id, starts: &[Id], dims: &[usize]) -> Result<(Vec<Coordinate>, Vec<Id>)> {
        let own = self.graph.dims(x);
        let fits = own.len() == dims.len()
            && own.len() == starts.len()
            && own.iter().zip(dims).all(|(whole, part)| part <= whole);
        ensure!(fits, "{dims:?} from {} indices is no window on {}", starts.len(), self.graph[x].shape);
        let coordinate =
            |dim: usize| Coordinate { start: Some(own[dim] - dims[dim]), ..Coordinate::along(dim) };
        let starts =
            starts.iter().map(|&start| self.graph.broadcast(start, dims, &[])).collect::<Result<_>>()?;
        Ok(((0..own.len()).map(coordinate).collect(), starts))
    }

    pub(super) fn sort(&mut self, site: &Site<'m>) -> Result<Vec<Id>> {
        let (comparator, ([first], _)) = (self.scalar_region(site.region(0)?)?, site.leading()?);
        let (dim, rank) = (site.attributes.integer("dimension")?, self.graph[first].shape.rank() as i64);
        ensure!((-rank..rank).contains(&dim), "{} has no dimension {dim}", self.graph[first].shape);
        self.sorted(&site.operands, dim.rem_euclid(rank) as usize, comparator)
    }

    /// The largest elements of each row, and their places.
    pub(super) fn top_k(&mut self, site: &Site<'m>) -> Result<Vec<Id>> {
        let ([x], wanted) = (site.operands()?, site.result()?.dims().last());
        let (dims, element) = (self.graph.dims(x), self.graph[x].element());
        let &wanted = wanted.filter(|_| !dims.is_empty()).ok_or_else(|| invalid!("a scalar has no rows"))?;
        let last = dims.len() - 1;
        let parameters = self
            .graph
            .open(&[element, element, ElementType::I32, ElementType::I32].map(Shape::scalar), true)?;
        let is_larger =
            self.graph.compare(Direction::Greater, is_float(element), parameters[0], parameters[1])?;
        let (comparator, places) =
            (self.graph.close(vec![is_larger]), self.graph.iota(ElementType::I32, &dims, last)?);
        self.sorted(&[x, places], last, comparator)?
            .into_iter()
            .map(|id| self.graph.narrow(id, last, 0, wanted))
            .collect()
    }

    fn sorted(&mut self, inputs: &[Id], dim: usize, comparator: BlockId) -> Result<Vec<Id>> {
        let (dims, graph) = (self.graph.dims(inputs[0]), &mut self.graph);
        let pairs: Vec<_> =
            inputs.iter().flat_map(|&id| [graph[id].element(); 2]).map(Shape::scalar).collect();
        let block = &graph.blocks[comparator];
        let compares = graph.shapes(&block.parameters) == pairs
            && graph.shapes(&block.results) == [Shape::scalar(ElementType::Bool)];
        ensure!(compares, "its comparator must take two scalars for each input, and give a bool");
        ensure!(inputs.iter().all(|&id| graph[id].dims() == dims), "its inputs differ in shape");
        ensure!(dims[dim] <= 1 << 30, "a sorted dimension has at most 2^30 elements");
        if dims[dim] == 1 || graph[inputs[0]].count() == 0 {
            return Ok(inputs.to_vec());
        }
        let order = [complement(dims.len(), &[dim])?, vec![dim]].concat();
        let matrix = [graph[inputs[0]].count() / dims[dim], dims[dim]];
        let rows =
            inputs.iter().map(|&id| graph.transpose(id, &order).and_then(|id| graph.reshape(id, &matrix)));
        let rows = rows.collect::<Result<Vec<_>>>()?;
        let sources = graph.add(Op::Sort { comparator }, rows.clone(), tensor(ElementType::U32, &matrix)?)?;
        let rearranged = |input| {
            let coordinates = vec![
                Coordinate::along(0),
                Coordinate { start: Some(dims[dim] - 1), ..Coordinate::default() },
            ];
            let sorted = graph.view(input, &matrix, coordinates, &[sources])?;
            let sorted = graph.reshape(sorted, &pick(&dims, &order))?;
            graph.transpose_back(sorted, &order)
        };
        rows.into_iter().map(rearranged).collect()
    }
}
