//! A module's global and constant variables, and which of them are only its compiler's data.

use std::collections::HashMap;

use greenroom_ptx_syntax::{Declarator, Item, ItemKind, Space, Span, Variables};

pub(crate) struct VariableInfo {
    pub name: Box<str>,
    pub is_constant: bool,
    /// Whether it is a compiler's own data, which nothing ever writes.
    pub is_fixed: bool,
    pub scope: Scope,
    pub initialiser: Option<Span>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// A backend finds it by its name.
    Module,
    /// Only the function that is this item has a name for it.
    Function(usize),
    /// It stands for `name0`, `name1` and so on.
    Family,
}

#[derive(Default)]
pub(crate) struct VariableTable {
    pub all: Vec<VariableInfo>,
    /// Those of [`Scope::Module`].
    by_name: HashMap<Box<str>, usize>,
}

impl VariableInfo {
    /// Whether a kernel that is copied to another module must reach this at its address. Constant
    /// memory has no space of its own there, so even fixed data in it is not copied.
    pub fn stays_behind(&self) -> bool {
        self.is_constant || !self.is_fixed
    }
}

impl VariableTable {
    pub fn of_ptx(text: &str, items: &[Item]) -> Self {
        let mut table = Self::default();
        for (index, item) in items.iter().enumerate() {
            match &item.kind {
                ItemKind::Variables(variables) => table.declare(text, variables, Scope::Module),
                ItemKind::Function(function) => {
                    function.variables.iter().for_each(|it| table.declare(text, it, Scope::Function(index)));
                }
                _ => {}
            }
        }
        table
    }

    fn declare(&mut self, text: &str, variables: &Variables, scope: Scope) {
        let Variables { space, is_extern, is_opaque, declarators } = variables;
        if !matches!(space, Space::Global | Space::Const) || *is_extern || *is_opaque {
            return;
        }
        // A declaration is copied whole or not at all.
        let is_made =
            |it: &Declarator| is_compiler_made(it.name.of(text), it.initialiser.is_some(), it.bytes);
        let (is_constant, is_fixed) = (*space == Space::Const, declarators.iter().all(is_made));
        for &Declarator { name, is_family, initialiser, .. } in declarators {
            let scope = if is_family { Scope::Family } else { scope };
            self.add(VariableInfo { name: name.of(text).into(), is_constant, is_fixed, scope, initialiser });
        }
    }

    pub fn add(&mut self, variable: VariableInfo) {
        if variable.scope == Scope::Module {
            self.by_name.insert(variable.name.clone(), self.all.len());
        }
        self.all.push(variable);
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// The variable of this name, if it [stays behind](VariableInfo::stays_behind).
    pub fn left_behind(&self, name: &str) -> Option<usize> {
        self.find(name).filter(|&index| self.all[index].stays_behind())
    }

    /// Whether a kernel or the host can change any of them.
    pub fn has_state(&self) -> bool {
        self.all.iter().any(|variable| !variable.is_fixed)
    }
}

/// PTX does not mark read-only data, so it is known by the names that compilers reserve for it.
/// To miss one costs only speed.
pub(super) fn is_compiler_made(name: &str, is_initialised: bool, bytes: Option<u64>) -> bool {
    /// Strings, of nvcc, Clang and Triton. Each may have a number after it.
    const STRINGS: &[&str] = &[
        "$str",
        "_$_str",
        "__unnamed_",
        "printfFormat_",
        "printfPrefix_",
        "assertMessage_",
        "assertFile_",
        "assertFunc_",
    ];
    /// The math library's tables, initial values of local arrays, functions' names, and C++'s virtual tables.
    const PREFIXES: &[&str] = &[
        "__cudart_",
        "__const_$_",
        "switch_$_table",
        "__PRETTY_FUNCTION___$_",
        "__func___$_",
        "_ZTV",
        "_ZTT",
        "_ZTC",
    ];
    /// Including these libraries declares their empty tags and function objects.
    const NAMESPACES: &[&str] = &["4cuda3std", "4cuda3__", "6thrust"];

    let is_number = |rest: &str| rest.chars().all(|c| c.is_ascii_digit() || c == '$' || c == '_');
    let is_data = STRINGS.iter().any(|start| name.strip_prefix(start).is_some_and(is_number))
        || PREFIXES.iter().any(|start| name.starts_with(start));
    let is_tag = bytes == Some(1) && name.starts_with("_ZN") && NAMESPACES.iter().any(|it| name.contains(it));
    is_data && is_initialised || is_tag
}
