//! The scalar and SIMD video instructions.

use super::atomic::REDUCTIONS;
use super::{Lowering, Result, Value};
use crate::ir::{Operation, Relation, Video, VideoKind};
use crate::syntax::{Operand, Span, Ty};

/// An operand's `.b2` or `.h10`: the width of a part, and the digits.
type Selector<'a> = Option<(u8, &'a str)>;

impl<'a> Lowering<'a, '_> {
    pub(super) fn video(&mut self, opcode: &str) -> Result<()> {
        let stem = opcode.trim_end_matches(['2', '4']);
        let ways = opcode[stem.len()..].parse().unwrap_or(1u8);
        let mut kind = match (stem, ways) {
            (_, 5..) => return Err(self.unsupported()),
            ("vadd", _) => VideoKind::Add,
            ("vsub", _) => VideoKind::Sub,
            ("vavrg", 2..) => VideoKind::Average,
            ("vabsdiff", _) => VideoKind::AbsDiff,
            ("vmin", _) => VideoKind::Min,
            ("vmax", _) => VideoKind::Max,
            ("vset", _) => {
                VideoKind::Set(self.modifiers.take_with(Relation::parse).ok_or_else(|| self.unsupported())?)
            }
            ("vshl" | "vshr", 1) => VideoKind::Shift {
                left: stem == "vshl",
                clamp: self.one_of(&[("clamp", true), ("wrap", false)])?,
            },
            ("vmad", 1) => VideoKind::Add,
            _ => return Err(self.unsupported()),
        };
        let mut signed = [false; 3];
        for is_signed in &mut signed[usize::from(stem == "vset")..] {
            *is_signed = self.ty(|ty| matches!(ty, Ty::U32 | Ty::S32))?.is_signed();
        }
        signed[0] |= stem == "vset" && signed[1];
        let (sat, secondary) = (self.modifiers.take("sat"), self.modifiers.choose(&REDUCTIONS[..3]));
        let (d, a, b, c) = match self.operands {
            [d, a, b] => (d, a, b, None),
            [d, a, b, c] => (d, a, b, Some(c)),
            _ => return Err(self.wrong_count(4)),
        };
        let is_negated = |operand: &Operand| matches!(operand, Operand::Negated(_));
        if stem == "vmad" {
            let (negates_product, negates_addend) =
                (is_negated(a) != is_negated(b), c.is_some_and(is_negated));
            let shift = self.modifiers.choose(&[("shr7", 7), ("shr15", 15)]).unwrap_or(0);
            kind = VideoKind::Mad {
                negates_product,
                negates_addend,
                plus_one: self.modifiers.take("po"),
                shift,
            };
            signed[0] = signed[1] || signed[2] || negates_product || negates_addend;
        } else if self.operands.iter().any(is_negated) {
            return Err(self.invalid("takes no negated operand"));
        }

        let ((d, mask), (a, of_a), (b, of_b)) = (self.selected(d), self.selected(a), self.selected(b));
        let (a, b) = (self.read(&a, Ty::B32)?, self.read(&b, Ty::B32)?);
        let c = match c {
            Some(c) => self.read(&self.selected(c).0, Ty::B32)?,
            None => self.constant(0),
        };
        let bits = if ways > 1 { 32 / ways } else { mask.map_or(32, |it| it.0) };
        let parts = match mask {
            None => (1 << ways) - 1,
            Some((width, digits)) if width == bits => {
                self.digits(digits, 32 / bits, 1..=ways)?.fold(0, |all, it| all | 1 << it)
            }
            Some(_) => return Err(self.invalid("has a selector of the wrong width")),
        };
        let (a, b) = match ways {
            1 => (self.widened(a, of_a, signed[1])?, self.widened(b, of_b, signed[2])?),
            _ => (self.gathered([a, b], 0, of_a, ways)?, self.gathered([a, b], 1, of_b, ways)?),
        };
        let (video, dst) = (
            Video { kind, signed, sat, bits, parts, is_simd: ways > 1, secondary },
            self.write(&d, Ty::B32)?,
        );
        self.compute(Operation::Video(video), &dst, &[a, b, c]);
        Ok(())
    }

    /// An operand without its sign and its selector.
    fn selected(&self, operand: &Operand) -> (Operand, Selector<'a>) {
        let (&Operand::Name(name, 0) | &Operand::Negated(name)) = operand else {
            return (operand.clone(), None);
        };
        let selector = name.of(self.text).rsplit_once('.').and_then(|(_, last)| {
            let (width, digits) =
                last.strip_prefix('b').map(|it| (8, it)).or(last.strip_prefix('h').map(|it| (16, it)))?;
            (!digits.is_empty()).then_some((width, digits))
        });
        let end = name.end - selector.map_or(0, |(_, digits)| 2 + digits.len() as u32);
        (Operand::Name(Span { end, ..name }, 0), selector)
    }

    /// From the lowest part's.
    fn digits(
        &self,
        digits: &'a str,
        below: u8,
        count: std::ops::RangeInclusive<u8>,
    ) -> Result<impl Iterator<Item = u8> + use<'a>> {
        let values = digits.bytes().rev().map(|digit| digit.wrapping_sub(b'0'));
        let is_valid = u8::try_from(digits.len()).is_ok_and(|len| count.contains(&len))
            && values.clone().all(|it| it < below);
        if is_valid { Ok(values) } else { Err(self.invalid("has a selector that is out of range")) }
    }

    fn widened(&mut self, value: Value, selector: Selector<'a>, signed: bool) -> Result<Value> {
        let (bits, digits) = selector.unwrap_or((32, "0"));
        let (shift, wide) =
            (self.digits(digits, 32 / bits, 1..=1)?.sum::<u8>() * bits, [self.temporary(), self.temporary()]);
        self.compute(
            Operation::Extract { shift: shift.into(), bits: bits.into(), signed, width: 64 },
            &wide,
            &[value],
        );
        Ok(wide)
    }

    /// The parts of both sources that a selector names, or with none, the `own` source.
    fn gathered(
        &mut self,
        sources: [Value; 2],
        own: usize,
        selector: Selector<'a>,
        ways: u8,
    ) -> Result<Value> {
        let Some((bits, digits)) = selector else { return Ok(sources[own]) };
        if bits * ways != 32 {
            return Err(self.invalid("has a selector of the wrong width"));
        }
        let bytes = self
            .digits(digits, 2 * ways, ways..=ways)?
            .flat_map(|part| part * bits / 8..(part + 1) * bits / 8);
        let order =
            self.constant(bytes.zip([0, 4, 8, 12]).map(|(byte, shift)| u64::from(byte) << shift).sum());
        Ok(self.derive(Operation::Prmt, &[sources[0], sources[1], order]))
    }
}
