//! The events of one trace, on their way to its file.

use std::fmt::Write as _;
use std::sync::Arc;

use serde_json::Value;

use super::file::TraceFile;
use crate::Result;
use crate::sync::Mutex;

const BUFFERED_BYTES: usize = 64 << 10;

pub(super) type SharedEvents = Arc<Mutex<Events>>;

#[derive(Default)]
pub(super) struct Events {
    /// Without one, all the events stay here.
    file: Option<TraceFile>,
    /// Those that have not been written. Each starts a line, and all but the trace's first follow a comma.
    buffer: String,
    is_begun: bool,
    arrows: u64,
    clients: usize,
    devices: usize,
}

impl Events {
    pub fn to(file: TraceFile) -> Self {
        Self { file: Some(file), ..Self::default() }
    }

    pub fn is_intact(&self) -> bool {
        self.file.as_ref().is_some_and(TraceFile::is_intact)
    }

    pub fn clear(&mut self) -> Result<()> {
        *self = Self { file: self.file.take(), ..Self::default() };
        self.file.as_mut().map_or(Ok(()), TraceFile::clear)
    }

    /// Counts a client in, and gives how many clients and how many devices came before it.
    pub fn add_client(&mut self, devices: usize) -> (usize, usize) {
        let before = (self.clients, self.devices);
        (self.clients, self.devices) = (self.clients + 1, self.devices + devices);
        before
    }

    pub fn new_arrow(&mut self) -> u64 {
        self.arrows += 1;
        self.arrows
    }

    pub fn add(&mut self, event: &Value) {
        let comma = if std::mem::replace(&mut self.is_begun, true) { "," } else { "" };
        // Writing to a string cannot fail, and a failed flush is remembered.
        _ = write!(self.buffer, "{comma}\n{event}");
        if self.buffer.len() >= BUFFERED_BYTES {
            _ = self.flush();
        }
    }

    /// Adds a trace that has no file, with new numbers for its devices and arrows.
    pub fn append(&mut self, other: &Self) {
        for mut event in other.buffered() {
            for (key, before) in [("pid", self.devices as u64), ("id", self.arrows)] {
                if let Some(number) = Value::get_mut(&mut event, key) {
                    *number = number.as_u64().map(|number| before + number).into();
                }
            }
            self.add(&event);
        }
        self.arrows += other.arrows;
        self.add_client(other.devices);
    }

    /// Takes the events of a trace that has no file, and keeps a copy of its metadata.
    pub fn take(&mut self) -> Vec<Value> {
        let events = Vec::from_iter(self.buffered());
        (self.buffer, self.is_begun) = (String::new(), false);
        events.iter().filter(|event| event["ph"] == "M").for_each(|event| self.add(event));
        events
    }

    fn buffered(&self) -> impl Iterator<Item = Value> {
        self.buffer.lines().filter_map(|line| serde_json::from_str(line.trim_end_matches(',')).ok())
    }

    pub fn flush(&mut self) -> Result<()> {
        self.file.as_mut().map_or(Ok(()), |file| file.append(std::mem::take(&mut self.buffer)))
    }
}
