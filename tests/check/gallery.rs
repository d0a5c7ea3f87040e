//! Programs with a bug, and their sound twins.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Folder, has_nvcc, sources};

fn programs(folder: &str, extension: &str) -> Vec<PathBuf> {
    let files =
        std::fs::read_dir(sources("gallery").join(folder)).unwrap().map(|entry| entry.unwrap().path());
    let is_program = |it: &PathBuf| it.extension() == Some(extension.as_ref()) && !it.ends_with("main.rs");
    let found = Vec::from_iter(files.filter(is_program));
    assert!(found.len() >= 3);
    found
}

/// The bug is the one finding under the default seed, and is shown at each marked line. The twin has none.
fn judge(folder: &Folder, source: &Path, command: &[&str], seeds: u32) {
    let text = std::fs::read_to_string(source).unwrap();
    let heading = text.split([' ', ':']).nth(1).unwrap().replace('\\', "");
    let buggy = folder.check("", &[command, &["bug"]].concat());
    assert_eq!(
        buggy.ends_with(heading.starts_with("error").into()).headings(),
        [heading],
        "{}",
        buggy.report
    );
    let name = source.file_name().unwrap().display();
    for (line, _) in (1..).zip(text.lines()).filter(|(_, line)| line.ends_with("FOUND")) {
        let is_shown = |end| buggy.report.contains(&format!("{name}:{line}{end}"));
        assert!([":", ",", "\n"].into_iter().any(is_shown), "line {line} is missing from: {}", buggy.report);
    }
    folder.check(&format!("--seeds {seeds}"), command).is_clean();
}

#[test]
fn bugs_on_cudarc_are_found_at_their_lines() {
    let mut build = Command::new(env!("CARGO"));
    assert!(
        build
            .args(["build", "--quiet", "--workspace", "--example", "check_gallery"])
            .status()
            .unwrap()
            .success()
    );
    let program = Path::new(crate::GREENROOM).with_file_name("examples/check_gallery");
    for source in programs("cudarc", "rs") {
        judge(
            &Folder::new(),
            &source,
            &[program.to_str().unwrap(), source.file_stem().unwrap().to_str().unwrap()],
            8,
        );
    }
}

#[test]
fn bugs_from_nvcc_are_found_at_their_lines() {
    for source in programs("nvcc", "cu").iter().filter(|_| has_nvcc()) {
        let folder = Folder::new();
        folder.build(std::slice::from_ref(source), "");
        judge(&folder, source, &["./program"], 8);
    }
}

#[test]
fn bugs_in_hoppers_asynchronous_units_are_found_at_their_lines() {
    for source in programs("hopper", "cu").iter().filter(|_| has_nvcc()) {
        let folder = Folder::new();
        folder.build(std::slice::from_ref(source), "-gencode=arch=compute_90a,code=sm_90a -lcuda");
        judge(&folder, source, &["./program"], 8);
    }
}

#[test]
#[ignore = "it needs GREENROOM_NUMBA_PYTHON, a Python that has numba-cuda"]
fn bugs_on_numba_are_found_at_their_lines() {
    let python = std::env::var("GREENROOM_NUMBA_PYTHON").unwrap();
    for source in programs("numba", "py") {
        judge(&Folder::new(), &source, &[&python, source.to_str().unwrap()], 2);
    }
}
