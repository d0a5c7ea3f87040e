use super::*;
use crate::state::Toward;

#[test]
fn a_join_waits_for_all_and_takes_the_first_error() {
    let mut rig = Rig::new();
    let [a, b, c] = [(); 3].map(|()| rig.gate());
    let join = rig.join(&[a, b, c].map(Dependency::Op), here());
    assert!(matches!(rig.attend(join), Status::Parked) && rig.may_await_outside(join));
    rig.fulfil(c, Err(error("c")));
    rig.fulfil(b, Err(error("b")));
    assert_eq!(rig.result(join), None);
    rig.fulfil(a, Ok(()));
    assert_eq!(rig.result(join), Some(Err(error("b"))));
    assert!(!rig.may_await_outside(join));

    let late = rig.join(&[Dependency::Op(a), Dependency::Failed(error("given")), Dependency::Op(b)], here());
    assert!(matches!(rig.attend(late), Status::Resolved(Err(it)) if it == error("given")));
    rig.end(&[a, b, c, join, late], &[]);
}

#[test]
fn only_what_the_user_holds_may_be_stuck() {
    let mut rig = Rig::new();
    let ours = rig.promise(Holder::Runtime, Label::Fixed("ours"), here());
    let (gate, behind_ours) = (rig.gate(), rig.join(&[Dependency::Op(ours)], here()));
    assert!(!rig.may_await_outside(ours) && !rig.may_await_outside(behind_ours));
    let behind_both = rig.join(&[gate, gate, ours].map(Dependency::Op), here());
    assert!(rig.may_await_outside(behind_both));
    rig.set_holder(ours, Holder::Outside);
    assert!(rig.may_await_outside(ours));
    rig.set_holder(ours, Holder::Runtime);
    rig.note_held_behind(ours, gate);
    assert!(rig.may_await_outside(ours));
    [gate, ours].into_iter().for_each(|op| rig.fulfil(op, Ok(())));
    rig.end(&[ours, gate, behind_ours, behind_both], &[]);
}

#[test]
fn a_promise_follows_an_event_but_not_in_a_circle() {
    let mut rig = Rig::new();
    let [first, second, third, own] = [(); 4].map(|()| rig.gate());
    rig.fulfil_with(second, &Dependency::Op(first));
    rig.fulfil_with(third, &Dependency::Op(second));
    assert_eq!(rig.result(third), None);
    rig.fulfil_with(first, &Dependency::Op(third));
    rig.fulfil_with(own, &Dependency::Op(own));
    let next = |op, toward| rig.link(op, toward, 0).map(|link| link.op);
    for (op, awaited) in [(second, first), (third, second), (first, third), (own, own)] {
        assert!(next(op, Toward::Dependencies) == Some(awaited));
        assert!(next(awaited, Toward::Dependents) == Some(op));
    }
    [first, own].into_iter().for_each(|op| rig.break_cycle(op));
    assert!(rig.link(second, Toward::Dependencies, 0).is_none());
    [third, own].into_iter().for_each(|op| assert_refused(rig.result(op).unwrap(), "waits for that promise"));
    rig.end(&[first, second, third, own], &[]);
}

#[test]
fn listeners_are_told_once_unless_they_leave() {
    let mut rig = Rig::new();
    let gate = rig.gate();
    let [_, leaving, _] = [(); 3].map(|()| rig.listen_to(gate));
    assert!(rig.stop_listening(gate, leaving).is_some());
    assert_eq!(rig.effects(), NOTHING);
    rig.fulfil(gate, Err(error("no")));
    assert_eq!(rig.effects(), ["failed", "failed"]);
    let late = rig.listen_to(gate);
    assert!(rig.stop_listening(gate, late).is_none());
    rig.release_op(gate);
    assert_eq!(rig.effects(), ["failed", "discard"], "an error is dropped outside the lock");
    rig.end(&[], &[]);
}

#[test]
fn host_memory_is_kept_until_its_op_ends() {
    for promptly in [false, true] {
        let mut rig = Rig::new();
        let op = rig.op(UPLOAD, "upload", None);
        rig.issue();
        rig.keep_until_done(op, Box::new(()), promptly);
        assert_eq!((rig.effects(), rig.start_watching()), (vec![], promptly));
        rig.settle();
        rig.keep_until_done(op, Box::new(()), promptly);
        assert_eq!(rig.effects(), ["discard", "discard"]);
        rig.end(&[op], &[]);
    }
}

#[test]
fn a_failed_job_skips_what_needs_it_and_nothing_else() {
    let mut rig = Rig::new();
    let x = rig.buffer();
    let writer = rig.op(COMPUTE, "write", (x, Mode::Define));
    let (reader, other) = (rig.op(COMPUTE, "read", (x, Mode::Read)), rig.op(COMPUTE, "other", None));
    assert!(matches!(rig.next_step(false), Some(Step::Issue(_))));
    assert!(rig.is_issuing() && rig.next_step(false).is_none());
    rig.finish_step(Ok(()), Some((writer, Err(error("launch")))));
    assert!(!rig.is_issuing());
    assert_eq!(rig.issue(), ["signal compute 1", "skip read", "signal compute 2", "other"]);
    rig.settle();
    assert_refused(rig.result(reader).unwrap(), "launch");
    assert_eq!(rig.result(other), Some(Ok(())));
    rig.end(&[writer, reader, other], &[x]);
}

#[test]
fn a_report_says_what_each_event_waits_for() {
    use EventState::*;
    let mut rig = Rig::with(|it| it.max_in_flight = 1);
    let (gate, running) = (rig.gate(), rig.run(&[]).op);
    rig.run(&[Dependency::Op(running)]);
    rig.run(&[gate, gate].map(Dependency::Op));
    rig.promise(Holder::Runtime, Label::Fixed("task"), here());
    let resolved = rig.join(&[], here());
    assert_eq!((rig.serial(resolved), rig.last_serial(), rig.describe(gate).0.as_str()), (6, 6, "gate"));
    let events = rig.pending_events();
    assert_eq!(
        events.iter().map(|it| (it.id, &*it.label, it.state, &it.waits_for[..])).collect::<Vec<_>>(),
        [
            (1, "gate", AwaitingOutside, &[][..]),
            (2, "program", Running, &[]),
            (3, "program", AwaitingSlot, &[2]),
            (4, "program", Parked, &[1]),
            (5, "task", Running, &[]),
        ]
    );
}

#[test]
fn an_ops_dependents_on_other_devices_come_after_its_own() {
    let mut rig = Rig::new();
    let [gate, remote] = [(); 2].map(|()| rig.gate());
    let local = rig.join(&[Dependency::Op(gate)], here());
    rig.add_link(gate, Toward::Dependents, Link { device: None, op: remote });
    let linked = [0, 1, 2].map(|index| rig.link(gate, Toward::Dependents, index).map(|link| link.op));
    assert!(linked == [Some(local), Some(remote), None]);
    [gate, remote].into_iter().for_each(|op| rig.fulfil(op, Ok(())));
    rig.end(&[gate, remote, local], &[]);
}

#[test]
fn unqueued_work_is_what_will_reach_a_queue_without_the_user() {
    let mut rig = Rig::with(|it| it.max_in_flight = 1);
    let (gate, queued) = (rig.gate(), rig.run(&[]).op);
    let (stuck, before) = (rig.run(&[Dependency::Op(gate)]).op, rig.last_serial());
    let awaiting_slot = rig.run(&[]).op;
    assert_eq!([before, rig.last_serial()].map(|serial| rig.has_unqueued_work(serial)), [false, true]);
    rig.settle();
    assert!(!rig.has_unqueued_work(rig.last_serial()));
    rig.fulfil(gate, Ok(()));
    rig.end(&[gate, queued, stuck, awaiting_slot], &[]);
}
