//! Clusters: their barrier, and addresses in each other's shared memory.

use super::{Lowering, Result, Value};
use crate::address::RANK_SHIFT;
use crate::ir::{Bulk, Control, Op, Operation, Preload, Relation, Route};
use crate::syntax::{Operand, Space, Ty};

impl Lowering<'_, '_> {
    pub(super) fn cluster_barrier(&mut self) -> Result<()> {
        self.modifiers.take("aligned");
        if self.modifiers.take("wait") {
            self.modifiers.take("acquire");
            return self.control(Control::ClusterWait);
        }
        self.one_of(&[("arrive", ())])?;
        let releases = self.modifiers.choose(&[("release", true), ("relaxed", false)]).unwrap_or(true);
        self.control(Control::ClusterArrive { releases })
    }

    fn shared_address_type(&mut self) -> Result<Ty> {
        let space = self.space();
        self.ty(|ty| {
            matches!((space, ty), (Space::Shared, Ty::U32) | (Space::Shared | Space::Generic, Ty::U64))
        })
    }

    pub(super) fn map_shared(&mut self) -> Result<()> {
        let ty = self.shared_address_type()?;
        let (dst, src) = self.signature(ty, &[ty, Ty::U32])?;
        self.compute(Operation::MapShared, &dst[..1], &src);
        self.copy(&dst[1..], &src[0][1..]);
        Ok(())
    }

    fn rank_in(&mut self, address: Value) -> Value {
        let src = [self.narrow(address[0]), self.constant(RANK_SHIFT.into())];
        self.derive(Operation::Shr(Ty::U32), &src)
    }

    pub(super) fn rank_of_address(&mut self) -> Result<()> {
        let ty = self.shared_address_type()?;
        let (dst, src) = self.signature(Ty::U32, &[ty])?;
        let rank = self.rank_in(src[0]);
        self.copy(&dst, &rank);
        Ok(())
    }

    /// Whether a shared address is the block's own.
    pub(super) fn is_own_shared(&mut self, address: Value) -> Value {
        let src = [self.rank_in(address), self.preloaded(Preload::Rank)];
        self.derive(Operation::SetP { relation: Relation::EQUAL, ftz: false, high: false, ty: Ty::U32 }, &src)
    }

    pub(super) fn set_registers(&mut self) -> Result<()> {
        self.whole_warp()?;
        let (grows, _) = (self.one_of(&[("inc", true), ("dec", false)])?, self.ty(|ty| ty == Ty::U32)?);
        let [count] = self.exactly()?;
        let count = self.immediate(count)?;
        if !(24..=256).contains(&count) || count % 8 != 0 {
            return Err(self.invalid("needs a multiple of 8 from 24 to 256"));
        }
        self.converge()?;
        self.emit(Op::Control(Control::Registers { count, grows }), &[], &[]);
        Ok(())
    }

    /// An attempt to take over a cluster that has not started may always fail, and here it does.
    pub(super) fn launch_control(&mut self) -> Result<()> {
        let zero = self.constant(0)[0];
        if self.modifiers.take("query_cancel") {
            let [result, _] = self.exactly()?;
            let (count, ty) = (self.modifiers.vector(), self.ty(|ty| matches!(ty, Ty::Pred | Ty::B32))?);
            self.modifiers.clear();
            let rows = self.write_words(result, ty, count)?;
            self.copy(&rows, &[zero; 8][..rows.len()]);
            return Ok(());
        }
        for name in ["try_cancel", "async", "mbarrier::complete_tx::bytes", "b128"] {
            self.one_of(&[(name, ())])?;
        }
        let (is_multicast, space) = (self.modifiers.take("multicast::cluster::all"), self.space());
        let [to, barrier]: &[Operand; 2] = self.exactly()?;
        // A bit for each block: (1 << ranks) - 1.
        let src = [self.constant(1), self.preloaded(Preload::Ranks)];
        let src = [self.derive(Operation::Shl(Ty::B32), &src), src[0]];
        let blocks = self.derive(Operation::Sub(Ty::U32), &src)[0];
        let bulk = Bulk { route: Route::Words, tensor: None, reduction: None, is_multicast };
        self.emit_bulk(bulk, (to, space), [zero; 2], Some(barrier), blocks, &[zero; 4])
    }
}
