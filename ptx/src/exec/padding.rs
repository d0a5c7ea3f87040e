//! Tells padding from other uninitialised bytes that a warp copies into an argument.
//!
//! PTX has no structs. But padding is copied by the thread that copies the fields beside it, just
//! before or after them, while a value that was never set is copied by itself.

use super::group::Group;
use crate::footprint::Footprint;
use crate::lanes::{Mask, Row, each, lanes_where};
use std::ops::Range;

/// How far padding may start from a field.
const REACH: u32 = 32;
/// How many stores of padding may come before that of their field.
const MOST_EARLY: usize = 32;

#[derive(Default)]
pub struct Records {
    /// Where each of `lanes` last stored something defined.
    fields: Row,
    lanes: Mask,
    /// The stores since, of nothing defined.
    holes: Vec<Hole>,
}

struct Hole {
    memory: usize,
    places: Row,
    lanes: Mask,
    footprint: Footprint<'static>,
    offsets: Row,
}

/// Addresses in 32 bits, such that those which are far apart stay so.
#[inline(always)]
fn places(footprint: &Footprint<'_>) -> Row {
    let base =
        (footprint.address as u32).wrapping_add(((footprint.address >> 32) as u32).wrapping_mul(0x9e37_79b9));
    Row::from_fn(|lane| base.wrapping_add(footprint.offsets[lane]))
}

fn near(a: &Row, b: &Row) -> Mask {
    lanes_where(|lane| a[lane].abs_diff(b[lane]) < REACH)
}

impl Records {
    pub fn clear(&mut self) {
        self.lanes = 0;
        self.holes.clear();
    }

    /// Notes that `lanes` of a store hold something defined, so that holes near them were padding.
    /// `forget` is told of each, with the index of its allocation.
    #[inline(always)]
    pub fn store_fields(&mut self, group: &Group<'_>, lanes: Mask, forget: impl FnMut(usize, Range<usize>)) {
        self.fields.blend(&places(&group.footprint), lanes);
        self.lanes |= lanes;
        if !self.holes.is_empty() {
            self.excuse(lanes, forget);
        }
    }

    #[cold]
    fn excuse(&mut self, lanes: Mask, mut forget: impl FnMut(usize, Range<usize>)) {
        self.holes.retain_mut(|hole| {
            let footprint = hole.footprint.with_offsets(&hole.offsets);
            each(hole.lanes & lanes & near(&hole.places, &self.fields))
                .for_each(|lane| forget(hole.memory, footprint.bytes_of(lane)));
            hole.lanes &= !lanes;
            hole.lanes != 0
        });
    }

    /// Notes that `lanes` of a store hold nothing defined, and gives those that are no padding so far.
    pub fn store_holes(&mut self, memory: usize, footprint: &Footprint<'_>, mut lanes: Mask) -> Mask {
        let places = places(footprint);
        lanes &= !(self.lanes & near(&places, &self.fields));
        if lanes != 0 && self.holes.len() < MOST_EARLY {
            let (offsets, footprint) = (*footprint.offsets, footprint.with_offsets(&Row::ZERO));
            self.holes.push(Hole { memory, places, lanes, footprint, offsets });
        }
        lanes
    }
}
