//! The statements of a body, one at a time and without judging them.

use super::lexer::Token;
use super::parser::{Parser, Result};
use super::{Operand, ParseError, Span, Variables};

/// Labels, braces and line information are passed over.
pub enum Statement<'a> {
    Operation(Operation<'a>),
    Variables(Variables),
    /// `.callprototype` or `.calltargets`.
    Callees,
}

/// An instruction whose operands have not been read.
pub struct Operation<'a> {
    /// From the guard through the semicolon.
    pub span: Span,
    pub is_guarded: bool,
    /// The opcode with its modifiers.
    pub name: Span,
    /// The text of the operands.
    pub rest: &'a str,
    opcode: &'a str,
}

/// The statements of the body at `body` in `text`, as an outline gives it.
pub fn statements(text: &str, body: Span) -> impl Iterator<Item = Statement<'_>> {
    let (mut parser, mut depth) = (Parser::tolerant(&text[..body.end as usize], body.start as usize), 1);
    std::iter::from_fn(move || parser.next_statement(&mut depth))
}

impl<'a> Operation<'a> {
    /// The opcode, and then each modifier without its dot.
    pub fn parts(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.opcode.split('.').map(str::trim)
    }

    pub fn opcode(&self) -> &'a str {
        self.parts().next().unwrap_or_default()
    }

    /// The operands, unless one has a form that is not known. Their spans are within `rest`.
    pub fn operands(&self) -> Option<Vec<Operand>> {
        // An error finds its line by counting, which costs little in a text this short.
        let (mut parser, is_call) = (Parser::tolerant(self.rest, 0), self.opcode() == "call");
        if parser.token == Token::End {
            return Some(Vec::new());
        }
        parser.commas(|parser| parser.operand(is_call)).ok().filter(|_| parser.token == Token::End)
    }
}

impl<'a> Parser<'a> {
    /// Reads from an opening brace through the one that closes it, and gives the span of that.
    pub(super) fn block(&mut self, mut visit: impl FnMut(Statement<'a>)) -> Result<Span> {
        let (open, mut depth) = (self.skip(), 1);
        while let Some(statement) = self.next_statement(&mut depth) {
            visit(statement);
        }
        if depth == 0 { Ok(self.passed) } else { Err(self.never_closed(open)) }
    }

    pub(super) fn never_closed(&self, open: Span) -> ParseError {
        open.error(self.text, "this `{` is never closed; is the file cut short?")
    }

    /// `depth` counts the open braces. There are no more statements once it is zero.
    fn next_statement(&mut self, depth: &mut usize) -> Option<Statement<'a>> {
        while *depth > 0 {
            let start = self.span.start;
            match self.token {
                Token::End => break,
                Token::Punct(brace @ (b'{' | b'}')) => {
                    *depth = if brace == b'{' { *depth + 1 } else { *depth - 1 };
                    self.skip();
                }
                Token::Punct(b'@') => {
                    self.skip();
                    self.skip_word("!");
                    self.skip_if(|token| token == Token::Word);
                    if self.skip_if(|token| token == Token::Word) {
                        return Some(self.operation(start, true));
                    }
                }
                Token::Word => {
                    self.skip();
                    if !self.skip_word(":") {
                        return Some(self.operation(start, false));
                    }
                }
                Token::Directive => match self.directive() {
                    None => {}
                    statement => return statement,
                },
                _ => _ = self.skip(),
            }
        }
        None
    }

    /// What follows an opcode that has just been passed.
    fn operation(&mut self, start: u32, is_guarded: bool) -> Statement<'a> {
        let mut name = self.passed;
        while self.skip_if(|token| token == Token::Directive) {
            name.end = self.passed.end;
        }
        self.skip_statement();
        let rest = Span { start: name.end, end: self.passed.end }.of(self.text).trim_end_matches(';');
        let span = Span { start, end: self.passed.end };
        Statement::Operation(Operation { span, is_guarded, name, rest, opcode: name.of(self.text) })
    }

    fn directive(&mut self) -> Option<Statement<'a>> {
        let is_extern = self.linkage().ok()?;
        if let Some(variables) = self.outline_variables(is_extern) {
            return Some(Statement::Variables(variables));
        }
        let directive = self.current();
        if !self.skip_if(|token| token == Token::Directive) {
            return None;
        }
        if !matches!(directive, ".loc" | ".file" | ".target") {
            self.skip_statement();
            return matches!(directive, ".callprototype" | ".calltargets").then_some(Statement::Callees);
        }
        // These have no semicolon. They take a name only at the start of one of their clauses.
        let mut takes_name = directive == ".target";
        loop {
            let is_name = matches!(self.token, Token::Word | Token::Directive);
            let continues =
                matches!(self.token, Token::Number(_) | Token::String | Token::Punct(b',' | b'+'));
            if !(continues || is_name && takes_name) {
                return None;
            }
            takes_name = matches!(self.skip().of(self.text), "," | "function_name");
        }
    }
}
