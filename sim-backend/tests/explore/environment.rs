//! The variables for traces, faults, memory and levels. Each test runs itself again with them set.

use std::path::Path;
use std::process::Command;

use greenroom_model::{Client, Error, ErrorKind, Program, Result};
use greenroom_sim::{self as sim, Cluster, Explorer, explore};

const CHILD: &str = "GREENROOM_TEST_CHILD";

fn is_child() -> bool {
    std::env::var_os(CHILD).is_some()
}

/// Runs this test in a new process, and gives what it printed.
fn again_with(name: &str, value: impl AsRef<std::ffi::OsStr>) -> String {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]);
    let output = command.env(CHILD, "1").env(name, value).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs `test` on the exploration's client, and on each node of a cluster.
fn everywhere(test: impl Fn(&Client) -> Result<()> + Sync) {
    explore(2, |client| {
        test(client)?;
        Cluster::new(2, 1).run(|node| test(&node.client()?)).map(drop)
    });
}

fn run_program(client: &Client, name: &str) -> Result<()> {
    let mut p = Program::builder(name);
    let out = p.new_output("i32[4]");
    p.fill(out, 1);
    client.load(p.build()?)?.call(()).run()?.done.wait()
}

fn names_in(trace: &Path) -> String {
    let trace: serde_json::Value = serde_json::from_slice(&std::fs::read(trace).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    events.iter().map(|event| format!("{} {}\n", event["name"], event["args"]["name"])).collect()
}

#[test]
fn the_memory_limit_is_heeded() {
    if !is_child() {
        return drop(again_with("GREENROOM_MEMORY_LIMIT", "1KiB"));
    }
    let upload = |client: &Client| client.device(0)?.upload(&[0u8; 2048], [2048]).map(drop);
    everywhere(|client| {
        assert_eq!(upload(client).unwrap_err().kind(), ErrorKind::ResourceExhausted);
        Ok(())
    });
    let mut explorer = Explorer::default();
    explorer.client.memory_limit = Some(4096);
    explorer.run(1, upload).unwrap();
}

#[test]
fn allowed_findings_are_heeded() {
    if !is_child() {
        return drop(again_with("GREENROOM_ALLOW", "race@scan.cu:41, leak"));
    }
    everywhere(|client| client.device(0)?.upload(&[1], [1]).map(std::mem::forget));
}

#[test]
fn a_bad_rule_is_refused() {
    if !is_child() {
        return drop(again_with("GREENROOM_DENY", "races"));
    }
    let error = Explorer::default().run(1, |_| Ok(())).unwrap_err();
    assert!(error.message().contains("GREENROOM_DENY: no finding has the code"), "{error}");
}

#[test]
fn faults_are_heeded_in_every_run() {
    if !is_child() {
        return drop(again_with("GREENROOM_FAULTS", "launch:2"));
    }
    everywhere(|client| {
        let failed = [(); 3].map(|()| run_program(client, "fill").is_err());
        assert_eq!(failed, [false, true, false]);
        Ok(())
    });
}

#[test]
fn a_wrong_value_is_refused() {
    if is_child() {
        return println!("{}", Explorer::default().run(1, |_| Ok(())).unwrap_err());
    }
    for (name, value, said) in [
        ("GREENROOM_MEMORY_LIMIT", "lots", "GREENROOM_MEMORY_LIMIT: \"lots\" is not a size"),
        ("GREENROOM_FAULTS", "lunch", "GREENROOM_FAULTS: there is no fault \"lunch\""),
        ("GREENROOM_FAULTS", "launch@1", "GREENROOM_FAULTS: a fault is set for device 1"),
        ("GREENROOM_TRACE", "no/such/folder/out.json", "cannot write the trace no/such/folder"),
    ] {
        let printed = again_with(name, value);
        assert!(printed.contains(said), "{printed}");
    }
}

#[test]
fn a_failing_seed_leaves_a_trace_that_passing_ones_do_not_replace() {
    if is_child() {
        let failing = |client: &Client| {
            let is_bad = sim::choose(4) == 3;
            run_program(client, if is_bad { "bad" } else { "good" })?;
            Cluster::new(2, 1).run(|node| run_program(&node.client()?, &format!("on {}", node.id())))?;
            if is_bad { Err(Error::invalid("wrong")) } else { Ok(()) }
        };
        println!("{}", Explorer::default().run(50, failing).unwrap_err());
        return explore(3, |client| run_program(client, "later"));
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.json");
    let report = again_with("GREENROOM_TRACE", &path);
    let own = report.lines().find_map(|line| line.strip_prefix("trace: ")).expect(&report);
    let (shared, own) = (names_in(&path), names_in(own.as_ref()));
    for name in ["\"bad\"", "\"on 0\"", "\"on 1\"", "node 1"] {
        assert!(shared.contains(name) && own.contains(name), "{name}\n{shared}\n{own}");
    }
    assert!(!shared.contains("\"good\"") && shared.contains("\"later\"") && !own.contains("\"later\""));
}
