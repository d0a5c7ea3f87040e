//! Streams, and how the legacy stream orders the blocking ones.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use greenroom_sim::raw::{Marker, Progress, Queue, Task};

use super::{Captured, Current, Driver, GREATEST_PRIORITY, enqueue, lock, lock_current, wait};
use crate::pointer::{In, Out};
use crate::status::{Result, Status};

const LEGACY: u64 = 1;
const PER_THREAD: u64 = 2;
const NON_BLOCKING: u32 = 1;
const PRIORITY_ATTRIBUTE: u32 = 8;

thread_local! {
    static THREAD_NUMBER: Cell<u64> = const { Cell::new(0) };
    static OWN_STREAMS: OwnStreams = const { OwnStreams(RefCell::new(Vec::new())) };
}

/// The contexts in which a thread has a stream of its own, which ends with it.
struct OwnStreams(RefCell<Vec<u64>>);

impl Drop for OwnStreams {
    fn drop(&mut self) {
        // SAFETY: it only reads the thread's id.
        let is_main = unsafe { libc::gettid() } as u32 == std::process::id();
        // The program's exit handlers may still use the main thread's.
        let Some(Ok(mut driver)) = (!is_main).then(lock) else { return };
        for context in self.0.take() {
            let stream = driver
                .contexts
                .get(context)
                .ok()
                .and_then(|it| it.per_thread_streams.remove(&thread_number()));
            stream.map(|stream| driver.destroy_stream(stream));
        }
    }
}

pub(super) fn thread_number() -> u64 {
    if THREAD_NUMBER.get() == 0 {
        THREAD_NUMBER.set(crate::table::new_handle());
    }
    THREAD_NUMBER.get()
}

/// The value of a launch's, a stream's or a node's attribute.
pub(crate) type AttributeValue = [u8; 64];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Legacy,
    Blocking,
    NonBlocking,
}

pub(super) struct Stream {
    pub context: u64,
    pub device: usize,
    pub kind: Kind,
    pub queue: Queue,
    /// What a finding says of its work, such as `on stream 2`.
    pub place: Arc<str>,
    pub capture: Option<Captured>,
    priority: i32,
    /// Hints, which are only kept.
    attributes: std::collections::BTreeMap<u32, AttributeValue>,
}

pub(super) fn too_many_queues(_: greenroom_model::Error) -> Status {
    Status::lacking("over 4,096 streams and branches of graphs at once")
}

impl Driver {
    fn create_queue(&mut self, device: usize) -> Result<Queue> {
        // A destroyed stream keeps its queue until its work has run.
        let queue = self.machine.create_queue(device).or_else(|_| {
            self.run(None);
            self.machine.create_queue(device)
        });
        queue.map_err(too_many_queues)
    }

    fn create_stream(&mut self, Current { context, device }: Current, kind: Kind, name: &str) -> Result<u64> {
        let queue = self.create_queue(device)?;
        let of_device = if self.devices.len() > 1 { format!(" of device {device}") } else { String::new() };
        let (place, attributes) = (format!("on {name}{of_device}").into(), Default::default());
        Ok(self.streams.insert(Stream {
            context,
            device,
            kind,
            queue,
            place,
            capture: None,
            priority: 0,
            attributes,
        }))
    }

    pub(super) fn destroy_stream(&mut self, handle: u64) -> Result {
        self.abandon_capture_on(handle);
        let queue = self.streams.remove(handle)?.queue;
        self.destroy_queue(queue);
        Ok(())
    }

    /// Our handle for the stream that the program means.
    pub(super) fn stream(&mut self, given: u64, current: Current) -> Result<u64> {
        let is_per_thread = crate::export::entry().is_some_and(|entry| entry.is_per_thread);
        let context = self.contexts.get(current.context)?;
        match if given == 0 { LEGACY + u64::from(is_per_thread) } else { given } {
            LEGACY => context.legacy_stream.map(Ok).unwrap_or_else(|| {
                let stream = self.create_stream(current, Kind::Legacy, "the default stream")?;
                Ok(*self.contexts.get(current.context)?.legacy_stream.insert(stream))
            }),
            PER_THREAD => {
                context.per_thread_streams.get(&thread_number()).copied().map(Ok).unwrap_or_else(|| {
                    let stream = self.create_stream(current, Kind::Blocking, "a thread's own stream")?;
                    self.contexts.get(current.context)?.per_thread_streams.insert(thread_number(), stream);
                    _ = OWN_STREAMS.try_with(|own| own.0.borrow_mut().push(current.context));
                    Ok(stream)
                })
            }
            handle => self.streams.get(handle).map(|_| handle),
        }
    }

    /// As [`Self::stream`]. A stream that the program has made needs no current context.
    pub(super) fn any_stream(&mut self, given: u64) -> Result<u64> {
        match self.streams.get(given).map(|it| it.device) {
            Ok(device) => self.devices[device].error.map_or(Ok(given), Err),
            Err(_) => self.current().and_then(|current| self.stream(given, current)),
        }
    }

    /// Makes a stream that is not capturing follow what its next work must, and gives its queue.
    pub(super) fn admit(&mut self, stream: u64) -> Result<Queue> {
        let &mut Stream { context, kind, queue, .. } = self.streams.get(stream)?;
        match kind {
            Kind::Legacy => {
                self.refuse_beside_blocking_captures(context)?;
                for other in std::mem::take(&mut self.contexts.get(context)?.unfollowed) {
                    self.machine.follow(queue, &self.machine.mark(other));
                }
            }
            Kind::Blocking => {
                let context = self.contexts.get(context)?;
                context.unfollowed.insert(queue);
                if let Some(legacy) = context.legacy_stream {
                    self.machine.follow(queue, &self.machine.mark(self.streams.get(legacy)?.queue));
                }
            }
            Kind::NonBlocking => {}
        }
        Ok(queue)
    }

    /// A stream's device, and the ends of the work that a wait for it covers.
    fn ends_of(&mut self, given: u64) -> Result<(usize, Vec<Marker>)> {
        let stream = self.any_stream(given)?;
        self.refuse_if_capturing(stream)?;
        let &mut Stream { context, device, kind, queue, .. } = self.streams.get(stream)?;
        let mut queues = vec![queue];
        if kind == Kind::Legacy {
            self.refuse_beside_blocking_captures(context)?;
            queues.extend(&self.contexts.get(context)?.unfollowed);
        }
        self.refuse_unless_relaxed()?;
        Ok((device, queues.into_iter().map(|queue| self.machine.mark(queue)).collect()))
    }
}

/// Reads or changes the stream that the program means.
fn with_stream<T>(given: u64, body: impl FnOnce(u64, &mut Stream) -> Result<T>) -> Result<T> {
    let mut driver = lock()?;
    let stream = driver.any_stream(given)?;
    body(stream, driver.streams.get(stream)?)
}

fn write_value(stream: u64, address: u64, bytes: Vec<u8>, flags: u32) -> Result {
    Status::INVALID_VALUE.unless(flags <= 1 && address != 0 && address.is_multiple_of(bytes.len() as u64))?;
    enqueue(stream, &[address], move |task| task.signal(address, &bytes).map(|()| Progress::Done)).map(drop)
}

fn wait_for_value(stream: u64, address: u64, (value, len): (u64, usize), flags: u32) -> Result {
    const FLUSH: u32 = 1 << 30;
    Status::INVALID_VALUE
        .unless(flags & !FLUSH <= 3 && address != 0 && address.is_multiple_of(len as u64))?;
    let unused_bits = 64 - 8 * len;
    let task = move |task: &mut Task<'_>| {
        let mut bytes = [0; 8];
        task.poll(address, &mut bytes[..len])?;
        let found = u64::from_le_bytes(bytes);
        let holds = match flags & !FLUSH {
            0 => (found.wrapping_sub(value) << unused_bits) as i64 >= 0,
            1 => found == value,
            2 => found & value != 0,
            _ => !(found | value) << unused_bits != 0,
        };
        Ok(if holds { Progress::Done } else { Progress::Blocked })
    };
    enqueue(stream, &[address], task).map(drop)
}

calls! {
    fn cuStreamCreate(out: Out<'_, u64>, flags: u32) {
        cuStreamCreateWithPriority(out, flags, 0)
    }

    fn cuStreamCreateWithPriority(out: Out<'_, u64>, flags: u32, priority: i32) {
        let (mut driver, current) = lock_current()?;
        Status::INVALID_VALUE.unless(flags <= NON_BLOCKING && !out.is_null())?;
        driver.progress.streams += 1;
        let name = format!("stream {}", driver.progress.streams);
        let stream = driver.create_stream(current, if flags == 0 { Kind::Blocking } else { Kind::NonBlocking }, &name)?;
        driver.streams.get(stream)?.priority = priority.clamp(GREATEST_PRIORITY, 0);
        out.set(stream)
    }

    fn cuStreamDestroy_v2(stream: u64) {
        let mut driver = lock()?;
        Status::INVALID_HANDLE.unless(stream > PER_THREAD)?;
        driver.any_stream(stream)?;
        driver.destroy_stream(stream)
    }

    fn cuStreamSynchronize(stream: u64) {
        Status::NOT_PERMITTED.unless(!super::callback::is_in_host_function())?;
        let (device, ends) = lock()?.ends_of(stream)?;
        wait(device, &ends)
    }

    fn cuStreamQuery(stream: u64) {
        let mut driver = lock()?;
        let (device, ends) = driver.ends_of(stream)?;
        let is_ready = ends.iter().all(|end| driver.poll(end));
        driver.notice_fault(device).and(Status::NOT_READY.unless(is_ready))
    }

    fn cuStreamGetFlags(stream: u64, flags: Out<'_, u32>) {
        flags.set(with_stream(stream, |_, it| Ok((it.kind == Kind::NonBlocking).into()))?)
    }

    fn cuStreamGetPriority(stream: u64, priority: Out<'_, i32>) {
        priority.set(with_stream(stream, |_, it| Ok(it.priority))?)
    }

    fn cuStreamGetId(stream: u64, id: Out<'_, u64>) {
        id.set(with_stream(stream, |handle, _| Ok(handle))?)
    }

    fn cuStreamGetDevice(stream: u64, device: Out<'_, i32>) {
        device.set(with_stream(stream, |_, it| Ok(it.device as i32))?)
    }

    fn cuStreamGetCtx(stream: u64, context: Out<'_, u64>) {
        context.set(with_stream(stream, |_, it| Ok(it.context))?)
    }

    fn cuStreamGetCtx_v2(stream: u64, context: Out<'_, u64>, green_context: Out<'_, u64>) {
        green_context.offer(0);
        cuStreamGetCtx(stream, context)
    }

    fn cuStreamGetAttribute(stream: u64, attribute: u32, value: Out<'_, AttributeValue>) {
        value.set(with_stream(stream, |_, it| {
            let mut value = it.attributes.get(&attribute).copied().unwrap_or([0; 64]);
            if attribute == PRIORITY_ATTRIBUTE {
                value[..4].copy_from_slice(&it.priority.to_le_bytes());
            }
            Ok(value)
        })?)
    }

    fn cuStreamSetAttribute(stream: u64, attribute: u32, value: In<'_, AttributeValue>) {
        let (bytes, priority) = (value.get()?, value.cast::<i32>().get()?);
        with_stream(stream, |_, it| {
            it.attributes.insert(attribute, bytes);
            if attribute == PRIORITY_ATTRIBUTE {
                it.priority = priority.clamp(GREATEST_PRIORITY, 0);
            }
            Ok(())
        })
    }

    fn cuStreamCopyAttributes(to: u64, from: u64) {
        let copy = with_stream(from, |_, it| Ok((it.attributes.clone(), it.priority)))?;
        with_stream(to, |_, it| Ok((it.attributes, it.priority) = copy))
    }

    fn cuStreamWriteValue32_v2(stream: u64, address: u64, value: u32, flags: u32) {
        write_value(stream, address, value.to_le_bytes().into(), flags)
    }

    fn cuStreamWriteValue64_v2(stream: u64, address: u64, value: u64, flags: u32) {
        write_value(stream, address, value.to_le_bytes().into(), flags)
    }

    fn cuStreamWaitValue32_v2(stream: u64, address: u64, value: u32, flags: u32) {
        wait_for_value(stream, address, (value.into(), 4), flags)
    }

    fn cuStreamWaitValue64_v2(stream: u64, address: u64, value: u64, flags: u32) {
        wait_for_value(stream, address, (value, 8), flags)
    }
}
