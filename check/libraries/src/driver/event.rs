//! Events.

use std::sync::{Arc, OnceLock};

use greenroom_model::faults::Fault;
use greenroom_sim::raw::{Marker, Origin, Progress, Queue, Task};

use super::{Captured, Driver, Work, lock, lock_current, wait};
use crate::pointer::Out;
use crate::stack::Call;
use crate::status::{Result, Status};

const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;
/// During a capture, it makes a node in the place of an edge.
const EXTERNAL: u32 = 1;

pub(super) struct Event {
    pub context: u64,
    device: usize,
    is_timed: bool,
    record: Option<Record>,
    /// Its place in a graph, if it was last recorded during a capture.
    pub captured: Option<Captured>,
}

#[derive(Clone)]
struct Record {
    marker: Marker,
    /// In virtual nanoseconds.
    time: Arc<OnceLock<u64>>,
}

impl Driver {
    pub(super) fn record(&mut self, event: u64, queue: Queue, origin: Origin) -> Result {
        let time = Arc::<OnceLock<u64>>::default();
        if self.events.get(event)?.is_timed {
            let time = time.clone();
            let note = move |task: &mut Task<'_>| {
                time.get_or_init(|| task.time());
                Ok(Progress::Done)
            };
            self.machine.run_task(queue, Arc::new(note), origin);
        }
        let event = self.events.get(event)?;
        (event.record, event.captured) = (Some(Record { marker: self.machine.mark(queue), time }), None);
        Ok(())
    }

    pub(super) fn follow_event(&mut self, event: u64, queue: Queue) -> Result {
        self.events.get(event)?.record.iter().for_each(|record| self.machine.follow(queue, &record.marker));
        Ok(())
    }

    /// An event's device and its last record, for a host that asks about it.
    fn inspect(&mut self, event: u64) -> Result<(usize, Option<Record>)> {
        let event = self.events.get(event)?;
        let (device, record, captured) = (event.device, event.record.clone(), event.captured.clone());
        self.devices[device].error.map_or(Ok(()), Err)?;
        match captured {
            Some(captured) if self.invalidate(captured.capture) => Err(Status::CAPTURED_EVENT),
            Some(_) => Err(Status::INVALID_VALUE),
            None => Ok((device, record)),
        }
    }
}

calls! {
    fn cuEventCreate(out: Out<'_, u64>, flags: u32) {
        let (mut driver, current) = lock_current()?;
        let is_timed = flags & DISABLE_TIMING == 0;
        Status::INVALID_VALUE.unless(flags < 8 && !(is_timed && flags & INTERPROCESS != 0) && !out.is_null())?;
        let (context, device) = (current.context, current.device);
        out.set(driver.events.insert(Event { context, device, is_timed, record: None, captured: None }))
    }

    fn cuEventDestroy_v2(event: u64) {
        let mut driver = lock()?;
        let device = driver.events.remove(event)?.device;
        driver.devices[device].error.map_or(Ok(()), Err)
    }

    fn cuEventRecord(event: u64, stream: u64) {
        cuEventRecordWithFlags(event, stream, 0)
    }

    fn cuEventRecordWithFlags(event: u64, stream: u64, flags: u32) {
        let (call, mut driver) = (Call::current(), lock()?);
        let stream = driver.any_stream(stream)?;
        Status::INVALID_VALUE.unless(flags <= EXTERNAL)?;
        Status::INVALID_HANDLE.unless(driver.events.get(event)?.context == driver.streams.get(stream)?.context)?;
        match driver.captured(stream)? {
            Some(captured) if flags == 0 => driver.events.get(event).map(|it| it.captured = Some(captured)),
            None if flags == EXTERNAL => Err(Status::ILLEGAL_STATE),
            _ => driver.submit(stream, Work::Record(event), &call).map(drop),
        }
    }

    fn cuStreamWaitEvent(stream: u64, event: u64, flags: u32) {
        let (call, mut driver) = (Call::current(), lock()?);
        let stream = driver.any_stream(stream)?;
        Status::INVALID_VALUE.unless(flags <= EXTERNAL)?;
        let it = driver.events.get(event)?;
        let (device, is_recorded) = (it.device, it.record.is_some());
        match (it.captured.clone(), driver.captured(stream)?) {
            (_, Some(_)) if flags == EXTERNAL => driver.submit(stream, Work::Wait(event), &call).map(drop),
            (Some(theirs), _) => driver.join_capture(stream, theirs),
            (None, Some(ours)) if is_recorded => {
                driver.invalidate(ours.capture);
                Err(Status::CAPTURE_ISOLATION)
            }
            (None, Some(_)) => Ok(()),
            (None, None) if driver.inject(device, Fault::DroppedWait, Status::UNKNOWN).is_err() => Ok(()),
            (None, None) => driver.submit(stream, Work::Wait(event), &call).map(drop),
        }
    }

    fn cuEventQuery(event: u64) {
        let mut driver = lock()?;
        let (device, record) = driver.inspect(event)?;
        let is_ready = record.is_none_or(|it| driver.poll(&it.marker));
        driver.notice_fault(device).and(Status::NOT_READY.unless(is_ready))
    }

    fn cuEventSynchronize(event: u64) {
        let (device, record) = lock()?.inspect(event)?;
        wait(device, record.map(|it| it.marker).as_slice())
    }

    fn cuEventElapsedTime(milliseconds: Out<'_, f32>, start: u64, end: u64) {
        let mut driver = lock()?;
        let mut time_of = |event| {
            let record = driver.inspect(event)?.1.filter(|_| driver.events.get(event).is_ok_and(|it| it.is_timed));
            let Record { marker, time } = record.ok_or(Status::INVALID_HANDLE)?;
            Ok(driver.poll(&marker).then(|| time.get().copied().unwrap_or(0) as f64))
        };
        let (start, end) = time_of(start)?.zip(time_of(end)?).ok_or(Status::NOT_READY)?;
        milliseconds.set(((end - start) / 1e6) as f32)
    }

    fn cuEventElapsedTime_v2(milliseconds: Out<'_, f32>, start: u64, end: u64) {
        cuEventElapsedTime(milliseconds, start, end)
    }
}
