//! This process's file of line counts. A process may end with no notice, so a launch is added before the host can
//! know that it has ended.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use greenroom_check::protocol::{LINES_EXTENSION, Line};
use greenroom_ptx::Coverage;
use greenroom_sim::LineCounts;

use crate::report;

/// The file is replaced by its sum when it is this much larger than twice the last sum.
const SLACK_BYTES: usize = 64 << 10;

/// How often the launches that end during one long wait are written.
const PERIOD: Duration = Duration::from_millis(20);

pub(super) struct LineFile {
    /// What the machine has counted, and the file lacks.
    counts: LineCounts,
    total: Coverage,
    path: Option<PathBuf>,
    /// What may still be appended.
    room: usize,
}

fn text_of(lines: &Coverage) -> String {
    let rows = Vec::<Line>::from_iter(lines.rows().map(|(file, line, numbers)| (file.into(), line, numbers)));
    serde_json::to_string(&rows).unwrap_or_default() + "\n"
}

impl LineFile {
    pub fn start(counts: LineCounts) -> Arc<Mutex<Self>> {
        let file = Arc::new(Mutex::new(Self { counts, total: Coverage::default(), path: None, room: 0 }));
        let shared = file.clone();
        _ = thread::Builder::new().name("greenroom-lines".into()).spawn(move || {
            loop {
                thread::sleep(PERIOD);
                crate::lock(&shared).update();
            }
        });
        file
    }

    pub fn update(&mut self) {
        if self.counts.is_empty() {
            return;
        }
        let new = std::mem::take(&mut *self.counts.coverage());
        self.total.merge(&new);
        if let Err(error) = self.add(&text_of(&new)) {
            self.room = 0;
            report::lacks(format!("the counts of lines cannot be written: {}", error.kind()));
        }
    }

    fn add(&mut self, text: &str) -> io::Result<()> {
        if let (Some(path), Some(room)) = (&self.path, self.room.checked_sub(text.len())) {
            self.room = room;
            return File::options().append(true).open(path)?.write_all(text.as_bytes());
        }
        let (mut sum, text) =
            (tempfile::NamedTempFile::new_in(&report::settings().run_folder)?, text_of(&self.total));
        sum.write_all(text.as_bytes())?;
        self.room = text.len() + SLACK_BYTES;
        let path = self.path.get_or_insert_with(|| sum.path().with_extension(LINES_EXTENSION));
        Ok(sum.persist(path).map(drop)?)
    }
}
