//! Joins the text of several modules into one.

use super::lexer::{Lexer, Token};
use super::parser::Result;
use super::{Item, ItemKind, Number, Span, outline, target, version};
use std::collections::HashSet;
use std::fmt::Write;

#[derive(Clone, Copy, PartialEq)]
enum Linkage {
    Private,
    Extern,
    Weak,
    Visible,
}

/// One module with the definitions of all. Private names get a suffix where they clash, and of weak
/// definitions one is kept. It leaves a name that is defined twice, or never, for a parser to refuse.
pub fn link(texts: &[&str]) -> Result<String> {
    let texts = Vec::from_iter(texts.iter().map(|text| text.trim_end_matches('\0')));
    let modules: Vec<_> = texts.iter().map(|&text| Ok((text, outline(text)?))).collect::<Result<_>>()?;
    let all = || modules.iter().flat_map(|(text, items)| items.iter().map(move |item| (*text, item)));
    let defined_as = |wanted: fn(Linkage) -> bool| -> HashSet<&str> {
        let items = all().filter(|&(text, item)| wanted(linkage(text, item)) && is_definition(item));
        items.flat_map(|(text, item)| names(text, item)).collect()
    };
    let (public, mut defined) =
        (defined_as(|it| it != Linkage::Private), defined_as(|it| it == Linkage::Visible));
    let mut taken: HashSet<&str> = all()
        .filter(|&(text, item)| linkage(text, item) != Linkage::Private)
        .flat_map(|(text, item)| names(text, item))
        .collect();

    let (major, minor) = texts.iter().filter_map(|text| Some(version(text)?.0)).max().unwrap_or((7, 0));
    let (high, low) = texts.iter().filter_map(|text| target(text)).max().unwrap_or((7, 0));
    let mut linked = format!(".version {major}.{minor}\n.target sm_{high}{low}\n.address_size 64\n");
    let mut first_file = 0;
    for (index, (text, items)) in modules.iter().enumerate() {
        let private = items.iter().filter(|item| linkage(text, item) == Linkage::Private);
        let private: HashSet<&str> = private.flat_map(|item| names(text, item)).collect();
        let clashes = private.into_iter().filter(|name| !taken.insert(name)).collect();
        let mut rewriter = Rewriter { text, index, clashes, first_file, last_file: first_file };
        for item in items {
            let is_kept = match (&item.kind, linkage(text, item)) {
                (ItemKind::DebugString(_), _) => false,
                (ItemKind::Variables(_), Linkage::Extern) => !names(text, item).all(|it| public.contains(it)),
                (_, Linkage::Weak) if is_definition(item) => names(text, item).all(|it| defined.insert(it)),
                _ => true,
            };
            if is_kept {
                rewriter.copy(item.span, &mut linked);
            }
        }
        first_file = rewriter.last_file + 1;
    }
    Ok(linked)
}

fn linkage(text: &str, item: &Item) -> Linkage {
    match Lexer::new(text, item.span.start as usize).next().1.of(text) {
        ".extern" => Linkage::Extern,
        ".weak" | ".common" => Linkage::Weak,
        ".visible" => Linkage::Visible,
        _ => Linkage::Private,
    }
}

fn is_definition(item: &Item) -> bool {
    match &item.kind {
        ItemKind::Function(function) => function.body.is_some(),
        ItemKind::Variables(variables) => !variables.is_extern,
        _ => false,
    }
}

fn names<'a>(text: &'a str, item: &'a Item) -> impl Iterator<Item = &'a str> {
    let (function, variables) = match &item.kind {
        ItemKind::Function(function) => (Some(function.name), &[][..]),
        ItemKind::Variables(variables) => (None, &variables.declarators[..]),
        _ => (None, &[][..]),
    };
    function.into_iter().chain(variables.iter().map(|it| it.name)).map(|name| name.of(text))
}

/// Gives one module's private names and source files their places in the whole.
struct Rewriter<'a> {
    text: &'a str,
    index: usize,
    clashes: HashSet<&'a str>,
    first_file: i64,
    last_file: i64,
}

impl Rewriter<'_> {
    fn copy(&mut self, span: Span, out: &mut String) {
        let text = span.of(self.text);
        let (mut lexer, mut copied, mut before) = (Lexer::new(text, 0), 0, "");
        loop {
            let (token, at) = lexer.next();
            let word = at.of(text);
            let is_header = |word| matches!(word, ".version" | ".target" | ".address_size");
            let replacement = match token {
                Token::End => break,
                _ if is_header(word) || is_header(before) => Some(String::new()),
                // A bare number would not do: nvcc's strings are `$str`, `$str$1` and so on.
                Token::Word if self.clashes.contains(word) => Some(format!("{word}$input{}", self.index)),
                Token::Number(Number::Int(file)) if matches!(before, ".file" | ".loc" | "inlined_at") => {
                    let file = self.first_file + i64::from(file as u32);
                    self.last_file = self.last_file.max(file);
                    Some(file.to_string())
                }
                _ => None,
            };
            if let Some(replacement) = replacement {
                _ = write!(out, "{}{replacement}", &text[copied..at.start as usize]);
                copied = at.end as usize;
            }
            before = word;
        }
        _ = writeln!(out, "{}", &text[copied..]);
    }
}
