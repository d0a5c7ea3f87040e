//! What the command and the checked processes tell each other.
//!
//! Settings go down in the environment. Each process appends its messages to one file, as lines of JSON, so that
//! they arrive whatever it does with its standard streams, and however it ends.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The variable that holds the [`Settings`], as JSON.
pub const VARIABLE: &str = "GREENROOM_CHECK";

/// How a run is checked.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Settings {
    /// Picks the order of all work.
    pub seed: u64,
    /// How many devices each process sees.
    pub devices: usize,
    /// The GPU that they pose as, by name.
    pub gpu: String,
    /// The faults to inject, as `--faults` lists them.
    pub faults: String,
    /// Rules for the levels of findings, beside those in the environment.
    pub allow: Vec<String>,
    /// Likewise.
    pub deny: Vec<String>,
    /// The warp instructions after which a kernel counts as endless.
    pub budget: Option<u64>,
    /// Whether to send [`Message::Spans`].
    pub traces: bool,
    /// Whether to count by [`Line`].
    pub counts_lines: bool,
    /// Whether findings are shown in colour.
    pub has_colour: bool,
    /// A folder that the run's processes share.
    pub run_folder: PathBuf,
    /// Where the stand-ins for NVIDIA's libraries are.
    pub libraries: PathBuf,
}

impl Settings {
    /// The file that messages are appended to.
    pub fn messages(&self) -> PathBuf {
        self.run_folder.join("messages")
    }
}

/// One line of that file.
#[derive(Debug, Deserialize, Serialize)]
pub enum Message {
    /// A process has initialised the driver.
    Started,
    /// An error or a warning.
    Finding(Finding),
    /// Something that cannot be checked, in a sentence.
    Lack(String),
    /// A process has launched so many more kernels.
    Launches(u64),
    /// Operations that have ended.
    Spans(Vec<Span>),
}

/// That of each process's file of counts in the run's folder. It has a JSON list of [`Line`]s on each line, to be summed.
pub const LINES_EXTENSION: &str = "lines";

/// A file, a line of it, and that line's counts.
pub type Line = (String, u32, Vec<u64>);

/// A finding, which only its own process can put into words.
#[derive(Debug, Deserialize, Serialize)]
pub struct Finding {
    /// What it shares with all reports of the same mistake.
    pub identity: String,
    /// Whether it fails the check.
    pub is_error: bool,
    /// As it is printed.
    pub text: String,
    /// As `Finding::to_json` gives it.
    pub json: serde_json::Value,
}

/// An operation in a trace.
#[derive(Debug, Deserialize, Serialize)]
pub struct Span {
    /// The id of its process.
    pub process: u32,
    /// Its device there.
    pub device: usize,
    /// The number of its queue in that process.
    pub queue: usize,
    /// Where it ran, such as `on stream 2`.
    pub place: String,
    /// What it was.
    pub what: String,
    /// Virtual nanoseconds.
    pub time: std::ops::Range<u64>,
}
