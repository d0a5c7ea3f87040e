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
    executable: &'a Executable,
    args: Args<'a>,
    after: SmallVec<[&'a Event; 2]>,
    device: Option<&'a Device>,
    group: Option<&'a Group>,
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

/// An execution that the state machine has taken.
pub(super) struct Started<'a> {
    device: Device,
    program: &'a Loaded,
    /// The output in each slot.
    owned: PerSlot<Option<BufferId>>,
    done: Option<OpRef>,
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
        at_caller(|at| {
            let mut started = self.start(None, at)?;
            let outputs =
                (0..started.program.plan.outputs.len()).map(|index| started.take_output(index)).collect();
            Ok(Execution { outputs, done: started.done.take().map_or_else(Event::succeeded, Event::from) })
        })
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
        let wants_event = output_count.is_none();
        let admit = |after: &[Dependency]| {
            self.admit((&device, lane), program, &slots, after, &mut owned, wants_event, at)
        };
        let admitted = device.with_dependencies(self.after.iter().copied(), at, admit);
        let mut started = Started { device, program, owned, done: None };
        match admitted {
            Ok(done) => started.done = done,
            Err(refusal) => {
                if started.owned.iter().any(Option::is_some) {
                    Rare::RefusedAfterReserving.log();
                }
                _ = started
                    .device
                    .with(|core| started.owned.iter().flatten().for_each(|&id| core.release_buffer(id)));
                return Err(in_program(refusal));
            }
        }
        warm_up.into_iter().for_each(super::WarmUp::count_run);
        Ok(started)
    }

    /// Makes the checks that need no lock, and loads the program on the device.
    pub(super) fn check(&self) -> Result<()> {
        let device = self.choose_device()?;
        let (program, _) = self.executable.loaded_for_run(&device)?;
        self.slots(&device, program, None).map(drop)
    }

    #[cold]
    fn seat(&self, device: &Device, signature: &Signature) -> Result<Seat> {
        ensure!(self.lane == Lane::COMPUTE, "it runs on the queue of its group, and on no other");
        let alone = || Error::invalid("it has collectives or reads its replica, so it must run in a group");
        self.group.ok_or_else(alone)?.seat(device, signature)
    }

    fn choose_device(&self) -> Result<Device> {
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

    fn slots<'p>(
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
        let Some(signature) = &plan.signature else { return Ok((slots, self.lane)) };
        let seat = self.seat(device, signature)?;
        slots
            .iter_mut()
            .rev()
            .zip(seat.slots.iter().rev())
            .for_each(|(slot, &value)| *slot = Slot::Value(value));
        Ok((slots, seat.lane))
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

    /// Asks the state machine until it has all the memory that it needs, or refuses.
    #[expect(clippy::too_many_arguments)]
    fn admit(
        &self,
        (device, lane): (&Device, Lane),
        program: &Arc<Loaded>,
        slots: &[Slot<'_>],
        after: &[Dependency],
        owned: &mut [Option<BufferId>],
        wants_event: bool,
        at: Caller,
    ) -> Result<Option<OpRef>> {
        let execution = state::Execution {
            slots,
            after,
            lane,
            signature: program.plan.signature.as_ref(),
            strict: self.strict,
            attended: role::current() == Role::Caller,
            name: &program.plan.name,
            location: at,
            copy_job: |len| Job::Copy { len, label: "copy of an argument" },
        };
        let runner = || match program.is_host_driven {
            true => Runner::Host,
            false => Runner::Queue(Job::Run { program: program.clone(), section: None }),
        };
        let Accepted { op, start, awaits_slot } = loop {
            let admission = device.submit(|core| -> Result<_> {
                let admission = core.execute(&execution, owned, runner)?;
                // An op that nobody names needs no signal of its own.
                Ok(match admission {
                    Admission::Accepted(Accepted { op, start: None, awaits_slot: false }) if !wants_event => {
                        core.release_op(op);
                        None
                    }
                    admission => Some(admission),
                })
            })??;
            match admission {
                None => return Ok(None),
                Some(Admission::Accepted(accepted)) => break accepted,
                Some(Admission::NeedsMemory(missing)) => {
                    for (index, len) in missing {
                        let name = if let Slot::Fresh { name, .. } = slots[index] { name } else { None };
                        let new = NewBuffer { kind: MemoryKind::Device, len, name, location: at };
                        owned[index] = Some(device.allocate(new, Some(lane))?.share_id());
                    }
                }
            }
        };

        if let Some(start) = start {
            let access = HostAccess::adopt(device, &HostOps { start, finish: op });
            let done = access.hold().op.clone();
            host_driven::spawn(device, program.clone(), lane, access, at);
            return Ok(Some(done));
        }
        let done = OpRef::adopt(device, op);
        if awaits_slot {
            done.await_slot()?;
        }
        Ok(Some(done))
    }
}

impl Started<'_> {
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
