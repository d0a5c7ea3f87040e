//! Keeps the Rust form of `proto/program.proto` current, so that building needs no protobuf compiler.

use std::path::Path;

#[test]
fn the_generated_code_matches_the_specification() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let out = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let descriptors = protox::compile(["program.proto"], [root.join("proto")]).unwrap();
    // These can be large, and as `Bytes` they are not copied.
    let shared = ["File.program", "Array.constant", "Call.attributes"];
    prost_build::Config::new()
        .bytes(shared)
        .out_dir(out)
        .disable_comments(["."])
        .compile_fds(descriptors)
        .unwrap();

    let (fresh, committed) = (out.join("greenroom.rs"), root.join("src/program/stored/generated.rs"));
    assert!(
        std::fs::read(&fresh).unwrap() == std::fs::read(&committed).unwrap(),
        "the schema changed; run: cp {} {}",
        fresh.display(),
        committed.display()
    );
}
