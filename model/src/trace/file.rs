//! A trace file that is valid JSON after every write.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::{Error, ErrorKind, Result};

const HEAD: &str = "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[";
/// Ends every write, and is overwritten by the next.
const TAIL: &str = "\n]}\n";
const BUFFERED_BYTES: usize = 64 << 10;

pub(super) struct TraceFile {
    file: File,
    path: PathBuf,
    buffer: String,
    separator: &'static str,
    arrows: u64,
    /// A trace that cannot be written must not fail the work, so its error waits for a flush.
    failure: Option<Error>,
}

impl TraceFile {
    pub fn create(path: &Path) -> Result<Self> {
        let refuse = |cause| failure(ErrorKind::InvalidArgument, path, cause);
        let file = File::create(path).map_err(refuse)?;
        let mut trace =
            Self { file, path: path.into(), buffer: HEAD.into(), separator: "\n", arrows: 0, failure: None };
        trace.file.rewind().and_then(|()| trace.write_out()).map_err(refuse)?;
        Ok(trace)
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
        if self.failure.is_none() {
            self.failure =
                self.write_out().err().map(|cause| failure(ErrorKind::Internal, &self.path, cause));
        }
        self.buffer.clear();
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn write_out(&mut self) -> io::Result<()> {
        self.buffer.push_str(TAIL);
        self.file.write_all(self.buffer.as_bytes())?;
        self.buffer.clear();
        self.file.seek_relative(-(TAIL.len() as i64))
    }
}

impl Drop for TraceFile {
    fn drop(&mut self) {
        if let Err(error) = self.flush() {
            tracing::warn!("{error}");
        }
    }
}

fn failure(kind: ErrorKind, path: &Path, cause: io::Error) -> Error {
    Error::new(kind, format!("cannot write the trace {}: {cause}", path.display()))
}
