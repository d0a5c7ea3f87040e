//! Tensor maps, in the interpreter's encoding.

use greenroom_ptx::tensor_map::{ALIGNMENT, BYTES, Element, MOST_DIMENSIONS, TensorMap, swizzle_width};

use super::attributes::has_clusters;
use super::lock_current;
use crate::pointer::{In, Out};
use crate::status::{Result, Status};

type Encoded = [u8; BYTES];

/// The element type, the rank, the address, and the lists of sizes, strides and element strides.
type Array<'a> = (u32, u32, u64, In<'a, u64>, In<'a, u64>, In<'a, u32>);

fn padded<T: Copy, const N: usize>(list: Vec<T>, rest: T) -> [T; N] {
    std::array::from_fn(|index| list.get(index).copied().unwrap_or(rest))
}

/// A map with a box of one element.
fn describe(
    (element, rank, address, sizes, strides, steps): Array<'_>,
    [interleave, swizzle, promotion, fill]: [u32; 4],
) -> Result<TensorMap> {
    drop(lock_current()?);
    Status::NOT_SUPPORTED.unless(has_clusters())?;
    let rank = rank as usize;
    Status::INVALID_VALUE.unless(
        (1..=MOST_DIMENSIONS).contains(&rank)
            && element < 16
            && interleave < 3
            && swizzle < 7
            && promotion < 4
            && fill < 2,
    )?;
    let (Some(&element), 0, ..4) = (Element::BY_DRIVER_NUMBER.get(element as usize), interleave, swizzle)
    else {
        return Err(Status::lacking("an interleave, packed elements or a swizzle of wider atoms"));
    };
    Ok(TensorMap {
        address,
        element,
        rank,
        sizes: padded(sizes.to_vec(rank)?, 1),
        strides: padded(strides.to_vec(rank - 1)?, 0),
        tile: [1; _],
        steps: padded(steps.to_vec(rank)?, 1),
        swizzle: swizzle_width(swizzle),
        fills_nan: fill != 0,
        corners: None,
    })
}

fn store(out: u64, map: &TensorMap) -> Result {
    Status::INVALID_VALUE.unless(out.is_multiple_of(ALIGNMENT as u64) && map.objection().is_none())?;
    // SAFETY: the program has passed it as a tensor map.
    unsafe { Out::<Encoded>::from_address(out) }.set(map.encode())
}

calls! {
    fn cuTensorMapEncodeTiled(
        out: u64,
        element: u32,
        rank: u32,
        address: u64,
        sizes: In<'_, u64>,
        strides: In<'_, u64>,
        tile: In<'_, u32>,
        steps: In<'_, u32>,
        interleave: u32,
        swizzle: u32,
        promotion: u32,
        fill: u32,
    ) {
        let map = describe((element, rank, address, sizes, strides, steps), [interleave, swizzle, promotion, fill])?;
        store(out, &TensorMap { tile: padded(tile.to_vec(map.rank)?, 1), ..map })
    }

    fn cuTensorMapEncodeIm2col(
        out: u64,
        element: u32,
        rank: u32,
        address: u64,
        sizes: In<'_, u64>,
        strides: In<'_, u64>,
        lower: In<'_, i32>,
        upper: In<'_, i32>,
        channels: u32,
        pixels: u32,
        steps: In<'_, u32>,
        interleave: u32,
        swizzle: u32,
        promotion: u32,
        fill: u32,
    ) {
        let map = describe((element, rank, address, sizes, strides, steps), [interleave, swizzle, promotion, fill])?;
        Status::INVALID_VALUE.unless(map.rank >= 3)?;
        // A corner has 16 bits in all.
        let (axes, half) = (map.rank - 2, 1 << (16 / (map.rank - 2) - 1));
        let corner = |list: In<'_, i32>| {
            let list = list.to_vec(axes)?;
            let fits = list.iter().all(|it| (-half..half).contains(it));
            Status::INVALID_VALUE.unless(fits).map(|()| padded(list, 0).map(|it| it as i16))
        };
        let corners = Some([corner(lower)?, corner(upper)?]);
        store(out, &TensorMap { tile: [channels, pixels, 1, 1, 1], corners, ..map })
    }

    fn cuTensorMapReplaceAddress(map: In<'_, Encoded>, address: u64) {
        let old = TensorMap::decode(&map.get()?).map_err(|_| Status::INVALID_VALUE)?;
        store(map.address(), &TensorMap { address, ..old })
    }
}
