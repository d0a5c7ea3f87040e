//! Copies, and which of them wait.

use std::sync::Arc;

use greenroom_sim::raw::{Outcome, RawMachine, Task, TaskFn};

use super::work::done;
use super::{Driver, Work, lock_current};
use crate::pointer::In;
use crate::stack::Call;
use crate::status::{Result, Status};

const ARRAY: u32 = 3;
const UNIFIED: u32 = 4;
/// A larger copy from pageable memory runs at once, so that its staged bytes are not kept.
const LARGEST_KEPT: usize = 64 << 10;

/// One side of `CUDA_MEMCPY3D`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Side {
    /// In bytes, rows and slices.
    pub position: [usize; 3],
    level: usize,
    kind: u32,
    host: u64,
    device: u64,
    array: u64,
    context: u64,
    pub pitch: usize,
    pub height: usize,
}

/// `CUDA_MEMCPY3D`, which every copy is turned into.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Shape {
    pub from: Side,
    pub to: Side,
    pub size: [usize; 3],
}

/// One side of `CUDA_MEMCPY2D`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct FlatSide {
    x: usize,
    y: usize,
    kind: u32,
    host: u64,
    device: u64,
    array: u64,
    pitch: usize,
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct FlatShape([FlatSide; 2], usize, usize);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    Device,
    Managed,
    Pinned,
    Pageable,
}

/// A copy that has been checked.
#[derive(Clone)]
pub(crate) struct Copy {
    pub shape: Shape,
    places: [Place; 2],
    /// The rows of a pageable source, as they were at the call. A graph reads them at each launch instead.
    staged: Option<Arc<Vec<u8>>>,
}

impl Side {
    pub fn new(address: u64, pitch: usize, height: usize) -> Self {
        Self { kind: UNIFIED, device: address, pitch, height, ..Self::default() }
    }

    pub fn base(&self) -> u64 {
        if self.kind == 1 { self.host } else { self.device }
    }

    /// The address of a row. It is in range once the copy has been checked.
    fn row(&self, y: usize, z: usize) -> Option<u64> {
        let [x, y, z] =
            [self.position[0], self.position[1].checked_add(y)?, self.position[2].checked_add(z)?];
        let offset = z.checked_mul(self.height)?.checked_add(y)?.checked_mul(self.pitch)?.checked_add(x)?;
        self.base().checked_add(offset as u64)
    }
}

impl Shape {
    pub fn linear(to: u64, from: u64, len: usize) -> Self {
        Self { from: Side::new(from, len, 1), to: Side::new(to, len, 1), size: [len, 1, 1] }
    }

    pub fn is_empty(&self) -> bool {
        self.size.contains(&0)
    }

    /// Where each row comes from and goes to.
    fn rows(&self) -> impl Iterator<Item = (u64, u64)> {
        let [_, height, depth] = self.size;
        let all = (0..depth).flat_map(move |z| (0..height).map(move |y| (y, z)));
        all.filter_map(|(y, z)| self.from.row(y, z).zip(self.to.row(y, z)))
    }
}

impl From<FlatShape> for Shape {
    fn from(FlatShape(sides, width, height): FlatShape) -> Self {
        let [from, to] = sides.map(|FlatSide { x, y, kind, host, device, array, pitch }| Side {
            position: [x, y, 0],
            kind,
            host,
            device,
            array,
            pitch,
            ..Side::default()
        });
        Self { from, to, size: [width, height, 1] }
    }
}

impl Driver {
    pub(super) fn place_of(&self, address: u64) -> Place {
        match self.allocation(address) {
            Some(it) if it.is_managed() => Place::Managed,
            Some(it) if it.is_pinned() => Place::Pinned,
            _ if RawMachine::is_device_address(address) => Place::Device,
            _ => Place::Pageable,
        }
    }

    /// Checks a copy that is not empty.
    pub(super) fn prepare_copy(&mut self, mut shape: Shape, call: &Call) -> Result<Copy> {
        let [width, height, depth] = shape.size;
        for side in [&mut shape.from, &mut shape.to].into_iter().filter(|it| it.kind == ARRAY) {
            *side = Side { position: side.position, ..self.side_of_array(side.array)? };
        }
        let mut check = |side: &Side| {
            let fits = |at: usize, len: usize, room| at.checked_add(len).is_some_and(|end| end <= room);
            Status::INVALID_VALUE.unless(
                (1..=UNIFIED).contains(&side.kind)
                    && side.base() != 0
                    && (height == 1 && depth == 1 || fits(side.position[0], width, side.pitch))
                    && (depth == 1 || fits(side.position[1], height, side.height)),
            )?;
            let (start, last) =
                side.row(0, 0).zip(side.row(height - 1, depth - 1)).ok_or(Status::INVALID_VALUE)?;
            let (place, len) = (self.place_of(start), ((last - start) as usize).saturating_add(width));
            match place {
                Place::Pageable => {
                    Status::INVALID_VALUE.unless(side.kind != 2 && isize::try_from(len).is_ok())
                }
                _ => self.check_range(start, len, call),
            }
            .map(|()| place)
        };
        Ok(Copy { shape, places: [check(&shape.from)?, check(&shape.to)?], staged: None })
    }
}

impl Copy {
    pub(super) fn is_urgent(&self) -> bool {
        match (self.places, &self.staged) {
            ([_, Place::Device], Some(staged)) => staged.len() > LARGEST_KEPT,
            (places, _) => places != [Place::Device; 2],
        }
    }

    /// The start of what it takes from pageable memory, where a table of pointers would show.
    pub(super) fn first_words(&self) -> impl Iterator<Item = u64> {
        self.staged.iter().flat_map(|it| it.as_chunks().0).take(256).map(|&word| u64::from_ne_bytes(word))
    }

    fn stage(&mut self) -> Result {
        let mut staged = Vec::new();
        let len = self.shape.size.into_iter().fold(1, usize::saturating_mul);
        staged.try_reserve_exact(len).map_err(|_| Status::OUT_OF_MEMORY)?;
        for (from, _) in self.shape.rows() {
            // SAFETY: the program has passed these bytes of its own.
            staged.extend_from_slice(unsafe { In::from_address(from) }.bytes(self.shape.size[0])?);
        }
        self.staged = Some(Arc::new(staged));
        Ok(())
    }

    fn run(&self, task: &mut Task<'_>) -> Outcome<()> {
        let width = self.shape.size[0];
        for (index, (from, to)) in self.shape.rows().enumerate() {
            let [source, target] =
                [from, to].map(|it| std::ptr::with_exposed_provenance_mut::<u8>(it as usize));
            let source = self.staged.as_ref().map_or(source.cast_const(), |it| it[index * width..].as_ptr());
            // SAFETY: pageable rows are the program's own bytes. It keeps them until the call returns, which waits
            // for this, or for as long as it launches a graph that has them.
            unsafe {
                match self.places.map(|place| place == Place::Pageable) {
                    [true, true] => std::ptr::copy(source, target, width),
                    [true, false] => task.write(to, std::slice::from_raw_parts(source, width))?,
                    [false, true] => task.download(from, std::slice::from_raw_parts_mut(target, width))?,
                    [false, false] if from == to => {}
                    [false, false] => task.copy(from, to, width)?,
                }
            }
        }
        Ok(())
    }

    pub(super) fn task(self) -> Arc<TaskFn> {
        done(move |task| self.run(task))
    }
}

/// Copies on a stream, or with none, on the default stream and as the blocking calls do.
pub(crate) fn copy(shape: Shape, stream: Option<u64>) -> Result {
    use Place::{Device, Pageable, Pinned};
    let (call, (mut driver, current)) = (Call::current(), lock_current()?);
    let resolved = driver.stream(stream.unwrap_or(0), current)?;
    if shape.is_empty() {
        return Ok(());
    }
    let mut copy = driver.prepare_copy(shape, &call)?;
    if stream.is_none() {
        driver.refuse_if_capturing(resolved)?;
    }
    if driver.captured(resolved)?.is_some() {
        return driver.submit(resolved, Work::Copy(copy), &call).map(drop);
    }
    let waits = match copy.places {
        // It waits for the stream, and returns once the bytes are staged. They may not have arrived by then.
        [Pageable, Device] if stream.is_none() => {
            let (queue, device) = (driver.admit(resolved)?, driver.streams.get(resolved)?.device);
            let before = driver.conclude(queue, device, false);
            drop(driver);
            before.wait()?;
            driver = lock_current()?.0;
            false
        }
        [Device, Device] => false,
        [_, Pageable] | [Pageable | Pinned, Pinned] => true,
        _ => stream.is_none(),
    };
    if copy.places[0] == Pageable && !waits {
        copy.stage()?;
    }
    let submitted = driver.submit(resolved, Work::Copy(copy), &call)?;
    drop(driver);
    submitted.filter(|_| waits).map_or(Ok(()), |it| it.wait())
}

/// Where an address is, for the runtime.
pub(crate) fn place_of(address: u64) -> Result<Place> {
    Ok(lock_current()?.0.place_of(address))
}

/// A copy whose call says which of its source and its target are on a device.
fn directed(to: u64, from: u64, len: usize, are_on_device: [bool; 2], stream: Option<u64>) -> Result {
    let mut shape = Shape::linear(to, from, len);
    for (side, is_on_device) in [&mut shape.from, &mut shape.to].into_iter().zip(are_on_device) {
        (side.kind, side.host) = (1 + u32::from(is_on_device), side.device);
    }
    copy(shape, stream)
}

calls! {
    fn cuMemcpy(to: u64, from: u64, len: usize) {
        copy(Shape::linear(to, from, len), None)
    }

    fn cuMemcpyAsync(to: u64, from: u64, len: usize, stream: u64) {
        copy(Shape::linear(to, from, len), Some(stream))
    }

    fn cuMemcpyHtoD_v2(to: u64, from: u64, len: usize) {
        directed(to, from, len, [false, true], None)
    }

    fn cuMemcpyHtoDAsync_v2(to: u64, from: u64, len: usize, stream: u64) {
        directed(to, from, len, [false, true], Some(stream))
    }

    fn cuMemcpyDtoH_v2(to: u64, from: u64, len: usize) {
        directed(to, from, len, [true, false], None)
    }

    fn cuMemcpyDtoHAsync_v2(to: u64, from: u64, len: usize, stream: u64) {
        directed(to, from, len, [true, false], Some(stream))
    }

    fn cuMemcpyDtoD_v2(to: u64, from: u64, len: usize) {
        directed(to, from, len, [true, true], None)
    }

    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, len: usize, stream: u64) {
        directed(to, from, len, [true, true], Some(stream))
    }

    /// It is ordered with all work of both contexts.
    fn cuMemcpyPeer(to: u64, to_context: u64, from: u64, from_context: u64, len: usize) {
        for context in [to_context, from_context] {
            super::cuCtxSynchronize_v2(context)?;
        }
        cuMemcpyDtoD_v2(to, from, len)?;
        super::cuStreamSynchronize(0)
    }

    fn cuMemcpyPeerAsync(to: u64, _to_context: u64, from: u64, _from_context: u64, len: usize, stream: u64) {
        cuMemcpyDtoDAsync_v2(to, from, len, stream)
    }

    fn cuMemcpy2D_v2(shape: In<'_, FlatShape>) {
        copy(shape.get()?.into(), None)
    }

    fn cuMemcpy2DUnaligned_v2(shape: In<'_, FlatShape>) {
        cuMemcpy2D_v2(shape)
    }

    fn cuMemcpy2DAsync_v2(shape: In<'_, FlatShape>, stream: u64) {
        copy(shape.get()?.into(), Some(stream))
    }

    fn cuMemcpy3D_v2(shape: In<'_, Shape>) {
        copy(shape.get()?, None)
    }

    fn cuMemcpy3DAsync_v2(shape: In<'_, Shape>, stream: u64) {
        copy(shape.get()?, Some(stream))
    }

    fn cuMemcpy3DPeerAsync(shape: In<'_, Shape>, stream: u64) {
        cuMemcpy3DAsync_v2(shape, stream)
    }
}
