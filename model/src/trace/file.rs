//! A trace file that is valid JSON after every write.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use same_file::Handle;
use serde_json::Value;

use crate::{Error, ErrorKind, Result};

/// Ends every write, and is overwritten by the next.
const TAIL: &str = "\n]}\n";
const BUFFERED_BYTES: usize = 64 << 10;

pub(super) struct TraceFile {
    file: Handle,
    path: PathBuf,
    /// A forked child shares the file's lock, and must leave it to this process.
    process_id: u32,
    /// Opens the list of events.
    head: String,
    /// Where the tail starts.
    end: u64,
    buffer: String,
    separator: &'static str,
    arrows: u64,
    clients: usize,
    devices: usize,
    /// A trace that cannot be written must not fail the work, so its error waits for a flush.
    failure: Option<Error>,
}

impl TraceFile {
    /// Replaces what `file` holds with an empty trace.
    pub fn begin(file: File, path: &Path, head: String) -> io::Result<Self> {
        let mut trace = Self {
            file: Handle::from_file(file)?,
            path: std::path::absolute(path)?,
            process_id: std::process::id(),
            head,
            end: 0,
            buffer: String::new(),
            separator: "",
            arrows: 0,
            clients: 0,
            devices: 0,
            failure: None,
        };
        trace.clear().map(|()| trace)
    }

    pub fn clear(&mut self) -> io::Result<()> {
        if self.file.as_file().metadata()?.is_file() {
            self.file.as_file().set_len(0)?;
        }
        (self.end, self.arrows, self.clients, self.devices) = (0, 0, 0, 0);
        (self.buffer, self.separator, self.failure) = (self.head.clone(), "\n", None);
        self.write_out()
    }

    /// Whether its path still leads to all that has been written.
    pub fn is_intact(&self) -> bool {
        self.path.metadata().is_ok_and(|found| found.len() == self.end + TAIL.len() as u64)
            && Handle::from_path(&self.path).is_ok_and(|found| found == self.file)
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
        // Writing to a string cannot fail, and a failed flush is remembered.
        let _ = write!(self.buffer, "{}{event}", std::mem::replace(&mut self.separator, ",\n"));
        if self.buffer.len() >= BUFFERED_BYTES {
            let _ = self.flush();
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        if self.failure.is_none()
            && !self.buffer.is_empty()
            && let Err(cause) = self.write_out()
        {
            // A full disk takes part of a write. The events before it are still worth having.
            _ = self.write_at_end(TAIL);
            _ = self.file.as_file().set_len(self.end + TAIL.len() as u64);
            let error = failure(ErrorKind::Internal, &self.path, cause);
            super::warn(&error);
            self.failure = Some(error);
        }
        self.buffer.clear();
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn write_out(&mut self) -> io::Result<()> {
        let text = std::mem::take(&mut self.buffer) + TAIL;
        self.write_at_end(&text).map(|()| self.end += (text.len() - TAIL.len()) as u64)
    }

    fn write_at_end(&self, text: &str) -> io::Result<()> {
        let mut file = self.file.as_file();
        file.seek(SeekFrom::Start(self.end))?;
        file.write_all(text.as_bytes())
    }
}

impl Drop for TraceFile {
    fn drop(&mut self) {
        if self.process_id == std::process::id() {
            _ = self.flush();
            // Closing would not do while a child that is being started has a copy of the descriptor.
            _ = self.file.as_file().unlock();
        }
    }
}

pub(super) fn failure(kind: ErrorKind, path: &Path, cause: io::Error) -> Error {
    Error::new(kind, format!("cannot write the trace {}: {cause}", path.display()))
}
