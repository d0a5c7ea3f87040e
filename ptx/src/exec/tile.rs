//! Which bytes a bulk copy moves, and where they go in shared memory.

use crate::syntax::tensor_map::{MOST_DIMENSIONS, TensorMap};

/// The unit of a swizzle.
pub const CHUNK: usize = 16;

/// Bytes in global memory, and where they start in the payload.
#[derive(Clone, Copy)]
pub struct Run {
    pub address: u64,
    pub len: usize,
    pub start: usize,
}

/// How a payload lies in shared memory: in rows, each of which starts a line of the swizzle.
#[derive(Clone, Copy)]
pub struct Layout {
    pub len: usize,
    pub row: usize,
    /// The pattern's width in bytes, or 0.
    pub swizzle: u32,
}

/// Where a swizzle of `width` bytes puts what would be at a shared address. Its pattern starts `phase` lines in.
#[inline(always)]
pub fn swizzled(address: u32, width: u32, phase: u32) -> u32 {
    address ^ ((address >> 7).wrapping_sub(phase) & (width / CHUNK as u32).saturating_sub(1)) << 4
}

impl Layout {
    pub fn plain(len: usize) -> Self {
        Self { len, row: len.max(1), swizzle: 0 }
    }

    pub fn of(map: &TensorMap) -> Self {
        let row = (map.tile[0] * map.element.ty().bytes()) as usize;
        let rows = match map.corners {
            Some(_) => map.tile[1] as usize,
            None => (1..map.rank).map(|it| map.tile[it].div_ceil(map.steps[it]) as usize).product(),
        };
        Self { len: row.saturating_mul(rows), row, swizzle: map.swizzle }
    }

    /// The bytes from its start to its end.
    pub fn span(self) -> usize {
        if self.swizzle == 0 { self.len } else { (self.len / self.row).saturating_mul(self.swizzle as usize) }
    }

    /// Whether it fills its span.
    pub fn is_dense(self) -> bool {
        self.span() == self.len
    }

    /// For each piece of the payload, in order: its offset from `start`, which is a shared address, and its size.
    pub fn pieces(self, start: u32) -> impl Iterator<Item = (usize, usize)> {
        let (size, pitch) =
            if self.swizzle == 0 { (self.row, self.row) } else { (CHUNK, self.swizzle as usize) };
        let offsets =
            (0..self.len / self.row).flat_map(move |row| (row * pitch..row * pitch + self.row).step_by(size));
        offsets.map(move |offset| ((swizzled(start + offset as u32, self.swizzle, 0) - start) as usize, size))
    }
}

/// The parts of a box that lie within its tensor. `start` has its coordinates, and then any im2col offsets.
/// A store writes whole chunks, and so past the end of a row that stops within one.
pub fn runs(map: &TensorMap, start: &[i64], is_store: bool, runs: &mut Vec<Run>) {
    let (layout, element) = (Layout::of(map), i64::from(map.element.ty().bytes()));
    let columns = map.sizes[0].next_multiple_of(if is_store { CHUNK as u64 / element as u64 } else { 1 });
    let (first, end) = (start[0].max(0), (start[0] + i64::from(map.tile[0])).min(columns as i64));
    let mut at = [0; MOST_DIMENSIONS];
    at[..map.rank].copy_from_slice(&start[..map.rank]);
    for row in (0..layout.len / layout.row).filter(|_| first < end) {
        let offset = (1..map.rank).try_fold((first * element) as u64, |offset, axis| {
            let index =
                at[axis] + start.get(map.rank + axis - 1).filter(|_| axis + 1 < map.rank).unwrap_or(&0);
            let index = u64::try_from(index).ok().filter(|&index| index < map.sizes[axis])?;
            Some(offset.wrapping_add(index.wrapping_mul(map.strides[axis - 1])))
        });
        if let Some(offset) = offset {
            let (address, len) = (map.address.wrapping_add(offset), ((end - first) * element) as usize);
            let start = row * layout.row + ((first - start[0]) * element) as usize;
            match runs.last_mut() {
                Some(last)
                    if (last.address.wrapping_add(last.len as u64), last.start + last.len)
                        == (address, start) =>
                {
                    last.len += len;
                }
                _ => runs.push(Run { address, len, start }),
            }
        }
        advance(map, start, &mut at);
    }
}

/// Moves to the next row: through the box, or for im2col through the pixels between the corners, image after image.
fn advance(map: &TensorMap, start: &[i64], at: &mut [i64; MOST_DIMENSIONS]) {
    for axis in 1..map.rank {
        let bounds = match map.corners {
            Some(_) if axis + 1 == map.rank => return at[axis] += 1,
            Some([lower, upper]) => {
                i64::from(lower[axis - 1])..map.sizes[axis] as i64 + i64::from(upper[axis - 1])
            }
            None => start[axis]..start[axis] + i64::from(map.tile[axis]),
        };
        at[axis] += i64::from(map.steps[axis]);
        if at[axis] < bounds.end {
            return;
        }
        at[axis] = bounds.start;
    }
}
