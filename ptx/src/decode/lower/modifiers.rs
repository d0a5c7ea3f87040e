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

    /// Whether one belongs to an unsupported feature that also changes the operands.
    pub fn is_foreign(&self) -> bool {
        let is_foreign = |name: &&str| {
            name.ends_with("cluster") || name.ends_with("_tx") || matches!(*name, "bulk" | "rs")
        };
        self.0.iter().any(is_foreign)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains(&name)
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

    pub fn scope(&mut self) -> Option<Scope> {
        use Scope::*;
        self.choose(&[("cta", Block), ("gl", Device), ("gpu", Device), ("sys", Device)])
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
