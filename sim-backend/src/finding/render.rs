//! Findings as text and as JSON.

use std::fmt;

use serde_json::{Value, json};

use super::{BufferInfo, Finding, Site};

impl Finding {
    /// The finding as one line of JSON, whose keys are the names of its fields.
    pub fn to_json(&self) -> String {
        let buffer = self.buffer.as_ref().map(|buffer| {
            json!({
                "name": buffer.name,
                "allocation": buffer.allocation,
                "bytes": buffer.bytes,
                "pinned": buffer.pinned,
                "created": buffer.created.as_ref().map(Site::to_json),
            })
        });
        json!({
            "kind": self.kind.code(),
            "level": self.level.word(),
            "message": self.message,
            "sites": self.sites.iter().map(Site::to_json).collect::<Vec<_>>(),
            "buffer": buffer,
            "notes": self.notes,
            "help": self.help,
            "device": self.device,
            "seed": self.seed,
        })
        .to_string()
    }
}

impl Site {
    fn to_json(&self) -> Value {
        let source =
            self.source.as_ref().map(|at| json!({"file": at.file, "line": at.line, "column": at.column}));
        json!({ "description": self.description, "source": source })
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]: {}", self.level.word(), self.kind.code(), self.message)?;
        let mut arrow = "-->";
        for site in &self.sites {
            match &site.source {
                Some(source) => write!(f, "\n  {} {source}", std::mem::replace(&mut arrow, ":::"))?,
                None => f.write_str("\n   |")?,
            }
            write!(f, "\n   | {}", site.description)?;
        }
        if let Some(buffer) = &self.buffer {
            write!(f, "\n   = buffer: {buffer}")?;
        }
        for note in &self.notes {
            write!(f, "\n   = note: {note}")?;
        }
        if let Some(help) = &self.help {
            write!(f, "\n   = help: {help}")?;
        }
        match self.seed {
            Some(seed) => write!(f, "\n   = replay: GREENROOM_SEED={seed}"),
            None => Ok(()),
        }
    }
}

impl fmt::Display for BufferInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{name:?}")?,
            None => write!(f, "allocation {}", self.allocation)?,
        }
        write!(f, ", {} bytes of {} memory", self.bytes, if self.pinned { "pinned" } else { "device" })?;
        match &self.created {
            Some(Site { description, source: Some(source) }) => {
                write!(f, ", made by {description} at {source}")
            }
            _ => Ok(()),
        }
    }
}
