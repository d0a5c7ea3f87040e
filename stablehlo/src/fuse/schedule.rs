//! Moves each kernel that frees memory up to where its inputs are ready.
//!
//! An optimiser's update is written after the whole backward pass. Run there, it would keep every
//! gradient alive at once.

use std::collections::{HashMap, HashSet};

use super::{Step, Work};
use crate::ir::{Graph, Id};

pub(super) fn freeing_early(
    graph: &Graph,
    steps: Vec<Step>,
    successions: &HashMap<Id, Id>,
    results: &HashSet<Id>,
) -> Vec<Step> {
    let (mut producers, mut readers) = (HashMap::new(), HashMap::<Id, Vec<usize>>::new());
    let (mut followers, mut waits) = (vec![Vec::new(); steps.len()], vec![0; steps.len()]);
    for (index, step) in steps.iter().enumerate() {
        let overwritten =
            step.outputs.iter().filter_map(|value| readers.get(successions.get(value)?)).flatten();
        for &earlier in step.inputs.iter().filter_map(|input| producers.get(&input.value)).chain(overwritten)
        {
            followers[earlier].push(index);
            waits[index] += 1;
        }
        step.inputs.iter().for_each(|input| readers.entry(input.value).or_default().push(index));
        producers.extend(step.outputs.iter().map(|&value| (value, index)));
    }

    let mut reads_left: HashMap<_, _> =
        readers.iter().map(|(&value, readers)| (value, readers.len())).collect();
    let scratch = |value: &Id| {
        if results.contains(value) || !producers.contains_key(value) {
            0
        } else {
            graph[*value].shape.byte_size()
        }
    };
    let (mut turns, mut next) = (vec![None; steps.len()], 0..);
    for first in 0..steps.len() {
        let mut pending = vec![first];
        while let Some(index) = pending.pop() {
            let step = &steps[index];
            let last_reads =
                step.inputs.iter().map(|input| &input.value).filter(|value| reads_left[value] == 1);
            let frees = || {
                last_reads.map(scratch).fold(0, usize::saturating_add)
                    > step.outputs.iter().map(scratch).fold(0, usize::saturating_add)
            };
            if turns[index].is_some() || !(index == first || (matches!(step.work, Work::Group(_)) && frees()))
            {
                continue;
            }
            turns[index] = next.next();
            step.inputs.iter().for_each(|input| *reads_left.entry(input.value).or_default() -= 1);
            for &follower in &followers[index] {
                waits[follower] -= 1;
                pending.extend((waits[follower] == 0).then_some(follower));
            }
            for input in step.inputs.iter().filter(|input| reads_left[&input.value] == 1) {
                pending.extend(readers[&input.value].iter().filter(|&&reader| waits[reader] == 0));
            }
        }
    }
    let mut ordered: Vec<_> = turns.into_iter().zip(steps).collect();
    ordered.sort_by_key(|(turn, _)| *turn);
    ordered.into_iter().map(|(_, step)| step).collect()
}
