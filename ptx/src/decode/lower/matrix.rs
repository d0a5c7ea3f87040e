//! `mma`, `wmma` and the instructions that move their operands.

use super::memory::plain;
use super::{Lowering, Result, Rows};
use crate::ir::{Access, Collective, Op, Operation, Permutation, Preload};
use crate::lanes::{ALL, Reg};
use crate::numeric::float::Round;
use crate::numeric::matrix::{Fragment, Product, Role, Shape};
use crate::numeric::tensor::Steps;
use crate::syntax::{Number, Operand, Ty};

const WHOLE_WARP: Operand = Operand::Number(Number::Int(ALL as i64));

fn parse_shape(name: &str) -> Option<Shape> {
    let (m, rest) = name.strip_prefix('m')?.split_once('n')?;
    let (n, k) = rest.split_once('k')?;
    let size =
        |digits: &str, most| digits.parse().ok().filter(|it: &u32| it.is_power_of_two() && *it <= most);
    Some(Shape { m: size(m, 32).filter(|&m| m >= 8)?, n: size(n, 32).filter(|&n| n >= 8)?, k: size(k, 256)? })
}

impl Lowering<'_, '_> {
    fn whole_warp(&mut self) -> Result<()> {
        self.modifiers.take("aligned");
        self.require_sync()
    }

    fn converge(&mut self) -> Result<()> {
        self.collective(Collective::Converge, &WHOLE_WARP, &[], &[])
    }

    /// A warp stores a matrix as one, after what each lane did before and ahead of what it does next. Libraries rely on that.
    fn order_store(&mut self) -> Result<()> {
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

    fn in_first_lanes(&mut self, count: u32, op: Op, dst: &[Reg], src: &[Reg]) {
        let (guard, lane) = (self.guard, self.preloaded(Preload::Lane));
        self.guard_also(guard, lane, 0..count);
        self.emit(op, dst, src);
        self.guard = guard;
    }

    fn shape(&mut self) -> Result<Shape> {
        self.whole_warp()?;
        self.modifiers.take_with(parse_shape).ok_or_else(|| self.unsupported())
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
        if !fits
            || shape.m < shape.n && (shape.m, shape.n) != (8, 32)
            || ty.bits() > 64
            || fragment.rows() > 16
        {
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
            [d, a, b, c] if a.bits() == b.bits() && a.is_float() == d.is_float() => [d, a, b, c],
            _ => return Err(self.unsupported()),
        };
        let has_quads = !is_wmma && a == Ty::F16 && shape == Shape { m: 8, n: 8, k: 4 };
        if !is_wmma && !has_quads && layouts != (true, false) || (a == Ty::F64) != (d == Ty::F64) {
            return Err(self.unsupported());
        }
        let fragment =
            |role, ty, along_k| self.fragment(role, shape, ty, is_wmma, has_quads.then_some(along_k));
        let (a, b) = (fragment(Role::A, a, layouts.0)?, fragment(Role::B, b, !layouts.1)?);
        let (c, d) = (fragment(Role::C, c, true)?, fragment(Role::C, d, true)?);
        let round = self.modifiers.rounding().unwrap_or(Round::NearestEven);
        let saturates = d.ty == Ty::S32 && self.modifiers.take("satfinite");
        let differs =
            a.ty == Ty::B1 && self.modifiers.take("popc") && self.one_of(&[("xor", true), ("and", false)])?;
        let steps = match a.ty {
            _ if has_quads => Steps::Scalar,
            Ty::E4m3 | Ty::E5m2 => Steps::Interleaved,
            Ty::Tf32 if is_wmma => Steps::Of(4),
            _ => Steps::Of(16),
        };
        let product = Product { a, b, c, d, steps, round, saturates, differs };

        let [result, sources @ ..] = self.exactly::<4>()?;
        let (dst, mut src) = (self.fragment_rows(result, d, true)?, Rows::new());
        for (operand, fragment) in sources.iter().zip([a, b, c]) {
            src.extend(self.fragment_rows(operand, fragment, false)?);
        }
        self.collective(Collective::Mma(Box::new(product)), &WHOLE_WARP, &dst, &src)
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
