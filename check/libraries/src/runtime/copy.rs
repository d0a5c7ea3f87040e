//! Copies and fills, turned into the driver's shapes.

use super::device::{bind, primary};
use super::registry::variable;
use crate::driver::{self, Fill, Place, Shape, Side};
use crate::pointer::In;
use crate::status::{Result, Status};

const HOST_TO_DEVICE: u32 = 1;
const DEVICE_TO_HOST: u32 = 2;
const DEVICE_TO_DEVICE: u32 = 3;
const BY_ADDRESS: u32 = 4;

/// `cudaExtent`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub width: usize,
    pub height: usize,
    pub depth: usize,
}

/// `cudaPitchedPtr`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Pitched {
    pub address: u64,
    pub pitch: usize,
    pub width: usize,
    pub height: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct End {
    array: u64,
    position: [usize; 3],
    pointer: Pitched,
}

/// `cudaMemcpy3DParms`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Parameters {
    from: End,
    to: End,
    size: [usize; 3],
    direction: u32,
}

/// `cudaMemcpy3DPeerParms`: each end has its device after it.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct PeerParameters(End, i32, End, i32, [usize; 3]);

impl End {
    /// With the size of the unit that its columns count in.
    fn side(self) -> Result<(Side, usize)> {
        let Pitched { address, pitch, height, .. } = self.pointer;
        let (mut side, unit) = if self.array == 0 {
            (Side::new(address, pitch, height), 1)
        } else {
            driver::side_of_array(self.array)?
        };
        side.position = [self.position[0].saturating_mul(unit), self.position[1], self.position[2]];
        Ok((side, unit))
    }
}

impl Parameters {
    pub fn shape(self) -> Result<Shape> {
        let ((from, from_unit), (to, to_unit), [width, height, depth]) =
            (self.from.side()?, self.to.side()?, self.size);
        directed(
            Shape { from, to, size: [width.saturating_mul(from_unit.max(to_unit)), height, depth] },
            self.direction,
        )
    }
}

impl From<Shape> for Parameters {
    fn from(Shape { from, to, size }: Shape) -> Self {
        let end = |it: Side| {
            let pointer = Pitched { address: it.base(), pitch: it.pitch, width: it.pitch, height: it.height };
            End { array: 0, position: it.position, pointer }
        };
        Self { from: end(from), to: end(to), size, direction: BY_ADDRESS }
    }
}

/// Checks that what is said to be on a device is not the host's pageable memory.
pub(super) fn directed(shape: Shape, direction: u32) -> Result<Shape> {
    bind()?;
    Status::INVALID_MEMCPY_DIRECTION.unless(direction <= BY_ADDRESS)?;
    for (side, toward) in [(shape.from, DEVICE_TO_HOST), (shape.to, HOST_TO_DEVICE)] {
        let is_on_device = [toward, DEVICE_TO_DEVICE].contains(&direction) && !shape.is_empty();
        Status::INVALID_VALUE.unless(!is_on_device || driver::place_of(side.base())? != Place::Pageable)?;
    }
    Ok(shape)
}

fn rows(to: (u64, usize), from: (u64, usize), width: usize, height: usize, direction: u32) -> Result<Shape> {
    Status::INVALID_PITCH.unless(height <= 1 || width <= to.1.min(from.1))?;
    let [from, to] = [from, to].map(|(address, pitch)| Side::new(address, pitch, height));
    directed(Shape { from, to, size: [width, height, 1] }, direction)
}

/// The address of a byte of a CUDA array, and its pitch.
fn in_array(array: u64, x: usize, y: usize) -> Result<(u64, usize)> {
    bind()?;
    let (side, _) = driver::side_of_array(array)?;
    Status::INVALID_VALUE
        .unless(x < side.pitch && y < side.height)
        .map(|()| (side.base() + (y * side.pitch + x) as u64, side.pitch))
}

fn in_symbol(symbol: u64, len: usize, offset: usize) -> Result<u64> {
    let (address, size) = variable(symbol)?;
    Status::INVALID_VALUE.unless(offset.saturating_add(len) <= size).map(|()| address + offset as u64)
}

pub(super) fn to_symbol(symbol: u64, from: u64, len: usize, offset: usize, direction: u32) -> Result<Shape> {
    let to = in_symbol(symbol, len, offset)?;
    Status::INVALID_MEMCPY_DIRECTION.unless(![0, DEVICE_TO_HOST].contains(&direction))?;
    directed(Shape::linear(to, from, len), direction)
}

pub(super) fn from_symbol(to: u64, symbol: u64, len: usize, offset: usize, direction: u32) -> Result<Shape> {
    let from = in_symbol(symbol, len, offset)?;
    Status::INVALID_MEMCPY_DIRECTION.unless(direction > HOST_TO_DEVICE)?;
    directed(Shape::linear(to, from, len), direction)
}

fn fill(to: Pitched, value: i32, Extent { width, height, depth }: Extent, stream: Option<u64>) -> Result {
    bind()?;
    let slice = |z: usize| {
        let address = to.address.saturating_add(z.saturating_mul(to.height).saturating_mul(to.pitch) as u64);
        driver::fill(
            Fill { address, pitch: to.pitch, value: value as u32, element_bytes: 1, width, height },
            stream,
        )
    };
    (0..depth).try_for_each(slice)
}

fn fill_rows(
    address: u64,
    pitch: usize,
    value: i32,
    width: usize,
    height: usize,
    stream: Option<u64>,
) -> Result {
    fill(Pitched { address, pitch, width, height }, value, Extent { width, height, depth: 1 }, stream)
}

/// Defines a blocking call, and one that takes a stream too.
macro_rules! both_ways {
    ($($blocking:ident $on_stream:ident($($argument:ident: $type:ty),*) => $body:expr;)*) => {
        exports! {
            Result => u32, super::finish;
            $(
                fn $blocking($($argument: $type),*) {
                    $body(None)
                }

                fn $on_stream($($argument: $type,)* stream: u64) {
                    $body(Some(stream))
                }
            )*
        }
    };
}

fn copying(shape: Result<Shape>) -> impl FnOnce(Option<u64>) -> Result {
    move |stream| driver::copy(shape?, stream)
}

both_ways! {
    cudaMemcpy cudaMemcpyAsync(to: u64, from: u64, len: usize, direction: u32) =>
        copying(directed(Shape::linear(to, from, len), direction));
    cudaMemcpy2D cudaMemcpy2DAsync(to: u64, to_pitch: usize, from: u64, from_pitch: usize, width: usize, height: usize, direction: u32) =>
        copying(rows((to, to_pitch), (from, from_pitch), width, height, direction));
    cudaMemcpy3D cudaMemcpy3DAsync(parameters: In<'_, Parameters>) => copying(parameters.get().and_then(Parameters::shape));
    cudaMemcpyToArray cudaMemcpyToArrayAsync(array: u64, x: usize, y: usize, from: u64, len: usize, direction: u32) =>
        copying(in_array(array, x, y).and_then(|(to, _)| directed(Shape::linear(to, from, len), direction)));
    cudaMemcpyFromArray cudaMemcpyFromArrayAsync(to: u64, array: u64, x: usize, y: usize, len: usize, direction: u32) =>
        copying(in_array(array, x, y).and_then(|(from, _)| directed(Shape::linear(to, from, len), direction)));
    cudaMemcpy2DToArray cudaMemcpy2DToArrayAsync(array: u64, x: usize, y: usize, from: u64, pitch: usize, width: usize, height: usize, direction: u32) =>
        copying(in_array(array, x, y).and_then(|to| rows(to, (from, pitch), width, height, direction)));
    cudaMemcpy2DFromArray cudaMemcpy2DFromArrayAsync(to: u64, pitch: usize, array: u64, x: usize, y: usize, width: usize, height: usize, direction: u32) =>
        copying(in_array(array, x, y).and_then(|from| rows((to, pitch), from, width, height, direction)));
    cudaMemcpyToSymbol cudaMemcpyToSymbolAsync(symbol: u64, from: u64, len: usize, offset: usize, direction: u32) =>
        copying(to_symbol(symbol, from, len, offset, direction));
    cudaMemcpyFromSymbol cudaMemcpyFromSymbolAsync(to: u64, symbol: u64, len: usize, offset: usize, direction: u32) =>
        copying(from_symbol(to, symbol, len, offset, direction));
    cudaMemset cudaMemsetAsync(address: u64, value: i32, len: usize) => (|stream| fill_rows(address, len, value, len, 1, stream));
    cudaMemset2D cudaMemset2DAsync(address: u64, pitch: usize, value: i32, width: usize, height: usize) =>
        (|stream| fill_rows(address, pitch, value, width, height, stream));
    cudaMemset3D cudaMemset3DAsync(to: Pitched, value: i32, extent: Extent) => (|stream| fill(to, value, extent, stream));
}

exports! {
    Result => u32, super::finish;

    fn cudaMemcpy2DArrayToArray(
        to: u64,
        to_x: usize,
        to_y: usize,
        from: u64,
        from_x: usize,
        from_y: usize,
        width: usize,
        height: usize,
        direction: u32,
    ) {
        driver::copy(rows(in_array(to, to_x, to_y)?, in_array(from, from_x, from_y)?, width, height, direction)?, None)
    }

    fn cudaMemcpyPeer(to: u64, to_device: i32, from: u64, from_device: i32, len: usize) {
        bind()?;
        driver::cuMemcpyPeer(to, primary(to_device)?, from, primary(from_device)?, len)
    }

    fn cudaMemcpyPeerAsync(to: u64, to_device: i32, from: u64, from_device: i32, len: usize, stream: u64) {
        bind()?;
        driver::cuMemcpyPeerAsync(to, primary(to_device)?, from, primary(from_device)?, len, stream)
    }

    fn cudaMemcpy3DPeerAsync(parameters: In<'_, PeerParameters>, stream: u64) {
        let PeerParameters(from, _, to, _, size) = parameters.get()?;
        driver::copy(Parameters { from, to, size, direction: DEVICE_TO_DEVICE }.shape()?, Some(stream))
    }
}
