//! Turns a library call into a graph by running it on a capturing stream.

use greenroom_model::backend::{Action, Command};
use greenroom_model::{Error, Result};

use crate::driver::sys::{self, CUgraph, CUstream, CUstreamCaptureMode};
use crate::driver::{Owned, call};
use crate::queue::create_stream;
use crate::session::Session;

/// The one thing that another thread can still do to a capture is to synchronize the whole context.
const ATTEMPTS: usize = 4;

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
        let mut attempts = 0;
        loop {
            let mut graph = std::ptr::null_mut();
            // SAFETY: the stream is live and capturing, so nothing runs, and the graph is new.
            let (enqueued, captured) = unsafe {
                // A relaxed capture neither forbids other threads' calls nor is broken by them.
                call!(cuStreamBeginCapture_v2(stream, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED))?;
                let enqueued = session.enqueue(stream, command);
                (enqueued, call!(cuStreamEndCapture(stream, &mut graph)).map(|()| Owned::new(graph)))
            };
            attempts += 1;
            match captured {
                Ok(graph) => {
                    enqueued?;
                    if let Action::Collective { communicator, .. } = &command.action {
                        // SAFETY: the graph has just been captured from this command.
                        unsafe { session.communicators.get(communicator.0)?.guard(graph.raw()) }?;
                    }
                    return Ok(graph);
                }
                Err(status)
                    if status.code == sys::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED && attempts < ATTEMPTS => {}
                Err(status) => return Err(not_capturable(enqueued.err().unwrap_or_else(|| status.into()))),
            }
        }
    }
}

pub(super) fn not_capturable(error: Error) -> Error {
    error.context(
        "a library call cannot be part of a graph (one that waits or allocates must be `never_captured`)",
    )
}
