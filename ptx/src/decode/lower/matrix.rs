//! `mma`, `wmma` and the instructions that move their operands.

use super::memory::plain;
use super::{Lowering, Result, Rows};
use crate::ir::{Access, Collective, Op, Operation, Permutation, Preload};
use crate::lanes::{ALL, Reg};
use crate::numeric::float::Round;
use crate::numeric::matrix::{Fragment, Product, Role, Shape};
use crate::numeric::strip::Sparsity;
use crate::numeric::tensor::{Arithmetic, Steps};
use crate::syntax::{Number, Operand, Ty};

const WHOLE_WARP: Operand = Operand::Number(Number::Int(ALL as i64));

pub(super) fn parse_shape(name: &str) -> Option<Shape> {
    let (m, rest) = name.strip_prefix('m')?.split_once('n')?;
    let (n, k) = rest.split_once('k')?;
    let size = |digits: &str| digits.parse().ok().filter(|it| (1..=256).contains(it));
    Some(Shape { m: size(m)?, n: size(n)?, k: size(k)? })
}

/// Whether a product of such factors can have such results.
pub(super) fn go_together(a: Ty, b: Ty, result: Ty) -> bool {
    use Ty::*;
    matches!(
        (a, b, result),
        (F16, F16, F16 | F32)
            | (E4m3 | E5m2, E4m3 | E5m2, F16 | F32)
            | (Bf16, Bf16, F32)
            | (Tf32, Tf32, F32)
            | (F64, F64, F64)
            | (S8 | U8, S8 | U8, S32)
            | (S4 | U4, S4 | U4, S32)
            | (B1, B1, S32)
    )
}

impl Lowering<'_, '_> {
    pub(super) fn whole_warp(&mut self) -> Result<()> {
        self.modifiers.take("aligned");
        self.require_sync()
    }

    pub(super) fn converge(&mut self) -> Result<()> {
        self.collective(Collective::Converge, &WHOLE_WARP, &[], &[])
    }

    /// A warp stores a matrix as one, after what each lane did before and ahead of what it does next. Libraries rely on that.
    pub(super) fn order_store(&mut self) -> Result<()> {
        self.collective(Collective::Sync, &WHOLE_WARP, &[], &[])
    }

    pub(super) fn move_matrix(&mut self, opcode: &str) -> Result<()> {
        self.whole_warp()?;
        self.one_of(&[("m8n8", ())])?;
        self.ty(|ty| ty == Ty::B16)?;
        let trans = self.modifiers.take("trans");
        let [to, from] = self.exactly()?;
        if opcode == "movmatrix" {
            let (dst, src) = (self.write(to, Ty::B32)?, self.read(from, Ty::B32)?);
            return self.collective(
                Collective::Permute(Permutation::Move { trans }),
                &WHOLE_WARP,
                &dst,
                &src[..1],
            );
        }

        // Eight lanes each address one 16-byte line of a matrix.
        let count = self.one_of(&[("x1", 1), ("x2", 2), ("x4", 4)])?;
        let (mut access, lines) = (plain(self.space(), 16, 0), self.temporaries(4));
        if opcode == "ldmatrix" {
            let (dst, base) = (self.write_words(to, Ty::B32, count)?, self.address(from, &mut access)?);
            self.converge()?;
            self.in_first_lanes(count * 8, Op::Load(access), &lines, &base);
            let hand_out = Collective::Permute(Permutation::FromLines { trans });
            return self.collective(hand_out, &WHOLE_WARP, &dst, &lines);
        }
        let (src, base) = (self.read_words(from, Ty::B32, count)?, self.address(to, &mut access)?);
        let collect = Collective::Permute(Permutation::ToLines { trans });
        self.collective(collect, &WHOLE_WARP, &lines, &src)?;
        self.order_store()?;
        self.in_first_lanes(count * 8, Op::Store(access), &[], &[&base[..], &lines].concat());
        self.order_store()
    }

    pub(super) fn in_first_lanes(&mut self, count: u32, op: Op, dst: &[Reg], src: &[Reg]) {
        let (guard, lane) = (self.guard, self.preloaded(Preload::Lane));
        self.guard_also(guard, lane, 0..count);
        self.emit(op, dst, src);
        self.guard = guard;
    }

    fn shape(&mut self) -> Result<Shape> {
        self.whole_warp()?;
        let exists = |it: &Shape| {
            matches!((it.m, it.n), (8 | 16 | 32, 8) | (16, 16) | (8, 32)) && it.k.is_power_of_two()
        };
        self.modifiers.take_with(parse_shape).filter(exists).ok_or_else(|| self.unsupported())
    }

    fn is_row_major(&mut self) -> Result<bool> {
        self.one_of(&[("row", true), ("col", false)])
    }

    /// A fragment, if its elements fill whole tiles and rows.
    fn fragment(
        &self,
        role: Role,
        shape: Shape,
        ty: Ty,
        is_wmma: bool,
        quads: Option<bool>,
    ) -> Result<Fragment> {
        let mut fragment = Fragment { role, shape, ty, copies: 1, quads };
        let fits = match role {
            Role::C => matches!(ty, Ty::F16 | Ty::F32 | Ty::F64 | Ty::S32),
            _ => {
                ty != Ty::Pred
                    && !ty.is_pair()
                    && (quads.is_some() || shape.k >= 4 && shape.k * ty.bits() >= 128)
            }
        };
        if !fits || ty.bits() > 64 || fragment.rows() > 16 {
            return Err(self.unsupported());
        }
        if is_wmma && ty == Ty::F16 && role != Role::C {
            fragment.copies = (8 / fragment.rows()).max(1);
        }
        Ok(fragment)
    }

    fn fragment_rows(&mut self, operand: &Operand, fragment: Fragment, is_written: bool) -> Result<Rows> {
        let ty = if fragment.ty == Ty::F64 { Ty::F64 } else { Ty::B32 };
        let count = fragment.rows() * 32 / ty.bits();
        if is_written { self.write_words(operand, ty, count) } else { self.read_words(operand, ty, count) }
    }

    pub(super) fn matrix_product(&mut self, is_wmma: bool) -> Result<()> {
        let shape = self.shape()?;
        let layouts = (self.is_row_major()?, self.is_row_major()?);
        let types: Vec<Ty> = std::iter::from_fn(|| self.modifiers.take_with(Ty::parse)).collect();
        let [d, a, b, c] = match types[..] {
            [d, c] if is_wmma => [d, Ty::F16, Ty::F16, c],
            [d, a, b, c] => [d, a, b, c],
            _ => return Err(self.unsupported()),
        };
        let has_quads = !is_wmma && a == Ty::F16 && shape == Shape { m: 8, n: 8, k: 4 };
        let is_sparse =
            !is_wmma && (self.modifiers.take("sp") || self.modifiers.take("sp::ordered_metadata"));
        let packed = Shape { k: shape.k >> u32::from(is_sparse), ..shape };
        if !is_wmma && !has_quads && layouts != (true, false)
            || !go_together(a, b, c)
            || !go_together(a, b, d)
            || a != Ty::F64 && packed.k * a.bits() > 256
            || is_sparse && ((shape.m, shape.n) != (16, 8) || matches!(a, Ty::F64 | Ty::B1))
        {
            return Err(self.unsupported());
        }
        let fragment = |role, ty, along_k| {
            let shape = if role == Role::A { packed } else { shape };
            self.fragment(role, shape, ty, is_wmma, has_quads.then_some(along_k))
        };
        let (a, b) = (fragment(Role::A, a, layouts.0)?, fragment(Role::B, b, !layouts.1)?);
        let (c, d) = (fragment(Role::C, c, true)?, fragment(Role::C, d, true)?);
        let round = self.modifiers.rounding().unwrap_or(Round::NearestEven);
        let saturates = d.ty == Ty::S32 && self.modifiers.take("satfinite");
        let differs =
            a.ty == Ty::B1 && self.modifiers.take("popc") && self.one_of(&[("xor", true), ("and", false)])?;
        let steps = match a.ty {
            Ty::E4m3 | Ty::E5m2 => Steps::Interleaved,
            Ty::Tf32 if is_wmma && shape.k == 8 => Steps::Fours,
            _ => Steps::One,
        };
        let arithmetic = Arithmetic { steps, factors: a.ty, results: d.ty, saturates, differs };

        let (result, sources, metadata) = match self.operands {
            [result, sources @ .., metadata, selector] if is_sparse && sources.len() == 3 => {
                (result, sources, Some(self.metadata(metadata, selector, a)?))
            }
            [result, sources @ ..] if !is_sparse && sources.len() == 3 => (result, sources, None),
            _ => return Err(self.wrong_count(if is_sparse { 6 } else { 4 })),
        };
        let product = Product { a, b, c, d, arithmetic, round, sparsity: metadata.map(|it| it.0) };
        let (dst, mut src) = (self.fragment_rows(result, d, true)?, Rows::new());
        for (operand, fragment) in sources.iter().zip([a, b, c]) {
            src.extend(self.fragment_rows(operand, fragment, false)?);
        }
        src.extend(metadata.map(|it| it.1));
        self.collective(Collective::Mma(Box::new(product)), &WHOLE_WARP, &dst, &src)
    }

    /// The two operands that say which elements of a sparse `a` are there.
    pub(super) fn metadata(
        &mut self,
        metadata: &Operand,
        selector: &Operand,
        a: Fragment,
    ) -> Result<(Sparsity, Reg)> {
        let selector = self.immediate(selector)?;
        if selector >= Sparsity::selectors(a.ty, a.words() as u32) {
            return Err(self.invalid("has a sparsity selector that its shape does not allow"));
        }
        Ok((Sparsity { selector }, self.read(metadata, Ty::B32)?[0]))
    }

    pub(super) fn wmma(&mut self) -> Result<()> {
        if self.modifiers.take("mma") {
            return self.matrix_product(true);
        }
        let is_load = self.one_of(&[("load", true), ("store", false)])?;
        let role = self.one_of(&[("a", Role::A), ("b", Role::B), ("c", Role::C), ("d", Role::C)])?;
        let (shape, ty) = (self.shape()?, self.ty(|_| is_load || role == Role::C)?);
        let fragment = self.fragment(role, shape, ty, true, None)?;
        let lines_are_contiguous = self.is_row_major()? != (role == Role::B);
        let (first, second, stride) = match self.operands {
            [first, second] => (first, second, None),
            [first, second, stride] => (first, second, Some(self.read(stride, Ty::U32)?)),
            _ => return Err(self.wrong_count(3)),
        };
        let (registers, address) = if is_load { (first, second) } else { (second, first) };
        let rows = self.fragment_rows(registers, fragment, is_load)?;
        let (lines, len) = fragment.extent();
        let stride =
            stride.unwrap_or_else(|| self.constant(if lines_are_contiguous { len } else { lines }.into()));

        // Elements smaller than a byte move a word at a time.
        let bits = if ty.bits() < 8 { 32 } else { ty.bits() };
        let mut access = plain(self.space(), bits / 8, 0);
        let (base, lane) = (self.address(address, &mut access)?, self.preloaded(Preload::Lane));
        if is_load { self.converge() } else { self.order_store() }?;
        let mut loaded = Rows::new();
        for element in (0..fragment.elements()).step_by((bits / ty.bits()) as usize) {
            let locate = Operation::Locate { fragment, element, contiguous: lines_are_contiguous };
            let at = self.temporaries(2);
            self.compute(locate, &at, &[base, stride, lane]);
            if is_load {
                let words = self.temporaries(bits.div_ceil(32));
                self.emit(Op::Load(access), &words, &at);
                loaded.extend(words);
            } else {
                self.store_element(access, &at, &rows, element * bits);
            }
        }
        if !is_load {
            return self.order_store();
        }
        let words = self.pack(&loaded, bits);
        rows.chunks(words.len()).for_each(|copy| self.copy(copy, &words));
        self.converge()
    }

    /// Stores the element that starts `shift` bits into `rows`.
    fn store_element(&mut self, access: Access, at: &[Reg], rows: &[Reg], shift: u32) {
        let mut words = Rows::from(&rows[shift as usize / 32..][..access.width.div_ceil(4) as usize]);
        if !shift.is_multiple_of(32) {
            let half = self.temporary();
            self.extract(&[half], 32, words[0], 16, Ty::U16);
            words[0] = half;
        }
        self.emit(Op::Store(access), &[], &[at, &words].concat());
    }
}
