//! A second instance for a graph of one kernel whose arguments go back and forth, as they do in `x = f(x)`.
//!
//! Patching such a graph costs the driver nearly as much as launching it. Two instances need no patch.

use std::mem;

use greenroom_model::backend::Launch;

/// `E` is the driver's executable graph.
pub(super) struct Spare<E> {
    /// What the instance in use launches.
    current: Arguments,
    /// What was launched before that. Its grid is never empty, so the spare's node is always enabled.
    previous: Option<Arguments>,
    /// It launches `previous`, and is made only once that comes back.
    instance: Option<E>,
}

/// All of a launch that an update may change.
struct Arguments {
    grid: [u32; 3],
    parameters: Vec<u8>,
}

impl Arguments {
    fn of(launch: &Launch) -> Self {
        Self { grid: launch.grid, parameters: launch.parameters.clone() }
    }

    fn are(&self, launch: &Launch) -> bool {
        self.grid == launch.grid && self.parameters == launch.parameters
    }

    fn set(&mut self, launch: &Launch) {
        self.grid = launch.grid;
        self.parameters.clone_from(&launch.parameters);
    }
}

impl<E> Spare<E> {
    pub fn new(launch: &Launch) -> Self {
        Self { current: Arguments::of(launch), previous: None, instance: None }
    }

    /// Puts the instance for `launch` into `in_use`, and says whether it holds that launch already.
    /// If not, the caller must patch it. `instantiate` gives a new instance, if there is room for one.
    pub fn select(
        &mut self,
        in_use: &mut E,
        launch: &Launch,
        instantiate: impl FnOnce() -> Option<E>,
    ) -> bool {
        if !launch.grid.contains(&0) && !self.current.grid.contains(&0) {
            let is_back = self.previous.as_ref().is_some_and(|previous| previous.are(launch));
            mem::swap(&mut self.current, self.previous.get_or_insert_with(|| Arguments::of(launch)));
            if let Some(instance) = &mut self.instance {
                mem::swap(in_use, instance);
                if is_back {
                    return true;
                }
            } else if is_back {
                self.instance = instantiate().map(|new| mem::replace(in_use, new));
            }
        }
        self.current.set(launch);
        false
    }
}

#[cfg(test)]
mod tests {
    use greenroom_model::backend::KernelId;

    use super::*;

    /// The blocks of a launch, and its parameter.
    type Step = (u32, u8);

    #[derive(Clone, Copy)]
    struct Instance {
        holds: Step,
        is_enabled: bool,
    }

    /// Checks what each step launches, and counts the patches and the new instances after the first.
    fn play(steps: &[Step], has_room: bool) -> (usize, usize) {
        let launch = |(blocks, value): Step| {
            let mut launch = Launch::new(KernelId(0), [blocks, 1, 1], [1; 3]);
            launch.parameters = vec![value];
            launch
        };
        let template = Instance { holds: steps[0], is_enabled: true };
        // As in `KernelNode`, one flag serves both instances.
        let mut is_enabled = steps[0].0 > 0;
        let (mut spare, mut in_use) = (Spare::new(&launch(steps[0])), Instance { is_enabled, ..template });
        let (mut patches, mut instances) = (0, 0);
        for &step in &steps[1..] {
            let runs = step.0 > 0;
            let instantiate = || has_room.then_some(template).inspect(|_| instances += 1);
            if !spare.select(&mut in_use, &launch(step), instantiate) {
                if runs != is_enabled {
                    (in_use.is_enabled, is_enabled) = (runs, runs);
                }
                (in_use.holds, patches) = (step, patches + 1);
            }
            assert_eq!((in_use.holds, in_use.is_enabled), (step, runs), "in {steps:?}");
        }
        (patches, instances)
    }

    #[test]
    fn arguments_that_go_back_and_forth_are_patched_twice() {
        let launches = [(1, 0), (1, 1)].repeat(50);
        assert_eq!(play(&launches, true), (2, 1));
        assert_eq!(play(&launches, false), (99, 0));
    }

    #[test]
    fn other_arguments_get_no_second_instance() {
        assert_eq!(play(&[(1, 0), (1, 1), (1, 2)].repeat(10), true), (29, 0));
        assert_eq!(play(&[(1, 0), (0, 0)].repeat(10), true), (19, 0));
    }

    #[test]
    fn the_selected_instance_is_right_after_every_short_sequence() {
        let choices = [(0, 0), (1, 0), (1, 1), (2, 1)];
        for number in 0..4_usize.pow(7) {
            let launches = Vec::from_iter((0..7).map(|place| choices[number >> (2 * place) & 3]));
            let (patches, instances) = play(&launches, true);
            assert!(instances <= 1, "in {launches:?}");
            assert!(patches <= play(&launches, false).0, "in {launches:?}");
        }
    }
}
