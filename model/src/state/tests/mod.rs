//! The state machine by itself: exactly which backend calls it asks for, and that it forgets everything.

mod buffers;
mod executions;
mod group_queues;
mod ids;
mod loss;
mod memory;
mod ops;
mod order;
mod signals;
mod unread;

use std::panic::Location;
use std::sync::Arc;

use super::*;
use crate::error::Caller;

const COMPUTE: QueueIndex = QueueIndex::COMPUTE;
const UPLOAD: QueueIndex = QueueIndex::UPLOAD;
const DEVICE: MemoryKind = MemoryKind::Device;
const NOTHING: [&str; 0] = [];

/// A core whose jobs are their own names, and a backend that does as it is told.
struct Rig {
    core: Core<&'static str>,
    program: Arc<str>,
    next_address: u64,
}

impl std::ops::Deref for Rig {
    type Target = Core<&'static str>;

    fn deref(&self) -> &Self::Target {
        &self.core
    }
}

impl std::ops::DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.core
    }
}

#[track_caller]
fn here() -> Caller {
    Location::caller()
}

fn error(message: &str) -> Error {
    Error::invalid(message)
}

fn on_device(len: usize) -> NewBuffer<'static> {
    NewBuffer { kind: DEVICE, len, name: None, location: here() }
}

fn reads(buffer: BufferId) -> Slot<'static> {
    Slot::Buffer { buffer, len: 256, donated: false, exclusive: false, is_output: false }
}

fn updates(buffer: BufferId, donated: bool) -> Slot<'static> {
    Slot::Buffer { buffer, len: 256, donated, exclusive: true, is_output: true }
}

fn execution<'a>(name: &'a Arc<str>, slots: &'a [Slot<'a>]) -> Execution<'a, &'static str> {
    Execution {
        signature: None,
        slots,
        after: &[],
        queue: COMPUTE,
        strict: false,
        attended: true,
        name,
        location: here(),
        copy_job: |_| "copy",
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    let message = result.err().expect("it was accepted").message().to_owned();
    assert!(message.contains(words), "{message}");
}

impl Rig {
    fn new() -> Self {
        Self::with(|_| {})
    }

    fn with(change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = Settings {
            index: 0,
            max_in_flight: 32,
            limits: [1 << 30; 3],
            cache_bytes: 1 << 30,
            is_backends: [true, true, false],
        };
        change(&mut settings);
        Self { core: Core::new(&settings), program: "program".into(), next_address: 0x1000 }
    }

    fn allocate(&mut self, new: NewBuffer<'_>) -> BufferId {
        match self.reserve(new, None) {
            Reservation::Reused(buffer) => buffer,
            Reservation::Granted { bytes, .. } => {
                let address = self.next_address;
                self.next_address += bytes as u64;
                self.adopt(new, address, bytes)
            }
            _ => panic!("there is no room"),
        }
    }

    fn buffer(&mut self) -> BufferId {
        self.allocate(on_device(256))
    }

    fn gate(&mut self) -> OpId {
        self.promise(Holder::Outside, Label::Fixed("gate"), here())
    }

    /// A device op on at most one buffer.
    fn op(
        &mut self,
        queue: QueueIndex,
        job: &'static str,
        used: impl Into<Option<(BufferId, Mode)>>,
    ) -> OpId {
        let uses = used.into().map(|(buffer, mode)| (0, buffer, mode));
        self.device_op((queue, job), uses.as_slice(), &[0], (job, here())).unwrap()
    }

    /// As `op`, with no reference left.
    fn send(&mut self, queue: QueueIndex, job: &'static str, used: impl Into<Option<(BufferId, Mode)>>) {
        let op = self.op(queue, job, used);
        self.release_op(op);
    }

    fn try_run(
        &mut self,
        slots: &[Slot<'_>],
        after: &[Dependency],
        change: impl FnOnce(&mut Execution<'_, &'static str>),
    ) -> Result<(Accepted, Vec<BufferId>)> {
        let name = self.program.clone();
        let mut execution = Execution { after, ..execution(&name, slots) };
        change(&mut execution);
        let mut owned = vec![None; slots.len()];
        for _ in 0..2 {
            match self.execute(&execution, &mut owned, || Runner::Queue("run"))? {
                Admission::Accepted(accepted) => {
                    return Ok((accepted, owned.into_iter().flatten().collect()));
                }
                Admission::NeedsMemory(missing) => {
                    missing
                        .into_iter()
                        .for_each(|(slot, len)| owned[slot] = Some(self.allocate(on_device(len))));
                }
            }
        }
        panic!("it was given the memory that it asked for");
    }

    /// An execution on no memory.
    fn run(&mut self, after: &[Dependency]) -> Accepted {
        self.try_run(&[], after, |_| {}).unwrap().0
    }

    /// Carries out every step, and lists the backend's calls.
    fn issue(&mut self) -> Vec<String> {
        let name = |point: SyncPoint| {
            format!("{} {}", QueueIndex::NAMES.get(point.queue.index()).unwrap_or(&"group"), point.seq)
        };
        let mut calls = Vec::new();
        while let Some(step) = self.next_step(false) {
            assert!(calls.len() < 10_000, "the steps never end");
            match step {
                Step::Signal(point) => {
                    calls.push(format!("signal {}", name(point)));
                    self.finish_step(Ok(()), None);
                }
                Step::Issue(issue) => {
                    calls.extend(issue.signals.iter().map(|&point| format!("signal {}", name(point))));
                    calls.extend(issue.waits.iter().map(|&point| format!("wait {}", name(point))));
                    calls.push(format!("{}{}", if issue.skipped { "skip " } else { "" }, issue.job.unwrap()));
                    self.finish_step(Ok(()), Some((issue.op, Ok(()))));
                }
                Step::Abandon => {
                    calls.push("abandon".into());
                    self.finish_abandoning();
                }
            }
        }
        calls
    }

    /// Runs everything that can run.
    fn settle(&mut self) {
        for _ in 0..10_000 {
            if !self.is_busy() {
                return;
            }
            self.want_progress();
            self.issue();
            self.queues_to_poll().into_iter().for_each(|(queue, _)| _ = self.observe(queue, u64::MAX));
        }
        panic!("it never settles");
    }

    /// Carries out the effects, and lists their kinds.
    fn effects(&mut self) -> Vec<&'static str> {
        let carry_out = |effect| match effect {
            Effect::Notify(listener, result) => {
                let kind = if result.is_ok() { "succeeded" } else { "failed" };
                if let Listener::Callback(callback) = listener {
                    callback(result);
                }
                kind
            }
            Effect::Discard(_) => "discard",
            Effect::Expect => "expect",
            Effect::Trim(_) => "trim",
        };
        self.take_effects().into_iter().map(carry_out).collect()
    }

    fn listen_to(&mut self, op: OpId) -> ListenerKey {
        self.listen(op, Listener::Callback(Box::new(drop)))
    }

    /// Gives up the last references, after which nothing may be left.
    #[track_caller]
    fn end(mut self, ops: &[OpId], buffers: &[BufferId]) {
        ops.iter().for_each(|&op| self.release_op(op));
        buffers.iter().for_each(|&buffer| self.release_buffer(buffer));
        self.settle();
        for kind in MemoryKind::ALL {
            let evicted = self.evict_all(kind);
            self.freed(&evicted);
            let stats = self.memory_stats(kind);
            assert_eq!((stats.bytes_in_use, stats.bytes_pending_free, stats.bytes_cached), (0, 0, 0));
            let all = NewBuffer { kind, ..on_device(stats.bytes_limit) };
            assert!(matches!(self.reserve(all, None), Reservation::Granted { .. }));
        }
        assert_eq!((self.ops.len(), self.blocks.len(), self.buffers.len()), (0, 0, 0));
        assert!(!self.keep_watching() && !self.may_be_asked);
    }
}
