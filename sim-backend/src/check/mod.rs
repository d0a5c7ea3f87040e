//! The race checkers. They decide from the order that was asked for, not from the order that ran,
//! so a race is found under every schedule.

mod clock;
mod early;
mod graph;
mod history;

pub(crate) use clock::{Clock, QueueClock};
pub(crate) use early::{Unfinished, unfinished};
pub(crate) use graph::{OperandId, find_graph_race};
pub(crate) use history::{History, Stamp};
