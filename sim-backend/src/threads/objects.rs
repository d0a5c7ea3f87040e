//! What the scheduler knows of the user's locks, condition variables and channels.

use super::{Awaited, Caller, Member, Occasion, ThreadId, Wake};
use crate::threads::plan::Rotation;

/// Each thread that holds a lock, and where it took it.
pub(crate) type Holders = Vec<(ThreadId, Caller)>;

/// Something of the user's that a thread waits for, as a deadlock's report describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Object {
    pub address: usize,
    pub noun: &'static str,
    /// What is wrong with it, if no thread holds it.
    pub complaint: &'static str,
    pub made: Option<Caller>,
}

/// How a thread wants a lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Claim {
    Mutex,
    Read,
    Write,
}

impl Claim {
    fn on(self, address: usize) -> Awaited {
        let noun = match self {
            Self::Mutex => "a mutex",
            Self::Read => "a lock to read",
            Self::Write => "a lock to write",
        };
        Awaited::Object(Object { address, noun, complaint: "is never released", made: None })
    }
}

/// A scheduled thread's hold on a lock. It is dropped just after the real one.
pub(crate) struct Held {
    member: Member,
    address: usize,
}

impl Member {
    /// A switch point before a call that the user made here.
    pub fn step(&self, at: Caller) {
        self.note(|thread| thread.at = Some(at));
        self.switch(false);
    }

    /// The same for a call that only looks, of which an endless loop is a deadlock.
    pub fn poll(&self, at: Caller) {
        self.note(|thread| thread.at = Some(at));
        self.count_round(None);
        self.switch(false);
    }

    /// A number below `count`, as part of the schedule.
    pub fn pick(&self, count: usize) -> usize {
        self.enter().decide(
            self.id,
            Occasion::Number,
            Rotation { sorted: &Vec::from_iter(0..count), first: 0 },
        )
    }

    pub fn note_awaited(&self, object: Object) {
        self.note(|thread| thread.note_awaited(Awaited::Object(object)));
    }

    /// Takes a lock, asleep while another of the run's threads has it. For any other holder it must `block`.
    pub fn acquire<G>(
        self,
        (address, claim): (usize, Claim),
        at: Caller,
        attempt: impl Fn() -> Option<G>,
        block: impl FnOnce() -> G,
    ) -> (G, Held) {
        self.poll(at);
        let guard = loop {
            let is_writer = |thread: &super::state::Thread| thread.awaits.contains(&Claim::Write.on(address));
            let gives_way = claim == Claim::Read && self.enter().threads().any(is_writer);
            if !gives_way && let Some(guard) = attempt() {
                break guard;
            }
            let mut state = self.enter();
            if !state.holders.contains_key(&address) {
                drop(state);
                break block();
            }
            state.thread(self.id).awaits = vec![claim.on(address)];
            self.sleep(state, None, Wake::Parker(address));
        };
        (guard, self.hold(address, at))
    }

    /// Notes a lock that it has just taken. It may then lose its turn, so that another's `try_lock` can fail.
    pub fn hold(self, address: usize, at: Caller) -> Held {
        self.enter().holders.entry(address).or_default().push((self.id, at));
        self.switch(false);
        Held { member: self, address }
    }
}

impl Held {
    pub fn wake_waiters(&self) {
        let mut state = self.member.threads.lock();
        state.wake(Wake::Parker(self.address));
        self.member.threads.release(state);
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let Member { threads, id } = &self.member;
        let mut state = threads.lock();
        if let Some(holders) = state.holders.get_mut(&self.address) {
            holders.iter().rposition(|(holder, _)| holder == id).map(|index| holders.remove(index));
            if holders.is_empty() {
                state.holders.remove(&self.address);
            }
        }
        state.wake(Wake::Parker(self.address));
        threads.release(state);
    }
}
