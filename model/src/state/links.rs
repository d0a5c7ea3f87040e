//! The waits that a ring of promises can run through, as a graph that spans devices.
//!
//! Only an op that is parked behind something of the user's can be in a ring, so no other op has links.

use std::any::Any;
use std::sync::Weak;

use super::op::Stage;
use super::{Core, OpId};
use crate::Error;

/// Names an op without keeping it. The serial tells it from a later op that has its id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct OpKey {
    id: OpId,
    serial: u64,
}

/// The op at the other end of a wait.
#[derive(Clone)]
pub(crate) struct Link {
    /// Its runtime and its device's index there, unless it is on this device.
    pub device: Option<(Weak<dyn Any + Send + Sync>, usize)>,
    pub op: OpKey,
}

#[derive(Clone, Copy)]
pub(crate) enum Toward {
    /// The ops that an op waits for.
    Dependencies,
    /// The ops that wait for it.
    Dependents,
}

/// An op's links in each direction, beyond those in `Op::dependents`.
#[derive(Default)]
pub(super) struct Links([Vec<Link>; 2]);

impl<J: Send + 'static> Core<J> {
    pub fn key(&self, op: OpId) -> OpKey {
        OpKey { id: op, serial: self.serial(op) }
    }

    pub fn add_link(&mut self, op: OpId, toward: Toward, link: Link) {
        self.ops[op.index()].links.get_or_insert_default().0[toward as usize].push(link);
    }

    /// An op's links, one by one. It has none once it is no longer parked.
    pub fn link(&self, key: OpKey, toward: Toward, index: usize) -> Option<Link> {
        let op =
            self.ops.get(key.id.index()).filter(|op| op.serial == key.serial && op.stage == Stage::Parked)?;
        let local: &[OpId] = match toward {
            Toward::Dependencies => &[],
            Toward::Dependents => &op.dependents,
        };
        match local.get(index) {
            Some(&dependent) => Some(Link { device: None, op: self.key(dependent) }),
            None => op.links.as_ref()?.0[toward as usize].get(index - local.len()).cloned(),
        }
    }

    /// Fails a promise that waits for itself, which lets the rest of its ring go on.
    pub fn break_ring(&mut self, promise: OpId) {
        if self.ops[promise.index()].stage == Stage::Parked {
            let error = Error::invalid("a promise was resolved with an event that waits for that promise");
            self.abort(promise, error.at(self.ops[promise.index()].location));
            self.advance();
        }
    }
}
