//! Shrinking, replaying and exhaustive searches.

use std::collections::BTreeSet;
use std::process::Command;

use greenroom_model::faults::{Fault, When};
use greenroom_model::{Client, Event, Result};
use greenroom_sim::{self as sim, Bounds, Explorer};

use crate::first_donor_wins;

/// It fails only if one thread is preempted between its check and its donation.
fn check_then_donate(client: &Client) -> Result<()> {
    let x = client.device(0)?.memory().allocate(&"i32[1]".parse()?)?;
    let take = || if x.is_deleted() { Ok(()) } else { x.donate_after(&Event::succeeded()).map(drop) };
    sim::scope(|scope| {
        let other = scope.spawn(take);
        take().and(other.join())
    })
}

#[test]
fn a_failure_shrinks_to_one_preemption_that_replays_in_another_process() {
    let error = Explorer::default().run(200, check_then_donate).unwrap_err();
    let report = error.to_string();
    if std::env::var_os("GREENROOM_SCHEDULE").is_some() {
        return println!("{report}");
    }
    insta::assert_snapshot!("shrunk", report);

    let command = report.lines().find_map(|line| line.strip_prefix("replay: ")).unwrap();
    let (variables, test) = command.split_once(" cargo test ").unwrap();
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args([test, "--nocapture"]).envs(variables.split(' ').filter_map(|pair| pair.split_once('=')));
    let printed = String::from_utf8(again.output().unwrap().stdout).unwrap();
    assert!(printed.contains(&report), "{printed}");
}

#[test]
fn the_bound_decides_whether_a_preemption_is_found() {
    let exhaust =
        |preemptions| Explorer::default().exhaust(Bounds::preemptions(preemptions), check_then_donate);
    assert!(exhaust(0).unwrap().finished);
    assert!(exhaust(1).unwrap_err().message().contains("donated"));
}

#[test]
fn a_search_says_whether_it_finished() {
    let search = |runs| {
        let (mut bounds, mut winners) = (Bounds::preemptions(2), BTreeSet::new());
        bounds.runs = runs;
        let test = |client: &Client| first_donor_wins(client).map(|won| _ = winners.insert(won));
        (Explorer::default().exhaust(bounds, test).unwrap(), winners.len())
    };
    let (all, winners) = search(10_000);
    assert!(all.finished && winners == 2, "{all}");
    assert!(search(all.runs).0.finished);
    assert!(!search(all.runs - 1).0.finished);
}

#[test]
fn every_order_of_three_threads_is_tried_once() {
    let mut orders = Vec::new();
    let coverage = Explorer::default().exhaust(Bounds::preemptions(0), |_| {
        let order = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
        for number in 0..3 {
            let order = order.clone();
            sim::spawn(move || order.lock().unwrap().push(number));
        }
        sim::sleep(std::time::Duration::from_secs(1));
        orders.push(order.lock().unwrap().clone());
        Ok(())
    });
    assert_eq!((coverage.unwrap().runs, BTreeSet::from_iter(orders).len()), (6, 6));
}

#[test]
fn a_fault_strikes_at_each_point_in_turn() {
    let mut failed = BTreeSet::new();
    let coverage = Explorer::default().exhaust(Bounds::preemptions(0), |client| {
        sim::faults().inject(Fault::Transfer, When::Nth(1 + sim::choose(3) as u64));
        let device = client.device(0)?;
        let uploads = [0; 3].map(|_| device.upload(&[1], [1]).and_then(|x| x.ready().wait()));
        failed.insert(uploads.iter().position(Result::is_err));
        Ok(())
    });
    assert!(coverage.unwrap().finished);
    assert_eq!(failed, [Some(0), Some(1), Some(2)].into());
}
