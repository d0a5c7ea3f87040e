//! A device that consults the rules before each call.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::rules::Rules;
use super::{BackendCall, Fault};
use crate::backend::host::Host;
use crate::backend::wrapper::forward;
use crate::backend::{
    Action, BackendDevice, Command, ForeignStream, GraphId, Heap, Image, KernelId, Launch, ModuleId, Node,
    Origin, QueueId, Region, Update,
};
use crate::sync::{Mutex, MutexGuard};
use crate::{Error, ErrorKind, Result};

/// Its locks are taken in the order `drained`, `queues`, `rules`.
pub(super) struct FaultyDevice {
    inner: Arc<dyn BackendDevice>,
    host: Arc<dyn Host>,
    index: usize,
    /// Whether the real work has been waited for after a loss. It is held while work is added.
    drained: Mutex<bool>,
    /// What each call gives after a loss. It is one error, so that reading it once is enough.
    loss: Error,
    queues: Mutex<BTreeMap<QueueId, Queue>>,
    rules: Arc<Mutex<Rules>>,
}

/// What the host may see of a queue.
#[derive(Default)]
struct Queue {
    name: String,
    signalled: u64,
    reported: u64,
    /// For each delayed signal, when it shows, and the signal before it.
    delayed: VecDeque<(Duration, u64)>,
}

impl FaultyDevice {
    pub fn new(
        inner: Arc<dyn BackendDevice>,
        host: Arc<dyn Host>,
        rules: Arc<Mutex<Rules>>,
        index: usize,
    ) -> Self {
        let loss = injected(ErrorKind::Unavailable, "the device is lost");
        Self { inner, host, index, drained: Mutex::new(false), loss, queues: Mutex::default(), rules }
    }

    fn count(&self, call: BackendCall) {
        self.rules.lock().count(self.index, call);
    }

    fn strikes(&self, fault: Fault) -> bool {
        self.rules.lock().strike(self.index, fault)
    }

    fn fail(&self, fault: Fault, kind: ErrorKind, what: &str) -> Result<()> {
        if self.strikes(fault) { Err(self.quieted(injected(kind, what))) } else { Ok(()) }
    }

    fn capture(&self) -> Result<()> {
        let struck = self.fail(Fault::CaptureInterrupted, ErrorKind::FailedPrecondition, "a capture failed");
        struck.map_err(|error| error.caused_by(crate::backend::CaptureInterrupted))
    }

    fn quieted(&self, error: Error) -> Error {
        if self.rules.lock().is_quiet {
            error.mark_read();
        }
        error
    }

    /// Counts a call, and fails it if the device is lost.
    fn enter(&self, call: BackendCall) -> Result<()> {
        self.count(call);
        if self.rules.lock().is_lost(self.index) { self.adding().map(drop) } else { Ok(()) }
    }

    /// Keeps a loss from being reported until the guard drops. A lost device touches no memory, so
    /// the first to report one waits for the work that is really running.
    fn adding(&self) -> Result<MutexGuard<'_, bool>> {
        let mut drained = self.drained.lock();
        if !self.rules.lock().is_lost(self.index) {
            return Ok(drained);
        }
        if !std::mem::replace(&mut *drained, true) {
            self.inner.transport().inspect(|transport| transport.abort_all());
            for &queue in self.queues.lock().keys() {
                // A real fault ends the work too.
                let _ = self.inner.synchronize(queue);
            }
        }
        Err(self.quieted(self.loss.clone()))
    }

    fn start_work(&self, call: BackendCall, fault: Fault, what: &str) -> Result<MutexGuard<'_, bool>> {
        self.enter(call)?;
        if self.strikes(Fault::LostDevice) {
            self.rules.lock().lose(Some(self.index));
        }
        let adding = self.adding()?;
        self.fail(fault, ErrorKind::DeviceFault, what).map(|()| adding)
    }

    /// The highest signal that a poll may show now, and the highest that one has shown.
    fn visible(&self, queue: QueueId) -> (u64, u64) {
        let mut queues = self.queues.lock();
        let Some(queue) = queues.get_mut(&queue) else { return (u64::MAX, 0) };
        let rules = self.rules.lock();
        let is_slow = rules.delay(self.index, &queue.name).is_some();
        while queue.delayed.pop_front_if(|(shows_at, _)| !is_slow || *shows_at <= self.host.now()).is_some() {
        }
        let undelayed = queue.delayed.front().map_or(u64::MAX, |(_, before)| *before);
        (if rules.is_held(self.index, &queue.name) { 0 } else { undelayed }, queue.reported)
    }

    fn update_queue(&self, queue: QueueId, change: impl FnOnce(&mut Queue)) {
        self.queues.lock().get_mut(&queue).map(change);
    }
}

fn injected(kind: ErrorKind, what: &str) -> Error {
    Error::new(kind, format!("injected fault: {what}"))
}

// SAFETY: memory is the inner device's, progress is reported no earlier than it reports it, and a
// loss only after its queues have been synchronized.
unsafe impl BackendDevice for FaultyDevice {
    forward!();
    forward! {
        fn load_kernel(module: ModuleId, name: &str, launch: &Launch) -> Result<KernelId>;
    }
    forward! {
        unsafe fn unload_module(module: ModuleId);
    }

    fn allocate(&self, heap: Heap, bytes: usize) -> Result<u64> {
        let (call, fault) = match heap {
            Heap::Device => (BackendCall::AllocateDevice, Fault::DeviceAllocation),
            Heap::PinnedHost => (BackendCall::AllocatePinned, Fault::PinnedAllocation),
        };
        self.enter(call)?;
        self.fail(fault, ErrorKind::ResourceExhausted, "out of memory")?;
        self.inner.allocate(heap, bytes)
    }

    unsafe fn free(&self, heap: Heap, address: u64) {
        self.count(BackendCall::Free);
        // SAFETY: the caller keeps the same contract.
        unsafe { self.inner.free(heap, address) }
    }

    fn load_module(&self, image: Image<'_>) -> Result<ModuleId> {
        self.enter(BackendCall::LoadModule)?;
        self.inner.load_module(image)
    }

    fn create_queue(&self, name: &str, priority: u8) -> Result<QueueId> {
        let _adding = self.adding()?;
        let queue = self.inner.create_queue(name, priority)?;
        self.queues.lock().insert(queue, Queue { name: name.into(), ..Queue::default() });
        Ok(queue)
    }

    unsafe fn destroy_queue(&self, queue: QueueId) {
        self.queues.lock().remove(&queue);
        // SAFETY: the caller keeps the same contract.
        unsafe { self.inner.destroy_queue(queue) };
    }

    unsafe fn submit(&self, queue: QueueId, command: &Command, origin: Origin<'_>) -> Result<()> {
        let _adding = match command.action {
            Action::Copy => self.start_work(BackendCall::Transfer, Fault::Transfer, "the transfer failed"),
            Action::Fill { .. } => self.enter(BackendCall::Fill).and_then(|()| self.adding()),
            Action::Discard => self.adding(),
            _ => self.start_work(BackendCall::Launch, Fault::Launch, "the launch failed"),
        }?;
        // SAFETY: the caller keeps the same contract.
        unsafe { self.inner.submit(queue, command, origin) }
    }

    unsafe fn signal(&self, queue: QueueId, value: u64) -> Result<()> {
        self.count(BackendCall::Signal);
        let _adding = self.adding()?;
        // The delay is in place before a poll could see the signal.
        self.update_queue(queue, |queue| {
            if let Some(end) = self.rules.lock().delay_signal(self.index, &queue.name, self.host.now()) {
                queue.delayed.push_back((end, queue.signalled));
            }
            queue.signalled = value;
        });
        // SAFETY: the caller keeps the same contract.
        unsafe { self.inner.signal(queue, value) }
    }

    fn wait(&self, queue: QueueId, other: QueueId, value: u64) -> Result<()> {
        self.count(BackendCall::Wait);
        let _adding = self.adding()?;
        if self.description().capabilities.checks && self.strikes(Fault::DroppedWait) {
            return Ok(());
        }
        self.inner.wait(queue, other, value)
    }

    fn completed(&self, queue: QueueId) -> Result<u64> {
        // In this order, or a hold that ends after a loss could let the lost work show as done.
        let (visible, reported) = self.visible(queue);
        self.enter(BackendCall::Poll)?;
        if visible <= reported {
            // Asking would teach a checking backend that the host knows more than it does.
            return Ok(reported);
        }
        let passed = self.inner.completed(queue)?.min(visible);
        self.update_queue(queue, |queue| queue.reported = queue.reported.max(passed));
        Ok(passed)
    }

    fn synchronize(&self, queue: QueueId) -> Result<()> {
        self.enter(BackendCall::Synchronize)?;
        self.inner.synchronize(queue)?;
        let passed = self.inner.completed(queue)?;
        self.update_queue(queue, |queue| queue.reported = queue.reported.max(passed));
        Ok(())
    }

    unsafe fn build_graph(&self, nodes: &[Node]) -> Result<GraphId> {
        const NO_ROOM: &str = "out of memory for a graph";
        self.enter(BackendCall::BuildGraph)?;
        self.capture()?;
        self.fail(Fault::GraphBuild, ErrorKind::DeviceFault, "the graph cannot be built")?;
        self.fail(Fault::GraphBuildOutOfMemory, ErrorKind::ResourceExhausted, NO_ROOM)?;
        let _adding = self.adding()?;
        if self.rules.lock().is_at_graph_limit(self.index) {
            return Err(injected(ErrorKind::ResourceExhausted, NO_ROOM));
        }
        // SAFETY: the caller keeps the same contract.
        unsafe { self.inner.build_graph(nodes) }.inspect(|_| self.rules.lock().tally(self.index).graphs += 1)
    }

    unsafe fn update_graph(&self, graph: GraphId, nodes: &[Node], changed: &[u32]) -> Result<Update> {
        self.enter(BackendCall::UpdateGraph)?;
        self.capture()?;
        self.fail(Fault::GraphUpdate, ErrorKind::ResourceExhausted, "out of memory for a graph's update")?;
        if self.strikes(Fault::GraphNeedsRebuild) {
            return Ok(Update::NeedsRebuild);
        }
        // SAFETY: the caller keeps the same contract.
        unsafe { self.inner.update_graph(graph, nodes, changed) }
    }

    unsafe fn launch_graph(&self, queue: QueueId, graph: GraphId, origin: Origin<'_>) -> Result<()> {
        let _adding = self.start_work(BackendCall::LaunchGraph, Fault::Launch, "the launch failed")?;
        // SAFETY: the caller keeps the same contract.
        unsafe { self.inner.launch_graph(queue, graph, origin) }
    }

    unsafe fn destroy_graph(&self, graph: GraphId) {
        // SAFETY: the caller keeps the same contract.
        unsafe { self.inner.destroy_graph(graph) };
        let mut rules = self.rules.lock();
        rules.count(self.index, BackendCall::DestroyGraph);
        let tally = rules.tally(self.index);
        tally.graphs = tally.graphs.saturating_sub(1);
    }

    /// To a checking backend this is work in the queue, which nobody could wait for after a loss.
    fn note_new_buffer(&self, queue: Option<QueueId>, region: Region, origin: Origin<'_>) {
        if let Ok(_adding) = queue.map(|_| self.adding()).transpose() {
            self.inner.note_new_buffer(queue, region, origin);
        }
    }

    unsafe fn wait_for_stream(&self, queue: QueueId, stream: ForeignStream) -> Result<()> {
        let _adding = self.adding()?;
        // SAFETY: the caller keeps the same contract.
        unsafe { self.inner.wait_for_stream(queue, stream) }
    }

    unsafe fn make_stream_wait(&self, stream: ForeignStream, queue: QueueId, value: u64) -> Result<()> {
        let _adding = self.adding()?;
        // SAFETY: the caller keeps the same contract.
        unsafe { self.inner.make_stream_wait(stream, queue, value) }
    }
}
