//! A warp's registers, and operations on all 32 lanes of them.
//!
//! Every register is made of 32-bit rows: a 64-bit one is two, a 16-bit one is zero-extended, and
//! a predicate is all ones or all zeros. So one vectorised loop serves each operation.

use smallvec::SmallVec;
use std::ops::{Deref, DerefMut};

pub const LANES: usize = 32;

/// A set of lanes.
pub type Mask = u32;
pub const ALL: Mask = !0;

/// The index of a row.
pub type Reg = u32;

/// 32 bits for each lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(align(32))]
pub struct Row(pub [u32; LANES]);

impl Deref for Row {
    type Target = [u32; LANES];
    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Row {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl Row {
    pub const ZERO: Self = Self([0; LANES]);

    #[inline(always)]
    pub fn splat(value: u32) -> Self {
        Self([value; LANES])
    }

    #[inline(always)]
    pub fn from_fn(mut value: impl FnMut(usize) -> u32) -> Self {
        let mut row = Self::ZERO;
        for lane in 0..LANES {
            row[lane] = value(lane);
        }
        row
    }

    #[inline(always)]
    pub fn is_all(&self, value: u32) -> bool {
        let mut strays = 0;
        for lane in 0..LANES {
            strays |= self[lane] ^ value;
        }
        strays == 0
    }

    /// The lanes in which this predicate holds.
    #[inline(always)]
    pub fn mask(&self) -> Mask {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::{__m128i, _mm_movemask_epi8, _mm_packs_epi16, _mm_packs_epi32};
            let [low, high]: [[__m128i; 4]; 2] = bytemuck::cast(self.0);
            // SAFETY: every x86-64 processor has SSE2.
            let signs = |[a, b, c, d]: [__m128i; 4]| unsafe {
                _mm_movemask_epi8(_mm_packs_epi16(_mm_packs_epi32(a, b), _mm_packs_epi32(c, d))) as Mask
            };
            signs(low) | signs(high) << 16
        }
        #[cfg(not(target_arch = "x86_64"))]
        (0..LANES).fold(0, |lanes, lane| lanes | spread((self[lane] as i32) < 0) & 1 << lane)
    }

    /// The predicate that holds in `lanes`.
    #[inline(always)]
    fn of_mask(lanes: Mask) -> Self {
        static BY_BYTE: [[u32; 8]; 256] = {
            let (mut table, mut at) = ([[0; 8]; 256], 0);
            while at < 256 * 8 {
                table[at / 8][at % 8] = ((at as u32 / 8) >> (at % 8) & 1).wrapping_neg();
                at += 1;
            }
            table
        };
        let [a, b, c, d] = lanes.to_le_bytes();
        Self(bytemuck::cast([
            BY_BYTE[a as usize],
            BY_BYTE[b as usize],
            BY_BYTE[c as usize],
            BY_BYTE[d as usize],
        ]))
    }

    /// Takes the values of `new` in `lanes`.
    #[inline(always)]
    pub fn blend(&mut self, new: &Row, lanes: Mask) {
        if lanes == ALL {
            *self = *new;
        } else {
            let taken = Self::of_mask(lanes);
            *self = Self::from_fn(|lane| new[lane] & taken[lane] | self[lane] & !taken[lane]);
        }
    }

    /// The least value in `lanes`, or `u32::MAX`.
    #[inline(always)]
    pub fn least(&self, lanes: Mask) -> u32 {
        let (mut least, included) = (u32::MAX, Self::of_mask(lanes));
        for lane in 0..LANES {
            least = least.min(self[lane] | !included[lane]);
        }
        least
    }

    /// The greatest value in `lanes`, or 0.
    #[inline(always)]
    pub fn greatest(&self, lanes: Mask) -> u32 {
        !Self::from_fn(|lane| !self[lane]).least(lanes)
    }

    #[inline(always)]
    pub fn lanes_equal(&self, value: u32) -> Mask {
        lanes_where(|lane| self[lane] == value)
    }

    /// Splits `lanes` by their value in this row.
    pub fn groups(self, mut lanes: Mask) -> impl Iterator<Item = (u32, Mask)> {
        std::iter::from_fn(move || {
            let value = *self.get(first(lanes))?;
            let group = self.lanes_equal(value) & lanes;
            lanes &= !group;
            Some((value, group))
        })
    }
}

#[inline(always)]
pub fn has(lanes: Mask, lane: usize) -> bool {
    lanes & 1 << lane != 0
}

#[inline(always)]
pub fn spread(truth: bool) -> u32 {
    u32::from(truth).wrapping_neg()
}

#[inline(always)]
pub fn first(lanes: Mask) -> usize {
    lanes.trailing_zeros() as usize
}

#[inline(always)]
pub fn lanes_where(test: impl Fn(usize) -> bool) -> Mask {
    Row::from_fn(
        #[inline(always)]
        |lane| spread(test(lane)),
    )
    .mask()
}

/// The members of a set, in ascending order.
#[inline(always)]
pub fn each(mut lanes: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        (lanes != 0).then(|| {
            let lane = first(lanes) % LANES;
            lanes &= lanes - 1;
            lane
        })
    })
}

#[inline(always)]
pub fn join(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

/// The rows that an instruction writes and reads.
#[derive(Clone, Debug, Default)]
pub struct Operands {
    pub dst: SmallVec<[Reg; 4]>,
    pub src: SmallVec<[Reg; 6]>,
}

/// A type that a lane's one or two rows can hold.
pub trait Word: Copy + 'static {
    const ROWS: usize;
    fn join(low: u32, high: u32) -> Self;
    fn split(self) -> (u32, u32);
}

macro_rules! words {
    ($($ty:ty: $rows:literal, |$low:pat_param, $high:pat_param| $join:expr, |$it:pat_param| $split:expr;)*) => {$(
        impl Word for $ty {
            const ROWS: usize = $rows;
            #[inline(always)]
            fn join($low: u32, $high: u32) -> Self {
                $join
            }
            #[inline(always)]
            fn split(self) -> (u32, u32) {
                let split = |$it: Self| $split;
                split(self)
            }
        }
    )*};
}

words! {
    (): 0, |_, _| (), |_| (0, 0);
    bool: 1, |low, _| (low as i32) < 0, |it| (spread(it), 0);
    u16: 1, |low, _| low as u16, |it| (it.into(), 0);
    i16: 1, |low, _| low as i16, |it| ((it as u16).into(), 0);
    u32: 1, |low, _| low, |it| (it, 0);
    i32: 1, |low, _| low as i32, |it| (it as u32, 0);
    f32: 1, |low, _| f32::from_bits(low), |it| (it.to_bits(), 0);
    u64: 2, |low, high| join(low, high), |it| (it as u32, (it >> 32) as u32);
    i64: 2, |low, high| join(low, high) as i64, |it| (it as u64).split();
    f64: 2, |low, high| f64::from_bits(join(low, high)), |it| it.to_bits().split();
    (u32, u32): 2, |low, high| (low, high), |it| it;
}

/// Whether the host has the vector instructions that the hot loops are also compiled for.
#[cfg(target_arch = "x86_64")]
static HAS_WIDE_VECTORS: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("popcnt")
});

/// Runs `f` with 256-bit vectors where the host has them. That reaches only what is inlined into it, which is why
/// hot code says `#[inline(always)]` and prefers plain loops to iterator adaptors.
#[inline(always)]
pub fn widely<R>(f: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if *HAS_WIDE_VECTORS {
        #[target_feature(enable = "avx2,fma,bmi1,bmi2,popcnt")]
        #[inline(never)]
        fn wide<R>(f: impl FnOnce() -> R) -> R {
            f()
        }
        // SAFETY: the host has these features.
        return unsafe { wide(f) };
    }
    narrow(f)
}

/// As [`widely`], but with 512-bit vectors where the host has those. One holds a tensor core's column of results.
#[inline(always)]
pub fn in_strips<R>(f: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if *HAS_WIDE_VECTORS
        && is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
    {
        #[target_feature(enable = "avx2,fma,bmi1,bmi2,popcnt,avx512f,avx512bw,avx512dq,avx512vl")]
        #[inline(never)]
        fn widest<R>(f: impl FnOnce() -> R) -> R {
            f()
        }
        // SAFETY: the host has these features.
        return unsafe { widest(f) };
    }
    widely(f)
}

#[inline(never)]
fn narrow<R>(f: impl FnOnce() -> R) -> R {
    f()
}

/// The lanes that an operation runs in, with its operands. Each source is two rows, low then high.
pub struct Lanes<'a> {
    pub rows: &'a mut [Row],
    pub operands: &'a Operands,
    pub active: Mask,
}

impl Lanes<'_> {
    /// A vectorised operation. It computes all lanes, so `f` must accept any values.
    #[inline(always)]
    pub fn map3<A: Word, B: Word, C: Word, R: Word>(self, f: impl Fn(A, B, C) -> R) {
        let Self { rows, operands, active } = self;
        let src = &operands.src[..];
        let row = |used: bool, at: usize| if used { &rows[src[at] as usize] } else { &Row::ZERO };
        let a = (row(A::ROWS > 0, 0), row(A::ROWS > 1, 1));
        let b = (row(B::ROWS > 0, 2), row(B::ROWS > 1, 3));
        let c = (row(C::ROWS > 0, 4), row(C::ROWS > 1, 5));
        let (mut low, mut high) = (Row::ZERO, Row::ZERO);
        for i in 0..LANES {
            let result = f(A::join(a.0[i], a.1[i]), B::join(b.0[i], b.1[i]), C::join(c.0[i], c.1[i]));
            (low[i], high[i]) = result.split();
        }
        rows[operands.dst[0] as usize].blend(&low, active);
        if R::ROWS > 1 {
            rows[operands.dst[1] as usize].blend(&high, active);
        }
    }

    #[inline(always)]
    pub fn map2<A: Word, B: Word, R: Word>(self, f: impl Fn(A, B) -> R) {
        self.map3(
            #[inline(always)]
            |a, b, ()| f(a, b),
        );
    }

    #[inline(always)]
    pub fn map1<A: Word, R: Word>(self, f: impl Fn(A) -> R) {
        self.map3(
            #[inline(always)]
            |a, (), ()| f(a),
        );
    }

    /// Runs one active lane at a time, on the raw bits of up to four sources. The words of the result go
    /// to the destinations in order.
    pub fn scalar<R: Into<u128>>(self, f: impl Fn([u64; 4]) -> R) {
        self.one_by_one(&|values| f(values).into());
    }

    /// For an operation on any number of rows: `f` gets a lane's sources, and sets its results.
    #[inline(never)]
    pub fn words(self, f: &dyn Fn(&[u32], &mut [u32])) {
        let Self { rows, operands: Operands { dst, src }, active } = self;
        let (mut sources, mut results) = (vec![0; src.len()], vec![0; dst.len()]);
        for lane in each(active) {
            sources.iter_mut().zip(src).for_each(|(word, &reg)| *word = rows[reg as usize][lane]);
            results.fill(0);
            f(&sources, &mut results);
            results.iter().zip(dst).for_each(|(&word, &reg)| rows[reg as usize][lane] = word);
        }
    }

    #[inline(never)]
    fn one_by_one(self, f: &dyn Fn([u64; 4]) -> u128) {
        let Self { rows, operands: Operands { dst, src }, active } = self;
        for lane in each(active) {
            let mut values = [0; 4];
            for (value, pair) in values.iter_mut().zip(src.chunks_exact(2)) {
                *value = join(rows[pair[0] as usize][lane], rows[pair[1] as usize][lane]);
            }
            let mut result = f(values);
            for &reg in dst {
                rows[reg as usize][lane] = result as u32;
                result >>= 32;
            }
        }
    }
}
