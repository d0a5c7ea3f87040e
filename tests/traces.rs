//! `GREENROOM_TRACE` among several clients and processes, and in programs that end abruptly.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use greenroom::{Client, Config, Platform, Program};
use serde_json::Value;

const ROLE: &str = "TRACES_TEST_ROLE";
const RUNS: usize = 3;

fn config(trace: &Path) -> Config {
    let mut config = Config::default();
    (config.platform, config.trace) = (Some(Platform::Sim), Some(trace.into()));
    config
}

/// Runs a program called `name` [`RUNS`] times, and waits for each.
fn work(client: &Client, name: &str) {
    let mut p = Program::builder(name);
    let x = p.new_output("i32[4]");
    p.fill(x, 7);
    let executable = client.load(p.build().unwrap()).unwrap();
    (0..RUNS).for_each(|_| executable.call(()).run().unwrap().done.wait().unwrap());
}

fn events(path: &Path) -> Vec<Value> {
    let trace: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    trace["traceEvents"].as_array().unwrap().clone()
}

/// The runs of each program in all the traces of a folder.
fn runs<const N: usize>(folder: &Path, names: [&str; N]) -> [usize; N] {
    let all: Vec<_> = fs::read_dir(folder).unwrap().flat_map(|file| events(&file.unwrap().path())).collect();
    names.map(|name| all.iter().filter(|event| event["ph"] == "X" && event["name"] == name).count())
}

/// The child process. It works, says so, and exits with its client alive once its input closes.
#[test]
fn child() {
    let Ok(name) = env::var(ROLE) else { return };
    let client = greenroom::client().unwrap();
    work(&client, &name);
    eprintln!("worked");
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
    std::process::exit(0);
}

/// Returns once the child has done its work.
fn start(folder: &Path, name: &str, variables: &[(&str, &str)]) -> Child {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["child", "--exact", "--nocapture"]).env_clear().envs(variables.iter().copied());
    command.env(ROLE, name).env("GREENROOM_BACKEND", "sim").env("GREENROOM_TRACE", folder.join("t.json"));
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    assert!(BufReader::new(child.stderr.as_mut().unwrap()).lines().any(|line| line.unwrap() == "worked"));
    child
}

fn finish(mut child: Child) {
    assert!(child.wait().unwrap().success());
}

#[test]
fn the_clients_of_a_process_share_one_file() {
    let folder = tempfile::tempdir().unwrap();
    let (path, respelled) = (folder.path().join("t.json"), folder.path().join("./t.json"));
    let (first, second) = (config(&path).build().unwrap(), config(&respelled).build().unwrap());
    work(&first, "first");
    work(&second, "the second");
    drop((first, second));
    work(&config(&path).build().unwrap(), "later");

    assert_eq!(runs(folder.path(), ["first", "the second", "later"]), [RUNS; 3]);
    let mut processes = events(&path);
    processes.retain(|event| event["name"] == "process_name");
    assert_eq!(Vec::from_iter(processes.iter().map(|event| &event["pid"])), [1, 2, 3]);
}

#[test]
fn a_trace_that_was_moved_away_is_begun_again() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.json");
    work(&config(&path).build().unwrap(), "first");
    fs::rename(&path, folder.path().join("kept.json")).unwrap();
    work(&config(&path).build().unwrap(), "second");
    assert_eq!(runs(folder.path(), ["first", "second"]), [RUNS; 2]);
    assert!(events(&path).iter().all(|event| event["name"] != "first"));
}

#[test]
fn an_exit_or_a_kill_keeps_the_work_that_had_ended_and_a_new_run_replaces_it() {
    let folder = tempfile::tempdir().unwrap();
    finish(start(folder.path(), "exited", &[]));
    assert_eq!(runs(folder.path(), ["exited"]), [RUNS]);
    let mut child = start(folder.path(), "killed", &[]);
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(runs(folder.path(), ["exited", "killed"]), [0, RUNS]);
}

#[test]
fn processes_that_overlap_each_leave_a_trace() {
    let folder = tempfile::tempdir().unwrap();
    let first = start(folder.path(), "first", &[]);
    ["second", "third"].into_iter().for_each(|name| finish(start(folder.path(), name, &[])));
    finish(first);
    assert_eq!(runs(folder.path(), ["first", "second", "third"]), [RUNS; 3]);
}

#[test]
fn ranks_that_never_overlap_each_leave_a_trace_and_a_new_job_replaces_them() {
    for (id, count) in [("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_NTASKS")] {
        let folder = tempfile::tempdir().unwrap();
        for rank in ["0", "2", "1", "1", "0", "2"] {
            finish(start(folder.path(), rank, &[(id, rank), (count, "3")]));
        }
        assert_eq!(runs(folder.path(), ["0", "1", "2"]), [RUNS; 3]);
        assert!(events(&folder.path().join("t.rank2.json")).iter().any(|event| event["name"] == "2"));
    }
}

#[test]
fn a_rank_that_restarts_keeps_its_earlier_traces() {
    let folder = tempfile::tempdir().unwrap();
    let run = |name, job, rank| {
        let mut child =
            start(folder.path(), name, &[("GREENROOM_JOB", job), ("RANK", rank), ("WORLD_SIZE", "2")]);
        child.kill().unwrap();
        child.wait().unwrap();
    };
    run("old", "earlier", "0");
    for (name, rank) in [("a", "0"), ("b", "1"), ("c", "1"), ("d", "0"), ("e", "1")] {
        run(name, "later", rank);
    }
    assert_eq!(runs(folder.path(), ["old", "a", "b", "c", "d", "e"]), [0, RUNS, RUNS, RUNS, RUNS, RUNS]);
}

#[test]
fn a_trace_does_not_replace_another_kind_of_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("weights.npy");
    fs::write(&path, "weights").unwrap();
    let error = config(&path).build().unwrap_err();
    assert!(error.message().contains("weights.npy: it exists, and is not a trace"), "{error}");
    assert_eq!(fs::read(&path).unwrap(), b"weights");
}

/// A real device goes on by itself, as this one does when the test runs it.
#[test]
fn work_that_nobody_waits_for_reaches_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let mut config = config(&folder.path().join("t.json"));
    config.simulator.progress = greenroom::backend::host::Progress::Background { workers: 1 };
    let simulator = greenroom::sim::Simulator::new(config.simulator.clone()).unwrap();
    let client = config.build_on(std::sync::Arc::new(simulator.clone())).unwrap();
    let mut p = Program::builder("unawaited");
    let x = p.new_output("i32[4]");
    p.fill(x, 7);
    let executable = client.load(p.build().unwrap()).unwrap();
    let _run = executable.call(()).run().unwrap();
    // Its buffer counts as a leak.
    _ = simulator.finish();
    let is_traced = || fs::read_to_string(folder.path().join("t.json")).unwrap().contains("unawaited");
    assert!((0..2000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        is_traced()
    }));
}
