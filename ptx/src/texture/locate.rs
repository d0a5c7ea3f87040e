//! From coordinates to texels and their weights, as the CUDA programming guide defines texture fetching.

use super::{Edge, Lod, Lookup, TAP_WORDS, Texture};

const WRAP: u8 = 0;
const MIRROR: u8 = 2;
const BORDER: u8 = 3;

/// A weight has eight bits of fraction.
fn coarse(fraction: f32) -> f32 {
    (fraction * 256.0).round_ties_even() / 256.0
}

/// The face of a cube that a direction points at, and the coordinates there.
fn project([x, y, z]: [f32; 3]) -> (u32, [f32; 3]) {
    let (face, major, s, t) = if x.abs() > y.abs() && x.abs() > z.abs() {
        (0, x, -z * x.signum(), -y)
    } else if y.abs() > z.abs() {
        (2, y, x, z * y.signum())
    } else {
        (4, z, x * z.signum(), -y)
    };
    let within = |minor: f32| (minor / major.abs() + 1.0) / 2.0;
    (face + u32::from(major < 0.0), [within(s), within(t), 0.0])
}

impl Texture {
    pub(super) fn locate(&self, lookup: Lookup, src: &[u32], taps: &mut [[u32; TAP_WORDS]]) {
        let (Lookup { geometry, .. }, coordinates) = (lookup, [src[1], src[2], src[3]]);
        let (mut layer, mut point) = (src[0], coordinates.map(f32::from_bits));
        if geometry.is_cube {
            let face;
            (face, point) = project(point);
            layer = layer.min((self.layers / 6).max(1) - 1) * 6 + face;
        }
        let (detail, corners) = (self.level_of_detail(lookup, &src[7..]), taps.len().min(1 << geometry.axes));
        for (nth, taps) in (0..).zip(taps.chunks_mut(corners)) {
            let (level, share) = (
                self.from_level(detail as u32 + nth),
                if nth == 0 { 1.0 - detail.fract() } else { detail.fract() },
            );
            let sides: [_; 3] = std::array::from_fn(|axis| match axis < geometry.axes.into() {
                true if lookup.is_indexed => (i64::from(coordinates[axis] as i32), 0.0),
                true => level.between(lookup, axis, point[axis]),
                false => (0, 0.0),
            });
            for (corner, tap) in taps.iter_mut().enumerate() {
                let (mut at, mut weight) = ([Some(0); 3], share);
                for (axis, &(below, fraction)) in sides.iter().enumerate().take(geometry.axes.into()) {
                    let is_above = corner >> axis & 1 != 0;
                    at[axis] = level.inside(
                        lookup,
                        axis,
                        below + i64::from(is_above) + i64::from(src[4 + axis] as i32),
                    );
                    weight *= if is_above { fraction } else { 1.0 - fraction };
                }
                tap[3] = weight.to_bits();
                if let ([Some(x), Some(y), Some(z)], true) = (at, weight != 0.0 || lookup.gathered.is_some())
                {
                    let address = level.address_of(
                        [x * u64::from(self.texel_bytes()), y, z],
                        layer.min(self.layers.max(1) - 1),
                    );
                    tap[..3].copy_from_slice(&[address as u32, (address >> 32) as u32, self.texel_bytes()]);
                }
            }
        }
    }

    fn level_of_detail(&self, lookup: Lookup, src: &[u32]) -> f32 {
        let length = |slope: &[u32]| {
            let texels = slope.iter().zip(self.size).map(|(&it, size)| f32::from_bits(it) * size as f32);
            texels.fold(0.0, f32::hypot)
        };
        let given = match lookup.lod {
            Lod::Base => return 0.0,
            Lod::Level if lookup.is_indexed => src[0] as i32 as f32,
            Lod::Level => f32::from_bits(src[0]),
            Lod::Gradient => length(&src[..3]).max(length(&src[3..6])).log2(),
        };
        let [bias, least, most] = self.detail;
        let detail = (given + bias).max(least).min(most).min(self.levels.min(32) as f32 - 1.0).max(0.0);
        if self.has(Self::LINEAR_LEVELS) && !lookup.is_indexed {
            coarse(detail)
        } else {
            (detail - 0.5).ceil().max(0.0)
        }
    }

    fn is_normalised(&self, lookup: Lookup) -> bool {
        lookup.geometry.is_cube || self.has(Self::NORMALISED) && !lookup.is_indexed
    }

    /// The texel at or below a coordinate, and the weight of the next.
    fn between(&self, lookup: Lookup, axis: usize, coordinate: f32) -> (i64, f32) {
        let size = if self.is_normalised(lookup) { self.size[axis].max(1) } else { 1 };
        let at = if coordinate.is_nan() {
            0.0
        } else {
            (f64::from(coordinate) * f64::from(size)).clamp(-1e15, 1e15)
        };
        if !self.has(Self::LINEAR) && lookup.gathered.is_none() {
            return (at.floor() as i64, 0.0);
        }
        let below = (at - 0.5).floor();
        (below as i64, coarse((at - 0.5 - below) as f32))
    }

    /// The texel that stands for an index, unless the border does.
    fn inside(&self, lookup: Lookup, axis: usize, index: i64) -> Option<u64> {
        let (size, repeats) =
            (i64::from(self.size[axis].max(1)), self.is_normalised(lookup) && !lookup.geometry.is_cube);
        let index = match if self.has(Self::BUFFER) { BORDER } else { self.modes[axis] } {
            WRAP if repeats => index.rem_euclid(size),
            MIRROR if repeats => index.rem_euclid(2 * size).min((-1 - index).rem_euclid(2 * size)),
            BORDER if !lookup.geometry.is_cube => index,
            _ => index.clamp(0, size - 1),
        };
        (0..size).contains(&index).then_some(index as u64)
    }

    /// The address of `width` bytes of a surface. Where a GPU would trap, it is out of bounds.
    pub(super) fn locate_bytes(
        &self,
        edge: Edge,
        width: i64,
        layer: u32,
        coordinates: [u32; 3],
    ) -> Option<u64> {
        let [columns, rows, slices] = self.size.map(|size| i64::from(size.max(1)));
        let last = [(columns * i64::from(self.texel_bytes()) / width - 1) * width, rows - 1, slices - 1];
        let given = coordinates.map(|it| i64::from(it as i32));
        let nearest = (
            std::array::from_fn(|axis| given[axis].min(last[axis]).max(0)),
            layer.min(self.layers.max(1) - 1),
        );
        match edge {
            _ if edge == Edge::Clamp || nearest == (given, layer) => {
                Some(self.address_of(nearest.0.map(|it| it as u64), nearest.1))
            }
            Edge::Trap => self.end.checked_next_multiple_of(width as u64),
            _ => None,
        }
    }
}
