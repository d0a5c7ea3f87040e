//! From coordinates to texels and their weights, rounded as an H200 rounds them.

use super::{Edge, Lod, Lookup, TAP_WORDS, Texture, WHOLE};

const WRAP: u8 = 0;
const CLAMP: u8 = 1;
const MIRROR: u8 = 2;
const BORDER: u8 = 3;

/// How a weight is shared between two neighbours, the second of which is due `fraction`. A tie goes to `favoured`.
fn split(weight: u32, fraction: u32, favoured: usize) -> [u32; 2] {
    let second = (weight * fraction + WHOLE / 2 - 1 + favoured as u32) / WHOLE;
    [weight - second, second]
}

/// The face of a cube that a direction points at, and the coordinates there.
fn project([x, y, z]: [f32; 3]) -> (u32, [f64; 3]) {
    let (face, major, s, t) = if x.abs() > y.abs() && x.abs() > z.abs() {
        (0, x, -z * x.signum(), -y)
    } else if y.abs() > z.abs() {
        (2, y, x, z * y.signum())
    } else {
        (4, z, x * z.signum(), -y)
    };
    let within = |minor: f32| (f64::from(minor * major.abs().recip()) + 1.0) / 2.0;
    (face + u32::from(major < 0.0), [within(s), within(t), 0.0])
}

/// The texture unit's estimate of a vector's length.
fn length(vector: [f32; 3]) -> f32 {
    let mut sizes = vector.map(f32::abs);
    sizes.sort_by(f32::total_cmp);
    sizes[2] + sizes[1] * (11.0 / 32.0) + sizes[0] / 4.0
}

impl Texture {
    pub(super) fn locate(&self, lookup: Lookup, src: &[u32], taps: &mut [[u32; TAP_WORDS]]) {
        let (Lookup { geometry, .. }, coordinates) = (lookup, [src[1], src[2], src[3]]);
        let (mut layer, mut point) = (src[0], coordinates.map(|it| f32::from_bits(it).into()));
        if geometry.is_cube {
            let face;
            (face, point) = project(coordinates.map(f32::from_bits));
            layer = layer.min((self.layers / 6).max(1) - 1) * 6 + face;
        }
        let (detail, axes) = (self.level_of_detail(lookup, &src[7..]), usize::from(geometry.sampled_axes()));
        // No index is clamped, and one alone reaches only linear memory.
        let is_reached = !lookup.is_indexed
            || layer < self.layers.max(1) && (axes == geometry.axes.into() || self.has(Self::BUFFER));
        let (shares, corners) = (split(WHOLE, detail % WHOLE, 1), taps.len().min(1 << axes));
        for (nth, taps) in (0..).zip(taps.chunks_mut(corners)) {
            let level = self.from_level(detail / WHOLE + nth);
            let sides: [_; 3] = std::array::from_fn(|axis| match axis < axes {
                true if lookup.is_indexed => {
                    (i64::from(coordinates[axis] as i32) + i64::from(src[4 + axis] as i32), 0)
                }
                true => level.between(lookup, axis, point[axis], src[4 + axis] as i32),
                false => (0, 0),
            });
            for (corner, tap) in taps.iter_mut().enumerate() {
                let [x, y, z] = [0, 1, 2].map(|axis| corner >> axis & 1);
                let slice = split(shares[nth as usize], sides[2].1, 0)[z];
                let weight = split(split(slice, sides[0].1, 1)[x], sides[1].1, x)[y];
                tap[3] = weight;
                let at = [(0, x), (1, y), (2, z)].map(|(axis, step)| match axis < axes {
                    true => level.inside(lookup, axis, sides[axis].0 + step as i64),
                    false => Some(0),
                });
                if let ([Some(x), Some(y), Some(z)], true) =
                    (at, is_reached && (weight != 0 || lookup.gathered.is_some()))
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

    /// In parts of `WHOLE`.
    fn level_of_detail(&self, lookup: Lookup, src: &[u32]) -> u32 {
        let given = match lookup.lod {
            Lod::Base => return 0,
            Lod::Level if lookup.is_indexed => src[0] as i32 as f32,
            Lod::Level => f32::from_bits(src[0]),
            Lod::Gradient => {
                // The longest of a pixel's sides and diagonals. A GPU's logarithm differs by up to a hundredth.
                let slope =
                    |first: usize, axis: usize| f32::from_bits(src[first + axis]) * self.size[axis] as f32;
                let diagonal = 11.0 / 16.0;
                let ways = [[1.0, 0.0], [0.0, 1.0], [diagonal, diagonal], [diagonal, -diagonal]];
                let lengths =
                    ways.map(|[x, y]| length([0, 1, 2].map(|axis| x * slope(0, axis) + y * slope(3, axis))));
                lengths.into_iter().fold(0.0, f32::max).log2() + 0.5 / WHOLE as f32
            }
        };
        let [bias, least, most] = self.detail;
        let detail = (given + bias).max(least).min(most).min(self.levels.min(32) as f32 - 1.0);
        let parts = (detail * WHOLE as f32) as u32;
        if self.has(Self::LINEAR_LEVELS) && !lookup.is_indexed {
            parts
        } else {
            (parts + WHOLE / 2) / WHOLE * WHOLE
        }
    }

    fn is_normalised(&self, lookup: Lookup) -> bool {
        lookup.geometry.is_cube || self.has(Self::NORMALISED) && !lookup.is_indexed
    }

    /// What lies outside, along an axis.
    fn mode(&self, lookup: Lookup, axis: usize) -> u8 {
        match self.modes[axis] {
            _ if lookup.is_indexed || self.has(Self::BUFFER) => BORDER,
            _ if lookup.geometry.is_cube => CLAMP,
            mode @ (WRAP | MIRROR) if self.is_normalised(lookup) => mode,
            BORDER => BORDER,
            _ => CLAMP,
        }
    }

    /// The texel at or below a coordinate, and the weight of the next.
    fn between(&self, lookup: Lookup, axis: usize, coordinate: f64, offset: i32) -> (i64, u32) {
        let (size, whole) = (self.size[axis].max(1), i64::from(WHOLE));
        let scale = if self.is_normalised(lookup) { size } else { 1 };
        let at = if coordinate.is_nan() { 0.0 } else { (coordinate * f64::from(scale)).clamp(-1e12, 1e12) };
        if !self.has(Self::LINEAR) && lookup.gathered.is_none() {
            return (at.floor() as i64 + i64::from(offset), 0);
        }
        let parts = (at * f64::from(WHOLE) + 0.5).floor() as i64 - whole / 2;
        let below = parts.div_euclid(whole) + i64::from(offset);
        let is_clamped = self.mode(lookup, axis) == CLAMP && !(0..i64::from(size) - 1).contains(&below);
        (below, if is_clamped { 0 } else { parts.rem_euclid(whole) as u32 })
    }

    /// The texel that stands for an index, unless the border does.
    fn inside(&self, lookup: Lookup, axis: usize, index: i64) -> Option<u64> {
        let size = i64::from(self.size[axis].max(1));
        let index = match self.mode(lookup, axis) {
            WRAP => index.rem_euclid(size),
            MIRROR => index.rem_euclid(2 * size).min((-1 - index).rem_euclid(2 * size)),
            BORDER => index,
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
