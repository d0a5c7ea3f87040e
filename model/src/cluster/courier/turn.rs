//! Finding a moment when both ends of a transfer have their device's [turn](crate::state::TransferId).
//!
//! The device with the lower id takes its turn first, so transfers cannot wait for each other in a
//! ring. It offers an *attempt* through the store, and the other accepts once it has its own turn.
//! That device may be inside a run that needs what the first is keeping back. So the first withdraws
//! an attempt that holds up other work for too long, and asks again from the end of the line.

use std::pin::Pin;
use std::time::Duration;

use prost::Message;

use super::errand::{Errand, Pace};
use crate::cluster::board::{Board, patiently};
use crate::cluster::record::records;
use crate::event::OpRef;
use crate::{Event, Result};

const OFFERED: &str = "offered";
/// The first end to write this key decides the attempt.
const DECISION: &str = "decision";

#[derive(Clone, PartialEq, Message)]
struct Attempt {
    #[prost(bool, tag = "1")]
    goes_ahead: bool,
}

records!(Attempt = "attempt at a transfer's turn");

impl Errand {
    /// Waits until this device and `peer` will run no collective but this transfer's.
    pub(super) async fn take_turn(&mut self, board: &Board, peer: u64) -> Result<()> {
        let mut patience = board.poll_interval;
        for attempt in 0u64.. {
            let board = board.within(&format!("turn/{attempt}"));
            // It grows, so that a slow store or a long line at the other end is outlasted.
            patience = patience.saturating_mul(2);
            let decision = match self.address().device < peer {
                true => self.offer_turn(&board, patience).await?,
                false => self.accept_turn(&board).await?,
            };
            if decision.goes_ahead {
                break;
            }
            self.device.with(|core| core.end_turn(self.transfer))?;
            self.device.runtime.expect_progress();
        }
        Ok(())
    }

    async fn offer_turn(&mut self, board: &Board, patience: Duration) -> Result<Attempt> {
        let mut turn = self.request_turn()?;
        self.until(Pace::Woken, |this| this.peek(Pin::new(&mut turn))).await?;
        self.until(Pace::Polled, |_| patiently(board.put(OFFERED, &Attempt::default()).map(Some))).await?;
        let deadline = board.host.now().saturating_add(patience);
        self.until(Pace::Polled, |this| {
            let withdraws = board.host.now() >= deadline
                && this.device.with(|core| core.is_turn_contended(this.transfer))?;
            patiently(match withdraws {
                true => board.insert(DECISION, &Attempt { goes_ahead: false }).map(Some),
                false => board.get(DECISION),
            })
        })
        .await
    }

    async fn accept_turn(&mut self, board: &Board) -> Result<Attempt> {
        self.until(Pace::Polled, |_| patiently(board.get::<Attempt>(OFFERED))).await?;
        let mut turn = self.request_turn()?;
        self.until(Pace::Woken, |this| this.peek(Pin::new(&mut turn))).await?;
        let accept = || board.insert(DECISION, &Attempt { goes_ahead: true }).map(Some);
        self.until(Pace::Polled, |_| patiently(accept())).await
    }

    fn request_turn(&self) -> Result<Event> {
        let start = self.device.with(|core| core.request_turn(self.transfer, self.origin.1))?;
        Ok(OpRef::adopt(&self.device, start).into())
    }
}
