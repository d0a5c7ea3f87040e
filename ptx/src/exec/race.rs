//! Puts what the race checker finds into words.

use super::Result;
use super::report::describe;
use super::warp::Turn;
use crate::check::race::{Cause, Problem, Race};
use crate::ir::Completion;
use crate::lanes::{LANES, Mask, first};
use crate::{Fault, FaultKind, Level, Site};

const BETWEEN_BLOCKS: &str = "give each block its own memory, or use atomics of the device's scope. A flag or a \
    lock orders blocks only with `__threadfence()` before it is set and after it is read";

const WITHIN_CLUSTERS: &str =
    "put `cluster.sync()` between them, or have one arrive at an `mbarrier` that the other waits on";

impl Turn<'_> {
    #[cold]
    pub fn race(&mut self, problem: Problem, lanes: Mask) -> Result<()> {
        let message = match problem {
            Problem::Race(race) => {
                return self.tolerate(FaultKind::Race, race.other.2, |turn| turn.describe_race(&race));
            }
            Problem::OutOfMemory => {
                return Err(self.no_room(lanes, "the race checker to follow more accesses"));
            }
            Problem::OutOfTime => "the race checker cannot count this many blocks and synchronisations",
        };
        Err(self.fault(FaultKind::Limit, first(lanes), message))
    }

    fn describe_race(&mut self, race: &Race) -> Box<Fault> {
        let (program, (serial, thread, pc)) = (self.program, race.other);
        let block = self.grid.block_index(serial);
        let is_own_warp = block == self.block.index && thread / LANES == race.thread / LANES;
        let whose = match is_own_warp {
            true if thread == race.thread => "the same thread",
            true => "another lane of the same warp",
            false if block == self.block.index => "another warp",
            false => "another block",
        };
        let [ours, theirs] = [race.pc, pc].map(|pc| &program.code[pc as usize].op);
        let other = format!("the {} by {whose}", describe(theirs, race.writes[1]));
        let message = message(race.cause, describe(ours, race.writes[0]), &other);
        let mut fault = self.fault_at(FaultKind::Race, race.thread % LANES, race.address, message);
        if race.cause == Cause::Disputed {
            fault.site = Some(self.site(race.thread, race.pc));
        }
        (fault.other, fault.help) =
            (Some(Site { block, ..self.site(thread, pc) }), help(race.cause, is_own_warp));
        if race.cause == Cause::Unordered && block != self.block.index {
            let is_shared = crate::address::is_in(crate::syntax::Space::Shared, race.address);
            fault.help = Some(if is_shared { WITHIN_CLUSTERS } else { BETWEEN_BLOCKS });
        }
        if let (Cause::InFlight, Some(completion)) =
            (race.cause, theirs.access().and_then(|it| it.completion))
        {
            fault.help = Some(wait_for(completion));
        }
        if race.cause == Cause::NoAcquire && ours.access().is_some_and(|it| it.skips_nearest_cache) {
            fault.level = Level::Warn;
        }
        fault
    }
}

fn message(cause: Cause, ours: &str, theirs: &str) -> String {
    let unordered = format!("nothing orders this {ours} after {theirs}");
    match cause {
        Cause::Unordered => unordered,
        Cause::Disputed => format!("{unordered}, and what they leave is then read"),
        Cause::NoAcquire => format!(
            "{unordered}: the flag that publishes it was read with no acquire, so this may see a stale value"
        ),
        Cause::NoRelease => format!(
            "{unordered}: that block then set a flag which this one has read, but a GPU may show the flag first"
        ),
        Cause::StoreBuffering => {
            "two blocks each set a flag and then read the other's, and on a GPU both may miss it".to_owned()
        }
        Cause::NonCoherent => format!(
            "this {ours} meets {theirs}, and the read is non-coherent (`ld.global.nc`), which no barrier or \
             fence orders"
        ),
        Cause::NoProxyFence => {
            format!("this {ours} may miss {theirs}, since no proxy fence stands between them")
        }
        Cause::InFlight => format!("this {ours} comes while {theirs} is in flight, with no wait for it"),
    }
}

fn wait_for(completion: Completion) -> &'static str {
    match completion {
        Completion::Mbarrier => {
            "wait on the copy's `mbarrier` first, with the parity of the phase that expects all its bytes"
        }
        Completion::BulkGroup => {
            "have the copy's thread commit it and wait with `cp.async.bulk.wait_group`; other threads also need a \
             barrier after that wait"
        }
        Completion::WgmmaGroup => {
            "release the operands only after the `wgmma.wait_group` that covers the product"
        }
    }
}

fn help(cause: Cause, is_own_warp: bool) -> Option<&'static str> {
    Some(match cause {
        Cause::Unordered if is_own_warp => {
            "put `__syncwarp()` between them, or give each lane its own memory: lanes need not move in step, and \
             votes, shuffles and matrix products order no memory"
        }
        Cause::Unordered | Cause::Disputed => return None,
        Cause::NoAcquire => {
            "put a fence, such as `__threadfence()`, between reading the flag and this read, or read the flag \
             with an acquire"
        }
        Cause::NoRelease => {
            "put `__threadfence()` between writing the data and setting the flag, or set the flag with a \
             release of the device's scope"
        }
        Cause::StoreBuffering => {
            "put `__threadfence()`, or another `fence.sc` of the device's scope, between the write and the read \
             in both; a release and an acquire are not enough"
        }
        Cause::NoProxyFence => {
            "put `fence.proxy.async` after the write, in each thread that writes, before the barrier"
        }
        Cause::NonCoherent => {
            "read what the same launch writes without `__ldg`, and through a pointer that is not \
             `const __restrict__`"
        }
        Cause::InFlight => {
            "commit the copy and then wait for it, with `cp.async.wait_group` or on its `mbarrier`; other \
             threads also need a barrier after that wait"
        }
    })
}
