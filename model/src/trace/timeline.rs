//! One device's work, from its submission until its times are known.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::{Value, json};

use super::events::Events;
use crate::backend::{BackendDevice, QueueId, TimestampId};

/// A wait for a signal older than this many of its queue's gets no arrow.
const SIGNALS_KEPT: usize = 4096;

/// A slice, as an end of arrows.
struct Anchor {
    track: usize,
    /// Its middle once it has ended, or `None` if it was lost with its device.
    time: OnceLock<Option<Duration>>,
}

pub(super) struct Slice {
    event: Value,
    /// The timestamps around it that have not been read.
    unread: VecDeque<TimestampId>,
    read: Vec<Duration>,
    anchor: Arc<Anchor>,
    /// The slices that it waits for.
    awaited: Vec<Arc<Anchor>>,
}

#[derive(Default)]
struct Track {
    number: usize,
    unfinished: VecDeque<Slice>,
    last: Option<Arc<Anchor>>,
    /// Recent signals, each with the slice before it.
    signals: VecDeque<(u64, Option<Arc<Anchor>>)>,
    /// The signals that have been forgotten reach up to this.
    forgotten: u64,
    /// What the next slice waits for: one slice for each other track at most.
    awaited: BTreeMap<usize, Arc<Anchor>>,
}

pub(super) struct Timeline {
    process: usize,
    tracks: BTreeMap<QueueId, Track>,
    tracks_made: usize,
    /// Those whose target has ended, and whose source has yet to be seen to.
    arrows: Vec<[Arc<Anchor>; 2]>,
}

impl Timeline {
    pub fn new(index: usize, name: &str, events: &mut Events) -> Self {
        // Viewers treat process 0 and thread 0 as the operating system's.
        let process = index + 1;
        events.add(&json!({"ph": "M", "name": "process_name", "pid": process, "args": {"name": name}}));
        Self { process, tracks: BTreeMap::new(), tracks_made: 0, arrows: Vec::new() }
    }

    pub fn add_track(&mut self, queue: QueueId, name: &str, events: &mut Events) {
        self.tracks_made += 1;
        let number = self.tracks_made;
        events.add(&json!({"ph": "M", "name": "thread_name", "pid": self.process, "tid": number, "args": {"name": name}}));
        self.tracks.insert(queue, Track { number, ..Track::default() });
    }

    pub fn remove_track(&mut self, queue: QueueId) {
        for slice in self.tracks.remove(&queue).into_iter().flat_map(|track| track.unfinished) {
            slice.anchor.time.get_or_init(|| None);
        }
    }

    /// Adds a slice between two timestamps, and gives how many its track has unfinished.
    pub fn add_slice(&mut self, queue: QueueId, mut event: Value, timestamps: [TimestampId; 2]) -> usize {
        let Some(track) = self.tracks.get_mut(&queue) else { return 0 };
        event["ph"] = "X".into();
        event["pid"] = self.process.into();
        event["tid"] = track.number.into();
        let anchor = Arc::new(Anchor { track: track.number, time: OnceLock::new() });
        let awaited = std::mem::take(&mut track.awaited).into_values().collect();
        track.last = Some(anchor.clone());
        track.unfinished.push_back(Slice {
            event,
            unread: timestamps.into(),
            read: Vec::new(),
            anchor,
            awaited,
        });
        track.unfinished.len()
    }

    pub fn signal(&mut self, queue: QueueId, value: u64) {
        let Some(track) = self.tracks.get_mut(&queue) else { return };
        track.signals.push_back((value, track.last.clone()));
        if track.signals.len() > SIGNALS_KEPT {
            track.forgotten = track.signals.pop_front().map_or(0, |(value, _)| value);
        }
    }

    pub fn wait(&mut self, queue: QueueId, other: QueueId, value: u64) {
        let source = self.tracks.get(&other).filter(|source| value > source.forgotten).and_then(|source| {
            source.signals.get(source.signals.partition_point(|(given, _)| *given < value))?.1.clone()
        });
        if let (Some(source), Some(track)) = (source, self.tracks.get_mut(&queue)) {
            track.awaited.insert(source.track, source);
        }
    }

    /// It never polls a queue, which would change what the host knows.
    pub fn take_ended(&mut self, device: &dyn BackendDevice) -> Vec<Slice> {
        let mut ended = Vec::new();
        for Track { unfinished, .. } in self.tracks.values_mut() {
            ended.extend(std::iter::from_fn(|| unfinished.pop_front_if(|slice| slice.read_times(device))));
        }
        ended
    }

    pub fn write(&mut self, ended: Vec<Slice>, events: &mut Events) {
        for mut slice in ended {
            let mut middle = None;
            if let [start, end] = slice.read[..] {
                let duration = end.saturating_sub(start);
                slice.event["ts"] = micros(start);
                slice.event["dur"] = micros(duration);
                events.add(&slice.event);
                middle = Some(start + duration / 2);
            }
            slice.anchor.time.get_or_init(|| middle);
            self.arrows.extend(slice.awaited.into_iter().map(|from| [from, slice.anchor.clone()]));
        }
        self.arrows.retain(|[from, to]| {
            let (Some(start), Some(end)) = (from.time.get(), to.time.get()) else { return true };
            if let (Some(start), Some(end)) = (*start, *end) {
                let id = events.new_arrow();
                for (phase, track, time) in [("s", from.track, start), ("f", to.track, end)] {
                    events.add(&json!({
                        "ph": phase, "bp": "e", "name": "wait", "cat": "wait", "id": id,
                        "pid": self.process, "tid": track, "ts": micros(time),
                    }));
                }
            }
            false
        });
    }
}

impl Slice {
    /// Reads what timestamps it can, and says whether none is left to wait for.
    fn read_times(&mut self, device: &dyn BackendDevice) -> bool {
        while let Some(&timestamp) = self.unread.front() {
            match device.take_timestamp(timestamp) {
                Ok(None) => return false,
                time => self.read.extend(time.ok().flatten()),
            }
            self.unread.pop_front();
        }
        true
    }
}

fn micros(time: Duration) -> Value {
    (time.as_nanos() as f64 / 1000.0).into()
}
