//! Findings as text, with their source lines.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{self as snippets, AnnotationKind, Element, Group, Origin, Renderer, Snippet};

use super::source::Sources;
use super::{BufferInfo, Finding, Level, Site, demangled};

/// The most characters that are shown of a line.
const LONGEST_LINE: usize = 200;
/// Wide enough that the renderer cuts no line to make room for its label.
const WIDTH: usize = 1 << 16;

/// A line of code, and the part of it that a site is about.
#[derive(PartialEq)]
struct Excerpt {
    file: String,
    line: u32,
    text: String,
    span: Range<usize>,
}

impl Excerpt {
    /// The site's source line, or its line of PTX if the compiler recorded none.
    fn of(site: &Site, sources: &Sources) -> Option<Self> {
        match (&site.source, &site.ptx) {
            (Some(at), _) => Self::new(&at.file, at.line, at.column, &sources.line(at)?),
            (None, Some(ptx)) => Self::new("<PTX>", ptx.line, 0, &demangled(ptx.text.clone())),
            (None, None) => None,
        }
    }

    /// `None` if the line has nothing at that column, as when the file has changed.
    fn new(file: &str, line: u32, column: u32, text: &str) -> Option<Self> {
        let text = text.trim_end();
        let end = text.char_indices().nth(LONGEST_LINE).map_or(text.len(), |(end, _)| end);
        let cut = if end < text.len() { "..." } else { "" };
        let text = printable(&text[..end]);
        let from_column = text.char_indices().skip(column.saturating_sub(1) as usize);
        let (start, _) = { from_column }.find(|(_, it)| !it.is_whitespace())?;
        // Compilers say where an expression starts, and not where it ends.
        let rest = &text[start..];
        let len = if text[..start].trim().is_empty() { statement(rest) } else { token(rest) };
        Some(Self { file: printable(file), line, text: text + cut, span: start..start + len })
    }
}

/// The length of the code that starts a line, less any comment.
fn statement(code: &str) -> usize {
    code.find(" //").map_or(code.len(), |comment| code[..comment].trim_end().len())
}

/// The length of the word or the sign that starts `code`.
fn token(code: &str) -> usize {
    match code.find(|it: char| !it.is_alphanumeric() && it != '_') {
        Some(0) => code.ceil_char_boundary(1),
        end => end.unwrap_or(code.len()),
    }
}

/// The text with a visible sign for each character that a terminal would obey. Tabs stay.
fn printable(text: &str) -> String {
    let shown = |it: char| match it {
        '\t' => it,
        // Unicode has a picture for each of these.
        '\0'..' ' => char::from_u32(0x2400 + u32::from(it)).unwrap_or(char::REPLACEMENT_CHARACTER),
        // The other controls, the separators of lines, and what changes the direction of writing.
        '\x7f'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => char::REPLACEMENT_CHARACTER,
        _ => it,
    };
    text.chars().map(shown).collect()
}

/// As [`printable`], for a message that may have several lines.
pub(super) fn printable_lines(text: &str) -> String {
    Vec::from_iter(text.lines().map(printable)).join("\n")
}

impl Finding {
    pub(super) fn render(&self, renderer: Renderer) -> String {
        let level = if self.level == Level::Deny { snippets::Level::ERROR } else { snippets::Level::WARNING };
        let title = level.primary_title(printable_lines(&self.message)).id(self.kind.code());
        let remark = |name, text: &str| snippets::Level::NOTE.with_name(name).message(printable_lines(text));
        let remarks = (self.buffer.iter().map(|buffer| remark("buffer", &buffer.to_string())))
            .chain(self.notes.iter().map(|note| remark("note", note)))
            .chain(self.help.iter().map(|help| remark("help", help)))
            .chain(self.seed.map(|seed| remark("replay", &format!("GREENROOM_SEED={seed}"))));
        let group = Group::with_title(title).elements(self.site_elements()).elements(remarks);
        renderer.term_width(WIDTH).render(&[group])
    }

    /// The sites in their order, which may tell a story. Neighbours at one place share its excerpt.
    fn site_elements(&self) -> Vec<Element<'static>> {
        let sources = Sources::of(self);
        let excerpts = self.sites.iter().map(|site| (site, Excerpt::of(site, &sources)));
        let (mut excerpts, mut elements) = (excerpts.peekable(), Vec::new());
        while let Some((site, excerpt)) = excerpts.next() {
            let Some(excerpt) = excerpt else {
                elements.extend(site.source.iter().map(|at| {
                    let origin = Origin::path(printable(&at.file)).line(at.line as usize);
                    if at.column == 0 { origin } else { origin.char_column(at.column as usize) }.into()
                }));
                elements.push(snippets::Level::NOTE.no_name().message(printable(&site.description)).into());
                continue;
            };
            let label = |kind: AnnotationKind, site: &Site| {
                kind.span(excerpt.span.clone()).label(printable(&site.description))
            };
            let kind = if elements.is_empty() { AnnotationKind::Primary } else { AnnotationKind::Context };
            let mut labels = vec![label(kind, site)];
            while let Some((site, _)) = excerpts.next_if(|(_, next)| next.as_ref() == Some(&excerpt)) {
                labels.push(label(AnnotationKind::Context, site));
            }
            let Excerpt { file, line, text, .. } = excerpt;
            elements
                .push(Snippet::source(text).path(file).line_start(line as usize).annotations(labels).into());
        }
        elements
    }
}

/// It reads the source files for the lines that it shows, and has no colour.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(Renderer::plain()))
    }
}

impl fmt::Display for BufferInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{name:?}")?,
            None => write!(f, "allocation {}", self.allocation)?,
        }
        let host = if self.managed { "managed" } else { "pinned" };
        write!(f, ", {} bytes of {} memory", self.bytes, if self.pinned { host } else { "device" })?;
        match &self.created {
            Some(Site { description, source: Some(source), .. }) => {
                let (call, callers) =
                    description.split_at(description.find(", called from").unwrap_or(description.len()));
                write!(f, ", made by {call} at {source}{callers}")
            }
            _ => Ok(()),
        }
    }
}
