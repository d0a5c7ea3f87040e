//! Triangular solves and Cholesky factors, column by column, with a block for each problem.

use greenroom_model::Result;
use greenroom_model::backend::Access;

use super::index::Index;
use super::writer::{Writer, code};
use super::{Launch, scalar};
use crate::ir::{Id, is_complex, part_of};

fn threads_for(size: usize) -> usize {
    size.next_multiple_of(32).min(512)
}

/// An element of the first operand, a batch of square matrices.
fn entry(writer: &mut Writer<'_>, id: Id, place: [&Index; 3]) -> String {
    let matrices = writer.graph[id].operands[0];
    let at = writer.atoms.position(&place.map(Index::clone), writer.graph[matrices].dims());
    writer.operand(id, matrices, &at)
}

pub(super) fn solve(mut writer: Writer<'_>, id: Id, unit_diagonal: bool) -> Result<Launch> {
    let node = &writer.graph[id];
    let (element, columns, size) = (node.element(), node.dims()[1], node.dims()[2]);
    let (problems, threads) = (node.count() / size, threads_for(size));
    writer.blame(id);
    let problem = writer.index_variable("blockIdx.x", problems);
    let (batch, _) = writer.atoms.divide(&problem, columns);
    code!(
        writer,
        "{element}* x = {} + {} * {size};",
        writer.pointer(id, Access::Write),
        writer.text(&problem)
    );
    let solved = |writer: &mut Writer<'_>, row: &Index| {
        let value = format!("x[{}]", writer.text(row));
        if unit_diagonal { value } else { format!("{value} / {}", entry(writer, id, [&batch, row, row])) }
    };

    writer.for_each("threadIdx.x", size, threads, |writer, row| {
        let value = writer.operand(id, node.operands[1], &row.clone().plus(&problem, size as i64));
        code!(writer, "x[{}] = {value};", writer.text(&row));
    });
    writer.for_each("0", size, 1, |writer, column| {
        writer.statement("__syncthreads();");
        let (known, first) = (solved(writer, &column), format!("{} + 1 + threadIdx.x", writer.text(&column)));
        let known = writer.variable(element, known);
        writer.for_each(&first, size, threads, |writer, row| {
            let factor = entry(writer, id, [&batch, &row, &column]);
            code!(
                writer,
                "x[{0}] = {1}(-{factor}, {known}, x[{0}]);",
                writer.text(&row),
                scalar::math(element, "fma")
            );
        });
    });
    writer.statement("__syncthreads();");
    writer.for_each("threadIdx.x", size, threads, |writer, row| {
        code!(writer, "x[{}] = {};", writer.text(&row), solved(writer, &row))
    });
    writer.finish("triangular_solve", problems, threads)
}

/// Above the diagonal the factor is zero. Below, it is all NaN if the matrix is not positive definite.
pub(super) fn cholesky(mut writer: Writer<'_>, id: Id) -> Result<Launch> {
    let node = &writer.graph[id];
    let (element, batches, size) = (node.element(), node.dims()[0], node.dims()[1]);
    let (threads, part) = (threads_for(size), part_of(element));
    let nan = scalar::literal(part, u64::MAX >> (65 - part.bits()));
    let (conjugate, real, nan) = match is_complex(element) {
        true => ("conjugate", ".re", format!("{nan}, {nan}")),
        false => ("", "", nan),
    };
    writer.blame(id);
    let batch = writer.index_variable("blockIdx.x", batches);
    let (pointer, offset) = (writer.pointer(id, Access::Write), writer.text(&batch));
    code!(
        writer,
        "auto factor = ({element} (*)[{size}]){pointer} + {offset} * {size}; bool is_definite = true;"
    );
    let remainder = |writer: &mut Writer<'_>, row: &Index, column: &Index| {
        let value = entry(writer, id, [&batch, row, column]);
        let (value, row, column) = (writer.variable(element, value), writer.text(row), writer.text(column));
        code!(
            writer,
            "for (Index k = 0; k < {column}; ++k) {value} = {value} - factor[{row}][k] * {conjugate}(factor[{column}][k]);"
        );
        value
    };

    writer.for_each("0", size, 1, |writer, column| {
        let (square, at) = (remainder(writer, &column, &column), writer.text(&column));
        let root = writer.variable(part, format_args!("{}({square}{real})", scalar::math(part, "sqrt")));
        code!(writer, "is_definite &= {square}{real} > 0;");
        writer.for_each(&format!("{at} + threadIdx.x"), size, threads, |writer, row| {
            let (value, row) = (remainder(writer, &row, &column), writer.text(&row));
            code!(writer, "factor[{row}][{at}] = {row} == {at} ? {element}({root}) : {value} / {root};");
        });
        writer.statement("__syncthreads();");
    });
    code!(
        writer,
        "for (Index row = 0; row < {size}; ++row) for (Index at = threadIdx.x; at < {size}; at += {threads})"
    );
    code!(
        writer,
        "if (at > row || !is_definite) factor[row][at] = at > row ? {element}(0) : {element}({nan});"
    );
    writer.finish("cholesky", batches, threads)
}
