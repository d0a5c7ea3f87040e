//! Findings as JSON.

use serde_json::{Value, json};

use super::{Finding, Site};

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
        let ptx = self.ptx.as_ref().map(|at| json!({"kernel": at.kernel, "line": at.line, "text": at.text}));
        json!({ "description": self.description, "source": source, "ptx": ptx })
    }
}
