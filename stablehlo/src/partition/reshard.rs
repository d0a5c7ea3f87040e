//! Plans the way from one tiling of an array to another.
//!
//! Steps that make pieces smaller come first, so that the later ones move less.

use super::mesh::{Tiling, count};
use crate::ops::Axis;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Each device keeps a part of what it has.
    Slice {
        dim: usize,
        axes: Vec<Axis>,
    },
    ReduceScatter {
        dim: usize,
        axes: Vec<Axis>,
    },
    AllReduce(Vec<Axis>),
    /// The axes go from the end of one dimension to the end of another.
    AllToAll {
        from: usize,
        to: usize,
        axes: Vec<Axis>,
    },
    /// Pieces change devices, and keep their shape.
    Permute,
    AllGather {
        dim: usize,
        axes: Vec<Axis>,
    },
    /// Each device puts its piece among zeros, so that the axes go from a dimension to the unreduced ones.
    Embed {
        dim: usize,
        axes: Vec<Axis>,
    },
    /// One device along the axes keeps its values, and the others take zeros.
    Unreduce(Vec<Axis>),
}

/// The steps, each with the tiling that it leaves.
pub(super) fn plan(dims: &[usize], from: &Tiling, to: &Tiling) -> Vec<(Step, Tiling)> {
    let mut planner = Planner { dims, now: from.clone(), to, steps: Vec::new() };
    while planner.now != *to {
        let has_moved = planner.cut()
            || planner.all_reduce()
            || planner.all_to_all()
            || planner.embed()
            || planner.permute()
            || planner.all_gather()
            || planner.unreduce();
        assert!(has_moved, "no step leads from {:?} to {to:?}", planner.now);
    }
    planner.steps
}

/// About how many elements each device receives.
pub(super) fn cost(dims: &[usize], from: &Tiling, to: &Tiling) -> f64 {
    let of_step = |(step, after): (Step, Tiling)| {
        let piece: f64 = after.piece_dims(dims).into_iter().map(|size| size as f64).product();
        let from_others = |axes: &[Axis]| piece - piece / count(axes) as f64;
        match step {
            Step::Slice { .. } | Step::Embed { .. } | Step::Unreduce(_) => 0.0,
            Step::ReduceScatter { axes, .. } => from_others(&axes) * count(&axes) as f64,
            Step::AllReduce(axes) => 2.0 * from_others(&axes),
            Step::AllToAll { axes, .. } | Step::AllGather { axes, .. } => from_others(&axes),
            Step::Permute => piece,
        }
    };
    plan(dims, from, to).into_iter().map(of_step).sum()
}

/// Each method that gives a `bool` takes steps of its kind, if any help.
struct Planner<'p> {
    dims: &'p [usize],
    now: Tiling,
    to: &'p Tiling,
    steps: Vec<(Step, Tiling)>,
}

impl Planner<'_> {
    fn take(&mut self, step: Step) -> bool {
        self.steps.push((step, self.now.clone()));
        true
    }

    /// Uneven pieces do not nest in larger ones, so such a dimension is cut or joined all at once.
    fn is_even(&self, dim: usize, tiling: &Tiling) -> bool {
        self.dims[dim].is_multiple_of(count(&tiling.dims[dim]))
    }

    /// How many of a dimension's axes can stay.
    fn kept(&self, dim: usize) -> usize {
        let (now, to) = (&self.now.dims[dim], &self.to.dims[dim]);
        let nests = now == to || (self.is_even(dim, &self.now) && self.is_even(dim, self.to));
        if nests { now.iter().zip(to).take_while(|(a, b)| a == b).count() } else { 0 }
    }

    /// The axes that a dimension can take next, as far as they are `available`.
    fn next_axes(&self, dim: usize, available: impl Fn(Axis) -> bool) -> Vec<Axis> {
        let kept = self.kept(dim);
        let lacking = if kept == self.now.dims[dim].len() { &self.to.dims[dim][kept..] } else { &[] };
        let next = Vec::from_iter(lacking.iter().copied().take_while(|&axis| available(axis)));
        if next.len() == lacking.len() || self.is_even(dim, self.to) { next } else { Vec::new() }
    }

    fn cut(&mut self) -> bool {
        for is_sum in [false, true] {
            for dim in 0..self.dims.len() {
                let now = &self.now;
                let axes =
                    self.next_axes(
                        dim,
                        |axis| if is_sum { now.unreduced.contains(&axis) } else { !now.uses(axis) },
                    );
                if !axes.is_empty() {
                    self.now.dims[dim].extend(&axes);
                    self.now.unreduced.retain(|axis| !axes.contains(axis));
                    return self.take(if is_sum {
                        Step::ReduceScatter { dim, axes }
                    } else {
                        Step::Slice { dim, axes }
                    });
                }
            }
        }
        false
    }

    fn all_reduce(&mut self) -> bool {
        let summed: Vec<_>;
        (self.now.unreduced, summed) =
            self.now.unreduced.iter().partition(|axis| self.to.unreduced.contains(axis));
        !summed.is_empty() && self.take(Step::AllReduce(summed.into_iter().rev().collect()))
    }

    fn all_to_all(&mut self) -> bool {
        for from in 0..self.dims.len() {
            let leaving = &self.now.dims[from][self.kept(from)..];
            for to in (0..self.dims.len()).filter(|&to| to != from && !leaving.is_empty()) {
                let wanted = self.next_axes(to, |axis| leaving.contains(&axis));
                let fits = |axes: &&[Axis]| {
                    leaving.ends_with(axes)
                        && (axes.len() == leaving.len() || self.is_even(from, &self.now))
                        && (axes.len() == wanted.len() || self.is_even(to, self.to))
                };
                if let Some(axes) =
                    (1..=wanted.len()).map(|end| &wanted[..end]).rfind(fits).map(<[Axis]>::to_vec)
                {
                    self.now.dims[from].retain(|axis| !axes.contains(axis));
                    self.now.dims[to].extend(&axes);
                    return self.take(Step::AllToAll { from, to, axes });
                }
            }
        }
        false
    }

    fn embed(&mut self) -> bool {
        for dim in 0..self.dims.len() {
            let own = &self.now.dims[dim];
            let kept =
                own.len() - own.iter().rev().take_while(|axis| self.to.unreduced.contains(axis)).count();
            if kept < own.len() && (kept == 0 || self.is_even(dim, &self.now)) {
                let axes = self.now.dims[dim].split_off(kept);
                self.now.unreduced.extend(&axes);
                self.now.unreduced.sort_unstable();
                return self.take(Step::Embed { dim, axes });
            }
        }
        false
    }

    /// Where one tiling's pieces are parts of the other's, but on the wrong devices.
    fn permute(&mut self) -> bool {
        let (now, all) = (self.now.clone(), 0..self.dims.len());
        let to = Tiling { dims: self.to.dims.clone(), unreduced: now.unreduced.clone() };
        let is_even = |dim| self.is_even(dim, &now) && self.is_even(dim, &to);
        let nests = all.clone().all(|dim| is_even(dim) || count(&now.dims[dim]) == count(&to.dims[dim]));
        if !nests || all.clone().all(|dim| now.dims[dim].starts_with(&to.dims[dim])) {
            return false;
        }
        if let Some(finer) = now.refined(&to.counts(), to.axes()) {
            for dim in all.filter(|&dim| finer.dims[dim] != now.dims[dim]) {
                self.now.dims[dim] = finer.dims[dim].clone();
                self.take(Step::Slice { dim, axes: finer.dims[dim][now.dims[dim].len()..].to_vec() });
            }
            self.now = to;
        } else if let Some(finer) = to.refined(&now.counts(), now.axes()) {
            self.now = finer;
        } else {
            return false;
        }
        self.take(Step::Permute)
    }

    /// Joins one dimension. An axis that another dimension wants is left for an all-to-all, if possible.
    fn all_gather(&mut self) -> bool {
        let is_wanted = |axis: &Axis| self.to.dims.iter().flatten().any(|wanted| wanted == axis);
        let choices = (0..self.dims.len()).filter_map(|dim| {
            let leaving = Some(&self.now.dims[dim][self.kept(dim)..]).filter(|axes| !axes.is_empty())?;
            let unwanted = leaving.iter().rev().take_while(|axis| !is_wanted(axis)).count();
            let joined = if unwanted > 0 && self.is_even(dim, &self.now) { unwanted } else { leaving.len() };
            Some((unwanted == 0, dim, joined))
        });
        let Some((_, dim, joined)) = choices.min() else { return false };
        let kept = self.now.dims[dim].len() - joined;
        let axes = self.now.dims[dim].split_off(kept);
        self.take(Step::AllGather { dim, axes })
    }

    fn unreduce(&mut self) -> bool {
        let axes = Vec::from_iter(
            self.to.unreduced.iter().copied().filter(|axis| !self.now.unreduced.contains(axis)),
        );
        self.now.unreduced = self.to.unreduced.clone();
        !axes.is_empty() && self.take(Step::Unreduce(axes))
    }
}
