//! `PJRT_LoadedExecutable_Execute`.

use std::borrow::Cow;

use greenroom::cluster::Group;
use greenroom::{Arg, Args, Call, Error, Executable, Execution, Result};
use smallvec::SmallVec;

use super::loaded::Loaded;
use crate::abi::{Cursor, Input, Later, Output, slice_of};
use crate::buffer::{Buffer, Home};
use crate::device::Device;
use crate::event::Event;
use crate::host::{self, ChannelLists, Server};

/// What matters of `PJRT_ExecuteOptions`.
pub(crate) struct Options<'a> {
    channels: ChannelLists<'a>,
    /// The arguments that stay the caller's, although the module would take them.
    kept: &'a [i64],
}

impl Input for Options<'_> {
    fn take(cursor: &mut Cursor) -> Result<Self> {
        type Fields<'a> = (ChannelLists<'a>, i32, Later<&'a [i64]>);
        let (channels, _launch_id, Later(kept)) = Fields::take(&mut cursor.nested()?)?;
        Ok(Self { channels, kept: kept.unwrap_or_default() })
    }
}

/// The caller's arrays, each with an entry for each device.
pub(crate) struct Lists<'a> {
    arguments: *const *const Option<&'a Buffer>,
    device_count: usize,
    argument_count: usize,
    outputs: *const *mut *mut Buffer,
    /// Null if the caller wants none.
    events: *mut *mut Event,
}

impl Input for Lists<'_> {
    fn take(cursor: &mut Cursor) -> Result<Self> {
        Ok(Self {
            arguments: cursor.read()?,
            device_count: cursor.read()?,
            argument_count: cursor.read()?,
            outputs: cursor.read()?,
            events: cursor.read()?,
        })
    }
}

/// One device's arguments, in its own memory, and whether each is donated.
type Operands<'a> = SmallVec<[(Cow<'a, greenroom::Buffer>, bool); 8]>;

type PerDevice<T> = SmallVec<[T; 1]>;

pub(crate) fn execute(
    loaded: &Loaded,
    options: Options,
    lists: Lists,
    chosen: Option<&Device>,
) -> Result<()> {
    let program = loaded.program()?;
    let devices = loaded.devices_for(&lists, chosen)?;
    let (code, interface) = (&loaded.executable.0, loaded.executable.interface());
    let is_donated =
        |index: usize| interface.parameters[index].is_donated && !options.kept.contains(&(index as i64));
    let operands = (0..devices.len()).map(|index| lists.operands(index, devices[index], is_donated));
    let operands = operands.collect::<Result<PerDevice<_>>>()?;
    let places = (0..devices.len()).map(|index| lists.output_place(index, interface.results.len()));
    let places = places.collect::<Result<PerDevice<_>>>()?;

    let server = code.calls_host.then(|| Server::new(&options.channels, devices.len())).transpose()?;
    let calls = Calls { program: &program, devices: &devices, operands: &operands, server: server.as_ref() };
    let executions: PerDevice<Execution> = if code.needs_group {
        host::check_may_run_collectives()?;
        let (runtime, assignment) = (&loaded.runtime, &loaded.assignment);
        let alone = [devices[0].description.info.id];
        let members = if assignment.is_empty() { &alone[..] } else { assignment };
        let local = loaded.devices.len().max(1);
        if local != devices.len() {
            return Err(Error::invalid(format!(
                "it has collectives, so it runs on all its {local} device(s) at once"
            )));
        }
        let submit = |group: &_| calls.run_all(Some(group));
        runtime.groups.with(&runtime.client, members, submit)?.into()
    } else if devices.len() == 1 {
        [calls.nth(0)?.run()?].into()
    } else {
        calls.run_all(None)?.into()
    };
    operands.iter().enumerate().for_each(|(index, operands)| lists.delete_donated_copies(index, operands));
    server.map_or(Ok(()), |server| server.serve(&executions, code.needs_group))?;

    for (index, Execution { outputs, done, .. }) in executions.into_iter().enumerate() {
        for (position, (output, &kind_id)) in outputs.into_iter().zip(&code.results.kind_ids).enumerate() {
            let memory = devices[index].memory(kind_id)?;
            let output = if kind_id == 0 {
                output
            } else {
                // The execution has been accepted, so a failure belongs to the output.
                output.copy_to(&memory.space).or_else(|error| memory.space.poisoned(output.shape(), error))?
            };
            // SAFETY: the caller's list has room for every output.
            unsafe { places[index].add(position).write(Home::of(memory).adopt(output).into_fields()) };
        }
        if !lists.events.is_null() {
            // SAFETY: it has room for an event for each device.
            unsafe { lists.events.add(index).write(Event::of(done).into_fields()) };
        }
    }
    Ok(())
}

/// What makes each device's call.
struct Calls<'a, 'b> {
    program: &'a Executable,
    devices: &'a [&'a Device],
    operands: &'a [Operands<'b>],
    server: Option<&'a Server<'a>>,
}

impl Calls<'_, '_> {
    fn nth(&self, index: usize) -> Result<Call<'_>> {
        let call = self.program.call(args(&self.operands[index])).on(self.devices[index].local()?);
        Ok(if let Some(server) = self.server { call.context(server.route(index)) } else { call })
    }

    fn run_all(&self, group: Option<&Group>) -> Result<Vec<Execution>> {
        let call = |index| self.nth(index).map(|call| group.into_iter().fold(call, Call::in_group));
        Call::run_all((0..self.devices.len()).map(call).collect::<Result<Vec<_>>>()?)
    }
}

fn args<'a>(operands: &'a Operands) -> Args<'a> {
    operands
        .iter()
        .map(|(buffer, is_donated)| if *is_donated { buffer.donate() } else { Arg::from(&**buffer) })
        .collect()
}

impl Loaded {
    fn devices_for<'a>(&'a self, lists: &Lists, chosen: Option<&'a Device>) -> Result<PerDevice<&'a Device>> {
        let (interface, assignment) = (self.executable.interface(), &self.assignment);
        let devices: PerDevice<_> = match chosen {
            Some(device) if assignment.is_empty() || assignment.contains(&device.description.info.id) => {
                [device].into()
            }
            Some(_) => return Err(Error::invalid("the executable is not assigned to that device")),
            None => self.devices.iter().map(|device| &**device).collect(),
        };
        if devices.is_empty() {
            return Err(Error::invalid("the executable has no device in this process, and none was named"));
        }
        let (needed, given) =
            ((interface.parameters.len(), devices.len()), (lists.argument_count, lists.device_count));
        if needed != given {
            return Err(Error::invalid(format!(
                "{:?} takes {} argument(s) on each of {} device(s), not {} on {}",
                interface.name, needed.0, needed.1, given.0, given.1
            )));
        }
        Ok(devices)
    }
}

impl<'a> Lists<'a> {
    fn arguments(&self, index: usize) -> Result<&'a [Option<&'a Buffer>]> {
        if self.argument_count == 0 {
            return Ok(&[]);
        }
        // SAFETY: the caller's lists have the sizes that it states.
        unsafe { slice_of(slice_of(self.arguments, self.device_count)?[index], self.argument_count) }
    }

    /// Programs run on device memory, so an argument in host memory is copied there.
    fn operands(
        &self,
        index: usize,
        device: &Device,
        is_donated: impl Fn(usize) -> bool,
    ) -> Result<Operands<'a>> {
        let operand = |(position, argument): (usize, &Option<&'a Buffer>)| {
            let buffer =
                &argument.ok_or_else(|| Error::invalid(format!("argument {position} is null")))?.buffer;
            let buffer = if buffer.is_on_host() {
                Cow::Owned(buffer.copy_to(&device.memory(0)?.space)?)
            } else {
                Cow::Borrowed(buffer)
            };
            Ok((buffer, is_donated(position)))
        };
        self.arguments(index)?.iter().enumerate().map(operand).collect()
    }

    fn delete_donated_copies(&self, index: usize, operands: &Operands) {
        for (argument, operand) in self.arguments(index).unwrap_or_default().iter().zip(operands) {
            if let (Some(original), (Cow::Owned(_), true)) = (argument, operand) {
                original.buffer.delete();
            }
        }
    }

    fn output_place(&self, index: usize, output_count: usize) -> Result<*mut *mut Buffer> {
        if output_count == 0 {
            return Ok(std::ptr::null_mut());
        }
        // SAFETY: as in `arguments`.
        let place = unsafe { slice_of(self.outputs, self.device_count) }?[index];
        if place.is_null() { Err(Error::invalid("a list of outputs is null")) } else { Ok(place) }
    }
}
