//! How findings are shown.

use crate::Folder;

const LAUNCH: &str = "launch bad.ptx k --grid 1 --block 1";

/// A folder whose kernel traps at a place in `file`.
fn trapping_at(file: &str, line: u32, column: u32) -> Folder {
    let folder = Folder::new();
    let kernel = format!(".entry k() {{\n.loc 1 {line} {column}\ntrap;\n}}\n.file 1 \"{file}\"\n");
    folder.write("bad.ptx", format!(".version 7.0 .target sm_70 .address_size 64\n{kernel}"));
    folder
}

/// The report on a trap at a place in `source`.
fn report_at(source: impl AsRef<[u8]>, line: u32, column: u32) -> String {
    let folder = trapping_at("k.cu", line, column);
    folder.write("k.cu", source);
    let report = folder.run(1, LAUNCH);
    assert!(report.starts_with("error[trap]: ") && report.contains("by thread (0,0,0)"), "{report}");
    assert!(!report.contains(|it: char| it.is_control() && it != '\n'), "{report:?}");
    report
}

#[track_caller]
fn assert_shows(report: &str, lines: &[&str]) {
    assert!(report.contains(&lines.join("\n")), "{lines:?} is missing from:\n{report}");
}

#[test]
fn the_source_line_is_shown_with_a_label() {
    let report = report_at("void k() {\n  if (bad) fail(); // why\n}\n", 2, 12);
    let lines = [" --> k.cu:2:12", "  |", "2 |   if (bad) fail(); // why", "  |            ^^^^ by thread"];
    assert_shows(&report, &lines);
    let report = report_at("void k() {\n  if (bad) fail(); // why\n}\n", 2, 0);
    assert_shows(&report, &["2 |   if (bad) fail(); // why", "  |   ^^^^^^^^^^^^^^^^ by thread"]);
}

#[test]
fn any_text_is_shown_as_text() {
    assert_shows(&report_at("\u{feff}a; fail();\r\n", 1, 4), &["1 | a; fail();", "  |    ^^^^ by"]);
    assert_shows(&report_at("\r\n\ta;\tfail();", 2, 5), &["2 |     a;    fail();", "  |           ^^^^ by"]);
    assert_shows(&report_at("/*漢字*/ fail();", 1, 8), &["1 | /*漢字*/ fail();", "  |          ^^^^ by"]);
    assert_shows(
        &report_at(b"\xfe\n/*\xe9*/ fail();", 2, 7),
        &["2 | /*\u{fffd}*/ fail();", "  |       ^^^^ by"],
    );
    let utf16 = Vec::from_iter("\u{feff}\r\na; fail();".encode_utf16().flat_map(u16::to_le_bytes));
    assert_shows(&report_at(utf16, 2, 4), &["2 | a; fail();", "  |    ^^^^ by"]);
    assert_shows(&report_at("f(); \x1b[2J\0\r\u{9b}\u{202e}x", 1, 1), &["1 | f(); ␛[2J␀␍\u{fffd}\u{fffd}x"]);
    let report = report_at(format!("a; fail({});", "1, ".repeat(100_000)), 1, 4);
    assert!(
        report.contains("1 | a; fail(1, ") && report.contains("...\n") && report.len() < 1000,
        "{report}"
    );
    for column in 0..12 {
        report_at("\u{301}e\u{301}\u{200d}👩‍💻\t\u{feff} \u{a0}", 1, column);
    }
    let report = trapping_at("\x1b[31m.cu", 1, 1).run(1, LAUNCH);
    assert!(report.contains("␛[31m.cu:1:1") && !report.contains('\x1b'), "{report:?}");
}

#[test]
fn a_source_that_lacks_the_place_is_only_named() {
    for (source, line, column) in
        [("", 1, 1), ("a\n", 2, 1), ("a\n", u32::MAX, 1), ("a\n", 1, 9), (" \n", 1, 1)]
    {
        assert_shows(&report_at(source, line, column), &[&format!("--> k.cu:{line}:{column}\n")]);
    }
    let folder = trapping_at("k.cu", 2, 1);
    let is_only_named = || assert_shows(&folder.run(1, LAUNCH), &["--> k.cu:2:1", " = by thread (0,0,0)"]);
    is_only_named();

    std::fs::File::create(folder.path("k.cu")).unwrap().set_len(1 << 34).unwrap();
    is_only_named();
    std::fs::remove_file(folder.path("k.cu")).unwrap();

    std::fs::create_dir(folder.path("k.cu")).unwrap();
    is_only_named();
    std::fs::remove_dir(folder.path("k.cu")).unwrap();

    if cfg!(unix) {
        assert!(std::process::Command::new("mkfifo").arg(folder.path("k.cu")).status().unwrap().success());
        is_only_named();
    }
}

#[test]
fn a_source_is_found_beside_its_ptx() {
    let folder = trapping_at("k.cu", 1, 1);
    std::fs::create_dir(folder.path("gpu")).unwrap();
    std::fs::rename(folder.path("bad.ptx"), folder.path("gpu/bad.ptx")).unwrap();
    folder.write("gpu/k.cu", "fail();");
    let report = folder.run(1, "launch gpu/bad.ptx k --grid 1 --block 1");
    assert_shows(&report, &[" --> gpu/k.cu:1:1", "  |", "1 | fail();"]);
}

#[test]
fn without_line_information_the_ptx_is_shown_and_names_are_demangled() {
    let folder = Folder::new();
    let ptx = ".version 7.0 .target sm_70 .address_size 64
.entry _ZN3ops4fillILi4EEEvv() {
  .shared .u32 _ZZN3ops4fillILi4EEEvvE4tile[4];
  st.shared.u32 [_ZZN3ops4fillILi4EEEvvE4tile+16], 1;
}";
    folder.write("bad.ptx", ptx);
    let report = folder.run(1, "launch bad.ptx fill --grid 1 --block 1");
    assert_shows(&report, &["error[out-of-bounds]: in the kernel \"ops::fill<4>\""]);
    assert_shows(&report, &["4 | st.shared.u32 [ops::fill<4>()::tile+16], 1;"]);
    assert!(report.contains("tile`") && !report.contains("_Z"), "{report}");
}
