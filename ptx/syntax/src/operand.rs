//! Operands and constant expressions.

use super::lexer::Token;
use super::parser::{Parser, Result};
use super::{Number, Operand};

/// Binary operators, loosest first. `<` and `>` stand for the shifts.
const PRECEDENCE: [&[u8]; 6] = [b"|", b"^", b"&", b"<>", b"+-", b"*/%"];
const WARP_SIZE: &str = "WARP_SZ";

impl Parser<'_> {
    pub(super) fn operand(&mut self, in_call: bool) -> Result<Operand> {
        let inner = |parser: &mut Self| parser.operand(false);
        let operand = match self.token {
            Token::Word if self.current() != WARP_SIZE => Operand::Name(self.advance()?, self.offset()?),
            Token::Punct(b'{') => Operand::Vector(self.bracketed(b'}', inner)?.into()),
            Token::Punct(b'(') if in_call => Operand::List(self.bracketed(b')', inner)?.into()),
            Token::Punct(b'[') => match self.bracketed(b']', inner)?[..] {
                [Operand::Name(base, offset)] => Operand::Address(Some(base), offset),
                [Operand::Number(Number::Int(address))] => Operand::Address(None, address),
                ref parts => Operand::Coordinates(parts.into()),
            },
            Token::Punct(b'-') if self.precedes_name() => {
                self.advance().and_then(|_| self.word()).map(Operand::Negated)?
            }
            Token::Punct(b'!') => {
                self.advance()?;
                if self.token == Token::Word {
                    Operand::Not(self.advance()?)
                } else {
                    Operand::Number(Number::Int((self.unary()? == Number::Int(0)).into()))
                }
            }
            _ => Operand::Number(self.constant()?),
        };
        Ok(if self.eat(b'|')? { Operand::Pair(Box::new(operand), self.word()?) } else { operand })
    }

    fn precedes_name(&self) -> bool {
        let rest = self.text[self.span.end as usize..].trim_start();
        rest.starts_with(|it: char| it.is_ascii_alphabetic() || "%_$".contains(it))
            && !rest.starts_with(WARP_SIZE)
    }

    /// The constant, if any, that is added to a name.
    pub(super) fn offset(&mut self) -> Result<i64> {
        if self.at(b'+') || self.at(b'-') { self.integer() } else { Ok(0) }
    }

    pub(super) fn integer(&mut self) -> Result<i64> {
        let start = self.span;
        match self.constant()? {
            Number::Int(value) => Ok(value),
            _ => Err(start.error(self.text, "expected an integer")),
        }
    }

    pub(super) fn constant(&mut self) -> Result<Number> {
        self.binary(0)
    }

    fn binary(&mut self, loosest: usize) -> Result<Number> {
        let mut left = self.unary()?;
        while let Token::Punct(operator) = self.token
            && let Some(level) = PRECEDENCE.iter().position(|group| group.contains(&operator))
            && level >= loosest
        {
            let at = self.advance()?;
            if matches!(operator, b'<' | b'>') {
                self.expect(operator)?;
            }
            left = apply(operator, left, self.binary(level + 1)?)
                .ok_or_else(|| at.error(self.text, "this constant expression has no value"))?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Number> {
        match self.token {
            Token::Number(number) => self.advance().map(|_| number),
            Token::Word if self.current() == WARP_SIZE => self.advance().map(|_| Number::Int(32)),
            Token::Punct(b'(') => {
                self.advance()?;
                let value = self.nested(Self::constant)?;
                self.expect(b')').map(|()| value)
            }
            Token::Punct(operator @ (b'+' | b'-' | b'~')) => {
                let at = self.advance()?;
                match (operator, self.nested(Self::unary)?) {
                    (b'+', value) => Ok(value),
                    (b'-', Number::Int(value)) => Ok(Number::Int(value.wrapping_neg())),
                    (b'-', Number::F32(bits)) => Ok(Number::F32(bits ^ 1 << 31)),
                    (b'-', Number::F64(value)) => Ok(Number::F64(-value)),
                    (_, Number::Int(value)) => Ok(Number::Int(!value)),
                    _ => Err(at.error(self.text, "`~` needs an integer")),
                }
            }
            _ => Err(self.expected("an operand")),
        }
    }
}

fn apply(operator: u8, left: Number, right: Number) -> Option<Number> {
    match (left, right) {
        (Number::Int(a), Number::Int(b)) => Some(Number::Int(match operator {
            b'|' => a | b,
            b'^' => a ^ b,
            b'&' => a & b,
            b'<' => a.wrapping_shl(b as u32),
            b'>' => a.wrapping_shr(b as u32),
            b'+' => a.wrapping_add(b),
            b'-' => a.wrapping_sub(b),
            b'*' => a.wrapping_mul(b),
            b'/' => a.checked_div(b)?,
            _ => (a as u64).checked_rem(b as u64)? as i64,
        })),
        (Number::F64(a), Number::F64(b)) => Some(Number::F64(match operator {
            b'+' => a + b,
            b'-' => a - b,
            b'*' => a * b,
            b'/' => a / b,
            _ => return None,
        })),
        _ => None,
    }
}
