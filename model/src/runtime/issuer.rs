//! Carrying out the state machine's steps as backend calls.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::graphs::Run;
use super::{Core, Device, KernelJob, Loaded};
use crate::backend::{CaptureInterrupted, Command, ForeignStream, Origin, QueueId, Region};
use crate::rare::Rare;
use crate::state::{Bound, Issue, OpId, QueueIndex, Step, SyncPoint};
use crate::{ErrorKind, Result};

/// The one thing that another thread can do to a capture is to synchronize the whole context, which is rare.
const CAPTURE_ATTEMPTS: usize = 4;

/// A device op's work. Its addresses are the op's slots.
pub(crate) enum Job {
    /// No work: the op only takes a position in a queue.
    Nothing,
    /// From slot 0 to slot 1.
    Copy { len: usize, label: &'static str },
    /// Of slot 0, with a pattern of `width` bytes.
    Fill { len: usize, pattern: u32, width: u8 },
    /// One kernel, with no program.
    Kernel(Box<KernelJob>),
    /// A command with its addresses in it.
    Command { command: Box<Command>, label: &'static str },
    /// One section of a program, or all of them in order.
    Run { program: Arc<Loaded>, section: Option<usize>, retry: Option<bool> },
    /// The submitter keeps the stream alive until this has been issued.
    AwaitStream(ForeignStream),
}

pub(super) enum Outcome {
    Stepped { ordering: Result<()>, issued: Option<(OpId, Result<()>)>, job: Option<Job> },
    Abandoned,
}

impl Outcome {
    /// Gives back the job, to be dropped outside the lock.
    pub fn report_to(self, core: &mut Core) -> Option<Job> {
        match self {
            Self::Stepped { ordering, issued, job } => {
                core.finish_step(ordering, issued);
                job
            }
            Self::Abandoned => {
                core.finish_abandoning();
                None
            }
        }
    }
}

impl Device {
    pub(super) fn perform(&self, step: Step<Job>) -> Outcome {
        match step {
            Step::Signal(point) => Outcome::Stepped { ordering: self.signal(point), issued: None, job: None },
            Step::Issue(mut issue) => {
                let (queue, mut job) = (self.order(&issue), issue.job.take());
                let result = match (&queue, &mut job) {
                    (Ok(queue), Some(job)) if !issue.skipped => self.run(*queue, job, &issue),
                    _ => Ok(()),
                };
                Outcome::Stepped { ordering: queue.map(drop), issued: Some((issue.op, result)), job }
            }
            Step::Abandon => {
                tracing::error!(device = self.index, "the device is lost");
                self.state().synchronize();
                Outcome::Abandoned
            }
        }
    }

    /// The backend's queue at an index. A built-in queue is created here on first use, so only the issuing
    /// thread may call this before the queue's first op.
    pub(crate) fn queue_id(&self, queue_index: QueueIndex) -> Result<QueueId> {
        let slot = &self.state().queues[queue_index.index()];
        if let Some(&queue) = slot.get() {
            return Ok(queue);
        }
        let queue = self.state().backend.create_queue(QueueIndex::NAMES[queue_index.index()], 0)?;
        Ok(*slot.get_or_init(|| queue))
    }

    /// Tells a checking backend of the buffers that begin here.
    pub(crate) fn note_new_buffers(&self, queue: Option<QueueId>, bound: &Bound) {
        for (region, name, location) in &bound.new_buffers {
            self.state().backend.note_new_buffer(queue, *region, Origin { label: name.as_str(), location });
        }
    }

    fn signal(&self, point: SyncPoint) -> Result<()> {
        // SAFETY: the queue is ours, and the core numbers its signals.
        unsafe { self.state().backend.signal(self.queue_id(point.queue)?, point.seq) }
    }

    fn order(&self, issue: &Issue<Job>) -> Result<QueueId> {
        let queue = self.queue_id(issue.point.queue)?;
        issue.signals.iter().try_for_each(|&point| self.signal(point))?;
        for wait in &issue.waits {
            self.state().backend.wait(queue, self.queue_id(wait.queue)?, wait.seq)?;
        }
        Ok(queue)
    }

    fn run(&self, queue: QueueId, job: &mut Job, issue: &Issue<Job>) -> Result<()> {
        let (backend, values, location) = (&self.state().backend, &issue.bound.values, issue.location);
        self.note_new_buffers(Some(queue), &issue.bound);
        match job {
            Job::Nothing | Job::Copy { len: 0, .. } | Job::Fill { len: 0, .. } => Ok(()),
            &mut Job::Fill { len, pattern, width } => {
                let fill = Command::fill(Region { address: values[0], len }, pattern, width);
                // SAFETY: the op keeps the memory, and was ordered after its other uses.
                unsafe { backend.submit(queue, &fill, Origin { label: "fill", location }) }
            }
            // SAFETY: likewise, and whoever launched the kernel vouched for it.
            Job::Kernel(job) => unsafe { job.issue(self.state(), values, (queue, issue.point), location) },
            Job::Copy { len, label } => {
                let copy = Command::copy(values[0], values[1], *len);
                // SAFETY: the op keeps both sides until its queue passes it, and was ordered
                // after their conflicting uses.
                unsafe { backend.submit(queue, &copy, Origin { label, location }) }
            }
            // SAFETY: the submitter keeps the memory valid and ordered until the op ends.
            Job::Command { command, label } => unsafe {
                backend.submit(queue, command, Origin { label, location })
            },
            // SAFETY: the submitter vouched for the stream, and is still waiting for this call.
            Job::AwaitStream(stream) => unsafe { backend.wait_for_stream(queue, *stream) },
            Job::Run { program, section: Some(section), retry } => {
                self.run_section(queue, program, *section, *retry, issue)
            }
            Job::Run { program, section: None, retry } => program
                .sections()
                .try_for_each(|section| self.run_section(queue, program, section, *retry, issue)),
        }
    }

    fn run_section(
        &self,
        queue: QueueId,
        program: &Loaded,
        section: usize,
        retry: Option<bool>,
        issue: &Issue<Job>,
    ) -> Result<()> {
        let state = self.state();
        let template = &program.plan.sections[section];
        debug_assert_eq!(issue.bound.values.len(), program.plan.slot_count);
        program.resources.may_have_run.store(true, Ordering::Relaxed);
        let run = Run {
            program: program.key,
            section,
            queue,
            point: issue.point,
            origin: Origin { label: &program.plan.name, location: issue.location },
        };
        // SAFETY: the op keeps the memory of every slot, and was ordered after its conflicting
        // uses. Whoever built the program vouched that its steps stay within what they declare.
        let launch = || unsafe { state.graphs.lock().run(state, &run, template, &issue.bound.values) };
        let (mut may_make_room, mut captures) =
            (retry.unwrap_or(self.runtime.options.retry_out_of_memory), 1);
        loop {
            match launch() {
                // A graph that failed has queued nothing, so it is safe to try again.
                Err(error) if template.is_graph => {
                    if error.kind() == ErrorKind::ResourceExhausted && std::mem::take(&mut may_make_room) {
                        Rare::GraphRetry.log();
                        self.make_room_for_graph();
                    } else if error.find_cause::<CaptureInterrupted>().is_some()
                        && captures < CAPTURE_ATTEMPTS
                    {
                        Rare::CaptureRetry.log();
                        captures += 1;
                    } else {
                        return Err(error);
                    }
                }
                result => return result,
            }
        }
    }
}
