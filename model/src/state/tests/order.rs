use std::sync::LazyLock;

use super::*;
use crate::plan::Signature;
use crate::state::op::Stage;

static SIGNATURE: LazyLock<Arc<Signature>> = LazyLock::new(Arc::default);

impl Rig {
    /// Groups whose replicas have agreed on one run, so that no later one awaits agreement.
    fn with_groups<const N: usize>() -> (Self, [QueueIndex; N]) {
        let mut rig = Self::new();
        let groups = [(); N].map(|()| {
            let group = rig.new_group_queue().unwrap();
            let run = rig.run_in(group, None);
            rig.open_gate(group);
            rig.release_op(run);
            rig.settle();
            assert_eq!(rig.group_status(group).finished, 1);
            group
        });
        (rig, groups)
    }

    fn run_in(&mut self, group: QueueIndex, input: impl Into<Option<OpId>>) -> OpId {
        let after = input.into().map(Dependency::Op);
        let run =
            self.try_run(&[], after.as_slice(), |it| (it.queue, it.signature) = (group, Some(&*SIGNATURE)));
        run.unwrap().0.op
    }

    fn started<const N: usize>(&self, runs: [OpId; N]) -> [bool; N] {
        runs.map(|run| self.ops[run].stage != Stage::Parked)
    }

    /// The phase of a group's oldest run, whether it is behind another group's, and whether it is blocked.
    fn head_of(&mut self, group: QueueIndex) -> (Phase, bool, bool) {
        let GroupStatus { head, is_blocked, .. } = self.group_status(group);
        let head = head.expect("the group has a run");
        (head.phase, head.is_behind_others, is_blocked)
    }
}

#[test]
fn runs_of_all_groups_keep_the_order_of_acceptance() {
    let (mut rig, [a, b]) = Rig::with_groups();
    let input = rig.gate();
    let runs = [rig.run_in(a, input), rig.run_in(b, None), rig.run_in(a, None)];
    assert_eq!(rig.started(runs), [false; 3]);
    rig.fulfil(input, Ok(()));
    assert_eq!(
        rig.issue(),
        ["run", "signal group 2", "wait group 2", "run", "signal group 2", "wait group 2", "run"]
    );
    assert_eq!(
        [a, b].map(|it| rig.head_of(it)),
        [(Phase::Running, false, false), (Phase::Running, true, false)]
    );
    rig.observe(a, 2);
    assert_eq!(
        [a, b].map(|it| rig.head_of(it)),
        [(Phase::Running, true, false), (Phase::Running, false, false)]
    );
    rig.end_with_groups(&[a, b], &[&runs[..], &[input]].concat(), &[]);
}

#[test]
fn a_run_is_blocked_if_only_another_groups_run_lacks_inputs() {
    for is_held in [false, true] {
        let (mut rig, [a, b]) = Rig::with_groups();
        let [theirs, ours] = [(); 2].map(|()| rig.gate());
        let transfer = is_held.then(|| rig.open_transfer());
        let runs = [rig.run_in(a, theirs), rig.run_in(b, ours)];
        assert_eq!(rig.head_of(a), (Phase::AwaitingInputs, false, false));
        assert_eq!(rig.head_of(b), (Phase::AwaitingInputs, true, false));
        rig.fulfil(ours, Ok(()));
        assert_eq!(rig.head_of(b), (Phase::AwaitingInputs, true, true));
        assert!(rig.has_run_without_inputs());

        rig.fulfil(theirs, Ok(()));
        let phases = if is_held { [Phase::Held, Phase::AwaitingInputs] } else { [Phase::Running; 2] };
        assert_eq!([a, b].map(|it| rig.head_of(it)), [(phases[0], false, false), (phases[1], true, false)]);
        assert!(!rig.has_run_without_inputs());
        transfer.into_iter().for_each(|it| rig.close_transfer(it));
        rig.end_with_groups(&[a, b], &[runs, [theirs, ours]].concat(), &[]);
    }
}

#[test]
fn a_run_is_held_for_the_transfers_that_were_open_at_its_acceptance() {
    for closed_first in [0, 1] {
        let (mut rig, [a]) = Rig::with_groups();
        let before = rig.run_in(a, None);
        let (older, between) = (rig.open_transfer(), rig.run_in(a, None));
        let (newer, after) = (rig.open_transfer(), rig.run_in(a, None));
        let (transfers, runs) = ([older, newer], [before, between, after]);
        assert!(older < newer);
        assert_eq!(rig.started(runs), [true, false, false]);
        rig.close_transfer(transfers[closed_first]);
        assert_eq!(rig.started(runs), [true, closed_first == 0, false]);
        rig.close_transfer(transfers[1 - closed_first]);
        assert_eq!(rig.started(runs), [true; 3]);
        rig.end_with_groups(&[a], &runs, &[]);
    }
}

#[test]
fn a_run_that_every_replica_is_ready_for_passes_open_transfers() {
    let (mut rig, [a, b]) = Rig::with_groups();
    let transfer = rig.open_transfer();
    let runs = [a, b, a].map(|group| rig.run_in(group, None));
    rig.pass_transfers(a, 1);
    assert_eq!(rig.started(runs), [true, false, false]);
    assert_eq!(rig.head_of(b), (Phase::AwaitingInputs, true, false));
    rig.settle();
    assert_eq!(rig.head_of(b), (Phase::Held, false, false));
    rig.pass_transfers(b, 1);
    assert_eq!(rig.started(runs), [true, true, false]);
    rig.close_transfer(transfer);
    rig.end_with_groups(&[a, b], &runs, &[]);
}

#[test]
fn a_turn_follows_the_runs_that_have_started_and_goes_before_the_rest() {
    let (mut rig, [a]) = Rig::with_groups();
    let input = rig.gate();
    let runs = [rig.run_in(a, None), rig.run_in(a, input)];
    let transfer = rig.open_transfer();
    let turn = rig.request_turn(transfer, here());
    assert_eq!(rig.result(turn), None);
    rig.settle();
    assert_eq!((rig.result(turn), rig.is_turn_contended(transfer)), (Some(Ok(())), false));

    rig.fulfil(input, Ok(()));
    assert_eq!((rig.started(runs), rig.is_turn_contended(transfer)), ([true, false], true));
    rig.end_turn(transfer);
    assert_eq!((rig.started(runs), rig.is_turn_contended(transfer)), ([true, true], false));
    rig.close_transfer(transfer);
    rig.end_with_groups(&[a], &[runs, [input, turn]].concat(), &[]);
}

#[test]
fn turns_go_in_order_of_request_with_the_runs_that_are_ready_between_them() {
    let (mut rig, [a]) = Rig::with_groups();
    let [first, second] = [(); 2].map(|()| rig.open_transfer());
    let early = rig.request_turn(first, here());
    let run = rig.run_in(a, None);
    rig.pass_transfers(a, 1);
    let late = rig.request_turn(second, here());
    assert_eq!(rig.started([early, run, late]), [true, false, false]);
    assert_eq!([first, second].map(|it| rig.is_turn_contended(it)), [true, false]);
    rig.close_transfer(first);
    assert_eq!(rig.started([run, late]), [true, false]);
    rig.settle();
    assert_eq!(rig.result(late), Some(Ok(())));
    rig.close_transfer(second);
    rig.end_with_groups(&[a], &[early, run, late], &[]);
}

#[test]
fn others_follow_only_the_started_runs_of_a_group_that_has_failed() {
    for fails_first in [false, true] {
        let (mut rig, [a, b]) = Rig::with_groups();
        let input = rig.gate();
        let [running, stuck] = [rig.run_in(a, None), rig.run_in(a, input)];
        assert_eq!(rig.issue(), ["run"]);
        let accepted = (!fails_first).then(|| rig.run_in(b, None));
        rig.fail_group_queue(a, &error("a replica is gone"));
        let other = accepted.unwrap_or_else(|| rig.run_in(b, None));
        assert_eq!(rig.issue(), ["signal group 2", "wait group 2", "run"]);
        assert_eq!(rig.head_of(b), (Phase::Running, true, false));
        rig.settle();
        assert_eq!([other, stuck].map(|it| rig.result(it)), [Some(Ok(())), None]);
        rig.fulfil(input, Ok(()));
        rig.end_with_groups(&[a, b], &[input, running, stuck, other], &[]);
    }
}

#[test]
fn a_group_that_fails_leaves_the_order_and_the_others_keep_it() {
    let (mut rig, [a, b, c]) = Rig::with_groups();
    let input = rig.gate();
    let waiting = rig.run_in(a, input);
    let transfer = rig.open_transfer();
    let [failed, next, last] = [b, b, c].map(|group| rig.run_in(group, None));
    rig.fail_group_queue(b, &error("a replica is gone"));
    rig.settle();
    [failed, next].into_iter().for_each(|run| assert_refused(rig.result(run).unwrap(), "a replica is gone"));
    assert_eq!(rig.head_of(c), (Phase::AwaitingInputs, true, true));

    rig.fulfil(input, Ok(()));
    rig.settle();
    assert_eq!(rig.head_of(c), (Phase::Held, false, false));
    rig.close_transfer(transfer);
    assert_eq!(rig.started([last]), [true]);
    rig.end_with_groups(&[a, b, c], &[input, waiting, failed, next, last], &[]);
}

#[test]
fn a_held_run_is_not_blocked_by_a_group_that_it_does_not_follow() {
    let (mut rig, [a, b]) = Rig::with_groups();
    let input = rig.gate();
    let stuck = rig.run_in(a, input);
    rig.fail_group_queue(a, &error("a replica is gone"));
    let (transfer, held) = (rig.open_transfer(), rig.run_in(b, None));
    assert!(rig.has_run_without_inputs());
    assert_eq!(rig.head_of(b), (Phase::Held, false, false));
    rig.fulfil(input, Ok(()));
    rig.close_transfer(transfer);
    rig.end_with_groups(&[a, b], &[input, stuck, held], &[]);
}
