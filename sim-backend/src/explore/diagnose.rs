//! The findings that concern the host: deadlocks, leaked buffers and results that vary.

use std::collections::{HashMap, HashSet};

use greenroom_model::{EventState, LiveBuffer, PendingEvent};

use crate::threads::{Awaited, Snapshot, Status, Thread};
use crate::{Finding, FindingKind, Site};

const MOST_SITES: usize = 16;
/// Of the things that one thread or event waits for.
const MOST_NAMED: usize = 8;
/// The characters shown on each side of the first difference between two values.
const EXCERPT: usize = 60;

/// Who waits for what, depth first from the user's threads.
struct WaitGraph<'a> {
    snapshot: &'a Snapshot,
    events: HashMap<Awaited, &'a PendingEvent>,
    /// The stages that have been looked through. Doing that once keeps a long chain linear.
    passed: HashSet<Awaited>,
}

impl<'a> WaitGraph<'a> {
    /// A node's name, where it comes from, and the nodes that it waits for. `None` if it has ended.
    fn node(&mut self, node: Awaited) -> Option<(String, Site, Vec<Awaited>)> {
        let (at, verb, mut awaits, otherwise) = match node {
            Awaited::Thread(id) if self.snapshot.looping.contains(&id) => {
                let thread = self.thread(id)?;
                (thread.at, "polls", Vec::from_iter(thread.polled), "sleeps or yields in a loop")
            }
            Awaited::Thread(id) => {
                let thread = self.thread(id)?;
                let otherwise = match thread.status {
                    Status::Outside => "is blocked outside greenroom, at or after this call",
                    _ => "waits for something that no thread is left to do",
                };
                (thread.at, "waits for", thread.awaits.clone(), otherwise)
            }
            Awaited::Object(object) => {
                let holders = self.snapshot.holders.get(&object.address).map_or(&[][..], Vec::as_slice);
                let threads = holders.iter().map(|&(holder, _)| Awaited::Thread(holder)).collect();
                (holders.first().map(|&(_, at)| at).or(object.made), "is held by", threads, object.complaint)
            }
            Awaited::Event { .. } => {
                let event = self.event(node)?;
                let otherwise = match event.state {
                    EventState::AwaitingOutside => "is never resolved",
                    EventState::AwaitingSlot => "waits for a slot among the executions in flight",
                    _ => "never finishes",
                };
                (Some(event.location), "waits for", self.beyond_its_call(event), otherwise)
            }
        };
        awaits.retain(|&other| self.name(other).is_some());
        // Work on a queue stays pending while nobody asks about it, so it is the cause only alone.
        let is_running =
            |other: &Awaited| self.event(*other).is_some_and(|it| it.state == EventState::Running);
        if !awaits.iter().all(is_running) {
            awaits.retain(|other| !is_running(other));
        }
        let mut names: Vec<_> =
            awaits.iter().take(MOST_NAMED).filter_map(|&other| self.name(other)).collect();
        names.extend((awaits.len() > MOST_NAMED).then(|| format!("{} more", awaits.len() - MOST_NAMED)));
        let state =
            if names.is_empty() { otherwise.into() } else { format!("{verb} {}", names.join(" and ")) };
        let name = self.name(node)?;
        Some((name.clone(), Site::new(format!("{name} {state}"), at), awaits))
    }

    /// What an event waits for, looking through the stages that the runtime made for the same call.
    fn beyond_its_call(&mut self, event: &PendingEvent) -> Vec<Awaited> {
        let awaited = |id: &u64| Awaited::Event { device: event.device, id: *id };
        let mut reached = Vec::from_iter(event.waits_for.iter().map(awaited));
        let (mut known, mut beyond, mut next) = (HashSet::<_>::from_iter(reached.clone()), Vec::new(), 0);
        while let Some(&node) = reached.get(next) {
            next += 1;
            let is_stage =
                |other: &&PendingEvent| other.location == event.location && !other.waits_for.is_empty();
            match self.event(node).filter(is_stage).filter(|_| self.passed.insert(node)) {
                Some(stage) => {
                    reached.extend(stage.waits_for.iter().map(awaited).filter(|&it| known.insert(it)))
                }
                None => beyond.push(node),
            }
        }
        beyond
    }

    fn name(&self, node: Awaited) -> Option<String> {
        match node {
            Awaited::Thread(id) => self.thread(id).map(|thread| thread.name.clone()),
            Awaited::Object(object) => Some(object.noun.into()),
            Awaited::Event { .. } => self.event(node).map(|event| format!("{:?}", event.label)),
        }
    }

    fn thread(&self, id: usize) -> Option<&'a Thread> {
        let threads = &self.snapshot.threads;
        threads.binary_search_by_key(&id, |thread| thread.id).ok().map(|index| &threads[index])
    }

    fn event(&self, node: Awaited) -> Option<&'a PendingEvent> {
        self.events.get(&node).copied()
    }
}

pub(super) fn deadlock(snapshot: &Snapshot, events: &[PendingEvent]) -> Box<Finding> {
    let events = events.iter().map(|event| (Awaited::Event { device: event.device, id: event.id }, event));
    let mut graph = WaitGraph { snapshot, events: events.collect(), passed: HashSet::new() };
    let is_stuck =
        |it: &&Thread| it.is_users || it.status == Status::Outside || snapshot.looping.contains(&it.id);
    let roots = snapshot.threads.iter().filter(is_stuck).rev();
    let mut unvisited: Vec<_> = roots.map(|thread| (0, Awaited::Thread(thread.id))).collect();
    // Each visited node, with the depth that it had in `path`.
    let mut visited = HashMap::<Awaited, usize>::new();
    let (mut path, mut sites) = (Vec::<(Awaited, String)>::new(), Vec::new());
    let (mut cycle, mut unresolved) = (None, None);

    while let Some((depth, node)) = unvisited.pop() {
        path.truncate(depth);
        if let Some(&start) = visited.get(&node) {
            if let Some(first) = path.get(start).filter(|(earlier, _)| *earlier == node) {
                let names = path[start..].iter().chain([first]).map(|(_, name)| name.as_str());
                cycle.get_or_insert_with(|| Vec::from_iter(names).join(" -> "));
            }
        } else if let Some((name, site, awaits)) = graph.node(node) {
            let is_promise =
                graph.event(node).is_some_and(|event| event.state == EventState::AwaitingOutside);
            if is_promise && awaits.is_empty() {
                unresolved.get_or_insert_with(|| name.clone());
            }
            visited.insert(node, depth);
            path.push((node, name));
            sites.push(site);
            unvisited.extend(awaits.into_iter().rev().map(|next| (depth + 1, next)));
        }
    }

    let has_loops = !snapshot.looping.is_empty();
    let state = if has_loops { "every thread is asleep or loops in vain" } else { "every thread is asleep" };
    let message = match (&cycle, &unresolved) {
        (Some(cycle), _) => format!("{state}, behind the cycle {cycle}"),
        (None, Some(name)) => format!("{state}, and none is left to resolve {name}"),
        (None, None) => state.into(),
    };
    let mut finding = with_sites(Finding::new(FindingKind::Deadlock, message), sites);
    if has_loops {
        finding = finding.note("if the loops do end, raise `Explorer::poll_budget` and `patience`");
    }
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
