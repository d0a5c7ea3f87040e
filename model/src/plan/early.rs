//! Decides which of the launches that ask to start early do, in one body of a graph.

use crate::backend::Action;

/// What a launch that starts early finds, if it follows one node.
#[derive(Clone, Copy)]
struct Wake {
    /// The first launch that may still be running.
    running_since: Option<u32>,
    /// Whether a launch may start before this node ends.
    allows_overlap: bool,
}

const ENDED: Wake = Wake { running_since: None, allows_overlap: true };

/// Nodes are numbered in the order that they are added.
#[derive(Default)]
pub(super) struct Overlaps(Vec<Wake>);

impl Overlaps {
    /// Adds the next node, and takes away its early start if that is unsound or gains nothing.
    ///
    /// A rewritten kernel reads its offsets before it waits, so `offset_writer`, the last node to
    /// write one, must have ended. A grid that `varies` may be empty, and then waits for nothing.
    pub fn add(&mut self, action: &mut Action, after: &[u32], varies: bool, offset_writer: Option<u32>) {
        let wakes = || after.iter().map(|&node| self.0[node as usize]);
        let before = Wake {
            running_since: wakes().filter_map(|wake| wake.running_since).min(),
            allows_overlap: wakes().all(|wake| wake.allows_overlap),
        };
        let wake = match action {
            Action::Launch(launch) => {
                let allows_overlap = !varies && !launch.cooperative;
                launch.starts_early &= allows_overlap
                    && before.allows_overlap
                    && before.running_since.is_some()
                    && offset_writer < before.running_since;
                let own = Some(self.0.len() as u32);
                Wake {
                    running_since: if launch.starts_early { before.running_since } else { own },
                    allows_overlap,
                }
            }
            // Only a checking backend has these, and it must see the overlaps that others have.
            Action::Discard => before,
            _ => ENDED,
        };
        self.0.push(wake);
    }
}
