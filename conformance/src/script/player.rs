//! Making a script's calls on a client and on the reference, and comparing the two.

use greenroom::{Buffer, Error, ErrorKind, Event, MemorySpace, Promise, RawBuffer, Result, Transfer};

use super::reference::{Fate, Reference, Refusal};
use super::step::{Function, Pick, Place, Step};
use super::{LEN, Stage};
use crate::harness::PATIENCE;
use crate::kernels::vector;

/// Older handles are checked and dropped, so that a long script holds steady memory.
const MOST_HANDLES: usize = 24;

pub(super) struct Player<'a> {
    stage: &'a Stage,
    reference: Reference,
    /// Each with its number in the reference.
    buffers: Vec<(Buffer, usize)>,
    references: Vec<(RawBuffer, usize)>,
    events: Vec<(Event, Fate)>,
    downloads: Vec<(Transfer<Vec<i32>>, i32, Fate)>,
    /// The unresolved ones, each with its number and whether it will succeed.
    promises: Vec<(Promise, usize, bool)>,
    promises_made: usize,
}

fn picked<T: Clone>(items: &[T], pick: Pick) -> Option<T> {
    pick.among(items.len()).map(|index| items[index].clone())
}

fn taken<T>(items: &mut Vec<T>, pick: Pick) -> Option<T> {
    pick.among(items.len()).map(|index| items.remove(index))
}

fn promise_error(number: usize) -> Error {
    Error::new(ErrorKind::DeadlineExceeded, format!("promise {number}"))
}

/// Every word of a buffer has one value, whose bytes are all `byte` to begin with.
fn word(byte: u8) -> i32 {
    i32::from_le_bytes([byte; 4])
}

impl<'a> Player<'a> {
    pub fn new(stage: &'a Stage) -> Self {
        let (buffers, references, events, downloads, promises) = Default::default();
        Self {
            stage,
            reference: Reference::default(),
            buffers,
            references,
            events,
            downloads,
            promises,
            promises_made: 0,
        }
    }

    pub fn play(&mut self, step: Step) {
        self.apply(step);
        if self.buffers.len() > MOST_HANDLES {
            self.download(self.buffers[0].clone());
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
        std::mem::take(&mut self.buffers).into_iter().for_each(|buffer| _ = self.download(buffer));
        while let Some(promise) = self.promises.pop() {
            resolve(promise);
        }
        while !self.downloads.is_empty() {
            self.collect(0);
        }
        self.events.iter().for_each(|(event, fate)| _ = self.check_event(event, fate));
    }

    /// `None` where the step has nothing to act on, or was refused as it should be.
    fn apply(&mut self, step: Step) -> Option<()> {
        match step {
            Step::Upload { place, value } => {
                let buffer = self.accepted(self.space(place).upload(&[word(value); LEN], [LEN]), [])?;
                self.buffers.push((buffer, self.reference.create(place, word(value), Fate::default())));
            }
            Step::Execute { function, args, after, queue } => self.execute(function, args, after, queue)?,
            Step::CopyTo { buffer, place } => {
                let (buffer, id) = picked(&self.buffers, buffer)?;
                let copy =
                    self.accepted(buffer.copy_to(&self.space(place)), self.reference.check_live(id).err())?;
                let (value, fate) = self.reference.read(id);
                self.buffers.push((copy, self.reference.create(place, value, fate)));
            }
            Step::WriteBytes { buffer, value } => self.write(&picked(&self.buffers, buffer)?, value)?,
            Step::Download { buffer } => self.download(picked(&self.buffers, buffer)?)?,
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
                self.downloads.push((bytes.to_vec(), value, fate));
                self.reference.drop_reference(id);
            }
            Step::AllocateAfter { place, event, value } => {
                let (event, fate) = picked(&self.events, event)?;
                let buffer =
                    self.accepted(self.space(place).uninitialized_after(&vector(LEN), &event), [])?;
                let buffer = (buffer, self.reference.create(place, 0, fate));
                self.write(&buffer, value)?;
                self.buffers.push(buffer);
            }
            Step::Promise { succeeds } => {
                let (promise, event) = self.stage.client.promise();
                self.promises_made += 1;
                self.promises.push((promise, self.promises_made, succeeds));
                self.events.push((event, Fate::of_promise(self.promises_made, succeeds)));
            }
            Step::Resolve { promise } => resolve(taken(&mut self.promises, promise)?),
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
        }
        Some(())
    }

    fn execute(
        &mut self,
        function: Function,
        args: [(Pick, bool); 2],
        after: Option<Pick>,
        queue: Option<usize>,
    ) -> Option<()> {
        let buffers = [picked(&self.buffers, args[0].0)?, picked(&self.buffers, args[1].0)?];
        let ids = [0, 1].map(|index| (buffers[index].1, args[index].1));
        let given = [0, 1]
            .map(|index| if args[index].1 { buffers[index].0.donate() } else { (&buffers[index].0).into() });
        let (event, fate) = after
            .and_then(|after| picked(&self.events, after))
            .unwrap_or((Event::succeeded(), Fate::default()));

        let mut call = self.stage.executables[function as usize].call(given).after(&event);
        if let Some(queue) = queue.filter(|_| buffers[0].0.device().index() == 0) {
            call = call.on_queue(&self.stage.queues[queue]);
        }
        let mut run = self.accepted(call.run(), self.reference.execution_refusals(ids))?;
        let (output, fate) = self.reference.execute(function, ids, &fate);
        self.buffers.push((run.outputs.remove(0), output));
        // An execution that nobody holds an event for takes other paths through the runtime.
        if output % 2 == 0 {
            self.events.push((run.done, fate));
        }
        Some(())
    }

    fn write(&mut self, (buffer, id): &(Buffer, usize), value: u8) -> Option<()> {
        let written =
            self.accepted(buffer.write_bytes(0, [value; 4 * LEN]), self.reference.check_live(*id).err())?;
        self.events.push((written, self.reference.write(*id, word(value))));
        Some(())
    }

    fn download(&mut self, (buffer, id): (Buffer, usize)) -> Option<()> {
        self.refused_if_ended(id, || buffer.to_vec::<i32>().wait().map(drop))?;
        let (value, fate) = self.reference.read(id);
        self.downloads.push((buffer.to_vec(), value, fate));
        Some(())
    }

    /// Checks a download. One that must still wait is dropped instead.
    fn collect(&mut self, index: usize) {
        let (download, value, fate) = self.downloads.remove(index);
        if self.check_event(download.done(), &fate).is_some() {
            assert_eq!(download.wait(), Ok(vec![value; LEN]));
        }
    }

    /// Gives `Some` if the event succeeded.
    fn check_event(&self, event: &Event, fate: &Fate) -> Option<()> {
        if self.promises.iter().any(|(_, number, _)| fate.waits_for.contains(number)) {
            let early =
                event.query().filter(|result| !result.as_ref().is_err_and(|error| self.is_excused(error)));
            assert_eq!(early, None, "it resolved before a promise that it depends on: {fate:?}");
            return None;
        }
        match event.wait_timeout(PATIENCE).expect("it depends on no open promise, and never resolved") {
            Ok(()) => assert!(fate.poisoned_by.is_empty(), "it succeeded, but is poisoned: {fate:?}"),
            Err(error) => {
                let is_expected = fate.poisoned_by.iter().any(|&number| error == promise_error(number));
                assert!(
                    is_expected || self.is_excused(&error),
                    "{error:?}, where the reference has {fate:?}"
                );
                return None;
            }
        }
        Some(())
    }

    fn refused_if_ended(&self, id: usize, call: impl FnOnce() -> Result<()>) -> Option<()> {
        self.reference.check_live(id).map_or_else(|reason| self.accepted(call(), [reason]), Some)
    }

    fn accepted<T>(&self, result: Result<T>, reasons: impl IntoIterator<Item = Refusal>) -> Option<T> {
        let reasons: Vec<_> = reasons.into_iter().collect();
        match &result {
            Ok(_) => assert!(reasons.is_empty(), "the call was accepted, despite {reasons:?}"),
            Err(error) => {
                let is_expected = error.kind() == ErrorKind::InvalidArgument
                    && reasons.iter().any(|reason| error.message().contains(reason));
                assert!(
                    is_expected || self.is_excused(error),
                    "{error:?}, where the reference has {reasons:?}"
                );
            }
        }
        result.ok()
    }

    fn is_excused(&self, error: &Error) -> bool {
        self.stage.may_fail && matches!(error.kind(), ErrorKind::ResourceExhausted | ErrorKind::DeviceFault)
    }

    fn space(&self, place: Place) -> MemorySpace {
        self.stage.devices[place.device].memory_spaces().remove(place.space)
    }
}

fn resolve((promise, number, succeeds): (Promise, usize, bool)) {
    promise.resolve(if succeeds { Ok(()) } else { Err(promise_error(number)) });
}
