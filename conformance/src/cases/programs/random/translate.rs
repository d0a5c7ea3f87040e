//! From a script to a program.

use greenroom::program::{Counter, Index, ScalarInput, Value};
use greenroom::{Array, Builder, Program, Result};

use super::script::{LEN, Line, Number, Pick, SCALARS, Scope, Source, Step};
use crate::cases::programs::tools::{Tools, build};
use crate::kernels::vector;

type Names = Scope<Array, Counter>;

/// It takes `inputs` vectors and a scalar, and gives the vectors back.
pub fn program(script: &[Step], inputs: usize) -> Result<Program> {
    build(|p| {
        let arrays: Vec<_> = (0..inputs).map(|_| (p.input(vector(LEN)), LEN)).collect();
        arrays.iter().for_each(|&(array, _)| p.output(array));
        Translator { scalar: p.scalar_in(SCALARS) }.body(p, script, &Scope { arrays, counters: Vec::new() });
        Ok(())
    })
}

struct Translator {
    scalar: ScalarInput,
}

fn views<const N: usize>(p: &mut Builder, scope: &Names, picks: [Pick; N], len: usize) -> [Array; N] {
    let (parts, len) = scope.parts(picks, len);
    parts.map(|(array, start)| p.view(array, 4 * start, vector(len)))
}

impl Translator {
    fn body(&self, p: &mut Builder, steps: &[Step], scope: &Names) {
        steps.iter().for_each(|step| self.step(p, step, scope));
    }

    fn step(&self, p: &mut Builder, step: &Step, scope: &Names) {
        match *step {
            Step::Fill { to, len, value } => {
                let [to] = views(p, scope, [to], len);
                p.fill(to, self.number(value, scope));
            }
            Step::Copy { to, from, len } => {
                let [to, from] = views(p, scope, [to, from], len);
                p.copy(from, to);
            }
            Step::Blend { to, from, len, addend } => {
                let [to, from] = views(p, scope, [to, from], len);
                p.blend(to, from, self.number(addend, scope));
            }
            Step::Combine { way, to, from, len } => {
                let [to, from] = views(p, scope, [to, from], len);
                p.combine(way, to, from, 1);
            }
            Step::Scratch { len, value, ref body } => {
                let scratch = p.temporary(vector(len));
                p.fill(scratch, value);
                self.body(p, body, &scope.with_arrays([(scratch, len)]));
            }
            Step::Repeat { count, ref body } => {
                let count = self.line(p, count, scope);
                p.repeat(count, |p, i| self.body(p, body, &scope.with_counter(i)));
            }
            Step::While { count, on_flag, ref body } => {
                let (left, more) = (p.temporary("i32[]"), p.temporary("bool[]"));
                p.fill(left, count);
                p.fill(more, count > 0);
                p.repeat_while(if on_flag { more } else { left }, |p| {
                    self.body(p, body, scope);
                    p.count_down(left, more);
                });
            }
            Step::Branch { index, ref arms } => {
                let index = self.line(p, index, scope);
                p.branch(index, arms.len(), |p, arm| self.body(p, &arms[arm], scope));
            }
            Step::Sliced { ref windows, ref body } => {
                let slices = windows.iter().map(|&(array, len, offset)| {
                    let (array, whole) = scope.array(array);
                    (array.slice([self.line(p, offset, scope)], [len.min(whole)]), len.min(whole))
                });
                let (slices, lens): (Vec<_>, Vec<_>) = slices.unzip();
                p.sliced(slices, |p, arrays| {
                    self.body(p, body, &scope.with_arrays(arrays.into_iter().zip(lens)))
                });
            }
        }
    }

    fn number(&self, number: Number, scope: &Names) -> Value {
        match number {
            Number::Constant(value) => value.into(),
            Number::Scalar => self.scalar.into(),
            Number::Counter(which) => scope.counter(which).map_or(0.into(), Value::from),
        }
    }

    fn line(&self, p: &mut Builder, line: Line, scope: &Names) -> Index {
        let x = match line.source {
            Source::Constant => Index::from(0),
            Source::Scalar => self.scalar.into(),
            Source::Counter(which) => scope.counter(which).map_or(0.into(), Index::from),
            Source::Device(pick) => views(p, scope, [pick], 1)[0].into(),
            Source::Narrow(pick) => {
                let [element] = views(p, scope, [pick], 1);
                p.view(element, 0, "i8[]").into()
            }
        };
        x * line.stride + line.start
    }
}
