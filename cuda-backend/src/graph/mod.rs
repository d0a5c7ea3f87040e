//! Graphs that are built node by node, and updated in place.

mod build;
mod capture;
mod kernel_node;
mod spare;

use greenroom_model::backend::{Action, Command, Launch, Node, Update};
use greenroom_model::{Error, Result};
use smallvec::SmallVec;

use self::build::Builder;
use self::capture::Recorder;
use self::kernel_node::{KernelNode, is_empty};
use self::spare::Spare;

use crate::driver::sys::{CUgraph, CUgraphExec, CUgraphNode_st, CUstream};
use crate::driver::{Owned, Shared, Status, call, query};
use crate::parameters::Parameters;
use crate::session::Session;

/// Every method needs the context to be current.
pub(crate) struct Graph {
    exec: Owned<CUgraphExec>,
    spare: Option<Spare<Owned<CUgraphExec>>>,
    /// Updates name nodes by their handles in this.
    template: Owned<CUgraph>,
    parts: Vec<Parts>,
    scratch: Parameters,
    recorder: Recorder,
}

/// The driver's nodes that hold the addresses and values of one of the runtime's.
#[derive(Default)]
struct Parts {
    kernels: SmallVec<[KernelNode; 1]>,
    captured: Option<Shared<CUgraphNode_st>>,
}

impl Graph {
    pub fn build(session: &Session, nodes: &[Node]) -> Result<Self> {
        // SAFETY: the graph is new.
        let template = unsafe { Owned::new(query!(cuGraphCreate(_, 0))?) };
        // SAFETY: it is still empty.
        let Builder { parts, scratch, recorder, .. } =
            unsafe { Builder::fill(template.raw(), session, nodes) }?;
        let exec = instantiate(&template)
            .map_err(|status| Error::from(status).context("the driver cannot instantiate the graph"))?;
        let spare = only_launch(nodes).map(Spare::new);
        let mut graph = Self { exec, spare, template, parts, scratch, recorder };
        // Only an instantiated graph can have disabled nodes.
        for (index, node) in nodes.iter().enumerate().filter(|(_, node)| is_empty(&node.command)) {
            graph.update_kernels(index, &node.command)?;
        }
        Ok(graph)
    }

    pub fn update(&mut self, session: &Session, nodes: &[Node], changed: &[u32]) -> Result<Update> {
        if let (Some(spare), Some(launch), [0, ..]) = (&mut self.spare, only_launch(nodes), changed)
            && spare.select(&mut self.exec, launch, || instantiate(&self.template).ok())
        {
            return Ok(Update::Applied);
        }
        for index in changed.iter().map(|&index| index as usize) {
            let (Some(parts), Some(Node { command, .. })) = (self.parts.get(index), nodes.get(index)) else {
                return Err(Error::invalid(format!("the graph has no node {index}")));
            };
            let updated = if let Some(Shared(node)) = parts.captured {
                // A library may take its time, and may change the current context.
                let _current = session.context.enter()?;
                let child = self.recorder.capture(session, command)?;
                // SAFETY: the node is this graph's, and the driver only reads the child.
                unsafe { call!(cuGraphExecChildGraphNodeSetParams(self.exec.raw(), node, child.raw())) }
                    .map_err(Error::from)
            } else {
                self.update_kernels(index, command)
            };
            // A rebuild either succeeds or reports what is wrong with the node.
            match updated {
                Ok(()) => {}
                Err(error) if error.find_cause::<Status>().is_some_and(|status| !status.is_fatal()) => {
                    return Ok(Update::NeedsRebuild);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Update::Applied)
    }

    /// # Safety
    /// `stream` is live, and the graph's commands may run.
    pub unsafe fn launch(&mut self, stream: CUstream) -> Result<()> {
        // SAFETY: the caller's promise.
        Ok(unsafe { call!(cuGraphLaunch(self.exec.raw(), stream)) }?)
    }

    fn update_kernels(&mut self, index: usize, command: &Command) -> Result<()> {
        // SAFETY: the nodes are this graph's.
        let update =
            |node: &mut KernelNode| unsafe { node.update(self.exec.raw(), command, &mut self.scratch) };
        self.parts[index].kernels.iter_mut().try_for_each(update)
    }
}

fn instantiate(template: &Owned<CUgraph>) -> Result<Owned<CUgraphExec>, Status> {
    // SAFETY: the template is live, and the instance is new.
    unsafe { Ok(Owned::new(query!(cuGraphInstantiateWithFlags(_, template.raw(), 0))?)) }
}

fn only_launch(nodes: &[Node]) -> Option<&Launch> {
    let [Node { command: Command { action: Action::Launch(launch), .. }, .. }] = nodes else { return None };
    Some(launch)
}
