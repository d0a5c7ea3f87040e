//! The graph cache: one graph for each section of each program, patched in place, within a budget.

use slotmap::SlotMap;

use super::DeviceState;
use crate::Result;
use crate::backend::{Action, Command, GraphId, Launch, Node, Origin, QueueId, Update};
use crate::plan::Section;
use crate::rare::Rare;
use crate::state::{SyncPoint, SyncPoints};

/// The most that one directly launched kernel has.
const GRAPHS_OF_A_KERNEL: usize = 16;

/// What the graph cache has done, for one executable or for a whole device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GraphStats {
    /// Graphs launched.
    pub launches: u64,
    /// Launches that found their graph ready, and changed nothing.
    pub hits: u64,
    /// Launches that patched their graph in place.
    pub patches: u64,
    /// The commands that those patches changed.
    pub updated_commands: u64,
    /// Graphs instantiated, the first time or again.
    pub builds: u64,
    /// The builds that were not a graph's first: after an eviction, or a patch that did not take.
    pub rebuilds: u64,
    /// Graphs given up to stay within the budget, or to make room in memory.
    pub evictions: u64,
    /// The graphs that the cache holds now.
    pub cached: u64,
    /// Commands that were submitted one by one, outside any graph.
    pub eager_commands: u64,
}

slotmap::new_key_type! {
    /// Names a program, or a kernel that is launched directly, until it is removed from the cache.
    pub(crate) struct ProgramKey;
}

pub(crate) struct Graphs {
    budget: usize,
    programs: SlotMap<ProgramKey, Instance>,
    /// The program and section of each cached graph.
    resident: Vec<(ProgramKey, usize)>,
    /// Graphs that are out of the cache, and may still be running.
    retiring: Vec<Graph>,
    clock: u64,
    changed: Vec<u32>,
    pub totals: GraphStats,
}

struct Instance {
    sections: Vec<Bindings>,
    stats: GraphStats,
}

/// A section's commands, as they were last bound.
#[derive(Default)]
struct Bindings {
    nodes: Vec<Node>,
    slots: Option<Vec<u64>>,
    /// If there is a graph, it holds exactly `nodes`.
    graph: Option<Graph>,
    ever_built: bool,
}

pub(crate) struct Graph {
    id: GraphId,
    program: ProgramKey,
    last_used: u64,
    pub launches: SyncPoints,
}

pub(crate) struct Run<'a> {
    pub program: ProgramKey,
    pub section: usize,
    pub queue: QueueId,
    pub point: SyncPoint,
    pub origin: Origin<'a>,
}

fn launch_of(command: &Command) -> &Launch {
    let Action::Launch(launch) = &command.action else {
        unreachable!("a kernel's graphs hold only launches")
    };
    launch
}

impl Graphs {
    pub fn new(budget: usize) -> Self {
        let (resident, retiring, changed) = Default::default();
        Self {
            budget,
            programs: SlotMap::with_key(),
            resident,
            retiring,
            clock: 0,
            changed,
            totals: GraphStats::default(),
        }
    }

    /// Takes in a program's commands, and gives the key that names it here.
    pub fn add_program(&mut self, sections: Vec<Vec<Node>>) -> ProgramKey {
        let unbound = |nodes| Bindings { nodes, ..Bindings::default() };
        self.programs.insert(Instance {
            sections: sections.into_iter().map(unbound).collect(),
            stats: GraphStats::default(),
        })
    }

    /// Forgets a program, and destroys its graphs. It gives back the program's commands, which may
    /// hold the user's functions, to be dropped outside the lock.
    ///
    /// # Safety
    /// Every run of the program has ended.
    #[must_use]
    pub unsafe fn remove_program(&mut self, device: &DeviceState, program: ProgramKey) -> impl Send + use<> {
        let mut removed = self.programs.remove(program).expect("a program is removed once");
        self.resident.retain(|&(owner, _)| owner != program);
        self.totals.cached -= removed.stats.cached;
        // Other programs' graphs are left for `sweep`, whose poll may run the user's code on the simulator.
        let retired = self.retiring.extract_if(.., |graph| graph.program == program);
        for graph in removed.sections.iter_mut().filter_map(|section| section.graph.take()).chain(retired) {
            // SAFETY: the caller says that its launches have ended.
            unsafe { graph.destroy(device) };
        }
        removed.sections
    }

    pub fn stats(&self, program: ProgramKey) -> GraphStats {
        self.programs[program].stats
    }

    /// Evicts everything, and hands over every graph that is out of the cache.
    pub fn evict_all(&mut self) -> Vec<Graph> {
        while self.evict_oldest() {}
        std::mem::take(&mut self.retiring)
    }

    /// Adds a section to a queue, with these slots.
    ///
    /// # Safety
    /// As for [`crate::backend::BackendDevice::submit`], for the commands once they are bound.
    pub(super) unsafe fn run(
        &mut self,
        device: &DeviceState,
        run: &Run<'_>,
        template: &Section,
        slots: &[u64],
    ) -> Result<()> {
        let bindings = &mut self.programs[run.program].sections[run.section];
        template.bind(&mut bindings.nodes, bindings.slots.as_deref(), slots, &mut self.changed);
        slots.clone_into(bindings.slots.get_or_insert_default());

        if !template.is_graph {
            for node in &bindings.nodes {
                let origin =
                    Origin { label: &node.label, location: node.location.unwrap_or(run.origin.location) };
                // SAFETY: the caller's promise.
                unsafe { device.backend.submit(run.queue, &node.command, origin) }
                    .map_err(|error| error.context(format_args!("in {}", node.label)))?;
            }
            let count = bindings.nodes.len() as u64;
            self.count(run.program, |stats| stats.eager_commands += count);
            return Ok(());
        }

        self.prepare(device, run)?;
        // SAFETY: the caller's promise.
        unsafe { self.launch(device, run) }
    }

    /// Adds a launch to a queue as a graph of one node, which a driver takes faster than the launch itself.
    /// It says whether it did: such a graph is only an aid, so it never takes another's place or reports
    /// that it cannot be made. `command` may be exchanged for an earlier one.
    ///
    /// # Safety
    /// As for [`crate::backend::BackendDevice::submit`]. The program has only ever been given this kernel.
    pub unsafe fn run_kernel(
        &mut self,
        device: &DeviceState,
        run: &Run<'_>,
        command: &mut Command,
    ) -> Result<bool> {
        let Some(section) = self.section_for(run.program, launch_of(command)) else { return Ok(false) };
        let (run, bindings) = (&Run { section, ..*run }, &mut self.programs[run.program].sections[section]);
        self.changed.clear();
        if bindings.graph.is_some() {
            let held = &mut bindings.nodes[0].command;
            let (old, new) = (launch_of(held), launch_of(command));
            if old.grid != new.grid || old.parameters != new.parameters || held.operands != command.operands {
                std::mem::swap(held, command);
                self.changed.push(0);
            }
        } else {
            let node = Node::new(run.origin.label, command.clone(), 0, &[]);
            bindings.nodes = vec![Node { location: None, ..node }];
        }
        if self.prepare(device, run).is_err() {
            command.clone_from(&self.programs[run.program].sections[section].nodes[0].command);
            return Ok(false);
        }
        // SAFETY: the caller's promise.
        unsafe { self.launch(device, run) }.map(|()| true)
    }

    /// A kernel has graphs for several grids, since a driver takes as long to change a node's grid as to
    /// launch it. This gives that of `launch`, or else room for a new one, or else the oldest that can be patched.
    fn section_for(&mut self, kernel: ProgramKey, launch: &Launch) -> Option<usize> {
        let sections = &mut self.programs[kernel].sections;
        let (mut oldest, mut vacant, mut count) = (None, sections.len(), 0);
        for (section, bindings) in sections.iter().enumerate() {
            let Some(graph) = &bindings.graph else {
                vacant = section;
                continue;
            };
            count += 1;
            let held = launch_of(&bindings.nodes[0].command);
            if (held.block, held.shared_bytes, held.cluster)
                != (launch.block, launch.shared_bytes, launch.cluster)
            {
                continue;
            } else if held.grid == launch.grid {
                return Some(section);
            }
            oldest = oldest.into_iter().chain([(graph.last_used, section)]).min();
        }
        // Programs keep half the budget, and kernels with no graph yet a quarter.
        if count == GRAPHS_OF_A_KERNEL || self.resident.len() >= self.budget / if count == 0 { 2 } else { 4 }
        {
            return oldest.map(|(_, section)| section);
        }
        sections.resize_with(sections.len().max(vacant + 1), Bindings::default);
        Some(vacant)
    }

    fn prepare(&mut self, device: &DeviceState, run: &Run<'_>) -> Result<()> {
        if self.patch(device, run)? { Ok(()) } else { self.build(device, run) }
    }

    /// # Safety
    /// The section's commands may run.
    unsafe fn launch(&mut self, device: &DeviceState, run: &Run<'_>) -> Result<()> {
        self.clock += 1;
        let graph =
            self.programs[run.program].sections[run.section].graph.as_mut().expect("it was patched or built");
        graph.last_used = self.clock;
        graph.launches.advance(run.point);
        // SAFETY: the caller's promise, and the graph holds exactly the bound commands.
        unsafe { device.backend.launch_graph(run.queue, graph.id, run.origin) }?;
        self.count(run.program, |stats| stats.launches += 1);
        if !self.retiring.is_empty() {
            Rare::GraphOutlivesCache.log();
            self.sweep(device);
        }
        Ok(())
    }

    /// Brings the cached graph up to date, and says whether there is such a graph now.
    fn patch(&mut self, device: &DeviceState, run: &Run<'_>) -> Result<bool> {
        let bindings = &self.programs[run.program].sections[run.section];
        let Some(graph) = &bindings.graph else { return Ok(false) };
        let changed = self.changed.len() as u64;
        if changed == 0 {
            self.count(run.program, |stats| stats.hits += 1);
            return Ok(true);
        }
        // SAFETY: the nodes are bound to this run's memory, and the graph is this cache's.
        let update = unsafe { device.backend.update_graph(graph.id, &bindings.nodes, &self.changed) };
        if update == Ok(Update::Applied) {
            self.count(run.program, |stats| {
                stats.patches += 1;
                stats.updated_commands += changed;
            });
            return Ok(true);
        }
        Rare::GraphDiscarded.log();
        // Nobody knows which addresses it holds now, so it must never run again.
        self.retire(run.program, run.section);
        update.map(|_| false).map_err(|error| error.context("while updating a graph"))
    }

    fn build(&mut self, device: &DeviceState, run: &Run<'_>) -> Result<()> {
        let _span = tracing::debug_span!("build_graph", program = run.origin.label).entered();
        debug_assert_eq!(self.resident.len() as u64, self.totals.cached);
        while self.resident.len() >= self.budget && self.evict_oldest() {}
        self.sweep(device);
        let bindings = &mut self.programs[run.program].sections[run.section];
        // SAFETY: the nodes are bound to this run's memory, and the graph is this cache's.
        let id = unsafe { device.backend.build_graph(&bindings.nodes) }
            .map_err(|error| error.context("while building a graph"))?;
        debug_assert!(bindings.graph.is_none(), "the earlier graph would leak");
        bindings.graph =
            Some(Graph { id, program: run.program, last_used: 0, launches: SyncPoints::default() });
        let again = std::mem::replace(&mut bindings.ever_built, true);
        self.resident.push((run.program, run.section));
        self.count(run.program, |stats| {
            stats.builds += 1;
            stats.rebuilds += u64::from(again);
            stats.cached += 1;
        });
        Ok(())
    }

    fn evict_oldest(&mut self) -> bool {
        let last_used = |&(program, section): &(ProgramKey, usize)| {
            self.programs[program].sections[section].graph.as_ref().map(|graph| graph.last_used)
        };
        let Some((program, section)) = self.resident.iter().copied().min_by_key(last_used) else {
            return false;
        };
        self.retire(program, section);
        self.count(program, |stats| stats.evictions += 1);
        true
    }

    fn retire(&mut self, program: ProgramKey, section: usize) {
        debug_assert!(self.resident.contains(&(program, section)));
        self.retiring.extend(self.programs[program].sections[section].graph.take());
        self.resident.retain(|&entry| entry != (program, section));
        self.count(program, |stats| stats.cached -= 1);
    }

    /// Destroys the retired graphs whose launches have ended.
    fn sweep(&mut self, device: &DeviceState) {
        let has_ended = |point: SyncPoint| {
            let queue = device.queues[point.queue.index()].get();
            queue.is_none_or(|&queue| device.backend.completed(queue).is_ok_and(|seq| seq >= point.seq))
        };
        for graph in self.retiring.extract_if(.., |graph| graph.launches.iter().all(has_ended)) {
            // SAFETY: its queues have passed its last launches.
            unsafe { graph.destroy(device) };
        }
    }

    fn count(&mut self, program: ProgramKey, change: impl Fn(&mut GraphStats)) {
        change(&mut self.programs[program].stats);
        change(&mut self.totals);
    }
}

impl Graph {
    /// # Safety
    /// All its launches have ended.
    pub unsafe fn destroy(self, device: &DeviceState) {
        // SAFETY: the caller's promise.
        unsafe { device.backend.destroy_graph(self.id) };
    }
}
