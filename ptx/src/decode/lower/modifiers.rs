//! The dotted words after an opcode.

use crate::ir::Scope;
use crate::numeric::float::Round;
use crate::syntax::Ty;
use smallvec::SmallVec;

/// The modifiers that nothing has taken yet. An instruction that leaves one is unsupported, so
/// none is ever ignored by accident.
#[derive(Default)]
pub struct Modifiers<'a>(SmallVec<[&'a str; 8]>);

impl<'a> Modifiers<'a> {
    pub fn split(name: &'a str) -> (&'a str, Self) {
        let mut parts = name.split('.');
        (parts.next().unwrap_or_default(), Self(parts.collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains(&name)
    }

    /// Whether one that is left is neither a type nor a word that some instruction takes after its operands.
    pub fn has_unknown(&self) -> bool {
        const LATE: [&str; 17] = [
            "rn",
            "rna",
            "rz",
            "rm",
            "rp",
            "rni",
            "rzi",
            "rmi",
            "rpi",
            "ftz",
            "sat",
            "relu",
            "satfinite",
            "idx",
            "shared",
            "global",
            "parity",
        ];
        self.0.iter().any(|name| Ty::parse(name).is_none() && !LATE.contains(name))
    }

    pub fn first_type(&self) -> Option<Ty> {
        self.0.iter().find_map(|name| Ty::parse(name))
    }

    /// Takes the first modifier that `parse` accepts.
    pub fn take_with<T>(&mut self, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let (index, found) = self.0.iter().enumerate().find_map(|(i, name)| Some((i, parse(name)?)))?;
        self.0.remove(index);
        Some(found)
    }

    pub fn take(&mut self, name: &str) -> bool {
        self.choose(&[(name, ())]).is_some()
    }

    pub fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.take_with(|name| choices.iter().find(|choice| choice.0 == name).map(|choice| choice.1))
    }

    pub fn rounding(&mut self) -> Option<Round> {
        use Round::*;
        self.choose(&[("rn", NearestEven), ("rna", NearestAway), ("rz", Zero), ("rm", Down), ("rp", Up)])
    }

    pub fn integer_rounding(&mut self) -> Option<Round> {
        use Round::*;
        self.choose(&[("rni", NearestEven), ("rzi", Zero), ("rmi", Down), ("rpi", Up)])
    }

    /// A cluster's scope counts as the device's, which may hide a race and never makes one up.
    pub fn scope(&mut self) -> Option<Scope> {
        use Scope::*;
        self.choose(&[("cta", Block), ("cluster", Device), ("gl", Device), ("gpu", Device), ("sys", Device)])
    }

    pub fn vector(&mut self) -> u32 {
        self.choose(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1)
    }

    /// Takes what only steers caches, and says whether an operand with a policy follows.
    pub fn cache_hints(&mut self) -> bool {
        let has_policy = self.has("L2::cache_hint");
        let hints = ["ca", "cg", "cs", "lu", "wb", "wt", "nc", "weak"];
        self.0.retain(|name| !(name.starts_with("L1::") || name.starts_with("L2::") || hints.contains(name)));
        has_policy
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
