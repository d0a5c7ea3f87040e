//! The state that callers share with a group's supervisor and with the thread that moves transfers.

use greenroom_model::cluster::{Group, Incoming, Outgoing};
use greenroom_model::{Client, ErrorKind, Execution, Program, Reduction, Result};
use greenroom_sim::loom::Model;

use crate::{one, read};

/// The other party in each race is one of the runtime's own threads.
fn check(devices: usize, model: fn(&Client)) {
    let mut settings = Model::default();
    settings.simulator.devices = devices;
    settings.check(model);
}

/// The first run of a group is what forms its communicator.
fn first_run(client: &Client) -> (Group, Execution) {
    let mut p = Program::builder("sum");
    let x = p.input("i32[1]");
    p.all_reduce(x, x, Reduction::Sum);
    p.output(x);
    let (sum, x) = (client.load(p.build().unwrap()).unwrap(), one(client, 5));
    let group = client.group("alone", &[0]).unwrap();
    let run = sum.call(x.donate()).in_group(&group).run().unwrap();
    (group, run)
}

fn transfer(client: &Client) -> (Outgoing, Incoming) {
    let x = one(client, 7);
    let incoming = client.device(1).unwrap().receive(&[x.shape().clone()], None).unwrap().remove(0);
    let outgoing = client.send(&[&x], None).unwrap().remove(0);
    outgoing.to(&incoming.descriptor).unwrap();
    (outgoing, incoming)
}

#[track_caller]
fn assert_right_or_cancelled(result: Result<i32>, right: i32) {
    match result {
        Ok(value) => assert_eq!(value, right),
        Err(error) => assert_eq!(error.kind(), ErrorKind::Cancelled, "{error:?}"),
    }
}

#[track_caller]
fn assert_both_ends_agree(outgoing: &Outgoing, incoming: &Incoming) {
    let (sent, received) = (outgoing.done().wait(), read(&incoming.buffer));
    assert_eq!(sent.is_ok(), received.is_ok(), "{sent:?}, {received:?}");
    assert_right_or_cancelled(received, 7);
}

#[test]
fn forming_a_group_against_an_abort() {
    check(1, |client| {
        let (group, run) = first_run(client);
        group.abort("enough");
        assert_eq!(group.check().unwrap_err().kind(), ErrorKind::Cancelled);
        assert_right_or_cancelled(read(&run.outputs[0]), 5);
    });
}

#[test]
fn a_transfer_against_its_cancellation() {
    check(2, |client| {
        let (outgoing, incoming) = transfer(client);
        outgoing.cancel();
        assert_both_ends_agree(&outgoing, &incoming);
    });
    check(2, |client| {
        let (outgoing, incoming) = transfer(client);
        incoming.cancel();
        assert_both_ends_agree(&outgoing, &incoming);
    });
}

#[test]
fn shutdown_against_a_group_that_forms_and_is_aborted() {
    check(1, |client| {
        let (group, Execution { done, .. }) = first_run(client);
        group.abort("enough");
        drop(group);
        crate::shut_down_beside_other_handles(client);
        assert_right_or_cancelled(done.query().expect("shutdown waits for the run").map(|()| 0), 0);
    });
}

#[test]
fn shutdown_against_a_transfer_that_is_cancelled() {
    check(2, |client| {
        let (outgoing, incoming) = transfer(client);
        incoming.cancel();
        crate::shut_down_beside_other_handles(client);
        assert_both_ends_agree(&outgoing, &incoming);
    });
}
