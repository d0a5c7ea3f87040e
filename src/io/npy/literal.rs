//! The Python literals that a header is written in, as NumPy reads them: by `ast.literal_eval`,
//! after dropping the `L` of Python 2's integers. Floats, sets and bytes have no use in one.

/// Keeps recursion off the stack. Python's own limit is the same.
const MOST_DEPTH: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Literal {
    None,
    Bool(bool),
    Integer(i128),
    Text(String),
    Tuple(Vec<Literal>),
    List(Vec<Literal>),
    Dict(Vec<(Literal, Literal)>),
}

/// The literal that is all of `text`, or else what is wrong with it.
pub(super) fn parse(text: &str) -> Result<Literal, String> {
    let mut parser = Parser { rest: text, depth: 0 };
    match parser.value().filter(|_| parser.peek().is_none()) {
        Some(literal) => Ok(literal),
        None if parser.depth > MOST_DEPTH => Err("its values are nested too deeply".into()),
        None if parser.rest.is_empty() => Err("it ends too soon".into()),
        None => {
            Err(format!("it is no Python literal at {:?}", String::from_iter(parser.rest.chars().take(16))))
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

impl Parser<'_> {
    /// The next character that is not in a space, a comment or a line's continuation.
    fn peek(&mut self) -> Option<char> {
        loop {
            self.rest = self.rest.trim_start_matches(|c: char| c.is_ascii_whitespace());
            self.rest = match self.rest.as_bytes() {
                [b'#', ..] => self.rest.trim_start_matches(|c| !matches!(c, '\n' | '\r')),
                [b'\\', b'\n' | b'\r', ..] => &self.rest[1..],
                _ => return self.rest.chars().next(),
            };
        }
    }

    fn eat(&mut self, token: &str) -> bool {
        self.peek();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn value(&mut self) -> Option<Literal> {
        self.depth += 1;
        if self.depth > MOST_DEPTH {
            return None;
        }
        let value = if self.eat("(") {
            match self.items(")", Self::value)? {
                (mut items, false) if items.len() == 1 => items.remove(0),
                (items, _) => Literal::Tuple(items),
            }
        } else if self.eat("[") {
            Literal::List(self.items("]", Self::value)?.0)
        } else if self.eat("{") {
            let entry = |it: &mut Self| Some((it.value().filter(|_| it.eat(":"))?, it.value()?));
            Literal::Dict(self.items("}", entry)?.0)
        } else if let Some((_, sign)) = [("+", 1), ("-", -1)].into_iter().find(|(sign, _)| self.eat(sign)) {
            let Literal::Integer(number) = self.value()? else { return None };
            Literal::Integer(sign * number)
        } else if self.quote().is_some() {
            Literal::Text(self.strings()?)
        } else {
            self.word()?
        };
        self.depth -= 1;
        Some(value)
    }

    /// The items up to `close`, and whether a comma follows the last.
    fn items<T>(&mut self, close: &str, item: impl Fn(&mut Self) -> Option<T>) -> Option<(Vec<T>, bool)> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") {
                return self.eat(close).then_some((items, false));
            }
        }
        Some((items, true))
    }

    fn word(&mut self) -> Option<Literal> {
        let rest = self.rest.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let literal = match &self.rest[..self.rest.len() - rest.len()] {
            "None" => Literal::None,
            "True" => Literal::Bool(true),
            "False" => Literal::Bool(false),
            number => {
                let number = number.trim_end_matches('L').replace('_', "").to_ascii_lowercase();
                let mut radixes = [("0x", 16), ("0o", 8), ("0b", 2), ("", 10)].into_iter();
                let (digits, radix) =
                    radixes.find_map(|(mark, radix)| Some((number.strip_prefix(mark)?, radix)))?;
                Literal::Integer(i128::from_str_radix(digits, radix).ok()?)
            }
        };
        self.rest = rest;
        if matches!(literal, Literal::Integer(_)) {
            self.eat("L");
        }
        Some(literal)
    }

    /// The quote that opens a string here, after any prefix.
    fn quote(&mut self) -> Option<&'static str> {
        self.peek();
        let rest = self.rest.strip_prefix(['u', 'U', 'r', 'R']).unwrap_or(self.rest);
        ["'''", "\"\"\"", "'", "\""].into_iter().find(|quote| rest.starts_with(quote))
    }

    /// Strings that stand side by side are one.
    fn strings(&mut self) -> Option<String> {
        let mut text = String::new();
        while let Some(quote) = self.quote() {
            let is_raw = self.rest.starts_with(['r', 'R']);
            self.rest = self.rest.split_once(quote)?.1;
            while !self.rest.starts_with(quote) {
                match self.next()? {
                    '\\' if is_raw => text.extend(['\\', self.next()?]),
                    '\\' => self.escape(&mut text)?,
                    other => text.push(other),
                }
            }
            self.rest = &self.rest[quote.len()..];
        }
        Some(text)
    }

    /// Adds what follows a backslash.
    fn escape(&mut self, text: &mut String) -> Option<()> {
        let octal_digits = self.rest.bytes().take(3).take_while(|byte| (b'0'..=b'7').contains(byte)).count();
        if octal_digits > 0 {
            return self.code_point(octal_digits, 8).map(|c| text.push(c));
        }
        match self.next()? {
            'x' => text.push(self.code_point(2, 16)?),
            'u' => text.push(self.code_point(4, 16)?),
            'U' => text.push(self.code_point(8, 16)?),
            '\n' => {}
            '\r' => self.rest = self.rest.strip_prefix('\n').unwrap_or(self.rest),
            plain @ ('\\' | '\'' | '"') => text.push(plain),
            other => match "abtnvfr".find(other) {
                // These are the codes from 7 on.
                Some(index) => text.push(char::from(7 + index as u8)),
                None => text.extend(['\\', other]),
            },
        }
        Some(())
    }

    fn code_point(&mut self, digits: usize, radix: u32) -> Option<char> {
        let (digits, rest) = self.rest.split_at_checked(digits)?;
        self.rest = rest;
        char::from_u32(u32::from_str_radix(digits, radix).ok()?)
    }

    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }
}
