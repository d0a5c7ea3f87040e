//! What follows from run-time sizes. The host works each such number out for a run, into a slot of its own.

use std::collections::HashMap;

use smallvec::SmallVec;

use super::number::{Base, Number};
use crate::error::ensure;
use crate::{ElementType, Result, Shape};

/// A constant times some factors.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Size {
    pub constant: u64,
    /// Sorted, so that equal sizes compare equal.
    factors: SmallVec<[Factor; 2]>,
}

/// Each names the slot of a scalar that has been found to lie within its bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Factor {
    Scalar(usize),
    /// 1 if the scalar is zero, and otherwise 0.
    IsZero(usize),
}

impl Size {
    pub fn fixed(constant: usize) -> Self {
        Self { constant: constant as u64, factors: SmallVec::new() }
    }

    pub fn of(constant: usize, factor: Factor) -> Self {
        Self { constant: constant as u64, factors: smallvec::smallvec![factor] }
    }

    pub fn is_fixed(&self) -> bool {
        self.factors.is_empty()
    }

    pub fn times(mut self, other: &Self) -> Self {
        self.constant = self.constant.saturating_mul(other.constant);
        self.factors.extend_from_slice(&other.factors);
        self.factors.sort_unstable();
        self
    }

    fn at(&self, slot: &impl Fn(usize) -> u64) -> u64 {
        self.factors.iter().fold(self.constant, |product, factor| match *factor {
            Factor::Scalar(index) => product.saturating_mul(slot(index)),
            Factor::IsZero(index) => product * u64::from(slot(index) == 0),
        })
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Formula {
    /// The size over `divisor`, rounded up, and no more than `most`.
    Quotient { size: Size, divisor: u64, most: u64 },
    /// `start + stride * scalar`, clamped so that `part` lies within `whole`.
    Offset { start: i128, stride: i128, scalar: Option<(usize, ElementType)>, whole: Size, part: Size },
}

/// The size of an argument or a result along one dimension.
#[derive(Clone, Copy)]
pub(crate) struct Rows {
    pub dim: usize,
    pub slot: usize,
    pub factor: usize,
}

impl Rows {
    pub fn shape(self, bound: &Shape, slot: impl Fn(usize) -> u64) -> Result<Shape> {
        bound.with_dim(self.dim, slot(self.slot) as usize * self.factor)
    }
}

/// The count of a loop, where the host knows it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Count {
    pub slot: usize,
    pub element_type: ElementType,
    pub start: i128,
    pub stride: i128,
}

impl Count {
    fn is_zero(&self, slot: &impl Fn(usize) -> u64) -> bool {
        self.element_type.widen(slot(self.slot)).saturating_mul(self.stride).saturating_add(self.start) <= 0
    }
}

/// A window's size and its array's, along one dimension.
#[derive(PartialEq)]
pub(super) struct Fit {
    pub part: Size,
    pub whole: Size,
    /// It need not hold in a run that skips one of these loops.
    pub loops: Vec<Count>,
}

#[derive(Default)]
pub(crate) struct Sizes {
    /// That of the first formula.
    pub first_slot: usize,
    formulas: Vec<Formula>,
    indices: HashMap<Formula, usize>,
    /// Each with what to call it.
    windows: Vec<(Fit, String)>,
}

impl Sizes {
    pub(super) fn starting_at(first_slot: usize) -> Self {
        Self { first_slot, ..Self::default() }
    }

    pub(super) fn slot_count(&self) -> usize {
        self.formulas.len()
    }

    pub(super) fn slot(&mut self, formula: Formula) -> usize {
        let index = self.indices.entry(formula).or_insert_with_key(|formula| {
            self.formulas.push(formula.clone());
            self.formulas.len() - 1
        });
        self.first_slot + *index
    }

    pub(super) fn number(&mut self, size: &Size) -> Number {
        if size.is_fixed() {
            return Number::constant(size.constant);
        }
        Number::of(Base::Slot(self.slot(Formula::Quotient {
            size: size.clone(),
            divisor: 1,
            most: u64::MAX,
        })))
    }

    /// Refuses the runs in which the part exceeds the whole.
    pub(super) fn require(&mut self, fit: Fit, describe: impl FnOnce() -> String) {
        if !self.windows.iter().any(|known| known.0 == fit) {
            self.windows.push((fit, describe()));
        }
    }

    /// The value of each formula, given those of the scalars' slots.
    pub fn evaluate(&self, slot: impl Fn(usize) -> u64) -> Result<SmallVec<[u64; 16]>> {
        for (Fit { part, whole, loops }, what) in &self.windows {
            let (part, whole) = (part.at(&slot), whole.at(&slot));
            ensure!(
                part <= whole || loops.iter().any(|count| count.is_zero(&slot)),
                "{what} would have the size {part}, where its array has {whole}"
            );
        }
        let value = |formula: &Formula| match formula {
            Formula::Quotient { size, divisor, most } => size.at(&slot).div_ceil(*divisor).min(*most),
            Formula::Offset { start, stride, scalar, whole, part } => {
                let source = scalar.map_or(0, |(index, element_type)| element_type.widen(slot(index)));
                let room = whole.at(&slot).saturating_sub(part.at(&slot));
                source.saturating_mul(*stride).saturating_add(*start).clamp(0, room.into()) as u64
            }
        };
        Ok(self.formulas.iter().map(value).collect())
    }
}
