//! Matrices that are spread over the registers of a warp, and their products.

use super::float::{Format, Round};
use super::tensor::{self, Term};
use crate::lanes::{LANES, Row, join};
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
        for element in 0..self.elements() {
            for lane in 0..LANES {
                let (line, place) = self.position(lane as u32, element);
                visit(
                    (line * len + place) as usize,
                    lane,
                    (element * bits / 32) as usize,
                    element * bits % 32,
                );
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

    fn term(self, bits: u64) -> Term {
        let format = Format::of(self.ty).unwrap_or(Format::F32);
        Term::new(format.decode(if self.ty == Ty::Tf32 { bits >> 13 } else { bits }), format)
    }
}

/// `d = a × b + c`.
#[derive(Clone, Copy, Debug)]
pub struct Product {
    pub a: Fragment,
    pub b: Fragment,
    pub c: Fragment,
    pub d: Fragment,
    /// For `f64`.
    pub round: Round,
    /// For integers.
    pub saturates: bool,
    /// For single bits: whether they are compared, as opposed to multiplied.
    pub differs: bool,
}

impl Product {
    /// Gathers the sources, and scatters `dot` of each line of `a`, line of `b` and element of `c`.
    fn each_dot<T>(
        self,
        src: &[Row],
        dst: &mut [Row],
        read: impl Fn(Fragment, u64) -> T,
        dot: impl Fn(&[T], &[T], u64) -> u64,
    ) {
        let (a, rest) = src.split_at(self.a.rows() as usize);
        let (b, c) = rest.split_at(self.b.rows() as usize);
        let lines =
            |it: Fragment, rows| it.gather(rows).into_iter().map(|bits| read(it, bits)).collect::<Vec<T>>();
        let (a, b, mut c) = (lines(self.a, a), lines(self.b, b), self.c.gather(c));
        let [m, n, k] = [self.a.shape.m, self.a.shape.n, self.a.shape.k].map(|it| it as usize);
        for (line, results) in c.chunks_mut(n).enumerate() {
            for (result, b) in results.iter_mut().zip(b.chunks(k).skip(line / m * n)) {
                *result = dot(&a[line * k..][..k], b, *result);
            }
        }
        self.d.scatter(&c, dst);
    }

    pub fn multiply(self, src: &[Row], dst: &mut [Row]) {
        match Format::of(self.d.ty) {
            None => self.each_dot(
                src,
                dst,
                |it, bits| it.ty.value(bits) as i64,
                |a, b, c| {
                    let terms = a.iter().zip(b).map(|(a, b)| if self.differs { a ^ b } else { a * b });
                    let sum = i128::from(terms.sum::<i64>()) + Ty::S32.value(c);
                    (if self.saturates { Ty::S32.saturate(sum) } else { sum }) as u64
                },
            ),
            Some(Format::F64) => self.each_dot(
                src,
                dst,
                |_, bits| f64::from_bits(bits),
                |a, b, c| {
                    a.iter()
                        .zip(b)
                        .fold(c, |sum, (&a, &b)| Format::F64.fma(a, b, f64::from_bits(sum), self.round))
                },
            ),
            Some(format) => {
                self.each_dot(src, dst, Fragment::term, |a, b, c| tensor::dot(a, b, self.c.term(c), format))
            }
        }
    }

    /// Marks each result to which an undefined bit contributes.
    pub fn spread_undefined(self, src: &[Row], dst: &mut [Row]) {
        self.each_dot(
            src,
            dst,
            |_, bits| bits != 0,
            |a, b, c| {
                if c != 0 || a.contains(&true) || b.contains(&true) { !0 } else { 0 }
            },
        );
    }
}
