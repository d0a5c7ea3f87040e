//! Capturing streams into graphs.

use std::cell::Cell;

use super::stream::{Kind, thread_number};
use super::{Driver, EdgeData, Work, lock};
use crate::pointer::{In, Out};
use crate::stack::Call;
use crate::status::{Result, Status};

const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;

thread_local! {
    static THREAD_MODE: Cell<u32> = const { Cell::new(GLOBAL) };
}

pub(super) struct Capture {
    graph: u64,
    /// Whether the graph was made for it.
    owns_graph: bool,
    /// The one that began it, and then those that have joined.
    streams: Vec<u64>,
    mode: u32,
    thread: u64,
    is_invalid: bool,
}

/// A place in a capture.
#[derive(Clone)]
pub(super) struct Captured {
    pub capture: u64,
    /// The nodes that the next would follow.
    nodes: Vec<u64>,
}

impl Driver {
    /// Where a stream is, if it is capturing.
    pub(super) fn captured(&mut self, stream: u64) -> Result<Option<Captured>> {
        let Some(captured) = self.streams.get(stream)?.capture.clone() else { return Ok(None) };
        Status::CAPTURE_INVALIDATED.unless(!self.captures.get(captured.capture)?.is_invalid)?;
        Ok(Some(captured))
    }

    pub(super) fn capture(&mut self, stream: u64, work: Work, call: &Call) -> Result {
        let Captured { capture, nodes } = self.captured(stream)?.ok_or(Status::ILLEGAL_STATE)?;
        let graph = self.captures.get(capture)?.graph;
        let nodes = vec![self.add_node(graph, &nodes, work, call)?];
        self.streams.get(stream)?.capture = Some(Captured { capture, nodes });
        Ok(())
    }

    /// Says whether the capture is still going on.
    pub(super) fn invalidate(&mut self, capture: u64) -> bool {
        self.captures.get(capture).map(|it| it.is_invalid = true).is_ok()
    }

    /// Invalidates the captures that forbid a call, and fails if there is one.
    fn refuse(&mut self, status: Status, forbids: impl Fn(&Self, &Capture) -> bool) -> Result {
        let captures = self.captures.find(|it| forbids(self, it));
        captures.iter().for_each(|&it| _ = self.invalidate(it));
        status.unless(captures.is_empty())
    }

    pub(super) fn refuse_if_capturing(&mut self, stream: u64) -> Result {
        self.refuse(Status::CAPTURE_UNSUPPORTED, |_, it| it.streams.contains(&stream))
    }

    pub(super) fn refuse_during_captures_of(&mut self, context: u64) -> Result {
        let is_ours = |driver: &Self, stream: &u64| {
            driver.streams.all.get(stream).is_some_and(|it| it.context == context)
        };
        self.refuse(Status::CAPTURE_UNSUPPORTED, |driver, it| it.streams.iter().any(|it| is_ours(driver, it)))
    }

    /// The legacy stream would have to follow them.
    pub(super) fn refuse_beside_blocking_captures(&mut self, context: u64) -> Result {
        self.refuse(Status::CAPTURE_IMPLICIT, |driver, it| {
            let mut streams = it.streams.iter().filter_map(|it| driver.streams.all.get(it));
            streams.any(|it| it.context == context && it.kind == Kind::Blocking)
        })
    }

    /// For the calls that a graph would not repeat, such as an allocation.
    pub(super) fn refuse_unless_relaxed(&mut self) -> Result {
        let ours = THREAD_MODE.get();
        self.refuse(Status::CAPTURE_UNSUPPORTED, |_, it| {
            let is_ours = it.thread == thread_number();
            ours != RELAXED && it.mode != RELAXED && (is_ours || ours == GLOBAL && it.mode == GLOBAL)
        })
    }

    /// Makes a stream follow a captured event.
    pub(super) fn join_capture(&mut self, stream: u64, theirs: Captured) -> Result {
        let capture = self.captures.get(theirs.capture).map_err(|_| Status::INVALID_VALUE)?;
        Status::CAPTURE_INVALIDATED.unless(!capture.is_invalid)?;
        let it = self.streams.get(stream)?;
        let status = match &mut it.capture {
            _ if it.kind == Kind::Legacy => Status::CAPTURE_IMPLICIT,
            Some(ours) if ours.capture != theirs.capture => {
                let ours = ours.capture;
                self.invalidate(ours);
                Status::CAPTURE_MERGE
            }
            Some(ours) => {
                let more = Vec::from_iter(theirs.nodes.into_iter().filter(|node| !ours.nodes.contains(node)));
                ours.nodes.extend(more);
                return Ok(());
            }
            None => {
                capture.streams.push(stream);
                it.capture = Some(theirs);
                return Ok(());
            }
        };
        self.invalidate(theirs.capture);
        Err(status)
    }

    /// Ends a capture on all its streams.
    fn end_capture(&mut self, handle: u64, keeps_graph: bool) -> Result<u64> {
        let capture = self.captures.remove(handle)?;
        capture.streams.iter().for_each(|&it| _ = self.streams.get(it).map(|it| it.capture = None));
        if capture.owns_graph && !keeps_graph {
            self.destroy_graph(capture.graph)?;
        }
        Ok(capture.graph)
    }

    /// For a stream that is about to be destroyed.
    pub(super) fn abandon_capture_on(&mut self, stream: u64) {
        self.captures
            .find(|it| it.streams[0] == stream)
            .into_iter()
            .for_each(|it| _ = self.end_capture(it, false));
    }

    /// Whether all that the other streams have captured leads to the end of the first.
    fn is_joined(&mut self, capture: u64) -> Result<bool> {
        let streams = self.captures.get(capture)?.streams.clone();
        let mut ends = streams.iter().filter_map(|it| Some(self.streams.all.get(it)?.capture.clone()?.nodes));
        let (first, others) = (ends.next().unwrap_or_default(), Vec::from_iter(ends.flatten()));
        let before = if others.is_empty() { Default::default() } else { self.graphs.ancestors(first) };
        Ok(others.iter().all(|node| before.contains(node)))
    }

    fn begin_capture(&mut self, stream: u64, graph: Option<u64>, nodes: Vec<u64>, mode: u32) -> Result {
        let stream = self.any_stream(stream)?;
        Status::INVALID_VALUE.unless(mode <= RELAXED)?;
        let it = self.streams.get(stream)?;
        Status::CAPTURE_UNSUPPORTED.unless(it.kind != Kind::Legacy)?;
        Status::ILLEGAL_STATE.unless(it.capture.is_none())?;
        let (owns_graph, graph) = (graph.is_none(), graph.unwrap_or_else(|| self.graphs.create()));
        self.graphs.check_nodes(graph, &nodes)?;
        let (streams, thread) = (vec![stream], thread_number());
        let capture =
            self.captures.insert(Capture { graph, owns_graph, streams, mode, thread, is_invalid: false });
        self.streams.get(stream)?.capture = Some(Captured { capture, nodes });
        Ok(())
    }
}

calls! {
    fn cuStreamBeginCapture_v2(stream: u64, mode: u32) {
        lock()?.begin_capture(stream, None, Vec::new(), mode)
    }

    fn cuStreamBeginCaptureToGraph(stream: u64, graph: u64, nodes: In<'_, u64>, edges: In<'_, EdgeData>, count: usize, mode: u32) {
        super::check_edges(edges, count)?;
        let nodes = nodes.to_vec(count)?;
        lock()?.begin_capture(stream, Some(graph), nodes, mode)
    }

    fn cuStreamEndCapture(stream: u64, graph: Out<'_, u64>) {
        let mut driver = lock()?;
        let stream = driver.any_stream(stream)?;
        graph.offer(0);
        let handle = driver.streams.get(stream)?.capture.as_ref().ok_or(Status::ILLEGAL_STATE)?.capture;
        let (is_joined, capture) = (driver.is_joined(handle)?, driver.captures.get(handle)?);
        if capture.streams[0] != stream {
            capture.is_invalid = true;
            return Err(Status::CAPTURE_UNMATCHED);
        }
        let verdict = (Status::CAPTURE_WRONG_THREAD.unless(capture.mode == RELAXED || capture.thread == thread_number()))
            .and(Status::CAPTURE_INVALIDATED.unless(!capture.is_invalid))
            .and(Status::CAPTURE_UNJOINED.unless(is_joined));
        let made = driver.end_capture(handle, verdict.is_ok())?;
        verdict.map(|()| graph.offer(made))
    }

    fn cuStreamIsCapturing(stream: u64, status: Out<'_, u32>) {
        cuStreamGetCaptureInfo(stream, status, Out::null())
    }

    fn cuStreamGetCaptureInfo(stream: u64, status: Out<'_, u32>, id: Out<'_, u64>) {
        cuStreamGetCaptureInfo_v2(stream, status, id, Out::null(), Out::null(), Out::null())
    }

    fn cuStreamGetCaptureInfo_v2(
        stream: u64,
        status: Out<'_, u32>,
        id: Out<'_, u64>,
        graph: Out<'_, u64>,
        nodes: Out<'_, *const u64>,
        count: Out<'_, usize>,
    ) {
        cuStreamGetCaptureInfo_v3(stream, status, id, graph, nodes, Out::null(), count)
    }

    fn cuStreamGetCaptureInfo_v3(
        stream: u64,
        status: Out<'_, u32>,
        id: Out<'_, u64>,
        graph: Out<'_, u64>,
        nodes: Out<'_, *const u64>,
        edges: Out<'_, *const EdgeData>,
        count: Out<'_, usize>,
    ) {
        static PLAIN_EDGES: [EdgeData; 4096] = [0; 4096];
        let driver = &mut *lock()?;
        let stream = driver.any_stream(stream)?;
        let Some(captured) = &driver.streams.get(stream)?.capture else { return status.set(0) };
        let capture = driver.captures.get(captured.capture)?;
        if !edges.is_null() && captured.nodes.len() > PLAIN_EDGES.len() {
            return Err(Status::lacking("so many dependencies"));
        }
        id.offer(captured.capture);
        graph.offer(capture.graph);
        // As with the real driver, the list lasts until the stream's next call.
        nodes.offer(captured.nodes.as_ptr());
        edges.offer(PLAIN_EDGES.as_ptr());
        count.offer(captured.nodes.len());
        status.set(1 + u32::from(capture.is_invalid))
    }

    fn cuStreamUpdateCaptureDependencies(stream: u64, nodes: In<'_, u64>, count: usize, flags: u32) {
        cuStreamUpdateCaptureDependencies_v2(stream, nodes, In::null(), count, flags)
    }

    fn cuStreamUpdateCaptureDependencies_v2(stream: u64, nodes: In<'_, u64>, edges: In<'_, EdgeData>, count: usize, flags: u32) {
        const ADD: u32 = 0;
        super::check_edges(edges, count)?;
        let (mut nodes, mut driver) = (nodes.to_vec(count)?, lock()?);
        let stream = driver.any_stream(stream)?;
        let old = driver.captured(stream)?.ok_or(Status::ILLEGAL_STATE)?;
        let graph = driver.captures.get(old.capture)?.graph;
        driver.graphs.check_nodes(graph, &nodes)?;
        if flags == ADD {
            nodes.retain(|node| !old.nodes.contains(node));
            nodes.splice(..0, old.nodes);
        }
        driver.streams.get(stream)?.capture = Some(Captured { capture: old.capture, nodes });
        Ok(())
    }

    fn cuThreadExchangeStreamCaptureMode(mode: Out<'_, u32>) {
        let new = Some(mode.get()?).filter(|&it| it <= RELAXED).ok_or(Status::INVALID_VALUE)?;
        mode.set(THREAD_MODE.replace(new))
    }
}
