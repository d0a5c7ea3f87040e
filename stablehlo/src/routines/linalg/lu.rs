//! LU factors with partial pivoting, panel by panel.
//!
//! They are never a library call: cuSOLVER's `getrf` drops NaNs, and may never end once an element has
//! overflowed. No look at the matrix rules that out, since elements can double with each column.

use greenroom_model::ElementType::I32;
use greenroom_model::{Result, Shape};

use super::{Batch, MATRIX, TILE, covering, factorise_panel, shared_budget, subgroups, threads_for, update};
use crate::gpu::WARP;
use crate::ir::{Graph, Header, Id, Routine};

const HEADERS: &[Header] = &[MATRIX, TILE, Header { name: "lu.cuh", source: include_str!("lu.cuh") }];

/// `LU_PANEL` of `lu.cuh`.
const PANEL: usize = 32;
/// A matrix of at most this many columns is one panel, if it fits in shared memory.
const WIDEST_PANEL: usize = 64;
/// A thread of a block this large has 128 registers, and keeps its part of a strip in half of them.
const MOST_STRIP_THREADS: usize = 512;
const STRIP_BYTES_OF_A_THREAD: usize = 256;
/// A narrower strip would load the panel so often that a launch for each column is faster.
const NARROWEST_STRIP: usize = 4;
/// The pivot's row takes registers too, and the code grows with the square of a strip's width.
const MOST_STRIP_BYTES_OF_A_ROW: usize = 64;
const COLUMN_THREADS: usize = 256;
/// Each block of `lu_column` reads the candidates of all.
const MOST_COLUMN_BLOCKS: usize = 128;

/// The packed factors, and the row that each row was swapped with.
pub(crate) fn lu(graph: &mut Graph, a: Id) -> Result<[Id; 2]> {
    let batch @ Batch { element, count, rows, columns } = Batch::of(graph, a);
    let threads = threads_for(rows, 1, 1024);
    let staged = |rows, width| subgroups(count, threads, batch.panel_bytes(rows, width));
    let is_whole = columns <= WIDEST_PANEL && staged(rows, columns).shared_bytes <= shared_budget(graph);
    let blocks = rows.div_ceil(COLUMN_THREADS).min(MOST_COLUMN_BLOCKS);
    // The matrices, the pivots, and the candidates of `lu_column`.
    let shapes = [
        graph[a].shape.clone(),
        batch.each(I32, &[batch.diagonal()])?,
        batch.each(element, &[2, blocks + 1, PANEL])?,
        batch.each(I32, &[2, blocks + 1])?,
    ];
    let mut arrays = vec![a];
    for first in (0..batch.diagonal()).step_by(if is_whole { columns } else { PANEL }) {
        let width = if is_whole { columns } else { PANEL.min(batch.diagonal() - first) };
        let routine = |function, others, numbers: &[usize], grid| Routine {
            headers: HEADERS,
            function,
            constants: batch.constants(others),
            numbers: numbers.iter().map(|&number| number as u32).collect(),
            ..grid
        };
        if is_whole || rows <= WARP {
            let panel =
                routine("lu_panel", constants![threads], &[first, width], staged(rows - first, width));
            factorise_panel(graph, panel, &mut arrays, &shapes[..2])?;
        } else if let Some([threads, rows, strip]) = strips(batch, first) {
            let grid = subgroups(count, threads, 0);
            let panel = routine("lu_strips", constants![threads, rows, strip], &[first, width], grid);
            factorise_panel(graph, panel, &mut arrays, &shapes[..2])?;
        } else {
            for column in 0..=width {
                let grid = subgroups(count * blocks, COLUMN_THREADS, 0);
                let step =
                    routine("lu_column", constants![COLUMN_THREADS, blocks], &[first, width, column], grid);
                factorise_panel(graph, step, &mut arrays, &shapes)?;
            }
        }
        if width < columns {
            let swap =
                routine("lu_swap", Vec::new(), &[first, width], covering(count * (columns - width) * WARP));
            arrays[0] = update(graph, swap, &[arrays[1], arrays[0]])?;
        }
        if first + width < batch.diagonal() {
            let [down, across] = [rows, columns].map(|size| (size - first - width).div_ceil(batch.tile()));
            let grid = subgroups(count * down * across, batch.tile_threads(), 0);
            arrays[0] = update(graph, routine("lu_update", Vec::new(), &[first], grid), &arrays[..1])?;
        }
    }
    Ok([arrays[0], arrays[1]])
}

/// `THREADS`, `ROWS` and `STRIP` of `lu_strips`, if it suits the panel that starts at this column.
fn strips(batch: Batch, first: usize) -> Option<[usize; 3]> {
    let threads = threads_for(batch.rows, 1, MOST_STRIP_THREADS);
    let rows = (batch.rows - first).div_ceil(threads).next_power_of_two();
    let strip = (STRIP_BYTES_OF_A_THREAD / rows).min(MOST_STRIP_BYTES_OF_A_ROW) / batch.element.host_bytes();
    (strip >= NARROWEST_STRIP).then_some([threads, rows, strip])
}

/// For `[batch, swaps]` pivots, the row that ends up in each place. `shape` is `[batch, rows]`.
pub(crate) fn permutation(graph: &mut Graph, pivots: Id, shape: Shape) -> Result<Id> {
    let constants = constants![shape.dims()[1], graph[pivots].dims()[1], shape.dims()[0]];
    let grid = covering(shape.element_count());
    let routine = Routine { headers: HEADERS, function: "lu_permutation", constants, fused: 1, ..grid };
    Ok(graph.routine(routine, &[pivots], &[shape])?[0])
}
