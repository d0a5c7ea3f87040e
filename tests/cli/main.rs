//! The `greenroom` command, run as a user runs it, on the simulator.

mod findings;
mod kernels;
mod launch;
mod levels;
mod limits;
mod npy;
mod overwriting;
mod stablehlo;
mod stored;
mod types;

use std::path::PathBuf;
use std::process::Command;

use greenroom::Element;
use greenroom::io::npy::{HostArray, write_all};
use tempfile::TempDir;

const KERNELS: &str = include_str!("data/kernels.ptx");

/// Whether a test of CUDA C can run. CI insists that it does.
fn has_nvrtc() -> bool {
    greenroom::nvrtc::version().is_ok() || std::env::var_os("GREENROOM_REQUIRE_NVRTC").is_some()
}

/// A working folder that holds `k.ptx`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("k.ptx", KERNELS);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    fn save<T: Element>(&self, name: &str, values: &[T], dims: &[usize]) {
        write_all([(&HostArray::new(values, dims).unwrap(), &*self.path(name))]).unwrap();
    }

    #[track_caller]
    fn assert_holds<T: Element>(&self, name: &str, values: &[T], dims: &[usize]) {
        let (found, expected) =
            (HostArray::read(self.path(name)).unwrap(), HostArray::new(values, dims).unwrap());
        assert_eq!((found.shape(), found.is_column_major()), (expected.shape(), false));
        assert_eq!(found.bytes(), expected.bytes());
    }

    fn file_count(&self) -> usize {
        std::fs::read_dir(self.0.path()).unwrap().count()
    }

    /// The command for `line`, which may start by setting one variable.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_greenroom"));
        let mut words = line.split(' ').peekable();
        for name in ["TRACE", "SEED", "SIM_DEVICES", "ALLOW", "DENY"] {
            command.env_remove(format!("GREENROOM_{name}"));
        }
        command
            .envs(words.next_if(|word| word.starts_with("GREENROOM_")).and_then(|word| word.split_once('=')));
        command.current_dir(self.0.path()).args(words).env("GREENROOM_BACKEND", "sim");
        command
    }

    /// Runs the command, checks its exit status, and gives its output and then its diagnostics.
    #[track_caller]
    fn run(&self, status: i32, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "greenroom {line}\n{text}");
        text
    }

    /// Checks that the command fails with these words, and leaves no file behind.
    #[track_caller]
    fn fails(&self, status: i32, line: &str, words: &str) {
        let files = self.file_count();
        let text = self.run(status, line);
        assert!(text.contains(words), "{words:?} is missing from: {text}");
        assert_eq!(self.file_count(), files);
    }
}

#[test]
fn devices_are_listed_as_text_and_json() {
    let folder = Folder::new();
    assert!(folder.run(0, "devices").starts_with("backend sim"));
    let devices: serde_json::Value = serde_json::from_str(&folder.run(0, "devices --json")).unwrap();
    assert_eq!(devices[0]["limits"]["threads_per_block"], 1024);
}

#[test]
fn a_missing_backend_is_no_fallback() {
    let folder = Folder::new();
    folder.fails(2, "devices --backend tpu", "no backend \"tpu\"");
    if !greenroom::cuda::is_driver_installed() {
        folder.fails(2, "devices --backend cuda", "driver");
    }
}

#[test]
fn help_explains_arguments_and_exit_codes() {
    for line in ["launch --help", "run --help"] {
        let help = Folder::new().run(0, line);
        assert!(help.contains("inout:x.npy:y.npy") && help.contains("Exit status"), "{help}");
    }
}
