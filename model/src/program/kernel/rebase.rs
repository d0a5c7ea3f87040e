//! Makes code that has left its module reach that module's variables, at their addresses.
//!
//! Another module's constant memory can be reached only as global memory, so every `ld.const` becomes
//! a read-only global load.

use std::collections::HashSet;
use std::fmt::Write;

use greenroom_ptx_syntax::{ItemKind, Operand, Operation, Space, Span, Statement, statements, words};

use super::flow::without_element;
use super::variables::VariableTable;
use crate::{Error, ErrorKind, Result};

const REGISTER: &str = "%__variable";

/// An instruction in its new form.
struct Edit {
    span: Span,
    text: String,
    /// The variable, and the offset from it, whose address it expects in [`REGISTER`].
    address: Option<(usize, i64)>,
}

pub(super) fn can_rebase(text: &str, body: Span, table: &VariableTable) -> bool {
    edits(text, body, table).is_some()
}

/// The text of an excerpt, with an address in place of each variable that stayed behind.
pub(crate) fn rebase(
    text: &str,
    table: &VariableTable,
    mut address_of: impl FnMut(usize) -> Result<u64>,
) -> Result<String> {
    let (mut out, mut copied) = (String::with_capacity(text.len()), 0);
    for item in super::ptx::outline(text)? {
        let ItemKind::Function(function) = item.kind else { continue };
        let Some(body) = function.body else { continue };
        let edits = edits(text, body, table).ok_or_else(|| {
            let name = function.name.of(text);
            Error::new(ErrorKind::Unimplemented, format!("{name} cannot be rewritten to share its variables"))
        })?;
        for Edit { span, text: instruction, address } in edits {
            out += &text[copied..span.start as usize];
            copied = span.end as usize;
            let Some((variable, offset)) = address else {
                out += &instruction;
                continue;
            };
            // An access takes no 64-bit immediate address.
            let address = address_of(variable)?.wrapping_add_signed(offset);
            _ = write!(out, "{{ .reg .b64 {REGISTER}; mov.u64 {REGISTER}, {address:#x}; {instruction} }}");
        }
    }
    Ok(out + &text[copied..])
}

/// The changes to a body, unless it uses a variable in a way that is not understood.
fn edits(text: &str, body: Span, table: &VariableTable) -> Option<Vec<Edit>> {
    let (mut edits, mut narrow_registers) = (Vec::new(), HashSet::new());
    for statement in statements(text, body) {
        match statement {
            Statement::Operation(operation) => {
                let names = words(operation.rest).map(|(name, _)| without_element(name));
                let mentions = names.filter_map(|name| table.left_behind(name)).count();
                let is_constant = operation.parts().any(|part| part == "const");
                // An address in constant memory may have 32 bits, which a global one does not fit.
                if is_constant && has_address_in(&operation, &narrow_registers) {
                    return None;
                }
                if mentions > 0 || is_constant {
                    edits.push(edit(text, &operation, table, mentions)?);
                }
            }
            Statement::Variables(own) => {
                if own.declarators.iter().any(|it| table.left_behind(it.name.of(text)).is_some()) {
                    return None;
                }
                let narrow =
                    own.declarators.iter().filter(|it| own.space == Space::Reg && it.bytes < Some(8));
                narrow_registers.extend(narrow.map(|it| it.name.of(text)));
            }
            Statement::Callees => {}
        }
    }
    Some(edits)
}

/// Whether an operation takes its address from one of `registers`, or from a family among them.
fn has_address_in(operation: &Operation<'_>, registers: &HashSet<&str>) -> bool {
    operation.operands().unwrap_or_default().iter().any(|operand| {
        let Operand::Address(Some(base), _) = operand else { return false };
        let name = base.of(operation.rest);
        registers.contains(name) || registers.contains(name.trim_end_matches(|c: char| c.is_ascii_digit()))
    })
}

fn edit(text: &str, operation: &Operation<'_>, table: &VariableTable, mentions: usize) -> Option<Edit> {
    let (rest, address) = match mentions {
        0 => (operation.rest.into(), None),
        1 => through_register(operation, table).map(|(rest, address)| (rest, Some(address)))?,
        _ => return None,
    };
    let parts = operation.parts().enumerate().map(|(position, part)| match (operation.opcode(), part) {
        ("ld", "const") if position == 1 => Some("global.nc"),
        ("ld" | "cvta", "const") => Some("global"),
        (_, "const") => None,
        _ => Some(part),
    });
    let name = parts.collect::<Option<Vec<_>>>()?.join(".");
    let guard = Span { start: operation.span.start, end: operation.name.start }.of(text);
    Some(Edit { span: operation.span, text: format!("{guard}{name}{rest};"), address })
}

/// The operands with [`REGISTER`] in place of their one variable, and what that must hold.
fn through_register(operation: &Operation<'_>, table: &VariableTable) -> Option<(String, (usize, i64))> {
    let (rest, operands) = (operation.rest, operation.operands()?);
    let is_wide = operation.parts().any(|part| matches!(part, "u64" | "s64" | "b64"));
    if let ("mov" | "cvta", [_, Operand::Name(name, offset)], true) =
        (operation.opcode(), &operands[..], is_wide)
    {
        let variable = table.left_behind(name.of(rest))?;
        return Some((format!("{}{REGISTER}", &rest[..name.start as usize]), (variable, *offset)));
    }
    operands.iter().find_map(|operand| {
        let Operand::Address(Some(name), _) = operand else { return None };
        let variable = table.left_behind(name.of(rest))?;
        let (before, after) = (&rest[..name.start as usize], &rest[name.end as usize..]);
        Some((format!("{before}{REGISTER}{after}"), (variable, 0)))
    })
}
