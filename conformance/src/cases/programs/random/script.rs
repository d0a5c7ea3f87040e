//! Random programs over vectors of `i32`. Any value of these types is a valid program, since
//! numbers that name something are taken modulo what is in scope, so they shrink freely.

use proptest::collection::vec;
use proptest::prelude::*;

use crate::cases::programs::tools::Way;

/// The length of each input.
pub const LEN: usize = 8;
pub const SCALARS: std::ops::RangeInclusive<i32> = -2..=20;

/// A place in one of the arrays in scope. Low numbers name the innermost.
#[derive(Clone, Copy, Debug)]
pub struct Pick {
    pub array: usize,
    pub start: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Source {
    Constant,
    Scalar,
    /// A constant where there is no loop.
    Counter(usize),
    Device(Pick),
    /// The low byte of an element, as an `i8`.
    Narrow(Pick),
}

#[derive(Clone, Copy, Debug)]
pub struct Line {
    pub source: Source,
    pub start: i64,
    pub stride: i64,
}

#[derive(Clone, Copy, Debug)]
pub enum Number {
    Constant(i32),
    Scalar,
    Counter(usize),
}

#[derive(Clone, Debug)]
pub enum Step {
    Fill {
        to: Pick,
        len: usize,
        value: Number,
    },
    Copy {
        to: Pick,
        from: Pick,
        len: usize,
    },
    Blend {
        to: Pick,
        from: Pick,
        len: usize,
        addend: Number,
    },
    Combine {
        way: Way,
        to: Pick,
        from: Pick,
        len: usize,
    },
    /// Brings a filled temporary into scope for `body`.
    Scratch {
        len: usize,
        value: i32,
        body: Vec<Step>,
    },
    Repeat {
        count: Line,
        body: Vec<Step>,
    },
    While {
        count: i32,
        on_flag: bool,
        body: Vec<Step>,
    },
    Branch {
        index: Line,
        arms: Vec<Vec<Step>>,
    },
    /// Brings windows into scope: the array, the length and the offset of each.
    Sliced {
        windows: Vec<(usize, usize, Line)>,
        body: Vec<Step>,
    },
}

/// What a step can name: arrays with their lengths, and counters.
#[derive(Clone)]
pub struct Scope<A, C> {
    pub arrays: Vec<(A, usize)>,
    pub counters: Vec<C>,
}

impl<A: Copy, C: Copy> Scope<A, C> {
    pub fn array(&self, number: usize) -> (A, usize) {
        self.arrays[self.arrays.len() - 1 - number % self.arrays.len()]
    }

    /// The array and the start of each pick, and a length up to `len` that fits them all.
    pub fn parts<const N: usize>(&self, picks: [Pick; N], len: usize) -> ([(A, usize); N], usize) {
        let len = picks.iter().map(|pick| self.array(pick.array).1).fold(len, usize::min);
        let part = |pick: Pick| (self.array(pick.array).0, pick.start % (self.array(pick.array).1 - len + 1));
        (picks.map(part), len)
    }

    pub fn counter(&self, number: usize) -> Option<C> {
        number.checked_rem(self.counters.len()).map(|index| self.counters[index])
    }

    pub fn with_arrays(&self, arrays: impl IntoIterator<Item = (A, usize)>) -> Self {
        Self { arrays: self.arrays.iter().copied().chain(arrays).collect(), counters: self.counters.clone() }
    }

    pub fn with_counter(&self, counter: C) -> Self {
        Self { arrays: self.arrays.clone(), counters: [&self.counters[..], &[counter]].concat() }
    }
}

fn pick() -> impl Strategy<Value = Pick> + Clone {
    (prop_oneof![0..2usize, 0..8usize], 0..LEN).prop_map(|(array, start)| Pick { array, start })
}

fn line(strides: std::ops::RangeInclusive<i64>) -> impl Strategy<Value = Line> {
    let source = prop_oneof![
        Just(Source::Constant),
        Just(Source::Scalar),
        (0..3usize).prop_map(Source::Counter),
        pick().prop_map(Source::Device),
        pick().prop_map(Source::Narrow),
    ];
    (source, -1..5i64, strides).prop_map(|(source, start, stride)| Line { source, start, stride })
}

pub fn steps(ways: &'static [Way]) -> impl Strategy<Value = Vec<Step>> {
    let number = prop_oneof![
        (-3..8).prop_map(Number::Constant),
        Just(Number::Scalar),
        (0..3usize).prop_map(Number::Counter)
    ];
    let (pair, way) = ((pick(), pick(), 0..=LEN), proptest::sample::select(&ways[1..]));
    let leaf = prop_oneof![
        1 => (pick(), 0..3usize, number.clone()).prop_map(|(to, len, value)| Step::Fill { to, len, value }),
        1 => pair.clone().prop_map(|(to, from, len)| Step::Copy { to, from, len }),
        3 => (pair.clone(), number).prop_map(|((to, from, len), addend)| Step::Blend { to, from, len, addend }),
        2 => (way, pair).prop_map(|(way, (to, from, len))| Step::Combine { way, to, from, len }),
    ];
    let step = leaf.prop_recursive(4, 48, 3, |step| {
        let body = || vec(step.clone(), 1..4);
        let windows = vec((0..8usize, 1..=LEN, line(-2..=2)), 1..3);
        prop_oneof![
            1 => (1..=LEN, -3..8, body()).prop_map(|(len, value, body)| Step::Scratch { len, value, body }),
            2 => (line(-1..=1), body()).prop_map(|(count, body)| Step::Repeat { count, body }),
            1 => (0..6, any::<bool>(), body()).prop_map(|(count, on_flag, body)| Step::While { count, on_flag, body }),
            1 => (line(-1..=1), vec(vec(step.clone(), 0..3), 1..4)).prop_map(|(index, arms)| Step::Branch { index, arms }),
            4 => (windows, body()).prop_map(|(windows, body)| Step::Sliced { windows, body }),
        ]
    });
    vec(step, 1..5)
}
