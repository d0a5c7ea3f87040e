//! The headers that a source may depend on.
//!
//! NVRTC does not say what it read. So this follows every `#include` and `__has_include`, whatever
//! conditions stand around it, into every folder where the file could be: more than is read, never less.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

pub(crate) struct Search<'a> {
    pub user: &'a [PathBuf],
    pub toolkit: &'a [PathBuf],
}

impl Search<'_> {
    /// Calls `found` with each header and its contents, in a fixed order. It gives `None` if one of
    /// the user's files names a header by a macro, in which case some may have been missed.
    pub fn visit(&self, name: &Path, source: &str, mut found: impl FnMut(&Path, &[u8])) -> Option<()> {
        let (mut seen, mut is_complete) = (HashSet::new(), true);
        let mut unread = vec![(name.to_owned(), source.to_owned())];
        while let Some((path, text)) = unread.pop() {
            let text = text.replace("\\\r\n", "").replace("\\\n", "");
            let is_toolkits = self.toolkit.iter().any(|folder| path.starts_with(folder));
            is_complete &= is_toolkits || mentions(&text).all(|header| header.is_some());
            for header in mentions(&text).flatten().chain(defined(if is_toolkits { "" } else { &text })) {
                let beside = [path.parent().unwrap_or(Path::new("")), Path::new("")];
                let folders =
                    beside.into_iter().chain(self.user.iter().chain(self.toolkit).map(PathBuf::as_path));
                for candidate in folders.map(|folder| folder.join(header)).filter(|path| path.is_file()) {
                    if seen.insert(candidate.canonicalize().ok()?) {
                        let bytes = fs::read(&candidate).ok()?;
                        found(&candidate, &bytes);
                        unread.push((candidate, String::from_utf8_lossy(&bytes).into_owned()));
                    }
                }
            }
        }
        is_complete.then_some(())
    }
}

/// Each header that `text` names, with `None` for one that is not spelled out.
fn mentions(text: &str) -> impl Iterator<Item = Option<&str>> {
    text.match_indices("include").filter_map(|(at, word)| {
        let before = text[..at].trim_end_matches([' ', '\t']);
        let after = &text[at + word.len()..];
        let after = after.strip_prefix("_next").unwrap_or(after).trim_start_matches([' ', '\t']);
        let operand = if before.ends_with("__has_") {
            after.strip_prefix('(')?.trim_start()
        } else {
            (before.ends_with('#') || before.ends_with("*/")).then_some(after)?
        };
        let spelled = |open, close| Some(operand.strip_prefix(open)?.split_once(close)?.0);
        Some(spelled('"', '"').or_else(|| spelled('<', '>')))
    })
}

/// What macros spell as a header would be, since an `#include` may use one.
fn defined(text: &str) -> impl Iterator<Item = &str> {
    let definitions =
        text.lines().filter_map(|line| line.trim().strip_prefix('#')?.trim().strip_prefix("define"));
    definitions.filter_map(|line| line.split(['"', '<', '>']).nth(1)).filter(|name| name.contains('.'))
}
