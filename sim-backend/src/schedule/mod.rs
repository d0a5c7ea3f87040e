//! When submitted work runs, and in which of the allowed orders.
//!
//! Uniform choices rarely leave one queue far behind, and that is where ordering bugs show. So each
//! simulation first draws a style, and many styles are extreme.

mod chooser;

pub use chooser::Chooser;

/// How many polls of a busy queue it takes, on average, to move a lazy device.
const LAZY_POLLS: usize = 128;
/// How many picks a ranking of the queues lasts, on average.
const RANKING_LIFE: usize = 64;
/// Further queues share these ranks, so that a new ranking is cheap.
const MOST_RANKS: usize = 61;

/// A pick is among at most this many queues, so that its cost does not grow with the devices.
pub(crate) const MOST_CANDIDATES: usize = 16;

/// How soon submitted work runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pace {
    /// Before the call that submits it returns, unless it is a kernel that may be waiting for other work.
    Eager,
    /// When the host waits for something, or keeps polling.
    Lazy,
    /// In bursts, at any submission or poll.
    Mixed,
}

#[derive(Clone, Copy)]
enum Order {
    Oldest,
    Newest,
    Any,
}

pub(crate) struct Scheduler {
    chooser: Chooser,
    pace: Pace,
    /// A mixed pace runs a burst at one chance in this many.
    odds: usize,
    nodes: Order,
    /// In styles that favour some queues over others, the rank of each queue seen so far.
    ranks: Option<Vec<usize>>,
}

impl Scheduler {
    pub fn new(mut chooser: Chooser, pace: Option<Pace>) -> Self {
        let drawn = [Pace::Lazy, Pace::Mixed, Pace::Eager, Pace::Mixed, Pace::Lazy][chooser.below(5)];
        let odds = 2 << chooser.below(4);
        let nodes = [Order::Oldest, Order::Newest, Order::Any, Order::Any][chooser.below(4)];
        let ranks = (chooser.below(2) == 1).then(Vec::new);
        Self { chooser, pace: pace.unwrap_or(drawn), odds, nodes, ranks }
    }

    pub fn seed(&self) -> Option<u64> {
        self.chooser.seed()
    }

    /// How many steps to run now that work has been added.
    pub fn steps_after_submit(&mut self) -> usize {
        match self.pace {
            Pace::Eager => usize::MAX,
            Pace::Lazy => 0,
            Pace::Mixed => self.burst(self.odds),
        }
    }

    /// How many steps to run for a poll of a busy queue. Polling alone finishes work in the end.
    pub fn steps_for_poll(&mut self) -> usize {
        self.burst(if self.pace == Pace::Lazy { LAZY_POLLS } else { self.odds })
    }

    fn burst(&mut self, odds: usize) -> usize {
        if self.chooser.below(odds) == 0 { 1 << self.chooser.below(5) } else { 0 }
    }

    /// Where the search for candidates starts, among so many queues that have work.
    pub fn first_candidate(&mut self, busy: usize) -> usize {
        if busy > MOST_CANDIDATES { self.chooser.below(busy) } else { 0 }
    }

    /// Picks one of the queues that can run.
    pub fn pick_queue(&mut self, runnable: &[usize]) -> Option<usize> {
        let (Some(ranks), [_, .., last]) = (&mut self.ranks, runnable) else {
            return runnable.get(self.chooser.below(runnable.len())).copied();
        };
        if self.chooser.below(RANKING_LIFE) == 1 {
            ranks.clear();
        }
        while ranks.len() <= (*last).min(MOST_RANKS - 1) {
            ranks.push(self.chooser.below(256));
        }
        runnable.iter().copied().max_by_key(|&queue| ranks[queue % MOST_RANKS])
    }

    /// Picks a position among the `ready` nodes of a graph, of which there is at least one.
    pub fn pick_node(&mut self, ready: usize) -> usize {
        match self.nodes {
            Order::Oldest => 0,
            Order::Newest => ready - 1,
            Order::Any => self.chooser.below(ready),
        }
    }

    /// Picks one of so many things that could go on.
    pub fn pick(&mut self, count: usize) -> usize {
        self.chooser.below(count)
    }

    /// Whether `activemask` may leave out lanes that took the same branch. It may under odd seeds.
    pub fn splits_active_masks(&self) -> bool {
        self.seed().is_some_and(|seed| seed % 2 == 1)
    }

    /// The seed for the order of one kernel's blocks and warps.
    pub fn kernel_seed(&mut self) -> u64 {
        self.chooser.below(1 << 16) as u64
    }
}
