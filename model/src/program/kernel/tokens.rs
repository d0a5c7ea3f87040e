//! Splits PTX into words and punctuation, without judging them.

/// A word, a directive such as `.param`, a string or one other character.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub text: &'a str,
    pub start: usize,
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }
}

/// The tokens of `text`, less comments and preprocessor lines.
pub(crate) fn tokens(text: &str) -> impl Iterator<Item = Token<'_>> {
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let (start, rest) = (at, &text[at..]);
            let first = rest.chars().next()?;
            let ignored = ignored_len(rest, first);
            at += ignored.unwrap_or_else(|| token_len(rest, first));
            if ignored.is_none() {
                return Some(Token { text: &text[start..at], start });
            }
        }
    })
}

fn ignored_len(rest: &str, first: char) -> Option<usize> {
    if first.is_whitespace() {
        Some(first.len_utf8())
    } else if first == '#' || rest.starts_with("//") {
        Some(rest.find('\n').unwrap_or(rest.len()))
    } else {
        rest.strip_prefix("/*").map(|comment| comment.find("*/").map_or(rest.len(), |end| end + 4))
    }
}

fn token_len(rest: &str, first: char) -> usize {
    let in_word = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '$' | '%');
    if first == '"' {
        let mut escaped = false;
        let end = rest[1..].find(|c| {
            let ends = c == '\n' || (c == '"' && !escaped);
            escaped = c == '\\' && !escaped;
            ends
        });
        end.map_or(rest.len(), |end| end + 2)
    } else if first == '.' || in_word(first) {
        rest[1..].find(|c| !in_word(c)).map_or(rest.len(), |end| end + 1)
    } else {
        first.len_utf8()
    }
}

/// The value of an integer literal in any of PTX's bases.
pub(crate) fn integer(text: &str) -> Option<u32> {
    let text = text.strip_suffix('U').unwrap_or(text);
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        [b'0', b'b' | b'B', ..] => (&text[2..], 2),
        [b'0', ..] => (text, 8),
        _ => (text, 10),
    };
    u32::from_str_radix(digits, radix).ok()
}
