//! Steps that exchange data between the replicas of a program.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use super::{Array, Builder, Op};
use crate::backend::{self, Exchange, Reduction};
use crate::error::ensure;
use crate::{ElementType, Error, Result, Shape};

/// Which replicas exchange data with each other. The default is all with all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ReplicaGroups(Arc<[Vec<u32>]>);

impl ReplicaGroups {
    /// Lists that together hold each replica once. A replica's rank is its position in its list.
    /// With no lists, it is the default.
    pub fn new(groups: impl IntoIterator<Item = impl IntoIterator<Item = u32>>) -> Self {
        Self(groups.into_iter().map(Vec::from_iter).collect())
    }

    /// The lists, or none for the default.
    pub fn lists(&self) -> &[Vec<u32>] {
        &self.0
    }

    fn check(&self) -> Result<()> {
        let mut seen = vec![false; self.0.iter().map(Vec::len).sum()];
        let is_new =
            |&replica: &u32| seen.get_mut(replica as usize).is_some_and(|it| !std::mem::replace(it, true));
        ensure!(
            self.0.iter().all(|list| !list.is_empty()) && self.0.iter().flatten().all(is_new),
            "the groups {self} must not be empty, and must hold each replica from 0 up once"
        );
        Ok(())
    }
}

impl fmt::Display for ReplicaGroups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() { f.write_str("all") } else { write!(f, "{:?}", self.0) }
    }
}

/// A step that all replicas take together.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Collective {
    /// What it does.
    pub exchange: Exchange,
    /// This replica's input.
    pub from: Array,
    /// Its output.
    pub to: Array,
    /// Who takes part with whom.
    pub groups: ReplicaGroups,
}

impl Collective {
    pub(crate) fn check(&self, from: &Shape, to: &Shape) -> Result<()> {
        ensure!(
            from.element_type() == to.element_type() && !(from.is_dynamic() || to.is_dynamic()),
            "{from} and {to} must have one type, and fixed sizes"
        );
        lowered(&self.exchange, from.element_type())?;
        match &self.exchange {
            Exchange::AllGather | Exchange::ReduceScatter(_) => {}
            _ => ensure!(from.element_count() == to.element_count(), "{from} and {to} must have one size"),
        }
        if let Exchange::Permute(pairs) = &self.exchange {
            let (mut sources, mut targets) = (HashSet::new(), HashSet::new());
            for &(source, target) in pairs.iter() {
                ensure!(sources.insert(source), "rank {source} sends twice");
                ensure!(targets.insert(target), "rank {target} receives twice");
            }
        }
        self.groups.check()?;
        let sizes: HashSet<_> = self.groups.lists().iter().map(Vec::len).collect();
        let mut sizes = Vec::from_iter(sizes);
        sizes.sort_unstable();
        sizes.into_iter().try_for_each(|ranks| check_ranks(&self.exchange, [from, to], ranks))
    }
}

/// Refuses a collective that this many ranks cannot take part in.
pub(crate) fn check_ranks(exchange: &Exchange, [from, to]: [&Shape; 2], ranks: usize) -> Result<()> {
    let splits = |whole: &Shape, part: usize| {
        let in_bytes = (part as u128 * whole.element_type().bits() as u128).is_multiple_of(8);
        part.checked_mul(ranks) == Some(whole.element_count()) && in_bytes
    };
    let is_rank = |rank: u32| {
        ensure!((rank as usize) < ranks, "there is no rank {rank} among {ranks}");
        Ok(())
    };
    let fits = match exchange {
        Exchange::AllReduce(_) => true,
        Exchange::AllGather => splits(to, from.element_count()),
        Exchange::ReduceScatter(_) => splits(from, to.element_count()),
        Exchange::AllToAll => splits(from, from.element_count() / ranks),
        Exchange::Broadcast { root } => return is_rank(*root),
        Exchange::Permute(pairs) => return pairs.iter().try_for_each(|&(a, b)| is_rank(a.max(b))),
    };
    ensure!(fits, "{from} into {to} does not make one part, of whole bytes, for each of {ranks} rank(s)");
    Ok(())
}

/// The collective in the types that a transport has.
pub(crate) fn lowered(exchange: &Exchange, given: ElementType) -> Result<backend::Collective> {
    use ElementType::{BF16, Bool, C64, C128, F16, F32, F64, I8, I32, I64, U8, U32, U64};
    use Reduction::{Max, Min, Product, Sum};
    let mut exchange = exchange.clone();
    let (Exchange::AllReduce(reduction) | Exchange::ReduceScatter(reduction)) = &mut exchange else {
        return Ok(backend::Collective { exchange, element_type: U8 });
    };
    let element_type;
    (element_type, *reduction) = match (given, *reduction) {
        (Bool, Sum | Max) => (U8, Max),
        (Bool, Product | Min) => (U8, Min),
        (C64, Sum) => (F32, Sum),
        (C128, Sum) => (F64, Sum),
        same @ (I8 | U8 | I32 | U32 | I64 | U64 | F16 | BF16 | F32 | F64, _) => same,
        _ => return Err(Error::invalid(format!("there is no {exchange} of {given}: convert it first"))),
    };
    Ok(backend::Collective { exchange, element_type })
}

/// Collectives. A program with any of these runs in a [`Group`](crate::cluster::Group), whose
/// devices are its replicas. `from` and `to` have one type, and may be the same array or overlap.
impl Builder {
    /// Any collective, within each of `groups`. The other methods are short for this among all.
    #[track_caller]
    pub fn collective(&mut self, exchange: Exchange, from: Array, to: Array, groups: &ReplicaGroups) {
        self.push(Op::Collective(Box::new(Collective { exchange, from, to, groups: groups.clone() })));
    }

    /// Gives every replica the reduction of all inputs, element by element.
    ///
    /// It takes integers of 8, 32 or 64 bits, `f16`, `bf16`, `f32` and `f64`; complex numbers for
    /// a sum; and `bool`, for which a sum is "or" and a product "and".
    #[track_caller]
    pub fn all_reduce(&mut self, from: Array, to: Array, reduction: Reduction) {
        self.collective(Exchange::AllReduce(reduction), from, to, &ReplicaGroups::default());
    }

    /// Gives every replica all inputs, one after another in memory.
    #[track_caller]
    pub fn all_gather(&mut self, from: Array, to: Array) {
        self.collective(Exchange::AllGather, from, to, &ReplicaGroups::default());
    }

    /// Gives replica `r` part `r` of what [`all_reduce`](Self::all_reduce) would give.
    #[track_caller]
    pub fn reduce_scatter(&mut self, from: Array, to: Array, reduction: Reduction) {
        self.collective(Exchange::ReduceScatter(reduction), from, to, &ReplicaGroups::default());
    }

    /// Gives replica `r` part `r` of each input, one after another in memory.
    #[track_caller]
    pub fn all_to_all(&mut self, from: Array, to: Array) {
        self.collective(Exchange::AllToAll, from, to, &ReplicaGroups::default());
    }

    /// Gives every replica the input of `root`.
    #[track_caller]
    pub fn broadcast(&mut self, from: Array, to: Array, root: u32) {
        self.collective(Exchange::Broadcast { root }, from, to, &ReplicaGroups::default());
    }

    /// Sends the input of the first replica of each pair to the second. One that is sent nothing
    /// gets zeros.
    #[track_caller]
    pub fn permute(&mut self, from: Array, to: Array, pairs: impl IntoIterator<Item = (u32, u32)>) {
        self.collective(Exchange::Permute(pairs.into_iter().collect()), from, to, &ReplicaGroups::default());
    }

    /// A new `u32[]` temporary that holds this replica's position in its group.
    #[track_caller]
    pub fn replica_id(&mut self) -> Array {
        let array = self.temporary(Shape::scalar(ElementType::U32));
        self.push(Op::ReplicaId(array));
        array
    }
}
