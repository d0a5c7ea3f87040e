//! Bulk copies, of runs of bytes and of boxes of tensors, and the stores that signal like them.

use super::memory::plain;
use super::{Lowering, Result, Rows, Value};
use crate::ir::{Access, Bulk, Completion, Control, Op, Order, Route, Tensor};
use crate::lanes::Reg;
use crate::syntax::{Operand, Space, Ty};

const COMPLETES_BYTES: &str = "mbarrier::complete_tx::bytes";

impl<'a> Lowering<'a, '_> {
    pub(super) fn bulk_copy(&mut self) -> Result<()> {
        self.one_of(&[("async", ())])?;
        if self.modifiers.take("commit_group") {
            return self.control(Control::BulkCommit);
        }
        if self.modifiers.take("wait_group") {
            let (reads_only, [pending]) = (self.modifiers.take("read"), self.exactly()?);
            self.emit(
                Op::Control(Control::BulkWait { pending: self.immediate(pending)?, reads_only }),
                &[],
                &[],
            );
            return Ok(());
        }
        if self.modifiers.take("prefetch") {
            self.modifiers.clear();
            self.emit(Op::Nop, &[], &[]);
            return Ok(());
        }
        if self.modifiers.cache_hints() {
            self.operands = self.operands.split_last().map_or(&[], |(_, rest)| rest);
        }
        let route = match (self.space(), self.space()) {
            (Space::Shared, Space::Global) => Route::Load,
            (Space::Global, Space::Shared) => Route::Store,
            (Space::Shared, Space::Shared) => Route::Across,
            _ => return Err(self.unsupported()),
        };
        self.one_of(&[(if route == Route::Store { "bulk_group" } else { COMPLETES_BYTES }, ())])?;
        let tensor = self.modifiers.take("tensor").then(|| self.tensor_mode(route)).transpose()?;
        let mut reduction = None;
        if route != Route::Load && self.modifiers.take("reduce") {
            self.modifiers.take("noftz");
            let ty = if tensor.is_some() { Ty::U32 } else { self.ty(|ty| (16..=64).contains(&ty.bits()))? };
            reduction = Some((self.reduction(ty, 1)?, ty));
        }
        let is_multicast = route == Route::Load && self.modifiers.take("multicast::cluster");
        self.modifiers.take("cta_group::1");
        if !self.modifiers.is_empty() {
            return Err(self.unsupported());
        }
        self.bulk_operands(Bulk { route, tensor, reduction, is_multicast })
    }

    fn tensor_mode(&mut self, route: Route) -> Result<Tensor> {
        let rank = self.one_of(&[("1d", 1), ("2d", 2), ("3d", 3), ("4d", 4), ("5d", 5)])?;
        let im2col = if route == Route::Load { "im2col" } else { "im2col_no_offs" };
        let is_im2col = self.modifiers.choose(&[("tile", false), (im2col, true)]).unwrap_or(false);
        if route == Route::Across || is_im2col && rank < 3 {
            return Err(self.unsupported());
        }
        Ok(Tensor { rank, is_im2col })
    }

    fn bulk_operands(&mut self, bulk: Bulk) -> Result<()> {
        let has_offsets = bulk.route == Route::Load && bulk.tensor.is_some_and(|it| it.is_im2col);
        let present =
            [true, true, bulk.tensor.is_none(), bulk.route != Route::Store, has_offsets, bulk.is_multicast];
        let mut given = self.operands.iter();
        let [Some(to), Some(from), size, barrier, offsets, blocks] =
            present.map(|it| it.then(|| given.next()).flatten())
        else {
            return Err(self.wrong_count(2));
        };
        let count = present.iter().filter(|&&it| it).count();
        if self.operands.len() != count {
            return Err(self.wrong_count(count));
        }
        let (shared, other) = if bulk.route == Route::Store { (from, to) } else { (to, from) };
        let (other, mut rest) = match (bulk.tensor, size) {
            (Some(Tensor { rank, .. }), _) => self.tensor_operand(other, rank as u32)?,
            (None, size) => {
                let space = if bulk.route == Route::Across { Space::Shared } else { Space::Global };
                let size = size.map(|size| self.read_words(size, Ty::U32, 1)).transpose()?;
                (self.whole_address(other, space)?, size.unwrap_or_default())
            }
        };
        if let Some(offsets) = offsets {
            for offset in self.elements(offsets, rest.len() as u32 - 2)? {
                rest.push(self.read(offset, Ty::U16)?[0]);
            }
        }
        let blocks = match blocks {
            Some(blocks) => self.read(blocks, Ty::B16)?,
            None => self.constant(0),
        };
        self.emit_bulk(bulk, (shared, Space::Shared), other, barrier, blocks[0], &rest)
    }

    /// The address of a tensor map, and the coordinates.
    fn tensor_operand(&mut self, operand: &Operand, rank: u32) -> Result<(Value, Rows)> {
        let Operand::Coordinates(parts) = operand else {
            return Err(self.invalid("needs `[map, coordinates]`"));
        };
        let [Operand::Name(map, offset), coordinates] = &parts[..] else {
            return Err(self.invalid("needs `[map, coordinates]`"));
        };
        let map = self.whole_address(&Operand::Address(Some(*map), *offset), Space::Generic)?;
        Ok((map, self.read_words(coordinates, Ty::S32, rank)?))
    }

    pub(super) fn emit_bulk(
        &mut self,
        bulk: Bulk,
        (shared, space): (&Operand, Space),
        other: Value,
        barrier: Option<&Operand>,
        blocks: Reg,
        rest: &[Reg],
    ) -> Result<()> {
        let completion = Some(if barrier.is_some() { Completion::Mbarrier } else { Completion::BulkGroup });
        let mut access = Access { completion, is_cluster_wide: true, ..plain(space, 16, 0) };
        let shared = self.address(shared, &mut access)?;
        let [barrier, _] = match barrier {
            Some(barrier) => self.whole_address(barrier, space)?,
            None => self.constant(0),
        };
        self.emit(
            Op::Bulk(access, Box::new(bulk)),
            &[],
            &[&shared[..], &other, &[barrier, blocks], rest].concat(),
        );
        Ok(())
    }

    /// `st.async` and `red.async`.
    pub(super) fn store_async(&mut self, reduces: bool) -> Result<()> {
        // The forms for global memory are a release that nothing waits for.
        if self.modifiers.has("release") {
            return if reduces { self.atomic(false) } else { self.store() };
        }
        self.modifiers.take(COMPLETES_BYTES);
        let (space, count) = (self.access(Order::Plain).space, self.modifiers.vector());
        let ty = self.ty(|ty| ty.bits() >= 32 && ty.bytes() * count <= 16)?;
        let reduction = reduces
            .then(|| Ok((self.reduction(ty, count)?, ty)))
            .transpose()
            .map_err(|it: crate::KernelError| it)?;
        let [to, value, barrier] = self.exactly()?;
        let (words, zero) = (self.read_words(value, ty, count)?, self.constant(0));
        let bulk = Bulk { route: Route::Words, tensor: None, reduction, is_multicast: false };
        self.emit_bulk(bulk, (to, space), zero, Some(barrier), zero[0], &words)
    }
}
