//! Exploring seeds through a client.

mod callbacks;
mod environment;
mod findings;
mod fuzzing;
mod hangs;
mod levels;
mod search;
mod sync;
mod threads;

use std::process::Command;

use greenroom_model::{Client, Error, Event, Program, Result};
use greenroom_sim::{Explorer, Finding, FindingKind, explore};

fn failure(test: impl FnMut(&Client) -> Result<()>) -> Error {
    Explorer::default().run(10, test).unwrap_err()
}

/// Two threads race to donate one buffer, and exactly one wins.
fn first_donor_wins(client: &Client) -> Result<bool> {
    let x = client.device(0)?.memory().allocate(&"i32[1]".parse()?)?;
    let donate = || x.donate_after(&Event::succeeded()).is_ok();
    let won = greenroom_sim::scope(|scope| [scope.spawn(donate), scope.spawn(donate)].map(|it| it.join()));
    assert_ne!(won[0], won[1]);
    Ok(won[0])
}

#[test]
fn every_seed_runs_unless_the_environment_names_one() {
    let mut runs = 0;
    explore(10, |client| {
        runs += 1;
        client.device(0)?.upload(&[1], [1])?.ready().wait()
    });
    let is_narrowed = std::env::var_os("GREENROOM_SEED").is_some();
    assert_eq!(runs, if is_narrowed { 1 } else { 10 });
    if !is_narrowed {
        let mut again = Command::new(std::env::current_exe().unwrap());
        assert!(again.arg("every_seed_runs").env("GREENROOM_SEED", "77").output().unwrap().status.success());
    }
}

#[test]
fn a_panic_names_its_seed() {
    let mut runs = 0;
    let error = failure(|_| {
        runs += 1;
        assert_ne!(runs, 4);
        Ok(())
    });
    assert!(error.message().contains("GREENROOM_SEED=3"), "{error}");
}

#[test]
fn a_forgotten_buffer_fails_the_run() {
    let error =
        failure(|client| client.device(0)?.upload(&[1], [1]).map(|x| std::mem::forget(x.named("lost"))));
    assert!(format!("{error:#}").contains("\"lost\""), "{error}");
}

#[test]
fn a_finding_fails_a_test_that_never_looked() {
    let error = failure(|client| {
        let mut p = Program::builder("undecided");
        let (flag, out) = (p.input("i32[]"), p.new_output("i32[]"));
        p.if_else(flag, |p| p.fill(out, 1), |p| p.fill(out, 2));
        let flag = client.device(0)?.memory().allocate(&"i32[]".parse()?)?;
        client.load(p.build()?)?.execute(&flag).map(|[_out]| ())
    });
    assert_eq!(error.find_cause::<Finding>().map(|finding| finding.kind), Some(FindingKind::Uninitialised));
}
