//! Lays out a kernel's shared variables in one arena.

use crate::ir::{Arena, Slot};

/// As on a GPU, nothing lies at the lowest addresses.
const START: u32 = 1024;
/// What gaps and padding may take in all, so that a GPU's most shared memory still has 18-bit addresses.
const SPARE_BYTES: u32 = 24 << 10;
const WIDEST_GAP: u32 = 1024;
const NARROWEST_GAP: u32 = 8;

/// A gap follows each variable, for the overruns of pointers whose variable is not known.
///
/// Variables are aligned as their gaps are wide: shipped code often counts on more than it declares.
pub fn lay_out(slots: &[Slot]) -> Arena {
    let gap = 1 << (SPARE_BYTES / (2 * slots.len().max(1) as u32)).clamp(NARROWEST_GAP, WIDEST_GAP).ilog2();
    let (mut starts, mut end) = (vec![0; slots.len()], START - gap);
    // Dynamic memory comes last, as its size is the launch's.
    let mut order: Vec<_> = (0..slots.len()).collect();
    order.sort_by_key(|&index| slots[index].size.is_none());
    for &index in &order {
        starts[index] = (end + gap).next_multiple_of(gap.max(16).max(slots[index].spacing as u32));
        end = starts[index] + slots[index].size.unwrap_or(0) as u32;
    }
    let sizes = slots.iter().map(|slot| slot.size.map(|size| size as u32));
    Arena { variables: starts.into_iter().zip(sizes).collect(), order }
}
