//! Letting a run pass the open transfers that hold it, once it is sure to end without them.

use super::Member;
use super::roll_call::Progress;
use super::supervisor::Supervisor;
use crate::state::{Phase, Standing};

impl Supervisor {
    /// The oldest run that a local replica could start, but for a transfer.
    pub(super) fn held_run(&self) -> Option<u64> {
        let is_held = |it: &&Standing| it.head.as_ref().is_some_and(|head| head.phase == Phase::Held);
        self.standings.iter().filter(is_held).map(|standing| standing.finished).min()
    }

    /// Starts that run if every replica has started it, or could.
    pub(super) fn pass_transfers(&mut self) {
        let Some(run) = self.held_run() else { return };
        // Other nodes may be holding it too.
        self.publish_progress();
        if !Progress::of(&self.group, &self.standings).is_ready_for(run) {
            return;
        }
        // A node that is ready for a run stays so, and need not be asked again.
        let known = self.ready_nodes.take().filter(|&(of, _)| of == run).map_or(0, |(_, nodes)| nodes);
        let (me, lives) = (self.runtime().node.life.node, &self.group.lives);
        let is_ready = |node| {
            node == me || self.progress_of(node).is_ok_and(|it| it.is_some_and(|it| it.is_ready_for(run)))
        };
        let ready = known + lives[known..].iter().take_while(|life| is_ready(life.node)).count();
        self.ready_nodes = Some((run, ready));
        if ready == lives.len() {
            for Member { lease, .. } in &self.group.members {
                _ = lease.device.with(|core| core.pass_transfers(lease.lane, run));
            }
            self.runtime().expect_progress();
        }
    }
}
