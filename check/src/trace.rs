//! Operations as a timeline, in the format that Perfetto opens.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::protocol::Span;

/// A group of tracks for each device of each process, and a track for each queue.
pub fn events(spans: &[Span]) -> Value {
    let (mut events, mut groups, mut tracks) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
    for Span { process, device, queue, place, what, time } in spans {
        let (next_group, next_track) = (groups.len() + 1, tracks.len() + 1);
        let pid = *groups.entry((process, device)).or_insert_with(|| {
            let name = format!("device {device} of process {process}");
            events.push(
                json!({ "ph": "M", "name": "process_name", "pid": next_group, "args": { "name": name } }),
            );
            next_group
        });
        let tid = *tracks.entry((process, queue, place)).or_insert_with(|| {
            let args = json!({ "name": place.trim_start_matches("on ") });
            events.push(
                json!({ "ph": "M", "name": "thread_name", "pid": pid, "tid": next_track, "args": args }),
            );
            next_track
        });
        let [start, length] = [time.start, time.end - time.start].map(|nanos| nanos as f64 / 1000.0);
        events.push(json!({ "ph": "X", "name": what, "pid": pid, "tid": tid, "ts": start, "dur": length }));
    }
    json!({ "traceEvents": events })
}
