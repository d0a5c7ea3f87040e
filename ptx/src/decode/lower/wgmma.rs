//! The matrix products of a warpgroup.

use super::matrix::{go_together, parse_shape};
use super::memory::plain;
use super::{Lowering, Result, Rows};
use crate::ir::{Access, Completion, Control, Op, Wgmma};
use crate::numeric::matrix::{Fragment, Role, Shape};
use crate::numeric::tensor::{Arithmetic, STRIP, Steps};
use crate::syntax::{Number, Operand, Space, Ty};

impl Lowering<'_, '_> {
    pub(super) fn wgmma(&mut self) -> Result<()> {
        self.whole_warp()?;
        self.converge()?;
        if self.modifiers.take("fence") {
            return self.control(Control::WgmmaFence);
        }
        if self.modifiers.take("commit_group") {
            return self.control(Control::WgmmaCommit);
        }
        if self.modifiers.take("wait_group") {
            let [pending] = self.exactly()?;
            self.emit(Op::Control(Control::WgmmaWait(self.immediate(pending)?)), &[], &[]);
            return Ok(());
        }
        self.one_of(&[("mma_async", ())])?;
        let (is_sparse, shape) = (self.modifiers.take("sp"), self.modifiers.take_with(parse_shape));
        let (d, a, b) = (self.ty(|_| true)?, self.ty(|_| true)?, self.ty(|_| true)?);
        let k = 256 / a.bits();
        let is_known = go_together(a, b, d) && matches!((a.bits(), is_sparse), (8 | 16 | 32, _) | (1, false));
        let shape =
            shape.filter(|it| is_known && (it.m, it.n % 8, it.k) == (64, 0, k << u32::from(is_sparse)));
        let columns = shape.ok_or_else(|| self.unsupported())?.n;
        if a == Ty::B1 {
            self.one_of(&[("and", ())]).and_then(|()| self.one_of(&[("popc", ())]))?;
        }
        let steps = if a.is_float() && a.bits() == 8 { Steps::Short } else { Steps::One };
        let saturates = d == Ty::S32 && self.modifiers.take("satfinite");
        let shape = Shape { m: STRIP as u32, n: 8, k };
        self.wgmma_operands(
            is_sparse,
            Wgmma {
                a: Fragment { role: Role::A, shape, ty: a, copies: 1, quads: None },
                b,
                columns,
                arithmetic: Arithmetic { steps, factors: a, results: d, saturates, differs: false },
                is_a_shared: !matches!(self.operands.get(1), Some(Operand::Vector(_))),
                transposed: [false; 2],
                negates: false,
                sparsity: None,
            },
        )
    }

    fn wgmma_operands(&mut self, is_sparse: bool, mut product: Wgmma) -> Result<()> {
        let ty = product.a.ty;
        let (signs, turns) =
            (2 * usize::from(ty.is_float()), usize::from(ty.bits() == 16) << u32::from(product.is_a_shared));
        let count = 4 + 2 * usize::from(is_sparse) + signs + turns;
        let Some(([d, a, b], rest)) =
            self.operands.split_first_chunk().filter(|_| self.operands.len() == count)
        else {
            return Err(self.wrong_count(count));
        };
        let (sparse, rest) = rest.split_at(2 * usize::from(is_sparse));
        let (signs, turns) = rest[1..].split_at(signs);
        for sign in signs {
            let &Operand::Number(Number::Int(sign @ (1 | -1))) = sign else {
                return Err(self.invalid("scales by 1 or -1"));
            };
            product.negates ^= sign < 0;
        }
        for (transposed, turn) in product.transposed.iter_mut().rev().zip(turns.iter().rev()) {
            *transposed = self.immediate(turn)? != 0;
        }

        let zero = self.constant(0);
        let mut src = Rows::from(&self.read(b, Ty::B64)?[..]);
        src.extend(if product.is_a_shared { self.read(a, Ty::B64)? } else { zero });
        src.push(self.read(&rest[0], Ty::Pred)?[0]);
        src.push(zero[0]);
        if let [metadata, selector] = sparse {
            let (sparsity, row) = self.metadata(metadata, selector, product.a)?;
            (product.sparsity, src[Wgmma::METADATA]) = (Some(sparsity), row);
        }
        if !product.is_a_shared {
            src.extend(self.read_words(a, Ty::B32, 4)?);
        }
        let dst = self.write_words(d, Ty::B32, product.columns * product.arithmetic.results.bits() / 64)?;
        src.extend_from_slice(&dst);
        let access = Access { completion: Some(Completion::WgmmaGroup), ..plain(Space::Shared, 16, 0) };
        self.emit(Op::Wgmma(access, Box::new(product)), &dst, &src);
        Ok(())
    }
}
