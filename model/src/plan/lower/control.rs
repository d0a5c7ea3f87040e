//! Loops and branches.

use super::{CounterValue, Lowerer};
use crate::backend::{Access, Action};
use crate::plan::builtin::{BUILTINS, LOOP_FLAG_OFFSET, LOOP_STATE_BYTES};
use crate::plan::number::{Location, Number};
use crate::plan::sizes::Count;
use crate::plan::tape::{Item, Work};
use crate::program::narrowing::CounterLimit;
use crate::program::{Array, Body, Counter, Grid, Index, Kernel, Op, Source, Strategy};
use crate::{ElementType, Result};

/// The most steps that one loop may be unrolled to. A chained node costs a sixth of an iteration
/// of a loop node, but every node costs some microseconds to instantiate.
const UNROLLED_STEPS: u64 = 4096;
/// The most steps in one pass of a loop that is unrolled in part.
const STEPS_IN_A_PASS: u64 = 32;
const ITERATIONS_IN_A_PASS: u64 = 16;
/// No loop is unrolled once the program has grown to this many steps.
const PROGRAM_STEPS: u64 = 1 << 17;
/// What a conditional node weighs, in steps, on top of its bodies.
const CONDITIONAL_STEPS: u64 = 8;

/// A pass of a while loop repeats a small body up to this many commands, its tests included.
const GATED_COMMANDS: usize = 8;
/// A kernel that is gated off still starts all its blocks.
const GATED_BLOCKS: u64 = 1024;

/// About how many steps a body unrolls to.
fn weight(body: &Body) -> u64 {
    let of_step = |op: &Op| {
        let inner = op.bodies().iter().map(weight).fold(0, u64::saturating_add);
        match op {
            Op::Repeat { count, .. } => match inner
                .saturating_mul(count.start.clamp(0, u64::MAX.into()) as u64)
            {
                unrolled @ ..=UNROLLED_STEPS if count.source.is_none() => unrolled,
                _ => inner.saturating_mul(iterations_in_a_pass(inner)).saturating_add(2 * CONDITIONAL_STEPS),
            },
            Op::While { .. } | Op::Branch { .. } => inner.saturating_add(CONDITIONAL_STEPS),
            _ => inner,
        }
    };
    body.steps.iter().map(|step| of_step(&step.op).max(1)).fold(0, u64::saturating_add)
}

fn iterations_in_a_pass(weight: u64) -> u64 {
    (STEPS_IN_A_PASS / weight.max(1)).clamp(1, ITERATIONS_IN_A_PASS)
}

impl<'a> Lowerer<'a> {
    pub(super) fn repeat(&mut self, count: &Index, counter: Counter, body: &'a Body) -> Result<()> {
        let depth = self.host_counts.len();
        if let Index { source: Some(Source::Scalar(scalar)), start, stride } = *count {
            let (slot, element_type) =
                (self.scalar_slots[scalar.index], self.program.scalars[scalar.index].element_type);
            self.host_counts.push(Count { slot, element_type, start, stride });
        }
        self.counted_loop(count, counter, body).inspect(|()| self.host_counts.truncate(depth))
    }

    fn counted_loop(&mut self, count: &Index, counter: Counter, body: &'a Body) -> Result<()> {
        let weight = weight(body);
        let (index, count) = (
            count,
            if weight == 0 { Number::default() } else { self.clamped(count, i64::MAX as u64, 1, false)? },
        );
        let (fixed, most) = (count.as_constant(), count.constant + count.reach() as u64);
        let limit =
            (most > CounterLimit::LEAST).then(|| CounterLimit::of(self.program, counter, body)).flatten();
        let mut device_limit = None;
        match (limit.filter(|limit| most > limit.iterations), fixed, index.source) {
            (None, ..) => {}
            (Some(limit), Some(count), _) => limit.check(count.into())?,
            (Some(limit), _, Some(Source::Scalar(scalar))) => {
                let rule = self.scalar_rules[self.scalar_slots[scalar.index]].as_mut();
                rule.expect("every scalar has a rule").loops.push((*index, limit));
            }
            (Some(limit), ..) => device_limit = Some(Number::constant(limit.iterations)),
        }
        let room = PROGRAM_STEPS.saturating_sub(self.visited as u64).min(UNROLLED_STEPS);
        if fixed.is_some_and(|count| count <= 1 || count.saturating_mul(weight) <= room) {
            self.decide(Strategy::Unrolled);
            return self.iterations(counter, body, 0..most, None);
        }

        let pass = if room < 2 * STEPS_IN_A_PASS || most < 4 {
            1
        } else {
            iterations_in_a_pass(weight).min(most / 2)
        };
        if pass > 1 {
            self.decide(Strategy::UnrolledInPart { iterations: pass as usize });
        }
        let state = self.scratch(LOOP_STATE_BYTES);
        self.step_loop(&BUILTINS.loop_start, &state, count, pass)?;
        if let Some(limit) = device_limit {
            self.builtin(&BUILTINS.check_count, Grid::new(1, 1), [state.clone()], [limit])?;
        }
        self.passes(counter, body, &state, pass, most)?;
        match fixed {
            Some(count) => self.iterations(counter, body, count - count % pass..count, None),
            None if pass == 1 => Ok(()),
            None => {
                self.step_loop(&BUILTINS.loop_advance, &state, Number::default(), 1)?;
                self.passes(counter, body, &state, 1, most)
            }
        }
    }

    fn iterations(
        &mut self,
        counter: Counter,
        body: &'a Body,
        offsets: std::ops::Range<u64>,
        cell: Option<(Location, u64)>,
    ) -> Result<()> {
        offsets.into_iter().try_for_each(|offset| {
            self.counters[counter.index] = CounterValue { offset, cell: cell.clone() };
            self.body(body)
        })
    }

    /// A loop that runs `pass` iterations at a time, while that many of at most `most` remain.
    fn passes(
        &mut self,
        counter: Counter,
        body: &'a Body,
        state: &Location,
        pass: u64,
        most: u64,
    ) -> Result<()> {
        self.tape.open(self.tape.position);
        self.iterations(counter, body, 0..pass, Some((state.part(0, 8), most - pass)))?;
        self.step_loop(&BUILTINS.loop_advance, state, Number::constant(pass), pass)?;
        self.close_loop(state.part(LOOP_FLAG_OFFSET, 1));
        Ok(())
    }

    fn step_loop(&mut self, kernel: &Kernel, state: &Location, amount: Number, pass: u64) -> Result<()> {
        self.builtin(kernel, Grid::new(1, 1), [state.clone()], [amount, Number::constant(pass)])
    }

    pub(super) fn repeat_while(&mut self, condition: Array, body: &'a Body) -> Result<()> {
        let element_type = self.shape(condition).element_type();
        crate::error::ensure!(
            !self.is_strided(condition),
            "the condition {} is in a window that is copied to be used, and the loop would not see it change",
            self.program.describe(condition)
        );
        let condition = self.locate(condition)?.part(0, element_type.host_bytes());
        let test = |lowerer: &mut Self, flag: &Location| {
            let bits = Number::constant(element_type.bits() as u64);
            lowerer.builtin(&BUILTINS.test, Grid::new(1, 1), [condition.clone(), flag.clone()], [bits])
        };
        let is_flag = element_type.bits() == 8 && !condition.start.has_terms();
        let flag = self.scratch(1);
        if !is_flag {
            test(self, &flag)?;
        }
        self.tape.open(self.tape.position);
        self.body(body)?;
        if self.target.graphs && self.target.conditional_nodes {
            self.gated_iterations(body, &test)?;
        }
        // A loop node needs a body, even if the steps came to nothing.
        if !is_flag || self.tape.present().is_empty() {
            test(self, &flag)?;
        }
        self.close_loop(if is_flag { condition } else { flag });
        Ok(())
    }

    /// Follows a body of a few small kernels with copies that do nothing once the condition fails.
    /// A pass of a loop node costs as much as six chained kernels, and the copies share it.
    fn gated_iterations(
        &mut self,
        body: &'a Body,
        test: &dyn Fn(&mut Self, &Location) -> Result<()>,
    ) -> Result<()> {
        let Some(commands @ 1..) = self.small_launches_since(0) else { return Ok(()) };
        let (iterations, ungated) = (GATED_COMMANDS / (commands + 1), self.tape.present().len());
        for _ in 1..iterations {
            let gate = self.scratch(1);
            test(self, &gate)?;
            self.gate = Some(gate);
            self.body(body)?;
            if self.gate.take().is_none() || self.small_launches_since(ungated).is_none() {
                self.tape.present().truncate(ungated);
                return Ok(());
            }
        }
        if iterations > 1 {
            self.decide(Strategy::UnrolledInPart { iterations });
        }
        Ok(())
    }

    /// How many commands the present level has from `start` on, if all are launches of small grids.
    fn small_launches_since(&mut self, start: usize) -> Option<usize> {
        self.tape.present()[start..].iter().try_fold(0, |count, item| match &item.work {
            Work::Begin(_) => Some(count),
            Work::Command(Action::Launch(launch), _) if !launch.cooperative => {
                let largest = self.code.kernels[launch.kernel.0 as usize].launch.grid;
                let blocks = largest.into_iter().map(u64::from).fold(1, u64::saturating_mul);
                (blocks <= GATED_BLOCKS).then_some(count + 1)
            }
            _ => None,
        })
    }

    fn close_loop(&mut self, flag: Location) {
        let body = self.tape.close();
        let needs_host = self.choose_driver(body.iter());
        self.push(Work::While(body), vec![flag.used(Access::Read, 0)], &"while".into(), needs_host);
    }

    /// Whether the host has to drive a loop or a branch around `inner`.
    fn choose_driver<'i>(&mut self, mut inner: impl Iterator<Item = &'i Item>) -> bool {
        let needs_host =
            !(self.target.graphs && self.target.conditional_nodes) || inner.any(|item| item.needs_host);
        self.decide(if needs_host { Strategy::HostDriven } else { Strategy::ConditionalNode });
        needs_host
    }

    pub(super) fn branch(&mut self, index: &Index, arms: &'a [Body]) -> Result<()> {
        let last = arms.len() - 1;
        let firsts = arms.iter().scan(self.number() + 1, |next, arm| {
            let after = arm.steps.iter().fold(*next, |number, _| self.successors[number]);
            Some(std::mem::replace(next, after))
        });
        let firsts: Vec<_> = firsts.collect();
        let mut write_arm = |lowerer: &mut Self, arm: usize| lowerer.body_from(&arms[arm], firsts[arm]);
        // From -1, which stands for every negative index, to the last arm.
        let mut choice =
            self.clamped(&(*index + 1), if last == 0 { 0 } else { arms.len() as u64 }, 1, false)?;
        choice.constant = choice.constant.wrapping_sub(1);
        if let Some(arm) = choice.as_constant() {
            self.decide(Strategy::ChosenAtLoad);
            return write_arm(self, arm.min(last as u64) as usize);
        }
        let cell = match &choice.device[..] {
            [term]
                if matches!(term.element_type, ElementType::I32 | ElementType::U32)
                    && (index.start, index.stride) == (0, 1)
                    && !term.at.start.has_terms() =>
            {
                term.at.clone()
            }
            _ => self.store_index(choice)?,
        };
        self.switch(cell, arms.len(), &mut write_arm)
    }

    pub(super) fn store_index(&mut self, index: Number) -> Result<Location> {
        let cell = self.scratch(4);
        self.fill(cell.clone(), index, 4)?;
        Ok(cell)
    }

    /// Runs the arm that the `i32` in `cell` picks.
    pub(super) fn switch(
        &mut self,
        cell: Location,
        count: usize,
        write_arm: &mut dyn FnMut(&mut Self, usize) -> Result<()>,
    ) -> Result<()> {
        let (mut arms, start) = (Vec::new(), self.tape.position);
        for arm in 0..count {
            self.tape.open(start);
            write_arm(self, arm)?;
            arms.push(self.tape.close());
        }
        if arms.iter().any(|arm| !arm.is_empty()) {
            let needs_host = self.choose_driver(arms.iter().flatten());
            self.push(Work::Branch(arms), vec![cell.used(Access::Read, 0)], &"branch".into(), needs_host);
        }
        Ok(())
    }
}
