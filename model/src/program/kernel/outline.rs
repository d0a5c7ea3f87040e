//! The top-level declarations of a PTX module, so that part of it can be copied without reading the rest.

use std::collections::{BTreeSet, HashMap};
use std::iter::Peekable;
use std::ops::Range;

use smallvec::SmallVec;

use super::tokens::{Token, tokens};

const STRINGS: &str = ".debug_str";

#[derive(Default)]
pub(crate) struct Outline {
    /// In the order of the text.
    items: Vec<Item>,
    /// A function may be declared before it is defined.
    by_name: HashMap<Box<str>, SmallVec<[usize; 1]>>,
    /// What declares no name, such as `.target` and `.file`. Every excerpt has these.
    unnamed: Vec<usize>,
    calls_through_pointers: bool,
}

struct Item {
    range: Range<usize>,
    /// One of the names of inlined functions that line information refers to.
    is_string: bool,
}

/// Some declarations, with all that they refer to.
pub(crate) struct Excerpt<'a> {
    outline: &'a Outline,
    text: &'a str,
    items: BTreeSet<usize>,
    /// Whether it has variables or addresses of functions, which only mean something within one module.
    pub has_state: bool,
}

impl Outline {
    pub fn of(text: &str) -> Self {
        let (mut this, mut rest) = (Self::default(), tokens(text).peekable());
        while let Some(first) = rest.next() {
            match first.text {
                ".section" => this.add_section(&mut rest),
                word if starts_declaration(word) => this.add_declaration(first, &mut rest),
                _ => this.add_directives(first, &mut rest),
            }
        }
        this
    }

    /// What every module needs. `text` is the one that this is the outline of.
    pub fn excerpt<'a>(&'a self, text: &'a str) -> Excerpt<'a> {
        let mut excerpt = Excerpt { outline: self, text, items: BTreeSet::new(), has_state: false };
        for &index in &self.unnamed {
            excerpt.items.insert(index);
            excerpt.add_needs_of(&text[self.items[index].range.clone()]);
        }
        excerpt
    }

    fn add<'a>(&mut self, item: Item, names: impl IntoIterator<Item = &'a str>) {
        let (index, mut is_named) = (self.items.len(), false);
        for name in names {
            self.by_name.entry(name.into()).or_default().push(index);
            is_named = true;
        }
        self.unnamed.extend((!is_named).then_some(index));
        self.items.push(item);
    }

    fn add_directives<'a>(&mut self, first: Token<'a>, rest: &mut Peekable<impl Iterator<Item = Token<'a>>>) {
        let mut range = first.start..first.end();
        while let Some(token) = rest.next_if(|it| it.text != ".section" && !starts_declaration(it.text)) {
            // The target `debug` demands the sections that an excerpt leaves out.
            if token.text == "," && rest.next_if(|it| it.text == "debug").is_some() {
                break;
            }
            range.end = token.end();
        }
        self.add(Item { range, is_string: false }, []);
    }

    fn add_declaration<'a>(&mut self, first: Token<'a>, rest: impl Iterator<Item = Token<'a>>) {
        let (mut names, mut end, mut depth) = (Vec::new(), first.end(), 0usize);
        let (mut is_initialiser, mut in_pragma, mut is_numbered) = (false, false, false);
        for token in rest {
            end = token.end();
            self.calls_through_pointers |= describes_pointer_call(token.text);
            match (token.text, depth) {
                ("(" | "[" | "{", _) => depth += 1,
                ("}", 1) if !is_initialiser => break,
                (")" | "]" | "}", _) => depth = depth.saturating_sub(1),
                (_, 1..) => {}
                (".pragma", _) => in_pragma = true,
                (";", _) if in_pragma => in_pragma = false,
                (";", _) => break,
                ("=" | ",", _) => is_initialiser = token.text == "=",
                // `x<4>` declares `x0` to `x3`.
                ("<", _) => is_numbered = true,
                (word, _) if !is_initialiser && is_name(word) => names.push(word),
                _ => {}
            }
        }
        // The second name of an `.alias` is the function that it refers to.
        names.truncate(if is_numbered {
            0
        } else if first.text == ".alias" {
            1
        } else {
            names.len()
        });
        self.add(Item { range: first.start..end, is_string: false }, names);
    }

    /// Keeps only the strings. The other sections describe every function, for a debugger.
    fn add_section<'a>(&mut self, rest: &mut Peekable<impl Iterator<Item = Token<'a>>>) {
        let has_strings = rest.next().is_some_and(|name| name.text == STRINGS);
        let mut body =
            rest.skip_while(|it| it.text != "{").skip(1).take_while(|it| it.text != "}").peekable();
        while let Some(first) = body.next() {
            let mut range = first.start..first.end();
            while let Some(token) = body.next_if(|it| !is_name(it.text)) {
                range.end = token.end();
            }
            if has_strings {
                let label = is_name(first.text).then_some(first.text);
                self.add(Item { range, is_string: true }, label.into_iter().chain([STRINGS]));
            }
        }
    }
}

impl Excerpt<'_> {
    /// Adds the declarations of the names in `code`, and so on for the names in those.
    pub fn add_needs_of(&mut self, code: &str) {
        let mut unread = vec![code];
        while let Some(code) = unread.pop() {
            let mut previous: Option<Token<'_>> = None;
            for token in tokens(code) {
                // A pointer may lead to any function, and another kernel may have made it or may call it.
                if self.outline.calls_through_pointers
                    && (token.text == ".func" || describes_pointer_call(token.text))
                {
                    self.has_state = true;
                    return self.items.extend(0..self.outline.items.len());
                }
                // Joined to an instruction, or after `.ptr`, a state space declares nothing.
                let stands_alone = previous.is_none_or(|it| it.end() < token.start && it.text != ".ptr");
                self.has_state |= stands_alone && matches!(token.text, ".global" | ".const");
                previous = Some(token);
                for &index in self.outline.by_name.get(token.text).into_iter().flatten() {
                    if self.items.insert(index) {
                        unread.push(&self.text[self.outline.items[index].range.clone()]);
                    }
                }
            }
        }
    }

    /// The text of a module that ends with `added`. With `keep_lines`, each declaration stays on its line.
    pub fn write(&self, added: &str, keep_lines: bool) -> String {
        let (mut code, mut strings, mut end) = (String::new(), String::new(), 0);
        for Item { range, is_string } in self.items.iter().map(|&index| &self.outline.items[index]) {
            if *is_string {
                strings.extend(["\n", &self.text[range.clone()]]);
                continue;
            }
            let breaks = if keep_lines { self.text[end..range.start].matches('\n').count() } else { 1 };
            code.extend(std::iter::repeat_n("\n", breaks).chain([" ", &self.text[range.clone()]]));
            end = range.end;
        }
        code += added;
        if !strings.is_empty() {
            code.extend(["\n.section ", STRINGS, "\n{", &strings, "\n}"]);
        }
        code
    }
}

fn starts_declaration(word: &str) -> bool {
    const LINKAGE: [&str; 4] = [".visible", ".extern", ".weak", ".common"];
    LINKAGE.contains(&word)
        || [".entry", ".func", ".alias", ".global", ".const", ".shared", ".local"].contains(&word)
}

fn describes_pointer_call(word: &str) -> bool {
    matches!(word, ".callprototype" | ".calltargets")
}

fn is_name(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_alphabetic() || "_$%".contains(first))
}

#[cfg(test)]
mod tests {
    use super::*;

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

    fn excerpt(name: &str, keep_lines: bool) -> (String, bool) {
        let outline = Outline::of(MODULE);
        let mut excerpt = outline.excerpt(MODULE);
        excerpt.add_needs_of(name);
        (excerpt.write("", keep_lines), excerpt.has_state)
    }

    #[test]
    fn an_excerpt_has_what_its_kernel_reaches_and_no_more() {
        let (text, has_state) = excerpt("pure", false);
        for part in [".address_size 64", "helper(.param .b32 x);", "{ ret; }", "scratch[];", "k.cu", "97,0"] {
            assert!(text.contains(part), "{part} is not in {text}");
        }
        assert!(
            ["stateful", "table", "98", ", debug", ".debug_info"].iter().all(|part| !text.contains(part))
        );
        assert!(!has_state);

        let (text, has_state) = excerpt("stateful", true);
        assert!(has_state && text.contains("count;") && !text.contains("helper"), "{text}");
        let line = |text: &str| text.lines().position(|line| line.contains("entry stateful"));
        assert_eq!(line(&text), line(MODULE));
    }

    #[test]
    fn any_text_has_an_outline() {
        for end in 0..MODULE.len() {
            let text = &MODULE[..end];
            let outline = Outline::of(text);
            let mut excerpt = outline.excerpt(text);
            excerpt.add_needs_of(text);
            assert_eq!(excerpt.write("", true).contains("entry pure"), text.contains("entry pure"), "{text}");
        }
    }
}
