use super::*;

fn fresh(is_output: bool) -> Slot<'static> {
    Slot::Fresh { kind: MemoryKind::Device, len: 256, name: None, is_output }
}

#[test]
fn a_donation_is_in_place_and_any_other_update_is_of_a_copy() {
    for (donated, read_only) in [(true, false), (true, true), (false, false)] {
        let mut rig = Rig::new();
        let made = rig.buffer();
        let x = rig.alias(made, &[], read_only, here()).unwrap();
        rig.release_buffer(made);
        let (accepted, outputs) = rig.try_run(&[updates(x, donated)], &[], |_| {}).unwrap();
        let in_place = donated && !read_only;
        assert_eq!(rig.issue(), if in_place { &["run"][..] } else { &["copy", "run"] });
        assert_eq!(rig.address(outputs[0]), Ok(Some(if in_place { 0x1000 } else { 0x1100 })));
        assert_eq!((rig.is_deleted(x), accepted.start), (donated, None));
        rig.end(&[accepted.op], &[x, outputs[0]]);
    }
}

#[test]
fn slots_are_bound_and_only_outputs_are_kept() {
    let mut rig = Rig::new();
    let [x, y] = [(); 2].map(|()| rig.buffer());
    let consumed = Slot::Buffer { buffer: y, len: 256, donated: true, exclusive: true, is_output: false };
    let slots = [Slot::Value(7), reads(x), consumed, fresh(false), fresh(true)];
    let (accepted, outputs) = rig.try_run(&slots, &[], |_| {}).unwrap();
    let Some(Step::Issue(issue)) = rig.next_step(true) else { panic!() };
    assert_eq!(issue.bound.values[..], [7, 0x1000, 0x1100, 0x1200, 0x1300]);
    let begun: Vec<_> = issue.bound.new_buffers.iter().map(|(region, ..)| region.address).collect();
    assert_eq!(begun, [0x1200, 0x1300]);
    rig.finish_step(Ok(()), Some((issue.op, Ok(()))));
    assert_eq!((outputs.len(), rig.address(outputs[0])), (1, Ok(Some(0x1300))));

    // The temporary is still in use, but only on this queue.
    let (again, reused) = rig.try_run(&[fresh(true)], &[], |_| {}).unwrap();
    assert_eq!(rig.address(reused[0]), Ok(Some(0x1200)));
    let Some(Step::Issue(issue)) = rig.next_step(false) else { panic!() };
    assert!(issue.bound.new_buffers.is_empty());
    rig.finish_step(Ok(()), Some((issue.op, Ok(()))));
    rig.end(&[accepted.op, again.op], &[x, y, outputs[0], reused[0]]);
}

#[test]
fn a_refusal_changes_nothing() {
    let mut rig = Rig::new();
    let [x, gone, shared] = [(); 3].map(|()| rig.buffer());
    rig.delete(gone, here());
    let reference = rig.alias(shared, &[], true, here()).unwrap();
    let give = |buffer| updates(buffer, true);
    for (slots, words) in [
        ([give(x), give(x)], "arguments 0 and 1 are the same buffer, and it is donated twice"),
        ([give(x), reads(x)], "both donated and read"),
        ([reads(x), give(x)], "both donated and read"),
        ([give(x), reads(gone)], "argument 1: the buffer was deleted"),
        ([give(x), give(shared)], "while 1 external reference"),
    ] {
        assert_refused(rig.try_run(&slots, &[], |_| {}), words);
    }
    rig.release_buffer(reference);
    assert_refused(rig.try_run(&[give(shared)], &[], |it| it.strict = true), "read-only");
    assert!(!rig.is_deleted(x) && !rig.is_deleted(shared) && rig.ops.is_empty());
    let (accepted, _) = rig.try_run(&[reads(x), reads(x)], &[], |_| {}).unwrap();
    rig.end(&[accepted.op], &[x, gone, shared]);
}

#[test]
fn executions_take_slots_in_order() {
    let mut rig = Rig::with(|it| it.max_in_flight = 2);
    let gate = rig.gate();
    let parked = rig.run(&[Dependency::Op(gate)]);
    let [first, second, third] = [(); 3].map(|()| rig.run(&[]));
    assert_eq!([&parked, &first, &second, &third].map(|it| it.awaits_slot), [false, false, false, true]);
    assert!(matches!(rig.attend(third.op), Status::AwaitingSlot));
    rig.send(UPLOAD, "upload", None);
    assert_eq!(rig.issue(), ["run", "signal compute 1", "run", "upload"]);
    assert!(!rig.keep_watching(), "the caller of the third polls");

    rig.fulfil(gate, Ok(()));
    let from_a_callback = rig.try_run(&[], &[], |it| it.attended = false).unwrap().0;
    assert!(rig.keep_watching() && !from_a_callback.awaits_slot);
    rig.observe(COMPUTE, 1);
    assert!(!rig.awaits_slot(third.op) && rig.awaits_slot(parked.op));
    assert_eq!(rig.issue(), ["signal compute 2", "run"]);
    rig.end(&[gate, parked.op, first.op, second.op, third.op, from_a_callback.op], &[]);
}

#[test]
fn a_host_driven_run_starts_once_its_inputs_are_ready() {
    let mut rig = Rig::new();
    let (x, name) = (rig.buffer(), rig.program.clone());
    rig.send(UPLOAD, "upload", (x, Mode::Define));
    let slots = &[updates(x, true)];
    let execution = Execution { strict: true, ..execution(&name, slots) };
    let mut owned = [None];
    let Ok(Admission::Accepted(Accepted { op, start: Some(start), .. })) =
        rig.execute(&execution, &mut owned, || Runner::Host)
    else {
        panic!()
    };
    assert_eq!(rig.result(start), None);
    rig.send(COMPUTE, "read", (owned[0].unwrap(), Mode::Read));
    rig.settle();
    assert_eq!((rig.result(start), rig.result(op)), (Some(Ok(())), None));
    assert_eq!(rig.bind(op, false).values[..], [0x1000]);
    rig.fulfil(op, Ok(()));
    assert_eq!(rig.issue(), ["read"]);
    rig.end(&[op, start], &[x, owned[0].unwrap()]);
}

#[test]
fn nothing_refuses_an_execution_that_has_been_reserved() {
    for is_lost in [false, true] {
        let mut rig = Rig::new();
        let ([x, y], name) = ([(); 2].map(|()| rig.buffer()), rig.program.clone());
        let slots = [updates(x, true), updates(y, false)];
        let execution = execution(&name, &slots);
        let mut owned = [None; 2];
        assert_eq!(rig.reserve_execution(&execution, &mut owned), Ok(false));
        owned[1] = Some(rig.buffer());
        assert_eq!(rig.reserve_execution(&execution, &mut owned), Ok(true));
        assert_eq!(rig.reserve_execution(&execution, &mut owned), Ok(false));
        assert!(rig.donates_reserved(&[updates(y, true)]) && !rig.donates_reserved(&[reads(x)]));

        rig.delete(x, here());
        rig.delete(y, here());
        if is_lost {
            rig.fail(error("a fault"));
            rig.issue();
        }
        let accepted = rig.accept_reserved(&execution, &mut owned, Runner::Queue("run"));
        assert_eq!(rig.issue(), if is_lost { &[][..] } else { &["copy", "run"] });
        rig.settle();
        assert_eq!(rig.result(accepted.op).map(|result| result.is_err()), Some(is_lost));
        let outputs = owned.map(Option::unwrap);
        assert_eq!(rig.address(outputs[0]), Ok(Some(0x1000)));
        rig.end(&[accepted.op], &[x, y, outputs[0], outputs[1]]);
    }
}

#[test]
fn a_failed_write_of_a_variable_orders_its_readers_and_does_not_fail_them() {
    let mut rig = Rig::new();
    let (buffer, input) = (rig.new_buffer(on_device(4), Backing::Variable, 0x40, false), rig.gate());
    let [write, read] = [true, false].map(|is_written| [Slot::Variable { buffer, is_written }]);
    let writer = rig.try_run(&write, &[Dependency::Op(input)], |_| {}).unwrap().0.op;
    let reader = rig.try_run(&read, &[], |_| {}).unwrap().0.op;
    assert_eq!(rig.issue(), NOTHING);
    rig.fulfil(input, Err(error("no input")));
    assert_eq!(rig.issue(), ["skip run", "signal compute 1", "run"]);
    rig.end(&[input, writer, reader], &[buffer]);
}
