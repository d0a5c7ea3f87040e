//! Factorisations and triangular solves.
//!
//! The functions here take and give batches of matrices as `[batch, columns, rows]`, which is LAPACK's
//! order in memory, unless they say otherwise. No batch is empty. A small matrix takes one launch, in which
//! a subgroup of threads holds it in registers or shared memory. A larger one takes a few for each panel.
//!
//! Few large matrices are a library call, with those launches as its fallback. LU has no such call.

mod cholesky;
mod jacobi;
mod lu;
mod qr;
mod triangular;

use greenroom_model::{ElementType, Result, Shape};

pub(crate) use self::cholesky::cholesky;
pub(crate) use self::jacobi::{eigh, svd};
pub(crate) use self::lu::{lu, permutation};
pub(crate) use self::qr::{householder_product, qr};
pub(crate) use self::triangular::triangular_solve;
use crate::gpu::WARP;
use crate::ir::{Coordinate, Direction, Graph, Header, Id, Routine, is_complex, part_of, tensor};

const MATRIX: Header = Header { name: "matrix.cuh", source: include_str!("matrix.cuh") };
const TILE: Header = Header { name: "tile.cuh", source: include_str!("tile.cuh") };

/// The shape of a batch of matrices.
#[derive(Clone, Copy)]
struct Batch {
    element: ElementType,
    count: usize,
    rows: usize,
    columns: usize,
}

impl Batch {
    fn of(graph: &Graph, matrices: Id) -> Self {
        let dims = graph[matrices].dims();
        Self { element: graph[matrices].element(), count: dims[0], columns: dims[1], rows: dims[2] }
    }

    fn diagonal(self) -> usize {
        self.rows.min(self.columns)
    }

    /// The shape of an array with these dimensions for each matrix.
    fn each(self, element: ElementType, dims: &[usize]) -> Result<Shape> {
        tensor(element, &[&[self.count], dims].concat())
    }

    /// The template arguments `T, M, N, BATCH`, and then these.
    fn constants(self, others: Vec<String>) -> Vec<String> {
        [constants![self.element, self.rows, self.columns, self.count], others].concat()
    }

    /// `TILE<T>` of `tile.cuh`.
    fn tile(self) -> usize {
        if self.element.host_bytes() < 16 { 64 } else { 32 }
    }

    /// The threads of a block that works on tiles.
    fn tile_threads(self) -> usize {
        (self.tile() / 4).pow(2)
    }

    /// The shared memory of one subgroup's copy of some columns, as `on_panel` lays it out.
    fn panel_bytes(self, rows: usize, width: usize) -> usize {
        (rows | 1) * width * self.element.host_bytes()
    }

    /// A library takes one matrix after another, so it wins only if they are few for their size.
    fn suits_library(self, least_size: usize) -> bool {
        self.count * least_size <= self.diagonal()
    }
}

/// The dynamic shared memory that every device gives a block, with some to spare for static arrays.
fn shared_budget(graph: &Graph) -> usize {
    if graph.compute_capability >= (8, 0) { 94 << 10 } else { 44 << 10 }
}

/// The power of two that gives each thread about `each` of so many items.
fn threads_for(items: usize, each: usize, most: usize) -> usize {
    items.div_ceil(each).next_power_of_two().min(most)
}

/// A grid of subgroups that each need so much shared memory. Those smaller than a warp share one.
fn subgroups(count: usize, threads: usize, shared_bytes: usize) -> Routine {
    let in_block = WARP.div_ceil(threads);
    Routine {
        blocks: count.div_ceil(in_block),
        threads: threads * in_block,
        shared_bytes: shared_bytes * in_block,
        ..Routine::default()
    }
}

/// A grid of at least `count` threads.
fn covering(count: usize) -> Routine {
    const THREADS: usize = 128;
    Routine { blocks: count.div_ceil(THREADS), threads: THREADS, ..Routine::default() }
}

/// Runs a routine whose one result starts out as the last of its arrays.
fn update(graph: &mut Graph, routine: Routine, operands: &[Id]) -> Result<Id> {
    let position = operands.len() - routine.fused - 1;
    let shape = graph[operands[position]].shape.clone();
    Ok(graph.routine(Routine { aliases: vec![Some(position)], ..routine }, operands, &[shape])?[0])
}

/// Runs a routine on a panel. Its results, of these shapes, start out as `arrays` and then replace them. The first
/// panel has only the matrices, and starts the others.
fn factorise_panel(
    graph: &mut Graph,
    routine: Routine,
    arrays: &mut Vec<Id>,
    shapes: &[Shape],
) -> Result<()> {
    arrays.truncate(shapes.len());
    let aliases = (0..arrays.len()).map(Some).collect();
    *arrays = graph.routine(Routine { aliases, ..routine }, arrays, shapes)?;
    Ok(())
}

/// Between LAPACK's order and StableHLO's.
pub(crate) fn transposed(graph: &mut Graph, matrices: Id) -> Result<Id> {
    graph.transpose(matrices, &[0, 2, 1])
}

/// Compares the second coordinate of each element with its third.
fn compare_coordinates(graph: &mut Graph, direction: Direction, dims: &[usize]) -> Result<Id> {
    let [second, third] = [1, 2].map(|dim| graph.iota(ElementType::I32, dims, dim));
    graph.compare(direction, false, second?, third?)
}

/// `x`, with NaN throughout each problem whose `info` is not zero.
fn nan_on_failure(graph: &mut Graph, x: Id, info: Id) -> Result<Id> {
    let (dims, zero) = (graph.dims(x), graph.splat(ElementType::I32, 0, &graph.dims(info))?);
    let succeeded = graph.compare(Direction::Equal, false, info, zero)?;
    let succeeded = graph.broadcast(succeeded, &dims, &[0])?;
    let nan = graph.splat(ElementType::F32, f32::NAN.to_bits().into(), &dims)?;
    let nan = if is_complex(graph[x].element()) { graph.complex(nan, nan)? } else { nan };
    let nan = graph.convert(nan, graph[x].element())?;
    graph.select(succeeded, x, nan)
}

/// The real parts of each diagonal.
fn real_diagonal(graph: &mut Graph, matrices: Id) -> Result<Id> {
    let batch = Batch::of(graph, matrices);
    let coordinates = [0, 1, 1].map(Coordinate::along).into();
    let diagonal = graph.view(matrices, &[batch.count, batch.diagonal()], coordinates, &[])?;
    graph.convert(diagonal, part_of(batch.element))
}
