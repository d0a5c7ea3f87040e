//! One execution: checking its arguments, finding its memory and handing it to the state machine.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::args::Value;
use super::{Args, Executable, Loaded, host_driven};
use crate::backend::host::Point;
use crate::buffer::BufferRef;
use crate::cluster::{Group, Seat};
use crate::error::{Caller, at_caller, ensure};
use crate::event::OpRef;
use crate::plan::{BufferParameter, Parameter, Plan, Signature};
use crate::rare::Rare;
use crate::role::{self, Role};
use crate::runtime::Job;
use crate::state::{
    self, Accepted, Admission, BufferId, Dependency, HostOps, Lane, NewBuffer, PerSlot, Runner, Slot,
};
use crate::transfer::HostAccess;
use crate::{Buffer, Device, Error, Event, MemoryKind, Queue, Result};

/// An execution being described, from [`Executable::call`].
#[must_use = "nothing happens until `run`"]
#[derive(Debug)]
pub struct Call<'a> {
    pub(super) executable: &'a Executable,
    args: Args<'a>,
    pub(super) after: SmallVec<[&'a Event; 2]>,
    device: Option<&'a Device>,
    pub(super) group: Option<&'a Group>,
    lane: Lane,
    strict: bool,
}

/// An execution that has been accepted.
#[derive(Debug)]
#[non_exhaustive]
pub struct Execution {
    /// The program's outputs, in order. They are poisoned if the execution fails.
    pub outputs: Vec<Buffer>,
    /// Resolves when the execution has ended.
    pub done: Event,
}

/// An execution on its way through the state machine.
pub(super) struct Started<'a> {
    pub device: Device,
    pub program: &'a Arc<Loaded>,
    /// The new buffer of each slot. After acceptance, just the outputs.
    pub owned: PerSlot<Option<BufferId>>,
    pub done: Option<OpRef>,
}

/// What came of asking the state machine once.
enum Attempt {
    Answered(Admission),
    /// It was accepted, and nothing is left to do.
    Finished,
    /// Another thread has reserved a buffer that this call donates.
    Contended,
}

impl<'a> Call<'a> {
    pub(super) fn new(executable: &'a Executable, args: Args<'a>) -> Self {
        Self {
            executable,
            args,
            after: SmallVec::new(),
            device: None,
            group: None,
            lane: Lane::COMPUTE,
            strict: false,
        }
    }

    /// Starts the execution only after `event` has succeeded. If that fails, the outputs are poisoned.
    pub fn after(mut self, event: &'a Event) -> Self {
        self.after.push(event);
        self
    }

    /// Runs on this device. By default it is that of the first buffer, or else the client's first.
    pub fn on(mut self, device: &'a Device) -> Self {
        (self.device, self.lane) = (Some(device), Lane::COMPUTE);
        self
    }

    /// Runs on this queue, and so on its device.
    pub fn on_queue(mut self, queue: &'a Queue) -> Self {
        (self.device, self.lane) = (Some(&queue.device), queue.lane);
        self
    }

    /// Runs as one replica of `group`, which a program with collectives must. It goes on the group's
    /// queue. [`Executable::execute_replicas`] does this for every replica of the node.
    pub fn in_group(mut self, group: &'a Group) -> Self {
        self.group = Some(group);
        self
    }

    /// Refuses, with the reason, a donation whose memory would not become an output.
    pub fn strict_donation(mut self) -> Self {
        self.strict = true;
        self
    }

    /// Submits the execution, without waiting for its inputs.
    ///
    /// A refusal, even for lack of memory, leaves every argument as it was. It may wait for
    /// pending frees, or for a slot if many executions are in flight.
    #[track_caller]
    pub fn run(self) -> Result<Execution> {
        at_caller(|at| Ok(self.start(None, at)?.take_execution()))
    }

    /// With `output_count`, the caller takes that many outputs and no event.
    pub(super) fn start(&self, output_count: Option<usize>, at: Caller) -> Result<Started<'a>> {
        let device = self.choose_device()?;
        device.check_callable()?;
        device.runtime.reach(Point::Call(at));
        let (program, warm_up) = self.executable.loaded_for_run(&device)?;
        let plan = &program.plan;
        let _span = tracing::trace_span!("execute", program = &*plan.name).entered();
        let in_program = |error: Error| error.context(format_args!("cannot execute {:?}", plan.name));
        let (slots, lane) = self.slots(&device, program, output_count).map_err(in_program)?;

        let mut owned = smallvec![None; slots.len()];
        let admit = |after: &[Dependency]| {
            let execution = self.describe(program, &slots, after, lane, at);
            admit(&device, program, &execution, &mut owned, output_count.is_none())
        };
        let admitted = device.with_dependencies(self.after.iter().copied(), at, admit);
        let mut started = Started { device, program, owned, done: None };
        started.done = admitted.map_err(|refusal| {
            started.roll_back();
            in_program(refusal)
        })?;
        warm_up.into_iter().for_each(super::WarmUp::count_run);
        Ok(started)
    }

    #[cold]
    fn seat(&self, device: &Device, signature: &Signature) -> Result<Seat> {
        ensure!(self.lane == Lane::COMPUTE, "it runs on the queue of its group, and on no other");
        let alone = || Error::invalid("it has collectives or reads its replica, so it must run in a group");
        self.group.ok_or_else(alone)?.seat(device, signature)
    }

    pub(super) fn choose_device(&self) -> Result<Device> {
        let runtime = &self.executable.0.runtime;
        let of_buffer = self.args.0.iter().find_map(|arg| match arg.0 {
            Value::Buffer { buffer, .. } => {
                Some(buffer.device()).filter(|device| Arc::ptr_eq(&device.runtime, runtime))
            }
            Value::Scalar(_) => None,
        });
        let device = self.device.or(of_buffer).map_or_else(|| Device::new(runtime.clone(), 0), Device::clone);
        ensure!(
            Arc::ptr_eq(&device.runtime, runtime),
            "the device {device} belongs to another client than the executable"
        );
        Ok(device)
    }

    pub(super) fn slots<'p>(
        &self,
        device: &Device,
        program: &'p Loaded,
        output_count: Option<usize>,
    ) -> Result<(PerSlot<Slot<'p>>, Lane)> {
        let plan = &program.plan;
        let (expected, given) = (plan.parameters.len(), self.args.0.len());
        ensure!(expected == given, "it takes {expected} argument(s), and {given} were given");
        let (outputs, taken) = (plan.outputs.len(), output_count.unwrap_or(plan.outputs.len()));
        ensure!(outputs == taken, "it has {outputs} output(s), and the call takes {taken}");

        let mut slots: PerSlot<_> = smallvec![Slot::Value(0); plan.slot_count];
        for (position, (parameter, arg)) in plan.parameters.iter().zip(&self.args.0).enumerate() {
            let slot = match (parameter, arg.0) {
                (Parameter::Scalar, Value::Scalar(value)) => {
                    plan.bind_scalar(position, value).map(Slot::Value)
                }
                (Parameter::Buffer(parameter), Value::Buffer { buffer, donated }) => {
                    self.buffer_slot(device, plan, parameter, buffer, donated)
                }
                (Parameter::Scalar, Value::Buffer { buffer, .. }) => {
                    Err(Error::invalid(format!("expected a scalar, and got a buffer of {}", buffer.shape)))
                }
                (Parameter::Buffer(parameter), Value::Scalar(value)) => Err(Error::invalid(format!(
                    "expected a buffer of {}, and got the scalar {value}",
                    parameter.shape
                ))),
            };
            slots[position] = slot.map_err(|error| match parameter {
                Parameter::Buffer(BufferParameter { name: Some(name), .. }) => {
                    error.context(format_args!("argument {position} ({name:?})"))
                }
                _ => error.context(format_args!("argument {position}")),
            })?;
        }
        for output in plan.outputs.iter().filter(|output| output.slot >= expected) {
            slots[output.slot] =
                Slot::Fresh { len: output.shape.byte_size(), name: output.name.as_ref(), is_output: true };
        }
        if let Some(constants) = &program.constants {
            let (buffer, len) = (constants.handle.id, constants.byte_size());
            slots[plan.constants_slot] =
                Slot::Buffer { buffer, len, donated: false, exclusive: false, is_output: false };
        }
        if plan.arena_bytes > 0 {
            slots[plan.arena_slot] =
                Slot::Fresh { len: plan.arena_bytes, name: Some(&program.arena_name), is_output: false };
        }
        let mut lane = self.lane;
        if let Some(signature) = &plan.signature {
            let seat = self.seat(device, signature)?;
            slots
                .iter_mut()
                .rev()
                .zip(seat.slots.iter().rev())
                .for_each(|(slot, &value)| *slot = Slot::Value(value));
            lane = seat.lane;
        }
        if !program.variables.is_empty() {
            slots.extend_from_slice(&program.variables);
        }
        Ok((slots, lane))
    }

    fn buffer_slot(
        &self,
        device: &Device,
        plan: &Plan,
        parameter: &BufferParameter,
        buffer: &Buffer,
        donated: bool,
    ) -> Result<Slot<'static>> {
        let home = buffer.device();
        ensure!(Arc::ptr_eq(&home.runtime, &device.runtime), "the buffer belongs to another client");
        ensure!(home == device, "the buffer is on {home}, and the execution is on {device}");
        ensure!(
            buffer.kind == MemoryKind::Device,
            "the buffer is in {} memory, not device memory",
            buffer.kind
        );
        ensure!(buffer.shape == parameter.shape, "expected {}, and got {}", parameter.shape, buffer.shape);
        ensure!(donated || !parameter.must_alias, "it must alias an output, so it has to be donated");
        let is_output = parameter.output.is_some();
        if donated && self.strict && !is_output {
            let outputs: Vec<_> = plan.outputs.iter().map(|output| &output.shape).collect();
            let shape = &parameter.shape;
            return Err(Error::invalid(format!(
                "it is donated, but none of the outputs {outputs:?} aliases this {shape}"
            )));
        }
        let exclusive = parameter.written || is_output;
        Ok(Slot::Buffer { buffer: buffer.handle.id, len: buffer.byte_size(), donated, exclusive, is_output })
    }

    #[inline]
    pub(super) fn describe<'e>(
        &self,
        program: &'e Loaded,
        slots: &'e [Slot<'e>],
        after: &'e [Dependency],
        lane: Lane,
        at: Caller,
    ) -> state::Execution<'e, Job> {
        state::Execution {
            slots,
            after,
            lane,
            signature: program.plan.signature.as_ref(),
            strict: self.strict,
            attended: role::current() == Role::Caller,
            name: &program.plan.name,
            location: at,
            copy_job: |len| Job::Copy { len, label: "copy of an argument" },
        }
    }
}

/// Asks the state machine until it has all the memory that it needs, or refuses.
fn admit(
    device: &Device,
    program: &Arc<Loaded>,
    execution: &state::Execution<'_, Job>,
    owned: &mut [Option<BufferId>],
    wants_event: bool,
) -> Result<Option<OpRef>> {
    let accepted = loop {
        let attempt = device.submit(|core| -> Result<_> {
            if core.donates_reserved(execution.slots) {
                return Ok(Attempt::Contended);
            }
            // An op that nobody names needs no signal of its own.
            Ok(match core.execute(execution, owned, || runner(program))? {
                Admission::Accepted(Accepted { op, start: None, awaits_slot: false }) if !wants_event => {
                    core.release_op(op);
                    Attempt::Finished
                }
                admission => Attempt::Answered(admission),
            })
        })??;
        match attempt {
            Attempt::Finished => return Ok(None),
            Attempt::Contended => device.yield_to_reservation(),
            Attempt::Answered(Admission::Accepted(accepted)) => break accepted,
            Attempt::Answered(Admission::NeedsMemory(missing)) => {
                allocate(device, execution, missing, owned)?
            }
        }
    };
    let done = adopt(device, program, &accepted, execution.lane, execution.location);
    if accepted.awaits_slot {
        done.await_slot()?;
    }
    Ok(Some(done))
}

#[inline]
pub(super) fn runner(program: &Arc<Loaded>) -> Runner<Job> {
    match program.is_host_driven {
        true => Runner::Host,
        false => Runner::Queue(Job::Run { program: program.clone(), section: None }),
    }
}

/// Gives each slot in `missing` its bytes.
pub(super) fn allocate(
    device: &Device,
    execution: &state::Execution<'_, Job>,
    missing: Vec<(usize, usize)>,
    owned: &mut [Option<BufferId>],
) -> Result<()> {
    for (index, len) in missing {
        let name = if let Slot::Fresh { name, .. } = execution.slots[index] { name } else { None };
        let new = NewBuffer { kind: MemoryKind::Device, len, name, location: execution.location };
        owned[index] = Some(device.allocate(new, Some(execution.lane))?.share_id());
    }
    Ok(())
}

/// Takes over an accepted execution's op, and starts the task of one that the host drives.
pub(super) fn adopt(
    device: &Device,
    program: &Arc<Loaded>,
    accepted: &Accepted,
    lane: Lane,
    at: Caller,
) -> OpRef {
    let Some(start) = accepted.start else { return OpRef::adopt(device, accepted.op) };
    let access = HostAccess::adopt(device, &HostOps { start, finish: accepted.op });
    let done = access.hold().op.clone();
    host_driven::spawn(device, program.clone(), lane, access, at);
    done
}

impl Started<'_> {
    /// Gives back the memory that a refused execution had taken.
    pub fn roll_back(&mut self) {
        if self.owned.iter().any(Option::is_some) {
            Rare::RefusedAfterReserving.log();
        }
        let owned = self.owned.iter_mut().filter_map(Option::take);
        _ = self.device.with(|core| owned.for_each(|id| core.release_buffer(id)));
    }

    pub fn take_execution(&mut self) -> Execution {
        let outputs = (0..self.program.plan.outputs.len()).map(|index| self.take_output(index)).collect();
        Execution { outputs, done: self.done.take().map_or_else(Event::succeeded, Event::from) }
    }

    /// Each output must be taken, once.
    pub fn take_output(&mut self, index: usize) -> Buffer {
        let output = &self.program.plan.outputs[index];
        let id = self.owned[output.slot].take().expect("each output has a slot of its own");
        Buffer {
            handle: BufferRef::adopt(&self.device, id),
            shape: output.shape.clone(),
            kind: MemoryKind::Device,
        }
    }
}
