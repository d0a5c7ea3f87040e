//! The handles by which steps name a program's arrays, run-time scalars and loop counters.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

/// Tells the handles of one builder from those of another. It takes no part in equality, so that
/// a program equals its stored and reloaded self.
#[derive(Clone, Copy, Debug, Eq)]
pub(crate) struct Owner(u64);

impl Owner {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    pub fn is(self, other: Self) -> bool {
        self.0 == other.0
    }
}

impl PartialEq for Owner {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Table {
    Arrays,
    Scalars,
    Counters,
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["array", "scalar", "counter"][*self as usize])
    }
}

/// The programs that one was transformed from, with the length of each [`Table`] in them. Their
/// handles stay good. Like an [`Owner`], it takes no part in equality.
#[derive(Clone, Debug, Default)]
pub(crate) struct Heritage {
    programs: Vec<(Owner, [usize; 3])>,
    /// By counter, the count of its loop in the latest of them that had that loop.
    pub counts: std::collections::HashMap<usize, super::Index>,
}

impl Heritage {
    pub fn push(&mut self, owner: Owner, lengths: [usize; 3]) {
        self.programs.push((owner, lengths));
    }

    pub fn holds(&self, owner: Owner, table: Table, index: usize) -> bool {
        self.programs.iter().any(|(known, lengths)| known.is(owner) && index < lengths[table as usize])
    }
}

impl PartialEq for Heritage {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

macro_rules! handles {
    ($($(#[$doc:meta])+ $name:ident $prefix:literal),+) => {$(
        $(#[$doc])+
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub struct $name {
            pub(crate) owner: Owner,
            pub(crate) index: usize,
        }

        impl std::hash::Hash for $name {
            fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
                self.index.hash(state);
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}{}", $prefix, self.index)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    )+};
}

handles! {
    /// An array of a program: an input, an output, a constant, a temporary, or part of one.
    Array "a",
    /// A number that each execution supplies.
    ScalarInput "s",
    /// The iteration that a counted loop is in, from 0.
    Counter "i"
}
