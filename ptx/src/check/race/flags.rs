//! What strong writes publish, and strong reads take.

use super::clock::Who;
use super::{BlockRaces, DeviceRaces, Touch, Tracked};
use crate::ir::{Op, Scope};
use crate::lanes::each;

impl BlockRaces {
    /// A strong read takes what its flag has published: at once if it acquires, and else at a later fence.
    pub(super) fn observe(&mut self, device: &Tracked, cluster: &Tracked, touch: &Touch<'_>) {
        let sources = [(Scope::Block, cluster), (Scope::Device, device)].into_iter();
        for (scope, source) in
            sources.take(1 + touch.access.scope as usize).filter(|it| !it.1.published.is_empty())
        {
            for lane in each(touch.footprint.lanes) {
                match source.published.get(&touch.footprint.address_of(lane)) {
                    Some(clock) if touch.access.order.acquires() => {
                        self.order.acquire(touch.warp, lane, clock)
                    }
                    Some(clock) => self.order.observe(touch.warp, lane, scope, clock),
                    None => {}
                }
            }
        }
    }

    /// A flag that is stored after a barrier tells whoever polls it that the loads before are over.
    pub(super) fn pass_on_loads(&mut self, device: &mut DeviceRaces, touch: &Touch<'_>) {
        let flags = each(touch.footprint.lanes).map(|lane| touch.footprint.address_of(lane));
        if touch.access.polls {
            flags
                .filter_map(|flag| device.loads_over.get(&flag))
                .for_each(|it| self.order.loads_over.join(it));
        } else if matches!(touch.program.op_at(touch.access.site as usize), Op::Store(_)) {
            let mut loads = self.order.loads_over.clone();
            loads.advance(self.order.serial, Who::Block, self.order.floor);
            if !loads.is_empty() {
                device.loads_over.extend(flags.take(1).map(|flag| (flag, loads.clone())));
            }
        }
    }

    pub(super) fn publish(&mut self, device: &mut Tracked, cluster: &mut Tracked, touch: &Touch<'_>) {
        let Touch { access, footprint, warp, .. } = *touch;
        let own = access.order.releases().then(|| self.order.snapshot(warp, footprint.lanes, false));
        let is_device_wide = access.scope == Scope::Device && touch.shared.is_none();
        let audiences = [(Scope::Block, cluster), (Scope::Device, device)];
        for (scope, memory) in audiences.into_iter().take(1 + usize::from(is_device_wide)) {
            for lane in each(footprint.lanes) {
                let mut clock = self.order.released(warp, lane, scope);
                own.iter().for_each(|own| clock.join(own));
                if !clock.is_empty() {
                    memory.published.entry(footprint.address_of(lane)).or_default().join(&clock);
                }
            }
        }
    }
}
