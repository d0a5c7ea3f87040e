//! A timeline as the `XSpace` protobuf that JAX's profiler, XProf and TensorBoard read.

use std::collections::{BTreeMap, HashMap};
use std::time::{SystemTime, UNIX_EPOCH};

use prost::Message;
use serde_json::Value;

#[derive(Message)]
struct Space {
    #[prost(message, repeated, tag = "1")]
    planes: Vec<Plane>,
}

/// A device.
#[derive(Message)]
struct Plane {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "3")]
    lines: Vec<Line>,
    #[prost(btree_map = "int64, message", tag = "4")]
    event_names: BTreeMap<i64, Name>,
    #[prost(btree_map = "int64, message", tag = "5")]
    stat_names: BTreeMap<i64, Name>,
}

/// A queue.
#[derive(Message)]
struct Line {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(int64, tag = "3")]
    start_nanos: i64,
    #[prost(message, repeated, tag = "4")]
    events: Vec<Event>,
}

#[derive(Message)]
struct Event {
    #[prost(int64, tag = "1")]
    name_id: i64,
    #[prost(int64, optional, tag = "2")]
    offset_picos: Option<i64>,
    #[prost(int64, tag = "3")]
    duration_picos: i64,
    #[prost(message, repeated, tag = "4")]
    stats: Vec<Stat>,
}

#[derive(Message)]
struct Stat {
    #[prost(int64, tag = "1")]
    name_id: i64,
    #[prost(string, optional, tag = "5")]
    text: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
struct Name {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
}

#[derive(Default)]
struct Names(HashMap<String, i64>);

impl Names {
    fn id(&mut self, name: String) -> i64 {
        let next = self.0.len() as i64 + 1;
        *self.0.entry(name).or_insert(next)
    }

    fn into_table(self) -> BTreeMap<i64, Name> {
        self.0.into_iter().map(|(name, id)| (id, Name { id, name })).collect()
    }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn picos(micros: &Value) -> i64 {
    (micros.as_f64().unwrap_or(0.0) * 1e6).round() as i64
}

/// `events` are a trace's. Devices have clocks of their own, so the first slice is put at `started`.
pub(super) fn encode(events: &[Value], started: SystemTime) -> Vec<u8> {
    let slices = || events.iter().filter(|event| event["ph"] == "X");
    let first = slices().filter_map(|slice| slice["ts"].as_f64()).fold(f64::INFINITY, f64::min);
    let start_nanos = started.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64;
    let named =
        |kind: &'static str| events.iter().filter(move |event| event["ph"] == "M" && event["name"] == kind);

    let plane = |(id, device): (i64, &Value)| {
        let (mut event_names, mut stat_names) = (Names::default(), Names::default());
        let mut event = |slice: &Value| {
            let details = slice["args"].as_object().into_iter().flatten();
            // The source is the plugin's own line of Rust.
            let details = details.filter(|(name, _)| *name != "source").map(|(name, value)| (&**name, value));
            let stat = |(name, value): (&str, _)| Stat {
                name_id: stat_names.id(name.into()),
                text: Some(text(value)),
            };
            Event {
                name_id: event_names.id(text(&slice["name"])),
                offset_picos: slice["ts"].as_f64().map(|time| picos(&(time - first).into())),
                duration_picos: picos(&slice["dur"]),
                stats: [("category", &slice["cat"])].into_iter().chain(details).map(stat).collect(),
            }
        };
        let line = |queue: &Value| Line {
            id: queue["tid"].as_i64().unwrap_or(0),
            name: text(&queue["args"]["name"]),
            start_nanos,
            events: (slices().filter(|slice| slice["pid"] == queue["pid"] && slice["tid"] == queue["tid"]))
                .map(&mut event)
                .collect(),
        };
        let queues = named("thread_name").filter(|queue| queue["pid"] == device["pid"]);
        let lines = queues.map(line).filter(|line| !line.events.is_empty()).collect();
        let (event_names, stat_names) = (event_names.into_table(), stat_names.into_table());
        // Viewers show only the kinds of device that they know.
        Plane { id, name: format!("/device:GPU:{id}"), lines, event_names, stat_names }
    };
    let planes = (0..).zip(named("process_name")).map(plane).filter(|plane| !plane.lines.is_empty());
    Space { planes: planes.collect() }.encode_to_vec()
}
