//! Which variables each kernel reads and writes, through all the functions that it calls.

use std::collections::{BTreeMap, HashSet};

use greenroom_ptx_syntax::{Item, ItemKind, Signature, Span, words};

use super::excerpt::Declarations;
use super::flow::{Fate, Flow, LOADED, PASSED, READ, STORED, WRITTEN};
use super::rebase::can_rebase;
use super::variables::{Scope, VariableTable};
use crate::backend::Access;

/// What one kernel may do with its module's variables.
#[derive(Default)]
pub(crate) struct KernelUsage {
    /// By index in the module's table.
    pub variables: Vec<(usize, Access)>,
    /// Whether a copy of it in another module would not do the same.
    pub is_tied_to_module: bool,
}

/// What a function's body, or a variable's initialiser, itself refers to.
#[derive(Default)]
struct References {
    variables: Vec<(usize, Fate)>,
    /// The items that it calls, or takes the address of.
    functions: Vec<usize>,
    /// What it does with pointers that it finds in memory.
    loaded: Fate,
    calls_through_pointers: bool,
    is_tied_to_module: bool,
}

#[derive(Default)]
pub(super) struct Usage {
    /// By item.
    bodies: Vec<References>,
    /// By variable.
    initialisers: Vec<References>,
    /// The variables that a pointer in memory may lead to.
    escaped: Vec<usize>,
    /// Whether a kernel stores the address of a constant, which each module may know by another.
    stores_constant_address: bool,
    /// The functions that a pointer may lead to.
    pointed_to: Vec<usize>,
    /// The variables whose uses are not followed.
    families: Vec<usize>,
}

/// A module's text, and what is known of it.
#[derive(Clone, Copy)]
pub(super) struct Ptx<'a> {
    pub text: &'a str,
    pub items: &'a [Item],
    pub declarations: &'a Declarations,
    pub variables: &'a VariableTable,
}

impl KernelUsage {
    /// For code that cannot be read.
    pub(super) fn of_everything(table: &VariableTable) -> Self {
        Self::new(table, (0..table.all.len()).map(|variable| (variable, WRITTEN)), true)
    }

    fn new(table: &VariableTable, fates: impl IntoIterator<Item = (usize, Fate)>, is_tied: bool) -> Self {
        let access = |(index, fate): (usize, Fate)| {
            let is_writable = !table.all[index].is_constant && !table.all[index].is_fixed;
            (index, if is_writable && fate & !READ != 0 { Access::ReadWrite } else { Access::Read })
        };
        Self { variables: fates.into_iter().map(access).collect(), is_tied_to_module: is_tied }
    }
}

impl Usage {
    pub fn of(ptx: Ptx<'_>) -> Self {
        let mut this = Self::default();
        for item in ptx.items {
            let references = match &item.kind {
                ItemKind::Function(function) => this.read_function(ptx, item.span, function),
                ItemKind::Alias(_) => {
                    let names = words(item.span.of(ptx.text));
                    let functions = names.flat_map(|(name, _)| ptx.functions(name)).collect();
                    References { functions, ..References::default() }
                }
                _ => References::default(),
            };
            this.bodies.push(references);
        }
        for (index, variable) in ptx.variables.all.iter().enumerate() {
            let text = variable.initialiser.map_or("", |span| span.of(ptx.text));
            let references = this.read_initialiser(ptx, text, !variable.stays_behind());
            this.initialisers.push(references);
            match variable.scope {
                Scope::Module => {}
                Scope::Family => this.families.push(index),
                Scope::Function(item) => {
                    this.bodies[item].variables.push((index, PASSED));
                    this.bodies[item].is_tied_to_module |= variable.stays_behind();
                }
            }
        }
        let uses = this.bodies.iter().chain(&this.initialisers).flat_map(|it| &it.variables);
        let escapes = |&&(index, fate): &&(usize, Fate)| {
            fate & (STORED | PASSED) != 0 && !ptx.variables.all[index].is_fixed
        };
        let mut in_bodies = this.bodies.iter().flat_map(|it| &it.variables);
        this.stores_constant_address =
            in_bodies.any(|&(index, fate)| fate & STORED != 0 && ptx.variables.all[index].is_constant);
        this.escaped = uses.filter(escapes).map(|&(index, _)| index).collect();
        for list in [&mut this.escaped, &mut this.pointed_to] {
            list.sort_unstable();
            list.dedup();
        }
        this
    }

    fn read_function(&mut self, ptx: Ptx<'_>, whole: Span, function: &Signature) -> References {
        let Some(body) = function.body else { return References::default() };
        let flow = Flow::of(ptx.text, body);
        let mut head = words(Span { start: whole.start, end: body.start }.of(ptx.text));
        let hides_variable = head.any(|(name, _)| ptx.variables.left_behind(name).is_some());
        let mut it = References {
            functions: flow.callees.iter().flat_map(|name| ptx.functions(name)).collect(),
            calls_through_pointers: function.calls_through_pointers,
            is_tied_to_module: function.calls_through_pointers
                || hides_variable
                || !can_rebase(ptx.text, body, ptx.variables),
            ..References::default()
        };
        for value in &flow.values {
            it.loaded |= if value.name == LOADED { value.fate } else { 0 };
            self.take_address(ptx, value.name, value.fate, &mut it);
        }
        it
    }

    /// `is_copied` is whether the variable goes with a kernel to another module.
    fn read_initialiser(&mut self, ptx: Ptx<'_>, text: &str, is_copied: bool) -> References {
        let mut it = References::default();
        for (name, _) in words(text) {
            self.take_address(ptx, name, STORED, &mut it);
            if let Some(target) = ptx.variables.left_behind(name) {
                it.is_tied_to_module |= is_copied || ptx.variables.all[target].is_constant;
            }
        }
        it
    }

    fn take_address(&mut self, ptx: Ptx<'_>, name: &str, fate: Fate, references: &mut References) {
        references.variables.extend(ptx.variables.find(name).map(|variable| (variable, fate)));
        for function in ptx.functions(name) {
            // The address of a function means something only in its own module.
            references.is_tied_to_module = true;
            self.pointed_to.push(function);
        }
    }

    /// The usage of the kernel that is this item.
    pub fn of_kernel(&self, table: &VariableTable, kernel: usize) -> KernelUsage {
        let mut fates = BTreeMap::from_iter(self.families.iter().map(|&variable| (variable, PASSED)));
        let (mut loaded, mut is_tied, mut follows_pointers) = (0, !fates.is_empty(), false);
        let (mut unread, mut reached) = (vec![&self.bodies[kernel]], HashSet::from([kernel]));
        while let Some(references) = unread.pop() {
            loaded |= references.loaded;
            is_tied |= references.is_tied_to_module;
            let is_first =
                references.calls_through_pointers && !std::mem::replace(&mut follows_pointers, true);
            let callees =
                references.functions.iter().chain(if is_first { &self.pointed_to[..] } else { &[] });
            unread.extend(callees.filter(|&&item| reached.insert(item)).map(|&item| &self.bodies[item]));
            for &(variable, fate) in &references.variables {
                *fates.entry(variable).or_insert_with(|| {
                    unread.push(&self.initialisers[variable]);
                    READ
                }) |= fate;
            }
        }
        // To copy a pointer from one place to another touches nothing that it points to.
        if loaded & !STORED != 0 {
            is_tied |= self.stores_constant_address;
            self.escaped.iter().for_each(|&variable| *fates.entry(variable).or_default() |= loaded & !STORED);
        }
        KernelUsage::new(table, fates, is_tied)
    }
}

impl Ptx<'_> {
    /// The items that declare or define the function of this name.
    fn functions(self, name: &str) -> impl Iterator<Item = usize> {
        let is_function =
            move |&item: &usize| matches!(self.items[item].kind, ItemKind::Function(_) | ItemKind::Alias(_));
        self.declarations.named(name).iter().copied().filter(is_function)
    }
}

#[cfg(test)]
mod tests {
    use crate::backend::Access;
    use crate::{Module, Param};

    /// What the kernel with this body does with each variable, such as `r:x w:y`, and `tied` if it is.
    fn usage(others: &str, body: &str) -> String {
        let text = format!(
            ".version 8.0 .global .u32 x[4], y; .const .u32 c[4]; .global .b8 $str$1[2] = {{65}};
             .extern .func vprintf(.param .b64 a, .param .b64 b); {others} .entry k(.param .u64 p) {{ {body} }}"
        );
        let module = Module::from_ptx(text).unwrap();
        let usage = module.kernel("k", [Param::Scalar]).unwrap().usage();
        let describe = |&(index, access): &(usize, Access)| {
            format!("{}:{}", if access.writes() { 'w' } else { 'r' }, module.variables().all[index].name)
        };
        let tied = usage.is_tied_to_module.then(|| "tied".into());
        Vec::from_iter(usage.variables.iter().map(describe).chain(tied)).join(" ")
    }

    #[test]
    fn addresses_are_followed_through_registers() {
        for (body, expected) in [
            ("ld.param.u64 %p, [p]; st.u32 [%p], 1;", ""),
            ("ld.global.u32 %r, [x+4]; st.global.u32 [y], %r;", "r:x w:y"),
            ("mov.u64 %a, x; add.u64 %b, %a, %i; ld.global.nc.u32 %r, [%b]; st.u32 [%p], %r;", "r:x"),
            ("L: st.u32 [%b], 1; selp.b64 %b, %a, %p, %q; cvta.global.u64 %a, x; bra L;", "w:x"),
            ("mov.u64 %a, x; setp.eq.u64 %q, %a, %p; selp.u32 %r, 1, 0, %q; st.u32 [%p], %r;", "r:x"),
            ("mov.u64 %a, x; mov.b64 {%l, %h}, %a; st.u32 [%p], %h;", "w:x"),
            ("atom.global.add.u32 %r, [y], 1; cp.async.ca.shared.global [%s], [x], 4;", "r:x w:y"),
            ("cvta.const.u64 %a, c; st.u64 [%p], %a;", "r:c"),
            ("mov.u64 %a, $str$1; st.local.u64 [%l], %a;", "r:$str$1"),
            ("mov.u64 %a, x; st.param.b64 [a], %a; call.uni (r), vprintf, (a, b);", "r:x"),
            ("mov.u64 %a, x; novel.op %r, %a ? 1;", "w:x"),
            ("mov.u64 %a, x; tex.1d.v4.f32.s32 {%r, %s, %t, %u}, [%a, {%i}];", "w:x"),
            ("mov.u32 %a, c; ld.const.u32 %r, [%a];", "r:c tied"),
            (".reg .b32 %s<2>; mov.u64 %a, c; cvt.u32.u64 %s1, %a; ld.const.u32 %r, [%s1];", "r:c tied"),
            (".global .u32 own; ld.u32 %r, [own];", "w:own tied"),
        ] {
            assert_eq!(usage("", body), expected, "{body}");
        }
    }

    #[test]
    fn functions_and_pointers_in_memory_count() {
        let writes = ".func f() { st.u32 [y], 1; } .func g(); .alias g, f;";
        let leaks = ".entry leak(.param .u64 p) { mov.u64 %a, x; st.u64 [%p], %a; }";
        let table = ".func f() { st.u32 [y], 1; } .global .u64 table[1] = {f};";
        for (others, body, expected) in [
            (writes, "ret;", ""),
            (writes, "call g;", "w:y"),
            (writes, "mov.u64 %a, x; st.param.b64 [a], %a; call f, (a);", "w:x w:y"),
            (".func (.param .b64 r) f() { mov.u64 %a, x; st.param.b64 [r], %a; }", "call (r), f;", "w:x"),
            (".global .u64 to = generic(y);", "ld.u64 %a, [to];", "w:y r:to"),
            (".global .u64 to = generic(c);", "ld.u64 %a, [to];", "r:c r:to tied"),
            (".global .u64 to = generic(c);", "ld.const.u32 %r, [c];", "r:c"),
            (
                &leaks.replace("mov.u64 %a, x", "cvta.const.u64 %a, c"),
                "ld.u64 %a, [%p]; ld.u32 %r, [%a];",
                "r:c tied",
            ),
            (leaks, "ld.u32 %r, [x];", "r:x"),
            (leaks, "ld.u64 %a, [%p]; st.u64 [%p+8], %a;", ""),
            (leaks, "ld.u64 %a, [%p]; ld.u32 %r, [%a];", "r:x"),
            (leaks, "ld.u64 %a, [%p]; red.add.u32 [%a+4], 1;", "w:x"),
            (table, "ld.u32 %r, [x];", "r:x"),
            (table, "kind: .callprototype _ (); call %f, (), kind;", "w:y tied"),
            (".global .u32 many<4>;", "ret;", "w:many tied"),
        ] {
            assert_eq!(usage(others, body), expected, "{others} {body}");
        }
    }
}
