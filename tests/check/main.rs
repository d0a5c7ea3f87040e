//! `greenroom check`, run as a user runs it.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod gallery;
mod options;
mod programs;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

const GREENROOM: &str = env!("CARGO_BIN_EXE_greenroom");

fn sources(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("check/tests").join(path)
}

/// Whether a test of C++ can run. CI insists that it does.
fn has_nvcc() -> bool {
    Command::new("nvcc").arg("--version").output().is_ok()
        || std::env::var_os("GREENROOM_REQUIRE_NVCC").is_some()
}

/// A working folder.
struct Folder(TempDir);

/// What a check has printed and found.
struct Checked {
    status: i32,
    output: String,
    report: String,
    json: Value,
}

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read_json(&self, name: &str) -> Value {
        serde_json::from_slice(&std::fs::read(self.path(name)).unwrap_or_default()).unwrap_or_default()
    }

    fn check(&self, options: &str, command: &[&str]) -> Checked {
        let mut check = Command::new(GREENROOM);
        for name in ["BACKEND", "TRACE", "SEED", "SIM_DEVICES", "ALLOW", "DENY", "FAULTS"] {
            check.env_remove(format!("GREENROOM_{name}"));
        }
        check.env("GREENROOM_CACHE_DIR", env!("CARGO_TARGET_TMPDIR")).current_dir(self.0.path());
        check
            .args(["check", "--json", "report.json"])
            .args(options.split_whitespace())
            .arg("--")
            .args(command);
        let ended = check.output().unwrap();
        let [output, report] = [ended.stdout, ended.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Checked { status: ended.status.code().unwrap(), output, report, json: self.read_json("report.json") }
    }

    /// Builds `./program` under the check, from files of `check/tests`.
    #[track_caller]
    fn build(&self, files: &[PathBuf], flags: &str) {
        let files = files.iter().map(|file| file.to_str().unwrap());
        let command = Vec::from_iter(
            ["nvcc", "-o", "program"].into_iter().chain(files).chain(flags.split_whitespace()),
        );
        self.check("", &command).ends_with(0);
    }
}

impl Checked {
    #[track_caller]
    fn ends_with(&self, status: i32) -> &Self {
        assert_eq!(self.status, status, "{}{}", self.output, self.report);
        self
    }

    #[track_caller]
    fn says(&self, words: &str) -> &Self {
        assert!(self.report.contains(words), "{words:?} is missing from: {}", self.report);
        self
    }

    /// Such as `error[race]`.
    fn headings(&self) -> Vec<String> {
        let findings = self.json["findings"].as_array().unwrap().iter();
        findings
            .map(|it| format!("{}[{}]", it["level"].as_str().unwrap(), it["kind"].as_str().unwrap()))
            .collect()
    }

    #[track_caller]
    fn is_clean(&self) -> &Self {
        assert!(self.ends_with(0).headings().is_empty() && self.json["processes"] != 0, "{}", self.report);
        self
    }
}
