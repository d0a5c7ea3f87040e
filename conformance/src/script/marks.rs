//! Counting the rare paths that the runtime logs.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use greenroom::internal::RARE_PATHS;
use greenroom::{Error, Result};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

/// How often the process has taken each of [`RARE_PATHS`].
#[derive(Clone, Debug, Default)]
pub struct Marks(Arc<Mutex<HashMap<String, u64>>>);

impl Marks {
    /// Starts counting, as the process's `tracing` subscriber.
    pub fn install() -> Result<Self> {
        let marks = Self::default();
        let installed = tracing::subscriber::set_global_default(Counter(marks.clone()));
        installed.map(|()| marks).map_err(|cause| Error::invalid("cannot count marks").caused_by(cause))
    }

    /// Every path, reached or not.
    pub fn counts(&self) -> Vec<(&'static str, u64)> {
        let counts = self.0.lock().unwrap();
        RARE_PATHS.iter().map(|&path| (path, counts.get(path).copied().unwrap_or(0))).collect()
    }
}

struct Counter(Marks);

impl Subscriber for Counter {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "greenroom::rare"
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |_: &Field, message: &dyn std::fmt::Debug| {
            *self.0.0.lock().unwrap().entry(format!("{message:?}")).or_default() += 1;
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
