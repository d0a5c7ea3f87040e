//! Matrices that are spread over the registers of a warp, and their products.

use super::float::{Format, Round};
use super::strip::{Operands, Sparsity, Tile};
use super::tensor::{Arithmetic, STRIP};
use crate::lanes::{LANES, Reg, Row, in_strips, join};
use crate::syntax::Ty;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub m: u32,
    pub n: u32,
    pub k: u32,
}

/// Which operand of `d = a × b + c` a fragment is. `d` is laid out like `c`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    A,
    B,
    C,
}

/// How one operand is spread over lanes.
#[derive(Clone, Copy, Debug)]
pub struct Fragment {
    pub role: Role,
    pub shape: Shape,
    pub ty: Ty,
    /// How many times each lane holds its elements.
    pub copies: u32,
    /// For `mma.m8n8k4.f16`, which does four products at once: whether a lane's elements of `a`
    /// or `b` run along `k`.
    pub quads: Option<bool>,
}

impl Fragment {
    /// Lines, and elements in each. A line of `a` or `b` runs along `k`.
    pub fn extent(self) -> (u32, u32) {
        let (Shape { m, n, k }, products) = (self.shape, if self.quads.is_some() { 4 } else { 1 });
        match self.role {
            Role::A => (m * products, k),
            Role::B => (n * products, k),
            Role::C => (m * products, n),
        }
    }

    /// The distinct elements that a lane holds.
    pub fn elements(self) -> u32 {
        let (lines, len) = self.extent();
        lines * len / LANES as u32
    }

    /// The rows that hold them, copies included.
    pub fn rows(self) -> u32 {
        self.elements() * self.ty.bits() * self.copies / 32
    }

    /// The line of a lane's element, and its place in that line.
    pub fn position(self, lane: u32, element: u32) -> (u32, u32) {
        let (group, thread) = (lane / 4, lane % 4);
        if let Some(along_k) = self.quads {
            let base = group % 4 * 8 + lane / 16 * 4;
            return match self.role {
                Role::C if self.ty == Ty::F32 => {
                    (base + (lane & 1) + (element & 2), (element & 5) + (lane & 2))
                }
                Role::A | Role::B if !along_k => (base + element, thread),
                _ => (base + thread, element),
            };
        }
        if self.role == Role::C && self.shape.m < self.shape.n {
            // The hardware computes the transpose.
            return (thread * 2 + element % 2, element / 2 * 8 + group);
        }
        // Tiles of 8 lines, in which each thread of a group holds one run of elements.
        let (lines, len) = self.extent();
        let run = if self.role == Role::C { 2 } else { (32 / self.ty.bits()).max(1) };
        let (tile, down, across) = (element / run, lines / 8, len / (4 * run));
        let (line, place) = match self.role {
            Role::B => (tile / across, tile % across),
            _ => (tile % down, tile / down),
        };
        (line * 8 + group, (place * 4 + thread) * run + element % run)
    }

    /// Calls `visit` with the index in the matrix, lane, row and shift of each element.
    fn for_each(self, mut visit: impl FnMut(usize, usize, usize, u32)) {
        let (len, bits) = (self.extent().1, self.ty.bits());
        let index = |lane, element| {
            let (line, place) = self.position(lane, element);
            (line * len + place) as usize
        };
        // An index is the sum of a part for the lane and a part for the element.
        let of_lanes: [usize; LANES] = std::array::from_fn(|lane| index(lane as u32, 0));
        for element in 0..self.elements() {
            let (of_element, row) = (index(0, element), (element * bits / 32) as usize);
            for (lane, of_lane) in of_lanes.iter().enumerate() {
                visit(of_element + of_lane, lane, row, element * bits % 32);
            }
        }
    }

    fn gather(self, rows: &[Row]) -> Vec<u64> {
        let mut matrix = vec![0; self.elements() as usize * LANES];
        self.for_each(|index, lane, row, shift| {
            let high = if self.ty.bits() == 64 { rows[row + 1][lane] } else { 0 };
            matrix[index] = join(rows[row][lane], high) >> shift & self.ty.mask();
        });
        matrix
    }

    fn scatter(self, matrix: &[u64], rows: &mut [Row]) {
        rows.fill(Row::ZERO);
        self.for_each(|index, lane, row, shift| {
            let bits = matrix[index] & self.ty.mask();
            rows[row][lane] |= (bits as u32) << shift;
            if self.ty.bits() == 64 {
                rows[row + 1][lane] = (bits >> 32) as u32;
            }
        });
    }

    fn value(self, bits: u64) -> f64 {
        Format::of(self.ty).map_or(0.0, |format| format.decode(bits))
    }
}

/// `d = a × b + c`.
#[derive(Clone, Copy, Debug)]
pub struct Product {
    pub a: Fragment,
    pub b: Fragment,
    pub c: Fragment,
    pub d: Fragment,
    pub arithmetic: Arithmetic,
    /// For `f64`.
    pub round: Round,
    /// If `a` holds only half of its elements. The last source then says which.
    pub sparsity: Option<Sparsity>,
}

impl Product {
    /// Gathers the sources, and scatters `dot` of each line of `a`, line of `b` and element of `c`.
    fn each_dot<Line>(
        self,
        src: &[Row],
        dst: &mut [Row],
        read: impl Fn(Fragment, &[u64]) -> Line,
        dot: impl Fn(&Line, &Line, u64) -> u64,
    ) {
        let (a, rest) = src.split_at(self.a.rows() as usize);
        let (b, c) = rest.split_at(self.b.rows() as usize);
        let [m, n] = [self.a.shape.m, self.a.shape.n].map(|it| it as usize);
        let lines = |it: Fragment, rows| {
            it.gather(rows).chunks(it.shape.k as usize).map(|line| read(it, line)).collect::<Vec<_>>()
        };
        let (a, b, mut c) = (lines(self.a, a), lines(self.b, b), self.c.gather(c));
        for (line, results) in c.chunks_mut(n).enumerate() {
            for (result, b) in results.iter_mut().zip(&b[line / m * n..]) {
                *result = dot(&a[line], b, *result);
            }
        }
        self.d.scatter(&c, dst);
    }

    /// Computes the rows `dst` from the rows `src`.
    pub fn multiply(&self, operands: &mut Operands, rows: &mut [Row], src: &[Reg], dst: &[Reg]) {
        if self.a.ty != Ty::F64 && self.a.quads.is_none() {
            return in_strips(
                #[inline(always)]
                || self.multiply_strips(operands, rows, src, dst),
            );
        }
        let sources = Vec::from_iter(src.iter().map(|&reg| rows[reg as usize]));
        let mut results = vec![Row::ZERO; dst.len()];
        let floats = |it: Fragment, line: &[u64]| line.iter().map(|&bits| it.value(bits)).collect::<Vec<_>>();
        self.each_dot(&sources, &mut results, floats, |a, b, c| self.plain_dot(a, b, c));
        dst.iter().zip(results).for_each(|(&reg, result)| rows[reg as usize] = result);
    }

    /// For `f64`, and for an old shape that tensor cores no longer have: four products in plain `f32`.
    fn plain_dot(&self, a: &[f64], b: &[f64], c: u64) -> u64 {
        if self.a.ty == Ty::F64 {
            return a.iter().zip(b).fold(c, |sum, (&a, &b)| match a.mul_add(b, f64::from_bits(sum)) {
                native if self.round == Round::NearestEven && !native.is_nan() => native.to_bits(),
                _ => Format::F64.fma(a, b, f64::from_bits(sum), self.round),
            });
        }
        let ([p, q, r, s], c) = ([0, 1, 2, 3].map(|k| (a[k] * b[k]) as f32), self.c.value(c) as f32);
        match self.d.ty {
            Ty::F16 => Format::F16.encode((0.0 + p + q + c + r + s).into(), Round::NearestEven),
            _ => Format::F32.encode((0.0 + p + q + r + s + c).into(), Round::NearestEven),
        }
    }

    #[inline(always)]
    fn multiply_strips(&self, operands: &mut Operands, rows: &mut [Row], src: &[Reg], dst: &[Reg]) {
        let (a, rest) = src.split_at(self.a.rows() as usize);
        let (b, c) = rest.split_at(self.b.rows() as usize);
        let (mut a, mut b) = ((self.a, a), (self.b, b));
        // The hardware computes the transpose.
        if self.a.shape.m < self.a.shape.n {
            (a, b) = (b, a);
        }
        let (down, across, steps) =
            (a.0.extent().0 as usize / 8, b.0.extent().0 as usize / 8, self.arithmetic.steps);
        operands.read_columns(rows, b, steps);
        // A result has one tile or two, side by side or one above the other.
        let mut tiles = [Tile::ZERO; 2];
        let (count, halves) = (down.div_ceil(2) * across, down.min(STRIP / 8));
        for (nth, tile) in tiles[..count].iter_mut().enumerate() {
            if nth == 0 || across == 1 {
                let metadata = self.sparsity.map(|it| (it, src[src.len() - 1]));
                operands.read_strip(rows, a, nth, metadata, steps);
            }
            tile.load(rows, c, self.c.ty, nth, halves);
            self.arithmetic.accumulate(&operands.a, &operands.b, nth % across * 8, &mut tile.0);
        }
        for (nth, tile) in tiles[..count].iter().enumerate() {
            tile.store(rows, dst, self.d.ty, nth, halves);
        }
    }

    /// Marks each result to which an undefined bit contributes.
    pub fn spread_undefined(self, src: &[Row], dst: &mut [Row]) {
        let is_undefined = |_, line: &[u64]| line.iter().any(|&bits| bits != 0);
        self.each_dot(src, dst, is_undefined, |&a, &b, c| if a || b || c != 0 { !0 } else { 0 });
    }
}
