//! A driver that is absent, incomplete, old or broken gives an error, and never a panic.
#![cfg(target_os = "linux")]

use std::process::{self, Command};
use std::{env, fs, panic};

use greenroom_cuda::{CudaBackend, CudaOptions, is_driver_installed};
use greenroom_model::ErrorKind;

/// What each stub's test runs in a process of its own.
#[test]
#[ignore = "run by the other tests"]
fn probe() {
    // As `panic = "abort"` does, so that a panic cannot be caught and hidden.
    panic::set_hook(Box::new(|_| process::abort()));
    if let Err(error) = CudaBackend::new(CudaOptions::default()) {
        println!("installed: {}, {:?}: {error}", is_driver_installed(), error.kind());
    }
}

/// Probes a library whose `functions` all return `status`, and which claims `version` if given one.
fn probe_stub(version: Option<u32>, functions: &[&str], status: u32) -> String {
    let export = |signature: &str, body: &str| {
        format!("#[no_mangle] pub unsafe extern \"C\" fn {signature} -> u32 {{ {body} }}\n")
    };
    let mut source: String =
        functions.iter().map(|name| export(&format!("{name}()"), &status.to_string())).collect();
    if let Some(version) = version {
        source += &export("cuDriverGetVersion(out: *mut u32)", &format!("*out = {version}; 0"));
    }
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("stub.rs"), source).unwrap();
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
    rustc
        .args(["--crate-type=cdylib", "-o"])
        .args(["libcuda.so.1", "stub.rs"].map(|name| folder.path().join(name)));
    assert!(rustc.status().unwrap().success());

    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", "probe", "--ignored", "--nocapture"]).env("LD_LIBRARY_PATH", folder.path());
    let output = child.output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && report.contains("installed: true, Unavailable"), "{report}");
    report
}

#[test]
fn no_library_is_named() {
    if is_driver_installed() {
        return eprintln!("skipped: this machine has a driver");
    }
    let error = CudaBackend::new(CudaOptions::default()).unwrap_err();
    assert!(error.kind() == ErrorKind::Unavailable && error.message().contains("libcuda.so.1"), "{error}");
}

#[test]
fn missing_functions_are_named() {
    assert!(probe_stub(None, &["cuInit"], 0).contains("lacks cuDriverGetVersion"));
    let report = probe_stub(Some(12_080), &["cuGetErrorName", "cuGetErrorString", "cuInit"], 0);
    assert!(report.contains("lacks cuDeviceGet, "), "{report}");
}

#[test]
fn an_old_driver_is_named() {
    let report = probe_stub(Some(11_040), &["cuGetErrorName", "cuGetErrorString"], 0);
    assert!(report.contains("supports CUDA 11.4, and 12.0 or later is needed"), "{report}");
}

#[test]
fn a_driver_that_does_not_start_gives_its_status() {
    let words = include_str!("../src/driver/symbols.rs").split(|c: char| !c.is_alphanumeric() && c != '_');
    let is_function = |word: &&str| word.starts_with("cu") && word[2..].starts_with(char::is_uppercase);
    let functions: Vec<_> = words.filter(is_function).filter(|&name| name != "cuDriverGetVersion").collect();
    let report = probe_stub(Some(13_000), &functions, 803);
    assert!(report.contains("cuInit returned error 803"), "{report}");
}
