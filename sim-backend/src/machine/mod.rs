//! All simulated devices, as plain data under one lock.
//!
//! What work declares is checked when it is submitted. It runs whenever the scheduler says, and what a kernel
//! touches is checked then.

mod access;
mod allocation;
mod code;
mod collective;
mod explain;
mod graph;
mod graph_run;
mod launch;
mod memory;
mod objects;
mod operands;
mod pick;
mod pinned;
mod queue;
pub mod raw;
mod run;
mod space;
mod storage;
mod submit;
mod unwritten;
mod waiting;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};

use greenroom_model::backend::Matmul;
use greenroom_model::internal::lock;
use greenroom_model::{Error, Result};
use greenroom_ptx::Scratch;

use self::access::Labels;
pub(crate) use self::access::{Call, Step};
use self::code::Code;
use self::collective::Communicator;
use self::graph::GraphEntry;
pub(crate) use self::memory::AddressSpace;
use self::objects::Objects;
use self::pick::Start;
use self::queue::Queue;
use self::waiting::Waits;
use crate::check::{Acquired, Clock};
use crate::finding::{Checked, Warnings};
use crate::network::Port;
use crate::schedule::Scheduler;
use crate::time::VirtualTime;
use crate::{Chooser, Finding, FindingKind, SimOptions, Site};

/// A stopped device can still be misused without end, so later findings are dropped.
const MOST_FINDINGS: usize = 64;
const LEAKS_LISTED: usize = 16;

/// Why a call did nothing.
pub(crate) enum Failure {
    /// A driver would refuse it too, and the device goes on.
    Refused(Error),
    /// It is a bug, which stops the device.
    Found(Box<Finding>),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<Box<Finding>> for Failure {
    fn from(finding: Box<Finding>) -> Self {
        Self::Found(finding)
    }
}

thread_local! {
    static IN_STAND_IN: Cell<bool> = const { Cell::new(false) };
}

/// Marks this thread as running a custom call's stand-in, for as long as it lives.
struct InStandIn(());

impl InStandIn {
    fn enter() -> Self {
        IN_STAND_IN.set(true);
        Self(())
    }
}

impl Drop for InStandIn {
    fn drop(&mut self) {
        IN_STAND_IN.set(false);
    }
}

#[derive(Clone)]
pub(crate) struct SharedMachine(Arc<Mutex<Machine>>);

impl SharedMachine {
    pub fn new(machine: Machine) -> Self {
        Self(Arc::new(Mutex::new(machine)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Machine> {
        // The stand-in runs under this lock. Its panic becomes a finding.
        assert!(!IN_STAND_IN.get(), "a stand-in runs inside the simulator, and so cannot call it");
        lock(&self.0)
    }

    pub fn is_locked(&self) -> bool {
        matches!(self.0.try_lock(), Err(TryLockError::WouldBlock))
    }
}

pub(crate) struct Machine {
    pub memory: AddressSpace,
    pub options: SimOptions,
    /// Leads to a network of this machine's own, unless it is part of a cluster.
    pub port: Port,
    scheduler: Scheduler,
    time: VirtualTime,
    /// A queue's index here is also its index in every [`Clock`].
    queues: Vec<Queue>,
    /// [`Queue::start`] of each queue, between steps.
    starts: Vec<Option<Start>>,
    /// The indices of the queues that have pending operations, in no order.
    busy: Vec<usize>,
    /// The indices of destroyed queues, for new queues to reuse.
    vacant: BTreeSet<usize>,
    /// What the host has learnt from polling and synchronizing. Later submissions inherit it.
    host_clock: Clock,
    acquired: Acquired,
    /// How many operations have been added to queues.
    submitted: u64,
    waits: Waits,
    /// Storage that finished launches have left for later ones.
    scratches: Vec<Scratch>,
    /// For each device, the latest time that a kernel could read.
    kernel_clocks: Vec<u64>,
    /// The first `activemask` that left out lanes which took the same branch.
    pub split_active_mask: Option<Site>,
    code: Code,
    matmuls: Objects<Matmul>,
    graphs: Objects<GraphEntry>,
    communicators: Objects<Communicator>,
    /// The timestamps that have been reached and not yet read.
    timestamps: BTreeMap<u64, u64>,
    timestamps_requested: u64,
    labels: Labels,
    /// For each device, what stopped it.
    faults: Vec<Option<Error>>,
    findings: Vec<Finding>,
    warnings: Warnings,
    /// How many operations have ended.
    ended: u64,
    /// Under `greenroom check`, findings are collected here instead of being judged by their level.
    outbox: Option<raw::Outbox>,
}

impl Machine {
    pub fn new(options: SimOptions, chooser: Chooser, time: VirtualTime) -> Self {
        Self {
            memory: AddressSpace::new(&options),
            port: Port::alone(time.clone()),
            scheduler: Scheduler::new(chooser, options.pace),
            time,
            queues: Vec::new(),
            starts: Vec::new(),
            busy: Vec::new(),
            vacant: BTreeSet::new(),
            host_clock: Clock::default(),
            acquired: Acquired::default(),
            submitted: 0,
            waits: Waits::default(),
            scratches: Vec::new(),
            kernel_clocks: vec![0; options.devices],
            split_active_mask: None,
            code: Code::default(),
            matmuls: Objects::new("matrix product"),
            graphs: Objects::new("graph"),
            communicators: Objects::new("communicator"),
            timestamps: BTreeMap::new(),
            timestamps_requested: 0,
            labels: Labels::default(),
            faults: vec![None; options.devices],
            findings: Vec::new(),
            warnings: Warnings::default(),
            ended: 0,
            outbox: None,
            options,
        }
    }

    pub fn health(&self, device: usize) -> Result<()> {
        self.faults[device].clone().map_or(Ok(()), Err)
    }

    /// Applies the levels to a finding that has all its sites. Gives it back if it is an error.
    pub fn judge(&mut self, device: Option<usize>, mut finding: Box<Finding>) -> Checked {
        (finding.device, finding.seed) = (device, self.scheduler.seed());
        let Some(outbox) = &mut self.outbox else {
            return self.warnings.judge(finding, &self.options.levels, self.options.reporter.as_ref());
        };
        outbox.findings.push(*finding);
        Ok(())
    }

    pub fn warnings(&self) -> &[Finding] {
        self.warnings.all()
    }

    /// Records a finding and stops its device for good. Gives the device's first fault.
    pub fn stop(&mut self, device: usize, mut finding: Box<Finding>) -> Error {
        finding.device = Some(device);
        finding.seed = self.scheduler.seed();
        if self.options.levels.of(&finding) == crate::Level::Allow {
            finding = finding.note("a rule allows it, but the run cannot go on after this one");
        }
        for (queue_index, queue) in
            self.queues.iter_mut().enumerate().filter(|(_, queue)| queue.device == device)
        {
            // Abandoned work touches nothing more, so releasing what it used is no further bug.
            queue.abandon(queue_index);
            self.host_clock.raise(queue_index, queue.done);
        }
        (0..self.queues.len()).for_each(|queue_index| self.note_pending(queue_index));
        if self.findings.len() < MOST_FINDINGS {
            self.findings.push((*finding).clone());
        }
        self.faults[device].get_or_insert_with(|| (*finding).into()).clone()
    }

    pub fn seed(&self) -> Option<u64> {
        self.scheduler.seed()
    }

    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    pub fn leaks(&self) -> Option<Box<Finding>> {
        let buffers = self.memory.live_buffers();
        let queues = self.queues.iter().filter(|queue| queue.is_live());
        let mut leaked = (buffers.iter().map(ToString::to_string))
            .chain(self.graphs.describe_live())
            .chain(self.code.modules.describe_live())
            .chain(self.matmuls.describe_live())
            .chain(self.communicators.describe_live())
            .chain(queues.map(|queue| format!("queue {:?} of device {}", queue.name, queue.device)));
        let mut notes: Vec<_> = leaked.by_ref().take(LEAKS_LISTED).collect();
        let unlisted = leaked.count();
        let message = match notes.len() + unlisted {
            0 => return None,
            1 => "1 resource was never released".into(),
            count => format!("{count} resources were never released"),
        };
        notes.extend((unlisted > 0).then(|| format!("and {unlisted} more")));
        let mut finding = Finding::new(FindingKind::Leak, message);
        (finding.notes, finding.seed) = (notes, self.scheduler.seed());
        Some(finding)
    }
}
