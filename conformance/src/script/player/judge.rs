//! Comparing what a call gave with what the reference allows.

use greenroom::faults::Fault;
use greenroom::{ErrorKind, Event, EventState, Result};

use super::Player;
use crate::harness::PATIENCE;
use crate::script::gate::Gate;
use crate::script::reference::{Fate, Refusal};
use crate::script::step::Place;

impl Player<'_> {
    pub(super) fn is_gated(&self, fate: &Fate) -> bool {
        self.gates_before(fate).next().is_some()
    }

    fn gates_before(&self, fate: &Fate) -> impl Iterator<Item = &Gate> {
        self.gates.iter().filter(|gate| fate.waits_for.contains(&gate.number))
    }

    /// Gives `Some` if the event succeeded.
    pub(super) fn check_event(&self, event: &Event, fate: &Fate) -> Option<()> {
        if self.is_gated(fate) {
            let is_excused =
                |result: &Result<()>| result.as_ref().is_err_and(|it| self.stage.conditions.excuse(it));
            let early = event.query().filter(|result| !is_excused(result));
            if let Some(outcome) = early {
                // A lost device fails its parked work at once, and a join hides that behind an earlier error.
                let may_hide_a_loss = outcome.is_err() && self.stage.faults.struck(Fault::LostDevice) > 0;
                assert!(
                    may_hide_a_loss || self.gates_before(fate).all(Gate::is_broken),
                    "{outcome:?} came before a promise that it depends on: {fate:?}"
                );
                self.check_outcome(outcome, fate);
            }
            return None;
        }
        let outcome =
            event.wait_timeout(PATIENCE).expect("it depends on no open promise, and never resolved");
        self.check_outcome(outcome, fate)
    }

    pub(super) fn check_outcome(&self, outcome: Result<()>, fate: &Fate) -> Option<()> {
        match &outcome {
            Ok(()) => assert!(fate.poisoned_by.is_empty(), "it succeeded, but is poisoned: {fate:?}"),
            Err(error) => {
                let is_expected = fate.poisoned_by.iter().any(|&number| *error == Gate::error(number));
                assert!(
                    is_expected || self.stage.conditions.excuse(error),
                    "{error:?}, where the reference has {fate:?}"
                );
            }
        }
        outcome.ok()
    }

    pub(super) fn refused_if_ended(&self, id: usize, call: impl FnOnce() -> Result<()>) -> Option<()> {
        self.reference.check_live(id).map_or_else(|reason| self.accepted(call(), [reason]), Some)
    }

    pub(super) fn accepted<T>(
        &self,
        result: Result<T>,
        reasons: impl IntoIterator<Item = Refusal>,
    ) -> Option<T> {
        let reasons: Vec<_> = reasons.into_iter().collect();
        match &result {
            Ok(_) => assert!(reasons.is_empty(), "the call was accepted, despite {reasons:?}"),
            Err(error) => {
                let is_expected = error.kind() == ErrorKind::InvalidArgument
                    && reasons.iter().any(|reason| error.message().contains(reason));
                assert!(
                    is_expected || self.stage.conditions.excuse(error),
                    "{error:?}, where the reference has {reasons:?}"
                );
            }
        }
        result.ok()
    }

    /// Other threads change the accounts too, so this checks what must hold whatever they do.
    pub(super) fn check_accounts(&self, place: Place) -> Option<()> {
        let stats = self.accepted(self.stage.space(place).stats(), [])?;
        let held = stats.bytes_in_use + stats.bytes_pending_free + stats.bytes_cached;
        assert!(held <= stats.bytes_limit && held.is_multiple_of(256), "{stats:?}");
        assert!(stats.bytes_in_use <= stats.peak_bytes_in_use, "{stats:?}");

        let pending = self.accepted(self.stage.client.pending_events(), [])?;
        let open = pending.iter().filter(|event| event.state == EventState::AwaitingOutside).count();
        let promises = self.gates.iter().filter(|gate| gate.is_promise()).count();
        assert!(open >= promises, "{promises} promises are open, and the client lists {pending:#?}");
        Some(())
    }
}
