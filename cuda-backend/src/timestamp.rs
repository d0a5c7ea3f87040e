//! Readings of the device's clock, from timed events.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use greenroom_model::Result;

use crate::context::Context;
use crate::driver::sys::{CUevent, CUevent_flags, CUstream};
use crate::driver::{Owned, call, query};
use crate::queue::{create_event, create_stream, has_happened};
use crate::table::{Table, lock};

/// The driver gives intervals as `f32` milliseconds, which blur as they grow. Readings are taken
/// from an anchor that moves up once it is this many milliseconds old.
const LONGEST_INTERVAL: f32 = 1000.0;

pub(crate) struct Clock {
    requests: Table<Owned<CUevent>>,
    anchor: Mutex<Anchor>,
}

struct Anchor {
    event: Arc<Owned<CUevent>>,
    seconds: f64,
}

impl Clock {
    pub fn start() -> Result<Self> {
        let stream = create_stream(0)?;
        let event = record(stream.raw())?;
        // SAFETY: the event is live.
        unsafe { call!(cuEventSynchronize(event.raw())) }?;
        let anchor = Anchor { event: Arc::new(event), seconds: 0.0 };
        Ok(Self { requests: Table::new("timestamp"), anchor: Mutex::new(anchor) })
    }

    pub fn request(&self, stream: CUstream) -> Result<u64> {
        Ok(self.requests.insert(record(stream)?))
    }

    pub fn take(&self, context: Context, id: u64) -> Result<Option<Duration>> {
        let event = self.requests.get(id)?;
        // SAFETY: the event is live.
        if !unsafe { has_happened(context, event.raw()) }? {
            return Ok(None);
        }
        self.requests.remove(id);
        let mut anchor = lock(&self.anchor);
        // SAFETY: both events are live.
        let interval = unsafe { query!(cuEventElapsedTime(_, anchor.event.raw(), event.raw())) }?;
        let seconds = anchor.seconds + f64::from(interval) / 1e3;
        if interval > LONGEST_INTERVAL {
            *anchor = Anchor { event, seconds };
        }
        Ok(Some(Duration::try_from_secs_f64(seconds).unwrap_or_default()))
    }
}

fn record(stream: CUstream) -> Result<Owned<CUevent>> {
    let event = create_event(CUevent_flags::CU_EVENT_DEFAULT)?;
    // SAFETY: the event is live, and callers pass streams that they hold.
    unsafe { call!(cuEventRecord(event.raw(), stream)) }?;
    Ok(event)
}
