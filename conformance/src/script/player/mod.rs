//! Making a script's calls on a client and on the reference, and comparing the two.

mod buffers;
mod judge;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use greenroom::{Buffer, ErrorKind, Event, Executable, RawBuffer};

use self::buffers::Download;
use super::contest::Contest;
use super::gate::{Gate, Latch};
use super::reference::{Fate, Reference};
use super::stage::Stage;
use super::step::{Form, Function, Move, Pick, Place, Sink, Step};
use super::{LEN, programs};
use crate::kernels::vector;

/// Older handles are checked and dropped, so that a long script holds steady memory.
const MOST_HANDLES: usize = 24;

pub(super) struct Player<'a> {
    stage: &'a Stage<'a>,
    reference: Reference,
    /// Each with its number in the reference.
    buffers: Vec<(Buffer, usize)>,
    references: Vec<(RawBuffer, usize)>,
    events: Vec<(Event, Fate)>,
    downloads: Vec<(Download, i32, Fate)>,
    executables: BTreeMap<(Function, Form), Executable>,
    /// Those that are still shut.
    gates: Vec<Gate>,
    gates_made: usize,
}

fn picked<T: Clone>(items: &[T], pick: Pick) -> Option<T> {
    pick.among(items.len()).map(|index| items[index].clone())
}

fn taken<T>(items: &mut Vec<T>, pick: Pick) -> Option<T> {
    pick.among(items.len()).map(|index| items.remove(index))
}

/// Every word of a buffer has one value, whose bytes are all `byte` to begin with.
fn word(byte: u8) -> i32 {
    i32::from_le_bytes([byte; 4])
}

impl<'a> Player<'a> {
    pub fn new(stage: &'a Stage<'a>) -> Self {
        let (buffers, references, events, downloads, gates) = Default::default();
        Self {
            stage,
            reference: Reference::default(),
            buffers,
            references,
            events,
            downloads,
            gates,
            gates_made: 0,
            executables: BTreeMap::new(),
        }
    }

    pub fn play(&mut self, step: Step) {
        self.apply(step);
        if self.buffers.len() > MOST_HANDLES {
            self.download(self.buffers[0].clone(), Sink::NewVec);
            self.buffers.remove(0);
        }
        if self.events.len() > MOST_HANDLES {
            self.events.remove(0);
        }
        if self.downloads.len() > MOST_HANDLES {
            self.collect(0);
        }
    }

    /// Resolves every promise, and checks everything that is left.
    pub fn finish(mut self) {
        std::mem::take(&mut self.buffers)
            .into_iter()
            .for_each(|buffer| _ = self.download(buffer, Sink::NewVec));
        while let Some(gate) = self.gates.pop() {
            self.accepted(gate.open(), []);
        }
        while !self.downloads.is_empty() {
            self.collect(0);
        }
        self.events.iter().for_each(|(event, fate)| _ = self.check_event(event, fate));
    }

    /// `None` where the step has nothing to act on, or was refused as it should be.
    fn apply(&mut self, step: Step) -> Option<()> {
        match step {
            Step::Create { place, value, source } => self.create(place, value, source)?,
            Step::Execute { function, form, args, after, queue, retry } => {
                self.execute((function, form), args, after, queue, retry)?
            }
            Step::Fill { buffer, value } => {
                let (buffer, id) = picked(&self.buffers, buffer)?;
                let filled =
                    self.accepted(buffer.fill(word(value)), self.reference.check_writable(id).err())?;
                self.events.push((filled, self.reference.write(id, word(value))));
            }
            Step::CopyTo { buffer, place } => {
                let (buffer, id) = picked(&self.buffers, buffer)?;
                let copy = self.accepted(
                    buffer.copy_to(&self.stage.space(place)),
                    self.reference.check_live(id).err(),
                )?;
                let (value, fate) = self.reference.read(id);
                self.buffers.push((copy, self.reference.create(place, value, fate)));
            }
            Step::WriteBytes { buffer, value } => self.write(&picked(&self.buffers, buffer)?, value)?,
            Step::Download { buffer, sink } => self.download(picked(&self.buffers, buffer)?, sink)?,
            Step::Clone { buffer } => self.buffers.push(picked(&self.buffers, buffer)?),
            Step::Drop { buffer } => drop(taken(&mut self.buffers, buffer)),
            Step::Delete { buffer } => {
                let (buffer, id) = picked(&self.buffers, buffer)?;
                assert_eq!(buffer.is_deleted(), self.reference.check_live(id).is_err());
                buffer.delete();
                self.reference.end(id, "deleted");
            }
            Step::DonateAfter { buffer, event } => {
                let ((buffer, id), (event, fate)) =
                    (picked(&self.buffers, buffer)?, picked(&self.events, event)?);
                let heir =
                    self.accepted(buffer.donate_after(&event), self.reference.check_donatable(id).err())?;
                self.buffers.push((heir, self.reference.donate_after(id, &fate)));
            }
            Step::Ready { buffer } => {
                let (buffer, id) = picked(&self.buffers, buffer)?;
                self.refused_if_ended(id, || buffer.ready().wait())?;
                self.events.push((buffer.ready(), self.reference.ready(id)));
            }
            Step::ExternalReference { buffer } => {
                let (buffer, id) = picked(&self.buffers, buffer)?;
                let raw = self.accepted(buffer.external_reference(), self.reference.check_live(id).err())?;
                self.reference.add_reference(id);
                self.references.push((raw, id));
            }
            Step::Release { buffer } => {
                let (buffer, id) = picked(&self.buffers, buffer)?;
                let (raw, idle) = self.accepted(buffer.release(), self.reference.check_live(id).err())?;
                self.events.push((idle, self.reference.idle(id)));
                self.reference.end(id, "deleted");
                self.reference.add_reference(id);
                self.references.push((raw, id));
            }
            Step::DropReference { reference } => {
                let (raw, id) = taken(&mut self.references, reference)?;
                let bytes = raw.define(&vector(LEN), &[]).expect("the shape fits");
                let (value, fate) = self.reference.read(id);
                self.downloads.push((Download::Words(bytes.to_vec()), value, fate));
                self.reference.drop_reference(id);
            }
            Step::AllocateAfter { place, event, value } => {
                let (event, fate) = picked(&self.events, event)?;
                let buffer =
                    self.accepted(self.stage.space(place).allocate_after(&vector(LEN), &event), [])?;
                let buffer = (buffer, self.reference.create(place, 0, fate));
                self.write(&buffer, value)?;
                self.buffers.push(buffer);
            }
            Step::Promise { succeeds } => {
                let (promise, event) = self.stage.client.promise();
                let fate = self.add_gate(Latch::Promise(promise), succeeds);
                self.events.push((event, fate));
            }
            Step::Resolve { promise } => {
                let gate = taken(&mut self.gates, promise)?;
                self.accepted(gate.open(), [])?;
            }
            Step::Join { events: [a, b] } => {
                let (a, b) = (picked(&self.events, a)?, picked(&self.events, b)?);
                self.events.push((Event::join([&a.0, &b.0]), a.1.and(&b.1)));
            }
            Step::Wait { event } => {
                let (event, fate) = picked(&self.events, event)?;
                self.check_event(&event, &fate)?;
            }
            Step::Collect { download } => self.collect(download.among(self.downloads.len())?),
            Step::ReleaseCaches => self.accepted(self.stage.devices[0].release_caches(), [])?,
            Step::Synchronize => self.accepted(self.stage.devices[0].synchronize(), [])?,
            Step::Rehearse { value } => self.rehearse(word(value))?,
            Step::Inspect { place } => self.check_accounts(place)?,
            Step::OnReady { event, uploads } => self.relay(picked(&self.events, event)?, uploads),
            Step::TransferManager { place, value, in_chunks, succeeds } => {
                let (manager, mut buffers) =
                    self.accepted(self.stage.space(place).transfer_manager(&[vector(LEN)]), [])?;
                let latch = if in_chunks {
                    let first = self.accepted(manager.write_chunk(0, 4, [value; 4 * (LEN - 1)]), [])?;
                    Latch::LastChunk(manager, value, first)
                } else {
                    Latch::Array(manager, word(value))
                };
                let fate = self.add_gate(latch, succeeds);
                self.buffers.push((buffers.remove(0), self.reference.create(place, word(value), fate)));
            }
            Step::Race { how, next_value } => {
                self.race(how);
                self.renew_contest(next_value?)?;
            }
        }
        Some(())
    }

    /// A device's collectives keep one order, so this one is given nothing that could park it ahead of another thread's.
    fn rehearse(&self, value: i32) -> Option<()> {
        let Stage { client, devices, conditions, groups_formed, .. } = self.stage;
        let rehearse = || {
            let group = client.group(&groups_formed.fetch_add(1, Ordering::Relaxed).to_string(), &[0, 3])?;
            let (gather, x) = (programs::gather(client)?, devices[0].upload(&[value; LEN], [LEN])?);
            x.ready().wait()?;
            gather.call(&x).in_group(&group).run()?.outputs[0].to_vec::<i32>().wait()
        };
        match conditions.options.cluster.mock_collectives.then(rehearse)? {
            Err(error) if error.kind() == ErrorKind::Unimplemented => {}
            result => assert_eq!(self.accepted(result, [])?, [value; 2 * LEN]),
        }
        Some(())
    }

    fn add_gate(&mut self, latch: Latch, succeeds: bool) -> Fate {
        self.gates_made += 1;
        self.gates.push(Gate { number: self.gates_made, succeeds, latch });
        Fate::of_promise(self.gates_made, succeeds)
    }

    /// Passes an event's result on through a callback, which may submit work on the way.
    fn relay(&mut self, (event, fate): (Event, Fate), uploads: bool) {
        let ((promise, relayed), device) = (self.stage.client.promise(), self.stage.devices[0].clone());
        event.on_ready(move |result| {
            match result.and_then(|()| uploads.then(|| device.upload(&[0; LEN], [LEN])).transpose()) {
                Ok(Some(buffer)) => promise.follow(&buffer.ready()),
                other => promise.resolve(other.map(drop)),
            }
        });
        self.events.push((relayed, fate));
    }

    /// Whatever a thread gets from the shared buffer becomes its own, and is checked like the rest.
    fn race(&mut self, how: Move) -> Option<()> {
        let contest = self.stage.contest.lock().unwrap().clone()?;
        self.stage.overlaps.fetch_add(contest.is_in_use().into(), Ordering::Relaxed);
        let (value, stage) = (contest.value, self.stage);
        let run = |function: Function, x: greenroom::Arg<'_>| {
            stage.executables[function as usize].execute([x, (&stage.ones).into()]).map(|[result]| result)
        };
        let (result, place, value) = match how {
            Move::Donate => (
                contest.donate(|x| run(Function::Mix, x.donate())),
                Place::FIRST,
                value.wrapping_mul(3).wrapping_add(1),
            ),
            Move::DonateAfter => {
                (contest.donate(|x| x.donate_after(&stage.ones.ready())), Place::FIRST, value)
            }
            Move::Read => {
                (contest.read(|x| run(Function::Add, x.into())), Place::FIRST, value.wrapping_add(1))
            }
            Move::CopyTo(place) => (contest.read(|x| x.copy_to(&self.stage.space(place))), place, value),
            Move::Delete => {
                contest.delete();
                return Some(());
            }
        };
        let buffer = self.accepted(result?, [])?;
        self.buffers.push((buffer, self.reference.create(place, value, Fate::default())));
        Some(())
    }

    /// Replaces the shared buffer, if it has ended.
    fn renew_contest(&self, value: u8) -> Option<()> {
        let current = self.stage.contest.lock().unwrap().clone();
        if current.is_none_or(|contest| contest.has_ended()) {
            let buffer =
                self.accepted(self.stage.space(Place::FIRST).upload(&[word(value); LEN], [LEN]), [])?;
            // The old one is dropped outside the lock, since that is a call on the client.
            let _old =
                self.stage.contest.lock().unwrap().replace(Arc::new(Contest::new(buffer, word(value))));
        }
        Some(())
    }

    fn executable(&mut self, function: Function, form: Form) -> Option<Executable> {
        if form == Form::Graph {
            return Some(self.stage.executables[function as usize].clone());
        }
        if let Some(loaded) = self.executables.get(&(function, form)) {
            return Some(loaded.clone());
        }
        let loaded = self.accepted(programs::load(&self.stage.client, function, form), [])?;
        if form != Form::Stored {
            self.executables.insert((function, form), loaded.clone());
        }
        Some(loaded)
    }

    fn execute(
        &mut self,
        (function, form): (Function, Form),
        args: [(Pick, bool); 2],
        after: Option<Pick>,
        queue: Option<usize>,
        retry: Option<bool>,
    ) -> Option<()> {
        let executable = if form == Form::Kernel { None } else { Some(self.executable(function, form)?) };
        let buffers = [picked(&self.buffers, args[0].0)?, picked(&self.buffers, args[1].0)?];
        let ids = [0, 1].map(|index| (buffers[index].1, args[index].1));
        let given = [0, 1]
            .map(|index| if args[index].1 { buffers[index].0.donate() } else { (&buffers[index].0).into() });
        let (event, fate) = after
            .and_then(|after| picked(&self.events, after))
            .unwrap_or((Event::succeeded(), Fate::default()));

        let (stage, device) = (self.stage, buffers[0].0.device());
        let queue = queue.filter(|_| device.index() == 0).map(|queue| &stage.queues[queue]);
        macro_rules! run {
            ($call:expr) => {{
                let call = queue.into_iter().fold($call.after(&event), |call, queue| call.on_queue(queue));
                retry.into_iter().fold(call, |call, retry| call.retry_out_of_memory(retry)).run()
            }};
        }
        let size = (form == Form::Strided).then(|| (LEN as u32).into());
        let run = match &executable {
            Some(executable) => run!(executable.call(Vec::from_iter(given.into_iter().chain(size)))),
            None => run!(programs::launch(device, &stage.kernels, function, given)),
        };
        let mut run = self.accepted(run, self.reference.execution_refusals(ids))?;
        let (output, fate) = self.reference.execute(function, ids, &fate);
        self.buffers.push((run.outputs.remove(0), output));
        // An execution that nobody holds an event for takes other paths through the runtime.
        if output % 2 == 0 {
            self.events.push((run.done, fate));
        }
        Some(())
    }
}
