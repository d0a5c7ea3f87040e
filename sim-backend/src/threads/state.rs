//! The threads of one run, as plain data: who has the turn, who sleeps, and when time moves.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Condvar};

use greenroom_model::Error;

use super::plan::{Decision, Moment, Occasion, Options, Plan};
use super::{Caller, ThreadId};
use crate::host::VirtualTime;

/// A thread that passes this many switch points in one turn may be spinning, and gives way.
const LONGEST_TURN: u64 = 1000;
/// The virtual nanoseconds between switch points. They lengthen while nobody blocks, so that a loop
/// which spins until a distant time ends.
const POINT_NANOS: u64 = 100;
const MOST_AWAITED: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Ready,
    Asleep {
        until: Option<u64>,
        on: Wake,
    },
    /// It blocked or spun where the scheduler cannot see, and lost its turn.
    Outside,
}

/// What ends a sleep before its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wake {
    /// The parker at this address.
    Parker(usize),
    /// Anything that a polling loop at this place might want to see.
    News(usize),
    /// The end of one of the user's threads.
    Exit,
    /// Nothing else is left to happen.
    Silence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Awaited {
    Event { device: usize, id: u64 },
    Thread(ThreadId),
}

#[derive(Clone)]
pub(crate) struct Thread {
    pub id: ThreadId,
    pub name: String,
    /// Otherwise it is the runtime's, for which sleeping for ever is normal.
    pub is_users: bool,
    /// The machine that it runs on. The test's own is 0.
    pub place: usize,
    /// Only `set_status` changes it.
    pub status: Status,
    pub at: Option<Caller>,
    pub awaits: Vec<Awaited>,
    /// It must unwind when it next gets the turn.
    pub(super) doomed: bool,
    /// Whether it is running code that might block unseen.
    pub(super) watched: bool,
    /// Where the operating system says what it is doing.
    pub(super) stat: Option<PathBuf>,
    pub(super) turn: Arc<Condvar>,
    points: u64,
}

impl Thread {
    pub(super) fn note_awaited(&mut self, awaited: Awaited) {
        if self.awaits.len() < MOST_AWAITED && !self.awaits.contains(&awaited) {
            self.awaits.push(awaited);
        }
    }
}

/// What a run has to tell afterwards.
#[derive(Default)]
pub(crate) struct Record {
    /// The first panic or deadlock.
    pub failure: Option<Error>,
    /// Why the operating system had a say in the schedule, if it did.
    pub escape: Option<String>,
    /// Only if they were asked for, as are `names`.
    pub decisions: Vec<Decision>,
    /// Each thread's name, by its id.
    pub names: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Running,
    /// Nobody gets the turn while a deadlock is looked into.
    Frozen,
    /// A deadlock has been found.
    Unwinding,
    Over,
}

pub(super) struct State {
    /// The living ones, in order of creation.
    pub threads: Vec<Thread>,
    pub holder: Option<ThreadId>,
    pub phase: Phase,
    pub record: Record,
    /// Changes whenever anybody calls in.
    pub activity: u64,
    /// Whether a thread that is not scheduled has called in.
    pub has_strangers: bool,
    /// Places whose users' threads must unwind, and whose failures do not count.
    pub crashed: BTreeSet<usize>,
    /// Places where no timer fires any more.
    pub stilled: BTreeSet<usize>,
    /// The threads by status, so that a switch costs little among thousands. `ready` is in order.
    ready: Vec<ThreadId>,
    timers: BTreeSet<(u64, ThreadId)>,
    sleepers: BTreeSet<(Wake, ThreadId)>,
    outsiders: BTreeSet<ThreadId>,
    plan: Plan,
    time: VirtualTime,
    keeps_decisions: bool,
    started: usize,
    points_in_turn: u64,
    points_since_block: u64,
}

impl State {
    pub fn new(plan: Plan, time: VirtualTime, keeps_decisions: bool) -> Self {
        Self {
            threads: Vec::new(),
            holder: None,
            phase: Phase::Running,
            record: Record::default(),
            activity: 0,
            has_strangers: false,
            crashed: BTreeSet::new(),
            stilled: BTreeSet::new(),
            ready: Vec::new(),
            timers: BTreeSet::new(),
            sleepers: BTreeSet::new(),
            outsiders: BTreeSet::new(),
            plan,
            time,
            keeps_decisions,
            started: 0,
            points_in_turn: 0,
            points_since_block: 0,
        }
    }

    pub fn thread(&mut self, id: ThreadId) -> &mut Thread {
        let index =
            self.threads.binary_search_by_key(&id, |thread| thread.id).expect("only living threads call in");
        &mut self.threads[index]
    }

    pub fn set_status(&mut self, id: ThreadId, status: Status) {
        self.unlist(id);
        self.thread(id).status = status;
        match status {
            Status::Ready => self.ready.insert(self.ready.partition_point(|&other| other < id), id),
            Status::Asleep { until, on } => {
                self.sleepers.insert((on, id));
                self.timers.extend(until.map(|until| (until, id)));
            }
            Status::Outside => _ = self.outsiders.insert(id),
        }
    }

    /// Forgets a thread that has ended, or never began.
    pub fn forget(&mut self, id: ThreadId) {
        self.unlist(id);
        self.threads.retain(|thread| thread.id != id);
    }

    fn unlist(&mut self, id: ThreadId) {
        match self.thread(id).status {
            Status::Ready => _ = self.ready.remove(self.ready.partition_point(|&other| other < id)),
            Status::Asleep { until, on } => {
                self.sleepers.remove(&(on, id));
                until.inspect(|&until| _ = self.timers.remove(&(until, id)));
            }
            Status::Outside => _ = self.outsiders.remove(&id),
        }
    }

    /// Makes the user's threads that `is_chosen` unwind when they next sleep, or now if they do.
    pub fn doom(&mut self, is_chosen: impl Fn(&Thread) -> bool) {
        let chosen = self.threads.iter().filter(|thread| thread.is_users && is_chosen(thread));
        for id in Vec::from_iter(chosen.map(|thread| thread.id)) {
            self.thread(id).doomed = true;
            if self.thread(id).status != Status::Outside {
                self.set_status(id, Status::Ready);
            }
        }
    }

    pub fn add(&mut self, name: impl FnOnce(ThreadId) -> String, is_users: bool, place: usize) -> ThreadId {
        let (id, name) = (self.started, name(self.started));
        self.started += 1;
        self.ready.push(id);
        self.record.names.extend(self.keeps_decisions.then(|| name.clone()));
        self.threads.push(Thread {
            id,
            name,
            is_users,
            place,
            status: Status::Ready,
            at: None,
            awaits: Vec::new(),
            doomed: is_users && self.crashed.contains(&place),
            watched: false,
            stat: None,
            turn: Arc::default(),
            points: 0,
        });
        id
    }

    /// A switch point of the thread that has the turn.
    pub fn offer_turn(&mut self, id: ThreadId, gives_way: bool) {
        self.points_in_turn += 1;
        self.points_since_block += 1;
        let step = POINT_NANOS * (1 + self.points_since_block / LONGEST_TURN);
        self.time.advance_to(self.time.now().saturating_add(step));
        let mut options = self.ready_from(id);
        if gives_way || self.points_in_turn > LONGEST_TURN {
            options.rotate_left(1);
            self.points_in_turn = 0;
        }
        let next = self.decide(id, Occasion::Preemption, options);
        self.give_turn(next);
    }

    pub fn sleep(&mut self, id: ThreadId, until: Option<u64>, on: Wake) {
        let place = self.thread(id).place;
        if !matches!(on, Wake::News(_)) {
            self.wake(Wake::News(place));
        }
        self.set_status(id, Status::Asleep { until: until.filter(|_| !self.stilled.contains(&place)), on });
        self.vacate(id);
    }

    pub fn remove(&mut self, id: ThreadId) {
        if self.thread(id).is_users {
            self.wake(Wake::Exit);
        }
        self.sleep(id, None, Wake::Parker(0));
        self.forget(id);
    }

    /// Takes the turn from a thread that will not reach a switch point by itself.
    pub fn set_aside(&mut self, id: ThreadId) {
        self.set_status(id, Status::Outside);
        // If nothing can happen meanwhile, the run still replays.
        if self.is_turn_wanted() {
            self.note_outsider();
        }
        self.vacate(id);
    }

    pub fn wake(&mut self, cause: Wake) {
        while let Some(&(_, id)) = self.sleepers.range((cause, 0)..=(cause, ThreadId::MAX)).next() {
            self.set_status(id, Status::Ready);
        }
    }

    /// Gives the turn to somebody, if nobody has it and somebody can take it.
    pub fn fill_vacancy(&mut self) {
        if self.holder.is_none()
            && let Some(&next) = self.candidates(0).first()
        {
            self.give_turn(next);
        }
    }

    /// Whether a thread beyond the scheduler's reach may yet act, so that time must not jump.
    pub fn is_real_time(&self) -> bool {
        self.has_strangers || self.has_outsider()
    }

    pub fn has_outsider(&self) -> bool {
        !self.outsiders.is_empty()
    }

    pub fn next_timer(&self) -> Option<u64> {
        self.timers.first().map(|&(time, _)| time)
    }

    /// Whether anybody would run if the holder gave way.
    pub fn is_turn_wanted(&self) -> bool {
        self.ready.iter().any(|&id| Some(id) != self.holder) || self.next_timer().is_some()
    }

    pub fn decide(&mut self, id: ThreadId, occasion: Occasion, options: Options) -> usize {
        let thread = self.thread(id);
        thread.points += 1;
        let (moment, at): (Moment, _) = ((id, thread.points), thread.at);
        if let [only] = options[..] {
            return only;
        }
        let chosen = self.plan.decide(moment, occasion, &options);
        if self.keeps_decisions {
            self.record.decisions.push(Decision { moment, occasion, options, chosen, at });
        }
        chosen
    }

    fn vacate(&mut self, id: ThreadId) {
        (self.holder, self.points_since_block) = (None, 0);
        let options = self.candidates(id + 1);
        if !options.is_empty() {
            let next = self.decide(id, Occasion::Vacancy, options);
            self.give_turn(next);
        }
    }

    /// Who can take a vacant turn. Time jumps only here, when nothing else can happen.
    fn candidates(&mut self, first: ThreadId) -> Options {
        if self.phase == Phase::Frozen {
            return Options::new();
        }
        if self.ready_from(first).is_empty() {
            match self.next_timer() {
                Some(time) if !self.is_real_time() => self.time.advance_to(time),
                None if !self.has_outsider() => self.wake(Wake::Silence),
                _ => {}
            }
        }
        self.ready_from(first)
    }

    /// The threads that can run now, starting at `first` and going round.
    fn ready_from(&mut self, first: ThreadId) -> Options {
        let now = self.time.now();
        while let Some(&(_, id)) = self.timers.first().filter(|(time, _)| *time <= now) {
            self.set_status(id, Status::Ready);
        }
        let mut ids = Options::from_slice(&self.ready);
        let earlier = ids.partition_point(|&id| id < first);
        ids.rotate_left(earlier);
        ids
    }

    fn give_turn(&mut self, id: ThreadId) {
        if self.holder.replace(id) != Some(id) {
            self.points_in_turn = 0;
            self.note_outsider();
        }
    }

    fn note_outsider(&mut self) {
        if let (Some(&id), None) = (self.outsiders.first(), &self.record.escape) {
            self.record.escape = Some(format!("{} blocked or spun outside greenroom", self.thread(id).name));
        }
    }
}
