//! Loops and branches.

use greenroom_model::{ElementType, Result, Shape};

use super::{Importer, Site};
use crate::ir::{Binary, Counting, Direction, Graph, Id, Op, integer_of};
use crate::ops::Region;

/// The values of a loop. Those that the body hands on unchanged are not carried, but used from outside.
struct State {
    initial: Vec<Id>,
    /// Places in `initial`.
    carried: Vec<usize>,
}

impl State {
    fn with(&self, carried: &[Id]) -> Vec<Id> {
        let mut all = self.initial.clone();
        self.carried.iter().zip(carried).for_each(|(&place, &id)| all[place] = id);
        all
    }

    fn carried_of(&self, all: &[Id]) -> Vec<Id> {
        crate::ir::pick(all, &self.carried)
    }
}

impl<'m> Importer<'m> {
    pub(super) fn while_loop(&mut self, site: &Site<'m>) -> Result<Vec<Id>> {
        let (condition, body) = (site.region(0)?, site.region(1)?);
        let mut state = self.loop_state(site, body)?;
        let shapes = self.graph.shapes(&state.carried_of(&state.initial));

        // The condition on its own, only to see what it tests.
        let parameters = self.graph.open(&shapes, false)?;
        let test = self.test(condition, &state.with(&parameters))?;
        let probe = self.graph.close(Vec::new());
        let bound =
            upper_bound(&self.graph, test, &parameters).filter(|_| !self.graph.blocks[probe].has_effects);

        let parameters = self.graph.open(&shapes, false)?;
        let next = self.inline(body, &state.with(&parameters))?;
        ensure!(
            self.graph.shapes(&next) == self.graph.shapes(&state.initial),
            "its body changes the types of its values"
        );
        let counted = bound.and_then(|(index, bound)| {
            let place = state.carried[index];
            Some((
                index,
                counting(&self.graph, [state.initial[place], parameters[index], next[place]], bound)?,
            ))
        });
        let Some((index, counting @ Counting { start, step, count })) = counted else {
            self.graph.parameter(&Shape::scalar(ElementType::Bool))?;
            let goes_on = self.test(condition, &next)?;
            let body = self.graph.close([state.carried_of(&next), vec![goes_on]].concat());
            let operands =
                [state.carried_of(&state.initial), vec![self.test(condition, &state.initial)?]].concat();
            return self.close_loop(&state, Op::Loop { body, count: None }, operands);
        };

        self.graph.make_counter(parameters[index], counting);
        let place = state.carried.remove(index);
        let body = self.graph.close(state.carried_of(&next));
        let last = start.wrapping_add(step.wrapping_mul(count as i64));
        state.initial[place] =
            self.graph.splat(shapes[index].element_type(), last as u64, shapes[index].dims())?;
        self.close_loop(&state, Op::Loop { body, count: Some(count) }, state.carried_of(&state.initial))
    }

    fn loop_state(&mut self, site: &Site<'m>, body: &Region) -> Result<State> {
        let shapes = self.shapes_of(&body.arguments)?;
        let changes = |place: usize| {
            body.results.get(place) != body.arguments.get(place) && shapes[place].element_count() > 0
        };
        let changes = Vec::from_iter((0..shapes.len()).map(changes));
        ensure!(changes.len() == site.operands.len(), "its body takes other values than it is given");
        Ok(State {
            initial: site.operands.clone(),
            carried: (0..changes.len()).filter(|&place| changes[place]).collect(),
        })
    }

    fn test(&mut self, condition: &'m Region, values: &[Id]) -> Result<Id> {
        let results = self.inline(condition, values)?;
        ensure!(
            self.graph.shapes(&results) == [Shape::scalar(ElementType::Bool)],
            "its condition must give one bool"
        );
        Ok(results[0])
    }

    fn close_loop(&mut self, state: &State, op: Op, operands: Vec<Id>) -> Result<Vec<Id>> {
        let shapes = self.graph.shapes(&operands);
        Ok(state.with(&self.graph.add_many(op, operands, &shapes)?))
    }

    pub(super) fn branch(&mut self, site: &Site<'m>) -> Result<Vec<Id>> {
        let ([index], mut regions) = (site.operands()?, Vec::from_iter(&site.op.regions));
        let is_if = site.op.kind() == "if";
        let due = Shape::scalar(if is_if { ElementType::Bool } else { ElementType::I32 });
        ensure!(self.graph[index].shape == due, "it is steered by {}, not {due}", self.graph[index].shape);
        ensure!(
            if is_if { regions.len() == 2 } else { !regions.is_empty() },
            "it has {} arms",
            regions.len()
        );
        if is_if {
            regions.reverse();
        }
        if let Some(known) = self.graph.integer(index) {
            return self
                .inline(regions[usize::try_from(known).unwrap_or(usize::MAX).min(regions.len() - 1)], &[]);
        }
        let mut arms = Vec::new();
        for region in regions {
            self.graph.open(&[], false)?;
            let results = self.inline(region, &[])?;
            ensure!(
                self.graph.shapes(&results) == site.results,
                "an arm gives {:?}",
                self.graph.shapes(&results)
            );
            arms.push(self.graph.close(results));
        }
        self.graph.add_many(Op::Branch(arms), vec![index], &site.results)
    }
}

/// Which parameter `test` holds below a constant, and that constant.
fn upper_bound(graph: &Graph, test: Id, parameters: &[Id]) -> Option<(usize, i128)> {
    let (&Op::Compare { direction, .. }, &[a, b]) = (&graph[test].op, &graph[test].operands[..]) else {
        return None;
    };
    let (counter, bound) = match direction {
        Direction::Less => (a, graph.integer(b)?),
        Direction::LessOrEqual => (a, graph.integer(b)? + 1),
        Direction::Greater => (b, graph.integer(a)?),
        _ => return None,
    };
    Some((parameters.iter().position(|&parameter| parameter == counter)?, bound))
}

/// How a value counts up to `bound`, if it does so by a constant and without wrapping around.
fn counting(graph: &Graph, [initial, parameter, next]: [Id; 3], bound: i128) -> Option<Counting> {
    let (Op::Binary(Binary::Add), &[a, b]) = (&graph[next].op, &graph[next].operands[..]) else {
        return None;
    };
    let step =
        [(a, b), (b, a)].into_iter().find(|pair| pair.0 == parameter).and_then(|pair| graph.integer(pair.1));
    let (start, step) = (graph.integer(initial)?, step.filter(|&step| step > 0)?);
    let count = ((bound - start).max(0) + step - 1) / step;
    let last = start + count * step;
    let fits = integer_of(graph[next].element(), last as u64) == last && count <= i32::MAX.into();
    fits.then_some(Counting {
        start: start.try_into().ok()?,
        step: step.try_into().ok()?,
        count: count as u64,
    })
}
