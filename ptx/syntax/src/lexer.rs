//! Text to tokens, one at a time.

use super::{Number, Span};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Token {
    /// A name, or an opcode with its modifiers.
    Word,
    /// A word that starts with a dot, up to the next dot.
    Directive,
    Number(Number),
    String,
    Punct(u8),
    Malformed(Flaw),
    End,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    Character,
    /// A whole line for the preprocessor.
    Hash,
    Comment,
    String,
    Number,
}

impl Flaw {
    pub fn describe(self, token: &str) -> String {
        match self {
            Self::Character | Self::Hash => {
                format!("unexpected character {:?}", token.chars().next().unwrap_or_default())
            }
            Self::Comment => "this comment never ends".into(),
            Self::String => "this string never ends".into(),
            Self::Number => "malformed or oversized number".into(),
        }
    }
}

/// The names, opcodes and directives of any text, each with its place.
pub fn words(text: &str) -> impl Iterator<Item = (&str, Span)> {
    let mut lexer = Lexer::new(text, 0);
    let tokens = std::iter::repeat_with(move || lexer.next()).take_while(|&(token, _)| token != Token::End);
    tokens
        .filter(|(token, _)| matches!(token, Token::Word | Token::Directive))
        .map(|(_, at)| (at.of(text), at))
}

#[derive(Clone)]
pub struct Lexer<'a> {
    text: &'a str,
    at: usize,
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str, at: usize) -> Self {
        Self { text, at }
    }

    fn peek(&self, ahead: usize) -> u8 {
        self.text.as_bytes().get(self.at + ahead).copied().unwrap_or(0)
    }

    fn skip_while(&mut self, wanted: impl Fn(u8) -> bool) {
        self.at += self.text.as_bytes()[self.at..].iter().take_while(|&&b| wanted(b)).count();
    }

    pub fn next(&mut self) -> (Token, Span) {
        self.skip_blanks();
        let start = self.at;
        let token = match self.peek(0) {
            _ if start == self.text.len() => Token::End,
            b'0'..=b'9' => self.number(),
            b'.' if self.peek(1).is_ascii_digit() => self.number(),
            b'.' if is_word_byte(self.peek(1)) => {
                self.modifier();
                Token::Directive
            }
            b'"' => self.string(),
            b'#' => {
                self.skip_while(|byte| byte != b'\n');
                Token::Malformed(Flaw::Hash)
            }
            b'/' if self.peek(1) == b'*' => {
                self.at = self.text.len();
                Token::Malformed(Flaw::Comment)
            }
            byte if is_word_byte(byte) || byte == b'%' && is_word_byte(self.peek(1)) => {
                self.at += 1;
                self.skip_while(is_word_byte);
                while self.peek(0) == b'.' && is_word_byte(self.peek(1)) {
                    self.modifier();
                }
                Token::Word
            }
            byte if b"{}[]()<>,;:=@!|+-*/%&^~".contains(&byte) => {
                self.at += 1;
                Token::Punct(byte)
            }
            _ => {
                self.at = self.text.ceil_char_boundary(start + 1);
                Token::Malformed(Flaw::Character)
            }
        };
        (token, Span { start: start as u32, end: self.at as u32 })
    }

    fn skip_blanks(&mut self) {
        loop {
            self.skip_while(|byte| byte.is_ascii_whitespace());
            match (self.peek(0), self.peek(1)) {
                (b'/', b'/') => self.skip_while(|byte| byte != b'\n'),
                (b'/', b'*') => match self.text[self.at + 2..].find("*/") {
                    Some(len) => self.at += len + 4,
                    None => return,
                },
                _ => return,
            }
        }
    }

    /// `.name` or `.name::qualifier`.
    fn modifier(&mut self) {
        self.at += 1;
        self.skip_while(is_word_byte);
        while self.peek(0) == b':' && self.peek(1) == b':' {
            self.at += 2;
            self.skip_while(is_word_byte);
        }
    }

    fn string(&mut self) -> Token {
        self.at += 1;
        loop {
            match self.peek(0) {
                b'"' => break,
                b'\n' | 0 => return Token::Malformed(Flaw::String),
                b'\\' if matches!(self.peek(1), b'"' | b'\\') => self.at += 2,
                _ => self.at += 1,
            }
        }
        self.at += 1;
        Token::String
    }

    fn number(&mut self) -> Token {
        let start = self.at;
        let is_prefixed = self.peek(0) == b'0' && b"xXbBfFdD".contains(&self.peek(1));
        let in_number = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'.' && !is_prefixed;
        self.skip_while(in_number);
        let ends_in_exponent = self.text[..self.at].ends_with(['e', 'E']);
        if !is_prefixed && ends_in_exponent && matches!(self.peek(0), b'+' | b'-') {
            self.at += 1;
            self.skip_while(in_number);
        }
        let number = parse_number(&self.text[start..self.at]);
        number.map_or(Token::Malformed(Flaw::Number), Token::Number)
    }
}

fn parse_number(text: &str) -> Option<Number> {
    let integer = |digits: &str, radix| {
        u64::from_str_radix(digits.strip_suffix(['U', 'u']).unwrap_or(digits), radix).ok()
    };
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'f' | b'F', ..] if text.len() == 10 => {
            return Some(Number::F32(integer(&text[2..], 16)? as u32));
        }
        [b'0', b'd' | b'D', ..] if text.len() == 18 => {
            return Some(Number::F64(f64::from_bits(integer(&text[2..], 16)?)));
        }
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        [b'0', b'b' | b'B', ..] => (&text[2..], 2),
        _ if text.contains(['.', 'e', 'E']) => return text.parse().ok().map(Number::F64),
        [b'0', ..] => (text, 8),
        _ => (text, 10),
    };
    Some(Number::Int(integer(digits, radix)? as i64))
}
