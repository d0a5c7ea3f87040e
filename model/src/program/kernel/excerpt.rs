//! Copies part of a PTX module, without reading the rest.

use std::collections::{BTreeSet, HashMap};

use greenroom_ptx_syntax::{Item, ItemKind, words};
use smallvec::SmallVec;

use super::flow::without_element;
use super::usage::Ptx;

const STRINGS: &str = ".debug_str";

/// The items of a module, by what they declare.
#[derive(Default)]
pub(super) struct Declarations {
    /// A function may be declared before it is defined.
    by_name: HashMap<Box<str>, SmallVec<[usize; 1]>>,
    /// What declares no name, such as `.target` and `.file`. Every excerpt has these.
    unnamed: Vec<usize>,
    calls_through_pointers: bool,
}

/// Some declarations, with all that they refer to.
pub(crate) struct Excerpt<'a> {
    ptx: Ptx<'a>,
    items: BTreeSet<usize>,
    /// Whether the module has variables that must not be copied.
    has_state: bool,
    /// Whether it names such variables, and so must be [rebased](super::rebase) before it is loaded.
    pub needs_addresses: bool,
    /// Whether it has every item, because the address of a function means something only in one module.
    pub is_whole: bool,
}

impl Declarations {
    pub fn of(text: &str, items: &[Item]) -> Self {
        let mut this = Self::default();
        for (index, item) in items.iter().enumerate() {
            let names: SmallVec<[&str; 2]> = match &item.kind {
                ItemKind::Function(function) => {
                    this.calls_through_pointers |= function.calls_through_pointers;
                    [function.name.of(text)].into_iter().collect()
                }
                ItemKind::Variables(it) if !it.declarators.iter().any(|it| it.is_family) => {
                    it.declarators.iter().map(|it| it.name.of(text)).collect()
                }
                ItemKind::Alias(name) => [name.of(text)].into_iter().collect(),
                ItemKind::DebugString(label) => label.iter().map(|it| it.of(text)).chain([STRINGS]).collect(),
                ItemKind::Variables(_) | ItemKind::Directives => SmallVec::new(),
            };
            this.unnamed.extend(names.is_empty().then_some(index));
            names.into_iter().for_each(|name| this.by_name.entry(name.into()).or_default().push(index));
        }
        this
    }

    pub fn named(&self, name: &str) -> &[usize] {
        self.by_name.get(name).map_or(&[], |items| items)
    }
}

impl<'a> Excerpt<'a> {
    /// What every module needs.
    pub(super) fn new(ptx: Ptx<'a>, has_state: bool) -> Self {
        let items = ptx.declarations.unnamed.iter().copied().collect();
        let mut excerpt = Self { ptx, items, has_state, needs_addresses: false, is_whole: false };
        for &index in &ptx.declarations.unnamed {
            excerpt.add_needs_of(ptx.items[index].span.of(ptx.text));
        }
        excerpt
    }

    /// Adds the declarations of the names in `code`, and so on for the names in those.
    pub fn add_needs_of(&mut self, code: &str) {
        let Ptx { text, items, declarations, variables } = self.ptx;
        // With state, no kernel that takes or calls a function's address is rewritten.
        let may_need_all = declarations.calls_through_pointers && !self.has_state;
        let mut unread = vec![code];
        while let Some(code) = unread.pop() {
            for (word, _) in words(code) {
                // A pointer may lead to any function, and another kernel may have made it or may call it.
                if may_need_all && matches!(word, ".func" | ".callprototype" | ".calltargets") {
                    self.is_whole = true;
                    return self.items.extend(0..items.len());
                }
                // Even a load that names no variable cannot use the other module's constant memory.
                self.needs_addresses |= self.has_state && word.split('.').skip(1).any(|part| part == "const");
                let name = if word == STRINGS { word } else { without_element(word) };
                if self.has_state && variables.left_behind(name).is_some() {
                    self.needs_addresses = true;
                    continue;
                }
                let added = declarations.named(name).iter().filter(|&&index| self.items.insert(index));
                unread.extend(added.map(|&index| items[index].span.of(text)));
            }
        }
    }

    /// The text of a module that ends with `added`.
    pub fn write(&self, added: &str) -> String {
        let (text, mut code, mut strings, mut end) = (self.ptx.text, String::new(), String::new(), 0);
        for Item { span, kind } in self.items.iter().map(|&index| &self.ptx.items[index]) {
            if let ItemKind::DebugString(_) = kind {
                strings.extend(["\n", span.of(text)]);
                continue;
            }
            // A whole one runs kernels that are not rewritten too, and findings give their lines.
            let breaks = if self.is_whole { text[end..span.start as usize].matches('\n').count() } else { 1 };
            code.extend(std::iter::repeat_n("\n", breaks).chain([" ", span.of(text)]));
            end = span.end as usize;
        }
        code += added;
        if !strings.is_empty() {
            code.extend(["\n.section ", STRINGS, "\n{", &strings, "\n}"]);
        }
        code
    }
}

#[cfg(test)]
mod tests {
    use crate::Module;

    const MODULE: &str = r#".version 8.0
.target sm_80, debug
.address_size 64
.func (.param .b32 out) helper(.param .b32 x);
.global .align 4 .u32 table[2] = {1, 2}, count;
.global .u64 pointer = generic(table);
.extern .shared .b8 scratch[];
.visible .entry pure(.param .u64 .ptr .global p) .maxntid 32 .pragma "nounroll";
{ .loc 1 2 3, function_name $L__a, inlined_at 1 1 1
  ld.global.u32 %r, [scratch]; { call helper, (x); } }
.visible .entry stateful() { ld.global.u64 %a, [pointer]; }
.func (.param .b32 out) helper(.param .b32 x) { ret; }
.file 1 "k.cu"
.section .debug_str { $L__a: .b8 97,0 $L__b: .b8 98,0 }
.section .debug_info { .b64 stateful }
"#;

    /// The text, and whether it needs addresses.
    fn excerpt(module: &str, name: &str) -> (String, bool) {
        let module = Module::from_ptx(module).unwrap();
        let mut excerpt = module.excerpt().unwrap();
        excerpt.add_needs_of(name);
        (excerpt.write(""), excerpt.needs_addresses)
    }

    #[test]
    fn an_excerpt_has_what_its_kernel_reaches_and_no_more() {
        let (text, needs_addresses) = excerpt(MODULE, "pure");
        for part in [".address_size 64", "helper(.param .b32 x);", "{ ret; }", "scratch[];", "k.cu", "97,0"] {
            assert!(text.contains(part), "{part} is not in {text}");
        }
        assert!(
            ["stateful", "table", "98", ", debug", ".debug_info"].iter().all(|part| !text.contains(part))
        );
        assert!(!needs_addresses);

        let (text, needs_addresses) = excerpt(MODULE, "stateful");
        assert!(needs_addresses && !text.contains("table") && !text.contains("helper"), "{text}");
    }

    #[test]
    fn an_excerpt_does_not_grow_with_the_rest_of_its_module() {
        let others =
            String::from_iter((0..100).map(|n| format!(".entry k{n}() {{\nst.u32 [count], 1;\n}}\n")));
        let longer = MODULE.replace(".visible .entry stateful", &format!("{others}.visible .entry stateful"));
        assert_eq!(excerpt(&longer, "stateful"), excerpt(MODULE, "stateful"));
    }

    #[test]
    fn a_whole_excerpt_keeps_its_lines() {
        let module =
            ".version 8.0\n\n// A comment\n.func f() { ret; }\n\n.entry k() { p: .callprototype _ (); }";
        let line = |text: &str| text.lines().position(|line| line.contains("entry k"));
        assert_eq!(line(&excerpt(module, "f").0), line(module));
    }

    #[test]
    fn any_text_that_is_taken_has_an_excerpt() {
        for text in (0..MODULE.len()).map(|end| &MODULE[..end]).filter(|text| Module::from_ptx(text).is_ok())
        {
            assert_eq!(excerpt(text, text).0.contains("entry pure"), text.contains("entry pure"), "{text}");
        }
    }
}
