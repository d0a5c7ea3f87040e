//! The kernel that writes updates into arrays that already hold their bases.

use greenroom_model::Result;
use greenroom_model::backend::Access;

use super::index::Index;
use super::writer::{Writer, code};
use super::{Launch, scalar};
use crate::ir::{Binary, Collisions, Combiner, Id, Scatter, is_float, unsigned};

const THREADS: usize = 128;

pub(super) fn kernel(mut writer: Writer<'_>, id: Id, scatter: &Scatter) -> Result<Launch> {
    let (graph, results) = (writer.graph, writer.graph.results(id));
    let (updates, starts) = graph[id].operands[results.len()..].split_at(results.len());
    let run = if let Collisions::InOrder(length) = scatter.collisions { length } else { 1 };
    let runs = graph[updates[0]].count() / run;
    writer.blame(id);
    let first = writer.thread_index(runs, THREADS);
    writer.for_each("0", run, 1, |writer, step| {
        let at = step.plus(&first, run as i64);
        let starts: Vec<_> = starts.iter().map(|&start| (start, writer.operand(id, start, &at))).collect();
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
            writer.locate(&scatter.coordinates, [graph[updates[0]].dims(), graph[id].dims()], &at, &starts);
        let new: Vec<_> = updates.iter().map(|&update| writer.operand(id, update, &at)).collect();
        update(writer, id, scatter, &target, &new);
    });
    writer.finish("scatter", runs.div_ceil(THREADS), THREADS)
}

fn update(
    writer: &mut Writer<'_>,
    id: Id,
    &Scatter { combiner, collisions, .. }: &Scatter,
    target: &Index,
    new: &[String],
) {
    let (graph, results, target) = (writer.graph, writer.graph.results(id), writer.text(target));
    let cells: Vec<_> = results
        .iter()
        .map(|&result| format!("{}[{target}]", writer.pointer(result, Access::ReadWrite)))
        .collect();
    let (element, cell) = (graph[id].element(), &cells[0]);
    let bits = unsigned(element);
    match (collisions, combiner) {
        (Collisions::Atomic, Combiner::Binary(Binary::Add)) if element.bits() >= 32 => {
            code!(
                writer,
                "atomicAdd(({0}*)&{cell}, ({0}){1});",
                if is_float(element) { element } else { bits },
                new[0]
            );
        }
        (Collisions::Atomic, Combiner::Replace) if element.bits() == 8 => {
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
                .zip(&cells)
                .map(|(&result, cell)| writer.variable(graph[result].element(), cell))
                .collect();
            writer.accumulate(id, combiner, &totals, new);
            writer.blame(id);
            cells.iter().zip(totals).for_each(|(cell, total)| code!(writer, "{cell} = {total};"));
        }
    }
}
