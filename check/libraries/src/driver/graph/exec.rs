//! Instances of graphs, and updating them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use greenroom_model::faults::Fault;
use greenroom_sim::raw::Marker;

use super::{DEEPEST, Graphs, Parameters, UserObject};
use crate::driver::{Driver, Work, lock};
use crate::pointer::Out;
use crate::stack::Call;
use crate::status::{Result, Status};

pub(super) const AUTO_FREE: u64 = 1;
const DEVICE_LAUNCH: u64 = 4;
const TOPOLOGY_CHANGED: u32 = 2;
const TYPE_CHANGED: u32 = 3;

/// A graph as it was, with each node after all that it follows.
#[derive(Clone, Default)]
pub(super) struct Plan {
    pub steps: Vec<Step>,
    pub conditions: Vec<(u64, u32)>,
    pub objects: Vec<Arc<UserObject>>,
}

#[derive(Clone)]
pub(super) struct Step {
    node: u64,
    pub work: Work,
    pub call: Call,
    /// The indices of the steps that it follows.
    pub after: Vec<usize>,
    pub is_enabled: bool,
    /// Its child, or its bodies. A launch under way shares them, so a change copies them first.
    pub inner: Vec<Arc<Plan>>,
}

pub(super) struct Exec {
    graph: u64,
    pub plan: Arc<Plan>,
    /// The way to each node: the index of a step, of one of its inner plans, of a step there, and so on.
    paths: BTreeMap<u64, Vec<usize>>,
    pub flags: u64,
    /// The end of its last launch, which the next follows.
    pub last: Option<Marker>,
}

impl Graphs {
    fn plan(&mut self, graph: u64, depth: usize) -> Result<Arc<Plan>> {
        if depth > DEEPEST {
            return Err(Status::lacking(format_args!("graphs that are nested over {DEEPEST} deep")));
        }
        let it = self.graphs.get(graph)?;
        let conditions =
            it.conditions.iter().filter_map(|(&handle, &value)| Some((handle, value?))).collect();
        let mut plan = Plan {
            steps: Vec::new(),
            conditions,
            objects: it.objects.iter().map(|it| it.1.clone()).collect(),
        };
        let (mut missing, mut followers) = (BTreeMap::new(), BTreeMap::<u64, Vec<u64>>::new());
        for &node in &it.nodes {
            let dependencies = &self.nodes.all[&node].dependencies;
            missing.insert(node, dependencies.len());
            dependencies.iter().for_each(|&earlier| followers.entry(earlier).or_default().push(node));
        }
        let mut ready = BTreeSet::from_iter(missing.iter().filter(|it| *it.1 == 0).map(|it| *it.0));
        let mut indices = BTreeMap::new();
        while let Some(node) = ready.pop_first() {
            let it = self.nodes.get(node)?.clone();
            let mut after = Vec::from_iter(it.dependencies.iter().map(|earlier| indices[earlier]));
            after.sort_unstable();
            let inner: Vec<_> =
                it.work.inner_graphs().iter().map(|&it| self.plan(it, depth + 1)).collect::<Result<_>>()?;
            indices.insert(node, plan.steps.len());
            plan.steps.push(Step { node, work: it.work, call: it.call, after, is_enabled: true, inner });
            for later in followers.remove(&node).unwrap_or_default() {
                ready.extend(missing.get_mut(&later).filter(|it| **it == 1).map(|_| later));
                missing.entry(later).and_modify(|count| *count -= 1);
            }
        }
        // Some nodes are left if there is a cycle.
        Status::INVALID_VALUE.unless(plan.steps.len() == missing.len())?;
        Ok(Arc::new(plan))
    }
}

impl Plan {
    /// Visits every step, however deep, with the way to it.
    pub fn visit(&self, path: &mut Vec<usize>, visitor: &mut impl FnMut(&Step, &[usize])) {
        for (index, step) in self.steps.iter().enumerate() {
            path.push(index);
            visitor(step, path);
            for (index, inner) in step.inner.iter().enumerate() {
                path.push(index);
                inner.visit(path, visitor);
                path.pop();
            }
            path.pop();
        }
    }

    /// Takes the work of a plan that has the same shape. Otherwise it gives why not, and a node.
    fn updated(&self, new: &Self) -> std::result::Result<Arc<Self>, (u32, u64)> {
        if self.steps.len() != new.steps.len() {
            return Err((TOPOLOGY_CHANGED, 0));
        }
        let update = |(old, new): (&Step, &Step)| {
            if old.work.node_type() != new.work.node_type() {
                return Err((TYPE_CHANGED, new.node));
            }
            if old.after != new.after || old.inner.len() != new.inner.len() {
                return Err((TOPOLOGY_CHANGED, new.node));
            }
            let inner = old.inner.iter().zip(&new.inner).map(|(old, new)| old.updated(new));
            let inner = inner.collect::<std::result::Result<_, _>>()?;
            Ok(Step { node: old.node, is_enabled: old.is_enabled, inner, ..new.clone() })
        };
        let steps = self.steps.iter().zip(&new.steps).map(update).collect::<std::result::Result<_, _>>()?;
        Ok(Arc::new(Self { steps, conditions: new.conditions.clone(), objects: new.objects.clone() }))
    }
}

impl Exec {
    fn step(&mut self, node: u64) -> Result<&mut Step> {
        let path = self.paths.get(&node).ok_or(Status::INVALID_VALUE)?;
        let mut step = &mut Arc::make_mut(&mut self.plan).steps[path[0]];
        for &[inner, index] in path[1..].as_chunks().0 {
            step = &mut Arc::make_mut(&mut step.inner[inner]).steps[index];
        }
        Ok(step)
    }
}

impl Driver {
    /// For the faults of a graph, which need not have a device.
    fn inject_here(&mut self, fault: Fault, status: Status) -> Result {
        let device = self.live(0).map_or(0, |current| current.device);
        self.inject(device, fault, status)
    }
}

pub(crate) fn update_exec_node(exec: u64, node: u64, parameters: Parameters<'_>) -> Result {
    let (call, mut driver) = (Call::current(), lock()?);
    driver.inject_here(Fault::GraphUpdate, Status::OUT_OF_MEMORY)?;
    let old = driver.graphs.execs.get(exec)?.step(node)?.clone();
    let (work, mut inner) = (driver.prepare(parameters, Some(&old.work), &call)?, old.inner);
    if let Work::Child(child) = work {
        let plan = driver.graphs.plan(child, 1);
        driver.destroy_graph(child)?;
        inner = vec![inner[0].updated(&*plan?).map_err(|_| Status::INVALID_VALUE)?];
    }
    let step = driver.graphs.execs.get(exec)?.step(node)?;
    (step.work, step.call, step.inner) = (work, call, inner);
    Ok(())
}

/// `CUDA_GRAPH_INSTANTIATE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct InstanceParameters {
    flags: u64,
    upload_stream: u64,
    error_node: u64,
    result: u32,
}

/// `CUgraphExecUpdateResultInfo`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct UpdateResult {
    result: u32,
    node: u64,
    from_node: u64,
}

calls! {
    fn cuGraphInstantiateWithFlags(out: Out<'_, u64>, graph: u64, flags: u64) {
        let (out, mut driver) = (out.required()?, lock()?);
        Status::INVALID_VALUE.unless(flags & (AUTO_FREE | DEVICE_LAUNCH) != AUTO_FREE | DEVICE_LAUNCH)?;
        if flags & DEVICE_LAUNCH != 0 {
            return Err(Status::lacking("launches from a device"));
        }
        driver.inject_here(Fault::GraphBuild, Status::UNKNOWN)?;
        driver.inject_here(Fault::GraphBuildOutOfMemory, Status::OUT_OF_MEMORY)?;
        let (plan, mut paths, mut is_unique) = (driver.graphs.plan(graph, 0)?, BTreeMap::new(), false);
        plan.visit(&mut Vec::new(), &mut |step, path| {
            paths.insert(step.node, path.into());
            is_unique |= matches!(step.work, Work::Allocate(_) | Work::Free(_) | Work::Conditional(_));
        });
        Status::NOT_SUPPORTED.unless(!is_unique || driver.graphs.execs.all.values().all(|it| it.graph != graph))?;
        out.set(driver.graphs.execs.insert(Exec { graph, plan, paths, flags, last: None }))
    }

    fn cuGraphInstantiate_v2(out: Out<'_, u64>, graph: u64) {
        cuGraphInstantiateWithFlags(out, graph, 0)
    }

    fn cuGraphInstantiateWithParams(out: Out<'_, u64>, graph: u64, parameters: Out<'_, InstanceParameters>) {
        let given = parameters.get()?;
        let outcome = cuGraphInstantiateWithFlags(out, graph, given.flags);
        parameters.set(InstanceParameters { error_node: 0, result: outcome.is_err().into(), ..given }).and(outcome)
    }

    fn cuGraphExecGetFlags(exec: u64, flags: Out<'_, u64>) {
        const UPLOAD: u64 = 2;
        flags.set(lock()?.graphs.execs.get(exec)?.flags & !UPLOAD)
    }

    fn cuGraphUpload(exec: u64, stream: u64) {
        let mut driver = lock()?;
        driver.any_stream(stream).and(driver.graphs.execs.get(exec).map(drop))
    }

    fn cuGraphExecDestroy(exec: u64) {
        let (call, mut driver) = (Call::current(), lock()?);
        if !driver.graphs.execs.remove(exec)?.plan.objects.is_empty() {
            // The program may be waiting for a destructor.
            driver.run(None);
        }
        driver.free_unowned_graph_memory(&call);
        Ok(())
    }

    fn cuGraphExecUpdate_v2(exec: u64, graph: u64, out: Out<'_, UpdateResult>) {
        let mut driver = lock()?;
        driver.inject_here(Fault::GraphUpdate, Status::OUT_OF_MEMORY)?;
        let must_rebuild = driver.inject_here(Fault::GraphNeedsRebuild, Status::UNKNOWN).is_err();
        let (new, exec) = (driver.graphs.plan(graph, 0)?, driver.graphs.execs.get(exec)?);
        let updated = if must_rebuild { Err((TOPOLOGY_CHANGED, 0)) } else { exec.plan.updated(&new) };
        let (result, node) = updated.as_ref().err().copied().unwrap_or_default();
        out.offer(UpdateResult { result, node, from_node: 0 });
        updated.map(|plan| exec.plan = plan).map_err(|_| Status::GRAPH_UPDATE_FAILURE)
    }

    fn cuGraphExecUpdate(exec: u64, graph: u64, node: Out<'_, u64>, result: Out<'_, u32>) {
        let mut found = UpdateResult::default();
        let outcome = cuGraphExecUpdate_v2(exec, graph, (&mut found).into());
        node.offer(found.node);
        result.offer(found.result);
        outcome
    }

    fn cuGraphNodeSetEnabled(exec: u64, node: u64, is_enabled: u32) {
        let mut driver = lock()?;
        let step = driver.graphs.execs.get(exec)?.step(node)?;
        Status::INVALID_VALUE.unless(step.work.node_type() <= 2).map(|()| step.is_enabled = is_enabled != 0)
    }

    fn cuGraphNodeGetEnabled(exec: u64, node: u64, is_enabled: Out<'_, u32>) {
        is_enabled.set(lock()?.graphs.execs.get(exec)?.step(node)?.is_enabled.into())
    }
}
