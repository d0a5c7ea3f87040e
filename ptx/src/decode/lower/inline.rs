//! Puts small functions in the place of their calls.
//!
//! A debug build wraps every atomic and shuffle in a function. Inlined, it shows the checks the
//! same code as an optimised build, and a finding knows the user's line that made the call.

use super::{Lowering, Result};
use crate::decode::Linker;
use crate::ir::{Guard, InlinedCall, Op, Pc};
use crate::lanes::{ALL, Reg};
use crate::syntax::{Function, Operand, Symbol};

/// The most PTX instructions in an inlined function with its callees, and in all of a kernel's.
const LARGEST: usize = 4096;
pub(in crate::decode) const MOST_INLINED: usize = 1 << 17;
/// Declarations and long names take time to lower too, so this much text counts as an instruction.
const INSTRUCTION_BYTES: usize = 256;
/// The longest chain of inlined calls.
const DEEPEST: usize = 32;

/// The call that a function is lowered in the place of.
#[derive(Clone, Copy)]
pub(in crate::decode) struct Caller<'c> {
    /// An index into the program's inlined calls.
    pub call: u32,
    pub arguments: &'c [Reg],
    pub results: &'c [Reg],
}

/// A function with all that it calls.
#[derive(Clone, Copy)]
pub(in crate::decode) struct CallTree {
    instructions: usize,
    height: usize,
}

impl Linker<'_> {
    /// `None` if the function is too large to inline, recursive, or makes an indirect call.
    fn call_tree(&mut self, function: usize, depth: usize) -> Option<CallTree> {
        let ast = self.ast;
        if let Some(&known) = self.call_trees.get(&function) {
            return known;
        }
        self.call_trees.insert(function, None);
        let Function { body, bytes, .. } = &ast.functions[function];
        let instructions = 1 + body.len().max(*bytes as usize / INSTRUCTION_BYTES);
        let mut tree = CallTree { instructions, height: 1 };
        for call in body.iter().filter(|it| ast.str(it.name).starts_with("call")) {
            let target = call.operands.iter().find(|it| !matches!(it, Operand::List(_)));
            let &Operand::Name(name, _) = target.filter(|_| depth < DEEPEST)? else { return None };
            let Symbol::Function(callee) = ast.symbol(name)? else { return None };
            let below = self.call_tree(callee, depth + 1)?;
            tree.instructions = tree.instructions.saturating_add(below.instructions);
            tree.height = tree.height.max(1 + below.height);
        }
        let tree = Some(tree).filter(|it| it.instructions <= LARGEST && it.height <= DEEPEST);
        self.call_trees.insert(function, tree);
        tree
    }
}

impl Lowering<'_, '_> {
    /// Lowers a function here, or gives `false` if it has to be called.
    pub(super) fn inline(&mut self, function: usize, results: &[Reg], arguments: &[Reg]) -> Result<bool> {
        // The outermost call has paid for those within it.
        if self.caller.is_none() {
            let tree = self.linker.call_tree(function, 0);
            match tree.and_then(|it| self.linker.inlining_budget.checked_sub(it.instructions)) {
                Some(left) => self.linker.inlining_budget = left,
                None => return Ok(false),
            }
        }
        let call = self.linker.inlined_calls.len() as u32;
        let within = self.caller.map(|caller| caller.call);
        self.linker.inlined_calls.push(InlinedCall { location: self.location, within });
        let mut body = super::function(self.linker, function, Some(Caller { call, arguments, results }))?;

        // A guarded call is skipped by a branch to the last instruction, which does nothing.
        self.guard = self.guard.map(|guard| Guard { flip: guard.flip ^ ALL, ..guard });
        let skip =
            if self.guard.is_some() { Op::Branch(self.label_ahead(body.len() as Pc)) } else { Op::Nop };
        self.emit(skip, &[], &[]);
        for target in body.iter_mut().flat_map(|inst| inst.op.targets_mut()) {
            *target = self.label_ahead(*target);
        }
        self.code.append(&mut body);
        Ok(true)
    }

    /// A label for the instruction that is `distance` past the next to be emitted.
    pub(super) fn label_ahead(&mut self, distance: Pc) -> Pc {
        self.labels.push(self.code.len() as Pc + distance);
        self.labels.len() as Pc - 1
    }
}
