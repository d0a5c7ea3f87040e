//! Logic, shifts and bit fields.

use super::integer::is_arithmetic;
use super::{Lowering, Result};
use crate::lanes::{each, map1, map2, map3, scalar, spread};
use crate::program::Flow;
use crate::syntax::Ty;

fn is_word(ty: Ty) -> bool {
    ty.is_integer() && ty.bits() >= 32
}

fn low_ones(count: u64) -> u64 {
    !(!0u64).unbounded_shl(count.min(64) as u32)
}

macro_rules! bitwise {
    ($ty:expr, $operator:tt) => {
        match $ty.bits() {
            64 => map2(|a: (u32, u32), b: (u32, u32)| (a.0 $operator b.0, a.1 $operator b.1)),
            _ => map2(|a: u32, b: u32| a $operator b),
        }
    };
}

impl Lowering<'_, '_> {
    pub(super) fn logic(&mut self, opcode: &str) -> Result<()> {
        let ty = self.ty(|ty| is_arithmetic(ty) || ty == Ty::Pred && opcode != "cnot")?;
        let (f, flow) = match opcode {
            "cnot" => return self.operation(scalar(|[a, ..]| a == 0), Flow::Mixes, ty, &[ty]),
            "and" => (bitwise!(ty, &), Flow::And),
            "or" => (bitwise!(ty, |), Flow::Or),
            _ => (bitwise!(ty, ^), Flow::Bitwise),
        };
        let (dst, mut src) = self.signature(ty, &[ty; 2][usize::from(opcode == "not")..])?;
        src.resize(2, self.constant(if ty == Ty::Pred { Ty::B32 } else { ty }.mask()));
        self.compute(f, flow, &dst, &src);
        Ok(())
    }

    pub(super) fn lookup_logic(&mut self) -> Result<()> {
        let ty = self.ty(|ty| ty == Ty::B32)?;
        let [.., table] = self.exactly::<5>()?;
        let table = self.immediate(table)?;
        self.operands = &self.operands[..4];
        let f = map3(move |a: u32, b: u32, c: u32| {
            let term = |i: u32| {
                let literal = |x: u32, bit: u32| x ^ spread(i & bit == 0);
                literal(a, 4) & literal(b, 2) & literal(c, 1) & spread(table >> i & 1 != 0)
            };
            (0..8).fold(0, |result, i| result | term(i))
        });
        self.operation(f, Flow::Bitwise, ty, &[ty; 3])
    }

    pub(super) fn shift(&mut self, is_left: bool) -> Result<()> {
        let ty = self.ty(is_arithmetic)?;
        let mask = ty.mask() as u32;
        let f = match ty {
            _ if is_left && ty.bits() == 64 => map2(u64::unbounded_shl),
            _ if is_left => map2(move |a: u32, by: u32| a.unbounded_shl(by) & mask),
            Ty::S16 => map2(|a: i16, by: u32| (i32::from(a) >> by.min(15)) as i16),
            Ty::S32 => map2(|a: i32, by: u32| a >> by.min(31)),
            Ty::S64 => map2(|a: i64, by: u32| a >> by.min(63)),
            _ if ty.bits() == 64 => map2(u64::unbounded_shr),
            _ => map2(u32::unbounded_shr),
        };
        self.operation(f, Flow::Moves(1), ty, &[ty, Ty::U32])
    }

    fn clamps(&mut self) -> Result<bool> {
        self.one_of(&[("clamp", true), ("wrap", false)])
    }

    pub(super) fn funnel_shift(&mut self) -> Result<()> {
        let (is_left, clamps) = (self.one_of(&[("l", true), ("r", false)])?, self.clamps()?);
        let ty = self.ty(|ty| ty == Ty::B32)?;
        let f = map3(move |low: u32, high: u32, by: u32| {
            let by = if clamps { by.min(32) } else { by % 32 };
            let right = if is_left { 32 - by } else { by };
            low.unbounded_shr(right) | high.unbounded_shl(32 - right)
        });
        self.operation(f, Flow::Moves(2), ty, &[ty; 3])
    }

    pub(super) fn scan_bits(&mut self, opcode: &str) -> Result<()> {
        let ty = self.ty(is_word)?;
        let unused = 64 - ty.bits();
        let f = match opcode {
            "brev" => {
                let reverse = scalar(move |[a, ..]| a.reverse_bits() >> unused);
                return self.operation(reverse, Flow::Moves(1), ty, &[ty]);
            }
            "popc" => map1(u64::count_ones),
            "clz" => scalar(move |[a, ..]| a.leading_zeros() - unused),
            _ => {
                let from_top = self.modifiers.take("shiftamt");
                scalar(move |[a, ..]| {
                    let value = ty.value(a);
                    let position = value.max(!value).checked_ilog2();
                    position.map_or(!0, |at| if from_top { ty.bits() - 1 - at } else { at })
                })
            }
        };
        self.operation(f, Flow::Mixes, Ty::U32, &[ty])
    }

    pub(super) fn bit_field(&mut self, inserts: bool) -> Result<()> {
        let ty = self.ty(is_word)?;
        if inserts {
            let f = scalar(move |[field, base, at, len]| {
                let place = |x: u64| x.unbounded_shl(at as u32 & 0xff);
                let mask = place(low_ones(len & 0xff));
                base & !mask | place(field) & mask
            });
            return self.operation(f, Flow::Moves(2), ty, &[ty, ty, Ty::U32, Ty::U32]);
        }
        if ty == Ty::U32 {
            let f = map3(|a: u32, at: u32, len: u32| {
                a.unbounded_shr(at & 0xff) & !u32::MAX.unbounded_shl(len & 0xff)
            });
            return self.operation(f, Flow::Moves(1), ty, &[ty; 3]);
        }
        let f = scalar(move |[a, at, len, _]| {
            let (field, len) = ((ty.value(a) >> (at & 0xff).min(64)) as u64, (len & 0xff).min(64));
            extended(field, len, ty.is_signed())
        });
        self.operation(f, Flow::Moves(1), ty, &[ty, Ty::U32, Ty::U32])
    }

    /// `bmsk` or `szext`.
    pub(super) fn low_bits(&mut self, is_mask: bool) -> Result<()> {
        let (clamps, ty) = (self.clamps()?, self.ty(|ty| is_word(ty) && ty.bits() == 32)?);
        let limit = move |count: u64| if clamps { count.min(32) } else { count % 32 };
        let (f, flow) = if is_mask {
            (scalar(move |[at, len, ..]| low_ones(limit(len)) << limit(at)), Flow::Mixes)
        } else {
            (scalar(move |[a, len, ..]| extended(a, limit(len), ty.is_signed())), Flow::Moves(1))
        };
        self.operation(f, flow, ty, &[ty, Ty::U32])
    }

    pub(super) fn find_nth(&mut self) -> Result<()> {
        let ty = self.ty(|ty| ty == Ty::B32)?;
        let f = scalar(|[mask, base, offset, _]| {
            let (mask, base, offset) = (mask as u32, base as u32 % 32, offset as i32);
            let nth = |bits: u32| each(bits).nth(offset.unsigned_abs().saturating_sub(1) as usize);
            let found = match offset {
                0 => nth(mask & 1 << base),
                1.. => nth(mask >> base << base),
                _ => nth(mask.reverse_bits() >> (31 - base)).map(|below| base as usize - below),
            };
            found.map_or(!0, |at| at as u32)
        });
        self.operation(f, Flow::Mixes, ty, &[ty; 3])
    }

    pub(super) fn permute_bytes(&mut self) -> Result<()> {
        let ty = self.ty(|ty| ty == Ty::B32)?;
        let selectors: Option<[u32; 4]> = self.modifiers.choose(&[
            ("f4e", [0x3210, 0x4321, 0x5432, 0x6543]),
            ("b4e", [0x5670, 0x6701, 0x7012, 0x0123]),
            ("rc8", [0x0000, 0x1111, 0x2222, 0x3333]),
            ("ecl", [0x3210, 0x3211, 0x3222, 0x3333]),
            ("ecr", [0x0000, 0x1110, 0x2210, 0x3210]),
            ("rc16", [0x1010, 0x3232, 0x1010, 0x3232]),
        ]);
        let (dst, mut src) = self.signature(ty, &[ty; 3])?;
        if let Some(selectors) = selectors {
            src[2] = self.derive(map1(move |mode: u32| selectors[mode as usize % 4]), Flow::Mixes, &src[2..]);
        }
        let f = map3(|a: u32, b: u32, selector: u32| {
            (0..4).fold(0, |result, i| {
                let choice = selector >> (4 * i);
                let byte = if choice & 4 == 0 { a } else { b } >> (choice % 4 * 8);
                let byte = if choice & 8 == 0 { byte } else { spread(byte & 0x80 != 0) };
                result | (byte & 0xff) << (8 * i)
            })
        });
        self.compute(f, Flow::Moves(2), &dst, &src);
        Ok(())
    }
}

/// The low `len` bits of `field`, extended.
fn extended(field: u64, len: u64, is_signed: bool) -> u64 {
    let is_negative = is_signed && len > 0 && field >> (len - 1) & 1 != 0;
    if is_negative { field | !low_ones(len) } else { field & low_ones(len) }
}
