//! Noticing that a group cannot go on, and giving the other nodes what they need to say why.

use std::time::Duration;

use super::End;
use super::roll_call::{Progress, Roll};
use super::supervisor::Supervisor;
use crate::state::Phase;
use crate::{Error, ErrorKind};

impl Supervisor {
    /// A run that has failed or is overdue, or a connection that has broken.
    pub(super) fn find_fault(&mut self) -> Option<End> {
        let (group, now) = (self.group.clone(), self.board.host.now());
        let (runtime, name) = (&group.first_device().runtime, &group.name);
        let options = &runtime.options.cluster;
        let last_run = self.ending.earliest().map_or(u64::MAX, |end| end.from);
        for ((member, standing), (mark, since)) in group.members.iter().zip(&self.standings).zip(&self.stalls)
        {
            let (run, who) = (standing.finished, || {
                format!("replica {} (node {})", member.replica, runtime.node.life.node)
            });
            let is_waiting = mark.phase.is_some_and(|phase| phase != Phase::AwaitingInputs);
            let fault = match &standing.failure {
                _ if run >= last_run => continue,
                Some(failure) => {
                    let message = format!(
                        "{} skipped run {} of the group {name:?}: {}",
                        who(),
                        run + 1,
                        failure.message()
                    );
                    Err(Error::new(ErrorKind::Cancelled, message).caused_by(failure.clone()))
                }
                None if is_waiting => Ok(()),
                None => continue,
            };
            let connected = member.each_communicator(|transport, id| transport.is_ready(id).map(drop));
            // A peer's death breaks connections too, and its silence will say which peer it was.
            let may_be_a_death = group.lives.len() > 1
                && connected.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable);
            let patience =
                options.heartbeat_timeout.saturating_add(options.heartbeat_interval.saturating_mul(3));
            let broken = |error: Error| {
                error.context(format_args!("{} cannot reach the rest of the group {name:?}", who()))
            };
            if let Err(error) = fault.and(connected.map_err(broken))
                && (!may_be_a_death || now - *self.broken_since.get_or_insert(now) >= patience)
            {
                return Some(End::failure(run, error));
            }
            if now.saturating_sub(*since) >= options.collective_timeout {
                return Some(End::failure(run, self.call_roll(run, options.collective_timeout)));
            }
        }
        None
    }

    /// Only a node that stands still is ever asked about, so one that moves writes nothing.
    pub(super) fn report(&mut self) {
        let marks: Vec<_> = self.stalls.iter().map(|stall| stall.0).collect();
        if self.has_peers() && marks == self.marks[0] && marks != self.marks[1] {
            let progress = Progress::of(&self.group, &self.standings);
            if self.board.put(&progress_key(self.runtime().node.life.node), &progress).is_ok() {
                self.marks[1].clone_from(&marks);
            }
        }
        self.marks[0] = marks;
    }

    fn call_roll(&self, run: u64, timeout: Duration) -> Error {
        let (me, board) = (self.runtime().node.life.node, self.board.for_at_most(Duration::ZERO));
        let mut reports = vec![Progress::of(&self.group, &self.standings)];
        let mut others = self.group.lives.iter().filter(|life| life.node != me);
        let read =
            others.try_for_each(|life| board.get(&progress_key(life.node)).map(|it| reports.extend(it)));
        Roll { group: &self.group, run, reports: &reports }.timeout(timeout, read.is_ok())
    }
}

fn progress_key(node: usize) -> String {
    format!("progress/{node}")
}
