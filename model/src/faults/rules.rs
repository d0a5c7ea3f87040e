//! The faults in force, and the counts.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use super::{BackendCall, Fault, When};

/// One device, or all.
type Scope = Option<usize>;

pub(super) enum Effect {
    Strike(Fault, When),
    GraphLimit(usize),
    Slow(String, Duration),
    Hold(String),
}

struct Rule {
    id: u64,
    scope: Scope,
    effect: Effect,
}

#[derive(Default)]
pub(super) struct Tally {
    calls: HashMap<BackendCall, u64>,
    strikes: HashMap<Fault, u64>,
    pub graphs: usize,
}

pub(super) struct Rules {
    rules: Vec<Rule>,
    added: u64,
    lost: Vec<Scope>,
    delay_ends: BTreeSet<Duration>,
    tallies: BTreeMap<usize, Tally>,
    random: ChaCha8Rng,
    /// Whether injected errors count as read from the start.
    pub is_quiet: bool,
}

fn covers(scope: Scope, device: usize) -> bool {
    scope.is_none_or(|only| only == device)
}

impl Rules {
    pub fn new(seed: u64) -> Self {
        let random = ChaCha8Rng::seed_from_u64(seed);
        let (rules, lost, delay_ends, tallies) = Default::default();
        Self { rules, added: 0, lost, delay_ends, tallies, random, is_quiet: false }
    }

    pub fn add(&mut self, scope: Scope, effect: Effect) -> u64 {
        self.added += 1;
        self.rules.push(Rule { id: self.added, scope, effect });
        self.added
    }

    pub fn remove(&mut self, id: u64) {
        self.rules.retain(|rule| rule.id != id);
    }

    pub fn clear(&mut self, scope: Scope) {
        self.rules.retain(|rule| scope.is_some() && rule.scope != scope);
    }

    pub fn last_device(&self) -> Option<usize> {
        self.rules.iter().filter_map(|rule| rule.scope).max()
    }

    pub fn lose(&mut self, scope: Scope) {
        self.lost.push(scope);
    }

    pub fn is_lost(&self, device: usize) -> bool {
        self.lost.iter().any(|&scope| covers(scope, device))
    }

    pub fn tally(&mut self, device: usize) -> &mut Tally {
        self.tallies.entry(device).or_default()
    }

    pub fn count(&mut self, device: usize, call: BackendCall) {
        *self.tally(device).calls.entry(call).or_default() += 1;
    }

    /// Decides whether `fault` strikes the present call, which counts for each of its rules.
    pub fn strike(&mut self, device: usize, fault: Fault) -> bool {
        let mut struck = false;
        self.rules.retain_mut(|rule| {
            let Effect::Strike(kind, when) = &mut rule.effect else { return true };
            if *kind != fault || !covers(rule.scope, device) {
                return true;
            }
            match when {
                When::Next | When::Nth(0 | 1) => {
                    struck = true;
                    return false;
                }
                When::Nth(left) => *left -= 1,
                When::Always => struck = true,
                When::Rate(rate) => struck |= f64::from(self.random.next_u32()) < *rate * 2f64.powi(32),
            }
            true
        });
        if struck {
            *self.tally(device).strikes.entry(fault).or_default() += 1;
        }
        struck
    }

    pub fn is_at_graph_limit(&self, device: usize) -> bool {
        let alive = self.live_graphs(Some(device));
        self.effects(device).any(|effect| matches!(effect, Effect::GraphLimit(most) if alive >= *most))
    }

    pub fn is_held(&self, device: usize, queue: &str) -> bool {
        self.effects(device).any(|effect| matches!(effect, Effect::Hold(name) if queue.contains(name)))
    }

    pub fn delay(&self, device: usize, queue: &str) -> Option<Duration> {
        let delay = |effect: &Effect| match effect {
            Effect::Slow(name, delay) if queue.contains(name) => Some(*delay),
            _ => None,
        };
        self.effects(device).filter_map(delay).max()
    }

    /// When a signal that is given `now` will show, if its queue is slow.
    pub fn delay_signal(&mut self, device: usize, queue: &str, now: Duration) -> Option<Duration> {
        let end = now.saturating_add(self.delay(device, queue)?);
        self.forget_delays(now);
        self.delay_ends.insert(end);
        Some(end)
    }

    pub fn next_delay_end(&mut self, now: Duration) -> Option<Duration> {
        self.forget_delays(now);
        self.delay_ends.first().copied()
    }

    fn forget_delays(&mut self, now: Duration) {
        self.delay_ends.extract_if(..=now, |_| true).for_each(drop);
    }

    pub fn calls(&self, scope: Scope, call: BackendCall) -> u64 {
        self.tallies(scope).filter_map(|tally| tally.calls.get(&call)).sum()
    }

    pub fn strikes(&self, scope: Scope, fault: Fault) -> u64 {
        self.tallies(scope).filter_map(|tally| tally.strikes.get(&fault)).sum()
    }

    pub fn live_graphs(&self, scope: Scope) -> usize {
        self.tallies(scope).map(|tally| tally.graphs).sum()
    }

    fn effects(&self, device: usize) -> impl Iterator<Item = &Effect> {
        self.rules.iter().filter(move |rule| covers(rule.scope, device)).map(|rule| &rule.effect)
    }

    fn tallies(&self, scope: Scope) -> impl Iterator<Item = &Tally> {
        self.tallies.iter().filter(move |(device, _)| covers(scope, **device)).map(|(_, tally)| tally)
    }
}
