//! Kernels, functions and their bodies.

use super::lexer::Token;
use super::parser::{Parser, Result};
use super::{Declaration, Function, Instruction, Meaning, Space, Span, Variable};

impl Parser<'_> {
    pub(super) fn function(&mut self) -> Result<Function> {
        let start = self.span.start;
        let is_entry = self.advance()?.of(self.text) == ".entry";
        let mut function = Function { is_entry, scopes: vec![0], ..Function::default() };
        if self.eat_word(".attribute")? {
            self.skip_group(b'(', b')')?;
        }
        if !is_entry {
            function.results = self.parameters()?;
        }
        function.name = self.word()?;
        function.params = self.parameters()?;
        self.tuning(&mut function)?;
        if !self.eat(b';')? {
            function.is_defined = true;
            for variable in function.params.iter().chain(&function.results) {
                let meaning = Meaning::Value(Box::new(variable.clone()));
                function.declarations.push(Declaration { name: variable.name, scope: 0, meaning });
            }
            self.scope(&mut function, 0, &mut None)?;
            function.bytes = self.span.start - start;
        }
        Ok(function)
    }

    fn parameters(&mut self) -> Result<Vec<Variable>> {
        if !self.at(b'(') {
            return Ok(Vec::new());
        }
        self.bracketed(b')', Self::parameter)
    }

    pub(super) fn parameter(&mut self) -> Result<Variable> {
        if !matches!(self.space(), Some(Space::Param | Space::Reg)) {
            return Err(self.expected("`.param`"));
        }
        let attributes = self.attributes(false)?;
        self.declarator(&attributes)
    }

    /// The directives between a signature and its body.
    fn tuning(&mut self, function: &mut Function) -> Result<()> {
        while self.token == Token::Directive {
            if self.annotation()? {
                continue;
            }
            let directive = self.advance()?;
            let mut sizes = [1; 3];
            if matches!(self.token, Token::Number(_)) {
                let given = self.commas(Self::small_integer)?;
                sizes.iter_mut().zip(given).for_each(|(size, given)| *size = given);
            }
            match directive.of(self.text) {
                ".maxntid" => function.max_threads = Some(sizes),
                ".reqntid" => function.required_threads = Some(sizes),
                ".reqnctapercluster" => function.clusters.required = Some(sizes),
                ".maxclusterrank" => function.clusters.most_blocks = Some(sizes[0]),
                ".explicitcluster" => function.clusters.are_explicit = true,
                ".blocksareclusters" => function.clusters.fill_grid = true,
                ".maxnreg" | ".minnctapersm" | ".maxnctapersm" | ".noreturn" => {}
                ".abi_preserve" | ".abi_preserve_control" => {}
                other => {
                    let message = format!("expected `{{` or `;`, found `{other}`");
                    return Err(directive.error(self.text, message));
                }
            }
        }
        Ok(())
    }

    fn scope(&mut self, function: &mut Function, parent: u32, location: &mut Option<u32>) -> Result<()> {
        let scope = function.scopes.len() as u32;
        function.scopes.push(parent);
        self.expect(b'{')?;
        while !self.eat(b'}')? {
            if self.at(b'{') {
                self.nested(|parser| parser.scope(function, scope, location))?;
            } else if self.eat_word(".loc")? {
                *location = self.location()?.or(*location);
            } else if self.token == Token::Directive {
                self.local_declaration(function, scope)?;
            } else if !self.eat(b';')? {
                self.statement(function, scope, *location)?;
            }
        }
        Ok(())
    }

    fn local_declaration(&mut self, function: &mut Function, scope: u32) -> Result<()> {
        if self.annotation()? {
            return Ok(());
        }
        let is_extern = self.linkage()?;
        for variable in self.variables(is_extern)? {
            let name = variable.name;
            let meaning = match variable.space {
                Space::Reg | Space::Param => Meaning::Value(Box::new(variable)),
                _ => Meaning::Symbol(self.add_variable(variable)?),
            };
            function.declarations.push(Declaration { name, scope, meaning });
        }
        Ok(())
    }

    fn statement(&mut self, function: &mut Function, scope: u32, location: Option<u32>) -> Result<()> {
        let guard = self.guard()?;
        if self.token != Token::Word {
            return Err(self.expected("an instruction or `}`"));
        }
        let name = self.advance()?;
        if guard.is_none() && self.eat(b':')? {
            let meaning = self.labelled(function.body.len())?;
            function.declarations.push(Declaration { name, scope, meaning });
            return Ok(());
        }
        let is_call = name.of(self.text).split('.').next() == Some("call");
        let operands =
            if self.at(b';') { Vec::new() } else { self.commas(|parser| parser.operand(is_call))? };
        self.expect(b';')?;
        function.body.push(Instruction { name, guard, operands: operands.into(), scope, location });
        Ok(())
    }

    fn guard(&mut self) -> Result<Option<(Span, bool)>> {
        if !self.eat(b'@')? {
            return Ok(None);
        }
        let negated = self.eat(b'!')?;
        Ok(Some((self.word()?, negated)))
    }

    /// What a label names: a table, a prototype, or else the next instruction.
    fn labelled(&mut self, next_instruction: usize) -> Result<Meaning> {
        let meaning = if self.eat_word(".branchtargets")? {
            Meaning::Labels(self.commas(Self::word)?)
        } else if self.eat_word(".calltargets")? {
            self.commas(Self::word)?;
            Meaning::Callees
        } else if self.eat_word(".callprototype")? {
            self.parameters()?;
            self.word()?;
            self.parameters()?;
            self.tuning(&mut Function::default())?;
            Meaning::Callees
        } else {
            return Ok(Meaning::Label(next_instruction));
        };
        self.expect(b';').map(|()| meaning)
    }
}
