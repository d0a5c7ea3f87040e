//! QR factors by Householder's reflections, panel by panel.

use greenroom_model::Result;

use super::{Batch, MATRIX, WARP, factorise_panel, shared_budget, subgroups, threads_for, update};
use crate::ir::{Graph, Header, Id, Routine};

const HEADERS: &[Header] = &[MATRIX, Header { name: "qr.cuh", source: include_str!("qr.cuh") }];

const LIBRARY_SIZE: usize = 256;
/// One block takes a panel, so a longer one is left to the library however narrow it is.
const LIBRARY_ROWS: usize = 16384;
/// A panel has as many columns in this range as fit in shared memory.
const NARROWEST_PANEL: usize = 4;
const WIDEST_PANEL: usize = 32;
const MOST_THREADS: usize = 512;

/// R with the reflections below it, and their factors.
pub(crate) fn qr(graph: &mut Graph, a: Id) -> Result<[Id; 2]> {
    let results = match suits_library(Batch::of(graph, a)) {
        true => graph.library_call("geqrf", &[a], 1, |graph, operands| by_panels(graph, operands[0]))?,
        false => by_panels(graph, a)?,
    };
    Ok([results[0], results[1]])
}

/// The first columns of Q, as many as `a` has. There are no more of those than rows, and no more `taus`.
pub(crate) fn householder_product(graph: &mut Graph, a: Id, taus: Id) -> Result<Id> {
    let batch = Batch::of(graph, a);
    let by_columns = |graph: &mut Graph, operands: &[Id]| {
        let routine =
            for_columns(batch, "householder_product", batch.columns, constants![graph[taus].dims()[1]]);
        graph.routine(routine, &[operands[1], operands[0]], &graph.shapes(&operands[..1]))
    };
    let results = match suits_library(batch) {
        true => graph.library_call("orgqr", &[a, taus], 1, by_columns)?,
        false => by_columns(graph, &[a, taus])?,
    };
    Ok(results[0])
}

fn suits_library(batch: Batch) -> bool {
    batch.suits_library(LIBRARY_SIZE) || batch.count * LIBRARY_ROWS <= batch.rows
}

fn by_panels(graph: &mut Graph, a: Id) -> Result<Vec<Id>> {
    let batch @ Batch { element, count, rows, columns } = Batch::of(graph, a);
    let fitting = shared_budget(graph) / batch.panel_bytes(rows, 1);
    let widest = fitting.clamp(NARROWEST_PANEL, WIDEST_PANEL).min(columns);
    let (is_staged, threads) = (widest <= fitting, threads_for(rows * widest, 8, MOST_THREADS));
    let lanes = (threads / widest.next_power_of_two()).clamp(1, WARP);
    // The matrices, and the factors of their reflections.
    let (shapes, mut arrays) = ([graph[a].shape.clone(), batch.each(element, &[batch.diagonal()])?], vec![a]);
    for first in (0..batch.diagonal()).step_by(widest) {
        let width = if columns == widest { columns } else { widest.min(batch.diagonal() - first) };
        let numbers = vec![first as u32, width as u32];
        let panel = Routine {
            headers: HEADERS,
            function: "qr_panel",
            constants: batch.constants(constants![threads, is_staged, lanes]),
            numbers: numbers.clone(),
            ..subgroups(count, threads, if is_staged { batch.panel_bytes(rows - first, width) } else { 0 })
        };
        factorise_panel(graph, panel, &mut arrays, &shapes)?;
        if first + width < columns {
            let others = for_columns(batch, "qr_update", columns - first - width, Vec::new());
            arrays[0] = update(graph, Routine { numbers, ..others }, &[arrays[1], arrays[0]])?;
        }
    }
    Ok(arrays)
}

/// A subgroup for each of so many columns of each matrix.
fn for_columns(batch: Batch, function: &'static str, columns: usize, others: Vec<String>) -> Routine {
    let threads = threads_for(batch.rows, 8, MOST_THREADS);
    let constants = batch.constants([constants![threads], others].concat());
    Routine { headers: HEADERS, function, constants, ..subgroups(batch.count * columns, threads, 0) }
}
