//! Which requests run, and which pages they have. It is plain data, with no lock and no device.

use std::collections::VecDeque;

use greenroom::{Error, ErrorKind, Result};
use greenroom_gpt2::Config;
use tokio::sync::mpsc::UnboundedSender;

/// A request fails when this many steps have, with no token for it in between.
const MOST_FAILURES: u32 = 8;
/// Stands in a row for a token that has been chosen, and that the host has not seen yet.
const LATEST: i32 = -1;

/// How much an engine takes on.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most requests that run at once. Others wait.
    pub sequences: usize,
    /// The most tokens that one step reads. A longer prompt takes several.
    pub rows: usize,
    /// The positions in a page of the cache.
    pub page_length: usize,
    /// The pages of the cache. By default, as many as the client's memory limit leaves room for.
    pub pages: Option<usize>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { sequences: 32, rows: 512, page_length: 16, pages: None }
    }
}

impl Limits {
    pub(crate) fn pages_for(&self, positions: usize) -> usize {
        positions.div_ceil(self.page_length)
    }
}

/// What an engine is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "http", derive(serde::Serialize))]
pub struct Stats {
    /// Requests that wait for a slot or for pages.
    pub waiting: usize,
    /// Requests that have them.
    pub running: usize,
    /// The pages of the cache.
    pub pages: usize,
    /// Those that no request has.
    pub free_pages: usize,
    /// How often a request has given up its pages to an older one.
    pub preemptions: u64,
}

struct Request {
    id: u64,
    /// The prompt, and what has been sent.
    tokens: Vec<u32>,
    /// How many of those it ends with.
    end: usize,
    failures: u32,
    sender: UnboundedSender<Result<u32>>,
}

struct Sequence {
    request: Request,
    /// New at each admission, so that a result from before a preemption finds nobody.
    ticket: u64,
    slot: usize,
    pages: Vec<i32>,
    /// The positions that steps have been given.
    fed: usize,
}

/// The work of one step.
pub struct Batch {
    /// It changes when the cache's contents are lost.
    pub epoch: u64,
    /// A token, its position and its slot.
    pub rows: Vec<[i32; 3]>,
    pub picks: Vec<Pick>,
    /// For each slot, its pages.
    pub tables: Vec<i32>,
}

/// A row after which a token is chosen.
pub struct Pick {
    pub row: usize,
    slot: usize,
    ticket: u64,
}

pub struct Batcher {
    config: Config,
    limits: Limits,
    /// Both are oldest first, and all that run are older than all that wait.
    running: Vec<Sequence>,
    waiting: VecDeque<Request>,
    free_slots: Vec<usize>,
    free_pages: Vec<i32>,
    pages: usize,
    numbers_given: u64,
    epoch: u64,
    preemptions: u64,
}

impl Batcher {
    pub fn new(config: Config, limits: Limits, pages: usize) -> Self {
        Self {
            config,
            limits,
            running: Vec::new(),
            waiting: VecDeque::new(),
            free_slots: (0..limits.sequences).collect(),
            free_pages: (0..pages as i32).collect(),
            pages,
            numbers_given: 0,
            epoch: 0,
            preemptions: 0,
        }
    }

    pub fn stats(&self) -> Stats {
        let Self { pages, preemptions, .. } = *self;
        Stats {
            waiting: self.waiting.len(),
            running: self.running.len(),
            pages,
            free_pages: self.free_pages.len(),
            preemptions,
        }
    }

    /// Queues a request whose prompt has been checked, and gives its id.
    pub fn add(&mut self, tokens: Vec<u32>, max_tokens: usize, sender: UnboundedSender<Result<u32>>) -> u64 {
        let (id, end) =
            (self.number(), tokens.len().saturating_add(max_tokens).min(self.config.positions + 1));
        if max_tokens > 0 {
            self.waiting.push_back(Request { id, tokens, end, failures: 0, sender });
        }
        id
    }

    /// Its pages are free at once: any step that is given them comes after those that still use them.
    pub fn cancel(&mut self, id: u64) {
        self.waiting.retain(|request| request.id != id);
        if let Some(index) = self.running.iter().position(|it| it.request.id == id) {
            self.retire(index);
        }
    }

    /// The next step, unless nothing can be done until a request or a result comes.
    pub fn plan(&mut self) -> Option<Batch> {
        self.grow();
        self.admit();
        let (limits, table_length) = (self.limits, self.limits.pages_for(self.config.positions));
        let (mut rows, mut picks, mut tables) =
            (Vec::new(), Vec::new(), vec![0; limits.sequences * table_length]);
        for Sequence { request, ticket, slot, pages, fed } in &mut self.running {
            let wanted = request.tokens.len().max(*fed + 1).min(request.end - 1);
            let until = wanted.min(pages.len() * limits.page_length).min(*fed + limits.rows - rows.len());
            let token = |position| request.tokens.get(position).map_or(LATEST, |&token: &u32| token as i32);
            rows.extend((*fed..until).map(|position| [token(position), position as i32, *slot as i32]));
            if until > *fed && until >= request.tokens.len() {
                picks.push(Pick { row: rows.len() - 1, slot: *slot, ticket: *ticket });
            }
            tables[*slot * table_length..][..pages.len()].copy_from_slice(pages);
            *fed = until;
        }
        (!rows.is_empty()).then_some(Batch { epoch: self.epoch, rows, picks, tables })
    }

    /// Takes a step's result: each slot's latest token. Results come in the order of their steps.
    pub fn finish(&mut self, batch: &Batch, result: Result<Vec<i32>>) {
        match result {
            _ if batch.epoch != self.epoch => {}
            Ok(latest) => {
                batch.picks.iter().for_each(|pick| self.deliver(pick.ticket, latest[pick.slot] as u32))
            }
            Err(error) => self.start_over(&error),
        }
    }

    /// Ends every request with an error.
    pub fn fail_all(&mut self, error: &Error) {
        while !self.running.is_empty() {
            self.preempt_youngest();
        }
        self.waiting.drain(..).for_each(|request| _ = request.sender.send(Err(error.clone())));
    }

    /// Gives a page to each sequence that has filled its last. The youngest pays for it, or waits if it is the one that asks.
    fn grow(&mut self) {
        let mut index = 0;
        while let Some(Sequence { request, pages, fed, .. }) = self.running.get(index) {
            if *fed == pages.len() * self.limits.page_length && *fed < request.end - 1 {
                if self.free_pages.is_empty() && index + 1 < self.running.len() {
                    self.preempt_youngest();
                    self.preemptions += 1;
                }
                self.running[index].pages.extend(self.free_pages.pop());
            }
            index += 1;
        }
    }

    /// Starts requests in order, while that leaves a page for each that runs already.
    fn admit(&mut self) {
        while let Some(needed) = self.waiting.front().map(|it| self.limits.pages_for(it.tokens.len()))
            && needed + self.running.len() <= self.free_pages.len()
            && let Some(slot) = self.free_slots.pop()
        {
            let request = self.waiting.pop_front().expect("it has a front");
            let (ticket, pages) = (self.number(), self.free_pages.split_off(self.free_pages.len() - needed));
            self.running.push(Sequence { request, ticket, slot, pages, fed: 0 });
        }
    }

    fn deliver(&mut self, ticket: u64, token: u32) {
        let Some(index) = self.running.iter().position(|it| it.ticket == ticket) else { return };
        let request = &mut self.running[index].request;
        request.tokens.push(token);
        request.failures = 0;
        let is_wanted = Some(token) != self.config.stop_token && request.sender.send(Ok(token)).is_ok();
        if !is_wanted || request.tokens.len() == request.end {
            self.retire(index);
        }
    }

    /// A failed step takes the cache with it, so each running request is read again from its tokens.
    /// A refusal is not retried: it is a bug here, which that would hide.
    fn start_over(&mut self, error: &Error) {
        self.epoch += 1;
        while let Some(sequence) = self.running.last_mut() {
            sequence.request.failures += 1;
            if sequence.request.failures < MOST_FAILURES && error.kind() != ErrorKind::InvalidArgument {
                self.preempt_youngest();
            } else {
                _ = self.retire(self.running.len() - 1).sender.send(Err(error.clone()));
            }
        }
    }

    fn preempt_youngest(&mut self) {
        let request = self.retire(self.running.len() - 1);
        self.waiting.push_front(request);
    }

    fn retire(&mut self, index: usize) -> Request {
        let Sequence { request, slot, pages, .. } = self.running.remove(index);
        self.free_slots.push(slot);
        self.free_pages.extend(pages);
        request
    }

    fn number(&mut self) -> u64 {
        self.numbers_given += 1;
        self.numbers_given
    }
}
