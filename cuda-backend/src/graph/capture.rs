//! Turns a library call into a graph by running it on a capturing stream.

use greenroom_model::backend::{CaptureInterrupted, Command};
use greenroom_model::{Error, Result};

use crate::driver::sys::{self, CUgraph, CUstream, CUstreamCaptureMode};
use crate::driver::{Owned, call};
use crate::queue::create_stream;
use crate::session::Session;

/// A stream that only ever captures, created on first need.
#[derive(Default)]
pub(super) struct Recorder(Option<Owned<CUstream>>);

impl Recorder {
    /// The context is current.
    pub fn capture(&mut self, session: &Session, command: &Command) -> Result<Owned<CUgraph>> {
        let stream = match &self.0 {
            Some(stream) => stream.raw(),
            None => self.0.insert(create_stream(0)?).raw(),
        };
        let mut graph = std::ptr::null_mut();
        // SAFETY: the stream is live and capturing, so nothing runs, and the graph is new.
        let (enqueued, captured) = unsafe {
            // A relaxed capture neither forbids other threads' calls nor is broken by most of them.
            call!(cuStreamBeginCapture_v2(stream, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED))?;
            let enqueued = session.enqueue(stream, command);
            (enqueued, call!(cuStreamEndCapture(stream, &mut graph)).map(|()| Owned::new(graph)))
        };
        match captured {
            Ok(graph) => enqueued.map(|()| graph),
            Err(status) => {
                let error = not_capturable(enqueued.err().unwrap_or_else(|| status.into()));
                let is_interrupted = status.code == sys::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
                Err(if is_interrupted { error.caused_by(CaptureInterrupted) } else { error })
            }
        }
    }
}

pub(super) fn not_capturable(error: Error) -> Error {
    error.context(
        "a library call cannot be part of a graph (one that waits or allocates must be `never_captured`)",
    )
}
