//! Accesses of a kernel that started before those that it follows had ended.

use super::Result;
use super::warp::Turn;
use crate::footprint::Footprint;
use crate::ir::Access;
use crate::lanes::each;
use crate::{FaultKind, Window};

impl Turn<'_> {
    /// Refuses an access that may meet one of an unfinished kernel. `ptxas` may move a non-coherent
    /// load above the wait, so that counts as coming first wherever it stands.
    #[inline(never)]
    pub fn check_early(&mut self, access: &Access, footprint: &Footprint<'_>, writes: bool) -> Result<()> {
        if self.block.has_waited && !access.is_non_coherent || access.space.is_windowed() {
            return Ok(());
        }
        let span = footprint.span();
        let origin = footprint.address.wrapping_sub(footprint.start as u64);
        let meets =
            |it: &Window, start: u64, len: u64| start < it.address + it.len && it.address < start + len;
        let mut near = self.grid.launch.unfinished.iter().filter(|it| {
            (writes || it.access != crate::Access::Read)
                && meets(it, origin.wrapping_add(span.start as u64), span.len() as u64)
        });
        let hit = |window: &Window| {
            let hits = |&lane: &usize| meets(window, footprint.address_of(lane), footprint.width.into());
            Some((*window, each(footprint.lanes).find(hits)?))
        };
        let Some((window, lane)) = near.find_map(hit) else { return Ok(()) };
        self.tolerate(FaultKind::Race, self.pc, |turn| {
            let ours = match (writes, turn.block.has_waited) {
                (true, _) => "write comes",
                (false, false) => "read comes",
                (false, true) => "non-coherent read (`const __restrict__` or `__ldg`) may move to",
            };
            let theirs = if window.access == crate::Access::Read { "reading" } else { "writing" };
            let message = format!(
                "this {ours} before `griddepcontrol.wait`, while an earlier kernel may still be {theirs} that memory"
            );
            let address = footprint.address_of(lane).max(window.address);
            let mut fault = turn.fault_at(FaultKind::Race, lane, address, message);
            fault.unfinished = Some(window.argument);
            fault
        })
    }
}
