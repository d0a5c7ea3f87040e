//! What a script means: its steps, one after another, on one vector.

use super::script::{LEN, Line, Number, Scope, Source, Step};
use crate::cases::programs::tools::Way;

/// An array is the index of its first element.
type Names = Scope<usize, i32>;

struct Machine {
    memory: Vec<i32>,
    scalar: i32,
    steps_left: usize,
}

/// The inputs, joined, after the script has run on them, unless it takes more than `most_steps`.
pub fn run(script: &[Step], inputs: &[i32], scalar: i32, most_steps: usize) -> Option<Vec<i32>> {
    let scope = Scope {
        arrays: (0..inputs.len()).step_by(LEN).map(|start| (start, LEN)).collect(),
        counters: Vec::new(),
    };
    let mut machine = Machine { memory: inputs.to_vec(), scalar, steps_left: most_steps };
    machine.body(script, &scope)?;
    Some(machine.memory[..inputs.len()].to_vec())
}

fn places<const N: usize>(scope: &Names, picks: [super::script::Pick; N], len: usize) -> ([usize; N], usize) {
    let (parts, len) = scope.parts(picks, len);
    (parts.map(|(array, start)| array + start), len)
}

impl Machine {
    fn body(&mut self, steps: &[Step], scope: &Names) -> Option<()> {
        steps.iter().try_for_each(|step| self.step(step, scope))
    }

    fn step(&mut self, step: &Step, scope: &Names) -> Option<()> {
        self.steps_left = self.steps_left.checked_sub(1)?;
        match *step {
            Step::Fill { to, len, value } => {
                let (([to], len), value) = (places(scope, [to], len), self.number(value, scope));
                self.memory[to..to + len].fill(value);
            }
            Step::Copy { to, from, len } => {
                let ([to, from], len) = places(scope, [to, from], len);
                self.memory.copy_within(from..from + len, to);
            }
            Step::Blend { to, from, len, addend } => {
                let (([to, from], len), addend) =
                    (places(scope, [to, from], len), self.number(addend, scope));
                Way::Kernel.apply(&mut self.memory, to, from, len, addend);
            }
            Step::Combine { way, to, from, len } => {
                let ([to, from], len) = places(scope, [to, from], len);
                way.apply(&mut self.memory, to, from, len, 1);
            }
            Step::Scratch { len, value, ref body } => {
                let scope = scope.with_arrays([(self.memory.len(), len)]);
                self.memory.extend(vec![value; len]);
                self.body(body, &scope)?;
            }
            Step::Repeat { count, ref body } => {
                (0..self.line(count, scope))
                    .try_for_each(|i| self.body(body, &scope.with_counter(i as i32)))?;
            }
            Step::While { count, ref body, .. } => (0..count).try_for_each(|_| self.body(body, scope))?,
            Step::Branch { index, ref arms } => {
                let arm = usize::try_from(self.line(index, scope)).ok().and_then(|index| arms.get(index));
                self.body(arm.or(arms.last())?, scope)?;
            }
            Step::Sliced { ref windows, ref body } => {
                let scope = scope.with_arrays(windows.iter().map(|&(array, len, offset)| {
                    let (start, whole) = scope.array(array);
                    let len = len.min(whole);
                    (start + self.line(offset, scope).clamp(0, (whole - len) as i64) as usize, len)
                }));
                self.body(body, &scope)?;
            }
        }
        Some(())
    }

    fn number(&self, number: Number, scope: &Names) -> i32 {
        match number {
            Number::Constant(value) => value,
            Number::Scalar => self.scalar,
            Number::Counter(which) => scope.counter(which).unwrap_or(0),
        }
    }

    fn line(&self, line: Line, scope: &Names) -> i64 {
        let element = |pick| self.memory[places(scope, [pick], 1).0[0]];
        let x = match line.source {
            Source::Constant => 0,
            Source::Scalar => self.scalar,
            Source::Counter(which) => scope.counter(which).unwrap_or(0),
            Source::Device(pick) => element(pick),
            Source::Narrow(pick) => (element(pick) as i8).into(),
        };
        line.start + line.stride * i64::from(x)
    }
}
