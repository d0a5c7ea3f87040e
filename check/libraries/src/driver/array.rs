//! CUDA arrays, which here are dense device memory.

use greenroom_ptx::Texture;

use super::memory::Source;
use super::{Driver, Side, free_when_idle, lock, lock_current};
use crate::pointer::{In, Out};
use crate::stack::Call;
use crate::status::{Result, Status};

const LAYERED: u32 = 1;
pub(super) const FOR_SURFACES: u32 = 2;
const CUBE: u32 = 4;
/// For texels along any axis, by the number of axes, and for layers.
const LARGEST: [usize; 3] = [131_072, 131_072, 16_384];
const MOST_LAYERS: usize = 2048;

/// `CUarray_format`, and the number of channels.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Format(pub u32, pub u32);

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct ArrayShape {
    pub size: [usize; 3],
    pub format: Format,
    pub flags: u32,
}

/// `CUDA_ARRAY_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct FlatArrayShape([usize; 2], Format);

pub(super) struct Array {
    pub shape: ArrayShape,
    pub texture: Texture,
    /// An array for each level, if it is mipmapped.
    levels: Vec<u64>,
    is_level: bool,
}

impl Format {
    /// Each format, with the size and the flags of its channels.
    pub const ALL: [(u32, u8, u32); 8] = [
        (0x01, 1, 0),
        (0x02, 2, 0),
        (0x03, 4, 0),
        (0x08, 1, Texture::SIGNED),
        (0x09, 2, Texture::SIGNED),
        (0x0a, 4, Texture::SIGNED),
        (0x10, 2, Texture::FLOAT),
        (0x20, 4, Texture::FLOAT),
    ];

    /// A texture of one level, with no texels yet.
    pub fn texture(self) -> Result<Texture> {
        let Some(&(_, channel_bytes, flags)) = Self::ALL.iter().find(|it| it.0 == self.0) else {
            return Err(if self.0 > 0x20 {
                Status::lacking("a packed, compressed or video format")
            } else {
                Status::INVALID_VALUE
            });
        };
        Status::INVALID_VALUE.unless(matches!(self.1, 1 | 2 | 4))?;
        Ok(Texture { channel_bytes, channels: self.1 as u8, flags, levels: 1, ..Texture::default() })
    }
}

impl ArrayShape {
    fn texture(&self) -> Result<Texture> {
        if self.flags >= 0x10 {
            return Err(Status::lacking(format_args!("the flags {:#x}", self.flags)));
        }
        let ([width, height, third], texture) = (self.size, self.format.texture()?);
        let (depth, layers) = if self.flags & (LAYERED | CUBE) == 0 { (third, 0) } else { (0, third) };
        Status::INVALID_VALUE.unless(
            width > 0
                && (height > 0 || depth == 0)
                && width.max(height).max(depth) <= LARGEST[usize::from(height > 0) + usize::from(depth > 0)]
                && (self.flags & (LAYERED | CUBE) == 0 || (1..=MOST_LAYERS).contains(&layers))
                && (self.flags & CUBE == 0
                    || width == height && layers % 6 == 0 && (self.flags & LAYERED != 0 || layers == 6)),
        )?;
        let (size, pitch) =
            ([width, height, depth].map(|it| it as u32), width as u32 * texture.texel_bytes());
        Ok(Texture { size, pitch, layers: layers as u32, ..texture })
    }
}

impl Driver {
    /// An array's memory, as one side of a copy.
    pub(super) fn side_of_array(&mut self, array: u64) -> Result<Side> {
        let it = &self.arrays.get(array)?.texture;
        Ok(Side::new(it.address, it.pitch as usize, it.size[1].max(1) as usize))
    }
}

/// That, and the size of a texel, for the runtime.
pub(crate) fn side_of_array(array: u64) -> Result<(Side, usize)> {
    let mut driver = lock()?;
    Ok((driver.side_of_array(array)?, driver.arrays.get(array)?.texture.texel_bytes() as usize))
}

fn create(out: Out<'_, u64>, shape: ArrayShape, levels: Option<u32>) -> Result {
    let (call, (mut driver, current), out) = (Call::current(), lock_current()?, out.required()?);
    driver.refuse_unless_relaxed()?;
    let mut texture = shape.texture()?;
    texture.levels = levels.unwrap_or(1).clamp(1, 1 + texture.size.into_iter().fold(1, u32::max).ilog2());
    let len = texture.from_level(texture.levels).address;
    texture.address = driver.allocate(len as usize, Source::Opaque, current, current.context, &call)?;
    texture.end = texture.address + len;
    let level = |level| {
        let texture = Texture { levels: 1, ..texture.from_level(level) };
        let size =
            [texture.size[0], texture.size[1], texture.size[2].max(texture.layers)].map(|it| it as usize);
        driver.arrays.insert(Array {
            shape: ArrayShape { size, ..shape },
            texture,
            levels: Vec::new(),
            is_level: true,
        })
    };
    let levels = (0..levels.map_or(0, |_| texture.levels)).map(level).collect();
    out.set(driver.arrays.insert(Array { shape, texture, levels, is_level: false }))
}

calls! {
    fn cuArrayCreate_v2(out: Out<'_, u64>, shape: In<'_, FlatArrayShape>) {
        let FlatArrayShape([width, height], format) = shape.get()?;
        create(out, ArrayShape { size: [width, height, 0], format, flags: 0 }, None)
    }

    fn cuArray3DCreate_v2(out: Out<'_, u64>, shape: In<'_, ArrayShape>) {
        create(out, shape.get()?, None)
    }

    fn cuMipmappedArrayCreate(out: Out<'_, u64>, shape: In<'_, ArrayShape>, levels: u32) {
        create(out, shape.get()?, Some(levels))
    }

    fn cuMipmappedArrayGetLevel(out: Out<'_, u64>, array: u64, level: u32) {
        out.set(*lock()?.arrays.get(array)?.levels.get(level as usize).ok_or(Status::INVALID_VALUE)?)
    }

    fn cuArrayGetDescriptor_v2(out: Out<'_, FlatArrayShape>, array: u64) {
        let ArrayShape { size: [width, height, _], format, .. } = lock()?.arrays.get(array)?.shape;
        out.set(FlatArrayShape([width, height], format))
    }

    fn cuArray3DGetDescriptor_v2(out: Out<'_, ArrayShape>, array: u64) {
        let shape = lock()?.arrays.get(array)?.shape;
        out.set(shape)
    }

    fn cuArrayDestroy(array: u64) {
        let (call, mut driver) = (Call::current(), lock()?);
        driver.refuse_unless_relaxed()?;
        Status::INVALID_VALUE.unless(!driver.arrays.get(array)?.is_level)?;
        let Array { texture, levels, .. } = driver.arrays.remove(array)?;
        levels.into_iter().for_each(|level| _ = driver.arrays.remove(level));
        drop(driver);
        free_when_idle(texture.address, &call)
    }

    fn cuMipmappedArrayDestroy(array: u64) {
        cuArrayDestroy(array)
    }
}
