//! The findings that concern the host: deadlocks, leaked buffers and results that vary.

use greenroom_model::{EventState, LiveBuffer, PendingEvent};

use crate::threads::{Awaited, Status, Thread};
use crate::{Finding, FindingKind, Site};

const MOST_SITES: usize = 16;
/// The characters shown on each side of the first difference between two values.
const EXCERPT: usize = 60;

/// Who waits for what, depth first from the user's threads.
struct WaitGraph<'a> {
    threads: &'a [Thread],
    events: &'a [PendingEvent],
}

impl WaitGraph<'_> {
    /// A node's name, where it comes from, and the nodes that it waits for. `None` if it has ended.
    fn node(&self, node: Awaited) -> Option<(String, Site, Vec<Awaited>)> {
        let (name, at, mut awaits, otherwise) = match node {
            Awaited::Thread(id) => {
                let thread = self.threads.iter().find(|thread| thread.id == id)?;
                let otherwise = match thread.status {
                    Status::Outside => "is blocked outside greenroom, at or after this call",
                    _ => "waits for something that no thread is left to do",
                };
                (thread.name.clone(), thread.at, thread.awaits.clone(), otherwise)
            }
            Awaited::Event { device, .. } => {
                let event = self.event(node)?;
                let otherwise = match event.state {
                    EventState::AwaitingOutside => "is never resolved",
                    EventState::AwaitingSlot => "waits for a slot among the executions in flight",
                    _ => "never finishes",
                };
                let awaits =
                    self.beyond_its_call(event).into_iter().map(|id| Awaited::Event { device, id }).collect();
                (self.name(node)?, Some(event.location), awaits, otherwise)
            }
        };
        awaits.retain(|&other| self.name(other).is_some());
        // Work on a queue stays pending while nobody asks about it, so it is the cause only alone.
        let is_running =
            |other: &Awaited| self.event(*other).is_some_and(|it| it.state == EventState::Running);
        if !awaits.iter().all(is_running) {
            awaits.retain(|other| !is_running(other));
        }
        let names: Vec<_> = awaits.iter().filter_map(|&other| self.name(other)).collect();
        let state =
            if names.is_empty() { otherwise.into() } else { format!("waits for {}", names.join(" and ")) };
        Some((name.clone(), Site::new(format!("{name} {state}"), at), awaits))
    }

    /// What an event waits for, looking through the stages that the runtime made for the same call.
    fn beyond_its_call(&self, event: &PendingEvent) -> Vec<u64> {
        let (mut reached, mut beyond, mut next) = (event.waits_for.clone(), Vec::new(), 0);
        while let Some(&id) = reached.get(next) {
            next += 1;
            let other = self.event(Awaited::Event { device: event.device, id });
            match other.filter(|other| other.location == event.location && !other.waits_for.is_empty()) {
                Some(stage) => {
                    let further = Vec::from_iter(stage.waits_for.iter().filter(|id| !reached.contains(id)));
                    reached.extend(further);
                }
                None => beyond.push(id),
            }
        }
        beyond
    }

    fn name(&self, node: Awaited) -> Option<String> {
        match node {
            Awaited::Thread(id) => {
                self.threads.iter().find(|thread| thread.id == id).map(|it| it.name.clone())
            }
            Awaited::Event { .. } => self.event(node).map(|event| format!("{:?}", event.label)),
        }
    }

    fn event(&self, node: Awaited) -> Option<&PendingEvent> {
        self.events.iter().find(|event| node == Awaited::Event { device: event.device, id: event.id })
    }
}

pub(super) fn deadlock(threads: &[Thread], events: &[PendingEvent]) -> Box<Finding> {
    let graph = WaitGraph { threads, events };
    let is_stuck = |thread: &&Thread| thread.is_users || thread.status == Status::Outside;
    let roots = threads.iter().filter(is_stuck).rev();
    let mut unvisited: Vec<_> = roots.map(|thread| (0, Awaited::Thread(thread.id))).collect();
    let (mut visited, mut path, mut sites) = (Vec::new(), Vec::<(Awaited, String)>::new(), Vec::new());
    let (mut cycle, mut unresolved) = (None, None);

    while let Some((depth, node)) = unvisited.pop() {
        path.truncate(depth);
        if let Some(start) = path.iter().position(|(earlier, _)| *earlier == node) {
            let names = path[start..].iter().chain([&path[start]]).map(|(_, name)| name.as_str());
            cycle.get_or_insert_with(|| Vec::from_iter(names).join(" -> "));
        } else if !visited.contains(&node)
            && let Some((name, site, awaits)) = graph.node(node)
        {
            let is_promise =
                graph.event(node).is_some_and(|event| event.state == EventState::AwaitingOutside);
            if is_promise && awaits.is_empty() {
                unresolved.get_or_insert_with(|| name.clone());
            }
            visited.push(node);
            path.push((node, name));
            sites.push(site);
            unvisited.extend(awaits.into_iter().rev().map(|next| (depth + 1, next)));
        }
    }

    let message = match (&cycle, &unresolved) {
        (Some(cycle), _) => format!("every thread is asleep, behind the cycle {cycle}"),
        (None, Some(name)) => format!("every thread is asleep, and none is left to resolve {name}"),
        (None, None) => "every thread is asleep".into(),
    };
    let finding = with_sites(Finding::new(FindingKind::Deadlock, message), sites);
    if cycle.is_some() {
        return finding;
    }
    finding.note(
        "only threads from `sim::spawn`, `sim::scope` and `sim::spawn_task` are waited for without limit",
    )
}

pub(super) fn leak(buffers: &[LiveBuffer]) -> Box<Finding> {
    let site = |buffer: &LiveBuffer| {
        let name = buffer.name.as_ref().map_or_else(|| "a buffer".into(), |name| format!("{name:?}"));
        let description = format!("{name}, {} bytes of {} memory, is made here", buffer.bytes, buffer.kind);
        Site::new(description, Some(buffer.location))
    };
    let message = match buffers.len() {
        1 => "1 buffer outlives the test".into(),
        count => format!("{count} buffers outlive the test"),
    };
    with_sites(Finding::new(FindingKind::Leak, message), buffers.iter().map(site).collect())
        .note("a handle was forgotten, or is kept by a static, a cycle or a callback that never ran")
}

pub(super) fn difference(seeds: [u64; 2], values: &[String; 2]) -> Box<Finding> {
    let shared = values[0].chars().zip(values[1].chars()).take_while(|(a, b)| a == b).count();
    let excerpt = |value: &String| {
        let start = shared.saturating_sub(EXCERPT);
        let mut rest = value.chars().skip(start);
        let shown: String = rest.by_ref().take(2 * EXCERPT).collect();
        let dots = |is_cut| if is_cut { "..." } else { "" };
        format!("{}{shown}{}", dots(start > 0), dots(rest.next().is_some()))
    };
    Finding::new(FindingKind::ScheduleDependent, "the test's result depends on the schedule")
        .note(format!("the first run, of seed {}, gave {}", seeds[0], excerpt(&values[0])))
        .note(format!("this run, of seed {}, gave {}", seeds[1], excerpt(&values[1])))
}

/// Keeps both ends of a long list, since a chain of waits ends at its cause.
fn with_sites(finding: Box<Finding>, mut sites: Vec<Site>) -> Box<Finding> {
    let Some(excess @ 1..) = sites.len().checked_sub(MOST_SITES) else { return finding.at(sites) };
    sites.drain(MOST_SITES / 2..MOST_SITES / 2 + excess);
    finding.at(sites).note(format!("{excess} more in the middle are not shown"))
}
