//! Tensor maps, which tell a tensor copy how an array lies in memory and which box of it to move.
//!
//! A GPU's encoding is secret, so the simulator has its own. All zeros are a valid start for a kernel that builds one.

/// The size of a tensor map, and what its address must be a multiple of.
pub const BYTES: usize = 128;
pub const ALIGNMENT: usize = 64;
pub const MOST_DIMENSIONS: usize = 5;

/// Where each field starts. Libraries clear a bit of byte 10 to get round a driver's bug, so it is unused.
pub mod field {
    pub const ADDRESS: usize = 0;
    /// One less than the rank.
    pub const RANK: usize = 8;
    pub const ELEMENT: usize = 9;
    pub const IS_IM2COL: usize = 11;
    pub const INTERLEAVE: usize = 12;
    pub const SWIZZLE: usize = 13;
    pub const FILL: usize = 14;
    pub const ATOMICITY: usize = 15;
    /// Each is one less than the size.
    pub const SIZES: usize = 16;
    pub const BOX: usize = 36;
    pub const STEPS: usize = 46;
    pub const STRIDES: usize = 56;
    pub const CORNERS: usize = 96;
}

/// The type of the elements, numbered as `tensormap.replace` numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[rustfmt::skip]
pub enum Element { U8, U16, U32, S32, U64, S64, F16, F32, F32Ftz, F64, Bf16, Tf32, Tf32Ftz }

impl Element {
    #[rustfmt::skip]
    const ALL: [Self; 13] = {
        use Element::*;
        [U8, U16, U32, S32, U64, S64, F16, F32, F32Ftz, F64, Bf16, Tf32, Tf32Ftz]
    };

    /// In the order of `CUtensorMapDataType`, which differs.
    #[rustfmt::skip]
    pub const BY_DRIVER_NUMBER: [Self; 13] = {
        use Element::*;
        [U8, U16, U32, S32, U64, S64, F16, F32, F64, Bf16, F32Ftz, Tf32, Tf32Ftz]
    };

    pub fn ty(self) -> crate::Ty {
        use crate::Ty::*;
        [U8, U16, U32, S32, U64, S64, F16, F32, F32, F64, Bf16, F32, F32][self as usize]
    }
}

/// The driver, `tensormap.replace` and our encoding all number swizzles alike, from 0 to 3.
pub fn swizzle_number(width: u32) -> u32 {
    (width / 16).checked_ilog2().unwrap_or(0)
}

pub fn swizzle_width(number: u32) -> u32 {
    if number == 0 { 0 } else { 16 << number }
}

/// Dimensions count from the innermost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorMap {
    pub address: u64,
    pub element: Element,
    pub rank: usize,
    pub sizes: [u64; MOST_DIMENSIONS],
    /// In bytes, for each dimension but the innermost.
    pub strides: [u64; MOST_DIMENSIONS - 1],
    /// The box's size. For im2col, its channels and its pixels.
    pub tile: [u32; MOST_DIMENSIONS],
    /// Every so manyth element is moved.
    pub steps: [u32; MOST_DIMENSIONS],
    /// The width of the pattern in shared memory: 32, 64 or 128 bytes, or else 0.
    pub swizzle: u32,
    /// Whether elements outside the array are loaded as NaN, and not as zero.
    pub fills_nan: bool,
    /// For im2col: how far the first and the last pixel lie from the array's edges.
    pub corners: Option<[[i16; 3]; 2]>,
}

impl TensorMap {
    /// Why a driver would refuse it, if it would.
    pub fn objection(&self) -> Option<String> {
        let Self { address, rank, swizzle, .. } = *self;
        let least_rank = if self.corners.is_some() { 3 } else { 1 };
        if !(least_rank..=MOST_DIMENSIONS).contains(&rank) {
            return Some(format!(
                "it has {rank} dimensions, and must have {least_rank} to {MOST_DIMENSIONS}"
            ));
        }
        let (sizes, strides, steps) = (&self.sizes[..rank], &self.strides[..rank - 1], &self.steps[..rank]);
        let (tile, most) = match self.corners {
            Some(_) => (&self.tile[..2], [256, 1024, 0, 0, 0]),
            None => (&self.tile[..rank], [256; MOST_DIMENSIONS]),
        };
        let row = u64::from(tile[0]) * u64::from(self.element.ty().bytes());
        let is_inverted = |[lower, upper]: [[i16; 3]; 2]| {
            (0..rank - 2).any(|it| i64::from(lower[it]) >= sizes[it + 1] as i64 + i64::from(upper[it]))
        };
        Some(if address % 16 != 0 {
            format!("its address {address:#x} is no multiple of 16")
        } else if sizes.iter().any(|size| !(1..=1 << 32).contains(size)) {
            format!("its sizes {sizes:?} must be from 1 to 2^32")
        } else if strides.iter().any(|stride| stride % 16 != 0 || stride >> 40 != 0) {
            format!("its strides of {strides:?} bytes must be multiples of 16 under 2^40")
        } else if tile.iter().zip(most).any(|(size, most)| !(1..=most).contains(size)) {
            format!("the sizes {tile:?} of its box must be from 1 to {:?}", &most[..tile.len()])
        } else if steps.iter().any(|step| !(1..=8).contains(step)) {
            format!("its element strides {steps:?} must be from 1 to 8")
        } else if row % 16 != 0 {
            format!("a row of its box has {row} bytes, which is no multiple of 16")
        } else if swizzle != 0 && row > swizzle.into() {
            format!("a row of its box has {row} bytes, and its swizzle spans only {swizzle}")
        } else if self.fills_nan && !self.element.ty().is_float() {
            "it fills integers with NaN".to_owned()
        } else if self.corners.is_some_and(is_inverted) {
            "its corners leave no pixel between them".to_owned()
        } else {
            return None;
        })
    }

    /// For a map with no [objection](Self::objection).
    pub fn encode(&self) -> [u8; BYTES] {
        let mut bytes = [0; BYTES];
        let mut put = |at: usize, width: usize, values: &mut dyn Iterator<Item = u64>| {
            for (place, value) in bytes[at..].chunks_exact_mut(width).zip(values) {
                place.copy_from_slice(&value.to_le_bytes()[..width]);
            }
        };
        put(field::ADDRESS, 8, &mut [self.address].into_iter());
        put(field::SIZES, 4, &mut self.sizes.iter().map(|size| size.saturating_sub(1)));
        put(field::BOX, 2, &mut self.tile.iter().map(|&size| size.into()));
        put(field::STEPS, 1, &mut self.steps.iter().map(|&step| step.into()));
        put(field::STRIDES, 8, &mut self.strides.into_iter());
        put(field::CORNERS, 2, &mut self.corners.iter().flatten().flatten().map(|&it| it as u64));
        (bytes[field::RANK], bytes[field::ELEMENT]) = (self.rank as u8 - 1, self.element as u8);
        (bytes[field::IS_IM2COL], bytes[field::FILL]) =
            (self.corners.is_some().into(), self.fills_nan.into());
        bytes[field::SWIZZLE] = swizzle_number(self.swizzle) as u8;
        bytes
    }

    pub fn decode(bytes: &[u8; BYTES]) -> Result<Self, String> {
        let get = |at: usize, width: usize, nth: usize| {
            bytes[at + nth * width..][..width].iter().rev().fold(0, |all, &byte| all << 8 | u64::from(byte))
        };
        let element = Element::ALL.get(usize::from(bytes[field::ELEMENT]));
        let (Some(&element), swizzle @ ..4, 0, 0) =
            (element, bytes[field::SWIZZLE], bytes[field::INTERLEAVE], bytes[field::ATOMICITY])
        else {
            return Err("its element type, swizzle or interleave is none that the simulator has".to_owned());
        };
        let corner = |side: usize| std::array::from_fn(|nth| get(field::CORNERS, 2, 3 * side + nth) as i16);
        let map = Self {
            address: get(field::ADDRESS, 8, 0),
            element,
            rank: usize::from(bytes[field::RANK]) + 1,
            sizes: std::array::from_fn(|nth| get(field::SIZES, 4, nth) + 1),
            strides: std::array::from_fn(|nth| get(field::STRIDES, 8, nth)),
            tile: std::array::from_fn(|nth| get(field::BOX, 2, nth) as u32),
            steps: std::array::from_fn(|nth| get(field::STEPS, 1, nth) as u32),
            swizzle: swizzle_width(swizzle.into()),
            fills_nan: bytes[field::FILL] != 0,
            corners: (bytes[field::IS_IM2COL] != 0).then(|| [corner(0), corner(1)]),
        };
        map.objection().map_or(Ok(map), Err)
    }
}
