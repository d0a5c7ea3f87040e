//! The kernel that writes updates into arrays that already hold their bases.

use greenroom_model::Result;
use greenroom_model::backend::Access;

use super::index::Index;
use super::writer::{Writer, code};
use super::{Launch, scalar};
use crate::ir::{Binary, Collisions, Combiner, Id, Scatter, is_complex, is_float, unsigned};

const THREADS: usize = 128;

pub(super) fn kernel(mut writer: Writer<'_>, id: Id, scatter: &Scatter) -> Result<Launch> {
    let (graph, results) = (writer.graph, writer.graph.results(id));
    let run = if let Collisions::InOrder(length) = scatter.collisions { length } else { 1 };
    let runs = graph[graph[id].operands[results.len()]].count() / run;
    writer.blame(id);
    let first = writer.thread_index(runs, THREADS);
    let arrays = Vec::from_iter(results.iter().map(|&result| writer.pointer(result, Access::ReadWrite)));
    writer.for_each("0", run, 1, |writer, step| {
        apply(writer, id, scatter, &arrays, &step.plus(&first, run as i64))
    });
    writer.finish("scatter", runs.div_ceil(THREADS), THREADS)
}

/// Writes the body of a loop over the updates: that at one position goes into `arrays`, or is dropped.
pub(super) fn apply(writer: &mut Writer<'_>, id: Id, scatter: &Scatter, arrays: &[String], at: &Index) {
    let graph = writer.graph;
    let (updates, starts) = graph[id].operands[arrays.len()..].split_at(arrays.len());
    let starts: Vec<_> = starts.iter().map(|&start| (start, writer.operand(id, start, at))).collect();
    let limits =
        scatter.coordinates.iter().filter_map(|coordinate| coordinate.start).filter(|_| !scatter.clamps);
    for ((start, name), limit) in starts.iter().zip(limits) {
        code!(
            writer,
            "if ({name} < 0 || ({}){name} > {limit}u) continue;",
            unsigned(graph[*start].element())
        );
    }
    let target =
        writer.locate(&scatter.coordinates, [graph[updates[0]].dims(), graph[id].dims()], at, &starts);
    let new: Vec<_> = updates.iter().map(|&update| writer.operand(id, update, at)).collect();
    let target = writer.text(&target);
    update(
        writer,
        id,
        scatter,
        &Vec::from_iter(arrays.iter().map(|array| format!("{array}[{target}]"))),
        &new,
    );
}

fn update(
    writer: &mut Writer<'_>,
    id: Id,
    &Scatter { combiner, collisions, .. }: &Scatter,
    cells: &[String],
    new: &[String],
) {
    let (graph, results) = (writer.graph, writer.graph.results(id));
    let (element, cell) = (graph[id].element(), &cells[0]);
    let bits = unsigned(element);
    match (collisions, combiner) {
        (Collisions::Atomic, Combiner::Binary(Binary::Add)) if is_complex(element) => {
            code!(writer, "atomicAdd(&{cell}.re, {0}.re); atomicAdd(&{cell}.im, {0}.im);", new[0]);
        }
        (Collisions::Atomic, Combiner::Binary(Binary::Add)) if element.bits() >= 32 => {
            code!(
                writer,
                "atomicAdd(({0}*)&{cell}, ({0}){1});",
                if is_float(element) { element } else { bits },
                new[0]
            );
        }
        (Collisions::Atomic, Combiner::Replace) if element.bits() <= 8 => {
            let operands = format!("\"l\"(&{cell}), \"h\"((u16)(u8){})", new[0]);
            code!(writer, "asm volatile(\"st.relaxed.gpu.u8 [%0], %1;\" :: {operands} : \"memory\");");
        }
        (Collisions::Atomic, _) => {
            let seen = writer.variable(bits, format_args!("*({bits}*)&{cell}"));
            writer.scope("while (true)", |writer| {
                let expected = writer.variable(bits, &seen);
                let total = [writer.variable(element, scalar::from_bits(element, &expected))];
                writer.accumulate(id, combiner, &total, new);
                code!(
                    writer,
                    "{seen} = atomicCAS(({bits}*)&{cell}, {expected}, {});",
                    scalar::to_bits(element, &total[0])
                );
                code!(writer, "if ({seen} == {expected}) break;");
            });
        }
        (_, Combiner::Replace) => code!(writer, "{cell} = {};", new[0]),
        _ => {
            let totals: Vec<_> = results
                .iter()
                .zip(cells)
                .map(|(&result, cell)| writer.variable(graph[result].element(), cell))
                .collect();
            writer.accumulate(id, combiner, &totals, new);
            writer.blame(id);
            cells.iter().zip(totals).for_each(|(cell, total)| code!(writer, "{cell} = {total};"));
        }
    }
}
