//! Atomics and fences.

use super::{Lowering, Result};
use crate::ir::{Control, Extreme, Op, Order, Reduction, Update};
use crate::numeric::float::Format;
use crate::syntax::Ty;

/// The operations that `atom`, `red` and `redux` have in common.
pub(super) const REDUCTIONS: [(&str, Reduction); 8] = [
    ("add", Reduction::Add),
    ("min", Reduction::Min),
    ("max", Reduction::Max),
    ("and", Reduction::And),
    ("or", Reduction::Or),
    ("xor", Reduction::Xor),
    ("inc", Reduction::Inc),
    ("dec", Reduction::Dec),
];

impl Lowering<'_, '_> {
    pub(super) fn atomic(&mut self, has_result: bool) -> Result<()> {
        let mut access = self.access(Order::Relaxed);
        let count = self.modifiers.vector();
        let ty = self.ty(|ty| ty.bits() >= 16 && ty.bytes() * count <= 16)?;
        self.modifiers.take("noftz");
        let update = match self.modifiers.choose(&[("exch", Update::Exch), ("cas", Update::Cas)]) {
            Some(update) => update,
            None => self.reduction(ty, count)?,
        };
        let wanted = 2 + usize::from(has_result) + usize::from(update == Update::Cas);
        if self.operands.len() != wanted {
            return Err(self.wrong_count(wanted));
        }
        let (result, sources) = self.operands.split_at(has_result.into());
        access.width = ty.bytes() * count;
        let mut src = self.address(&sources[0], &mut access)?.to_vec();
        for source in &sources[1..] {
            src.extend(self.read_words(source, ty, count)?);
        }
        let old = self.temporaries(if has_result { access.width.div_ceil(4) } else { 0 });
        match result {
            [result] if count > 1 && ty.bits() < 32 => {
                self.emit(Op::Atomic(access, update), &old, &src);
                let targets = self.targets(result, ty, count)?;
                self.unpack(&targets, ty, &old, 0);
            }
            [result] => {
                let rows = self.write_words(result, ty, count)?;
                self.emit(Op::Atomic(access, update), &rows, &src);
            }
            _ => self.emit(Op::Atomic(access, update), &[], &src),
        }
        Ok(())
    }

    /// Takes the operation that combines `count` elements of `ty` with memory.
    pub(super) fn reduction(&mut self, ty: Ty, count: u32) -> Result<Update> {
        if Format::of(ty).is_some() {
            let extreme =
                self.one_of(&[("add", None), ("min", Some(Extreme::Min)), ("max", Some(Extreme::Max))])?;
            return Ok(Update::Float { extreme, ty, count });
        }
        if !ty.is_integer() || count != 1 {
            return Err(self.unsupported());
        }
        Ok(Update::Integer(self.one_of(&REDUCTIONS)?, ty))
    }

    /// A fence that is restricted to some memory counts as a whole one.
    pub(super) fn fence(&mut self, default: Order) -> Result<()> {
        if self.modifiers.take("proxy") {
            // No two addresses are aliases here.
            let only_shared = self.modifiers.has("shared::cta") || self.modifiers.has("shared::cluster");
            let fence = Control::ProxyFence { shared: !self.modifiers.has("global"), global: !only_shared };
            let op = if self.modifiers.has("alias") { Op::Nop } else { Op::Control(fence) };
            self.modifiers.clear();
            self.emit(op, &[], &[]);
            return Ok(());
        }
        self.exactly::<0>()?;
        self.modifiers
            .take_with(|name| (name == "mbarrier_init" || name.starts_with("sync_restrict::")).then_some(()));
        let order = self.modifiers.choose(&[
            ("sc", Order::Sequential),
            ("acq_rel", Order::AcquireRelease),
            ("release", Order::Release),
            ("acquire", Order::Acquire),
        ]);
        let scope = self.modifiers.scope().ok_or_else(|| self.unsupported())?;
        self.emit(Op::Fence(scope, order.unwrap_or(default)), &[], &[]);
        Ok(())
    }
}
