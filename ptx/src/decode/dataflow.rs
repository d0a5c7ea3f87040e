//! Where values go in a function, alike in optimised and debug builds: through copies, and through
//! the stack, whose words count as rows. It ignores branches, so it serves to recognise idioms only.

use crate::address;
use crate::ir::{Inst, Op, Operation, Preload};
use crate::lanes::{Lanes, Operands, Reg, Row};
use crate::syntax::Space;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use std::hash::{BuildHasher, Hash};

type Rows = SmallVec<[Reg; 6]>;

/// An instruction, as far as values go.
pub struct Step {
    pub kind: Kind,
    pub dst: Rows,
    /// Without its guard.
    pub src: Rows,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The destination takes the source, perhaps at another width.
    Copy,
    Compute,
    Other,
}

/// What a row holds in a few lanes, if all that the function is given and loads is random. Rows
/// that agree in this are computed alike, by whichever instructions.
pub type Sample = [u32; 8];

pub struct Dataflow {
    pub steps: Vec<Step>,
    /// For each access to memory other than the stack, its address.
    pub places: Vec<Option<Sample>>,
    /// The steps that copy to each row, or compute it.
    writers: FxHashMap<Reg, Vec<usize>>,
}

fn random(seed: impl Hash) -> Sample {
    let seed = rustc_hash::FxBuildHasher.hash_one(seed);
    std::array::from_fn(|lane| rustc_hash::FxBuildHasher.hash_one((lane, seed, lane)) as u32)
}

fn evaluate(operation: &Operation, sources: &[Sample], results: usize) -> Vec<Sample> {
    let mut rows = vec![Row::ZERO; sources.len() + results];
    rows.iter_mut().zip(sources).for_each(|(row, sample)| row[..sample.len()].copy_from_slice(sample));
    let (middle, end) = (sources.len() as Reg, rows.len() as Reg);
    let operands = &Operands { dst: (middle..end).collect(), src: (0..middle).collect() };
    operation.evaluate(Lanes { rows: &mut rows, operands, active: 0xff });
    rows[sources.len()..].iter().map(|row| std::array::from_fn(|lane| row[lane])).collect()
}

impl Dataflow {
    pub fn new(code: &[Inst], preloads: &[Option<Preload>]) -> Self {
        let steps: Vec<_> = code.iter().map(|inst| step(inst, preloads)).collect();
        let (mut samples, mut writers) =
            (FxHashMap::<Reg, Sample>::default(), FxHashMap::<_, Vec<_>>::default());
        let mut places = Vec::with_capacity(code.len());
        for (pc, (inst, step)) in code.iter().zip(&steps).enumerate() {
            let sample = |row: &Reg| match preloads.get(*row as usize) {
                Some(&Some(Preload::Constant(value))) => [value; 8],
                _ => samples.get(row).copied().unwrap_or_else(|| random(row)),
            };
            let sources: Vec<_> = step.src.iter().map(sample).collect();
            let access = inst.op.access().filter(|_| step.kind == Kind::Other);
            places.push(access.map(|it| sources[0].map(|base| base.wrapping_add(it.offset as u32))));
            let results = match (&inst.op, step.kind) {
                (Op::Compute(operation), _) => evaluate(operation, &sources, step.dst.len()),
                (_, Kind::Copy) => sources,
                (Op::Load(_), _) => (0..step.dst.len()).map(|nth| random((places[pc], nth))).collect(),
                _ => (0..step.dst.len()).map(|nth| random((pc, nth))).collect(),
            };
            samples.extend(step.dst.iter().copied().zip(results));
            if step.kind != Kind::Other {
                step.dst.iter().for_each(|&row| writers.entry(row).or_default().push(pc));
            }
        }
        Self { steps, places, writers }
    }

    /// `rows`, and every row that is copied or computed from them.
    pub fn derived(&self, rows: impl Iterator<Item = Reg>) -> FxHashSet<Reg> {
        let mut readers = FxHashMap::<Reg, Vec<&Step>>::default();
        for step in self.steps.iter().filter(|step| step.kind != Kind::Other) {
            step.src.iter().for_each(|&row| readers.entry(row).or_default().push(step));
        }
        let (mut pending, mut found) = (Vec::from_iter(rows), FxHashSet::default());
        while let Some(row) = pending.pop() {
            if found.insert(row) {
                pending.extend(readers.get(&row).into_iter().flatten().flat_map(|step| &step.dst));
            }
        }
        found
    }

    /// `rows`, and every row that they come from by steps that `pass`.
    pub fn sources(&self, rows: impl Iterator<Item = Reg>, pass: impl Fn(Kind) -> bool) -> FxHashSet<Reg> {
        let (mut pending, mut found) = (Vec::from_iter(rows), FxHashSet::default());
        while let Some(row) = pending.pop() {
            if found.insert(row) {
                let writers = self.writers.get(&row).into_iter().flatten().map(|&pc| &self.steps[pc]);
                pending.extend(writers.filter(|step| pass(step.kind)).flat_map(|step| &step.src));
            }
        }
        found
    }
}

fn step(inst: &Inst, preloads: &[Option<Preload>]) -> Step {
    let (dst, src) = (Rows::from_slice(&inst.operands.dst), Rows::from_slice(&inst.operands.src));
    match (&inst.op, stack_words(inst, preloads)) {
        (Op::Load(_), Some(words)) => Step { kind: Kind::Copy, dst, src: words },
        (Op::Store(_), Some(words)) => Step { kind: Kind::Copy, dst: words, src: src[2..].into() },
        (Op::Compute(Operation::Mov | Operation::Mov64), _) => Step { kind: Kind::Copy, dst, src },
        (Op::Compute(operation), _) if operation.resizes() => Step { kind: Kind::Copy, dst, src },
        (Op::Compute(..) | Op::Collective(_), _) => Step { kind: Kind::Compute, dst, src },
        _ => Step { kind: Kind::Other, dst, src },
    }
}

/// The addresses of the words of local memory that an access is known to touch. No row is as high.
fn stack_words(inst: &Inst, preloads: &[Option<Preload>]) -> Option<Rows> {
    let access = inst.op.access()?;
    let constant = |nth: usize| match preloads[inst.operands.src[nth] as usize] {
        Some(Preload::Constant(value)) => Some(value),
        _ => None,
    };
    let start = constant(0)?.wrapping_add(access.offset as u32);
    let is_windowed = access.space == Space::Local || constant(1) == Some(address::WINDOW);
    (is_windowed && address::slot_at(start).0 == Space::Local)
        .then(|| (0..access.width.div_ceil(4)).map(|word| start + 4 * word).collect())
}
