//! Variable declarations and their initialisers.

use super::lexer::Token;
use super::parser::{Parser, Result};
use super::{Number, Pointer, Space, Span, Ty, Variable};
use crate::{ParseError, limits};

impl Parser<'_> {
    /// A declaration of one or more variables, through its semicolon.
    pub(super) fn variables(&mut self, is_extern: bool) -> Result<Vec<Variable>> {
        let attributes = self.attributes(is_extern)?;
        let variables = self.commas(|parser| parser.declarator(&attributes))?;
        self.expect(b';').map(|()| variables)
    }

    /// What comes before the names, as a nameless variable of one element.
    pub(super) fn attributes(&mut self, is_extern: bool) -> Result<Variable> {
        let space = self.space().ok_or_else(|| self.expected("a declaration"))?;
        self.advance()?;
        let (mut ty, mut vector, mut align) = (None, 1, 1);
        let (mut is_opaque, mut is_pointer, mut is_managed) = (false, false, false);
        while self.token == Token::Directive {
            let at = self.advance()?;
            match &at.of(self.text)[1..] {
                "align" => {
                    let given = self.small_integer()?;
                    if !given.is_power_of_two() || given > 1 << 16 && !is_pointer {
                        let message = "an alignment is a power of two, up to 65536";
                        return Err(at.error(self.text, message));
                    }
                    // After `.ptr`, it is the alignment of what is pointed to.
                    align = if is_pointer { align } else { given };
                }
                "v2" => vector = 2,
                "v4" => vector = 4,
                "ptr" => is_pointer = true,
                "attribute" => {
                    is_managed |= self.peek() == ".managed";
                    self.skip_group(b'(', b')')?;
                }
                "texref" | "samplerref" | "surfref" => is_opaque = true,
                name if is_pointer && Space::parse(name).is_some() => {}
                name if self.is_tolerant => ty = ty.or(Ty::parse(name)),
                name => {
                    let unknown = || at.error(self.text, format!("`.{name}` is not a type"));
                    ty = Some(Ty::parse(name).ok_or_else(unknown)?);
                }
            }
        }
        if ty.is_none() && !is_opaque {
            return Err(self.expected("a type"));
        }
        let size = u64::from(ty.map_or(8, Ty::bytes) * vector);
        let align = size.max(align.into());
        let (name, family, is_array, data, pointers) = Default::default();
        Ok(Variable {
            name,
            space,
            ty,
            vector,
            family,
            align,
            size,
            is_array,
            is_extern,
            is_managed,
            data,
            pointers,
        })
    }

    /// A name with its dimensions and its initialiser.
    pub(super) fn declarator(&mut self, attributes: &Variable) -> Result<Variable> {
        let mut variable = Variable { name: self.word()?, ..attributes.clone() };
        if self.eat(b'<')? {
            variable.family = Some(self.small_integer()?);
            self.expect(b'>')?;
        }
        let mut dimensions = Vec::new();
        while dimensions.len() < limits::NESTING && self.eat(b'[')? {
            dimensions.push(if self.at(b']') { 0 } else { self.integer()? as u64 });
            self.expect(b']')?;
        }
        variable.is_array = !dimensions.is_empty();
        let is_unsized = dimensions.first() == Some(&0);
        dimensions.extend((variable.vector > 1).then_some(u64::from(variable.vector)));

        // The sizes of the whole, of its rows, and so on down to one scalar.
        let mut sizes = vec![variable.size / u64::from(variable.vector)];
        for dimension in dimensions.iter().rev() {
            let size = sizes[0].checked_mul(*dimension).filter(|&n| n <= limits::VARIABLE_BYTES);
            sizes.insert(0, size.ok_or_else(|| self.too_large(variable.name))?);
        }
        variable.size = sizes[0];

        if self.at(b'=') && !matches!(variable.space, Space::Global | Space::Const) {
            return Err(self.error("only global and constant variables have initialisers"));
        }
        if self.eat(b'=')? {
            let Some(ty) = variable.ty else {
                return self.skip_group(b'{', b'}').map(|()| variable);
            };
            if is_unsized {
                sizes[0] = limits::VARIABLE_BYTES;
            }
            let end = self.initialiser(&mut variable, ty, &sizes, 0)?;
            if is_unsized {
                variable.size = end;
            }
        }
        Ok(variable)
    }

    fn too_large(&self, name: Span) -> ParseError {
        let (text, limit) = (name.of(self.text), limits::VARIABLE_BYTES);
        name.error(self.text, format!("`{text}` is over the limit of {limit} bytes"))
    }

    /// Fills the object of `sizes[0]` bytes at `start`, and gives the end of what was listed.
    fn initialiser(&mut self, variable: &mut Variable, ty: Ty, sizes: &[u64], start: u64) -> Result<u64> {
        if sizes.len() == 1 {
            return self.scalar(variable, ty, start).map(|()| start + sizes[0]);
        }
        if !self.at(b'{') {
            return Err(self.expected("`{`"));
        }
        let mut next = start;
        self.bracketed(b'}', |parser| {
            let inner = if parser.at(b'{') { &sizes[1..] } else { &sizes[sizes.len() - 1..] };
            if next + inner[0] > start + sizes[0] {
                return Err(parser.error("the initialiser is longer than its variable"));
            }
            parser.initialiser(variable, ty, inner, next)?;
            next += inner[0];
            Ok(())
        })?;
        Ok(next)
    }

    fn scalar(&mut self, variable: &mut Variable, ty: Ty, offset: u64) -> Result<()> {
        let size = ty.bytes() as usize;
        if self.token == Token::Word {
            variable.pointers.push(self.pointer(offset, 0..size.min(8))?);
            return Ok(());
        }
        let mut number = self.constant()?;
        // `0xff00(x)` is the second byte of `x`.
        if let Number::Int(mask) = number
            && mask != 0
            && self.eat(b'(')?
        {
            let byte = mask.trailing_zeros() as usize / 8;
            if self.token == Token::Word {
                variable.pointers.push(self.pointer(offset, byte..byte + 1)?);
                return self.expect(b')');
            }
            number = Number::Int(self.integer()? >> (8 * byte) & 0xff);
            self.expect(b')')?;
        }
        let bytes = &u128::from(number.bits(ty)).to_le_bytes()[..size];
        match variable.data.last_mut() {
            Some((start, run)) if *start + run.len() as u64 == offset => run.extend(bytes),
            _ => variable.data.push((offset, bytes.to_vec())),
        }
        Ok(())
    }

    /// `name+offset` or `generic(name)+offset`, which are the same for what can be named here.
    fn pointer(&mut self, offset: u64, bytes: std::ops::Range<usize>) -> Result<Pointer> {
        let mut target = self.word()?;
        if target.of(self.text) == "generic" && self.eat(b'(')? {
            target = self.word()?;
            self.expect(b')')?;
        }
        Ok(Pointer { offset, target, addend: self.offset()?, bytes })
    }
}
