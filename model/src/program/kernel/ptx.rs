//! Finds the entries of a PTX module and their parameters. The rest of the text is the backend's to judge.

use std::iter::Peekable;
use std::ops::Range;

use super::tokens::{Token, integer, tokens};
use super::{Declared, Entry, Kind, Source};
use crate::error::ensure;
use crate::{Error, Result};

/// The text of a PTX file, however the editor or compiler encoded it.
pub(super) fn decode(bytes: &[u8]) -> Result<String> {
    ensure!(!bytes.starts_with(b"\x7fELF"), "this is a cubin or another ELF file, not PTX text");
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let text = text.trim_end_matches(|c: char| c == '\0' || c.is_whitespace());
    ensure!(!text.contains('\0'), "this is binary data, not PTX text: it holds a NUL byte");
    Ok(text.replace("\r\n", "\n").replace('\r', "\n") + "\n")
}

/// The major and minor number in the `.version` that starts a module, and where they stand.
pub fn ptx_version(text: &str) -> Option<((u32, u32), Range<usize>)> {
    let mut rest = tokens(text);
    let (_, major, minor) = (rest.next().filter(|it| it.text == ".version")?, rest.next()?, rest.next()?);
    Some(((major.text.parse().ok()?, minor.text.strip_prefix('.')?.parse().ok()?), major.start..minor.end()))
}

/// The compute capability in the `.target` that follows `.version`.
pub(super) fn target(text: &str) -> Option<(u32, u32)> {
    let name = tokens(text).take(16).find_map(|token| token.text.strip_prefix("sm_"))?;
    let number: u32 = name.trim_end_matches(char::is_alphabetic).parse().ok()?;
    Some((number / 10, number % 10))
}

pub(super) fn scan(text: &str) -> Result<Vec<Entry>> {
    let mut rest = tokens(text).peekable();
    match rest.peek() {
        None => return Err(Error::invalid("the PTX is empty")),
        Some(first) if first.text == ".version" => {}
        Some(_) if text.contains("__global__") => {
            return Err(Error::invalid("this is CUDA C, not PTX: compile it with NVRTC or `nvcc --ptx`"));
        }
        Some(first) => {
            let found: String = first.text.chars().take(40).collect();
            return Err(malformed(text, first, format!("PTX starts with `.version`, not {found:?}")));
        }
    }
    let mut entries = Vec::new();
    while let Some(token) = rest.next() {
        match token.text {
            ".entry" => entries.extend(entry(text, &token, &mut rest)?),
            "{" => drop(close_block(text, &token, &mut rest)?),
            _ => {}
        }
    }
    Ok(entries)
}

fn malformed(text: &str, at: &Token<'_>, problem: impl std::fmt::Display) -> Error {
    Error::invalid(format!("line {} of the PTX: {problem}", text[..at.start].matches('\n').count() + 1))
}

/// Skips to the end of the block that `open` starts.
fn close_block<'a>(text: &str, open: &Token<'_>, rest: impl Iterator<Item = Token<'a>>) -> Result<usize> {
    let mut depth = 1usize;
    for token in rest {
        match token.text {
            "{" => depth += 1,
            "}" if depth == 1 => return Ok(token.end()),
            "}" => depth -= 1,
            _ => {}
        }
    }
    Err(malformed(text, open, "this `{` is never closed; is the file cut short?"))
}

/// Reads an entry, or nothing where it is only declared.
fn entry<'a>(
    text: &str,
    keyword: &Token<'_>,
    rest: &mut Peekable<impl Iterator<Item = Token<'a>>>,
) -> Result<Option<Entry>> {
    let cut_short = || malformed(text, keyword, "the text ends inside this `.entry`; is the file cut short?");
    let name = rest.next().ok_or_else(cut_short)?;
    let mut parameters: Vec<Declared> = Vec::new();
    let mut list_end = name.end();
    if rest.next_if(|token| token.text == "(").is_some() {
        let mut list = Vec::new();
        list_end = loop {
            match rest.next().ok_or_else(cut_short)? {
                close if close.text == ")" => break close.start,
                token => list.push(token),
            }
        };
        for words in list.split(|token| token.text == ",").filter(|words| !words.is_empty()) {
            let start = parameters.last().map_or(0, Declared::end);
            parameters.push(parameter(words, start).ok_or_else(|| {
                malformed(text, &words[0], format!("parameter {} is malformed", parameters.len()))
            })?);
        }
    }
    let mut in_pragma = false;
    loop {
        let token = rest.next().ok_or_else(cut_short)?;
        match token.text {
            ".pragma" => in_pragma = true,
            ";" if in_pragma => in_pragma = false,
            ";" => {
                return Ok(None);
            }
            "{" => {
                let body = token.end()..close_block(text, &token, rest)?;
                let source = Source { list: name.end()..list_end, body };
                return Ok(Some(Entry { name: name.text.into(), parameters, source: Some(source) }));
            }
            _ => {}
        }
    }
}

/// Reads one declaration, such as `.param .align 8 .b8 name[16]`, placed at or after `start`.
fn parameter(words: &[Token<'_>], start: u32) -> Option<Declared> {
    let (mut name, mut element, mut align) = (None, None, 1);
    let (mut lanes, mut count, mut is_pointer) = (1, None, false);
    let mut words = words.iter().map(|token| token.text);
    while let Some(word) = words.next() {
        match word {
            // After `.ptr`, the alignment is that of what it points to.
            ".align" if is_pointer => drop(words.next()),
            ".align" => align = integer(words.next()?)?,
            ".ptr" => is_pointer = true,
            ".v2" => lanes = 2,
            ".v4" => lanes = 4,
            "[" => count = Some(count.unwrap_or(1u32).checked_mul(integer(words.next()?)?)?),
            "]" => {}
            _ if word.starts_with('.') => element = element.or(element_type(word)),
            _ => name = Some(word),
        }
    }
    let (kind, width) = element?;
    let align = align.max(width * lanes);
    let size = (width * lanes).checked_mul(count.unwrap_or(1))?;
    let offset = start.checked_next_multiple_of(align)?;
    offset.checked_add(size)?;
    let kind = if count.is_some() || lanes > 1 { Kind::Bits } else { kind };
    Some(Declared { name: name?.into(), offset, size, kind })
}

/// The kind and the bytes of a type such as `.u32`.
pub(crate) fn element_type(word: &str) -> Option<(Kind, u32)> {
    Some(match word {
        ".b8" => (Kind::Bits, 1),
        ".b16" | ".f16" | ".bf16" => (Kind::Bits, 2),
        ".b32" | ".f16x2" | ".bf16x2" => (Kind::Bits, 4),
        ".b64" | ".texref" | ".surfref" | ".samplerref" => (Kind::Bits, 8),
        ".b128" => (Kind::Bits, 16),
        // Compilers pass small floats in integers of their size.
        ".u8" | ".s8" | ".pred" => (Kind::Bits, 1),
        ".u16" | ".s16" => (Kind::Bits, 2),
        ".u32" | ".s32" => (Kind::Integer, 4),
        ".u64" | ".s64" => (Kind::Integer, 8),
        ".f32" => (Kind::Float, 4),
        ".f64" => (Kind::Float, 8),
        _ => return None,
    })
}
