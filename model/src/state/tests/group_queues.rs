use std::task::Waker;

use super::*;
use crate::plan::Signature;

const GROUP: QueueIndex = QueueIndex(QueueIndex::BUILT_IN as u8);

fn signature(digest: u64) -> Arc<Signature> {
    let mut signature = Signature::default();
    signature.digest = digest;
    Arc::new(signature)
}

impl Rig {
    fn with_group_queue(compares_every_run: bool) -> Self {
        let mut rig = Self::new();
        assert_eq!(rig.add_group_queue(Waker::noop().clone(), compares_every_run), Some(GROUP));
        rig
    }

    /// With a group that has finished `count` runs of kind 1.
    fn after_runs(count: u64) -> Self {
        let mut rig = Self::with_group_queue(false);
        for _ in 0..count {
            let run = rig.group_run(1, &[]);
            rig.open_gate(GROUP);
            rig.release_op(run);
            rig.settle();
        }
        assert_eq!(rig.place(), (count, count, None));
        rig.effects();
        rig
    }

    pub(super) fn new_group_queue(&mut self) -> Option<QueueIndex> {
        self.add_group_queue(Waker::noop().clone(), false)
    }

    fn try_group_run(
        &mut self,
        kind: u64,
        slots: &[Slot<'_>],
        after: &[Dependency],
        runner: fn() -> Runner<&'static str>,
    ) -> Result<Accepted> {
        let (name, signature) = (self.program.clone(), signature(kind));
        let execution =
            Execution { signature: Some(&signature), after, queue: GROUP, ..execution(&name, slots) };
        match self.execute(&execution, &mut vec![None; slots.len()], runner)? {
            Admission::Accepted(accepted) => Ok(accepted),
            Admission::NeedsMemory(_) => panic!("it has no temporaries"),
        }
    }

    fn group_run(&mut self, kind: u64, after: &[Dependency]) -> OpId {
        self.try_group_run(kind, &[], after, || Runner::Queue("exchange")).unwrap().op
    }

    /// The message that the next run would be refused with.
    fn refusal(&mut self) -> Option<String> {
        self.check_group_queue(GROUP).err().map(|error| error.message().into())
    }

    /// The runs finished and accepted, and the phase of the oldest that is left.
    fn place(&mut self) -> (u64, u64, Option<Phase>) {
        let GroupStatus { finished, accepted, head, .. } = self.group_status(GROUP);
        (finished, accepted, head.map(|head| head.phase))
    }

    /// The backend's calls, less signals and waits.
    fn jobs(&mut self) -> Vec<String> {
        self.issue()
            .into_iter()
            .filter(|call| !call.starts_with("signal") && !call.starts_with("wait"))
            .collect()
    }

    fn finish_queue(&mut self, queue: QueueIndex) {
        self.want_progress_of(queue);
        self.issue();
        self.observe(queue, u64::MAX);
    }

    fn wakes(&mut self) -> usize {
        self.effects().into_iter().filter(|&kind| matches!(kind, "succeeded" | "failed")).count()
    }

    fn message_of(&self, op: OpId) -> Option<String> {
        self.result(op).expect("it has resolved").err().map(|error| error.message().into())
    }

    /// As `end`. A group queue keeps its failed runs until it is reused.
    #[track_caller]
    pub(super) fn end_with_groups(mut self, groups: &[QueueIndex], ops: &[OpId], buffers: &[BufferId]) {
        self.settle();
        for &group in groups {
            self.close_group_queue(group);
            assert_eq!(self.new_group_queue(), Some(group));
        }
        self.end(ops, buffers);
    }
}

#[test]
fn the_first_run_of_a_kind_awaits_agreement() {
    let mut rig = Rig::with_group_queue(false);
    let runs = [1, 1, 2].map(|kind| rig.group_run(kind, &[]));
    assert_eq!((rig.jobs().len(), rig.place()), (0, (0, 3, Some(Phase::Agreeing))));

    rig.open_gate(GROUP);
    rig.open_gate(GROUP);
    assert_eq!(rig.jobs(), ["exchange"; 2]);
    assert_eq!((rig.place(), rig.group_status(GROUP).position), ((0, 3, Some(Phase::Running)), 0));
    rig.finish_queue(GROUP);
    assert_eq!((rig.place(), rig.group_status(GROUP).position), ((2, 3, Some(Phase::Agreeing)), 2));
    assert_eq!(rig.group_status(GROUP).head.map(|head| head.signature.digest), Some(2));

    rig.open_gate(GROUP);
    rig.settle();
    assert_eq!((rig.place(), runs.map(|run| rig.result(run))), ((3, 3, None), [const { Some(Ok(())) }; 3]));
    rig.end(&runs, &[]);
}

#[test]
fn a_known_run_awaits_agreement_only_if_it_breaks_the_pattern() {
    let mut rig = Rig::with_group_queue(false);
    let is_compared = [1, 2, 1, 2, 1, 2, 2].map(|kind| {
        let run = rig.group_run(kind, &[]);
        let phase = rig.place().2;
        rig.open_gate(GROUP);
        rig.release_op(run);
        rig.settle();
        phase == Some(Phase::Agreeing)
    });
    assert_eq!(is_compared, [true, true, true, false, false, false, true]);
}

#[test]
fn a_group_queue_can_agree_on_every_run() {
    let mut rig = Rig::with_group_queue(true);
    let runs = [1, 1].map(|kind| rig.group_run(kind, &[]));
    for finished in 0..2 {
        assert_eq!(rig.place(), (finished, 2, Some(Phase::Agreeing)));
        rig.open_gate(GROUP);
        assert_eq!(rig.jobs(), ["exchange"]);
        rig.settle();
    }
    rig.end_with_groups(&[GROUP], &runs, &[]);
}

#[test]
fn runs_keep_the_order_accepted() {
    let mut rig = Rig::after_runs(1);
    let input = rig.gate();
    let held = rig.group_run(1, &[Dependency::Op(input)]);
    let free = rig.try_group_run(1, &[], &[], || Runner::Queue("later")).unwrap().op;
    rig.send(COMPUTE, "unrelated", None);
    assert_eq!(rig.jobs(), ["unrelated"]);
    assert_eq!(rig.place(), (1, 3, Some(Phase::AwaitingInputs)));
    rig.fulfil(input, Ok(()));
    assert_eq!(rig.jobs(), ["exchange", "later"]);
    rig.end_with_groups(&[GROUP], &[input, held, free], &[]);
}

#[test]
fn a_run_that_lacks_a_slot_has_not_begun() {
    let mut rig = Rig::with(|it| it.max_in_flight = 1);
    rig.new_group_queue();
    let [other, run] = [rig.run(&[]).op, rig.group_run(1, &[])];
    rig.open_gate(GROUP);
    assert_eq!(rig.place(), (0, 1, Some(Phase::AwaitingInputs)));
    rig.finish_queue(COMPUTE);
    assert_eq!(rig.place(), (0, 1, Some(Phase::Running)));
    rig.end_with_groups(&[GROUP], &[other, run], &[]);
}

#[test]
fn a_host_driven_run_holds_the_next_until_it_ends() {
    let mut rig = Rig::with_group_queue(false);
    let Accepted { op, start, .. } = rig.try_group_run(1, &[], &[], || Runner::Host).unwrap();
    let (start, next) = (start.unwrap(), rig.group_run(1, &[]));
    assert_eq!(rig.result(start), None);
    rig.open_gate(GROUP);
    assert_eq!((rig.result(start), rig.place()), (Some(Ok(())), (0, 2, Some(Phase::Running))));
    assert_eq!(rig.jobs(), NOTHING);
    rig.fulfil(op, Ok(()));
    assert_eq!(rig.jobs(), ["exchange"]);
    assert_eq!(rig.place(), (1, 2, Some(Phase::Running)));
    rig.end_with_groups(&[GROUP], &[op, start, next], &[]);
}

#[test]
fn a_failed_run_stays_the_oldest_and_no_later_one_runs() {
    let mut rig = Rig::after_runs(1);
    let runs = [rig.group_run(1, &[Dependency::Failed(error("bad batch"))]), rig.group_run(1, &[])];
    assert_eq!(rig.group_status(GROUP).failure, None);
    assert_eq!(rig.jobs(), ["skip exchange"; 2]);
    rig.settle();
    assert_eq!(
        (rig.place(), rig.group_status(GROUP).failure),
        ((1, 3, Some(Phase::Running)), Some(error("bad batch")))
    );
    assert_eq!(rig.message_of(runs[1]).as_deref(), Some("bad batch"));
    rig.end_with_groups(&[GROUP], &runs, &[]);
}

#[test]
fn a_lost_device_shows_in_the_standing_of_an_idle_group_queue() {
    let mut rig = Rig::with_group_queue(false);
    rig.fail(error("trap"));
    assert!(rig.group_status(GROUP).failure.is_some_and(|failure| failure.message().contains("trap")));
}

#[test]
fn the_earliest_end_refuses_runs_from_its_number_on() {
    let mut rig = Rig::after_runs(3);
    rig.end_group_queue(GROUP, 9, &error("late"));
    rig.end_group_queue(GROUP, 5, &error("earliest"));
    rig.end_group_queue(GROUP, 5, &error("as early"));
    rig.end_group_queue(GROUP, 6, &error("later"));
    let runs = [(); 2].map(|()| rig.group_run(1, &[]));
    assert_eq!((rig.place(), rig.refusal().as_deref()), ((3, 5, Some(Phase::Running)), Some("earliest")));

    let x = rig.buffer();
    assert_refused(rig.try_group_run(1, &[updates(x, true)], &[], || Runner::Host), "earliest");
    assert!(!rig.is_deleted(x));
    rig.end_group_queue(GROUP, 4, &error("earlier still"));
    assert_eq!(rig.refusal().as_deref(), Some("earlier still"));
    rig.settle();
    assert_eq!(
        runs.map(|run| rig.message_of(run)),
        [None, None],
        "only `fail_group_queue` fails what was accepted"
    );
    rig.end_with_groups(&[GROUP], &runs, &[x]);
}

#[test]
fn runs_are_accepted_up_to_the_end() {
    let mut rig = Rig::after_runs(3);
    rig.end_group_queue(GROUP, 6, &error("end"));
    let runs = [(); 3].map(|()| rig.group_run(1, &[]));
    assert_eq!(rig.refusal().as_deref(), Some("end"));
    rig.end_with_groups(&[GROUP], &runs, &[]);
}

#[test]
fn a_run_that_is_cut_short_as_it_is_issued_keeps_the_groups_error() {
    let mut rig = Rig::after_runs(1);
    let run = rig.group_run(1, &[]);
    let Some(Step::Issue(issue)) = rig.next_step(false) else { panic!("the run is not issued") };
    rig.fail_group_queue(GROUP, &error("a node is dead"));
    rig.finish_step(Ok(()), Some((issue.op, Err(error("the communicator has been aborted")))));
    rig.settle();
    assert_eq!(rig.message_of(run).as_deref(), Some("a node is dead"));
    rig.end_with_groups(&[GROUP], &[run], &[]);
}

#[test]
fn group_queues_keep_to_themselves() {
    let mut rig = Rig::after_runs(1);
    let other = rig.new_group_queue().unwrap();
    let run = rig.group_run(1, &[]);
    rig.issue();
    assert!(!rig.fail_group_queue(other, &error("gone")));
    assert_eq!((rig.check_group_queue(other), rig.group_status(other).accepted), (Err(error("gone")), 0));
    rig.settle();
    assert_eq!((rig.refusal(), rig.place()), (None, (2, 2, None)));
    rig.end(&[run], &[]);
}

#[test]
fn a_queue_is_used_again_once_its_group_is_closed_and_has_drained() {
    let mut rig = Rig::after_runs(1);
    let mut next = GROUP;
    let mut is_taken = |rig: &mut Rig| {
        next.0 += 1;
        rig.new_group_queue() == Some(next)
    };
    assert!(is_taken(&mut rig), "it is open");

    let input = rig.gate();
    let parked = rig.group_run(1, &[Dependency::Op(input)]);
    rig.fail_group_queue(GROUP, &error("gone"));
    rig.close_group_queue(GROUP);
    assert!(is_taken(&mut rig), "a run is parked");
    rig.fulfil(input, Ok(()));
    rig.settle();
    rig.send(GROUP, "transfer", None);
    assert!(is_taken(&mut rig), "its queue holds work");
    rig.settle();

    // The new group inherits neither the failure nor what the old one had agreed on.
    assert_eq!(rig.new_group_queue(), Some(GROUP));
    let run = rig.group_run(1, &[]);
    assert_eq!(rig.place(), (0, 1, Some(Phase::Agreeing)));
    rig.open_gate(GROUP);
    assert_eq!(rig.jobs(), ["exchange"]);
    rig.end_with_groups(&[GROUP], &[input, parked, run], &[]);
}

#[test]
fn a_device_has_as_many_group_queues_as_spare_queues() {
    let mut rig = Rig::new();
    assert_eq!(
        std::iter::from_fn(|| rig.new_group_queue()).take(100).count(),
        QueueIndex::MAX - QueueIndex::BUILT_IN
    );
    rig.close_group_queue(QueueIndex(20));
    assert_eq!([rig.new_group_queue(), rig.new_group_queue()], [Some(QueueIndex(20)), None]);
}

#[test]
fn the_supervisor_is_woken_when_a_new_kind_of_run_comes_first() {
    let mut rig = Rig::with_group_queue(false);
    let first = rig.group_run(1, &[]);
    assert_eq!(rig.wakes(), 1);
    rig.open_gate(GROUP);
    let [known, new] = [1, 2].map(|kind| rig.group_run(kind, &[]));
    rig.issue();
    rig.observe(GROUP, 1);
    assert_eq!(rig.wakes(), 0);
    assert!(rig.keep_watching(), "nobody else may be polling for the run before it");
    rig.observe(GROUP, 2);
    assert_eq!(rig.wakes(), 1);
    assert_eq!(rig.place(), (2, 3, Some(Phase::Agreeing)));

    rig.wake_when_drained(GROUP);
    rig.open_gate(GROUP);
    assert_eq!(rig.wakes(), 0);
    rig.settle();
    assert_eq!(rig.wakes(), 1);
    rig.end_with_groups(&[GROUP], &[first, known, new], &[]);
}

#[test]
fn the_supervisor_may_sleep_until_a_run_is_accepted_or_issued() {
    let mut rig = Rig::after_runs(1);
    let input = rig.gate();
    assert!(rig.wake_at_next_move(GROUP));
    let held = rig.group_run(1, &[Dependency::Op(input)]);
    assert_eq!(rig.wakes(), 1);
    let behind = rig.group_run(1, &[]);
    assert_eq!(rig.wakes(), 0, "it asks anew each time");

    assert!(rig.wake_at_next_move(GROUP));
    rig.send(COMPUTE, "unrelated", None);
    rig.issue();
    rig.fulfil(input, Ok(()));
    assert_eq!(rig.wakes(), 0);
    rig.issue();
    assert_eq!(rig.wakes(), 1);

    assert!(!rig.wake_at_next_move(GROUP), "a run that has begun has a deadline");
    let last = rig.group_run(1, &[]);
    assert_eq!(rig.wakes(), 0);
    rig.end_with_groups(&[GROUP], &[input, held, behind, last], &[]);
}

#[test]
fn the_supervisor_stays_awake_for_an_agreement_or_a_failure() {
    let mut rig = Rig::with_group_queue(false);
    let input = rig.gate();
    rig.group_run(1, &[Dependency::Op(input)]);
    assert!(!rig.wake_at_next_move(GROUP));
    rig.open_gate(GROUP);
    assert!(rig.wake_at_next_move(GROUP));
    rig.fail(error("trap"));
    assert!(!rig.wake_at_next_move(GROUP));
}

#[test]
fn a_watched_group_queue_is_polled_until_its_present_work_ends() {
    let mut rig = Rig::after_runs(1);
    let run = rig.group_run(1, &[]);
    assert_eq!(rig.issue(), ["exchange"]);
    assert!(!rig.keep_watching());
    rig.watch_group_queue(GROUP);
    assert_eq!(rig.issue(), ["signal group 2"]);
    assert!(rig.keep_watching());
    rig.observe(GROUP, 2);
    assert!(!rig.keep_watching());
    rig.end_with_groups(&[GROUP], &[run], &[]);
}

#[test]
fn the_end_of_a_queue_can_be_awaited_even_if_its_work_fails() {
    let mut rig = Rig::after_runs(1);
    let idle = rig.after_group_queue(GROUP, here());
    let run = rig.group_run(1, &[]);
    rig.issue();
    assert!(rig.fail_group_queue(GROUP, &error("gone")));
    let drained = rig.after_group_queue(GROUP, here());
    assert_eq!([idle, drained, run].map(|op| rig.result(op)), [Some(Ok(())), None, None]);
    rig.settle();
    assert_eq!([drained, run].map(|op| rig.message_of(op)), [None, Some("gone".into())]);
    rig.end_with_groups(&[GROUP], &[idle, run, drained], &[]);
}

#[test]
fn a_failure_reaches_runs_in_every_phase() {
    let mut rig = Rig::after_runs(1);
    let (input, issued) = (rig.gate(), rig.group_run(1, &[]));
    rig.issue();
    let in_outbox = rig.group_run(1, &[]);
    let [parked, gated] = [rig.group_run(1, &[Dependency::Op(input)]), rig.group_run(2, &[])];
    assert!(rig.fail_group_queue(GROUP, &error("gone")));
    rig.fail_group_queue(GROUP, &error("again"));
    assert_eq!((rig.jobs(), rig.refusal()), (vec!["skip exchange".into()], Some("gone".into())));
    rig.fulfil(input, Ok(()));
    assert_eq!(rig.jobs(), ["skip exchange"; 2]);
    rig.settle();
    let runs = [issued, in_outbox, parked, gated];
    assert_eq!(runs.map(|run| rig.message_of(run).unwrap()), ["gone"; 4]);
    rig.release_op(input);
    rig.end_with_groups(&[GROUP], &runs, &[]);
}

#[test]
fn a_run_that_needs_nothing_that_failed_is_skipped_all_the_same() {
    let mut rig = Rig::after_runs(1);
    let input = rig.gate();
    let parked = rig.group_run(1, &[Dependency::Op(input)]);
    assert!(!rig.fail_group_queue(GROUP, &error("gone")));
    rig.fulfil(input, Ok(()));
    assert_eq!(rig.jobs(), ["skip exchange"]);
    rig.end_with_groups(&[GROUP], &[input, parked], &[]);
}

#[test]
fn a_late_failure_reaches_what_was_issued_to_read_the_results() {
    let mut rig = Rig::after_runs(1);
    let [x, y] = [(); 2].map(|()| rig.buffer());
    let exchange = rig.op(GROUP, "exchange", (x, Mode::Define));
    // This execution is older than the copy of its argument, which it needs.
    let (updater, outputs) = rig.try_run(&[updates(x, false)], &[], |_| {}).unwrap();
    let download = rig.op(QueueIndex::COPY_OUT, "download", (outputs[0], Mode::Read));
    let unrelated = rig.op(COMPUTE, "unrelated", (y, Mode::Define));
    assert_eq!(rig.jobs(), ["exchange", "copy", "run", "download", "unrelated"]);
    let input = rig.gate();
    let parked = rig.run(&[Dependency::Op(input), Dependency::Op(exchange)]).op;
    let joined = rig.join(&[Dependency::Op(download)], here());

    assert!(rig.fail_group_queue(GROUP, &error("gone")));
    assert_eq!(rig.result(download), None, "its queue may still be using its memory");
    assert_eq!(rig.ops[parked].error, None, "it takes the first error of its needs when it is issued");
    rig.fulfil(input, Err(error("its own")));
    let later = rig.op(COMPUTE, "later", (x, Mode::Read));
    assert_eq!(rig.jobs(), ["skip run", "skip later"]);
    rig.settle();
    let doomed = [exchange, updater.op, download, joined, later];
    assert_eq!(doomed.map(|op| rig.message_of(op).unwrap()), ["gone"; 5]);
    assert_eq!([unrelated, parked].map(|op| rig.message_of(op)), [None, Some("its own".into())]);
    [unrelated, input, parked].into_iter().for_each(|op| rig.release_op(op));
    rig.end(&doomed, &[x, y, outputs[0]]);
}

#[test]
fn a_late_failure_spares_the_readers_of_runs_that_have_ended() {
    let mut rig = Rig::after_runs(1);
    let x = rig.buffer();
    let ended = rig.op(GROUP, "ended", (x, Mode::Define));
    let [reader, stuck] = [rig.op(COMPUTE, "reader", (x, Mode::Read)), rig.op(GROUP, "stuck", None)];
    rig.issue();
    rig.observe(GROUP, 2);
    rig.fail_group_queue(GROUP, &error("gone"));
    rig.settle();
    assert_eq!([ended, reader, stuck].map(|op| rig.message_of(op)), [None, None, Some("gone".into())]);
    rig.end(&[ended, reader, stuck], &[x]);
}

#[test]
fn only_work_behind_an_unfinished_run_keeps_what_it_needed() {
    let mut rig = Rig::after_runs(1);
    let [x, y] = [(); 2].map(|()| rig.buffer());
    rig.send(GROUP, "exchange", (x, Mode::Define));
    rig.send(UPLOAD, "upload", (y, Mode::Define));
    let [behind, apart] = [x, y].map(|buffer| rig.op(COMPUTE, "read", (buffer, Mode::Read)));
    rig.issue();
    let after_the_end = rig.op(COMPUTE, "read", (x, Mode::Read));
    rig.observe(GROUP, 2);
    rig.issue();

    let reads = [behind, apart, after_the_end];
    let kept = reads.map(|op| (rig.ops[op].may_fail_late, rig.ops[op].needs.len()));
    assert_eq!(kept, [(true, 1), (false, 0), (false, 0)]);
    rig.end(&reads, &[x, y]);
}

#[test]
fn a_reserved_run_of_a_group_that_has_since_ended_fails_outside_the_group() {
    let mut rig = Rig::after_runs(1);
    let (name, signature) = (rig.program.clone(), signature(1));
    let execution = Execution { signature: Some(&signature), queue: GROUP, ..execution(&name, &[]) };
    assert_eq!(rig.reserve_execution(&execution, &mut []), Ok(true));
    rig.end_group_queue(GROUP, 1, &error("a replica has left"));
    let run = rig.accept_reserved(&execution, &mut [], Runner::Queue("exchange")).op;
    assert_eq!((rig.jobs(), rig.place()), (vec!["skip exchange".into()], (1, 1, None)));
    rig.finish_queue(COMPUTE);
    assert_eq!(rig.message_of(run).as_deref(), Some("a replica has left"));
    rig.end(&[run], &[]);
}
