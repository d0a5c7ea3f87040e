//! Who is alive. A process that starts as a node claims that node's next *incarnation*, and counts
//! up a heartbeat for as long as it lives.

use std::sync::Arc;
use std::time::Duration;

use prost::Message;

use super::ClusterOptions;
use super::board::Board;
use super::record::{records, unique_token};
use crate::backend::host::Parker;

use crate::sync::atomic::{AtomicBool, Ordering};
use crate::{Error, ErrorKind, Result};

/// A process whose node is taken listens for this many heartbeats before it takes over.
const BEATS_TO_LISTEN: u32 = 3;

#[derive(Clone, PartialEq, Message)]
struct Claim {
    #[prost(fixed64, tag = "1")]
    token: u64,
}

#[derive(Clone, PartialEq, Message)]
struct Beat {
    #[prost(uint64, tag = "1")]
    count: u64,
    #[prost(bool, tag = "2")]
    is_last: bool,
}

records!(Claim = "claim", Beat = "heartbeat");

/// One process of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Life {
    pub node: usize,
    pub incarnation: u64,
}

impl Life {
    fn claim_key(self) -> String {
        format!("node/{}/{}/claim", self.node, self.incarnation)
    }

    fn beat_key(self) -> String {
        format!("node/{}/{}/heartbeat", self.node, self.incarnation)
    }

    fn next(self) -> Self {
        Self { incarnation: self.incarnation.saturating_add(1), ..self }
    }

    pub fn has_successor(self, board: &Board) -> Result<bool> {
        Ok(board.get::<Claim>(&self.next().claim_key())?.is_some())
    }

    pub fn restarted(self) -> Error {
        let Self { node, incarnation } = self;
        Error::new(
            ErrorKind::Unavailable,
            format!("node {node} has restarted, so its incarnation {incarnation} is stale"),
        )
    }

    /// Becomes the next incarnation of a node, unless the last is alive.
    pub fn claim(board: &Board, options: &ClusterOptions) -> Result<Self> {
        let (mut last, claim) =
            (Self { node: options.node_id, incarnation: 0 }, Claim { token: unique_token() });
        loop {
            while board.persist(|| last.has_successor(board))? {
                last = last.next();
            }
            if last.incarnation > 0 && last.is_alive(board, options)? {
                let node = last.node;
                return Err(Error::invalid(format!(
                    "duplicate node id: another process is alive as node {node}"
                )));
            }
            last = last.next();
            if board.persist(|| board.insert(&last.claim_key(), &claim))? == claim {
                return Ok(last);
            }
        }
    }

    /// It takes two heartbeats, because one may have been on its way when the process ended.
    fn is_alive(self, board: &Board, options: &ClusterOptions) -> Result<bool> {
        let read = || board.get::<Beat>(&self.beat_key());
        let mut last = board.persist(read)?;
        for _ in 0..2 {
            if last.as_ref().is_some_and(|beat| beat.is_last) {
                return Ok(false);
            }
            let window = options.heartbeat_interval.saturating_mul(BEATS_TO_LISTEN);
            let listen =
                || board.for_at_most(window).poll(|| Ok(read()?.filter(|beat| Some(beat) != last.as_ref())));
            let Some(next) = board.persist(listen)? else { return Ok(false) };
            last = Some(next);
        }
        Ok(last.is_some_and(|beat| !beat.is_last))
    }
}

/// The thread that says that this node is alive. Dropping this tells it to say goodbye, which spares
/// the node's next process a wait.
pub(super) struct Heartbeat {
    must_stop: Arc<AtomicBool>,
    parker: Arc<dyn Parker>,
}

impl Heartbeat {
    pub fn start(board: &Board, life: Life, interval: Duration) -> Result<Self> {
        let this = Self { must_stop: Arc::new(false.into()), parker: board.host.parker() };
        let (must_stop, parker, own) = (this.must_stop.clone(), this.parker.clone(), board.clone());
        let beat = move || {
            for count in 1.. {
                let (is_last, next) =
                    (must_stop.load(Ordering::SeqCst), own.host.now().saturating_add(interval));
                if let Err(error) = own.put(&life.beat_key(), &Beat { count, is_last }) {
                    tracing::warn!(%error, "a heartbeat did not reach the store");
                }
                if is_last {
                    return;
                }
                parker.park(Some(next));
            }
        };
        board.host.spawn("greenroom-beat", Box::new(beat)).map(|()| this)
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        self.must_stop.store(true, Ordering::SeqCst);
        self.parker.unpark();
    }
}

/// Watches for the end of another node's process.
pub(super) struct Watch {
    life: Life,
    interval: Duration,
    timeout: Duration,
    beat: Option<Beat>,
    /// Since when the store has answered, and the heartbeat has not changed.
    silent_since: Option<Duration>,
    next_look: Duration,
}

impl Watch {
    /// None if the options say not to watch.
    pub fn new(life: Life, options: &ClusterOptions) -> Option<Self> {
        let (interval, timeout) = (options.heartbeat_interval, options.heartbeat_timeout);
        let watch =
            Self { life, interval, timeout, beat: None, silent_since: None, next_look: Duration::ZERO };
        (options.abort_on_failure && options.has_peers()).then_some(watch)
    }

    /// Fails once the process has restarted or died. It asks the store once for each heartbeat.
    pub fn check(&mut self, board: &Board) -> Result<()> {
        let now = board.host.now();
        if now < self.next_look {
            return Ok(());
        }
        self.next_look = now.saturating_add(self.interval);
        let news = self.life.has_successor(board).and_then(|is| Ok((is, board.get(&self.life.beat_key())?)));
        let news = news.and_then(|news| self.check_writable(board, now).map(|()| news));
        match news {
            // While the store is away nobody can be heard, so that time does not count.
            Err(_) => self.silent_since = None,
            Ok((true, beat)) => {
                self.beat = beat;
                return Err(self.life.restarted());
            }
            Ok((false, beat)) if beat != self.beat => (self.beat, self.silent_since) = (beat, Some(now)),
            Ok(_) if now - *self.silent_since.get_or_insert(now) < self.timeout => {}
            Ok(_) => {
                let message = format!(
                    "node {} is dead: it has sent no heartbeat for {:?}",
                    self.life.node, self.timeout
                );
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
        }
        Ok(())
    }

    /// Whether the process ended in good order, having finished its work.
    pub fn has_said_goodbye(&self) -> bool {
        self.beat.as_ref().is_some_and(|beat| beat.is_last)
    }

    /// A store that is full still answers reads, so a silence may be its fault and not the node's.
    fn check_writable(&self, board: &Board, now: Duration) -> Result<()> {
        let is_late = self.silent_since.is_some_and(|since| now - since >= self.interval.saturating_mul(2));
        if is_late { board.put("probe", &Beat::default()) } else { Ok(()) }
    }
}
